"""Unknown quantities that are alike, so that measuring one says something of the others."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]


class Belief:
    """A joint normal distribution, updated as a Kalman filter's is."""

    def __init__(self, mean: Array, covariance: Array) -> None:
        self.mean, self.covariance = mean, covariance

    @property
    def variance(self) -> Array:
        return np.maximum(self.covariance.diagonal(), 0.0)

    def expect(self, weights: Array) -> tuple[float, float]:
        """The mean and the variance of a weighted sum of the quantities."""
        return float(weights @ self.mean), max(float(weights @ self.covariance @ weights), 0.0)

    def apart(self, index: int) -> Array:
        """The deviation of each quantity less that one."""
        return np.sqrt(np.maximum(self.variance + self.variance[index] - 2 * self.covariance[index], 0.0))

    def log_chance(self, weights: Array, value: float, noise_variance: float) -> float:
        """Of such a measurement of a weighted sum, but for a constant."""
        mean, variance = self.expect(weights)
        return -((value - mean) ** 2 / (variance + noise_variance) + math.log(variance + noise_variance)) / 2

    def learn(self, weights: Array, value: float, noise_variance: float) -> None:
        """From a measurement of a weighted sum."""
        mean, variance = self.expect(weights)
        link = self.covariance @ weights
        self.mean = self.mean + link * ((value - mean) / (variance + noise_variance))
        self.covariance = self.covariance - np.outer(link, link / (variance + noise_variance))

    def doubt(self, direction: Array) -> None:
        """All may have moved together by about this much, either way."""
        self.covariance = self.covariance + np.outer(direction, direction)


class Noise:
    """The scatter of measurements about what was expected, as a running mean of squares."""

    _FIRST_WEIGHT, _MEMORY = 4, 150
    _OUTLIER = 3.0

    def __init__(self, deviation: float, least: float) -> None:
        self.variance, self.samples = deviation**2, self._FIRST_WEIGHT
        self._least = least

    def add(self, miss: float, belief_variance: float) -> None:
        """A miss says little of the noise where the belief itself was unsure, and is then left out."""
        if belief_variance < 2 * self.variance:
            ratio = min(miss**2 / (self.variance + belief_variance), self._OUTLIER**2)
            self.samples = min(self.samples + 1, self._MEMORY)
            # The first guess may be far off either way, so the early steps are long.
            step = (ratio - 1) / min(self.samples, max(self.samples / 2, self._FIRST_WEIGHT))
            self.variance = max(self.variance * (1 + step), self._least**2)
