"""Linear algebra as it is written outside the study: tuned products, a factorisation, an iterative solver."""

import numpy as np

from clmap.workloads.host import HostWork
from clmap.workloads.plan import (
    Array,
    LocalMemory,
    PlannedLaunch,
    WorkloadPlan,
    blank,
    grid,
    groups,
    line,
    uniform,
)
from clmap.workloads.programs.study_algebra import heavy_diagonal
from clmap.workloads.workload import workload


@workload("tiled-gemm", (16, 64, 176, 512, 1792), HostWork(0.5e-9, 20e-6), family="matrix-product")
def tiled_gemm(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {name: uniform(n, n) for name in "abc"} | {"ab": blank(n, n), "abc": blank(n, n)},
        [
            PlannedLaunch("product_tiles", (n, n), (8, 8), ("a", "b", "ab", n)),
            PlannedLaunch("product_vectors", (n // 4, n), None, ("ab", "c", "abc", n // 4)),
        ],
        ("abc",),
        lambda a, b, c: (a @ b @ c,),
    )


@workload("lu", (8, 36, 128, 512, 2000), HostWork(8e-9, 20e-6, starts_process=True))
def lu(n: int) -> WorkloadPlan:
    def reference(a: Array) -> tuple[Array]:
        # Doolittle's order: a whole row of U, then a whole column of L.
        for k in range(n):
            a[k, k:] -= a[k, :k] @ a[:k, k:]
            a[k + 1 :, k] = (a[k + 1 :, k] - a[k + 1 :, :k] @ a[:k, k]) / a[k, k]
        return (a,)

    launches = []
    for k in range(n - 1):
        left = n - 1 - k
        launches += [
            PlannedLaunch("lu_column", *line(left, 64), ("a", k, n)),
            PlannedLaunch("lu_update", *grid(left, left, (16, 8)), ("a", k, n)),
        ]
    return WorkloadPlan({"a": heavy_diagonal(n)}, launches, ("a",), reference)


@workload("cg", (100, 2000, 30_000, 400_000, 6_000_000), HostWork(3e-9, 35e-6))
def cg(n: int) -> WorkloadPlan:
    rounds, group = 2 if n < 1000 else 12, 64
    parts = min(256, groups(n, 8 * group))

    def reference(r: Array) -> tuple[Array]:
        x, p = np.zeros(n), r
        for _ in range(rounds):
            ap = np.convolve(p, [-1, 2.25, -1], "same")
            step = r @ r / (p @ ap)
            x, next_r = x + step * p, r - step * ap
            p, r = next_r + (next_r @ next_r) / (r @ r) * p, next_r
        return (x,)

    def dot(a: str, b: str, slot: int, downloads: tuple[str, ...] = ()) -> list[PlannedLaunch]:
        return [
            PlannedLaunch("cg_dot", *line(parts * group, group), (a, b, "parts", LocalMemory(4 * group), n)),
            PlannedLaunch("cg_scalar", (1,), None, ("parts", "state", slot, parts), downloads=downloads),
        ]

    residual_slot, step_slot, turn_slot = range(3)
    one_round = [
        PlannedLaunch("cg_turn", *line(n), ("p", "r", "state", n)),
        PlannedLaunch("cg_apply", *line(n), ("p", "ap", n)),
        *dot("p", "ap", step_slot),
        PlannedLaunch("cg_step", *line(n), ("x", "r", "p", "ap", "state", n)),
        *dot("r", "r", turn_slot, downloads=("state",)),
    ]
    return WorkloadPlan(
        {"r": uniform(n), "parts": blank(parts), "state": blank(3)} | {x: blank(n) for x in ("x", "p", "ap")},
        dot("r", "r", residual_slot) + one_round * rounds,
        ("x",),
        reference,
    )
