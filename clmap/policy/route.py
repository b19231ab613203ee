"""What a policy is told about a launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from clmap.analysis.summary import KernelSummary, LaunchShape
from clmap.core.config import HOME, Configuration
from clmap.core.cost import Goal
from clmap.policy.auto.history import Record
from clmap.policy.prediction import Estimate, Prediction


class Obstacle(NamedTuple):
    """Why a launch cannot safely run on a device."""

    reason: str
    lasting: bool
    """Whether the device is to be barred for all of the route's launches."""


@dataclass(eq=False, slots=True)
class Buffer:
    """A root buffer or image of the program's."""

    size: int
    places: frozenset[str] = frozenset([HOME])
    """Where its contents are current."""
    alive: bool = True
    stays: int = 0
    """How many of its latest launches in batches found it in place."""


class Touch(NamedTuple):
    buffer: Buffer
    reads: bool
    writes: bool


@dataclass(eq=False, slots=True)
class Route:
    """The launches of one kernel at about one size, for one goal, from one home device."""

    name: str
    summary: KernelSummary | None
    problem: str | None
    """Why there is no summary."""
    shape: LaunchShape
    """Of its first launch."""
    goal: Goal
    home: str
    key: str
    """The same in every run; empty for a route that is not to be remembered."""
    places: dict[str, str]
    """The place of each device. Devices at one place share their buffers."""
    items: int = 1
    launches: int = 0
    host_s: float = 0.0
    """The host's work before a launch, on the fastest cluster at its top clock."""
    time_s: float | None = None
    """The latest timing that includes no compilation."""
    last_s: float | None = None
    """The latest timing of any kind."""
    awaited: int = 0
    """Launches that are being timed and have not been heard of."""
    visited: set[str] = field(default_factory=set)
    """The devices that it has run on."""
    barred: dict[str, str] = field(default_factory=dict)
    """The devices that it can never run on, and why."""
    predictions: dict[frozenset[str], Prediction | None] = field(default_factory=dict)
    predicted_host_s: float = 0.0
    switches_when_refused: int = -1
    launches_when_refused: int = 0
    """The run's count of switches and its own of launches, when it first wanted another host setting."""
    record: Record | None = None
    options: dict[Configuration, Estimate] | None = None
    device: str = ""
    """Where `auto` has put it."""
    planned: Configuration | None = None
    """Its part in the plan that keeps the whole program within `max_slowdown`."""
    is_unscouted: bool = False
    """Whether it has yet to be built for some device, or timed there."""
    trials: dict[Configuration, int] = field(default_factory=dict)
    host_samples_s: tuple[float, ...] = ()

    def bar(self, device: str, reason: str) -> None:
        if device not in self.barred:
            self.barred[device], self.options = reason, None

    def note_host(self, host_s: float) -> None:
        """The lower median of three, since the host also does things only once."""
        self.host_samples_s = (*self.host_samples_s[-2:], host_s)
        self.host_s = median_low(self.host_samples_s)

    def launches_in(self, time_s: float) -> int:
        """How many of its launches take about that long; 0 until it has been timed."""
        return int(time_s / self.time_s) if self.time_s else 0


@dataclass(frozen=True, slots=True)
class Situation:
    """One launch, and how things stand with each device that is not its home or barred."""

    touches: Sequence[Touch] = ()
    may_wait: bool = True
    """Whether all that is in flight will end without the program's help."""
    hindered: Mapping[str, str] = field(default_factory=dict)
    """Why a device cannot take this launch, though it may take a later one."""
    ready: frozenset[str] = frozenset()
    """Those that have passed every guard. Another must be prepared first."""
    quick: frozenset[str] = frozenset()
    """Those for which that would need no long build."""
    unverified: frozenset[str] = frozenset()
    """Those on which the kernel's results have never been compared with home's. A launch there also runs at
    home, and home's results are kept."""
    can_probe: bool = False
    """Whether a small part of the launch can be timed alone."""
    has_waited: bool = False
    """Whether this launch has already been held up, for a build, a probe or a timing."""
