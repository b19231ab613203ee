"""`max_power` and `max_temp` on a simulated board, where no keeper reads a sensor.

Both become a limit on the watts of a launch. That for `max_temp` is the power at which the chip settles at
that temperature.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from clmap.analysis.work.estimate import estimate_work
from clmap.core.config import Configuration
from clmap.core.errors import warn_once
from clmap.core.settings import Settings
from clmap.hardware.description import Description
from clmap.hardware.protocol import ModelledPlatform
from clmap.hardware.simulator.board import BASE_RAIL
from clmap.hardware.simulator.thermal import ODROID_XU3
from clmap.policy.answers import Choice
from clmap.policy.constraints import within_slowdown
from clmap.policy.prediction import ANY, Prediction
from clmap.policy.questions import Route

_TOO_DEAR = 1e3

_Predict = Callable[[Route, frozenset[str], float], Prediction | None]


class SimulatedCaps:
    def __init__(self, platform: ModelledPlatform, settings: Settings) -> None:
        self._platform, self._topology = platform, platform.topology
        self._configs, self._max_slowdown = self._topology.configurations(), settings.max_slowdown
        # A frame's time is measured, and would give the lie to a false figure.
        self._too_dear = 1.0 if settings.deadline else _TOO_DEAR
        self._board_w, self._chip_w = settings.max_power or math.inf, math.inf
        if settings.max_temp is not None:
            assert platform.description
            self._chip_w = _sustainable_w(platform.description, settings.max_temp)
        self._table = lru_cache(maxsize=1024)(self._work_out)

    def limited(self, route: Route, choice: Choice) -> Choice:
        """On the same cluster and device, as a keeper would leave it."""
        config, cap = self._table(route).get(self._explicit(choice.config), (choice.config, ""))
        if not cap:
            return choice
        reason, wanted = f"capped by {cap}", choice.wanted or choice.config
        return replace(choice, config=config, wanted=wanted, reason=reason, guard=reason, prediction=None)

    def foreseeing(self, predict: _Predict) -> _Predict:
        """The model then chooses under the caps, and rules all else out of a plan."""
        foreseen = lru_cache(maxsize=1024)(self._foreseen)
        return lambda route, devices, host_s: foreseen(route, devices, predict(route, devices, host_s))

    def _foreseen(self, route: Route, devices: frozenset[str], found: Prediction | None) -> Prediction | None:
        if found is None or found.energy_j is None:
            return found
        table = self._table(route)
        is_over = np.array([config in table for config in found.configs])
        fitting = np.flatnonzero(~is_over & [config.device in devices for config in found.configs])
        if not len(fitting):
            return found
        time_s, energy_j = np.array([found.time_s, found.energy_j]) * np.where(is_over, self._too_dear, 1.0)
        runners_up = tuple(config for config in found.runners_up if config not in table)
        found = replace(
            found,
            time_s=time_s.tolist(),
            energy_j=energy_j.tolist(),
            runners_up=runners_up,
            capped=frozenset(table),
        )
        if found.config not in table:
            return found
        fitting = fitting[within_slowdown(time_s[fitting], self._max_slowdown)]
        best = fitting[route.goal.score(time_s[fitting], energy_j[fitting]).argmin()]
        reason = f"the cost model's best for {route.goal} under {table[found.config][1]}"
        return replace(
            found, config=found.configs[best], chooser="cost", reason=reason, path=(), runners_up=()
        )

    def _explicit(self, config: Configuration) -> Configuration:
        """A clock that is left to the machine is at its top."""
        topology = self._topology
        cluster = topology.clusters[-1] if config.cluster == ANY else topology.cluster(config.cluster)
        mhz, device_mhz = (max(part.mhz, default=None) for part in (cluster, topology.device(config.device)))
        return Configuration(cluster.name, config.mhz or mhz, config.device, config.device_mhz or device_mhz)

    def _work_out(self, route: Route) -> dict[Configuration, tuple[Configuration, str]]:
        """For each one that is over a cap: the fastest under it, or else the lowest; and that cap's name."""
        if route.summary is None:
            return {}
        work = estimate_work(route.summary, route.shape)
        costs = self._platform.simulate_all(work, host_s=self._platform.launch_host_s)
        time_s = np.asarray(costs.time_s)
        is_hot = (costs.energy_j - costs.rails_j.get(BASE_RAIL, 0.0)) / time_s > self._chip_w
        is_over = is_hot | (costs.energy_j / time_s > self._board_w)
        table = {}
        for at in np.flatnonzero(is_over):
            config = self._configs[at]
            lower = [index for index, other in enumerate(self._configs) if _is_within(other, config)]
            best = min((i for i in lower if not is_over[i]), key=lambda i: time_s[i], default=lower[0])
            table[config] = self._configs[best], "max_temp" if is_hot[at] else "max_power"
        return table


def _sustainable_w(board: Description, max_temp: float) -> float:
    stated, host = board.stated("host"), board.values()["host"]
    if not stated.keys() & {"c_per_w", "ambient_c"} and board.topology.name == "odroid-xu3":
        return ODROID_XU3.sustainable_w(max_temp)
    if "c_per_w" not in stated:
        warn_once(
            f"{board.path} does not give `c_per_w`, so for `max_temp` the chip is assumed to settle "
            f"{host['c_per_w']:g} C a watt above {host['ambient_c']:g} C."
        )
    return (max_temp - host["ambient_c"]) / host["c_per_w"]


def _is_within(one: Configuration, other: Configuration) -> bool:
    is_lower = (one.mhz or 0) <= (other.mhz or 0) and (one.device_mhz or 0) <= (other.device_mhz or 0)
    return is_lower and (one.cluster, one.device) == (other.cluster, other.device)
