"""A launch on the real machine: the choice is applied, the launch is moved or timed, and it is logged."""

import time
from dataclasses import replace
from typing import Any

from clmap.core.config import HOME, Configuration
from clmap.core.errors import warn_once
from clmap.core.log import Entry
from clmap.intercept import builds, contexts, events, figures, probe, safety, tally, timing, verify
from clmap.intercept.builds import BuiltKernel
from clmap.intercept.lanes import Lane
from clmap.intercept.launch import Launch
from clmap.intercept.move import Move, kernel_time_s
from clmap.intercept.native import cl
from clmap.intercept.passage import Enqueue, Passage
from clmap.intercept.run import Awaited, Run
from clmap.intercept.targets import Target
from clmap.policy.route import Obstacle

_LATENCY_S = 1e-4
"""More than a launch takes beyond its kernel's time, unless the driver has compiled it first."""


class RealPassage(Passage):
    def __init__(self, run: Run, launch: Launch, lane: Lane) -> None:
        super().__init__(run, launch, lane)
        self.kernels: dict[str, tuple[Target, BuiltKernel]] = {}
        """For each device that has been found safe."""
        self._sample: timing.Sample | None = None
        self._moved_s: tuple[float, float] | None = None
        self._copied = tally.copied_bytes, tally.copy_s
        self._switch_s = 0.0
        for root in launch.roots:
            root.simulated = None

    def begin(self, enqueue: Enqueue) -> None:
        with tally.own_work():
            self.run.harvest()
            self.choice = self.run.mapper.decide(self.route, self)
            self._copied = tally.copied_bytes, tally.copy_s
            if self.run.settings.dry_run:
                self._stay(f"dry run: {self.choice.reason}", guard=self.choice.guard)
                return
            self.set_host()
        if self.choice.config.device != self.route.home:
            self._move(enqueue)

    def set_host(self) -> None:
        started_s = time.perf_counter()
        if self.choice.switch:
            # Clocks are not per launch: what is in flight was sent under the old setting.
            contexts.drain_all()
            self.run.recall()
        drained_s = time.perf_counter()
        self.run.mapper.switcher.apply(self.choice.config, drained_s - started_s)
        self._switch_s = time.perf_counter() - drained_s if self.choice.switch else 0.0

    def at_home(self, enqueue: Enqueue, wait_for: Any) -> Any:
        if not (self.choice.sample and self.may_wait() and self.run.has_room_for_sample()):
            return enqueue(wait_for)
        event, self._sample = timing.timed(self.launch.queue, self.launch.wait_for, enqueue)
        return event

    def end(self) -> None:
        run, route, device = self.run, self.route, self.choice.config.device
        config = run.mapper.switcher.in_force(device)
        shared = entry = self.entry(config, moved=self._moved_s is not None)
        copied_bytes = tally.copied_bytes - self._copied[0]
        before_s = tally.copy_s - self._copied[1] + self._switch_s
        if self._moved_s is not None:
            start_s, end_s = self._moved_s
            entry = Entry(
                shared.fields, figures.spanned(run.platform, config, start_s - before_s, end_s, copied_bytes)
            )
        elif self._sample is not None or copied_bytes:
            entry = Entry(
                shared.fields, figures.sampled(run.platform, config, self._sample, before_s, copied_bytes)
            )
        if self._sample is not None:
            asked = run.mapper.switcher.kept(device)
            run.awaited.append(
                Awaited(self._sample, route, asked, self.launch.items, device not in route.visited)
            )
            route.awaited += 1
        route.visited.add(device)
        run.journal.record(entry, self.started_s if self._moved_s is None else self._moved_s[0] - before_s)
        self.lane.entry, self.lane.config = shared, config
        run.grant(self.lane, self.choice.holds, away=device != route.home, place=HOME)

    def await_sample(self) -> None:
        oldest = next((awaited for awaited in self.run.awaited if awaited.route is self.route), None)
        if oldest is not None:
            with tally.waiting():
                oldest.sample.wait()
            self.run.harvest()

    def obstacle(self, device: str) -> Obstacle | None:
        if device in self.kernels:
            return None
        run = self.run
        obstacle = safety.kernel_obstacle(
            self.launch, device, run.targets.devices[device], run.settings.exact
        )
        if obstacle is not None or run.settings.dry_run:
            return obstacle
        try:
            target = run.targets.target(self.launch.queue.home, device)
            target.site.queue(target.device)
        except cl.Error as error:
            return Obstacle(f"{device} cannot be opened: {error}", lasting=True)
        found = safety.target_kernel(self.launch, target)
        if isinstance(found, Obstacle):
            return found
        self.kernels[device] = target, found
        return None

    def prepare(self, device: str) -> bool:
        run, program = self.run, self.launch.binding.program
        handle = run.targets.devices[device]
        if device in self.route.visited or program is None or run.settings.dry_run:
            return True
        # An obstacle needs no build to be found, and a shared context has the program already.
        if safety.kernel_obstacle(self.launch, device, handle, run.settings.exact):
            return True
        return run.targets.shares_home(self.launch.queue.home, handle) or builds.is_quick(
            program, device, handle
        )

    def can_probe(self, device: str) -> bool:
        # In the program's own context there are no scratch copies.
        return self.route.places[device] != HOME and probe.first_part(self.launch) is not None

    def probe(self, device: str) -> float | None:
        target, kernel = self.kernels[device]
        try:
            return probe.probe(self.launch, Move(self.launch, target, kernel))
        except cl.Error as error:
            self._bar(device, f"the launch failed on {device}: {error}")
            return None

    def _move(self, enqueue: Enqueue) -> None:
        launch, device = self.launch, self.choice.config.device
        move = Move(launch, *self.kernels[device])
        try:
            if self.run.settings.verify and not move.kernel.verified:
                self._verify(move, enqueue)
                return
            event = events.new_event(launch.queue_wrapper)
            move.prepare(launch)
            move.bind(launch.values)
            start_s = time.perf_counter()
            ran = move.start(launch.offset)
            launch.event = event
            try:
                move.finish(ran)
            except cl.Error:
                launch.event = None
                raise
            finally:
                event.end(ran, time.perf_counter_ns())
        except cl.Error as error:
            if launch.event is not None:
                raise
            self._bar(device, f"the launch failed on {device}: {error}")
            self._stay(self.route.barred[device], guard=self.route.barred[device])
            return
        self._moved_s = start_s, time.perf_counter()
        self._observe(device, ran, *self._moved_s)
        self.move = move if move.target.site.name != HOME else None

    def _observe(self, device: str, ran: Any, start_s: float, end_s: float) -> None:
        cold = device not in self.route.visited
        if cold:
            # The driver's own time leaves out most of its compiling.
            compiling_s = max(0.0, end_s - start_s - (kernel_time_s(ran) or end_s - start_s) - _LATENCY_S)
            tally.own_s += compiling_s
            start_s += compiling_s
        if self.choice.sample or cold:
            config = self.run.mapper.switcher.kept(device)
            self.run.observe(self.route, config, (start_s, end_s), self.launch.items, cold)

    def _verify(self, move: Move, enqueue: Enqueue) -> None:
        start_s = time.perf_counter()
        ran, difference = verify.run_on_both(self.launch, move, lambda: enqueue(self.launch.wait_for))
        move.kernel.verified = True
        if difference is None:
            self._moved_s = start_s, start_s + (kernel_time_s(ran) or time.perf_counter() - start_s)
            self.run.journal.note(f"verify: {self.route.name} gives the same results on {move.target.id}")
            return
        message = f"verify: {self.route.name} stays home, because {difference}"
        warn_once(message)
        self.run.journal.note(message)
        move.kernel.refusal = f"verify: the results differ on {move.target.id}"
        self._stay(move.kernel.refusal, guard=message)

    def _bar(self, device: str, reason: str) -> None:
        self.route.bar(device, reason)
        for root in self.launch.roots:
            # If memory ran out, the launch at home may need it.
            if HOME in root.valid:
                root.drop_shadows()

    def _stay(self, reason: str, guard: str | None) -> None:
        choice = self.choice
        config: Configuration = self.run.mapper.switcher.kept(self.route.home)
        self.choice = replace(
            choice, config=config, wanted=choice.wanted or choice.config, reason=reason, guard=guard
        )
