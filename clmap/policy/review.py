"""One look at all that is known: the best plan, what to try next, and how the plan stands against none."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clmap.core.cost import Goal
from clmap.policy import explorer, judge
from clmap.policy.account import Account
from clmap.policy.constraints import Constraint
from clmap.policy.estimates.belief import Array, Flags, Indices
from clmap.policy.estimates.kernel import Kernel
from clmap.policy.evidence import Evidence
from clmap.policy.explorer import Trial
from clmap.policy.judge import OWN, PRESENT, RUNNING
from clmap.policy.machine import Machine
from clmap.policy.overheads import KEEPER_S, QUESTION_S, Rates
from clmap.policy.planner import Planner
from clmap.policy.spans import GOVERNOR_S, is_rare
from clmap.policy.wishes import Wishes

_SPANS_IN_A_TRIAL = 4
"""A trial is valued as if it went on for so many, or no single noisy span would ever seem worth its price."""
_UNTRIED_MIXTURE = 0.08
"""The deviation of a mixture's time, beyond what its configurations have shown apart."""
_MANY_TRIALS = 24
"""So many of other plans count as one more of a plan's own."""
_CHECKING_GAIN = 0.2
"""Until the machine's own settings have been measured, a plan is not known to gain at all. This is the share
of the cost that measuring them is taken to be worth."""
_CONFIRMING_GAIN = 0.01
"""The same, until there is a verdict. They are measured first, as the program warms up, and look slow."""


@dataclass(frozen=True)
class Assignment:
    """A plan, by kernel."""

    configs: Mapping[Kernel, int]
    lead: int
    """The configuration that takes most of the time. Kernels that the plan lacks follow it."""


