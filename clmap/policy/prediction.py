"""A model's answer for a route."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal, Source
from clmap.policy.route import ANY, Estimate, Route

if TYPE_CHECKING:
    from clmap.policy.models.model import Model

_RUNNERS_UP = 3


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    config: Configuration
    chooser: str
    reason: str
    path: tuple[tuple[str, str], ...]
    runners_up: tuple[Configuration, ...]
    configs: tuple[Configuration, ...]
    time_s: np.ndarray
    energy_j: np.ndarray | None

    def estimate(self, config: Configuration) -> Estimate | None:
        """The cost model's figures. A setting that is left to the machine counts as the fastest."""
        if config.mhz is None or config.cluster == ANY:
            alike = [
                c for c in self.configs if c.device == config.device and config.cluster in (ANY, c.cluster)
            ]
            config = alike[-1] if alike else config
        if config not in self.configs:
            return None
        index = self.configs.index(config)
        return Estimate(
            float(self.time_s[index]), None if self.energy_j is None else float(self.energy_j[index])
        )


class Predictor:
    def __init__(
        self,
        model: "Model",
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
        from clmap.policy.models.inputs import launch_inputs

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
            costs.time_s,
            costs.energy_j,
        )

    def _preferred(self, goal: Goal) -> str:
        return self._model.preferred(goal) if self._chooser == "auto" else self._chooser
