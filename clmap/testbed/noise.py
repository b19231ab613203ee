"""How much slower than its price each launch is.

Noise is tied to a launch's place in the trace and not to the clock. So two policies meet the same noise on
the same work, and the ratio of their costs is exact after one run of each.
"""

import zlib
from typing import NamedTuple

import numpy as np


class BoardNoise(NamedTuple):
    """The first two are deviations of the logarithm of time."""

    launch: float = 0.0
    run: float = 0.0
    """Of a whole run's level."""
    bursts: float = 0.0
    """How many a run has on average. One slows 1% to 15% of its launches by 1.2 to 2 times."""
    background: float = 1.0
    """The share of a core that other programs leave to clmap's work in the background."""


QUIET = BoardNoise(0.03, 0.01)
JITTERY = BoardNoise(0.1, 0.01)
BUSY = BoardNoise(0.1, 0.04, 1.0)
ROUGH = BoardNoise(0.3, 0.08, 2.0, 1 / 3)
"""A single timing is off by 30%."""


def generator(*seed: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(seed).encode()))


class Slowness:
    """Of one run. `kernels` and `host` are running sums over its launches, from 0."""

    def __init__(self, noise: BoardNoise, launches: int, seed: object) -> None:
        self._noise, self._random = noise, generator("slowness", seed)
        level = np.full(launches + 1, self._random.lognormal(0, noise.run))
        for _ in range(self._random.poisson(noise.bursts)):
            start, share, factor = self._random.uniform((0, 0.01, 1.2), (1, 0.15, 2.0))
            level[round(start * launches) : round((start + share) * launches)] *= factor
        self.level: list[float] = level.tolist()
        self.kernels, self.host = (
            [0.0, *np.cumsum(level * self._random.lognormal(-(sd**2) / 2, sd, launches + 1)).tolist()]
            for sd in (noise.launch, noise.launch / 2)
        )

    def again(self, launch: int, error: float = 0.0) -> float:
        """For a launch that is run once more, with a further deviation of `error`."""
        deviation = np.hypot(self._noise.launch, error)
        return self.level[launch] * self._random.lognormal(-(deviation**2) / 2, deviation)
