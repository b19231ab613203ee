"""Launches on the real machine: the choice is applied, and the layer gets its grant."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from clmap.core.config import HOME, Configuration
from clmap.core.errors import warn_once
from clmap.hardware.protocol import RealPlatform
from clmap.layer import messages
from clmap.mapper.channel.ring import RingEntry, Stretch
from clmap.mapper.channel.talk import Resumable, Talk, Until
from clmap.mapper.execution.devices import OtherDevices, differing, place_of
from clmap.mapper.execution.executor import Executor, Placed
from clmap.mapper.execution.granting import Granting
from clmap.mapper.execution.host_settings import HostSettings
from clmap.mapper.execution.measuring import Extra, Measurer, Wave
from clmap.mapper.execution.run_energy import RunEnergy
from clmap.mapper.log.decision_log import Line
from clmap.mapper.log.tickets import Ticket
from clmap.mapper.program.launches import Launch, Range
from clmap.mapper.rehearsal.checking import Checker
from clmap.policy.answers import RETRY_AFTER, Await, BuildAhead, Choice, MakeReady, Rehearsal, Slice
from clmap.policy.events import Sliced
from clmap.policy.questions import Route, Standing, Touch

CANNOT_WAIT = "a user event or a kernel waits for the program, so the cluster and clock stay"
_COPIES_KEPT_S = 1.0
"""After the last launch on another device, under `auto`."""


class RealExecutor(Executor):
    def __init__(self, platform: RealPlatform, *parts: Any) -> None:
        super().__init__(*parts)
        program, setup, log, informer = self._program, self._setup, self._log, self.informer
        self._platform = platform
        self.devices = OtherDevices(
            program, setup.settings, informer, [d.id for d in platform.topology.devices]
        )
        self.host = HostSettings(program.process, setup.shared, platform, self.switcher, log, informer)
        self._rehearsals = self.devices.rehearsals
        self._granting = Granting(program, setup, is_logged=log.is_written)
        self._measurer = Measurer(platform, self.ticketing.tickets, self.activity, informer, self.devices.bar)
        report = program.environment.get("_CLMAP_CHECK")
        self._checker = Checker(self._rehearsals, report) if report else None
        self._left_home_s = math.inf
        """When a launch last used another device, unless the copies have been freed since."""
        informer.read_meter = lambda start_s, end_s: platform.metered_watts(start_s, end_s, under_load=True)
        is_priced = log.is_written and platform.can_price_energy
        self._energy = RunEnergy(platform, self.switcher, log, self.activity) if is_priced else None

    @property
    def is_timing(self) -> bool:
        return any(timing.ticket for timing in self._measurer.awaited.values())

    def open_route(self, launch: Launch) -> tuple[str, dict[str, str]]:
        if launch.goal and launch.goal.needs_energy:
            self._platform.start_metering()
        places = {name: place_of(self.devices.target(launch, name).site) for name in self._setup.device_ids}
        return launch.home.id, places | {launch.home.id: HOME}

    def standings(self, launch: Launch, route: Route) -> dict[str, Standing]:
        self.devices.poll()
        # One moved launch is enough to change a chaotic chain's results, so the first must know of the rest.
        is_lone = (
            route.key and not self.activity[route].launches and self._memory.kernel(route.key).launches == 1
        )
        return self.devices.standings(launch, route, repeats=not is_lone)

    def perform(
        self, talk: Talk, launch: Launch, route: Route, answer: MakeReady | Slice | Await
    ) -> Resumable[bool]:
        if isinstance(answer, MakeReady):
            yield from self.devices.prepare(talk, launch, answer.device)
            self.host.look_for_workers()
        elif isinstance(answer, Slice):
            yield from self.devices.slice(talk, launch, route, answer, self.host.cpus)
        else:
            ended = self._measurer.ended
            yield from talk.errand(messages.Assist(round(1000 * answer.patience_s)))
            started_s = time.monotonic()
            has_ended = yield Until(lambda: self._measurer.ended > ended, answer.patience_s, answer.backlog_s)
            # The device was busy meanwhile, so the program has lost nothing.
            self.informer.overlapped_s += time.monotonic() - started_s
            return bool(has_ended)
        return True

    def run(
        self, talk: Talk, launch: Launch, route: Route, choice: Choice, ranges: list[Range], *, may_wait: bool
    ) -> Resumable[Ticket | None]:
        if self._checker is not None and self._checker.wants(route):
            yield from self._check(self._checker, talk, launch, route, choice)
            return None
        switch_s: float | None = 0.0
        if self._settings.dry_run:
            choice = self._at_home(choice, route, f"dry run: {choice.reason}", choice.guard, choice.repeats)
        else:
            for device in choice.build_ahead:
                self.devices.build_ahead(route, device)
            switch_s = yield from self.host.apply(talk, choice.config, may_wait=may_wait)
        if switch_s is None:
            reason, repeats = (
                choice.guard or CANNOT_WAIT,
                min(choice.repeats, RETRY_AFTER * (choice.chooser != "fixed")),
            )
            config, wanted = self.switcher.kept(choice.config.device), choice.wanted or choice.config
            choice = replace(
                choice, config=config, wanted=wanted, reason=reason, guard=reason, repeats=repeats
            )
        if choice.rehearsal:
            self._begin(choice.rehearsal)

        device = choice.config.device
        if device != route.home and self.devices.needs_comparing(launch, device):
            return (yield from self._run_compared(talk, launch, route, choice))
        if device != route.home and (
            obstacle := (yield from self.devices.prove(talk, launch, route, device))
        ):
            choice = self._at_home(choice, route, obstacle.reason, obstacle.reason)
        self._shed_if_unused(talk, route, choice)
        ticket = self.ticketing.issue(launch, route, choice, moved=choice.config.device != route.home)
        order = self._grant(launch, route, choice, ticket, ranges)
        if switch_s and order.timed_first:
            ticket.once = Extra(switch_s)
        yield from self._give(talk, launch, route, order)
        return None

    def switch(self, talk: Talk, config: Configuration) -> Resumable[bool]:
        return self._settings.dry_run or (yield from self.host.apply(talk, config, may_wait=True)) is not None

    def set_clocks(self, config: Configuration) -> bool:
        return self.host.set_clocks(config)

    def survey(self, talk: Talk, launch: Launch, route: Route, untimed: set[str]) -> Resumable[set[str]]:
        return self.devices.survey(talk, launch, route, untimed, self.activity[route].last_s)

    def stale_bytes(self, launch: Launch, place: str) -> dict[int, int]:
        sites = [site for site in range(messages.MAX_SITES) if place_of(site) == place]
        stale = (
            b for b in launch.memories.values() if b.valid and not any(b.valid >> site & 1 for site in sites)
        )
        return {binding.root: binding.root_size for binding in stale}

    def run_together(self, talk: Talk, wave: Sequence[Placed], host: Configuration) -> Resumable[None]:
        together, switch_s = Wave(len(wave)), (yield from self.host.apply(talk, host, may_wait=True))
        for launch, route, choice, scheduler, number in wave:
            is_moved = choice.config.device != route.home
            shared = self.ticketing.issue(launch, route, choice, moved=is_moved, scheduler=scheduler)
            ticket = self.ticketing.tickets.single(shared, Extra(switch_s or 0.0, together, number))
            order = self._grant(launch, route, replace(choice, repeats=0, timed_first=1), ticket, [])
            # A buffer that is lent is at one place only, so launches that share it could not overlap.
            talk.orders.append(order._replace(lend_bytes=0))
            switch_s = 0.0

    def absorb(self, entry: RingEntry | Stretch, touches: Sequence[Touch]) -> None:
        if isinstance(entry, RingEntry) and entry.kind == messages.EntryKind.FAILED:
            self.devices.note_failure()
        self._measurer.absorb(entry)

    def build_for_later(self, builds: Sequence[BuildAhead]) -> None:
        for route, device in builds:
            self.devices.build_ahead(route, device, warms=False)

    def tick(self, *, is_last: bool = False) -> None:
        if self._energy is not None:
            self._energy.tick(is_last=is_last)
        self.host.watch(self.activity.busy_until_s(is_timing=self.is_timing))
        self.devices.poll()
        if is_last:
            self._rehearsals.end()
            self.host.is_over = True

    def _begin(self, rehearsal: Rehearsal) -> None:
        device = self._program.devices.by_id[rehearsal.device]
        self._rehearsals.begin(
            device, rehearsal.includes, rehearsal.launches, rehearsal.limit_s, self.host.cpus
        )
        self._log.note(
            f"rehearsing {', '.join(sorted({route.name for route in rehearsal.routes}))} on {device.id}"
        )
        self._program.ring.revoke_grants()

    def _give(
        self, talk: Talk, launch: Launch, route: Route | None, order: messages.Grant
    ) -> Resumable[None]:
        """While a chain is recorded, every launch asks."""
        if self._rehearsals.is_recording:
            yield from self._rehearsals.record(talk, launch, route, order._replace(launches=0))
        else:
            talk.orders.append(order)

    def _grant(
        self, launch: Launch, route: Route, choice: Choice, ticket: Ticket, ranges: list[Range]
    ) -> messages.Grant:
        device = choice.config.device
        target = None if device == route.home else self.devices.target(launch, device)
        return self._granting.grant(launch, choice, self.activity[route], ticket.number, ranges, target)

    def _shed_if_unused(self, talk: Talk, route: Route, choice: Choice) -> None:
        """Have the layer free its copies on other devices, once nothing is likely to run there."""
        now_s = time.monotonic()
        if choice.config.device != route.home:
            self._left_home_s = now_s
        elif self._left_home_s < math.inf:
            self._left_home_s = max(self._left_home_s, self._measurer.moved_s)
        is_idle = self._settings.policy == "auto" and now_s - self._left_home_s > _COPIES_KEPT_S
        if is_idle or self._measurer.take_failure():
            talk.orders.append(messages.Shed())
            self._left_home_s = math.inf

    def _run_compared(self, talk: Talk, launch: Launch, route: Route, choice: Choice) -> Resumable[Ticket]:
        """The launch runs at home, where the ring does not report it, and on copies where it was to run."""
        device, figures = choice.config.device, {}
        there, unreported = self._program.devices.by_id[device], self._program.grant(launch, 0)
        (found,) = yield from self._rehearsals.compare(talk, launch, [there], unreported)
        self.informer.tell(Sliced(route, device, found.time_s))
        if found.difference:
            self._log.note(message := f"verify: {launch.name} stays home, because {found.difference}")
            if self._settings.verify:
                warn_once(message)
        elif not found.obstacle:
            self._log.note(f"verify: {launch.name} gives the same results on {device}")
        if found.obstacle:
            self.devices.bar(route, device, found.obstacle)
        if found.difference or found.obstacle:
            reason = (found.obstacle or differing(device, str(found.difference))).reason
            choice = self._at_home(choice, route, reason, found.difference or reason)
        ticket = self.ticketing.issue(launch, route, choice, moved=choice.config.device != route.home)
        if choice.config.device != route.home and found.time_s is not None:
            figures = self._measurer.figures(ticket.config, found.end_s, found.time_s)
        self.activity.note(ticket, 1)
        self._log.add_launches([Line({**ticket.line.fields, **figures})], [time.monotonic_ns()])
        return ticket

    def _check(
        self, checker: Checker, talk: Talk, launch: Launch, route: Route, choice: Choice
    ) -> Resumable[None]:
        devices = []
        for device in sorted(route.places.keys() - {route.home}):
            if not self.devices.obstacle(launch, device):
                yield from self.devices.prepare(talk, launch, device)
            devices.append((self._program.devices.by_id[device], self.devices.obstacle(launch, device)))
        ticket = self.ticketing.issue(launch, route, choice, moved=False)
        order = self._grant(launch, route, replace(choice, repeats=0), ticket, [])
        yield from checker.check(talk, launch, route, devices, order)

    def _at_home(
        self, choice: Choice, route: Route, reason: str, guard: str | None, repeats: int = 0
    ) -> Choice:
        config, wanted = self.switcher.kept(route.home), choice.wanted or choice.config
        return replace(choice, config=config, wanted=wanted, reason=reason, guard=guard, repeats=repeats)
