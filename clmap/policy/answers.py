"""What a policy answers. After any answer to a launch but a `Choice`, it is asked about that launch again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.policy.prediction import Prediction
from clmap.policy.questions import Route

LONG = 1 << 20
"""The most launches that a choice holds for."""
RETRY_AFTER = 16
"""The launches that it holds for, after an obstacle that may pass."""


class Rehearsal(NamedTuple):
    """Run a chain on copies on another device, while the program goes on at home. It ends in `Rehearsed`.

    It begins with the launch that is being answered. Kernels are prepared on the device as they come.
    """

    device: str
    routes: frozenset[Route]
    launches: int
    """Of those routes, in all. There are fewer if the program ends first."""
    limit_s: float
    """What it may cost the program. It stops short once that is spent."""
    later: frozenset[str] = frozenset()
    """The keys of more routes, which this run has yet to launch."""

    def includes(self, route: Route | None) -> bool:
        return route is not None and (route in self.routes or route.key in self.later)


@dataclass(frozen=True, slots=True)
class Choice:
    """Run the launch in this configuration.

    A change of cluster or clock first waits for all launches in flight, and ends all earlier choices.
    """

    config: Configuration
    chooser: str
    reason: str
    prediction: Prediction | None = None
    guard: str | None = None
    """What overrode the prediction or the request."""
    wanted: Configuration | None = None
    repeats: int = LONG
    """How many more of the route's launches may do the same without asking."""
    timed_first: int = 0
    """So many of them are timed, beginning with this one."""
    timed_every: int = 0
    """After those, one in so many is; none, if this is 0."""
    revokes: bool = False
    """Whether other routes' choices no longer hold."""
    build_ahead: tuple[str, ...] = ()
    """Devices to build the program for in the background."""
    rehearsal: Rehearsal | None = None
    timed_s: Mapping[Configuration, float] = field(default_factory=dict)
    """What the kernel takes in the configurations that it has been timed in, for the log."""


class MakeReady(NamedTuple):
    """Make the kernel ready on this device now, building it if need be."""

    device: str


class Slice(NamedTuple):
    """Time a small part of the launch on this device now, on copies, or else all. It ends in `Sliced`."""

    device: str
    limit_s: float = 10.0
    """What it may hold the program up for, with its build."""


class Await(NamedTuple):
    """Hold the launch until the next `Timed` event, so that the program cannot enqueue far ahead."""

    patience_s: float
    backlog_s: float = 0.0
    """How long the device is expected to stay busy; 0 if that is not known."""


Answer = Choice | MakeReady | Slice | Await


class Revoke(NamedTuple):
    """In reply to an event: no earlier choice holds any longer."""


class ReadMeter(NamedTuple):
    """In reply to an event: give `Metered` for this span, if a meter has seen it."""

    start_s: float
    end_s: float


class BuildAhead(NamedTuple):
    """In reply to an event: build the route's program for this device in the background."""

    route: Route
    device: str


Reply = Revoke | ReadMeter | BuildAhead
