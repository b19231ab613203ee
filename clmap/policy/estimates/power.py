"""What the board draws in each configuration: from a power model, corrected by a meter if there is one."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from clmap.policy.estimates.belief import Array, Belief, wandering
from clmap.policy.estimates.noise import Noise
from clmap.policy.estimates.samples import Samples, SpanSample
from clmap.policy.estimates.space import Space
from clmap.policy.machine import Machine

_LEAK = 0.015
"""The share of the top power by which holding the big cluster at its top clock raises idle power."""
_IDLE, _IDLE_DEVIATION = 0.3, 1.1
"""Idle power over what a kernel adds at the top clocks: near 1 for a whole board, and 0.1 for its rails."""
_MODEL_TRUST = 0.5
"""The deviations about a power model, as a share of those about the bare shape."""
_IDLE_OF_LEAST = 0.85
"""Of the least that a board draws while a kernel runs, the share that is taken to be idle power."""
_DRIFT, _DRIFT_BETWEEN_RUNS = 0.002**2, 0.03**2
"""Of the power, as the board warms or the scene changes."""
_JUMP = 4.0
_SETTLED, _MOST_STEPS = 0.02, 6
"""The fit is repeated until no term's logarithm changes by more."""

Explain = Callable[[Sequence[SpanSample]], Array]
"""Gives the watts of each term in each reading, before any correction."""


class Power:
    """The power is a sum of terms: that above idle in each configuration, two clusters' leaks, and idle.

    The belief holds the logarithm of a factor on each.
    """

    def __init__(self, space: Space, machine: Machine, explain: Explain) -> None:
        size = len(space.configs)
        modelled = [machine.modelled_watts(config) for config in space.configs]
        self.is_modelled = None not in modelled
        if self.is_modelled:
            busy_w, self.idle_w = np.array(modelled).T
            self.above_w: Array = np.maximum(busy_w - self.idle_w, busy_w / 100)
            """While a kernel runs."""
        else:
            self.above_w, self.idle_w = np.sum(space.power_terms(), axis=0), np.full(size, _IDLE)
        self._on_cpu, has_cpu = space.on_cpu, space.on_host.any()
        self.host_w = self.above_w[space.on_cpu] / space.cores**0.75 if has_cpu else self.above_w / 3
        """Above idle, while the host works alone."""
        tops_w = self.above_w[space.on_cpu[space.cluster_tops]] if has_cpu else np.ones(1)
        self.spread = np.where(space.spread > 1, tops_w.sum() / tops_w[-1], 1.0)
        """How many times as much a kernel draws for having the other clusters' cores too."""
        # While another device works, a governor lets the host's clock fall.
        slowest = np.argmin(np.where(space.is_governed | (space.is_smaller > 0), np.inf, space.mhz))
        self.resting = np.where(
            space.is_governed & (space.on_host == 0), space.under[:, slowest], range(size)
        )
        """For each configuration, the one whose power it has while a kernel runs."""
        self.host_w = self.host_w + self.idle_w - self.idle_w[self.resting]
        self.above_w, self.idle_w = self.above_w[self.resting] * self.spread, self.idle_w[self.resting]
        leaks_w = space.leaks() * self.above_w.max() * _LEAK * (_MODEL_TRUST**2 if self.is_modelled else 1)
        self.idle_terms_w = np.column_stack([leaks_w, self.idle_w + 1e-9])

        covariance = np.diag([*np.zeros(size), 1.0, 1.0, _IDLE_DEVIATION**2])
        covariance[:size, :size] = space.power_covariance()
        # The bare shape has no unit.
        covariance = covariance * _MODEL_TRUST**2 if self.is_modelled else covariance + 3.0**2
        self.belief = self._prior = Belief.unmeasured(np.zeros(size + 3), covariance)
        self.noise, self.samples = Noise(0.04**2, least=0.003), Samples(space)
        self._explain, self._has_idle = explain, False

    @property
    def has_unit(self) -> bool:
        """Whether its figures are in watts."""
        return self.is_modelled or bool(self.samples.all)

    @property
    def factors(self) -> Array:
        return np.exp(self.belief.mean[:-3])

    @property
    def working_w(self) -> Array:
        """`host_w`, as corrected."""
        return self.host_w * self.factors[self._on_cpu]

    @property
    def resting_w(self) -> Array:
        return self.idle_terms_w @ np.exp(self.belief.mean[-3:])

    def above(self, watts: Array) -> Array:
        """A trained model's watts for a kernel, in the terms of `above_w`. Its idle board may be another."""
        if self.is_modelled:
            above_w = (watts - self.idle_w) * self.spread
            return np.asarray(above_w - min((above_w - self.above_w / 4).min(), 0.0))
        idle_w = _IDLE_OF_LEAST * watts.min()
        scale = (self.above_w / self.spread).max() / (watts.max() - idle_w)
        if not self._has_idle:
            self._has_idle, self._prior.mean[-1] = True, math.log(scale * idle_w / _IDLE)
        return np.asarray(scale * (watts - idle_w) * self.spread)

    def add(self, reading: SpanSample) -> None:
        samples = self.samples.new
        reading.drift = _DRIFT if samples else _DRIFT_BETWEEN_RUNS
        if samples and samples[-1].configs == reading.configs:
            before, now = self._misses([samples[-1], reading], self.belief.mean)[1]
            score = (now - before) / math.sqrt(self.noise.variance * (1 + 1 / samples[-1].weight))
            self.noise.add(score)
            # Something else on the board has started or stopped.
            reading.jump = (now - before) ** 2 * (abs(score) > _JUMP)
        self.samples.add(reading)

    def refit(self) -> None:
        """By Gauss and Newton's method, from the last fit."""
        if not (samples := self.samples.all):
            self.belief = self._prior
            return
        weights, steps = np.array([(s.weight, s.drift + s.jump) for s in samples]).T
        noise = wandering(steps) + np.diag(self.noise.variance / weights)
        terms_w = self._explain(samples)
        for _ in range(_MOST_STEPS):
            mean = self.belief.mean
            rows, misses = self._misses(samples, mean, terms_w)
            links = rows @ self._prior.prior
            misses += rows @ (mean - self._prior.mean)
            self.belief = self._prior.given(links, links @ rows.T + noise, misses)
            if np.abs(self.belief.mean - mean).max() < _SETTLED:
                break

    def _misses(
        self, samples: Sequence[SpanSample], mean: Array, terms_w: Array | None = None
    ) -> tuple[Array, Array]:
        """Each term's share in each reading, and the logarithm of the reading over their sum."""
        terms_w = (self._explain(samples) if terms_w is None else terms_w) * np.exp(mean)
        watts = terms_w.sum(axis=1)
        return terms_w / watts[:, None], np.log([s.energy_j / s.period_s for s in samples] / watts)
