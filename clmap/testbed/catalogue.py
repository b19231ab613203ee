"""Every scenario. Its conditions are drawn from its program's name, so adding one changes no other."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.testbed import boards
from clmap.testbed.boards import BedBoard
from clmap.testbed.noise import BUSY, JITTERY, QUIET, ROUGH, generator
from clmap.testbed.process import ProgramOnBoard, follow
from clmap.testbed.programs import networks, recorded, synthetic
from clmap.testbed.scenario import Scenario, is_held_out
from clmap.testbed.traces import TraceProgram

T = TypeVar("T")

_HOMES = {
    "xu3": ("gpu-big", "gpu-big", "cpu"),
    "rk3399": ("gpu", "gpu", "cpu"),
    "pc": ("cpu-pocl", "cpu-intel"),
}
_LIBRARIES = ("ffmpeg", "opencv", "tinygrad")
_AIMS = ("runtime", "energy", "edp", "max_slowdown")
_DEADLINES = (1.15, 1.5, 2.5)
"""Over the least that a frame can take."""
_NOISES = {"quiet": QUIET, "jittery": JITTERY, "busy": BUSY, "rough": ROUGH}


class Circumstances(NamedTuple):
    board: str
    home: str
    aim: str
    model: str = "none"
    meter: str = "fast"
    noise: str = "busy"
    is_hot: bool = False
    is_approximate: bool = False
    lacks_clocks: bool = False
    max_slowdown: float = 1.0
    """It counts only for that aim."""

    def __str__(self) -> str:
        model = "no-model" if self.model == "none" else f"{self.model}-model"
        meter = "no-meter" if self.meter == "model" else f"{self.meter}-meter"
        flags = {"hot": self.is_hot, "approximate": self.is_approximate, "no-clocks": self.lacks_clocks}
        words = self.board, self.home, self.aim, model, meter, self.noise
        return "/".join([*words, *(flag for flag, is_set in flags.items() if is_set)])


_PLAIN_PC = Circumstances("pc", "cpu-pocl", "runtime", meter="model", lacks_clocks=True)
_KNOWN_CASES = {
    "queued-ahead": [_PLAIN_PC, _PLAIN_PC._replace(noise="rough")],
    "lone-launch": [_PLAIN_PC],
    "peak": [_PLAIN_PC],
    "mixed": [_PLAIN_PC._replace(noise="rough")],
    "tiny-launches": [_PLAIN_PC],
    "brief": [_PLAIN_PC._replace(model="good")],
    "host-bound": [
        Circumstances("rk3399", "cpu", "energy"),
        Circumstances("xu3", "cpu", "energy", meter="slow"),
    ],
}
"""The conditions in which real programs like these have been seen to defeat a learner."""


class ProgramMaker(NamedTuple):
    """A program that can be made for some boards."""

    name: str
    family: str
    make: Callable[[BedBoard, str], TraceProgram]
    boards: Sequence[str]
    each: int = 1
    """Its scenarios on each of them."""
    is_paced: bool = False


class Entry(NamedTuple):
    name: str
    family: str
    make: Callable[[], Scenario]


def entries(data: Path | None = None) -> list[Entry]:
    """`data` is the folder of public measurements. Without it, the RK3399's networks are left out."""
    found = {}
    for source in _sources(data):
        drawn = [conditions for board in source.boards for conditions in _drawn(source, board)]
        for conditions in (*drawn, *_KNOWN_CASES.get(source.name, ())):
            name = f"{source.name}/{conditions}"
            found[name] = Entry(name, source.family, partial(_scenario, name, source, conditions))
    return list(found.values())


def pick(patterns: Sequence[str] = (), data: Path | None = None, *, held_out: bool = False) -> list[Entry]:
    """Those whose names hold one of the patterns, in which `*` stands for anything."""
    return [
        entry
        for entry in entries(data)
        if is_held_out(entry.family) == held_out
        and (not patterns or any(fnmatchcase(entry.name, f"*{pattern}*") for pattern in patterns))
    ]


