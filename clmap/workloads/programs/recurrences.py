"""Programs in which each work-item walks a whole row or column, and each step needs the one before."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clmap.workloads.host import HostWork
from clmap.workloads.plan import Array, PlannedLaunch, WorkloadPlan, blank, grid, integers, line, uniform
from clmap.workloads.programs.study_algebra import heavy_diagonal
from clmap.workloads.workload import workload


@workload("diffusion", (12, 72, 256, 600, 2048), HostWork(3e-9, 30e-6))
def diffusion(n: int) -> WorkloadPlan:
    rate, steps = 0.5, 4

    def reference(heat: Array) -> tuple[Array]:
        spread = np.linalg.inv((1 + 2 * rate) * np.eye(n) - rate * (np.eye(n, k=1) + np.eye(n, k=-1)))
        for _ in range(steps):
            heat = spread @ heat @ spread
        return (heat,)

    arguments = ("heat", "factors", rate, n)
    return WorkloadPlan(
        {"heat": uniform(n, n, low=0), "factors": blank(n, n)},
        [PlannedLaunch(f"diffusion_{way}", *line(n, 64), arguments) for way in ("rows", "columns")] * steps,
        ("heat",),
        reference,
    )


@workload("substitute", (10, 60, 200, 512, 1500), HostWork(8e-9, 100e-6))
def substitute(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"lower": heavy_diagonal(n), "sides": uniform(n, n)},
        [PlannedLaunch("substitute_forward", *line(n, 32), ("lower", "sides", n))],
        ("sides",),
        lambda lower, sides: (np.linalg.solve(np.tril(lower), sides),),
    )


@workload("knapsack", (8, 64, 256, 1024, 8192), HostWork(40e-9, 80e-6))
def knapsack(n: int) -> WorkloadPlan:
    goods, capacity = min(n, 48), min(2 * n, 1024)

    def reference(worth: Array) -> tuple[Array]:
        best = np.zeros((n, capacity), np.int32)
        for good in range(goods):
            weight = 1 + good % 7
            best[:, weight:] = np.maximum(best[:, weight:], best[:, :-weight] + worth[:, good, None])
        return (best,)

    return WorkloadPlan(
        {"worth": integers(n, goods, below=100), "best": blank(n, capacity, dtype=np.int32)},
        [PlannedLaunch("knapsack_fill", *line(n, 64), ("worth", "best", goods, capacity, n))],
        ("best",),
        reference,
    )


@workload("integral", (14, 100, 360, 1024, 3600), HostWork(0.5e-9, 20e-6))
def integral(n: int) -> WorkloadPlan:
    def reference(grey: Array) -> tuple[Array]:
        boxes = sliding_window_view(grey[1:, 1:], (8, 8)).sum(axis=(2, 3))
        return (np.pad(boxes, (0, 8)),)

    return WorkloadPlan(
        {
            "grey": integers(n, n, below=256, dtype=np.uint8),
            "sums": blank(n, n, dtype=np.uint32),
            "boxes": blank(n, n, dtype=np.uint16),
        },
        [
            PlannedLaunch("integral_rows", (n,), None, ("grey", "sums", n)),
            PlannedLaunch("integral_columns", (n,), None, ("sums", n)),
            PlannedLaunch("integral_boxes", *grid(n, n), ("sums", "boxes", n)),
        ],
        ("boxes",),
        reference,
    )
