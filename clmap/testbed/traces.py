"""A program as a trace: its kernels and buffers, and what its one thread does with them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.policy.questions import Touch


class Price(NamedTuple):
    """Of one settled launch."""

    time_s: float
    watts: float
    """What it adds to the board's idle power."""


class Mobility(Enum):
    """What clmap finds out about running a kernel on another device."""

    FREE = auto()
    INEXACT = auto()
    """It may move once its chain has repeated, or an earlier run has shown what follows it."""
    DIFFERS = auto()
    """A rehearsal shows other results there, after which it is barred."""
    APPROXIMATE = auto()
    """One of its inexact values can reach an integer or a pixel."""
    BARRED = auto()


@dataclass(frozen=True, slots=True, eq=False)
class TraceKernel:
    """A kernel at about one size, which is one route."""

    name: str
    prices: Mapping[Configuration, Price]
    """In each of the board's configurations."""
    mobility: Mobility = Mobility.FREE
    source: str = ""
    """Kernels of one source are built together."""
    items: int = 1 << 20
    can_slice: bool = True

    def may_move(self, is_approximate: bool) -> bool:
        """In the end, once all is known of it."""
        if is_approximate:
            return self.mobility is not Mobility.BARRED
        return self.mobility in (Mobility.FREE, Mobility.INEXACT)


class TraceLaunch(NamedTuple):
    """Host times are seconds on the fastest cluster at its top clock."""

    kernel: TraceKernel
    touches: tuple[Touch, ...]
    host_s: float = 0.0
    """The program's own work before each launch."""
    times: int = 1
    waits: bool = False
    """Whether the program waits for each."""
    size: float = 1.0
    """Its work-items, and so its time, over the kernel's usual ones."""
    effort: float = 1.0
    """A further factor on its time, which lies in the data and cannot be seen beforehand."""


class Host(NamedTuple):
    time_s: float


class Transfer(NamedTuple):
    """A blocking read or write of a buffer."""

    touch: Touch


class TraceMark(Enum):
    WAIT = auto()
    FRAME = auto()
    """Ends a frame: the program waits for its launches, and rests until the period is over."""


Action = TraceLaunch | Host | Transfer | TraceMark


class Phase(NamedTuple):
    steps: tuple[Action, ...]
    rounds: int = 1

    @property
    def launches(self) -> Iterator[TraceLaunch]:
        """Those of one round."""
        return (step for step in self.steps if isinstance(step, TraceLaunch))

    @property
    def is_frame(self) -> bool:
        return self.steps[-1] is TraceMark.FRAME


@dataclass(frozen=True, eq=False)
class TraceProgram:
    name: str
    phases: tuple[Phase, ...]

    @cached_property
    def kernels(self) -> tuple[TraceKernel, ...]:
        return tuple(dict.fromkeys(launch.kernel for phase in self.phases for launch in phase.launches))

    @cached_property
    def launches(self) -> int:
        return sum(phase.rounds * launch.times for phase in self.phases for launch in phase.launches)

    def abridged(self, steps: int) -> tuple["TraceProgram", list[float]]:
        """With loops cut to about so many steps, and for each phase, the factor that makes up for that.

        A loop's first round stands alone, since it pays for what happens only once.
        """
        phases, weights = [], []
        for phase in self.phases:
            rest = phase.rounds - 1
            kept = min(rest, 1 if phase.is_frame else max(1, steps // len(phase.steps)))
            phases += [Phase(phase.steps), Phase(phase.steps, kept)]
            weights += [1.0, rest / max(kept, 1)]
        return replace(self, phases=tuple(phases)), weights


def reads(buffer: int, size_bytes: int) -> Touch:
    return Touch(buffer, size_bytes, reads=True, writes=False)


def writes(buffer: int, size_bytes: int) -> Touch:
    """Of a launch, which may leave a part of the buffer as it was, or of the host."""
    return Touch(buffer, size_bytes, reads=True, writes=True)
