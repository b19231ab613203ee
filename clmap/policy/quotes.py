"""What the learner believes of one route, for planning a batch."""

from collections.abc import Collection

import numpy as np

from clmap.core.config import Configuration
from clmap.policy.learner import Learner
from clmap.policy.questions import Route

_UNTRIED_ADVANTAGE = 0.8
"""A device that the kernel has not run on is taken to beat the best by this, so that it gets tried."""
_FAR_SLOWER = 2.5
"""Unless a slice or a comparison has shown it to take so many times as long."""
_UNKNOWN_S = 1.0


class Quote:
    def __init__(self, learner: Learner, route: Route, has_run_on: Collection[str], *, is_real: bool) -> None:
        self.route, self._has_run_on, self._is_real = route, has_run_on, is_real
        self._estimates, self._kernel = learner.evidence.estimates, learner.kernel(route)
        self._space = self._estimates.space
        self._time_s = self._watts = np.full(len(self._space.configs), _UNKNOWN_S)
        if self._kernel is not None and any(map(self.knows, route.places)):
            table = self._estimates.table([self._kernel], np.ones(1), 0.0)
            self._time_s = table.time_s[0]
            self._watts = self._estimates.energy_j(table)[0] / self._time_s

    def knows(self, device: str) -> bool:
        return self._kernel is not None and (self._kernel.is_modelled or self._kernel.is_measured(device))

    def is_sure(self, device: str) -> bool:
        kernel = self._kernel
        if kernel is None or not self._is_real:
            return True
        is_timed = kernel.is_timed(device, roughly=device in self._has_run_on) and kernel.is_measured(device)
        return kernel.is_modelled or is_timed

    def cost(self, config: Configuration) -> tuple[float, float]:
        """A launch's seconds, and the board's power meanwhile."""
        if config.device not in self._space.devices:
            return _UNKNOWN_S, _UNKNOWN_S
        index = self._space.index(config)
        time_s, best_s = self._time_s[index], self._time_s[self._space.beside[:, index]].min()
        if not self.is_sure(config.device) and time_s < _FAR_SLOWER * best_s:
            time_s = best_s * (1 if config.device == self.route.home else _UNTRIED_ADVANTAGE)
        return float(time_s), float(self._watts[index])

    def copy_s(self, size_bytes: int) -> float:
        return self._estimates.copy_s(size_bytes)

    def favourites(self) -> list[tuple[Configuration, float]]:
        """By the model: the best configuration on each device, with its time."""
        if self._kernel is None or not self._kernel.is_modelled:
            return []
        score, space = self.route.goal.score(self._time_s, self._time_s * self._watts), self._space
        best = (
            int(np.where(space.device == device, score, np.inf).argmin())
            for device in range(len(space.devices))
        )
        return [(space.configs[index], float(self._time_s[index])) for index in best]
