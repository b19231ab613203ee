"""The building blocks of data-parallel programs. Most are bound by memory, barriers or atomics."""

import numpy as np

from clmap.workloads.host import HostWork
from clmap.workloads.plan import (
    Array,
    LocalMemory,
    PlannedBuffer,
    PlannedLaunch,
    Shape,
    WorkloadPlan,
    blank,
    groups,
    integers,
    line,
    uniform,
)
from clmap.workloads.workload import workload


@workload("histogram", (500, 12_000, 250_000, 3_000_000, 40_000_000), HostWork(2e-9, 25e-6))
def histogram(n: int) -> WorkloadPlan:
    def peaked(random: np.random.Generator, shape: Shape) -> Array:
        return random.triangular(0, 1000, 4095, shape)

    return WorkloadPlan(
        {
            "samples": PlannedBuffer((n,), np.uint16, peaked),
            "fine": blank(4096, dtype=np.uint32),
            "coarse": blank(256, dtype=np.uint32),
        },
        [
            PlannedLaunch("histogram_fine", *line(n), ("samples", "fine", n)),
            PlannedLaunch(
                "histogram_coarse", *line(min(groups(n, 32), 16_384), 64), ("samples", "coarse", n)
            ),
        ],
        ("fine", "coarse"),
        lambda samples: (np.bincount(samples, minlength=4096), np.bincount(samples // 16, minlength=256)),
    )


@workload("scan", (256, 8192, 131_072, 2_097_152, 25_165_824), HostWork(0.0, 20e-6))
def scan(n: int) -> WorkloadPlan:
    group = min(256, n // 4)
    return WorkloadPlan(
        {
            "values": integers(n, below=64),
            "sums": blank(n, dtype=np.int32),
            "totals": blank(n // group, dtype=np.int32),
        },
        [
            PlannedLaunch(
                "scan_groups", (n,), (group,), ("values", "sums", "totals", LocalMemory(4 * group))
            ),
            PlannedLaunch("scan_totals", (1,), (1,), ("totals", n // group)),
            PlannedLaunch("scan_offset", (n,), (group,), ("sums", "totals")),
        ],
        ("sums",),
        lambda values: (np.cumsum(values),),
    )


@workload("sort", (2**6, 2**11, 2**15, 2**19, 2**23), HostWork(3e-9, 15e-6))
def sort(n: int) -> WorkloadPlan:
    group = min(128, n // 8)
    sizes, launches = line(n // 2, group), []
    for power in range(1, n.bit_length()):
        run = 2**power
        gaps = [run >> shift for shift in range(1, power + 1)]
        launches += [PlannedLaunch("sort_far", *sizes, ("keys", run, gap)) for gap in gaps if gap > group]
        launches.append(
            PlannedLaunch("sort_near", *sizes, ("keys", LocalMemory(8 * group), run, min(gaps[0], group)))
        )
    return WorkloadPlan(
        {"keys": integers(n, below=2**32, dtype=np.uint32)},
        launches,
        ("keys",),
        lambda keys: (np.sort(keys),),
    )


@workload("transpose", (32, 128, 528, 1536, 4096), HostWork(0.0, 20e-6), tolerance=0.0)
def transpose(n: int) -> WorkloadPlan:
    return WorkloadPlan(
        {"a": uniform(n, n), "picks": integers(n, n, below=n * n)}
        | {name: blank(n, n) for name in ("turned", "picked", "result")},
        [
            PlannedLaunch("transpose_direct", (n, n), None, ("a", "turned", n)),
            PlannedLaunch("transpose_gather", (n * n,), None, ("turned", "picks", "picked")),
            PlannedLaunch("transpose_tiles", (n, n), (16, 16), ("picked", "result", n)),
        ],
        ("result",),
        lambda a, picks: (a.T.ravel()[picks].T,),
    )


@workload("stream", (256, 16_384, 262_144, 4_194_304, 25_165_824), HostWork(0.5e-9, 12e-6))
def stream(n: int) -> WorkloadPlan:
    factor, rounds = 0.5, 4
    return WorkloadPlan(
        {"a": uniform(n), "b": blank(n), "c": blank(n)},
        [
            PlannedLaunch("stream_copy", (n,), None, ("a", "c")),
            PlannedLaunch("stream_scale", (n // 4,), None, ("c", "b", factor)),
            PlannedLaunch("stream_add", (n,), (256,), ("a", "b", "c")),
            PlannedLaunch("stream_triad", (n // 8,), None, ("b", "c", "a", factor)),
        ]
        * rounds,
        ("a",),
        lambda a: (a * (factor + factor * (1 + factor)) ** rounds,),
    )


@workload("arrays", (100, 1500, 20_000, 300_000, 5_000_000), HostWork(2e-9, 90e-6))
def arrays(n: int) -> WorkloadPlan:
    keep, push, rounds = 0.96875, 0.0625, 3 if n < 1000 else 24
    sizes = line(min(n, 16_384), 128)

    def reference(x: Array, y: Array) -> tuple[Array]:
        for _ in range(rounds):
            x = keep * x + push * np.sin(x) * y
        return (x,)

    return WorkloadPlan(
        {"x": uniform(n), "y": uniform(n), "sine": blank(n), "product": blank(n)},
        [
            PlannedLaunch("arrays_sine", *sizes, ("x", "sine", n)),
            PlannedLaunch("arrays_multiply", *sizes, ("sine", "y", "product", n)),
            PlannedLaunch("arrays_blend", *sizes, ("x", "product", keep, push, n)),
        ]
        * rounds,
        ("x",),
        reference,
    )
