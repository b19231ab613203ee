"""The limits that a plan must keep to. Each is written once, here."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from clmap.policy.estimates.belief import Array, Flags, chance_below
from clmap.policy.estimates.costs import Estimates, Forecast
from clmap.policy.estimates.space import Space

_LATE_SHARE = 0.01
"""Each frame earns this much credit, and a late one costs 1. It leaves room under the promised 2%."""
_MAX_CREDIT, _MAX_DEBT = 2.0, 3.0
_RISK, _MOST_RISK = 0.03, 0.3
"""The chance of a late frame that a plan may have; and may have if none has much less."""
_LATE_PRICE, _DEBT_PRICE = 1.0, 2.0
"""A late frame counts as this many frames' energy on top of its own. Each unit of debt adds to that."""
_GAIN_FOR_A_LATE_FRAME, _GAIN_FOR_DEBT = 0.08, 0.07
"""What a trial must promise for each late frame that it is expected to cost, and for each unit of debt."""
_LEAST_GAIN = 0.01
"""Credit lowers that likewise, down to this."""
_OVERRUN_PRICE = 3.0
"""A trial that takes too long counts as costing so many times its excess."""
_RECENT_FRAMES, _FAILING = 32, 0.25
_MARGINS = np.linspace(0.0, 2.0, 401)


class Assessment(NamedTuple):
    """By plan."""

    is_met: Flags
    chance: Array
    """That it would prove to be met, if the plan were tried."""
    penalty: Array
    """What the risk of breaking it adds to the logarithm of the cost."""
    settled_penalty: Array
    """The same, if a trial had shown it to be met."""
    least_gain: Array
    """What a trial must promise, as a share of the cost, to be worth that risk."""


class Constraint(Protocol):
    def assess(self, forecast: Forecast, switch_s: Array) -> Assessment:
        """`switch_s` is what changing to each plan would add to the next span."""


class Unconstrained:
    def assess(self, forecast: Forecast, switch_s: Array) -> Assessment:
        every, none = np.ones(len(switch_s), bool), np.zeros(len(switch_s))
        return Assessment(every, none + 1, none, none, none)


def slack(time_s: Array, factor: float) -> Array:
    """The logarithm of what `max_slowdown` allows over what each takes."""
    return np.log(factor * time_s.min() / time_s)


def within_slowdown(time_s: Array, factor: float | None) -> Flags:
    return slack(time_s, factor or math.inf) >= 0


class Slowdown:
    """The whole program may take so many times as long as under its fastest plan."""

    def __init__(self, factor: float, estimates: Estimates, *, can_measure: bool) -> None:
        self._factor, self._estimates, self._can_measure = factor, estimates, can_measure

    def assess(self, forecast: Forecast, switch_s: Array) -> Assessment:
        spare, fastest = slack(forecast.time_s, self._factor), int(forecast.time_s.argmin())
        doubt = np.sqrt(self._estimates.time_variance(forecast, fastest)) * self._can_measure
        chance, penalty = chance_below(spare / (doubt + 1e-9)), _OVERRUN_PRICE * np.maximum(-spare, 0.0)
        return Assessment(
            spare >= doubt / 2, chance, penalty, 0 * penalty, np.where(chance > 0.1, 0.0, np.inf)
        )


class Deadline:
    """Few frames may be late. They are scarce, so trials may spend only those that have been saved up."""

    def __init__(self, deadline_s: float, estimates: Estimates) -> None:
        self.deadline_s, self._pace, self._credit = deadline_s, estimates.pace, 0.0
        self._late_share = 0.0

    @property
    def is_failing(self) -> bool:
        """Whether more of the recent frames have been late than trials and chance would explain."""
        return self._late_share > _FAILING

    @property
    def affords_late_frame(self) -> bool:
        return self._credit > 1 - _MAX_DEBT

    def note_frame(self, *, is_late: bool) -> None:
        self._late_share += (is_late - self._late_share) / _RECENT_FRAMES
        self._credit = min(max(self._credit + _LATE_SHARE - is_late, -_MAX_DEBT), _MAX_CREDIT)

    def assess(self, forecast: Forecast, switch_s: Array) -> Assessment:
        pace, log_s = self._pace, np.log(forecast.time_s)
        variance, spare = pace.belief.variances(forecast.time_rows), math.log(self.deadline_s) - log_s
        risk = pace.chance_of_longer(np.log(np.maximum(self.deadline_s - switch_s, 1e-9)) - log_s, variance)
        allowed = max(_RISK, min(1.5 * risk.min(), _MOST_RISK))
        margin = _MARGINS[min(int((pace.chance_of_longer(_MARGINS, 0.0) > allowed).sum()), len(_MARGINS) - 1)]
        chance = chance_below((spare - margin) / np.sqrt(variance + 1e-12))
        price = _LATE_PRICE + _DEBT_PRICE * max(-self._credit, 0.0)
        settled_risk = np.minimum(pace.chance_of_longer(spare + np.sqrt(variance), 0.0), allowed)
        least_gain = (risk - risk.min()) * max(
            _GAIN_FOR_A_LATE_FRAME - _GAIN_FOR_DEBT * self._credit, _LEAST_GAIN
        )
        # Just after a jump, a trial's result could not be told from the change in the scene.
        least_gain[(risk > allowed) & (not self.affords_late_frame) | pace.has_just_jumped] = np.inf
        penalties = np.log1p(price * risk), np.log1p(price * settled_risk)
        # One that proves to be on time against the odds is that much faster, and so that much cheaper.
        luck = np.minimum(spare - margin, 0.0)
        return Assessment(risk <= allowed, chance, penalties[0], penalties[1] + luck, least_gain)


class Ceilings:
    """What others leave of the machine: clocks that a cap holds down, and a share beside other programs."""

    def __init__(self, space: Space) -> None:
        self.lowered = self.unshared = space.lowered({})
        """What each configuration becomes; and would become with no other program."""
        self.share: tuple[str, str] | None = None
        self._space = space
        self._caps: dict[str, int] = {}

    def note(self, clock: str, mhz: int | None) -> None:
        if mhz != self._caps.get(clock):
            self._caps = {name: cap for name, cap in (self._caps | {clock: mhz}).items() if cap is not None}
            self.unshared = self._space.lowered(self._caps)
            self.assign(self.share)

    def assign(self, share: tuple[str, str] | None) -> None:
        self.share, self.lowered = share, self.unshared
        if share is not None:
            self.lowered = self.lowered[self._space.on_cluster(share[0])]
