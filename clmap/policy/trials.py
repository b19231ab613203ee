"""Picks the plan that the real launches are to try next. Clusters and clocks cannot change a result."""

from typing import NamedTuple

import numpy as np

from clmap.core.cost import Goal
from clmap.policy import judge
from clmap.policy.account import Account
from clmap.policy.aims import Aims
from clmap.policy.estimates.belief import Array, Flags
from clmap.policy.evidence import Evidence, Measured
from clmap.policy.explorer import LEAST_GAIN, expected_gain, expected_loss
from clmap.policy.judge import OWN, RUNNING
from clmap.policy.overheads import KEEPER_S
from clmap.policy.review import Assignment, Review
from clmap.policy.spans import GOVERNOR_S, SHORTEST_S

_SPANS_IN_A_TRIAL = 4
"""A trial is valued as if it went on for so many, or no single noisy span would ever seem worth its price."""
_WAITING_PRICE = 0.15
"""Of a trial's length. Even one that costs nothing keeps the others, and their gain, waiting."""
_MANY_TRIALS = 16
"""So many of other plans count as one more of a plan's own."""
_TRIES_KEPT = 0.35
"""Of the trials so far, the share that still counts in each span after the work has changed."""
_MOST_MISSED = 8
"""Spans that may still run under an earlier plan, since their launches had been enqueued."""
_CHECKING_GAIN = 0.2
"""Until the machine's own settings have been measured, a plan is not known to gain at all. This is the share
of the cost that measuring them is taken to be worth."""
_CONFIRMING_GAIN = 0.01
"""The same, until there is a verdict. They are measured first, as the program warms up, and look slow."""
_TUNING_DOUBT = 3.0
"""A burst of noise can make a good plan look far worse than the deviation allows. `tune` can look again."""
_LEAST_TRUST = 0.1
"""Below it, some runs have tried to measure a plan and could not."""


class Trial(NamedTuple):
    plan: int
    """Its row in the review."""
    gain: float
    """Expected, as a share of the cost."""
    price_s: float
    is_due: bool = False
    """Whatever the account holds."""


