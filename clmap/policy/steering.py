"""The plan that a run follows, and the trial that takes its place for a while."""

import math
from dataclasses import replace

import numpy as np

from clmap.core.config import HOME, Configuration
from clmap.policy import spans
from clmap.policy.account import Account
from clmap.policy.aims import Aims
from clmap.policy.constraints import Ceilings, Constraint, Deadline, Slowdown, Unconstrained
from clmap.policy.estimates.belief import Flags
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.events import Capped, FrameEnded
from clmap.policy.evidence import Evidence, Measured
from clmap.policy.explorer import MoveConditions
from clmap.policy.machine import Machine
from clmap.policy.next_run import Stakes
from clmap.policy.overheads import QUESTION_S
from clmap.policy.planner import Planner
from clmap.policy.prediction import Predict
from clmap.policy.review import Assignment, Review
from clmap.policy.scouting import Scout
from clmap.policy.trials import Trials

_LONGEST_SPAN_S = 0.64
"""While nothing changes, spans grow to this, since reviewing takes time and energy too."""
_WAITING_S = 0.16
"""While it only waits for a build or a rehearsal, it is asked no more often. A question costs a program
that uses all cores a few milliseconds, as its kernels have emptied the caches."""
_MOST_JITTER = 0.2
"""They also grow until they differ by no more than this, as the host's work may come in lumps."""
_CROWDING = 3.0
"""Beside other programs, a device that is up to so many times as slow is worth offering to the keeper."""
_STEADY_FRAMES, _STEADY_EVERY = 8, 4
"""To save reviews, a choice that has stood for so many frames is reviewed only every few."""


