"""Neural networks, as Ehsan Aghapour measured them on an RK3399. A part of a network stands for a kernel."""

import csv
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from clmap.core.config import Configuration
from clmap.testbed.boards import BedBoard
from clmap.testbed.noise import generator
from clmap.testbed.traces import (
    Action,
    Host,
    Mobility,
    Phase,
    Price,
    TraceKernel,
    TraceLaunch,
    TraceMark,
    TraceProgram,
    Transfer,
    reads,
    writes,
)

TABLE = Path("rk3399", "layers_repeat.csv")
"""In the folder of public measurements."""

_TENSOR_BYTES, _HOST_S, _SET_UP_S = 400 << 10, 3e-3, 0.3
"""The table has none of these, so they are assumed."""
_FRAMES, _ROUNDS = 200, (5, 20, 60)

Measured = dict[Configuration, tuple[float, float]]
"""A part's seconds, and the whole board's watts."""


@cache
def read(path: Path) -> dict[str, dict[str, Measured]]:
    """By network, and then by part."""
    networks: dict[str, dict[str, Measured]] = defaultdict(lambda: defaultdict(dict))
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            unit, mhz = row["unit"], int(row["unit_mhz"])
            on_gpu = unit == "gpu" and Configuration("big", int(row["host_big_mhz"]), "gpu", mhz)
            if row["part"] != "input":
                figures = float(row["time_ms"]) / 1000, float(row["board_w"])
                networks[row["network"]][row["part"]][on_gpu or Configuration(unit, mhz, "cpu")] = figures
    return dict(networks)


def program(path: Path, name: str, board: BedBoard, home: str, *, is_paced: bool) -> TraceProgram:
    kernels = [_kernel(f"part{part}", measured, board) for part, measured in read(path)[name].items()]
    launches = (
        TraceLaunch(kernel, (reads(index, _TENSOR_BYTES), writes(index + 1, _TENSOR_BYTES)))
        for index, kernel in enumerate(kernels)
    )
    steps: tuple[Action, ...] = (
        *(Host(_HOST_S), Transfer(writes(0, _TENSOR_BYTES))),
        *launches,
        Transfer(reads(len(kernels), _TENSOR_BYTES)),
    )
    rounds = int(generator("length", name, home).choice(_ROUNDS))
    return TraceProgram(
        name,
        (
            Phase((Host(_SET_UP_S),)),
            Phase((*steps, TraceMark.FRAME), _FRAMES) if is_paced else Phase(steps, rounds),
        ),
    )


def _kernel(name: str, measured: Measured, board: BedBoard) -> TraceKernel:
    prices = {}
    for config in board.topology.configurations():
        # The GPU was never measured with its host on the little cluster. The slowest big clock stands in.
        known = config if config in measured else replace(config, cluster="big", mhz=408)
        time_s, watts = measured[known]
        prices[config] = Price(time_s, watts - board.idle_w(known))
    return TraceKernel(name, prices, Mobility.INEXACT)
