"""What a policy is told between questions. Times are in seconds since the program began."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.policy.questions import Route, Standing, Touch


class Launched(NamedTuple):
    """Launches have been enqueued. Those on either side of a timed one are told in their true order."""

    route: Route
    config: Configuration
    """The one really in force."""
    launches: int = 1
    timing: int = 0
    """For a single launch that is timed, the number that its `Timed` will have."""
    items: float = 0.0
    """Such a launch's work-items."""


class Timed(NamedTuple):
    """A timed launch has ended."""

    timing: int
    end_s: float
    time_s: float | None
    """The kernel's own; None where no clock gave one that can be believed."""
    is_shared: bool = False
    """Whether other launches ran beside it."""
    has_helpers: bool = False
    """Whether clmap was analysing, building or rehearsing in the background."""


class Used(NamedTuple):
    """The buffers of a launch, or with no route, of one of the host's commands. Told on request only."""

    route: Route | None
    touches: Sequence[Touch]


class Copied(NamedTuple):
    """A buffer has been copied to or from another place."""

    size_bytes: int
    time_s: float


class Delayed(NamedTuple):
    """The program has waited for clmap: for its start, an answer, a switch, a build, a slice or a rehearsal.

    Time in which it waited for its own launches does not count.
    """

    time_s: float


class Sliced(NamedTuple):
    route: Route
    device: str
    time_s: float | None
    """What the whole launch would take at the slice's pace.

    None if it could not run, and infinite if it ran and was stopped.
    """


class Rehearsed(NamedTuple):
    device: str
    times_s: Mapping[Route, Sequence[float]]
    """Of each launch there, in order. The first may include compiling."""
    is_rough: bool = False
    """Whether they are only upper bounds, as something else ran beside them."""
    standings: Mapping[Route, Standing] = {}
    """How its routes stand with the device now, since they may not be launched again."""


class Metered(NamedTuple):
    """The board's mean power."""

    start_s: float
    end_s: float
    watts: float
    """0 if no meter has seen the span."""


class Capped(NamedTuple):
    """A clock cannot be had above `mhz`: it read back lower than was asked, or the keeper has said so."""

    clock: str
    """A cluster's name or a device's id."""
    mhz: int | None
    """None once the cap is known to have gone."""


class Assigned(NamedTuple):
    """The keeper has shared the machine out between several programs."""

    share: tuple[str, str] | None
    """This one's cluster and device; None once it has the machine to itself."""


class FrameEnded(NamedTuple):
    """All of its launches have been told."""

    start_s: float
    end_s: float
    waited_s: float = 0.0
    """The part of it spent waiting for clmap, as for a switch."""
    is_typical: bool = True
    """False for one that says nothing of its configuration, as a clock changed while it ran."""
    launches: Sequence[Launched] | None = None
    """None for all that have been told since the last frame."""


class Identified(NamedTuple):
    """A kernel that was launched before its analysis had ended has turned out to be on this route."""

    before: Route
    route: Route
    others: Mapping[str, Standing]


Event = (
    Launched
    | Timed
    | Used
    | Copied
    | Delayed
    | Sliced
    | Rehearsed
    | Metered
    | Capped
    | Assigned
    | FrameEnded
    | Identified
)
