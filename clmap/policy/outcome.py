"""What a run under `auto` came to, and how the next one is best started."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.account import SHARE
from clmap.policy.answers import BuildAhead
from clmap.policy.overheads import FOLLOWER_S, MAPPER_S, Rates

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


class StartPrices(NamedTuple):
    """Of having a mapper in a run that follows its plan."""

    waiting_s: float
    background_s: float
    """If launches run unseen until it is up, and save nothing."""

    @classmethod
    def of(cls, rates: Rates, start_s: float, launch_s: float, saving: float) -> "StartPrices":
        """`start_s` is the wait for it, and `launch_s` is how long a typical launch takes."""
        core_s = FOLLOWER_S * rates.beside
        return cls(core_s + start_s * (rates.waiting - rates.beside), core_s + (start_s + launch_s) * saving)


def advise_start(
    run_s: float, rates: Rates, prices: StartPrices, saving_s: float, pending: Pending | None
) -> tuple[Start, int]:
    """How the next runs start, and how many of them need no learner. `saving_s` is for each."""
    is_due = pending is not None and not pending.runs
    # Only a run that is seen from its start shows what follows each kernel.
    is_for_kernel = is_due and pending is not None and pending.kernel is not None
    how: Start = "wait" if is_for_kernel or prices.waiting_s <= prices.background_s else "background"
    is_repaid = saving_s > min(prices)
    # A learner now and then notices a change, and is paid for by half of the account's share.
    price_s = (MAPPER_S - FOLLOWER_S * is_repaid) * rates.waiting
    runs = math.floor(price_s / (SHARE / 2 * max(run_s, 1e-3)))
    runs = min(runs, pending.runs) if pending else runs
    return how if is_repaid or not runs else "asleep", runs
