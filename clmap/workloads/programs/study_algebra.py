"""The linear algebra and statistics of the XU3 study, written from its description.

All are naive on purpose, as the measured ones were: each step of a sum updates global memory.
"""

import math

import numpy as np

from clmap.workloads.plan import Array, PlannedBuffer, PlannedLaunch, WorkloadPlan, blank, grid, line, uniform
from clmap.workloads.workload import Study, workload

_ALPHA, _BETA = 1.5, 0.75


@workload("gemm", (14, 64, 160, 384, 1280), Study(512, 0.18), family="matrix-product")
def gemm(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {name: uniform(n, n) for name in "abc"},
        [PlannedLaunch("gemm", *grid(n, n), ("a", "b", "c", _ALPHA, _BETA, n))],
        ("c",),
        lambda a, b, c: (_BETA * c + _ALPHA * a @ b,),
    )


# The study timed 2mm's host only at the slower clock: 1.12 s, times the 0.77 that `host` explains.
@workload("2mm", (12, 48, 128, 320, 896), Study(2048, 0.86), family="matrix-product")
def two_products(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {name: uniform(n, n) for name in "abc"} | {"ab": blank(n, n), "abc": blank(n, n)},
        [
            PlannedLaunch("mm2_first", *grid(n, n), ("a", "b", "ab", n)),
            PlannedLaunch("mm2_second", *grid(n, n), ("ab", "c", "abc", n)),
        ],
        ("abc",),
        lambda a, b, c: (a @ b @ c,),
    )


@workload("3mm", (10, 40, 112, 256, 1024), Study(512, 0.27), family="matrix-product")
def three_products(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {name: uniform(n, n) for name in "abcd"} | {name: blank(n, n) for name in ("ab", "cd", "abcd")},
        [
            PlannedLaunch("mm3_left", *grid(n, n), ("a", "b", "ab", n)),
            PlannedLaunch("mm3_right", *grid(n, n), ("c", "d", "cd", n)),
            PlannedLaunch("mm3_join", *grid(n, n), ("ab", "cd", "abcd", n)),
        ],
        ("abcd",),
        lambda a, b, c, d: ((a @ b) @ (c @ d),),
    )


@workload("syrk", (14, 56, 144, 448, 1536), Study(1024, 0.26), family="matrix-product")
def syrk(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {name: uniform(n, n) for name in "ac"},
        [PlannedLaunch("syrk", *grid(n, n), ("a", "c", _ALPHA, _BETA, n))],
        ("c",),
        lambda a, c: (_BETA * c + _ALPHA * a @ a.T,),
    )


@workload("syr2k", (12, 48, 128, 352, 768), Study(2048, 0.69), family="matrix-product")
def syr2k(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {name: uniform(n, n) for name in "abc"},
        [PlannedLaunch("syr2k", *grid(n, n), ("a", "b", "c", _ALPHA, _BETA, n))],
        ("c",),
        lambda a, b, c: (_BETA * c + _ALPHA * (a @ b.T + b @ a.T),),
    )


@workload("atax", (36, 256, 768, 2048, 6144), Study(4096, 0.80), family="matrix-vector")
def atax(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"a": uniform(n, n), "x": uniform(n), "ax": blank(n), "y": blank(n)},
        [
            PlannedLaunch("atax_rows", *line(n), ("a", "x", "ax", n)),
            PlannedLaunch("atax_columns", *line(n), ("a", "ax", "y", n)),
        ],
        ("y",),
        lambda a, x: (a.T @ (a @ x),),
    )


@workload("bicg", (28, 192, 640, 1536, 5120), Study(4096, 0.74), family="matrix-vector")
def bicg(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"a": uniform(n, n), "p": uniform(n), "r": uniform(n), "q": blank(n), "s": blank(n)},
        [
            PlannedLaunch("bicg_rows", *line(n), ("a", "p", "q", n)),
            PlannedLaunch("bicg_columns", *line(n), ("a", "r", "s", n)),
        ],
        ("q", "s"),
        lambda a, p, r: (a @ p, a.T @ r),
    )


