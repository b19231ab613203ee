"""Sparse data and dynamic programming: gathers, uneven rows, and long runs of dependent launches."""

import numpy as np

from clmap.workloads.host import HostWork
from clmap.workloads.plan import (
    Array,
    PlannedBuffer,
    PlannedLaunch,
    Shape,
    WorkloadPlan,
    blank,
    grid,
    integers,
    line,
    uniform,
)
from clmap.workloads.workload import workload


def _row_starts(lengths: tuple[int, ...], rows: int) -> Array:
    """Compressed rows whose lengths repeat, so that a plan knows their total without making them."""
    return np.concatenate([[0], np.cumsum(np.resize(lengths, rows))])


def _starts_buffer(lengths: tuple[int, ...], rows: int) -> PlannedBuffer:
    return PlannedBuffer((rows + 1,), np.int32, lambda *_: _row_starts(lengths, rows))


@workload("bfs", (2**7, 2**12, 2**15, 2**18, 2**21), HostWork(60e-9, 40e-6, starts_process=True))
def bfs(n: int) -> WorkloadPlan:
    """The graph is a tree of four children a node, plus edges that lead back. That fixes the rounds."""
    degrees, scatter = (4, 9, 5, 12, 4, 6, 7, 5), 40503
    rounds = next(depth for depth in range(n) if 4 ** (depth + 1) > 3 * n)

    def targets(random: np.random.Generator, shape: Shape) -> Array:
        starts = _row_starts(degrees, n)
        node = np.repeat(np.arange(n, dtype=np.int64), np.diff(starts))
        slot = np.arange(shape[0]) - starts[node]
        place_in_tree = node * pow(scatter, -1, n) % n
        child = 4 * place_in_tree + 1 + slot
        return np.where((slot < 4) & (child < n), child, random.integers(0, place_in_tree + 1)) * scatter % n

    def reference(starts: Array, targets: Array, frontier: Array, _seen: Array) -> tuple[Array, list[int]]:
        depth = np.where(frontier, 0, -1)
        while (depth < 0).any():
            reached = targets[np.repeat(depth == depth.max(), np.diff(starts))]
            depth[reached[depth[reached] < 0]] = depth.max() + 1
        return depth, [depth.max()]

    root = PlannedBuffer((n,), np.uint8, lambda *_: np.arange(n) == 0)
    expand = PlannedLaunch("bfs_expand", *line(n), ("starts", "targets", "frontier", "seen", "reached", n))
    launches = []
    for level in range(1, rounds + 1):
        arguments = ("frontier", "seen", "reached", "depth", "deepest", level, n)
        launches += [expand, PlannedLaunch("bfs_advance", *line(n), arguments, downloads=("deepest",))]
    return WorkloadPlan(
        {
            "starts": _starts_buffer(degrees, n),
            "targets": PlannedBuffer((sum(degrees) * n // len(degrees),), np.int32, targets),
            "frontier": root,
            "seen": root,
            "reached": blank(n, dtype=np.uint8),
            "depth": blank(n, dtype=np.int32),
            "deepest": blank(1, dtype=np.int32),
        },
        launches,
        ("depth", "deepest"),
        reference,
    )


@workload("spmv", (64, 2048, 24_000, 200_000, 1_200_000), HostWork(1e-9, 25e-6))
def spmv(n: int) -> WorkloadPlan:
    lengths, width, products = (3, 27, 8, 1, 14, 62, 5, 8), 7, 4
    entries = sum(lengths) * n // len(lengths)

    def banded(random: np.random.Generator, shape: Shape) -> Array:
        return (np.arange(n) + random.integers(-40, 41, shape)) % n

    def reference(starts: Array, columns: Array, a: Array, band: Array, b: Array, x: Array) -> tuple[Array]:
        y = np.add.reduceat(a * x[columns], starts[:-1])
        return ((b * y[band]).sum(axis=0),)

    return WorkloadPlan(
        {
            "starts": _starts_buffer(lengths, n),
            "columns": integers(entries, below=n),
            "a": uniform(entries),
            "band": PlannedBuffer((width, n), np.int32, banded),
            "b": uniform(width, n),
            "x": uniform(n),
            "y": blank(n),
            "z": blank(n),
        },
        [
            PlannedLaunch("spmv_csr", *line(n, 64), ("starts", "columns", "a", "x", "y", n), uploads=("x",)),
            PlannedLaunch("spmv_ell", *line(n, 128), ("band", "b", "y", "z", width, n), downloads=("z",)),
        ]
        * products,
        ("z",),
        reference,
    )


@workload("floyd", (8, 40, 128, 400, 1536), HostWork(2e-9, 15e-6))
def floyd(n: int) -> WorkloadPlan:
    def reference(distance: Array) -> tuple[Array]:
        for through in range(n):
            distance = np.minimum(distance, distance[:, through, None] + distance[through])
        return (distance,)

    return WorkloadPlan(
        {"distance": integers(n, n, below=1000)},
        [
            PlannedLaunch("floyd_relax", *grid(n, n, (16, 16)), ("distance", through, n))
            for through in range(n)
        ],
        ("distance",),
        reference,
    )


@workload("align", (10, 48, 200, 1000, 4000), HostWork(20e-9, 10e-6))
def align(n: int) -> WorkloadPlan:
    def reference(first: Array, second: Array) -> tuple[Array]:
        gaps = 3 * np.arange(n + 1)
        rows = [-gaps]
        for i, letter in enumerate(first, 1):
            from_above = np.maximum(rows[-1][:-1] + np.where(second == letter, 4, -2), rows[-1][1:] - 3)
            rows.append(np.maximum.accumulate(np.append(-gaps[i], from_above) + gaps) - gaps)
        return (np.array(rows),)

    launches = [PlannedLaunch("align_borders", *line(n + 1, 64), ("score", n))]
    for diagonal in range(2, 2 * n + 1):
        top_row = max(1, diagonal - n)
        cells = min(n, diagonal - 1) - top_row + 1
        arguments = ("first", "second", "score", diagonal, top_row, cells, n)
        launches.append(PlannedLaunch("align_diagonal", *line(cells, 64), arguments))
    letters = integers(n, below=4, dtype=np.uint8)
    return WorkloadPlan(
        {"first": letters, "second": letters, "score": blank(n + 1, n + 1, dtype=np.int32)},
        launches,
        ("score",),
        reference,
    )
