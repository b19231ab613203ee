"""What a launch of one route is expected to take in each configuration."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.estimates.belief import Array, regress
from clmap.policy.estimates.space import Space
from clmap.policy.memory import KernelRecord
from clmap.policy.prediction import Prediction
from clmap.policy.questions import Route

if TYPE_CHECKING:
    from clmap.policy.estimates.power import Power

_UNKNOWN_DEVICE = 0.9
"""The deviation of the logarithm of a kernel's time on a device that nothing is known of, against home's."""
_OTHER_GPU = 0.4
"""The same between two GPUs, which suit the same kernels."""
_UNFORESEEN = 0.5
"""A model knows its error on the programs that it was tried on. This is added for those unlike them."""
_USUAL, _MISLED = (np.array([NormalDist().inv_cdf((i + 0.5) / n) for i in range(n)]) for n in (18, 6))
"""Quantiles of the normal distribution. For one kernel in four, a model is taken to mislead."""
_UNTIMED_S = 1e-6
"""With no model, a kernel counts as part of the host's work until it has been timed."""
_CACHED_COMPILE_S = 0.05
"""A first launch that is longer than this, on a device that has compiled the kernel before, is typical."""
_ENOUGH_FOR_A_MEAN = 8
"""Timings. Of fewer, one odd one would move the mean far."""
_CROWDED = 1.65
"""How many times as long a launch usually takes where it shares the machine."""
_MOST_CROWDED, _TURNS_S = 4.0, 0.01
"""The same at most, beyond a wait for a few of the scheduler's turns."""
_STOPPED = 2.0
"""A launch that had to be stopped is taken to need so many times what it was expected to, or home's time."""
_ALIKE = math.log(16)
"""Of the ratio of two launches' work-items. Beyond it, what a launch costs in itself may favour another."""
_SVM_ADVANTAGE = 0.9
"""The SVMs give no figures, so their choice is taken to be at least this much better than the rest."""


