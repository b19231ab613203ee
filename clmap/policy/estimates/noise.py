"""The scatter of measurements about what was expected, as a running mean of squares."""

from dataclasses import dataclass

_FIRST_WEIGHT, _MEMORY = 4, 150
ODD = 3.0
"""A measurement that is so many deviations out is no mere noise."""


@dataclass(slots=True)
class Noise:
    variance: float
    least: float
    """Of the deviation."""
    samples: int = _FIRST_WEIGHT

    def add(self, score: float) -> None:
        """`score` is a miss, over the deviation that was expected of it."""
        self.samples = min(self.samples + 1, _MEMORY)
        # The first guess may be far off either way, so the early steps are long.
        step = (min(score**2, ODD**2) - 1) / max(self.samples / 2, _FIRST_WEIGHT)
        self.variance = max(self.variance * (1 + step), self.least**2)