class Steering:
    def __init__(
        self,
        machine: Machine,
        aims: Aims,
        evidence: Evidence,
        account: Account,
        scout: Scout,
        predict: Predict | None,
    ) -> None:
        self.plan: Assignment | None = None
        self.trial: Assignment | None = None
        self.last_review: Review | None = None
        self.is_stale = self.has_new_proposal = False
        """Whether something has been learned that the plan may not reflect."""
        self.aims = aims
        self._machine, self._evidence, self._account, self._scout, self._predict = (
            machine,
            evidence,
            account,
            scout,
            predict,
        )
        self._space, self._program = evidence.estimates.space, evidence.program
        self._can_measure = aims.can_measure_on(machine)
        self._ceilings = Ceilings(self._space)
        self._deadline = Deadline(aims.deadline_s, evidence.estimates) if aims.deadline_s else None
        self._constraint: Constraint = self._deadline or Unconstrained()
        if aims.max_slowdown and aims.goal.needs_energy and not self._deadline:
            self._constraint = Slowdown(aims.max_slowdown, evidence.estimates, can_measure=self._can_measure)
        self._stored_plan = self._program.plan
        self._was_late = False
        self.trials = Trials(evidence, aims, machine.meter_s)
        self._running = 0
        """Its row in the last review."""
        self._met: set[KernelEstimate] = set()
        self._unchanged = 0
        """Spans or frames since the launches last changed their configuration."""

    @property
    def is_learning(self) -> bool:
        """Whether the next spans may well change what the launches do."""
        if not self._can_measure or len(self._space.configs) == 1:
            return False
        is_new = not self._evidence.visits.any() and not self._program.is_settled
        return is_new or self.trial is not None or self._scout.is_about_to_try

    @property
    def may_change(self) -> bool:
        """The same, for all of this run: a look at another device may yet become affordable."""
        return self.is_learning or bool(self._scout.proposals) or self._scout.rehearsed_now is not None

    @property
    def stride_s(self) -> float:
        """Of the program's time: two launches are timed in each, and it may enqueue so much ahead."""
        length_s, evidence = self._evidence.spans.length_s, self._evidence
        is_waiting = self.may_change and (evidence.is_crowded or not self.is_learning or bool(self._deadline))
        if is_waiting and self._only_waits_for_end:
            return max(length_s, min(self._account.rest_s, _LONGEST_SPAN_S), _WAITING_S)
        return max(length_s, _WAITING_S * is_waiting)

    @property
    def _only_waits_for_end(self) -> bool:
        """Whether there are only devices to try, and the builds for those have been put off."""
        has_only_devices = len(self._space.configs) == len(self._space.devices)
        return has_only_devices and not (self.is_learning or self._deadline) and self._scout.has_put_all_off

    @property
    def is_infeasible(self) -> bool:
        """Whether no plan is expected to keep to the constraint."""
        return self.last_review is not None and self.last_review.is_infeasible

    @property
    def is_capped(self) -> bool:
        return bool((self._ceilings.lowered != np.arange(len(self._space.configs))).any())

    @property
    def may_rehearse(self) -> bool:
        """Under a deadline that makes a frame late, which is no loss where most are."""
        if self._deadline is None:
            return True
        review = self.last_review
        return review is not None and (self._deadline.affords_late_frame or not review.is_safe)

    @property
    def reason(self) -> str:
        """For a frame's configuration."""
        if self.last_review is None:
            return f"the {'last plan' if self.plan else 'top clocks'}, until frames have been timed"
        if self.trial is not None:
            return (
                "it may be faster"
                if self.last_review.is_infeasible
                else "it may take less energy, and be on time"
            )
        if self.last_review.is_infeasible:
            return "the fastest configuration, as none is known to meet the deadline"
        return "the least energy that meets the deadline"

    @property
    def frame_s(self) -> tuple[float, float]:
        """A frame's usual time under the running plan, and the longest that jitter alone would explain."""
        assert self.last_review is not None
        usual_s = float(self.last_review.forecast.time_s[self._running])
        return usual_s, usual_s * self._evidence.estimates.pace.longest_factor

    def config(self, kernel: KernelEstimate) -> int:
        config = self._under(self.trial or self.plan, kernel)
        if self._scout.records(kernel) and self._space.device[config] != kernel.home:
            config = self._space.beside[kernel.home, -1 if self._deadline else config]
        return int(self._ceilings.lowered[config])

    def period_s(self, kernel: KernelEstimate, config: int) -> float:
        """The part of the program's time that one launch stands for. The heaviest kernel's stand for all."""
        own_s = kernel.time_s[config] + self._program.host_s * self._space.host_slowness[config]
        if (review := self.last_review) is not None and kernel is review.heaviest[0]:
            return float(max(own_s, review.forecast.time_s[review.best] / review.heaviest[1]))
        return float(own_s)

    def before_launch(self, kernel: KernelEstimate) -> bool:
        """Returns whether other kernels' configurations have changed."""
        if kernel not in self._met:
            self._met.add(kernel)
            self._welcome(kernel)
        if self.is_stale and self._deadline and self.last_review is not None:
            self._look_for_rehearsals(self.last_review)
        return self.is_stale and not self._deadline and self.review()

    def before_frame(self, *, is_resting: bool) -> int | None:
        if self._evidence.frame is None:
            return None
        is_due = self._unchanged < _STEADY_FRAMES or not self._unchanged % _STEADY_EVERY
        is_due |= self.is_stale or self.trial is not None or self._evidence.estimates.pace.has_just_jumped
        # A frame that was settling says little of its plan, so another follows if it may be late too.
        may_repeat = not self._was_late or (self._deadline is not None and self._deadline.is_failing)
        if is_due and not (self._evidence.is_settling and may_repeat):
            running = self.trial or self.plan
            free = self._space.same_unit[running.lead] > 0 if is_resting and running else None
            self.review(free)
        running = self.trial or self.plan
        return int(self._ceilings.lowered[running.lead]) if running else None

    def drop_trial(self) -> bool:
        """Returns whether there was one."""
        had_one, self.trial = self.trial is not None, None
        return had_one

    def note_trace(self, *, has_ended: bool) -> None:
        """It shows a proposal's chain. With nothing to measure, it is all that there is to learn from."""
        traced = self._evidence.sequence.traced.total()
        is_news = has_ended or (traced > 2 and traced.bit_count() == 1)
        self.is_stale |= is_news and (not self._can_measure or bool(self._scout.proposals))

    def note_frame(self, frame: FrameEnded) -> None:
        if self._deadline is not None and self.last_review is not None:
            is_late = self._was_late = frame.end_s - frame.start_s > self._deadline.deadline_s
            self._deadline.note_frame(is_late=is_late)
            self._program.is_failing |= self._deadline.is_failing
            self.is_stale |= is_late
            if is_late and self.trial is not None:
                self.trials.note_late(self.trial)
            if frame.waited_s and not self._unchanged:
                # One long wait, as for a first write of the clocks, says little of the next.
                known_s = self._machine.switch_s
                self._machine = replace(
                    self._machine, switch_s=(known_s + min(frame.waited_s, 3 * known_s)) / 2
                )

    def note_reading(self) -> bool:
        """Returns whether to review now."""
        self.is_stale |= self._unchanged < _STEADY_FRAMES
        return self._deadline is None

    def note_cap(self, cap: Capped) -> bool:
        """Returns whether that is news."""
        before = self._ceilings.lowered
        self._ceilings.note(*cap)
        self.is_stale |= (is_news := bool((before != self._ceilings.lowered).any()))
        return is_news

    def note_share(self, share: tuple[str, str] | None) -> bool:
        """Returns whether that is news."""
        self.is_stale |= (is_news := share != self._ceilings.share)
        if is_news:
            self._ceilings.assign(share)
        return is_news

    def note_span(self, span: Measured) -> None:
        """What it saved over the machine's own settings, or lost against the plan, goes into the account."""
        estimates, kernels = self._evidence.estimates, span.work.kernels
        self._unchanged += 1
        self.trials.note_span(span, self.trial)
        if self._account.is_open:
            return
        own = self._space.own[[kernel.home for kernel in kernels]]
        plans = np.array([span.plan, [self._under(self.plan, kernel) for kernel in kernels], own])
        ran, planned, unmapped = estimates.forecast(estimates.table(*span.work), plans).score(self.aims.goal)
        self._account.charge(span.time_s * max(-math.expm1(planned - ran), 0.0))
        gain = unmapped - min(ran, planned)
        # Only a saving that is all but sure may be spent.
        doubt = 2 * math.sqrt(self.last_review.gain[1]) if self.last_review else math.inf
        self._account.credit_saving(span.time_s * min(math.expm1(min(gain, max(gain - doubt, 0.0))), 1.0))

    def review(self, free_switches: Flags | None = None) -> bool:
        """Returns whether any kernel's configuration has changed."""
        before = {kernel: self.config(kernel) for kernel in self._evidence.work().kernels}
        review = self.last_review = self.look(free_switches)
        self.plan, self.trial, self.is_stale = review.assignment(review.best), None, False
        self._running = review.best
        if self._can_measure:
            leads = [proposal.lead for proposal in self._scout.proposals if self._scout.affords(proposal)]
            self._account.rates = review.rates
            terms = self._conditions(review)
            self._scout.look(review.planner, review.plans[review.best], terms)
            self.has_new_proposal = any(proposal.lead not in leads for proposal in self._scout.proposals)
            has_time = self._account.rest_s > 2 * self.trials.span_s or review.is_rare or self._deadline
            if has_time and not self._scout.rehearsed_now and self._evidence.has_seen(self.plan.lead):
                found = self.trials.now(review, self._account, terms.unpaid)
                if found is not None:
                    self.trial, self._running = review.assignment(found.plan), found.plan
        has_changed = any(self.config(kernel) != config for kernel, config in before.items())
        self._unchanged *= not (has_changed or self._evidence.estimates.pace.has_just_jumped)
        quiet = 0 if self.is_learning else min(self._unchanged // 2, 8)
        longer = max(2**quiet, self._evidence.estimates.pace.jitter.variance / _MOST_JITTER**2)
        self._evidence.spans.length_s = min(spans.SHORTEST_S * longer, _LONGEST_SPAN_S)
        return has_changed

    def look(self, free_switches: Flags | None = None, *, alone: bool = False) -> Review:
        """With `alone`, as if no other program shared the machine."""
        kernels, share = self._evidence.work().kernels, None if alone else self._ceilings.share
        allowed = np.array(
            [[self._scout.may_run(k, device) for device in self._space.devices] for k in kernels]
        )
        if share is not None and share[1] in self._space.devices:
            # A kernel that cannot run on the program's share stays home.
            given = self._space.devices.index(share[1])
            places = np.where(allowed[:, given], given, [kernel.home for kernel in kernels])
            allowed = places[:, None] == np.arange(allowed.shape[1])
        return Review(
            self._machine,
            self.aims,
            self._evidence,
            self._constraint,
            self._ceilings.unshared if alone else self._ceilings.lowered,
            present=np.array([self._under(self.plan, kernel) for kernel in kernels]),
            running=np.array([self.config(kernel) for kernel in kernels]),
            allowed=allowed,
            free_switches=free_switches,
        )

    def _conditions(self, review: Review) -> MoveConditions:
        terms = Stakes.of(review, self._account, self._program).terms
        return terms._replace(crowding=_CROWDING) if self._ceilings.share else terms

    def _under(self, plan: Assignment | None, kernel: KernelEstimate) -> int:
        """The kernel's configuration in a plan, as far as it can have that now."""
        space = self._space
        if plan is None:
            return int(space.beside[kernel.home, -1] if self._deadline else space.own[kernel.home])
        config = plan.configs.get(kernel, plan.lead)
        if self._scout.may_run(kernel, space.configs[config].device):
            return config
        # A slow host that suits another device's launches may not suit the same launches at home.
        return int(space.beside[kernel.home, config] if self._deadline else space.own[kernel.home])

    def _welcome(self, kernel: KernelEstimate) -> None:
        """A kernel's first configuration is the last run's, or else the model's."""
        self._evidence.sequence.launched(kernel, 0)
        stored = self._index(self._stored_plan.get(kernel.route.key))
        if self._deadline:
            if stored is not None and self.last_review is None:
                self.plan = _with(self.plan, kernel, stored)
            return
        config = self._first_config(kernel) if stored is None else stored
        self.plan = _with(self.plan, kernel, config)
        # A long launch may be the only one, so it cannot wait for the end of a span. Short ones are reviewed
        # as their number doubles, if they have timings but no plan.
        is_long = kernel.time_s[config] > spans.SHORTEST_S and spans.is_rare(kernel)
        is_unplanned = stored is None and (
            kernel.record.timings.by_config or (kernel.is_modelled and isinstance(self._constraint, Slowdown))
        )
        self.is_stale |= (
            is_long
            or self._scout.is_reserved(kernel)
            or bool(is_unplanned and len(self._met).bit_count() == 1)
        )

    def _look_for_rehearsals(self, review: Review) -> None:
        evidence, work = self._evidence, self._evidence.work()
        planner = Planner(self._machine, evidence.estimates, evidence.sequence, *work, is_whole_run=False)
        plan = np.array([self._under(self.plan, kernel) for kernel in work.kernels])
        self._scout.look(planner, plan, self._conditions(review))

    def _first_config(self, kernel: KernelEstimate) -> int:
        following, route = self._under(self.plan and replace(self.plan, configs={}), kernel), kernel.route
        devices = frozenset(device for device in route.places if self._scout.may_run(kernel, device))
        prediction = self._predict(route, devices) if self._predict and kernel.is_modelled else None
        if prediction is None:
            return following
        chosen, home = self._space.index(prediction.config), frozenset([route.home])
        if route.places[prediction.config.device] != HOME and self._predict:
            at_home = self._predict(route, home)
            staying = self._space.index(at_home.config) if at_home else following
            power = self._evidence.estimates.power
            time_s = kernel.time_s[[chosen, staying]]
            time_s[0] += 2 * self._evidence.estimates.transfer_s(route.shape.transfer_bytes)
            scores = self.aims.goal.score(time_s, time_s * (kernel.above_w + power.idle_w)[[chosen, staying]])
            chosen = chosen if scores[0] < scores[1] else staying
        is_repaid = kernel.time_s[following] > 10 * (self._machine.switch_s + QUESTION_S)
        return chosen if self.plan is None or is_repaid or not self._can_measure else following

    def _index(self, config: Configuration | None) -> int | None:
        return self._space.index(config) if config and config.device in self._space.devices else None


def _with(plan: Assignment | None, kernel: KernelEstimate, config: int) -> Assignment:
    return (
        Assignment({**plan.configs, kernel: config}, plan.lead)
        if plan
        else Assignment({kernel: config}, config)
    )