class Review:
    def __init__(
        self,
        machine: Machine,
        wishes: Wishes,
        evidence: Evidence,
        constraint: Constraint,
        lowered: Indices,
        *,
        present: Indices,
        running: Indices,
        allowed: Flags,
        free_switches: Flags | None = None,
        has_keeper: bool = True,
        is_failing: bool = False,
    ) -> None:
        """The plans are for `evidence.work()`. `allowed` is by kernel and device.

        With `is_failing`, many frames have been late.
        """
        self._machine, self._wishes, self._evidence = machine, wishes, evidence
        self._estimates = estimates = evidence.estimates
        evidence.refit()
        self._can_measure = wishes.can_measure_on(machine)
        space, is_paced = estimates.space, wishes.deadline_s is not None
        self.planner = planner = Planner(
            machine, estimates, evidence.sequence, *evidence.work(), is_whole_run=not is_paced
        )

        may_use = allowed[:, space.device] & (lowered == np.arange(len(lowered)))
        is_useful = may_use.any(axis=0)
        self._is_highest = space.highest(lowered == np.arange(len(lowered)))
        if wishes.goal is Goal.RUNTIME and self._can_measure:
            is_useful &= self._is_highest
        plans = [[present, planner.own(), running], planner.uniform(may_use)[is_useful]]
        if not is_paced and len(present) > 1:
            plans += [planner.reclocked(present)[is_useful & np.isin(space.device, space.device[present])]]
            is_limited = wishes.max_slowdown is not None and wishes.goal.needs_energy
            # A governor needs longer than a launch to find its clock, so no plan has both kinds.
            starts = {False: lowered[space.ungoverned[present]], True: space.own[space.device[present]]}
            for kind, start in starts.items():
                among = may_use & is_useful & (space.is_governed == kind)
                if among.any(axis=1).all() and among.sum() > len(present):
                    plans += [planner.mixed(start, among, wishes.goal, is_time_limited=is_limited)]
        self.plans: Indices = lowered[np.vstack(plans)]
        self.forecast = forecast = planner.forecast(self.plans)

        self._is_change = (self.plans != self.plans[RUNNING]).any(axis=1)
        self._switch_s = self._is_change * (machine.switch_s + QUESTION_S * len(present) * self._can_measure)
        if free_switches is not None:
            self._switch_s *= ~free_switches[self.plans].all(axis=1)
        self._keeper_s = space.holds_clocks[self.plans].any(axis=1) * KEEPER_S * (not has_keeper)
        if is_paced:
            is_new = [device not in estimates.paced_devices for device in range(len(space.devices))]
            self._switch_s += np.array(is_new)[forecast.devices] @ planner.start_up_s
            self._switch_s += (np.array(is_new) * planner.open_s)[forecast.devices].max(axis=1)
        self._assessment = assessment = constraint.assess(forecast, self._switch_s)
        self._is_untried = evidence.untried_mixtures(self.plans) & self._can_measure
        self.score = forecast.score(wishes.goal)
        governed = np.count_nonzero(space.is_governed[self.plans], axis=1)
        is_allowed = allowed[np.arange(len(present)), forecast.devices].all(axis=1)
        self._is_eligible: Flags = is_allowed & (governed == 0)
        # No governor knows of a deadline. But only a program that is not pinned has all clusters' cores.
        helps = space.uses_all_cores[forecast.leads] & (len(machine.topology.clusters) > 1) & is_failing
        self._is_eligible |= is_allowed & (governed == len(present)) & (helps | (not is_paced))
        is_met = self.is_met = assessment.is_met & self._is_eligible
        moves = (forecast.devices != forecast.devices[PRESENT]).any(axis=1)
        self.is_infeasible = not is_met.any()
        if self.is_infeasible:
            self.best = judge.best_plan(
                np.log(forecast.time_s), 0 * self.score, self._is_eligible, moves, PRESENT, has_own_run=False
            )
        else:
            self.best = PRESENT
            # Mixtures are many, so each must beat the best of the rest, and not merely the present plan.
            for among in (is_met & ~self._is_untried, is_met):
                if among.any():
                    self.best = judge.best_plan(
                        self.score + assessment.penalty,
                        self._variance(self.best),
                        among,
                        (forecast.devices != forecast.devices[self.best]).any(axis=1),
                        self.best,
                        has_own_run=evidence.has_seen(forecast.leads[OWN]),
                    )

    def assignment(self, plan: int) -> Assignment:
        configs = dict(zip(self.planner.kernels, self.plans[plan].tolist(), strict=True))
        return Assignment(configs, int(self.forecast.leads[plan]))

    @cached_property
    def heaviest(self) -> tuple[Kernel, float]:
        """The kernel that takes most of the best plan's time, and its launches."""
        at = self.planner.table.time_s[np.arange(self.plans.shape[1]), self.plans[self.best]].argmax()
        return self.planner.kernels[at], self.planner.launches[at]

    @property
    def is_rare(self) -> bool:
        """Whether its heaviest kernel is launched so few times that a trial must take one of those."""
        return is_rare(self.heaviest[0])

    @property
    def rounds(self) -> float:
        """In the plans' work. A frame is one."""
        return 1.0 if self._wishes.deadline_s else float(self.heaviest[1])

    def joules(self, plan: int) -> float | None:
        """None where the watts are not known."""
        return float(self.forecast.energy_j[plan]) if self._estimates.power.has_unit else None

    @cached_property
    def rates(self) -> Rates:
        """For the best plan."""
        space, power, forecast = self._estimates.space, self._estimates.power, self.forecast
        on_cores = self.planner.table.own_s[np.arange(self.plans.shape[1]), self.plans[self.best]]
        crowded = on_cores @ space.uses_all_cores[self.plans[self.best]] / forecast.time_s[self.best]
        cores = sum(len(cluster.cpus) for cluster in self._machine.topology.clusters)
        mean_w = forecast.energy_j[self.best] / (self._wishes.deadline_s or forecast.time_s[self.best])
        top = space.beside[space.on_host[space.own].argmax(), -1]
        core_w, idle_w = power.host_w[top] * power.factors[top], power.resting_w[forecast.leads[self.best]]
        return Rates.of(self._wishes.goal, min(crowded, 1.0) / cores, core_w / mean_w, idle_w / mean_w)

    @property
    def longest_launch_s(self) -> float:
        planner = self.planner
        return float(
            (
                planner.table.time_s[np.arange(self.plans.shape[1]), self.plans[self.best]] / planner.launches
            ).max()
        )

    @cached_property
    def gain(self) -> tuple[float, float]:
        """The logarithm of the cost of the machine's own settings over the best plan's, and its variance."""
        return float(self.score[OWN] - self.score[self.best]), float(self._variance(self.best)[OWN])

    @property
    def stretch(self) -> float:
        """How many times as long as the best plan the constraint lets another take."""
        time_s, wishes = self.forecast.time_s, self._wishes
        factor = wishes.max_slowdown if wishes.goal.needs_energy else None
        return float(max((wishes.deadline_s or (factor or np.inf) * time_s.min()) / time_s[self.best], 1.0))

    @property
    def is_safe(self) -> bool:
        """Whether the best plan keeps to the constraint with little risk."""
        return not self.is_infeasible and bool(self._assessment.penalty[self.best] < 1)

    @property
    def may_be_own(self) -> bool:
        """Whether the machine's own settings may well keep to the constraint."""
        return bool(self._assessment.chance[OWN] > 0.2)

    @property
    def is_own(self) -> bool:
        return bool((self.plans[self.best] == self.plans[OWN]).all())

    @property
    def verdict(self) -> bool | None:
        """Only what has been seen to run both ways gets one."""
        can_meter = self._wishes.goal.needs_energy and bool(self._machine.meter_s)
        if self.is_own or not all(self._has_measured(plan, can_meter=can_meter) for plan in (OWN, self.best)):
            return None
        return judge.verdict(self.gain[0], self._whole_variance)

    @property
    def sure_gain(self) -> float:
        """The gain, less some of the doubt that measuring could remove."""
        return judge.cautious(*self.gain) * (not self.is_own)

    @property
    def _whole_variance(self) -> float:
        """Of the gain, with what is wrong in a power model that no meter corrects."""
        is_unmetered = self._wishes.goal.needs_energy and not self._machine.meter_s
        return self.gain[1] + is_unmetered * float(
            self._estimates.power_variance(self.forecast, self.best)[OWN]
        )

    def trial(
        self,
        span_s: float,
        account: Account,
        tries: Array,
        unpaid: float,
        *,
        can_meter: bool,
        at_any_price: bool = False,
    ) -> tuple[Trial | None, float]:
        """The best that can be afforded, and its expected gain as a share of the cost.

        `unpaid` is as in `explorer.Terms`.
        """
        assessment, metering, best = self._assessment, self._evidence.metering, self.best
        variance, learnable = self._doubt(can_meter=can_meter)
        available_s: Array | float = np.inf if at_any_price else account.available_s(0.0, 0.0)
        if self.is_infeasible:
            behind = np.log(self.forecast.time_s / self.forecast.time_s[best])
            learnable = np.sqrt(variance := self._estimates.time_variance(self.forecast, best))
            gain = explorer.expected_gain(behind, learnable)
            price_s = span_s * explorer.expected_loss(behind, learnable) + self._switch_s
            among = (price_s <= available_s) & self._is_highest[self.plans].all(axis=1)
        else:
            behind = self.score - self.score[best] - assessment.penalty[best]
            gain = assessment.chance * explorer.expected_gain(
                behind + assessment.settled_penalty + unpaid, learnable
            )
            if not self._wishes.deadline_s and not self._has_measured(OWN, can_meter=can_meter):
                gain[OWN] = max(gain[OWN], _CHECKING_GAIN)
            elif not self._wishes.deadline_s and judge.verdict(*self.gain) is None:
                gain[OWN] = max(gain[OWN], _CONFIRMING_GAIN)
            length_s = max(span_s, 1.25 * self._machine.meter_s * can_meter)
            loss = explorer.expected_loss(behind, np.sqrt(np.minimum(variance, 1.0)))
            is_governed = self._estimates.space.is_governed[self.plans].any(axis=1) & self._is_change
            price_s = (length_s + GOVERNOR_S * is_governed) * loss + (
                2 * self._switch_s + self._keeper_s
            ) * account.rates.waiting
            if not at_any_price:
                available_s = np.array(
                    [account.available_s(*pair) for pair in zip(gain, price_s, strict=True)]
                )
            # A trial that is expected to gain pays for itself. Lateness has an account of its own.
            is_free = behind + assessment.penalty + variance / 2 < 0
            is_paid = (price_s <= available_s) & (not self._evidence.has_helpers)
            among = (gain > assessment.least_gain) & (is_paid | is_free & (loss < gain / 2))
            price_s = price_s + length_s * np.expm1(assessment.penalty)
        among &= self._is_eligible & (self.plans != self.plans[best]).any(axis=1)
        # What is still unknown of one that has run more than the best, more of it will not show.
        leads = self.forecast.leads
        visits = self._evidence.visits[leads]
        # Noise keeps two equal plans in doubt for ever, so each further trial must promise more.
        among &= (
            gain > explorer.LEAST_GAIN * (1 + tries[leads] + np.minimum(tries, 4).sum() / _MANY_TRIALS) ** 2
        )
        among &= (visits <= visits[best] + 1) | (can_meter and metering.is_awaited) & ~self._is_change
        if can_meter and metering.is_awaited and among[RUNNING]:
            # Leaving before the meter has seen the running plan would waste its time so far.
            return Trial(RUNNING, 0.0), float(gain[RUNNING])
        # A trial shows nothing without a reading of the plan that it is to beat.
        if can_meter and not self._has_measured(best, can_meter=True):
            return None, 0.0
        found = explorer.best_trial(gain, price_s, span_s, account.horizon_s, among)
        return found, float(gain[found.plan]) if found else 0.0

    def _doubt(self, *, can_meter: bool) -> tuple[Array, Array]:
        """The variance of each plan's score against the best one's, and the deviation that a trial shows."""
        estimates, forecast, period_s = self._estimates, self.forecast, self._wishes.deadline_s
        weight = 4 if self._wishes.goal is Goal.EDP else 1
        of_time = self._time_variance(self.best)
        of_power = estimates.power_variance(forecast, self.best) if can_meter else 0 * of_time
        # The meter also sees the resting board, which a frame's cost leaves out.
        seen = 1 + (period_s or 0.0) * estimates.power.resting_w.min() / forecast.energy_j[self.best]
        shown = of_time**2 / (of_time + estimates.pace.jitter.variance * weight / _SPANS_IN_A_TRIAL)
        shown += of_power**2 / (of_power + estimates.power.noise.variance * seen**2 / _SPANS_IN_A_TRIAL)
        return of_time + of_power, np.sqrt(shown)

    def _has_measured(self, plan: int, *, can_meter: bool) -> bool:
        return (
            self._evidence.has_seen(self.forecast.leads[plan], on_meter=can_meter)
            and not self._is_untried[plan]
        )

    def _time_variance(self, against: int) -> Array:
        """What the doubt about their times adds to that about the plans' scores against that one's."""
        is_apart = (self.plans != self.plans[against]).any(axis=1)
        mixing = is_apart * (self._is_untried | self._is_untried[against]) * _UNTRIED_MIXTURE**2
        variance = self._estimates.time_variance(self.forecast, against) + mixing
        return variance * (4 if self._wishes.goal is Goal.EDP else 1)

    def _variance(self, against: int) -> Array:
        if not self._can_measure:
            return np.zeros(len(self.plans))
        goal, estimates = self._wishes.goal, self._estimates
        variance = self._time_variance(against)
        if goal.needs_energy and self._machine.meter_s:
            variance += estimates.power_variance(self.forecast, against)
        return variance
