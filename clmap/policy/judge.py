"""Whether the whole program gains by a plan. Noise gives "not yet known", never a verdict."""

import math

import numpy as np

from clmap.policy.estimates.belief import Array, Flags

PRESENT, OWN, RUNNING = range(3)
"""The first plans of any that are weighed together. The running one may be a trial."""

_DEVIATIONS = 3.0
"""A verdict is given once the other has one chance in 700, by all the spans so far. As a Bayesian test, this
may be repeated after each span. The margin over the promised 1% is for noise that is not normal."""
_CAUTION, _PACED_CAUTION = 0.8, 0.5
"""Deviations by which a plan must be ahead to replace the present one. A lesser lead calls for a trial.
Frames need less, since a wrong plan is left within a few of them."""
_WORTH_A_CHANGE, _WORTH_A_MOVE = 0.005, 0.02
"""The lead that another clock needs, and another device. A move has more costs that no estimate holds."""


def verdict(gain: float, variance: float) -> bool | None:
    """`gain` is the logarithm of the other plan's cost over this one's."""
    return gain > 0 if abs(gain) > _DEVIATIONS * math.sqrt(variance) else None


def cautious(gain: float, variance: float) -> float:
    return max(gain - _CAUTION * math.sqrt(variance), 0.0)


def best_plan(
    score: Array,
    variance: Array,
    is_met: Flags,
    moves: Flags,
    holder: int,
    *,
    has_own_run: bool,
    is_paced: bool = False,
) -> int:
    """The variances are against the plan that is to be beaten. `moves` are those that change its devices."""
    hurdle = (
        (_PACED_CAUTION if is_paced else _CAUTION) * np.sqrt(variance)
        + _WORTH_A_CHANGE
        + _WORTH_A_MOVE * moves
    )
    # The machine's own settings need no lead: a program is never to be worse off for clmap.
    hurdle[[holder, OWN if has_own_run else holder]] = 0.0
    return int(np.where(is_met, score + hurdle, np.inf).argmin())
