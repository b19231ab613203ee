"""The whole program's time in each configuration, as a factor on the sum of its parts.

All figures are logarithms, so that a change of work moves them all alike. The level of the work and of the
machine's load wanders, and now and then it jumps. So only going to and fro compares two plans well.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from clmap.policy.estimates.belief import Array, Belief, chance_below, wandering
from clmap.policy.estimates.noise import ODD, Noise
from clmap.policy.estimates.samples import Samples, SpanSample
from clmap.policy.estimates.space import Space

_HANDOVERS = 0.15
"""The deviation of what a device costs the program beyond its kernels and copies."""
_MIXING, _MIXING_DEVIATION = 0.03, 0.12
"""What each further configuration adds to a plan, which was picked as the least of many noisy sums."""
_LEANING = 2.0
"""Two spans in a row that are so many deviations out, on the same side, show a jump as one odd span does."""
_FRAMES_JITTER, _JITTER = 0.05, 0.12
"""Until it has been measured."""
_FRAMES_DRIFT, _DRIFT = 0.05, 0.5
"""Of the level in each span, as a share of the jitter. Frames are compared with a deadline, and must not
forget so soon."""
_DRIFT_BETWEEN_RUNS, _DRIFT_BETWEEN_SCENES = 0.1**2, 1.0
_LEAST_ERROR = 0.003
"""Of any sample, however long it is."""
_FADING = 0.0003
"""The share of the prior's doubt about a configuration that comes back with each later sample."""
_DEVICE_JUMP = math.log(3)
"""A busy machine seldom slows all by so much, so it may be that only the running device has slowed."""
_UNSURE_SPANS = 3
"""For so many spans after a jump, it may still prove to have been one odd span."""
_SPIKE = 4.0
"""An odd span that is so many deviations slow is no jitter, but a spike such as a key frame makes."""
_SPIKE_MEMORY = 300

Explain = Callable[[Sequence[SpanSample]], tuple[Array, Array]]
"""Gives samples' rows, and the logarithms of their times over the sums of their parts."""


@dataclass(slots=True)
class _Jump:
    """A change of work that is not yet sure."""

    size: float
    score: float
    loosened: list[SpanSample]
    spans: int = 1


