"""The policy `auto`, for one run under one goal. It reads no clock, file or socket.

After each span of the run, or each frame, it reviews what is known. The launches then follow the best plan,
or for a while another that is being tried.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from clmap.core.offer import Offer
from clmap.policy import events, spans
from clmap.policy.account import Account
from clmap.policy.aims import Aims
from clmap.policy.answers import LONG, Answer, Await, Choice, MakeReady, Rehearsal, Reply, Revoke, Slice
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.evidence import Evidence, Measured
from clmap.policy.machine import Machine
from clmap.policy.memory import KernelRecord, Remembered
from clmap.policy.next_run import NextRun
from clmap.policy.offers import offers
from clmap.policy.outcome import Outcome
from clmap.policy.prediction import Predict
from clmap.policy.questions import Readiness, Route, Situation
from clmap.policy.reasons import explained, held_back
from clmap.policy.scouting import Scout
from clmap.policy.steering import Steering

_FIRST_TIMED = 3
_PATIENCE_S = 1.0
_FELT_S = spans.SHORTEST_S / 8
"""A span in which clmap has held the program up for so long does not show the program's pace."""
_WAITING_SHARE = 0.05
"""The most of a program's time that questions may take, however slow a busy or a small machine makes them."""
_MAX_ROUTES = 8192


