"""Launches on a simulated platform: they run at home, and the chosen configuration is only priced."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from clmap.analysis.work.estimate import estimate_work
from clmap.analysis.work.totals import Work
from clmap.core.config import HOME, Configuration
from clmap.core.cost import Source
from clmap.hardware.protocol import ModelledPlatform
from clmap.mapper.channel.ring import RingEntry, Stretch
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.execution.executor import Executor, Placed
from clmap.mapper.log.decision_log import Line
from clmap.mapper.log.tickets import Ticket
from clmap.mapper.program.launches import Launch, Range
from clmap.policy.answers import Choice
from clmap.policy.events import Launched
from clmap.policy.questions import Readiness, Route, Standing, Touch

_MAX_BUFFERS = 8192
_AT_HOME = frozenset([HOME])


class _Share(NamedTuple):
    """A launch of a batch, which has been priced with the others."""

    line: Line
    ahead_s: float


class SimulatedExecutor(Executor):
    def __init__(self, platform: ModelledPlatform, *parts: Any) -> None:
        super().__init__(*parts)
        self._platform, self._caps = platform, self._setup.simulated_caps
        self._places: dict[int, frozenset[str]] = {}
        """Where each buffer would be current on the board."""
        self._baseline = platform.topology.default()
        # Both are charged to the next launch.
        self._switch_s, self._copied_bytes = 0.0, 0
        self._work = lru_cache(maxsize=1024)(self._estimate)
        self._price = lru_cache(maxsize=4096)(self._simulate)
        self._line = lru_cache(maxsize=4096)(self._priced_line)

    def open_route(self, launch: Launch) -> tuple[str, dict[str, str]]:
        # Devices of one kind belong to one driver, and so share their buffers.
        topology = self._platform.topology
        kind = topology.device(self._baseline.device).kind
        return self._baseline.device, {d.id: HOME if d.kind == kind else d.kind for d in topology.devices}

    def standings(self, launch: Launch, route: Route) -> dict[str, Standing]:
        standing = Standing(Readiness.READY)
        if obstacle := self._program.obstacle(launch, exact=self._settings.exact):
            standing = Standing(Readiness.BARRED if obstacle.lasting else Readiness.HINDERED, obstacle.reason)
        return {device: standing for device in route.places if device != route.home}

    def run(
        self, talk: Talk, launch: Launch, route: Route, choice: Choice, ranges: list[Range], *, may_wait: bool
    ) -> Resumable[Ticket | None]:
        choice = self._capped(route, choice)
        self._switch_s += self._switch(choice.config)
        if choice.config.device != route.home:
            self._program.chains.note_simulated_move(launch)
        ticket = self.ticketing.issue(launch, route, choice, moved=False)
        talk.orders.append(self._program.grant(launch, ticket.number, ranges, choice.repeats))
        yield from ()
        return None

    def switch(self, talk: Talk, config: Configuration) -> Resumable[bool]:
        yield from ()
        self._switch_s += self._switch(config)
        return True

    def survey(self, talk: Talk, launch: Launch, route: Route, untimed: set[str]) -> Resumable[set[str]]:
        yield from ()
        return {route.home} | {
            d for d, found in self.standings(launch, route).items() if found.stage is Readiness.READY
        }

    def stale_bytes(self, launch: Launch, place: str) -> dict[int, int]:
        stale = (t for t in _touches(launch) if t.reads and place not in self._places.get(t.buffer, _AT_HOME))
        return {touch.buffer: touch.size_bytes for touch in stale}

    def run_together(self, talk: Talk, wave: Sequence[Placed], host: Configuration) -> Resumable[None]:
        """Each launch is logged with its share of the makespan, so that the log's times still add up."""
        priced = []
        host_free_s, free_s = 0.0, dict.fromkeys((placed.choice.config.device for placed in wave), 0.0)
        for launch, route, wanted, scheduler, number in wave:
            choice, device = self._capped(route, wanted), wanted.config.device
            self._switch_s += self._switch(choice.config)
            self._use_at(route.places[device], _touches(launch))
            figures = self._price(route, choice.config, *self._take_charges())
            # There is one host, so its part of the launches does not overlap.
            start_s = max(host_free_s, free_s[device])
            host_free_s = start_s + figures["time_s"] - figures["kernel_time_s"]
            free_s[device] = start_s + figures["time_s"]
            ticket = self.ticketing.issue(launch, route, choice, moved=False, scheduler=scheduler)
            priced.append(
                (launch, ticket, start_s, {**figures, "own_time_s": figures["time_s"], "round": number})
            )
        share, logged_s = max(free_s.values()) / sum(figures["time_s"] for *_, figures in priced), 0.0
        for launch, ticket, start_s, figures in priced:
            figures["time_s"] *= share
            single = self.ticketing.tickets.single(
                ticket, _Share(Line({**ticket.line.fields, **figures}), logged_s - start_s)
            )
            talk.orders.append(self._program.grant(launch, single.number))
            logged_s += figures["time_s"]
        yield from ()

    def absorb(self, entry: RingEntry | Stretch, touches: Sequence[Touch]) -> None:
        lines: list[Line] = []
        for number in entry.tickets if isinstance(entry, Stretch) else [entry.ticket]:
            if (ticket := self.ticketing.tickets.by_number.get(number)) is None:
                continue
            self.activity.note(ticket, 1)
            self.informer.tell(Launched(ticket.route, ticket.config))
            if ticket.once is not None:
                self._log.add_simulated(lines)
                self._log.add_simulated([ticket.once.line], ticket.once.ahead_s)
                lines = []
            else:
                self._use_at(ticket.route.places[ticket.config.device], touches)
                lines.append(self._line(ticket, *self._take_charges()))
            touches = ()
        self._log.add_simulated(lines)

    def host_touched(self, touch: Touch) -> None:
        self._use_at(HOME, [touch])

    def _capped(self, route: Route, choice: Choice) -> Choice:
        return self._caps.limited(route, choice) if self._caps else choice

    def _switch(self, config: Configuration) -> float:
        switch_s = self.switcher.cost_s(config)
        self.switcher.apply(config)
        if switch_s:
            self._program.ring.revoke_grants()
        return switch_s

    def _use_at(self, place: str, touches: Sequence[Touch]) -> None:
        for buffer, size_bytes, reads, writes, _ in touches:
            places = self._places.pop(buffer, _AT_HOME)
            self._copied_bytes += size_bytes * (reads and place not in places)
            self._places[buffer] = frozenset([place]) if writes or not reads else places | {place}
        while len(self._places) > _MAX_BUFFERS:
            del self._places[next(iter(self._places))]

    def _take_charges(self) -> tuple[int, float]:
        charges, self._copied_bytes, self._switch_s = (self._copied_bytes, self._switch_s), 0, 0.0
        return charges

    def _priced_line(self, ticket: Ticket, copy_bytes: int, switch_s: float) -> Line:
        if ticket.route.summary is None:
            return ticket.line
        return Line({**ticket.line.fields, **self._price(ticket.route, ticket.config, copy_bytes, switch_s)})

    def _estimate(self, route: Route) -> Work:
        assert route.summary is not None
        return estimate_work(route.summary, route.shape)

    def _simulate(
        self, route: Route, config: Configuration, copy_bytes: int, switch_s: float
    ) -> dict[str, Any]:
        work, simulate = self._work(route), self._platform.simulate
        cost = simulate(
            work, config, host_s=self._platform.launch_host_s, copy_bytes=copy_bytes, switch_s=switch_s
        )
        plain = simulate(work, self._baseline, host_s=self._platform.launch_host_s)
        return {
            "time_s": cost.time_s,
            "kernel_time_s": cost.kernel_time_s,
            "energy_j": cost.energy_j,
            "source": Source.SIMULATED.value,
            "simulated_copy_bytes": copy_bytes,
            "baseline": str(self._baseline),
            "baseline_time_s": plain.time_s,
            "baseline_energy_j": plain.energy_j,
        }


def _touches(launch: Launch) -> list[Touch]:
    written = {binding.root for position, binding in launch.memories.items() if launch.writes(position)}
    roots = {binding.root: binding for binding in launch.memories.values()}
    return [
        Touch(root, binding.root_size, bool(binding.valid), root in written)
        for root, binding in roots.items()
    ]