def _sources(data: Path | None) -> Iterator[ProgramMaker]:
    for name in synthetic.SKETCHES:
        yield ProgramMaker(
            name, name, partial(synthetic.program, name), tuple(_HOMES), 1, name in synthetic.PACED
        )
    for name, recording in recorded.recordings().items():
        family, places = recording["family"], tuple(recorded.HOST_FACTORS)
        is_library = family in _LIBRARIES
        yield ProgramMaker(name, family, partial(recorded.batch, name), places, 2 if is_library else 1)
        if is_library:
            yield ProgramMaker(f"{name}-paced", family, partial(recorded.paced, name), places, 1, True)
    if data and (table := data / networks.TABLE).exists():
        for name in networks.read(table):
            make = partial(networks.program, table, name)
            yield ProgramMaker(name, name, partial(make, is_paced=False), ("rk3399",), 4)
            yield ProgramMaker(f"{name}-paced", name, partial(make, is_paced=True), ("rk3399",), 3, True)


def _drawn(source: ProgramMaker, board: str) -> Iterator[Circumstances]:
    random = generator("conditions", source.name, board)

    def draw(values: Sequence[T]) -> T:
        return values[int(random.integers(len(values)))]

    # A program's scenarios take the aims in turn.
    first = generator("aims", source.name).integers(12) + source.boards.index(board) * source.each
    for turn in range(first, first + source.each):
        aim, noises = _AIMS[turn % 4], ["quiet", "busy", "rough"]
        if source.is_paced:
            # Where the deadline is tightest, no plan would be on time with more noise.
            aim, noises = f"deadline{_DEADLINES[turn % 3]}", ["quiet", "jittery"][: 1 + turn % 3]
        yield Circumstances(
            board,
            draw(_HOMES[board]),
            aim,
            draw(("good", "wrong", "none")),
            draw(("fast", "fast", "model") if board == "pc" else ("slow", "fast", "model")),
            draw(noises),
            is_hot=random.random() < 0.2,
            is_approximate=random.random() < 0.25,
            lacks_clocks=random.random() < (0.6 if board == "pc" else 0.15) and aim == "runtime",
            max_slowdown=draw((1.1, 1.3, 2.0)),
        )


def _scenario(name: str, source: ProgramMaker, drawn: Circumstances) -> Scenario:
    board = boards.named(drawn.board)
    setup = ProgramOnBoard(
        source.make(board, drawn.home),
        board,
        drawn.home,
        board.governor,
        0.0,
        drawn.is_hot,
        _NOISES[drawn.noise],
    )
    if source.is_paced:
        setup = replace(
            setup,
            period_s=float(drawn.aim.removeprefix("deadline"))
            * _least_latency_s(setup, drawn.is_approximate),
        )
    return Scenario(
        name,
        setup,
        Goal(drawn.aim) if drawn.aim in _AIMS[:3] else Goal.ENERGY,
        drawn.max_slowdown if drawn.aim == "max_slowdown" else None,
        source.is_paced,
        drawn.model,
        drawn.meter,
        not drawn.lacks_clocks,
        drawn.is_approximate,
    )


def _least_latency_s(setup: ProgramOnBoard, is_approximate: bool) -> float:
    """Of the heaviest frame, on the best one device, at the top clocks."""
    program, topology = setup.program.abridged(1)[0], setup.board.topology
    cluster = topology.clusters[-1]
    tops = {
        x.id: Configuration(cluster.name, cluster.mhz[-1], x.id, max(x.mhz, default=None))
        for x in topology.devices
    }
    plans = (
        {x.name: top if x.may_move(is_approximate) else tops[setup.home] for x in program.kernels}
        for top in tops.values()
    )
    return min(max(follow(replace(setup, program=program), plan).latencies_s[1::2]) for plan in plans)
