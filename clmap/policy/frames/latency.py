"""How long a frame takes in each configuration, and the chance that it will be late."""

import math
from collections import deque

import numpy as np

from clmap.policy.frames.belief import Array, Belief, Noise

_JUMP = 3.0
"""A frame that is so many deviations from what was expected shows that the work has changed."""
_LEANING = 2.0
"""So do two in a row that are this far out on the same side."""
_DRIFT = 0.05
"""Of the jitter, in each frame."""
_SPIKE_FRAMES = 3
"""A jump that is undone within so many frames was a spike, such as a key frame makes."""
_SPIKE_MEMORY = 300

_SCORES = np.linspace(-6, 6, 241)
_TAILS = np.array([math.erfc(score / math.sqrt(2)) / 2 for score in _SCORES])


class Latencies:
    """All figures are logarithms of seconds, so that a change of work moves them all alike."""

    def __init__(self, belief: Belief) -> None:
        self.belief = belief
        self.jitter = Noise(0.05, least=0.005)
        self.frames = 0
        self._last_score = 0.0
        self._rise = self._fall = (-_SPIKE_FRAMES, 0.0)
        self._spikes: deque[tuple[int, float]] = deque(maxlen=16)

    @property
    def has_just_jumped(self) -> bool:
        return self.frames - max(self._rise[0], self._fall[0]) < _SPIKE_FRAMES

    def add(self, index: int, time_s: float, doubt: float = 0.0) -> None:
        """`doubt` is the deviation of what else may have slowed this frame."""
        ones, weights = np.ones(len(self.belief.mean)), np.zeros(len(self.belief.mean))
        weights[index] = 1.0
        mean, variance = self.belief.expect(weights)
        miss, noise = math.log(time_s) - mean, self.jitter.variance + doubt**2
        score = miss / math.sqrt(variance + noise)
        self.frames += 1
        is_leaning = min(score, self._last_score) > _LEANING or max(score, self._last_score) < -_LEANING
        has_jumped = abs(score) > _JUMP or is_leaning
        self._last_score = 0.0 if has_jumped else score
        if has_jumped:
            self._note_jump(miss)
        # Jumps count as jitter until it is known, since they may only show that it is larger than assumed.
        if not doubt and not (has_jumped and self.jitter.samples > 20):
            self.jitter.add(miss, variance)
        self.belief.doubt(ones * (miss if has_jumped else _DRIFT * math.sqrt(self.jitter.variance)))
        self.belief.learn(weights, math.log(time_s), noise)

    def recall(self, index: int, time_s: float, frames: float) -> None:
        """The mean of an earlier run's frames."""
        self.belief.learn(
            np.eye(1, len(self.belief.mean), index)[0], math.log(time_s), self.jitter.variance / frames
        )

    def doubt_level(self) -> None:
        """The work may be quite another than in an earlier run."""
        self.belief.doubt(np.ones(len(self.belief.mean)))

    def risk(self, allowed_s: Array, hope: float | None = None) -> Array:
        """The chance of taking longer; with `hope`, if each is so many deviations faster than believed."""
        slack = np.log(np.maximum(allowed_s, 1e-9)) - self.belief.mean
        # One light frame, as when a program skips some work, is no reason to slow down.
        slack -= self._fall[1] if self.frames - self._fall[0] < _SPIKE_FRAMES else 0.0
        variance = self.jitter.variance * (1 + 2 / self.jitter.samples)
        if hope is not None:
            slack = slack + hope * np.sqrt(self.belief.variance)
        deviation = np.sqrt(variance + (self.belief.variance if hope is None else 0.0))
        risk = np.interp(slack / deviation, _SCORES, _TAILS)
        sizes = [size for frame, size in self._spikes if frame > self.frames - _SPIKE_MEMORY]
        for size in sizes if len(sizes) > 1 else ():
            share = 1 / min(self.frames - self._spikes[0][0] + 1, _SPIKE_MEMORY)
            risk += share * np.interp((slack - size) / deviation, _SCORES, _TAILS) * (1 - risk)
        return risk

    def _note_jump(self, size: float) -> None:
        if size > 0:
            self._rise, self._fall = (self.frames, size), (-_SPIKE_FRAMES, 0.0)
        elif self.frames - self._rise[0] <= _SPIKE_FRAMES:
            self._spikes.append((self.frames, min(self._rise[1], -size)))
        else:
            self._fall = self.frames, -size