class Pace:
    """The belief has a term for each configuration, and then one for mixing them."""

    def __init__(self, space: Space, explain: Explain, jitter: float | None, *, is_paced: bool) -> None:
        self.jitter = Noise(
            (jitter or (_FRAMES_JITTER if is_paced else _JITTER)) ** 2, least=0.005 if is_paced else 0.02
        )
        self.samples, self.spans = Samples(space), 0
        self._explain, self._is_paced = explain, is_paced
        self._same_device = np.pad(space.same_device, (0, 1))
        self._shape = np.pad(space.time_covariance + space.same_device * _HANDOVERS**2, (0, 1))
        self._shape[-1, -1] = _MIXING_DEVIATION**2
        level = np.pad(np.ones_like(space.same_device), (0, 1))
        self.belief = self._prior = Belief.unmeasured(
            np.append(np.zeros(len(space.configs)), _MIXING), self._shape + level
        )
        self._jump: _Jump | None = None
        self._last_score = 0.0
        self._spikes: deque[tuple[int, float]] = deque(maxlen=16)

    @property
    def has_just_jumped(self) -> bool:
        return self._jump is not None

    @property
    def has_jump_lasted(self) -> bool:
        return self._jump is not None and self._jump.spans > 1

    @property
    def longest_factor(self) -> float:
        """A span that takes more than this times what was expected is a jump."""
        return math.exp(ODD * math.sqrt(self.jitter.variance))

    def restart(self) -> None:
        """The work is other work now, so this run's samples say nothing of it."""
        self.samples.new, self._jump, self._last_score = [], None, 0.0

    def refit(self) -> None:
        """While a jump is unsure, the slower reading holds: one light frame is no reason to slow down."""
        self.belief = self._fitted(self._jump.spans if self._jump and self._jump.size < 0 else 0)

    def add(self, sample: SpanSample) -> None:
        samples, self.spans = self.samples.new, self.spans + 1
        noise = self.jitter.variance / sample.weight + _LEAST_ERROR**2
        sample.drift = (_FRAMES_DRIFT if self._is_paced else _DRIFT) ** 2 * self.jitter.variance
        (row,), (value,) = self._explain([sample])

        def surprise(belief: Belief) -> tuple[float, float]:
            return value - float(row @ belief.mean), float(belief.variances(row)) + sample.drift + sample.jump

        # The parts of a frame stay as they are, so the last review's fit serves until something happens.
        is_steady = self._is_paced and not self._jump and samples and samples[-1].configs == sample.configs
        miss, variance = surprise(belief := self.belief if is_steady and len(samples) > 1 else self._fitted())
        if jump := self._jump:
            without = surprise(unjumped := self._fitted(jump.spans))
            # That another plan is as fast as it was shows nothing, if only one device may have slowed.
            odd = samples[-jump.spans]
            can_tell = not odd.device_jump or odd.configs == sample.configs
            if can_tell and _unlikeliness(*without, noise) < _unlikeliness(miss, variance, noise):
                self._take_back(jump)
                (miss, variance), belief = without, unjumped
            else:
                jump.spans += 1
                self._jump = jump if jump.spans <= _UNSURE_SPANS else None
        score = miss / math.sqrt(variance + noise)
        is_leaning = min(score, self._last_score) > _LEANING or max(score, self._last_score) < -_LEANING
        # What a plan takes the first time is news of that plan, however odd.
        alike = [at for at, other in enumerate(samples) if other.configs == sample.configs]
        has_jumped = bool(alike) and (abs(score) > ODD or is_leaning)
        self._last_score = 0.0 if has_jumped else score
        # At first a jump counts as jitter too, since the assumed jitter may just be too small.
        if alike and variance < 2 * noise and not (has_jumped and self.jitter.samples > 20):
            self.jitter.add(score)
        if not samples:
            sample.drift = self._drift_between_runs
        elif not alike and score < -ODD:
            # Noise only slows a program, so it is what earlier runs measured of this plan that was wrong.
            self.samples.recalled = [x for x in self.samples.recalled if x.configs != sample.configs]
        if has_jumped:
            # It came at one of the changes of plan since this one last ran.
            since = [*samples[alike[-1] :], sample]
            changes = [after for before, after in pairwise(since) if before.configs != after.configs]
            self._jump = _Jump(miss, score, changes or [sample])
            for later in self._jump.loosened:
                later.jump += miss**2
            # Frames change with the scene, on every device alike.
            sample.device_jump = miss**2 / 4 * (miss > _DEVICE_JUMP and not self._is_paced)
        self.samples.add(sample)
        self.belief = belief

    def chance_of_longer(self, slack: Array, variance: Array | float) -> Array:
        """That one span overruns. `slack` is the logarithm of what is allowed over what is expected."""
        deviation = np.sqrt(self.jitter.variance * (1 + 2 / self.jitter.samples) + variance)
        chance = chance_below(-slack / deviation)
        sizes = [size for span, size in self._spikes if span > self.spans - _SPIKE_MEMORY]
        for size in sizes if len(sizes) > 1 else ():
            share = 1 / min(self.spans - self._spikes[0][0] + 1, _SPIKE_MEMORY)
            chance += share * chance_below((size - slack) / deviation) * (1 - chance)
        return chance

    @property
    def _drift_between_runs(self) -> float:
        return _DRIFT_BETWEEN_SCENES if self._is_paced else _DRIFT_BETWEEN_RUNS

    def _take_back(self, jump: _Jump) -> None:
        for sample in jump.loosened:
            sample.jump = max(sample.jump - jump.size**2, 0.0)
        del self.samples.new[-jump.spans :]
        self._jump = None
        if jump.score > _SPIKE:
            self._spikes.append((self.spans, jump.size))

    def _fitted(self, left_out: int = 0) -> Belief:
        """To all samples but the last few."""
        samples = self.samples.all[: -left_out or None]
        if not samples:
            return self._prior
        rows, values = self._explain(samples)
        weights, steps, jumps = np.array([(s.weight, s.drift + s.jump, s.device_jump) for s in samples]).T
        covariance = wandering(steps) + np.diag(self.jitter.variance / weights + _LEAST_ERROR**2)
        covariance += self._drift_between_runs * (not self.samples.new)
        covariance += wandering(np.full(len(rows), _FADING)) * (rows @ self._shape @ rows.T)
        prior, links = self._prior, rows @ self._prior.prior
        covariance += links @ rows.T
        if jumps.any():
            of_devices, jumped = rows @ self._same_device, jumps.cumsum()
            covariance += np.minimum.outer(jumped, jumped) * (of_devices @ rows.T)
            links = links + jumped[:, None] * of_devices
            prior = prior._replace(prior=prior.prior + jumped[-1] * self._same_device)
        return prior.given(links, covariance, values - rows @ prior.mean)


def _unlikeliness(miss: float, variance: float, noise: float) -> float:
    return miss**2 / (variance + noise) + math.log(variance + noise)
