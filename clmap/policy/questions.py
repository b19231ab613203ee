"""What a policy is told about a launch that no earlier answer covers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from clmap.analysis.summary import KernelSummary, LaunchShape
from clmap.core.config import Configuration
from clmap.core.cost import Goal


@dataclass(frozen=True, eq=False)
class Route:
    """The launches of one kernel at about one size, for one goal, from one home device."""

    name: str
    key: str
    """The same in every run; empty for a route that is not to be remembered."""
    goal: Goal
    home: str
    places: Mapping[str, str]
    """The place of each device, home's included. Devices at one place share their buffers."""
    shape: LaunchShape
    """Of its first launch."""
    summary: KernelSummary | None = None
    problem: str | None = None
    """Why there is no summary."""


class Touch(NamedTuple):
    """A use of one of the program's buffers or images."""

    buffer: int
    size_bytes: int
    reads: bool
    """False for a buffer that has no contents yet."""
    writes: bool
    follows: int | None = None
    """For a command of the host's that does not run at home: the buffer whose last launch it goes to."""


class Readiness(Enum):
    """How far a kernel is from running on another device."""

    BARRED = auto()
    """None of the route's launches may ever run there."""
    HINDERED = auto()
    """This launch may not, though a later one may."""
    UNBUILT = auto()
    """Preparing it would wait for a compiler."""
    BUILT = auto()
    """Its build is cached, so preparing it is quick."""
    READY = auto()


class Standing(NamedTuple):
    """How things stand between a launch and a device other than its home."""

    stage: Readiness
    reason: str = ""
    """Why it is barred or hindered."""
    is_proven: bool = True
    """Whether `auto` may rely on its results there. If not, it must be rehearsed first."""
    lend_bytes: int = 0
    """A buffer of this size or more is expected to get there with no copy; none is, if this is 0."""
    rehearsed: tuple[float, bool] | None = None
    """A work-item's seconds in a rehearsal that outlasted its run, and whether that is an upper bound."""
    is_warm: bool = True
    """Whether a slice or a rehearsal would begin at once. A build in the background sees to that too."""

    @property
    def is_closed(self) -> bool:
        """Whether this launch may not run there, however long it waited."""
        return self.stage in (Readiness.BARRED, Readiness.HINDERED)


@dataclass(frozen=True, slots=True)
class Situation:
    at_s: float
    """Since the program began, as all of a policy's times are."""
    others: Mapping[str, Standing] = field(default_factory=dict)
    """By device."""
    may_wait: bool = True
    """Whether all that is in flight will end without the program's help."""
    can_slice: bool = False
    """Whether a small part of the launch can be timed alone."""
    kept: Mapping[str, Configuration] = field(default_factory=dict)
    """Each device, under the cluster and clocks that were last asked for."""
    launches: int = 0
    """The route's, so far."""
    time_s: float | None = None
    """Its latest timing that includes no compiling."""
    host_s: float = 0.0
    """The thread's CPU time before each of its launches."""

    def refusal(self, device: str) -> str | None:
        """Why the device cannot take this launch."""
        standing = self.others.get(device)
        return standing.reason if standing and standing.is_closed else None
