"""A run: one process under one set of settings. It takes each question through the policies to a grant."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from clmap.core.errors import described, warn_once
from clmap.hardware.linux.pinning import Thread
from clmap.layer import messages
from clmap.layer.messages import Access, EntryKind, Permit
from clmap.mapper.channel.ring import RingEntry, Stretch
from clmap.mapper.channel.talk import Resumable, Talk, Until
from clmap.mapper.channel.wire import ProtocolError
from clmap.mapper.execution.briefing import brief
from clmap.mapper.execution.executor import Executor
from clmap.mapper.execution.informing import Informer
from clmap.mapper.execution.routes import Routes
from clmap.mapper.execution.setup import Setup
from clmap.mapper.execution.status import StatusFile
from clmap.mapper.frames.framing import Framing
from clmap.mapper.frames.pacing import Pacer
from clmap.mapper.log.tickets import Tickets
from clmap.mapper.program import guards
from clmap.mapper.program.launches import Launch, Range
from clmap.mapper.program.program import Program
from clmap.mapper.program.targets import Target
from clmap.mapper.rehearsal.rehearsals import can_slice
from clmap.mapper.server.concluding import conclude, tell_ties
from clmap.mapper.server.sharing import Sharer
from clmap.policy.answers import Answer, Await, Choice
from clmap.policy.decider import Decider
from clmap.policy.events import Identified, Used
from clmap.policy.following import follow
from clmap.policy.history import History
from clmap.policy.questions import Route, Situation, Touch

if TYPE_CHECKING:
    from clmap.mapper.execution.batches import Batches

AUTO_PATIENCE_S = 2.0
"""How long a launch waits for its analysis under `auto`, where the log or a deadline needs it."""
_PATIENCE_S = 300.0
_MAX_ANSWERS, _MAX_AWAITS = 64, 32
_TINY_S = 5e-5
"""Holding a shorter launch for its batch costs more than it could gain."""
_SAVE_EVERY_S = 60.0


class Run:
    def __init__(self, program: Program, setup: Setup, tickets: Tickets, origin_s: float) -> None:
        """`origin_s` is when it began, on the clock of `time.monotonic`."""
        self.program, self.setup, self.is_over = program, setup, False
        self._settings, self._log, platform = setup.settings, tickets.log, setup.platform
        program.chains.configure(setup.settings)
        self._briefing = brief(program, setup)
        self._decider = Decider(self._briefing)
        self._auto = self._decider.auto
        self.informer = Informer(self._auto, program.ring, origin_s)
        self.executor = executor = self._new_executor(tickets)
        self._activity, self._switcher = executor.activity, executor.switcher
        self._ticketing = executor.ticketing
        self._routes = Routes(
            setup.settings.goal,
            executor.open_route,
            self._briefing.memory.has_kernel,
            is_simulated=platform.simulated,
            is_auto=self._settings.policy == "auto",
        )
        pacer = Pacer(setup.settings, self._auto, executor, program.ring) if self._auto.deadline_s else None
        self.framing = Framing(setup, program.ring, tickets, pacer)
        self._status = StatusFile(
            program.process.pid, setup.settings, None if platform.simulated else platform.tell_keeper
        )
        self._sharer = None
        if not platform.simulated and setup.settings.policy == "auto" and not setup.settings.dry_run:
            self._sharer = Sharer(program.process.pid, platform, self._auto, self.informer)
        self._capture = None
        if folder := program.environment.get("_CLMAP_CAPTURE"):
            from clmap.mapper.execution.capture import Capture

            self._capture = Capture(folder, program.process.pid)
        self._batches: Batches | None = None
        self._faults: dict[tuple[str, str], str] = {}
        self._touches: list[Touch] = []
        self._followed: int | None = None
        self._is_stalled = False
        """Whether a wait for a launch has run out. That launch may be waiting for the program."""
        self._saved_at_s = time.monotonic()
        self._plan = setup.plan
        """Empty once the policy decides."""
        if not self._plan:
            self._start_policy()
        program.ring["wants_times"] = self._log.is_written or self.framing.is_searching
        self._ask_for_touches()

    def answer(self, talk: Talk, caller: messages.Caller, launches: list[Launch]) -> Resumable[None]:
        self._ticketing.trim()
        if caller.is_batch:
            yield from self._run_batch(talk, launches)
            return
        launch = launches[0]
        yield from self._await_analysis(launch)
        talk.orders += self.program.chains.meet(launch)
        if launch.is_paused:
            self.framing.ran_paused()
            yield from self.executor.run_unmapped(talk, launch, 0, [])
            return
        route, ranges = self._routes.find(launch)
        yield from self.framing.take_turn(talk, launch.name)
        kernel, orders = (launch.name, launch.kernel.identity), len(talk.orders)
        try:
            if kernel not in self._faults:
                yield from self._decide(talk, caller, launch, route, ranges)
        except ProtocolError:
            raise
        except Exception as error:
            self._faults[kernel] = (
                f"mapping is off for this kernel, after an internal error ({described(error)})"
            )
            warn_once(f"{launch.name}: {self._faults[kernel]}.")
            self._log.note(f"{launch.name}: {self._faults[kernel]}")
            del talk.orders[orders:]
        if kernel in self._faults and not talk.has_granted:
            yield from self._stay(talk, launch, route, ranges, self._faults[kernel])
        self._ask_for_touches()

    def catch_up(self, *, is_last: bool = False) -> None:
        """Take in what the ring has to tell."""
        self.informer.tell_of_delay()
        for entry in self.program.ring.read(is_last=is_last):
            if isinstance(entry, Stretch) or entry.kind == EntryKind.LAUNCH:
                self._launched(entry)
            elif entry.kind in (EntryKind.TOUCH, EntryKind.HOST_TOUCH):
                touch = self._touch(entry)
                if entry.kind == EntryKind.TOUCH:
                    self._touches.append(touch)
                else:
                    self.executor.host_touched(touch)
                    self.informer.tell(Used(None, [touch]))
            elif entry.kind == EntryKind.JOINED:
                self.program.chains.note_joined(entry.first, entry.second)
            elif entry.kind == EntryKind.PINNED:
                self.setup.shared.note_pinned(Thread(self.program.process.pid, entry.first))
            elif entry.kind == EntryKind.MARK:
                self.framing.marked(entry)
            else:
                self._is_stalled &= entry.kind != EntryKind.TIMED
                self.executor.absorb(entry, ())
        self._ask_for_touches()

    def tick(self) -> None:
        self.catch_up()
        self._settle_analyses()
        if self._plan and self._has_outgrown_plan():
            self._start_policy()
        self.framing.tick()
        self.executor.tick()
        self._status.show(self._activity, self._log.frames)
        if self._sharer is not None:
            self._sharer.tick(self._activity.launches)
        if time.monotonic() > self._saved_at_s + _SAVE_EVERY_S:
            for learner in self._auto.learners.values():
                learner.finish(self.informer.now_s, is_over=False)
            self.save()

    def describe_afresh(self) -> None:
        """The log has gone on in a new file."""
        self._ticketing.tickets.describe_afresh()
        self.program.ring.revoke_grants()

    def finish(self) -> None:
        """The last frame, the last of the energy and the outcome go into the log."""
        self.is_over = True
        self._status.close()
        self._settle_analyses()
        self.framing.finish()
        self.executor.tick(is_last=True)
        outcomes = [learner.finish(self.informer.now_s) for learner in self._auto.learners.values()]
        for outcome in outcomes:
            self.executor.build_for_later(outcome.builds)
        outcomes = outcomes if self._settings.policy == "auto" else []
        tied = tell_ties(self.program, self.setup, self._briefing.memory, self._routes, outcomes, self._log)
        batched = self._batches.placed if self._batches else {}
        conclude(self.program, self.setup, outcomes, tied, batched, self._activity, self._log)

    def save(self) -> None:
        self._saved_at_s = time.monotonic()
        if isinstance(self._briefing.memory, History) and not self._plan:
            self._briefing.memory.save()
        self.program.chains.save()
        if self._capture is not None:
            self._capture.flush()

    def _has_outgrown_plan(self) -> bool:
        platform = self.setup.platform
        has_company = not platform.simulated and platform.has_company
        return has_company or self.informer.now_s > self.program.next_start.longest_s

    def _start_policy(self) -> None:
        settings, platform = self._settings, self.setup.platform
        if self._plan:
            self._plan = {}
            self.program.ring.revoke_grants()
        if not platform.simulated and (settings.log is not None or settings.goal.needs_energy):
            platform.start_metering()

    def _ask(self, route: Route, situation: Situation) -> Answer:
        if self._plan and self._decider.is_free(route):
            if (answer := follow(self._plan, route, situation)) is not None:
                return answer
            self._start_policy()
        return self._decider.decide(route, situation)

    def _new_executor(self, tickets: Tickets) -> Executor:
        parts = self.program, self.setup, self._briefing, tickets, self.informer
        if (platform := self.setup.platform).simulated:
            from clmap.mapper.execution.simulated import SimulatedExecutor

            return SimulatedExecutor(platform, *parts)
        from clmap.mapper.execution.real import RealExecutor

        return RealExecutor(platform, *parts)

    def _touch(self, entry: RingEntry) -> Touch:
        access = entry.detail
        if not access & Access.GOES_ALONG:
            # The simulator prices each of the host's commands as one at home.
            follows = access & Access.FOLLOWS and not self.setup.platform.simulated
            self._followed = entry.first if follows else None
        reads, writes = not access & Access.FIRST, bool(access & Access.WRITES)
        return Touch(entry.first, entry.second, reads, writes, self._followed)

    def _launched(self, entry: RingEntry | Stretch) -> None:
        touches, self._touches = self._touches, []
        self.framing.launched(entry)
        self.executor.absorb(entry, touches)
        ticket = self._ticketing.tickets.by_number.get(
            entry.tickets[0] if isinstance(entry, Stretch) else entry.ticket
        )
        if ticket is not None and self.program.ring["wants_touches"]:
            self.informer.tell(Used(ticket.route, touches))

    def _ask_for_touches(self) -> None:
        # Before the first question there is no learner, and what the host writes then counts too.
        is_wanted = self._auto.wants_uses if self._auto.learners else self._settings.policy == "auto"
        self.program.ring["wants_touches"] = self.setup.platform.simulated or (is_wanted and not self._plan)

    def _await_analysis(self, launch: Launch) -> Resumable[None]:
        program, settings, is_simulated = self.program, self._settings, self.setup.platform.simulated
        patience_s = _PATIENCE_S
        is_observed = self._log.is_written or self._capture or "_CLMAP_CHECK" in program.environment
        if launch.is_paused or (settings.policy == "home" and not is_observed):
            patience_s = 0.0 if not is_simulated or launch.is_paused else patience_s
        elif settings.policy == "auto" and not is_simulated and not launch.is_in_batch:
            # A source that is not in the cache has no history. Only frames need the model from their start.
            is_paced = self._auto.deadline_s and self.setup.model
            is_needed = is_paced or self._log.is_written or settings.pin or settings.verify
            patience_s = AUTO_PATIENCE_S if is_needed and launch.build not in program.unanalysed else 0.0
        builds = [launch.build, *program.unanalysed]
        if any(build.is_pending for build in builds):
            program.builds.hurry(launch.build)
            if patience_s:
                yield Until(lambda: not any(build.is_pending for build in builds), patience_s)
        self._settle_analyses()
        if launch.build.is_pending:
            program.note_unanalysed(launch)

    def _settle_analyses(self) -> None:
        self.program.settle_unanalysed()
        for before, route, launch in self._routes.identified() if self._auto.learners else ():
            self.informer.tell(Identified(before, route, self.executor.standings(launch, route)))

    def _decide(
        self, talk: Talk, caller: messages.Caller, launch: Launch, route: Route, ranges: list[Range]
    ) -> Resumable[None]:
        if caller.host_ns >= 0:
            self._activity.note_host(route, caller.host_ns * 1e-9 / max(caller.host_launches, 1))
        if self._capture is not None:
            yield from self._capture.observe(talk, launch, caller)
            talk.orders.append(self.program.grant(launch, 0))
            return
        if launch.is_in_batch and (yield from self._can_hold(talk, launch, route)):
            yield from self._stay(talk, launch, route, ranges, "it cannot wait for its batch", Permit.HOLD)
            return
        awaits = 0
        for _ in range(_MAX_ANSWERS):
            may_wait = bool(caller.may_wait) and not self._is_stalled and awaits < _MAX_AWAITS
            answer = self._ask(route, self._situation(launch, route, may_wait))
            if isinstance(answer, Choice):
                if answer.revokes:
                    self.program.ring.revoke_grants()
                choice = self.framing.limited(answer, route, self._activity[route].launches)
                running = self.executor.run(
                    talk, launch, route, choice, ranges, may_wait=bool(caller.may_wait)
                )
                if unreported := (yield from running):
                    self.framing.ran_unreported(unreported)
                return
            awaits += isinstance(answer, Await)
            if not (yield from self.executor.perform(talk, launch, route, answer)):
                self._is_stalled = True
        raise RuntimeError("the policy never came to a choice")

    def _situation(self, launch: Launch, route: Route, may_wait: bool) -> Situation:
        others, own = self.executor.standings(launch, route), self._activity[route]
        kept = {device: self._switcher.kept(device) for device in (route.home, *others)}
        return Situation(
            self.informer.now_s,
            others,
            may_wait,
            can_slice(launch),
            kept,
            own.launches,
            own.time_s,
            own.host_s,
        )

    def _stay(
        self, talk: Talk, launch: Launch, route: Route, ranges: list[Range], reason: str, flags: int = 0
    ) -> Resumable[None]:
        ticket = self._ticketing.issue(
            launch, route, Choice(self._switcher.kept(route.home), "home", reason), moved=False
        )
        return self.executor.run_unmapped(talk, launch, ticket.number, ranges, flags)

    def _run_batch(self, talk: Talk, launches: Sequence[Launch]) -> Resumable[None]:
        from clmap.mapper.execution.batches import Batches

        if self._plan:
            self._start_policy()
        self._batches = self._batches or Batches(self._briefing, self._auto, self.executor)
        talk.orders += [order for launch in launches for order in self.program.chains.meet(launch)]
        return self._batches.run(talk, [(launch, self._routes.find(launch)[0]) for launch in launches])

    def _can_hold(self, talk: Talk, launch: Launch, route: Route) -> Resumable[bool]:
        settings, targets = self._settings, self.program.targets
        is_closed = (
            settings.dry_run or settings.verify or self.framing.pacer or not self._decider.is_free(route)
        )
        is_tiny = settings.policy == "auto" and (self._activity[route].last_s or _TINY_S) < _TINY_S
        if is_closed or is_tiny or self.program.obstacle(launch, exact=settings.exact):
            return False
        # A launch that is held runs on a kernel of the layer's own, even at home.
        home = Target(launch.home, 0)
        if targets.fit(launch, home) is None and not guards.device_obstacle(launch, launch.home):
            yield from targets.make_ready(talk, launch, home)
        return targets.fit(launch, home) is not None
