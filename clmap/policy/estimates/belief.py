"""Unknown quantities that are alike, so that measuring one says something of the others."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

_SCORES = np.linspace(-8, 8, 321)
_CHANCES = np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in _SCORES])


def chance_below(score: Array) -> Array:
    """The standard normal distribution."""
    return np.interp(score, _SCORES, _CHANCES)


def regress(covariance: Array, at: list[int], values: Array, noise: Array) -> Array:
    """All the quantities, from measurements of some. Their common level is left free."""
    links, level = covariance[:, at] + 100.0, values.mean()
    return level + links @ np.linalg.solve(links[at] + np.diag(noise), values - level)


def spread(rows: Indices, columns: Indices, values: Array, shape: tuple[int, int]) -> Array:
    """A matrix that is 0 but for the sums of these values."""
    cells = (rows * shape[1] + columns).ravel()
    return np.bincount(cells, values.ravel(), shape[0] * shape[1]).reshape(shape).astype(float, copy=False)


def wandering(steps: Array) -> Array:
    """The covariance of a random walk's distances from where it has ended, from each step's variance."""
    after = steps.sum() - steps.cumsum()
    return np.minimum.outer(after, after)


class Belief(NamedTuple):
    """A joint normal distribution. A *row* holds the weights of a sum of its quantities."""

    mean: Array
    prior: Array
    """The covariance before anything was measured."""
    explained: Array
    """Times its own transpose, what the measurements have taken from that."""

    @classmethod
    def unmeasured(cls, mean: Array, prior: Array) -> "Belief":
        return cls(mean, prior, np.zeros((0, len(mean))))

    def given(self, links: Array, covariance: Array, misses: Array) -> "Belief":
        """`links` are the measurements' covariances with the quantities, and `covariance` is their own."""
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        explained = whitening @ links
        return Belief(self.mean + (whitening @ misses) @ explained, self.prior, explained)

    def variances(self, rows: Array) -> Array:
        before = (rows @ self.prior * rows).sum(axis=-1)
        return np.maximum(before - ((rows @ self.explained.T) ** 2).sum(axis=-1), 0.0)
