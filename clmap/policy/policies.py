"""The policies that learn nothing. `auto` has a package of its own."""

from collections.abc import Callable

from clmap.core.config import Configuration
from clmap.policy.actions import Action, Choice, Ready
from clmap.policy.prediction import Prediction
from clmap.policy.route import Route, Situation
from clmap.policy.switching import Switcher

NO_MODEL = "there is no model for this machine: see `clmap collect` and `clmap train`"

Predict = Callable[[Route, frozenset[str]], Prediction | None]
"""The model's answer among some devices."""


class Stay:
    """The program's own device, under the machine's own settings."""

    def __init__(self, switcher: Switcher, reason: str) -> None:
        self._switcher = switcher
        self._reason = reason

    def choose(self, route: Route, situation: Situation) -> Action:
        return Choice(self._switcher.baseline(route.home), "home", self._reason)


class Fixed:
    def __init__(self, config: Configuration, reason: str) -> None:
        self._choice = Choice(config, "fixed", reason)

    def choose(self, route: Route, situation: Situation) -> Action:
        return self._choice


class Rotate:
    """Each kernel takes the devices in turn, starting after home, so that even a lone launch is moved."""

    def __init__(self, switcher: Switcher) -> None:
        self._switcher = switcher
        self._last: dict[tuple[str, str], str] = {}

    def choose(self, route: Route, situation: Situation) -> Action:
        kernel = route.name, route.summary.key if route.summary else ""
        devices, refusals = list(route.places), {**situation.hindered, **route.barred}
        last = self._last.get(kernel)
        start = devices.index(last if last in route.places else route.home) + 1
        in_turn = devices[start:] + devices[:start]
        device = next(device for device in in_turn if device == route.home or device not in refusals)
        if device != route.home and device not in situation.ready:
            return Ready(device)
        self._last[kernel] = device
        guard = refusals.get(in_turn[0]) if device == route.home else None
        reason = guard or ("this device's turn" if len(devices) > 1 else "there is no other device")
        return Choice(self._switcher.kept(device), "rotate", reason, guard=guard, holds=0)


class ByModel:
    """What the four SVMs or the cost model say."""

    def __init__(self, switcher: Switcher, predict: Predict | None) -> None:
        self._switcher = switcher
        self._predict = predict

    def choose(self, route: Route, situation: Situation) -> Action:
        prediction = self._predict(route, frozenset(route.places)) if self._predict else None
        if prediction is None:
            return Choice(self._switcher.baseline(route.home), "home", route.problem or NO_MODEL)
        return Choice(prediction.config, prediction.chooser, prediction.reason, prediction)