class KernelEstimate:
    """The model, or else the bare shape, gives the prior. A time in one configuration informs the others."""

    def __init__(self, number: int, route: Route, record: KernelRecord, space: Space, power: "Power") -> None:
        self.number = number
        self.route, self.record, self._space, self._power = route, record, space, power
        self.last_launches = record.launches
        """In the last run. The record's are overwritten as a long run goes on."""
        self.prediction: Prediction | None = None
        self.is_modelled = False
        """Whether the model has a figure for every configuration."""
        self.home = space.devices.index(route.home)
        self.above_w, self._prior = power.above_w, space.log_slowness + math.log(_UNTIMED_S)
        self.items = float(math.prod(route.shape.global_size))
        """Of a typical launch."""
        self.timings_in_run = 0
        self._error = _UNKNOWN_DEVICE
        self._has_run_on: set[str] = set()
        self._time_s: Array | None = None
        self._totals: dict[int, Array] = defaultdict(lambda: np.zeros(3))
        """By configuration: this run's launches, work-items and seconds, as far as timings show them."""

    @property
    def time_s(self) -> Array:
        if self._time_s is None:
            self._time_s = np.exp(self._prior + self._correction())
        return self._time_s

    def is_timed(self, device: str, *, roughly: bool = True) -> bool:
        return any(roughly or not timing.is_rough for timing in self.record.timings.on(device))

    def is_measured(self, device: str) -> bool:
        """Timed, and not merely by a guess from another time."""
        return not all(timing.is_guess for timing in self.record.timings.on(device))

    def timed_s(self) -> dict[Configuration, float]:
        timings = self.record.timings.by_config
        return {
            c: math.exp(timing.log_s) * self.items for c, timing in timings.items() if not timing.is_guess
        }

    def variance(self, device: str) -> float:
        """Of the logarithm of its time there. What the clocks add to that is the pace's to know."""
        space = self._space
        is_sibling = not space.on_host[space.own[[self.home, space.devices.index(device)]]].any()
        error = _OTHER_GPU if is_sibling and not self.is_modelled else self._error
        unknown = 0.0 if device == self.route.home else error**2
        return min((timing.variance for timing in self.record.timings.on(device)), default=unknown)

    def outcomes(self, device: str) -> Array:
        """Factors on its expected time there, all equally likely. In a few the model is no guide at all."""
        deviation = math.sqrt(self.variance(device))
        if not self.is_modelled or self.is_timed(device) or device == self.route.home:
            return np.exp(deviation * np.concatenate([_USUAL, _MISLED]))
        home_s, there_s = self.time_s[self._space.beside[[self.home, self._space.devices.index(device)], -1]]
        return np.concatenate(
            [np.exp(deviation * _USUAL), home_s / there_s * np.exp(_UNKNOWN_DEVICE * _MISLED)]
        )

    def identify(self, route: Route, stored: KernelRecord) -> None:
        """What this run has timed so far counts only if nothing was known of the route."""
        stored.timings = stored.timings if stored.timings.by_config else self.record.timings
        self.route, self.record, self._time_s = route, stored, None
        self.last_launches = stored.launches

    def ran(self, device: str) -> bool:
        """Returns whether this is its first launch there in this run."""
        is_first = device not in self._has_run_on
        self._has_run_on.add(device)
        return is_first

    def timed(
        self, config: Configuration, time_s: float, items: float = 0.0, *, is_first: bool = False
    ) -> None:
        self.timings_in_run += 1
        is_rough = is_first and not (time_s > _CACHED_COMPILE_S and self.is_timed(config.device))
        self.sampled(config, time_s, items, is_rough=is_rough)

    def sampled(self, config: Configuration, time_s: float, items: float = 0.0, *, is_rough: bool) -> None:
        items = items or self.items
        self.items += (items - self.items) / 8
        nearest = self._space.configs[self._space.index(config)]
        self.record.timings.add(nearest, max(time_s, 1e-7) / items, is_rough=is_rough)
        self._time_s = None

    def add_to_run(self, config: int, launches: int, time_s: float, items: float) -> None:
        """One timed launch stands for so many."""
        self._totals[config] += launches * np.array([1.0, items or self.items, time_s])

    def take_run_s_mean(self) -> None:
        """The estimate follows the latest launches, but a loop's work may shrink or grow as it goes."""
        if self.timings_in_run < _ENOUGH_FOR_A_MEAN or not self._totals:
            return
        launches, items, times_s = np.array(list(self._totals.values())).T
        expected_s = self.time_s[list(self._totals)] @ items / self.items
        self.record.timings.scale(max(times_s.sum(), 1e-9) / expected_s)
        self.items, self._time_s = items.sum() / launches.sum(), None

    def rehearsed(self, config: Configuration, time_s: float) -> None:
        self.record.timings.rehearsed(config, max(time_s, 1e-7) / self.items)
        self._time_s = None

    def bounded(self, config: Configuration, time_s: float) -> None:
        """It took so long beside a running program. The further that is over the prior, the less it says.

        But no prior makes it faster than home.
        """
        space, alone_s = self._space, max(time_s, 1e-7) / _CROWDED
        expected_s, home_s = self.time_s[[space.index(config), space.beside[self.home, space.index(config)]]]
        least_s = max(home_s, (time_s - _TURNS_S) / _MOST_CROWDED)
        self._guess(config, min(alone_s, max(math.sqrt(alone_s * expected_s), least_s)))

    def stopped(self, config: int) -> None:
        """It ran there for longer than it was given. That is only a hint, as it may have been compiling."""
        time_s = _STOPPED * self.time_s[[config, self._space.beside[self.home, config]]].max()
        self._guess(self._space.configs[config], time_s)

    def learn_from(self, relatives: Sequence["KernelEstimate"], device: str) -> bool:
        """The same code at the nearest size shows how the device compares with home. Returns if one has."""

        def distance(other: KernelEstimate) -> float:
            return abs(math.log(other.items / self.items))

        home, there = self._space.beside[[self.home, self._space.devices.index(device)], -1]
        known = [other for other in relatives if other.is_timed(device, roughly=False)]
        nearest = min(known, key=distance, default=None)
        if nearest is None or distance(nearest) > _ALIKE or not self.is_timed(self.route.home, roughly=False):
            return False
        time_s = self.time_s[home] * nearest.time_s[there] / nearest.time_s[home]
        self._guess(self._space.configs[there], time_s)
        return True

    def _guess(self, config: Configuration, time_s: float) -> None:
        self.record.timings.guessed(config, time_s / self.items)
        self._time_s = None

    def _correction(self) -> Array | float:
        """The timings' misses of the prior, spread to the configurations that are alike."""
        space = self._space
        timed = {c: t for c, t in self.record.timings.by_config.items() if c.device in space.devices}
        sound = {config.device for config, timing in timed.items() if not timing.is_rough}
        timed = {c: t for c, t in timed.items() if not t.is_rough or c.device not in sound}
        if not timed:
            return 0.0
        at = [space.index(config) for config in timed]
        misses = (
            np.array([timing.log_s for timing in timed.values()]) + math.log(self.items) - self._prior[at]
        )
        noise = np.array([timing.variance for timing in timed.values()])
        return regress(space.kernel_covariance, at, misses, noise)

    def adopt(self, prediction: Prediction) -> None:
        self.prediction, power = prediction, self._power
        rows = prediction.rows(self._space.configs)
        if None in rows:
            return
        time_s = np.maximum(np.array(prediction.time_s)[rows], 1e-9)  # type: ignore[index]
        watts = power.idle_w + power.above_w
        above_w = power.above_w
        if prediction.energy_j is not None:
            watts = (np.array(prediction.energy_j)[rows] / time_s)[power.resting]  # type: ignore[index]
            above_w = power.above(watts)
        if prediction.chooser == "svm":
            chosen, goal = self._space.index(prediction.config), self.route.goal
            scores = goal.score(time_s, time_s * watts)
            factor = min(_SVM_ADVANTAGE * scores.min() / scores[chosen], 1.0)
            time_s[chosen] *= math.sqrt(factor) if goal is Goal.EDP else factor
        self._prior, self._error = (
            np.log(time_s / self._space.spread),
            math.hypot(prediction.error, _UNFORESEEN),
        )
        self.above_w = above_w
        self.is_modelled, self._time_s = True, None
