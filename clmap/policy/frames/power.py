"""What the board draws in each configuration, from a meter, a power model, or both."""

from functools import cached_property

import numpy as np

from clmap.policy.frames import priors
from clmap.policy.frames.belief import Array, Belief, Noise

_DRIFT = 0.002
"""Of the power in each reading, as the board warms or the scene changes."""
_JUMP = 4.0


class Power:
    """`modelled` is a power model's watts above idle and at idle, in each configuration."""

    def __init__(self, space: priors.Space, modelled: tuple[Array, Array] | None) -> None:
        self.belief: Belief | None = None
        """None until a meter has given a reading."""
        self._space = space
        self._modelled = modelled
        self._resting_w = modelled[1] - modelled[1].min() if modelled else np.zeros(len(space.configs))
        """What the power model says that each draws at idle, over the least."""
        self._noise = Noise(0.05, least=0.003)

    @property
    def above_w(self) -> Array:
        """During a frame."""
        assert self.belief is not None
        return self.belief.mean[: len(self._resting_w)]

    @property
    def idle_w(self) -> Array:
        assert self.belief is not None
        return self._resting_w + self._space.idling @ self.belief.mean[len(self._resting_w) :]

    def add(self, index: int, busy_share: float, watts: float) -> None:
        """The mean of a span in which frames ran for that share of the time."""
        belief, weights = self._about(index, busy_share, watts)
        mean, variance = belief.expect(weights)
        mean += self._resting_w[index]
        miss = watts - mean
        has_jumped = miss**2 > _JUMP**2 * (variance + self._noise.variance * mean**2)
        self._noise.add(miss / watts, variance / watts**2)
        if has_jumped:
            # Something else on the board has started or stopped, which changes all costs alike.
            belief.doubt(np.eye(1, len(weights), len(weights) - 1)[0] * miss)
        belief.doubt(np.append(belief.mean[:-1], 0.0) * _DRIFT)
        belief.learn(
            weights, watts - self._resting_w[index], self._noise.variance * max(mean, watts / 2) ** 2
        )

    def recall(self, index: int, above_w: float, idle_w: float, frames: float) -> None:
        """What an earlier run came to believe."""
        for busy_share in (1.0, 0.0):
            belief, weights = self._about(index, busy_share, idle_w + above_w)
            watts = idle_w + busy_share * above_w
            belief.learn(weights, watts - self._resting_w[index], self._noise.variance * watts**2 / frames)

    def costs(self, times_s: Array, period_s: float) -> Array:
        """A period's joules, but for what all pay alike."""
        if self.belief is None and self._modelled is not None:
            return self._modelled[0] * times_s + self._resting_w * period_s
        belief, size = self.belief or self._unmetered, len(times_s)
        above_w = np.maximum(belief.mean[:size], belief.mean[:size].max() / 100)
        idle_w = self._resting_w + self._space.idling @ belief.mean[size:]
        return above_w * times_s + (idle_w - idle_w.min()) * period_s

    def doubts(self, times_s: Array, period_s: float, against: int) -> Array:
        """The deviation of each of `costs` less `against`'s."""
        if self.belief is None and self._modelled is not None:
            return np.zeros(len(times_s))
        belief, size = self.belief or self._unmetered, len(times_s)
        # Each one's joules are a weighted sum of the belief, and `links` is its covariance with each term.
        idling = self._space.idling * period_s
        links = times_s[:, None] * belief.covariance[:size] + idling @ belief.covariance[size:]
        own = links.diagonal() * times_s + (links[:, size:] * idling).sum(axis=1)
        shared = links[:, against] * times_s[against] + links[:, size:] @ idling[against]
        return np.sqrt(np.maximum(own + own[against] - 2 * shared, 0.0))

    @cached_property
    def _unmetered(self) -> Belief:
        """The shape of the watts, for use until there is a reading."""
        return priors.watts(self._space, 1.0, 1.0, None, None)

    def _about(self, index: int, busy_share: float, first_w: float) -> tuple[Belief, Array]:
        """The belief, and the weights that give a span's mean power from it, less `_resting_w`."""
        if self.belief is None:
            above_w, idle_w = self._modelled or (None, None)
            self.belief = priors.watts(
                self._space, first_w, busy_share, above_w, None if idle_w is None else idle_w.min()
            )
        return self.belief, np.append(
            busy_share * np.eye(1, len(self._resting_w), index), self._space.idling[index]
        )
