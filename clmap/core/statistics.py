"""Statistics for a board that has no SciPy, and for the mapper, whose start waits for each import."""

import math
from collections.abc import Iterable
from functools import lru_cache

_CONFIDENCE = 0.95
_NORMAL_Z = 1.959963984540054
_MANY_DEGREES = 500


def lower_median(values: Iterable[float]) -> float:
    """As `statistics.median_low`, whose module takes milliseconds to load."""
    ranked = sorted(values)
    return ranked[(len(ranked) - 1) // 2]


@lru_cache(_MANY_DEGREES)
def student_t(degrees: int) -> float:
    """How many standard errors a 95% interval reaches to either side of a mean."""
    if degrees >= _MANY_DEGREES:
        # The exact series grows with the degrees. This is within 1e-7: Abramowitz and Stegun, 26.7.5.
        z = _NORMAL_Z
        return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _share_within(angle, degrees) < _CONFIDENCE else (low, angle)
    return math.sqrt(degrees) * math.tan(low)


def _share_within(angle: float, degrees: int) -> float:
    """Of the distribution, within t = sqrt(degrees) tan(angle) of zero. Abramowitz and Stegun, 26.7.3-4."""
    is_odd, cosine = degrees % 2, math.cos(angle)
    term, series = cosine**is_odd, 0.0
    for power in range(is_odd, degrees - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * series) * 2 / math.pi if is_odd else math.sin(angle) * series
