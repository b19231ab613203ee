"""What a policy answers. After any action but a `Choice`, it is asked about the same launch again."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from clmap.core.config import Configuration
from clmap.policy.prediction import Prediction
from clmap.policy.route import Route, Situation

LONG = 1 << 20
"""The most launches that a choice holds for."""
RETRY_AFTER = 16
"""The launches that it holds for, after an obstacle that may pass."""


@dataclass(frozen=True, slots=True)
class Choice:
    """Run the launch in this configuration."""

    config: Configuration
    chooser: str
    reason: str
    prediction: Prediction | None = None
    guard: str | None = None
    """What overrode the prediction or the request."""
    wanted: Configuration | None = None
    holds: int = LONG
    """How many more launches may do the same without asking."""
    switch: bool = False
    """Whether a cluster or a clock must change first."""
    timed_first: int = 0
    timed_every: int = 0
    revokes: bool = False
    """Whether other routes' choices no longer hold."""
    build_ahead: tuple[str, ...] = ()
    """Devices to build the program for in the background."""


class Ready(NamedTuple):
    """Build the kernel for this device now, and put it through the last guards."""

    device: str


class Probe(NamedTuple):
    """Time a small part of the launch on this one's device, on copies, under the clocks in force."""

    config: Configuration


class AwaitTiming(NamedTuple):
    """Hold the launch until an earlier one of its route has been timed."""


Action = Choice | Ready | Probe | AwaitTiming


class Policy(Protocol):
    def choose(self, route: Route, situation: Situation) -> Action:
        """A choice of a device that cannot take the launch is overridden, so it need not be checked here."""
