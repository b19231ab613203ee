"""What the test bed asks of a policy; clmap's own learner as one; and one that only follows a plan."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from clmap.core.cost import Goal
from clmap.policy.aims import Aims
from clmap.policy.answers import Answer, Choice, Rehearsal, Reply
from clmap.policy.events import Event
from clmap.policy.following import follow
from clmap.policy.learner import Learner
from clmap.policy.machine import Machine
from clmap.policy.memory import Remembered
from clmap.policy.prediction import Predict
from clmap.policy.questions import Readiness, Route, Situation
from clmap.testbed.process import Plan


class Brief(NamedTuple):
    """All that a policy knows when a run starts, beside what it remembers."""

    machine: Machine
    program: str
    goal: Goal
    max_slowdown: float | None = None
    deadline_s: float | None = None
    is_tuning: bool = False
    predict: Predict | None = None
    slept_runs: int = 0
    """How many runs have gone by without it since its last."""


class BedOutcome(Protocol):
    @property
    def plan(self) -> Plan: ...

    @property
    def is_settled(self) -> bool: ...

    @property
    def verdict(self) -> bool | None:
        """Whether the plan beats the machine's own settings, if that is known."""

    @property
    def start(self) -> str:
        """The next runs `wait` for the mapper, start it in the `background`, or leave it `asleep`."""

    @property
    def sleep_runs(self) -> int: ...

    @property
    def builds(self) -> Iterable[tuple[Route, str]]:
        """To be made in the background, each for a device."""


class BedPolicy(Protocol):
    """It lasts for one run."""

    @property
    def wants_uses(self) -> bool: ...

    def choose(self, route: Route, situation: Situation) -> Answer: ...

    def observe(self, event: Event) -> Sequence[Reply]: ...

    def pace(self, at_s: float, is_resting: bool) -> Choice | None: ...

    def finish(self, at_s: float) -> BedOutcome: ...


Starter = Callable[[Brief], BedPolicy]
"""Starts each run of one program, and holds whatever is remembered between them."""
Factory = Callable[[], Starter]


def core() -> Starter:
    """clmap's own learner, with a new memory."""
    memory = Remembered()

    def start(brief: Brief) -> BedPolicy:
        aims = Aims(brief.goal, brief.max_slowdown, brief.deadline_s, brief.is_tuning)
        return Learner(brief.machine, aims, memory, [brief.program], brief.predict, brief.slept_runs)

    return start


class Ending(NamedTuple):
    plan: Plan
    is_settled: bool = True
    verdict: bool | None = None
    start: str = "wait"
    sleep_runs: int = 0
    builds: Iterable[tuple[Route, str]] = ()


class Follower:
    """Follows a plan as far as the guards allow, at clmap's costs. With an empty one it stays home."""

    wants_uses = False

    def __init__(self, brief: Brief, plan: Plan) -> None:
        self._machine, self._plan = brief.machine, plan
        self._is_settled = True
        self._rehearsed: set[Route] = set()

    def choose(self, route: Route, situation: Situation) -> Answer:
        if answer := follow(self._plan, route, situation):
            return answer
        choice = Choice(self._machine.own(route.home), "plan", "the given plan")
        standing = situation.others.get(device := self._plan.get(route.key, choice.config).device)
        if standing is None or standing.stage is Readiness.BARRED:
            return choice
        self._is_settled = False
        if standing.stage in (Readiness.HINDERED, Readiness.UNBUILT):
            return replace(choice, repeats=0, build_ahead=(device,))
        rehearsal = None if route in self._rehearsed else Rehearsal(device, frozenset([route]), 1, 60.0)
        self._rehearsed.add(route)
        return replace(choice, repeats=0, rehearsal=rehearsal)

    def observe(self, event: Event) -> Sequence[Reply]:
        return ()

    def pace(self, at_s: float, is_resting: bool) -> Choice | None:
        return None

    def finish(self, at_s: float) -> BedOutcome:
        return Ending(self._plan, self._is_settled)


def following(plan: Plan) -> Factory:
    return lambda: lambda brief: Follower(brief, plan)
