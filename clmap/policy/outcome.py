"""What a run under `auto` came to, and how the next one is best started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.answers import BuildAhead

Start = Literal["wait", "background", "asleep"]


class Pending(NamedTuple):
    """The most promising thing that has not been tried."""

    kernel: str | None
    """None for another cluster or clock."""
    where: str
    gain: float
    """Expected, as a share of the cost."""
    runs: int
    """That must go by before it can be afforded."""


@dataclass(frozen=True, slots=True)
class Outcome:
    plan: Mapping[str, Configuration] = field(default_factory=dict)
    """By the key of each route."""
    kernels: Sequence[tuple[str, Configuration]] = ()
    """The same by name, the heaviest first."""
    is_own: bool = True
    """Whether the plan is to leave all as the program and the machine have it."""
    saving: float = 0.0
    """The share of the cost that it is believed to save over that, in a whole run."""
    verdict: bool | None = None
    """Whether it has been shown to save."""
    pending: Pending | None = None
    builds: Sequence[BuildAhead] = ()
    """For the next run's sake."""
    start: Start = "wait"
    sleep_runs: int = 0
    goal: Goal = Goal.RUNTIME
    has_deadline: bool = False
    obstacles: Sequence[tuple[str, str]] = ()
    """The kernels that take much of the time and can run on no other device, each with the reason."""
    forgone_s: Mapping[str, float] = field(default_factory=dict)
    """By name: what the model says a device that a kernel may not use would save in a run."""

    @property
    def is_settled(self) -> bool:
        return self.pending is None
