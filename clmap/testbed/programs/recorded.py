"""Real programs, of which `python -m benchmarks.recording` has written one round each to `recordings/`.

Their kernels' times are estimated from measured CPU time on the PC, and simulated on the XU3.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from clmap.core.config import Configuration
from clmap.testbed.boards import BedBoard
from clmap.testbed.noise import generator
from clmap.testbed.process import ProgramOnBoard, follow
from clmap.testbed.programs.pricing import at_clock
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

FOLDER = Path(__file__).with_name("recordings")
HOST_FACTORS = {"pc": 1.0, "xu3": 6.0}
"""The host's time on each board, over that which was recorded. The XU3's is assumed."""

_SET_UP_S, _FRAMES, _MAX_STEPS = 0.15, 250, 4000
_LENGTHS_S = (0.35, 0.8, 1.5, 3.0, 6.0, 15.0)


@cache
def recordings() -> dict[str, dict[str, Any]]:
    return {path.stem: json.loads(path.read_text("utf-8")) for path in sorted(FOLDER.glob("*.json"))}


def unit_of(board: BedBoard, config: Configuration) -> str:
    """The key of a simulated price. On a GPU, that does not depend on the host."""
    part, mhz = board.part_of(config)
    return f"{part}@{mhz}" if mhz else part


def batch(name: str, board: BedBoard, home: str) -> TraceProgram:
    """It makes as many rounds as last for a drawn time. If they are too many, it has a longer set-up."""
    set_up, steps = _phases(name, board)
    once_s, twice_s = (
        follow(
            ProgramOnBoard(TraceProgram(name, (Phase(steps, rounds),)), board, home, "performance"), {}
        ).time_s
        for rounds in (1, 2)
    )
    length_s = generator("length", name, board.name).choice(_LENGTHS_S)
    rounds = max(1, min(round(length_s / (twice_s - once_s)), _MAX_STEPS // len(steps)))
    longer = Host(max(_LENGTHS_S[0] - rounds * (twice_s - once_s), 0.0))
    return TraceProgram(name, (Phase((longer, *set_up.steps)), Phase(steps, rounds)))


def paced(name: str, board: BedBoard, home: str) -> TraceProgram:
    set_up, steps = _phases(name, board)
    return TraceProgram(name, (set_up, Phase((*steps, TraceMark.FRAME), _FRAMES)))


def _phases(name: str, board: BedBoard) -> tuple[Phase, tuple[Action, ...]]:
    """The set-up, in which the host fills the buffers that no round writes, and one round."""
    recording = recordings()[name]
    sizes, kernels = recording["buffers"], [_kernel(entry, board) for entry in recording["kernels"]]
    steps = tuple(_steps(recording["steps"], kernels, sizes, HOST_FACTORS[board.name]))
    touches = [x for step in steps if isinstance(step, TraceLaunch) for x in step.touches]
    touches += [step.touch for step in steps if isinstance(step, Transfer)]
    constant = sorted({x.buffer for x in touches} - {x.buffer for x in touches if x.writes})
    return Phase((Host(_SET_UP_S), *(Transfer(writes(x, sizes[x])) for x in constant))), steps


def _steps(
    rows: list[list[Any]], kernels: list[TraceKernel], sizes: Sequence[int], factor: float
) -> Iterator[Action]:
    for verb, host_us, *rest in rows:
        host_s = host_us * 1e-6 * factor
        if verb == "launch":
            kernel, size, read, written = rest
            touches = (*(reads(x, sizes[x]) for x in read), *(writes(x, sizes[x]) for x in written))
            yield TraceLaunch(kernels[kernel], touches, host_s, size=size)
            continue
        if host_s:
            yield Host(host_s)
        yield (
            TraceMark.WAIT
            if verb == "wait"
            else Transfer((reads if verb == "read" else writes)(rest[0], sizes[rest[0]]))
        )


def _kernel(entry: dict[str, Any], board: BedBoard) -> TraceKernel:
    def price(config: Configuration) -> Price:
        if board.name == "xu3":
            return Price(*entry["xu3"][unit_of(board, config)])
        return at_clock(board, config, entry["pc"][config.device], entry["stalled"], 1.0)

    prices = {config: price(config) for config in board.topology.configurations()}
    mobility = Mobility[entry["mobility"].upper()]
    return TraceKernel(
        entry["name"], prices, mobility, str(entry["source"]), entry["items"], entry["can_slice"]
    )
