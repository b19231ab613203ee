"""What the mapper and the engine tell each other about a launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from clmap.analysis.summary import KernelSummary, LaunchShape
from clmap.core.config import Configuration
from clmap.core.cost import Goal

if TYPE_CHECKING:
    from clmap.policy.history import Record
    from clmap.policy.prediction import Prediction

ANY = "any"
"""The cluster of a thread that is not pinned."""

LONG = 4096
"""The most launches that a choice holds for before the mapper is asked again."""


class Estimate(NamedTuple):
    time_s: float
    energy_j: float | None
    measured: bool = False


class Obstacle(NamedTuple):
    """Why a launch cannot safely run on a device."""

    reason: str
    lasting: bool
    """Whether it lies in the kernel, and so holds for every launch."""


class Held(Protocol):
    """A root buffer."""

    size: int

    @property
    def alive(self) -> bool: ...

    @property
    def places(self) -> frozenset[str]:
        """Where its contents are current."""


class Touch(NamedTuple):
    buffer: Held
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
    """The same in every run."""
    places: dict[str, str]
    """The place of each device."""
    items: int = 1
    launches: int = 0
    host_s: float = 0.0
    """The host's work before a launch, on the fastest cluster at its top clock."""
    time_s: float | None = None
    """The latest timing that includes no compilation."""
    sample_at: int = 0
    awaited: int = 0
    """Launches that are being timed and have not been heard of."""
    visited: set[str] = field(default_factory=set)
    """The devices that it has run on."""
    barred: dict[str, str] = field(default_factory=dict)
    predictions: dict[frozenset[str], "Prediction | None"] = field(default_factory=dict)
    predicted_host_s: float = 0.0
    unswitched: tuple[int, int] = (-1, 0)
    """The count of switches when it first wanted another host setting, and its launches until then."""
    record: "Record | None" = None
    options: dict[Configuration, Estimate] | None = None
    device: str = ""
    """Where `auto` has put it."""
    traced: int = 0
    trials: dict[Configuration, int] = field(default_factory=dict)
    host_samples_s: tuple[float, ...] = ()

    def bar(self, device: str, reason: str) -> None:
        self.barred[device], self.options = reason, None

    def note_host(self, host_s: float) -> None:
        """The lower median of three, since the host also does things only once."""
        self.host_samples_s = (*self.host_samples_s[-2:], host_s)
        self.host_s = sorted(self.host_samples_s)[(len(self.host_samples_s) - 1) // 2]


class Circumstances(Protocol):
    """One launch, as the engine sees it."""

    @property
    def touches(self) -> Sequence[Touch]: ...

    @property
    def watched(self) -> bool:
        """Whether it uses a buffer that `watch` has marked."""

    def watch(self, wanted: bool) -> None:
        """Have the next use of its buffers, by any launch or by the host, reported."""

    def may_wait(self) -> bool: ...

    def await_sample(self) -> None:
        """Wait for the oldest timing of this route that is still to come."""

    def obstacle(self, device: str) -> Obstacle | None:
        """Builds the program on the device if need be."""

    def prepare(self, device: str) -> bool:
        """Whether a build there would now be quick. If not, one is started in the background."""

    def can_probe(self, device: str) -> bool: ...

    def probe(self, device: str) -> float | None:
        """The launch's seconds there, from timing a small part of it on scratch copies."""


@dataclass(frozen=True, slots=True)
class Choice:
    config: Configuration
    chooser: str
    reason: str
    prediction: "Prediction | None" = None
    guard: str | None = None
    """What overrode the prediction or the request."""
    wanted: Configuration | None = None
    holds: int = LONG
    """How many more launches may do the same without asking."""
    switch: bool = False
    """Whether the host's cluster or clock must change first."""
    sample: bool = False
