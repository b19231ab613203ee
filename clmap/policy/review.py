"""One look at all that is known: the best plan, and how it stands against none."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clmap.core.cost import Goal
from clmap.policy import judge
from clmap.policy.aims import Aims
from clmap.policy.constraints import Constraint
from clmap.policy.estimates.belief import Array, Flags, Indices
from clmap.policy.estimates.costs import OVERHEAD_DOUBT
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.evidence import Evidence
from clmap.policy.judge import OWN, PRESENT, RUNNING
from clmap.policy.machine import Machine
from clmap.policy.overheads import QUESTION_S, Rates
from clmap.policy.planner import Planner
from clmap.policy.spans import is_rare

_UNTRIED_MIXTURE = 0.08
"""The deviation of a mixture's time, beyond what its configurations have shown apart."""
_UNLIKELY = 0.2
"""A chance of keeping to a limit. With less, a plan is followed even if it does not repay the mapper."""


@dataclass(frozen=True)
class Assignment:
    """A plan, by kernel."""

    configs: Mapping[KernelEstimate, int]
    lead: int
    """The configuration that takes most of the time. Kernels that the plan lacks follow it."""


class Review:
    def __init__(
        self,
        machine: Machine,
        aims: Aims,
        evidence: Evidence,
        constraint: Constraint,
        lowered: Indices,
        *,
        present: Indices,
        running: Indices,
        allowed: Flags,
        free_switches: Flags | None = None,
    ) -> None:
        """The plans are for `evidence.work()`. `allowed` is by kernel and device.

        `free_switches` can be made while the program rests, and so cost its next frame nothing.
        """
        self._machine, self._aims, self._evidence = machine, aims, evidence
        self._estimates = estimates = evidence.estimates
        evidence.refit()
        self._can_measure = aims.can_measure_on(machine)
        space, is_paced = estimates.space, aims.deadline_s is not None
        self.is_paced = is_paced
        self._is_limited = aims.max_slowdown is not None and aims.goal.needs_energy and not is_paced
        self.planner = planner = Planner(
            machine, estimates, evidence.sequence, *evidence.work(), is_whole_run=not is_paced
        )

        may_use = allowed[:, space.device] & (lowered == np.arange(len(lowered)))
        is_useful = may_use.any(axis=0)
        self.is_highest = space.highest(lowered == np.arange(len(lowered)))
        if aims.goal is Goal.RUNTIME and self._can_measure:
            is_useful &= self.is_highest
        plans = [[present, planner.own(), running], planner.uniform(may_use)[is_useful]]
        if not is_paced and len(present) > 1:
            plans += [planner.reclocked(present)[is_useful & np.isin(space.device, space.device[present])]]
            plans += [space.beside[space.device[present], -1]] * self._is_limited
            # A governor needs longer than a launch to find its clock, so no plan has both kinds.
            starts = {False: lowered[space.ungoverned[present]], True: space.own[space.device[present]]}
            if any(config.device_mhz for config in space.configs):
                # A GPU that has only a part of the work would be slowed by its governor.
                del starts[True]
            for kind, start in starts.items():
                among = may_use & is_useful & (space.is_governed == kind)
                if among.any(axis=1).all() and among.sum() > len(present):
                    plans += [planner.mixed(start, among, aims.goal, is_time_limited=self._is_limited)]
        self.plans: Indices = lowered[np.vstack(plans)]
        self.forecast = forecast = planner.forecast(self.plans)

        is_change = (self.plans != self.plans[RUNNING]).any(axis=1)
        self.switch_s = is_change * (machine.switch_s + QUESTION_S * len(present) * self._can_measure)
        if free_switches is not None:
            self.switch_s[free_switches[self.plans].all(axis=1)] = 0.0
        if is_paced:
            is_new = [device not in estimates.paced_devices for device in range(len(space.devices))]
            self.switch_s += np.array(is_new)[forecast.devices] @ planner.start_up_s
            self.switch_s += (np.array(is_new) * planner.open_s)[forecast.devices].max(axis=1)
        self.assessment = assessment = constraint.assess(forecast, self.switch_s)
        self._is_untried = evidence.untried_mixtures(self.plans) & self._can_measure
        self.score = forecast.score(aims.goal)
        governed = np.count_nonzero(space.is_governed[self.plans], axis=1)
        is_allowed = allowed[np.arange(len(present)), forecast.devices].all(axis=1)
        for at, kernel in enumerate(planner.kernels):
            if capped := kernel.prediction and kernel.prediction.capped:
                is_allowed &= np.array([space.configs[config] not in capped for config in self.plans[:, at]])
        self.is_eligible: Flags = is_allowed & (governed == 0)
        # No governor knows of a deadline. But only a program that is not pinned has all clusters' cores.
        helps = (
            space.uses_all_cores[forecast.leads]
            & (len(machine.topology.clusters) > 1)
            & evidence.program.is_failing
        )
        self.is_eligible |= is_allowed & (governed == len(present)) & (helps | (not is_paced))
        is_met = self.is_met = assessment.is_met & self.is_eligible
        moves = (forecast.devices != forecast.devices[PRESENT]).any(axis=1)
        self.is_infeasible = not is_met.any()
        if self.is_infeasible:
            # Only noise can make a lower clock look faster.
            self.is_eligible &= self.is_highest[self.plans].all(axis=1)
            self.best = judge.best_plan(
                np.log(forecast.time_s + self.switch_s),
                0 * self.score,
                self.is_eligible,
                moves,
                PRESENT,
                has_own_run=False,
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
                        is_paced=is_paced,
                    )

    def assignment(self, plan: int) -> Assignment:
        configs = dict(zip(self.planner.kernels, self.plans[plan].tolist(), strict=True))
        return Assignment(configs, int(self.forecast.leads[plan]))

    @cached_property
    def times_s(self) -> Array:
        """Of each kernel's launches under the best plan."""
        return self.planner.table.time_s[np.arange(self.plans.shape[1]), self.plans[self.best]]

    @cached_property
    def heaviest(self) -> tuple[KernelEstimate, float]:
        """The kernel that takes most of the best plan's time, and its launches."""
        at = int(self.times_s.argmax())
        return self.planner.kernels[at], self.planner.launches[at]

    @property
    def is_rare(self) -> bool:
        """Whether its heaviest kernel is launched so few times that a trial must take one of those."""
        return is_rare(self.heaviest[0])

    @property
    def rounds(self) -> float:
        """In the plans' work. A frame is one."""
        return 1.0 if self._aims.deadline_s else float(self.heaviest[1])

    def joules(self, plan: int) -> float | None:
        """None where the watts are not known."""
        return float(self.forecast.energy_j[plan]) if self._estimates.power.has_unit else None

    @cached_property
    def _crowding(self) -> float:
        """The share by which a helper on one core slows the best plan."""
        plan, cores = self.plans[self.best], sum(len(x.cpus) for x in self._machine.topology.clusters)
        on_cores_s = (
            self.planner.table.own_s[np.arange(len(plan)), plan] @ self._estimates.space.uses_all_cores[plan]
        )
        return float(min(on_cores_s / self.forecast.time_s[self.best], 1.0) / cores)

    @property
    def has_room_for_helpers(self) -> bool:
        """Not where they would make frames late that are now on time, even at the top clocks."""
        crowded_s = self.forecast.time_s.min() * (1 + self._crowding)
        return not (self._aims.deadline_s and self.is_safe and crowded_s > self._aims.deadline_s)

    @cached_property
    def rates(self) -> Rates:
        """For the best plan."""
        space, power, forecast = self._estimates.space, self._estimates.power, self.forecast
        mean_w = forecast.energy_j[self.best] / (self._aims.deadline_s or forecast.time_s[self.best])
        top = space.cluster_tops[-1]
        core_w, idle_w = power.working_w[top], power.resting_w[forecast.leads[self.best]]
        return Rates.of(self._aims.goal, self._crowding, core_w / mean_w, idle_w / mean_w)

    @property
    def longest_launch_s(self) -> float:
        return float((self.times_s / self.planner.launches).max())

    @cached_property
    def gain(self) -> tuple[float, float]:
        """The logarithm of the cost of the machine's own settings over the best plan's, and its variance."""
        return float(self.score[OWN] - self.score[self.best]), float(self._variance(self.best)[OWN])

    @property
    def stretch(self) -> float:
        """How many times as long as the best plan the constraint lets another take."""
        time_s, aims = self.forecast.time_s, self._aims
        factor = aims.max_slowdown if aims.goal.needs_energy else None
        return float(max((aims.deadline_s or (factor or np.inf) * time_s.min()) / time_s[self.best], 1.0))

    @property
    def fastest(self) -> int | None:
        """Of the plans at the highest clocks, if `max_slowdown` is to be kept to."""
        if not self._is_limited:
            return None
        among = self.is_eligible & self.is_highest[self.plans].all(axis=1)
        return int(np.where(among, self.forecast.time_s, np.inf).argmin()) if among.any() else None

    @property
    def is_safe(self) -> bool:
        """Whether the best plan keeps to the constraint with little risk."""
        return not self.is_infeasible and bool(self.assessment.penalty[self.best] < 1)

    @property
    def is_needed(self) -> bool:
        """Whether the machine's own settings cannot be trusted to keep to the constraint."""
        return bool(self._aims.deadline_s or (not self.is_own and self.assessment.chance[OWN] < _UNLIKELY))

    @property
    def is_own(self) -> bool:
        return bool((self.plans[self.best] == self.plans[OWN]).all())

    @property
    def verdict(self) -> bool | None:
        """Only what has been seen to run both ways gets one."""
        can_meter = self._aims.goal.needs_energy and bool(self._machine.meter_s)
        if self.is_own or not all(self.has_measured(plan, on_meter=can_meter) for plan in (OWN, self.best)):
            return None
        return judge.verdict(self.gain[0], self._whole_variance)

    @property
    def sure_gain(self) -> float:
        """The gain, less some of the doubt that measuring could remove."""
        return judge.cautious(*self.gain) * (not self.is_own)

    @property
    def _whole_variance(self) -> float:
        """Of the gain, with what is wrong in a power model that no meter corrects."""
        is_unmetered = self._aims.goal.needs_energy and not self._machine.meter_s
        return self.gain[1] + is_unmetered * float(
            self._estimates.power_variance(self.forecast, self.best)[OWN]
        )

    def has_measured(self, plan: int, *, on_meter: bool) -> bool:
        return (
            self._evidence.has_seen(self.forecast.leads[plan], on_meter=on_meter)
            and not self._is_untried[plan]
        )

    def time_variance(self, against: int) -> Array:
        """What the doubt about their times adds to that about the plans' scores against that one's."""
        is_apart = (self.plans != self.plans[against]).any(axis=1)
        mixing = is_apart * (self._is_untried | self._is_untried[against]) * _UNTRIED_MIXTURE**2
        moving = is_apart * (self._move_variance + self._move_variance[against])
        variance = self._estimates.time_variance(self.forecast, against) + mixing + moving
        return variance * (4 if self._aims.goal is Goal.EDP else 1)

    @cached_property
    def _move_variance(self) -> Array:
        """What a plan's overheads add, if the program has never run on one of its devices."""
        is_new = ~np.array([self._evidence.has_seen_on(at) for at in range(len(self.planner.open_s))])
        has_new = is_new[self.forecast.devices].any(axis=1)
        return np.asarray(has_new * (OVERHEAD_DOUBT * self.forecast.other_share) ** 2)

    def _variance(self, against: int) -> Array:
        if not self._can_measure:
            return np.zeros(len(self.plans))
        goal, estimates = self._aims.goal, self._estimates
        variance = self.time_variance(against)
        if goal.needs_energy and self._machine.meter_s:
            variance += estimates.power_variance(self.forecast, against)
        return variance