@workload("mvt", (40, 320, 1024, 2560, 7168), Study(4096, 1.12), family="matrix-vector")
def mvt(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"a": uniform(n, n)} | {name: uniform(n) for name in ("x1", "x2", "y1", "y2")},
        [
            PlannedLaunch("mvt_rows", *line(n), ("a", "x1", "y1", n)),
            PlannedLaunch("mvt_columns", *line(n), ("a", "x2", "y2", n)),
        ],
        ("x1", "x2"),
        lambda a, x1, x2, y1, y2: (x1 + a @ y1, x2 + a.T @ y2),
    )


@workload("gesummv", (32, 224, 896, 1792, 5632), Study(4096, 1.07), family="matrix-vector")
def gesummv(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"a": uniform(n, n), "b": uniform(n, n), "x": uniform(n), "ax": blank(n), "y": blank(n)},
        [PlannedLaunch("gesummv", *line(n), ("a", "b", "x", "ax", "y", _ALPHA, _BETA, n))],
        ("y",),
        lambda a, b, x: (_ALPHA * (a @ x) + _BETA * (b @ x),),
    )


def _padded(square: Array) -> Array:
    """The statistics programs keep rows of n + 1 floats, and leave the last alone."""
    return np.pad(square, ((0, 0), (0, 1)))


@workload("covar", (14, 48, 144, 400, 1024), Study(2048, 0.52), family="column-statistics")
def covar(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"data": uniform(n, n + 1, low=0), "mean": blank(n), "products": blank(n, n + 1)},
        [
            PlannedLaunch("covar_mean", *line(n), ("data", "mean", n)),
            PlannedLaunch("covar_centre", *grid(n, n), ("data", "mean", n)),
            PlannedLaunch("covar_products", *line(n), ("data", "products", n)),
        ],
        ("products",),
        lambda data: (_padded(n * np.cov(data[:, :n], rowvar=False, bias=True)),),
    )


@workload("corr", (12, 64, 160, 512, 1200), Study(2048, 0.55), family="column-statistics")
def corr(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"data": uniform(n, n + 1, low=0), "mean": blank(n), "spread": blank(n), "products": blank(n, n + 1)},
        [
            PlannedLaunch("corr_mean", *line(n), ("data", "mean", n)),
            PlannedLaunch("corr_spread", *line(n), ("data", "mean", "spread", n)),
            PlannedLaunch("corr_standardise", *grid(n, n), ("data", "mean", "spread", n)),
            PlannedLaunch("corr_products", *line(n), ("data", "products", n)),
        ],
        ("products",),
        lambda data: (_padded(np.corrcoef(data[:, :n], rowvar=False)),),
    )


def heavy_diagonal(n: int) -> PlannedBuffer:
    """A random matrix that is well conditioned, so that factorising it in floats loses little."""
    return PlannedBuffer(
        (n, n), fill=lambda random, shape: random.uniform(-1, 1, shape) + 3 * math.sqrt(n) * np.eye(n)
    )


@workload("gramschm", (6, 32, 96, 320, 896), Study(2048, 1.62))
def gramschm(n: int) -> WorkloadPlan:
    def reference(a: Array) -> tuple[Array, Array]:
        q, r = np.linalg.qr(a)
        signs = np.sign(np.diag(r))
        return q * signs, r * signs[:, None]

    stages = (("gramschm_norm", line(1)), ("gramschm_scale", line(n)), ("gramschm_project", line(n)))
    return WorkloadPlan(
        {"a": heavy_diagonal(n), "q": blank(n, n), "r": blank(n, n)},
        [PlannedLaunch(kernel, *sizes, ("a", "q", "r", k, n)) for k in range(n) for kernel, sizes in stages],
        ("q", "r"),
        reference,
    )