class Trials:
    def __init__(self, evidence: Evidence, aims: Aims, meter_s: float) -> None:
        self.span_s = SHORTEST_S
        """The last one's length."""
        self._evidence, self._aims, self._meter_s = evidence, aims, meter_s * aims.goal.needs_energy
        self._space = evidence.estimates.space
        self._tries, self._missed = np.zeros(len(self._space.configs)), 0
        """Of each configuration. One that never came into force gets no more."""
        self._has_keeper = any(config.mhz or config.device_mhz for config in evidence.program.plan.values())

    def note_span(self, span: Measured, trial: Assignment | None) -> None:
        self.span_s = max(span.time_s, self._aims.deadline_s or 0.0)
        self._has_keeper |= bool(self._space.holds_clocks[span.plan].any())
        self._tries *= _TRIES_KEPT if self._evidence.estimates.pace.has_jump_lasted else 1.0
        if trial is not None and trial.lead in span.plan and not self._evidence.metering.is_awaited:
            self._tries[trial.lead] += 1
        self._missed = (self._missed + 1) * (trial is not None and trial.lead not in span.plan)
        if trial is not None and self._missed > _MOST_MISSED:
            self._tries[trial.lead], self._missed = np.inf, 0

    def note_late(self, trial: Assignment) -> None:
        """It may be dropped before a meter has seen it, and must not then be tried again and again."""
        self._tries[trial.lead] = 2 * self._tries[trial.lead] + 1

    def now(self, review: Review, account: Account, unpaid: float) -> Trial | None:
        """The one to make at this moment. `unpaid` is as in `explorer.MoveConditions`."""
        gain, price_s, among = self._weighed(review, account, unpaid, is_free=False)
        can_meter = self._can_meter(review)
        is_running = (review.plans == review.plans[RUNNING]).all(axis=1)
        if can_meter and self._evidence.metering.is_awaited and among[is_running].any():
            # Leaving before the meter has seen the running plan would waste its time so far.
            return Trial(RUNNING, float(gain[RUNNING]), 0.0)
        # Nor does a trial show anything without a reading of the plan that it is to beat.
        if can_meter and not review.has_measured(review.best, on_meter=True):
            return None
        # What is still unknown of one that has run more than the best, more of it will not show.
        visits = self._evidence.visits[review.forecast.leads]
        return self._best(review, account, gain, price_s, among & (visits <= visits[review.best] + 1))

    def later(self, review: Review, account: Account, unpaid: float, *, is_free: bool) -> Trial | None:
        """The one for another run: of those that the account affords, unless it `is_free`."""
        is_unmetered = self._can_meter(review) and not review.has_measured(review.best, on_meter=True)
        if is_unmetered and not (review.is_own or self._aims.deadline_s) and account.trust > _LEAST_TRUST:
            return Trial(review.best, _CHECKING_GAIN, 0.0, is_due=True)
        return self._best(review, account, *self._weighed(review, account, unpaid, is_free=is_free))

    def _length_s(self, review: Review) -> float:
        """Of a trial's span. Those that have grown while nothing changed are then short again."""
        round_s = self._aims.deadline_s or review.forecast.time_s[review.best] / review.rounds
        return float(max(min(self.span_s, 2 * max(round_s, SHORTEST_S)), review.longest_launch_s))

    def _weighed(
        self, review: Review, account: Account, unpaid: float, *, is_free: bool
    ) -> tuple[Array, Array, Flags]:
        """Each plan's gain and price, and whether it may be tried."""
        if review.is_infeasible:
            gain, price_s, among = self._for_speed(review, self._length_s(review))
        else:
            gain, price_s, among = self._for_cost(
                review, self._length_s(review), account, unpaid, is_free=is_free
            )
        among &= review.is_eligible & (review.plans != review.plans[review.best]).any(axis=1)
        # Noise keeps two equal plans in doubt for ever, so each further trial must promise more.
        tries = self._tries[review.forecast.leads] + np.minimum(self._tries, 4).sum() / _MANY_TRIALS
        return gain, price_s, among & (gain > LEAST_GAIN * (1 + tries) ** 2)

    def _best(
        self, review: Review, account: Account, gain: Array, price_s: Array, among: Flags
    ) -> Trial | None:
        if not (among := among & (gain * account.horizon_s > price_s)).any():
            return None
        waiting_s = self._length_s(review) * (_WAITING_PRICE + gain[among].max())
        plan = int(np.where(among, gain / (price_s + waiting_s), -1).argmax())
        figures = float(gain[plan]), float(price_s[plan])
        return Trial(plan, *figures, self._is_due(review, account, plan, *figures))

    def _is_due(self, review: Review, account: Account, plan: int, gain: float, price_s: float) -> bool:
        """A rehearsal that has been paid for is wasted until the program has run on both devices.

        And no plan is followed for long unless the machine's own settings have been measured against it.
        """
        if plan == OWN and not review.has_measured(OWN, on_meter=self._can_meter(review)):
            return not self._aims.deadline_s and account.trust > _LEAST_TRUST
        devices, has_seen = review.forecast.devices, self._evidence.has_seen_on
        if (devices[plan] == devices[review.best]).all() or not account.is_due(gain, price_s):
            return False
        return not all(map(has_seen, {*devices[plan], *devices[review.best]}))

    def _can_meter(self, review: Review) -> bool:
        is_long = review.forecast.time_s[review.best] > 1.5 * self._meter_s
        return bool(self._meter_s and (is_long or self._aims.deadline_s or not self._evidence.program.runs))

    def _for_speed(self, review: Review, span_s: float) -> tuple[Array, Array, Flags]:
        """Where no plan meets the deadline."""
        behind = np.log(review.forecast.time_s / review.forecast.time_s[review.best])
        deviation = np.sqrt(self._evidence.estimates.time_variance(review.forecast, review.best))
        price_s = span_s * expected_loss(behind, deviation) + review.switch_s
        return expected_gain(behind, deviation), price_s, review.is_eligible.copy()

    def _for_cost(
        self, review: Review, span_s: float, account: Account, unpaid: float, *, is_free: bool
    ) -> tuple[Array, Array, Flags]:
        assessment, best, can_meter = review.assessment, review.best, self._can_meter(review)
        variance, shown = self._doubt(review)
        shown *= _TUNING_DOUBT if account.is_tuning else 1.0
        behind = review.score - review.score[best] - assessment.penalty[best]
        gain = assessment.chance * expected_gain(behind + assessment.settled_penalty + unpaid, shown)
        if not self._aims.deadline_s and not review.has_measured(OWN, on_meter=can_meter):
            gain[OWN] = max(gain[OWN], _CHECKING_GAIN)
        elif not self._aims.deadline_s and judge.verdict(*review.gain) is None:
            # A plan is left unused while its gain is too unsure to repay the mapper.
            unused = expected_gain(unpaid + review.sure_gain - behind[[OWN]], shown[[OWN]])[0] * (unpaid > 0)
            gain[OWN] = max(gain[OWN], _CONFIRMING_GAIN, unused)

        # `max_slowdown` is set against the fastest plan, and slow ones show little of how fast that is.
        if (fastest := review.fastest) is not None and not review.has_measured(fastest, on_meter=False):
            gain[fastest] = max(gain[fastest], _CHECKING_GAIN)

        length_s = max(span_s, 1.25 * self._meter_s * can_meter)
        loss = expected_loss(behind, np.sqrt(np.minimum(variance, 1.0)))
        is_change = (review.plans != review.plans[RUNNING]).any(axis=1)
        settling_s = GOVERNOR_S * (self._space.is_governed[review.plans].any(axis=1) & is_change)
        keeper_s = KEEPER_S * (self._space.holds_clocks[review.plans].any(axis=1) & (not self._has_keeper))
        price_s = (length_s + settling_s) * loss + (2 * review.switch_s + keeper_s) * account.rates.waiting
        is_paid = np.array(
            [
                is_free
                or x <= account.available_s(g * account.trust, x)
                or self._is_due(review, account, at, g, x)
                for at, (g, x) in enumerate(zip(gain, price_s, strict=True))
            ]
        )
        # One that is expected to gain pays for itself, even if a helper spoils what it would show.
        is_gainful = (behind + assessment.penalty + variance / 2 < 0) & (loss < gain / 2)
        among = (gain > assessment.least_gain) & (is_paid & (not self._evidence.has_helpers) | is_gainful)
        # Lateness has an account of its own, and counts only in the order of the trials.
        return gain, price_s + length_s * np.expm1(assessment.penalty), among

    def _doubt(self, review: Review) -> tuple[Array, Array]:
        """The variance of each plan's score against the best one's, and the deviation that a trial shows."""
        estimates, forecast, best = self._evidence.estimates, review.forecast, review.best
        of_time = review.time_variance(best)
        of_power = estimates.power_variance(forecast, best) if self._can_meter(review) else 0 * of_time
        jitter = estimates.pace.jitter.variance * (4 if self._aims.goal is Goal.EDP else 1)
        # The meter also sees the resting board, which a frame's cost leaves out.
        resting_j = (self._aims.deadline_s or 0.0) * estimates.power.resting_w.min()
        misreading = estimates.power.noise.variance * (1 + resting_j / forecast.energy_j[best]) ** 2
        shown = of_time**2 / (of_time + jitter / _SPANS_IN_A_TRIAL)
        shown += of_power**2 / (of_power + misreading / _SPANS_IN_A_TRIAL)
        return of_time + of_power, np.sqrt(shown)