class Learner:
    def __init__(
        self,
        machine: Machine,
        aims: Aims,
        memory: Remembered,
        program: Sequence[str] = (),
        predict: Predict | None = None,
        slept_runs: int = 0,
    ) -> None:
        """`program` is its command line, and `slept_runs` are those that it has made without a mapper."""
        self._machine, self._aims, self._memory, self._predict = machine, aims, memory, predict
        self._can_measure = aims.can_measure_on(machine)
        self.evidence = evidence = Evidence(machine, aims, memory, program)
        self._space = evidence.estimates.space
        self._account = Account(evidence.program, slept_runs, aims)
        self._scout = Scout(evidence, self._account, aims.goal, can_measure=self._can_measure)
        self.steering = Steering(machine, aims, evidence, self._account, self._scout, predict)
        trials = self.steering.trials if self._can_measure else None
        self._next_run = NextRun(evidence, self._account, self._scout, trials)
        self._kernels: dict[Route, KernelEstimate] = {}
        self._relatives: dict[tuple[str, str], list[KernelEstimate]] = defaultdict(list)
        """By their code and their home."""
        self._adopted: dict[tuple[KernelEstimate, str], tuple[float, bool]] = {}
        self._preparing: dict[KernelEstimate, tuple[str, float]] = {}
        self._opened: set[str] = set()
        self._revokes = False
        self._delays_s = deque([0.0] * 5, maxlen=5)
        """The latest. Most are for questions."""

    @property
    def wants_uses(self) -> bool:
        return self.evidence.sequence.wants_uses

    def choose(self, route: Route, situation: Situation) -> Answer:
        if (kernel := self.kernel(route)) is None:
            return Choice(self._machine.own(route.home), "home", "clmap cannot plan for it")
        steering, scout = self.steering, self._scout
        self._account.advance(situation.at_s)
        if self._can_measure and not self.evidence.sequence.launches:
            self.evidence.estimates.before_s = situation.at_s
        if kernel in self._preparing:
            self._prepared(kernel, situation.at_s)
        if route is not kernel.route:
            # Its analysis has ended while this launch was held, so the launch's standings are out of date.
            situation = replace(situation, others={}, may_wait=False)
        self.adopt_times(kernel, situation)
        # A run that is measured looks at that after its next span, when all kernels have been asked about.
        steering.is_stale |= scout.note(kernel, situation.others) and not self._can_measure
        self._revokes |= steering.before_launch(kernel)

        step = scout.step(kernel, situation) if steering.may_rehearse else None
        config = steering.config(kernel)
        device = self._space.configs[config].device
        self._revokes |= isinstance(step, Rehearsal) or scout.wants_standings
        if scout.rehearsed_now:
            self.evidence.spans.disturb()
        if step is not None or ((there := situation.others.get(device)) and there.stage is Readiness.BUILT):
            self.evidence.spans.disturb()
            if isinstance(step, Slice):
                return step
            if step is None:
                self._preparing[kernel] = device, situation.at_s
                return MakeReady(device)
        if step is None and situation.may_wait and self._is_too_far_ahead(kernel):
            backlog_s = self.evidence.backlog_s()
            # A first launch may have included compiling.
            is_known = all(k.is_timed(k.route.home, roughly=False) for k, _ in self.evidence.spans.backlog())
            return Await(_PATIENCE_S + 2 * backlog_s, backlog_s * is_known)
        return self._choice(kernel, config, step, situation.at_s)

    def observe(self, event: events.Event) -> Sequence[Reply]:
        evidence, steering = self.evidence, self.steering
        match event:
            case events.Launched() if kernel := self._kernels.get(event.route):
                evidence.launched(kernel, event)
                self._scout.note_launches(kernel, event.launches)
            case events.Used() if event.route is None or event.route in self._kernels:
                was_open = self.wants_uses
                evidence.sequence.used(self._kernels[event.route] if event.route else None, event.touches)
                steering.note_trace(has_ended=was_open and not self.wants_uses)
            case events.Timed() if self._can_measure:
                replies = self._after(event.end_s, *evidence.timed(event))
                return [*replies, Revoke()] if evidence.is_crowded and steering.drop_trial() else replies
            case events.FrameEnded() if self._aims.deadline_s:
                steering.note_frame(event)
                return self._after(event.end_s, *evidence.frame_ended(event, self._tally(event.launches)))
            case events.Metered() if evidence.metering.metered(event):
                return self._reviewed() if steering.note_reading() else []
            case events.Copied():
                evidence.estimates.copied(*event)
            case events.Delayed() if not evidence.spans.last_end_s and not self._scout.has_tried:
                self._account.charge_wait(event.time_s, is_start=not evidence.spans.has_launched)
            case events.Delayed():
                self._delays_s.append(event.time_s)
                if event.time_s > _FELT_S:
                    evidence.spans.disturb()
                # While the device has work, the program loses nothing.
                self._account.charge_wait(
                    max(event.time_s - evidence.backlog_s() * bool(evidence.spans.in_flight), 0.0)
                )
            case events.Sliced() if kernel := self._kernels.get(event.route):
                if event.time_s:
                    evidence.sliced(kernel, self._beside(kernel, event.device), event.time_s)
                if not event.time_s or event.time_s == math.inf:
                    self._scout.give_up(kernel, event.device)
                steering.is_stale = True
            case events.Rehearsed():
                self._scout.end_rehearsal()
                steering.is_stale = True
                evidence.spans.disturb()
                for route, times_s in event.times_s.items():
                    if kernel := self._kernels.get(route):
                        self._rehearsed(kernel, event.device, times_s, is_rough=event.is_rough)
                        if route in event.standings:
                            self._scout.note(kernel, {event.device: event.standings[route]})
                return [Revoke()]
            case events.Capped():
                return [Revoke()] if steering.note_cap(event) else []
            case events.Assigned():
                return [Revoke()] if steering.note_share(event.share) else []
            case events.Identified() if kernel := self._kernels.get(event.before):
                if event.route not in self._kernels:
                    kernel.identify(event.route, self._record(event.route))
                    self._kernels[event.route] = kernel
                    self._scout.note(kernel, event.others)
                    self._consult_model(kernel)
        return []

    def pace(self, at_s: float, is_resting: bool) -> Choice | None:
        """Under a deadline, before a frame: its configuration. None until frames have been measured."""
        self._account.advance(at_s)
        config = self.steering.before_frame(is_resting=is_resting)
        return (
            None if config is None else Choice(self._space.configs[config], "deadline", self.steering.reason)
        )

    def finish(self, at_s: float, *, is_over: bool = True) -> Outcome:
        """Brings the memory up to date."""
        if not self.evidence.sequence.launches:
            return Outcome()
        self._account.advance(at_s)
        for kernel in self.evidence.sequence.launches:
            self._consult_model(kernel)
        if is_over:
            self.evidence.note_end(at_s)
        self.evidence.remember()
        outcome = self._next_run.conclude(self.steering.look(), is_over=is_over)
        return replace(
            outcome,
            goal=self._aims.goal,
            has_deadline=bool(self._aims.deadline_s),
            **held_back(self.evidence, self.steering, self._scout),
        )

    def offers(self) -> list[Offer]:
        """What a round of the program would cost on each cluster and device, once it has been measured."""
        if not self.steering.last_review:
            return []
        return offers(self.steering.look(alone=True), self._space, is_paced=bool(self._aims.deadline_s))

    def kernel(self, route: Route) -> KernelEstimate | None:
        """What is believed of the route."""
        if (
            route not in self._kernels
            and route.home in self._space.devices
            and len(self._kernels) < _MAX_ROUTES
        ):
            known, power = self.evidence.estimates.kernels, self.evidence.estimates.power
            self._kernels[route] = KernelEstimate(len(known), route, self._record(route), self._space, power)
            known.append(self._kernels[route])
        if kernel := self._kernels.get(route):
            self._consult_model(kernel)
        return kernel

    def adopt_times(self, kernel: KernelEstimate, situation: Situation) -> None:
        """Of rehearsals that ended after an earlier run had, and of the same kernel at other sizes."""
        route = kernel.route
        relatives = self._relatives[route.summary.key, route.home] if route.summary else []
        relatives += [kernel] * (kernel not in relatives)
        for device, standing in situation.others.items():
            if device not in self._space.devices or kernel.is_measured(device):
                continue
            if standing.rehearsed and self._adopted.get((kernel, device)) != standing.rehearsed:
                self._adopted[kernel, device] = standing.rehearsed
                per_item_s, is_rough = standing.rehearsed
                time_s = per_item_s * math.prod(route.shape.global_size)
                self._rehearsed(kernel, device, [time_s, time_s], is_rough=is_rough)
                self.steering.is_stale |= time_s > spans.SHORTEST_S or kernel.last_launches < 3
            elif not kernel.is_timed(device):
                self.steering.is_stale |= kernel.learn_from(relatives, device) and standing.is_proven

    def _prepared(self, kernel: KernelEstimate, at_s: float) -> None:
        """The first kernel on a device also waits for that to be opened."""
        device, since_s = self._preparing.pop(kernel)
        if device in self._opened:
            kernel.record.prepare_s = at_s - since_s
        else:
            self.evidence.program.open_s[device] = at_s - since_s
            self._opened.add(device)

    def _consult_model(self, kernel: KernelEstimate) -> None:
        """It has an answer once the kernel has been analysed, for which no launch need wait."""
        route, evidence = kernel.route, self.evidence
        if kernel.prediction or not self._predict or (evidence.frame and kernel in evidence.frame.kernels):
            return
        if prediction := self._predict(route, frozenset(route.places)):
            kernel.adopt(prediction)

    def _record(self, route: Route) -> KernelRecord:
        record = self._memory.kernel(route.key) if route.key else KernelRecord()
        record.timings.begin_run()
        return record

    def _tally(self, launches: Sequence[events.Launched] | None) -> spans.Tally | None:
        if launches is None:
            return None
        tally: spans.Tally = Counter()
        for route, config, count, *_ in launches:
            if route in self._kernels:
                tally[self._kernels[route], self._space.index(config)] += count
        return tally

    def _after(self, at_s: float, measured: Measured | None, replies: Sequence[Reply]) -> Sequence[Reply]:
        if measured is None:
            return replies
        self._account.advance(at_s)
        self.steering.note_span(measured)
        # With a reading to come, the review is better made after it.
        return replies if replies or self._aims.deadline_s else self._reviewed()

    def _reviewed(self) -> list[Reply]:
        # After a jump, the grants would time too few launches.
        has_changed = self.steering.review() or self.evidence.estimates.pace.has_just_jumped
        wants_launch = any(map(self._scout.affords, self._scout.proposals)) and self.steering.has_new_proposal
        return [*self._scout.builds(), *[Revoke()] * (has_changed or wants_launch)]

    def _beside(self, kernel: KernelEstimate, device: str) -> int:
        """The configuration in which a worker runs the kernel there."""
        return int(self._space.beside[self._space.devices.index(device), self.steering.config(kernel)])

    def _rehearsed(
        self, kernel: KernelEstimate, device: str, times_s: Sequence[float], *, is_rough: bool
    ) -> None:
        self.evidence.rehearsed(kernel, self._beside(kernel, device), times_s, is_rough=is_rough)

    def _is_too_far_ahead(self, kernel: KernelEstimate) -> bool:
        """What has been enqueued cannot be changed. The wait is for the first of at least two launches."""
        if len(self.evidence.spans.in_flight) < 2 or self._aims.deadline_s:
            return False
        if not self.steering.may_change:
            return not kernel.record.timings.by_config and len(self._space.configs) > 1
        # What the last run ended on may be unlike how this one begins.
        if kernel.timings_in_run < _FIRST_TIMED and kernel.last_launches != 1:
            return True
        is_far = self.evidence.backlog_s() > self.steering.stride_s
        self.evidence.program.runs_ahead |= is_far
        return is_far

    def _choice(
        self, kernel: KernelEstimate, config: int, rehearsal: Rehearsal | None, at_s: float
    ) -> Choice:
        evidence, steering, launches = self.evidence, self.steering, self.evidence.sequence.launches[kernel]
        choice = explained(kernel, config, self._space, steering, self._scout)
        revokes, self._revokes = self._revokes, False
        choice = replace(choice, timed_s=kernel.timed_s())
        if not self._can_measure:
            return replace(choice, repeats=0 if self.wants_uses else LONG, revokes=revokes)
        # Two launches are timed in each span. An obstacle or a build may have passed by the next question.
        period_s = steering.period_s(kernel, config)
        if not evidence.visits.any() and (total := evidence.sequence.launches.total()) > _FIRST_TIMED:
            period_s = max(period_s, (at_s - evidence.estimates.before_s) / total)
        every = max(1, min(math.floor(steering.stride_s / 2 / period_s), LONG))
        if any(
            proposal.lead is kernel and self._scout.affords(proposal) for proposal in self._scout.proposals
        ):
            repeats = 2 * every - 1
        elif evidence.frame is not None:
            # A question may make its frame late, and a change of plan ends the grants anyway.
            repeats = LONG
        elif steering.is_learning or (steering.may_change and evidence.program.runs_ahead):
            repeats = every - 1
        else:
            repeats = max(4 * every, launches // 2)
        # Where each question spoils a span, a whole one must fit between two of them.
        question_s = median(self._delays_s)
        repeats = max(
            repeats, math.floor(question_s / _WAITING_SHARE / period_s), 3 * every * (question_s > _FELT_S)
        )
        repeats *= not self._scout.records(kernel)
        builds = (build.device for build in self._scout.builds() if build.route is kernel.route)
        return replace(
            choice,
            repeats=min(repeats, 4 * launches + _FIRST_TIMED - 1, LONG),
            timed_first=max(1, _FIRST_TIMED - launches),
            timed_every=every,
            revokes=revokes,
            build_ahead=tuple(builds),
            rehearsal=rehearsal,
        )
