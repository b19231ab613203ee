"""The stencils of the XU3 study, written from its description."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clmap.workloads.plan import Array, PlannedLaunch, WorkloadPlan, blank, grid, uniform
from clmap.workloads.workload import Study, workload


def _stencil(field: Array, weights: Mapping[Any, float]) -> Array:
    """The weighted sum of neighbours, by offset, in each inner cell. The border stays zero."""
    inner = np.zeros([length - 2 for length in field.shape])
    for offsets, weight in weights.items():
        inner += weight * field[tuple(slice(1 + offset, len(field) - 1 + offset) for offset in offsets)]
    return np.pad(inner, 1)


@workload("2dconv", (30, 256, 1024, 2048, 3072), Study(4096, 4.09), family="convolution")
def convolution_2d(n: int) -> WorkloadPlan:
    table = np.array([[0.15, -0.35, 0.25], [0.45, 0.85, -0.55], [-0.65, 0.05, 0.75]])
    weights = {(i - 1, j - 1): w for (i, j), w in np.ndenumerate(table)}
    return WorkloadPlan(
        {"a": uniform(n, n), "b": blank(n, n)},
        [PlannedLaunch("conv2d", *grid(n, n), ("a", "b", n))],
        ("b",),
        lambda a: (_stencil(a, weights),),
    )


@workload("3dconv", (8, 32, 64, 144, 208), Study(256, 1.47), family="convolution")
def convolution_3d(n: int) -> WorkloadPlan:
    below = {(-1, -1, -1): 0.15, (-1, -1, 1): -0.35, (-1, 1, -1): 0.25, (-1, 1, 1): 0.45}
    level = {(0, -1, 0): -0.55, (0, 0, 0): 0.85, (0, 1, 0): 0.65}
    above = {(1, -1, -1): 0.05, (1, -1, 1): 0.75, (1, 1, -1): -0.95, (1, 1, 1): 0.3}
    return WorkloadPlan(
        {"a": uniform(n, n, n), "b": blank(n, n, n)},
        [PlannedLaunch("conv3d", *grid(n, n), ("a", "b", plane, n)) for plane in range(1, n - 1)],
        ("b",),
        lambda a: (_stencil(a, below | level | above),),
    )


@workload("fdtd-2d", (12, 64, 160, 512, 1024), Study(2048, 0.81))
def fdtd_2d(n: int) -> WorkloadPlan:
    steps = max(2, 500 * n // 2048)

    def reference(source: Array, ex: Array, ey: Array, hz: Array) -> tuple[Array]:
        for step in range(steps):
            ey[0] = source[step]
            ey[1:] -= 0.5 * np.diff(hz, axis=0)
            ex[:, 1:] -= 0.5 * np.diff(hz, axis=1)
            hz[:-1, :-1] -= 0.7 * (np.diff(ex[:-1], axis=1) + np.diff(ey[:, :-1], axis=0))
        return (hz,)

    ex_update = PlannedLaunch("fdtd_ex", *grid(n, n), ("ex", "hz", n))
    hz_update = PlannedLaunch("fdtd_hz", *grid(n, n), ("ex", "ey", "hz", n))
    launches = []
    for step in range(steps):
        launches += [
            PlannedLaunch("fdtd_ey", *grid(n, n), ("source", "ey", "hz", step, n)),
            ex_update,
            hz_update,
        ]
    return WorkloadPlan(
        {"source": uniform(steps)} | {name: uniform(n, n) for name in ("ex", "ey", "hz")},
        launches,
        ("hz",),
        reference,
    )
