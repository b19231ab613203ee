"""How long a frame takes in each configuration, and the chance that it will be late."""

import math
from collections import deque
from copy import copy
from dataclasses import dataclass

import numpy as np

from clmap.policy.frames.belief import Array, Belief, Noise

_JUMP = 3.0
"""A frame that is so many deviations from what was expected shows that the work has changed."""
_LEANING = 2.0
"""So do two in a row that are this far out on the same side."""
_DRIFT = 0.05
"""Of the jitter, in each frame."""
_UNSURE_FRAMES = 3
"""For so many frames after a jump, it may still prove to have been one odd frame."""
_SPIKE = 4.0
"""An odd frame that is so many deviations slow is no jitter, but a spike such as a key frame makes."""
_SPIKE_MEMORY = 300

_SCORES = np.linspace(-6, 6, 241)
_TAILS = np.array([math.erfc(score / math.sqrt(2)) / 2 for score in _SCORES])


@dataclass(slots=True)
class _Jump:
    """A change of work that is not yet sure."""

    without: Belief
    """What to believe if it was one odd frame."""
    size: float
    score: float
    frames: int = 0
    log_odds: float = 0.0
    """That it has lasted, from the frames since."""


class Latencies:
    """All figures are logarithms of seconds, so that a change of work moves them all alike."""

    def __init__(self, belief: Belief) -> None:
        self.jitter = Noise(0.05, least=0.005)
        self.frames = 0
        self._belief = belief
        self._jump: _Jump | None = None
        self._last_score = 0.0
        self._spikes: deque[tuple[int, float]] = deque(maxlen=16)

    @property
    def belief(self) -> Belief:
        """The slower of the two while a jump is unsure: one light frame is no reason to slow down."""
        return self._jump.without if self._jump and self._jump.size < 0 else self._belief

    @property
    def has_just_jumped(self) -> bool:
        return self._jump is not None

    @property
    def longest_factor(self) -> float:
        """A frame that takes more than this times what was expected is a jump."""
        return math.exp(_JUMP * math.sqrt(self.jitter.variance))

    def add(self, index: int, time_s: float, doubt: float = 0.0) -> None:
        """`doubt` is the deviation of what else may have slowed this frame."""
        ones = np.ones(len(self._belief.mean))
        weights = np.eye(1, len(ones), index)[0]
        value, noise = math.log(time_s), self.jitter.variance + doubt**2
        self.frames += 1
        if self._jump is not None:
            self._weigh(self._jump, weights, value, noise)
        mean, variance = self._belief.expect(weights)
        miss = value - mean
        score = miss / math.sqrt(variance + noise)
        is_leaning = min(score, self._last_score) > _LEANING or max(score, self._last_score) < -_LEANING
        has_jumped = abs(score) > _JUMP or is_leaning
        self._last_score = 0.0 if has_jumped else score
        if has_jumped:
            self._jump = _Jump(copy(self._belief), miss, score)
        # For the first 20 samples a jump counts as jitter, since the assumed jitter may just be too small.
        if not doubt and not (has_jumped and self.jitter.samples > 20):
            self.jitter.add(miss, variance)
        self._belief.doubt(ones * (miss if has_jumped else _DRIFT * math.sqrt(self.jitter.variance)))
        self._belief.learn(weights, value, noise)

    def recall(self, index: int, time_s: float, frames: float) -> None:
        """The mean of an earlier run's frames."""
        self.belief.learn(
            np.eye(1, len(self.belief.mean), index)[0], math.log(time_s), self.jitter.variance / frames
        )

    def doubt_level(self) -> None:
        """The work may be quite another than in an earlier run."""
        self.belief.doubt(np.ones(len(self.belief.mean)))

    def risk(self, allowed_s: Array, hoped: Array | None = None) -> Array:
        """The chance of taking longer; with `hoped`, if each is surely that much faster than believed."""
        slack = np.log(np.maximum(allowed_s, 1e-9)) - self.belief.mean
        variance = self.jitter.variance * (1 + 2 / self.jitter.samples)
        if hoped is not None:
            slack = slack + hoped
        deviation = np.sqrt(variance + (self.belief.variance if hoped is None else 0.0))
        risk = np.interp(slack / deviation, _SCORES, _TAILS)
        sizes = [size for frame, size in self._spikes if frame > self.frames - _SPIKE_MEMORY]
        for size in sizes if len(sizes) > 1 else ():
            share = 1 / min(self.frames - self._spikes[0][0] + 1, _SPIKE_MEMORY)
            risk += share * np.interp((slack - size) / deviation, _SCORES, _TAILS) * (1 - risk)
        return risk

    def _weigh(self, jump: _Jump, weights: Array, value: float, noise: float) -> None:
        """A jump that is kept in error would be blamed on the next configuration that runs, for good."""
        jump.frames += 1
        jump.log_odds += self._belief.log_chance(weights, value, noise)
        jump.log_odds -= jump.without.log_chance(weights, value, noise)
        if jump.log_odds < 0:
            self._belief, self._jump = jump.without, None
            if jump.score > _SPIKE:
                self._spikes.append((self.frames, jump.size))
        elif jump.frames == _UNSURE_FRAMES:
            self._jump = None
        else:
            jump.without.learn(weights, value, noise)
