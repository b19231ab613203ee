"""The policies that learn nothing, and what every policy is given and must do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from clmap.core.config import Configuration
from clmap.core.settings import Settings
from clmap.policy.answers import Answer, Choice, MakeReady
from clmap.policy.machine import Machine
from clmap.policy.memory import Remembered
from clmap.policy.prediction import Prediction
from clmap.policy.questions import Readiness, Route, Situation

NO_MODEL = "there is no model for this machine: see `clmap learn`"


@dataclass(frozen=True, slots=True)
class Briefing:
    """What a policy is told before a run."""

    settings: Settings
    machine: Machine
    predict: Callable[[Route, frozenset[str], float], Prediction | None] | None
    """The model's answer among some devices, for so much of the host's time before each launch."""
    memory: Remembered
    program: Sequence[str] = ()
    """Its command line."""
    slept_runs: int = 0
    is_tuning: bool = False
    has_mapper_anyway: bool = False
    meter_s: Callable[[], float] = float
    """As `Machine.meter_s`. The meters are looked for only when a goal needs them."""


class Policy(Protocol):
    def choose(self, route: Route, situation: Situation) -> Answer:
        """A choice of a device that cannot take the launch is overridden, so it need not be checked here."""


class Stay:
    """The program's own device, under the machine's own settings."""

    def __init__(self, briefing: Briefing, reason: str = "the policy is home") -> None:
        self._machine, self._reason = briefing.machine, reason

    def choose(self, route: Route, situation: Situation) -> Answer:
        return Choice(self._machine.own(route.home), "home", self._reason)


class Fixed:
    def __init__(self, config: Configuration, reason: str) -> None:
        self._choice = Choice(config, "fixed", reason)

    def choose(self, route: Route, situation: Situation) -> Answer:
        return self._choice


class Rotate:
    """Each kernel takes the devices in turn, starting after home, so that even a lone launch is moved."""

    def __init__(self, briefing: Briefing) -> None:
        self._last: dict[tuple[str, str], str] = {}

    def choose(self, route: Route, situation: Situation) -> Answer:
        kernel = route.name, route.summary.key if route.summary else ""
        devices, last = list(route.places), self._last.get(kernel, route.home)
        start = devices.index(last if last in route.places else route.home) + 1
        in_turn = devices[start:] + devices[:start]
        device = next(device for device in in_turn if not situation.refusal(device))
        if device != route.home and situation.others[device].stage is not Readiness.READY:
            return MakeReady(device)
        self._last[kernel] = device
        guard = situation.refusal(in_turn[0]) if device == route.home else None
        reason = guard or ("this device's turn" if len(devices) > 1 else "there is no other device")
        return Choice(situation.kept[device], "rotate", reason, guard=guard, repeats=0)


class ByModel:
    """What the four SVMs or the cost model say."""

    def __init__(self, briefing: Briefing) -> None:
        self._machine, self._predict = briefing.machine, briefing.predict

    def choose(self, route: Route, situation: Situation) -> Answer:
        prediction = (
            self._predict(route, frozenset(route.places), situation.host_s) if self._predict else None
        )
        if prediction is None:
            return Choice(self._machine.own(route.home), "home", route.problem or NO_MODEL)
        return Choice(prediction.config, prediction.chooser, prediction.reason, prediction)
