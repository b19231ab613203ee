"""Asks a trained model about a route. This loads NumPy, which a run with no model never needs."""

from collections.abc import Callable

from clmap.core.config import Configuration
from clmap.core.cost import Goal, Source
from clmap.policy.models.inputs import launch_inputs
from clmap.policy.models.model import Model
from clmap.policy.prediction import Prediction
from clmap.policy.route import Route

_RUNNERS_UP = 3


class Predictor:
    def __init__(
        self,
        model: Model,
        chooser: str,
        max_slowdown: float | None,
        simulated: bool,
        reachable: Callable[[Configuration], Configuration] | None,
    ) -> None:
        """`chooser` is `svm`, `cost`, or `auto` for the one that the model prefers."""
        self._reachable = reachable or (lambda config: config)
        self._model = model
        self._chooser = chooser
        self._max_slowdown = max_slowdown
        self._caveat = (
            " (trained on simulation)" if model.source is Source.SIMULATED and not simulated else ""
        )

    def predict(self, route: Route, devices: frozenset[str]) -> Prediction | None:
        """None if the model lacks the goal, or knows none of `devices`."""
        if route.goal not in self._model.goals or route.summary is None:
            return None
        if abs(route.host_s - route.predicted_host_s) > max(route.predicted_host_s / 2, 1e-4):
            route.predictions.clear()
            route.predicted_host_s, route.options = route.host_s, None
        if devices not in route.predictions:
            route.predictions[devices] = self._ask(route, devices)
        return route.predictions[devices]

    def _ask(self, route: Route, devices: frozenset[str]) -> Prediction | None:
        assert route.summary is not None
        inputs = launch_inputs(route.summary, route.shape, host_s=route.predicted_host_s, copy_bytes=0)
        costs = self._model.predict_costs(inputs)
        ranked = [costs.configs[index] for index in costs.ranked(route.goal, devices, self._max_slowdown)]
        if not ranked:
            return None
        chooser, config, runners_up = self._preferred(route.goal), ranked[0], tuple(ranked[1:])
        path: tuple[tuple[str, str], ...] = ()
        if chooser == "svm":
            choice = self._model.svm_choice(route.goal, inputs, devices)
            # Only the cost model can tell that a choice is too slow for `max_slowdown`.
            if self._max_slowdown is None or choice.config in ranked:
                config, path, runners_up = choice.config, tuple(choice.path), tuple(choice.runners_up)
            else:
                chooser = "cost"
        name = "the SVMs' choice" if chooser == "svm" else "the cost model's best"
        return Prediction(
            self._reachable(config),
            chooser,
            f"{name} for {route.goal}{self._caveat}",
            path,
            tuple(map(self._reachable, runners_up[:_RUNNERS_UP])),
            costs.configs,
            costs.time_s.tolist(),
            None if costs.energy_j is None else costs.energy_j.tolist(),
        )

    def _preferred(self, goal: Goal) -> str:
        return self._model.preferred(goal) if self._chooser == "auto" else self._chooser
