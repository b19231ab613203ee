"""From the ring's entries to measured times and energies, for the policies and for the log."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.timekeeper import LaunchTimes, Timekeeper
from clmap.hardware.protocol import RealPlatform
from clmap.layer.messages import EntryKind, Hindrance
from clmap.mapper.channel.ring import RingEntry, Stretch
from clmap.mapper.execution.activity import Activity
from clmap.mapper.execution.informing import Informer
from clmap.mapper.log.decision_log import Fields, LateLine, Line
from clmap.mapper.log.tickets import Ticket, Tickets
from clmap.mapper.program import guards
from clmap.mapper.program.guards import Obstacle
from clmap.mapper.program.workers import all_done
from clmap.policy.events import Copied, Launched, Timed
from clmap.policy.questions import Route

_MAX_AWAITED = 20_000


@dataclass(slots=True)
class TimedLaunch:
    """A timed launch. Its entries come from several threads, in any order."""

    ticket: Ticket | None = None
    is_cold: bool = False
    is_shared: bool = False
    is_over: bool = False
    end_s: float = 0.0
    span: LaunchTimes = field(default_factory=LaunchTimes)
    time_s: float | None = None
    """None for good where no clock gave a time that can be believed."""
    before_s: float = 0.0
    """Spent on its copies, and on a switch."""
    unheard_bytes: int = 0
    """Of copies whose times are still to come."""
    is_settled: bool = False


@dataclass(slots=True)
class Wave:
    """Launches of a batch that run side by side. No meter can tell them apart, so each gets a share."""

    size: int
    timings: list[TimedLaunch] = field(default_factory=list)


@dataclass(slots=True)
class Extra:
    """What one launch has of its own."""

    switch_s: float = 0.0
    wave: Wave | None = None
    round: int = 0


class Measurer:
    def __init__(
        self,
        platform: RealPlatform,
        tickets: Tickets,
        activity: Activity,
        informer: Informer,
        bar: Callable[[Route, str, Obstacle], None],
    ) -> None:
        """`bar` is told of each launch that the layer could not move."""
        self.awaited: dict[int, TimedLaunch] = {}
        self.ended = 0
        """How many timed launches have."""
        self.moved_s = 0.0
        """When a launch on another device was last heard of."""
        self._platform, self._tickets, self._log = platform, tickets, tickets.log
        self._activity, self._informer, self._bar = activity, informer, bar
        self._timekeeper = Timekeeper(self._log.note)
        self._has_failed = False

    def take_failure(self) -> bool:
        """Whether a move has failed for good since this was last asked."""
        has_failed, self._has_failed = self._has_failed, False
        return has_failed

    def absorb(self, entry: RingEntry | Stretch) -> None:
        if isinstance(entry, Stretch):
            self._stretch(entry)
        elif entry.kind == EntryKind.LAUNCH:
            self._launch(entry)
        elif entry.kind == EntryKind.TIMED:
            timing = self._timing(entry.timing)
            timing.is_over, timing.end_s = True, entry.first * 1e-9
            timing.span.end(timing.end_s, entry.second * 1e-9, entry.items * 1e-9, bool(entry.detail))
            self._settle(entry.timing)
        elif entry.kind == EntryKind.COPIED:
            if entry.second > 0:
                self._informer.tell(Copied(entry.first, entry.second * 1e-9))
            if entry.timing:
                timing = self._timing(entry.timing)
                timing.before_s += max(entry.second, 0) * 1e-9
                timing.unheard_bytes -= entry.first
                self._settle(entry.timing)

    def figures(self, config: Configuration, end_s: float, time_s: float) -> dict[str, Any]:
        energy_j, source = self._platform.energy(config, end_s - time_s, end_s) or (None, Source.MEASURED)
        return {"time_s": time_s, "energy_j": energy_j, "source": source.value}

    def _count(self, ticket: Ticket, launches: int, timing: int = 0, items: float = 0.0) -> None:
        self._activity.note(ticket, launches)
        self._informer.tell(Launched(ticket.route, ticket.config, launches, timing, items))
        if ticket.config.device != ticket.route.home:
            self.moved_s = time.monotonic()

    def _stretch(self, stretch: Stretch) -> None:
        tickets = stretch.tickets
        self._timekeeper.enqueued(None)
        is_uniform = tickets[0] == tickets[-1] and tickets.count(tickets[0]) == len(tickets)
        for number, launches in [(tickets[0], len(tickets))] if is_uniform else Counter(tickets).items():
            if ticket := self._tickets.by_number.get(number):
                self._count(ticket, launches)
        self._log.add_stretch(stretch, self._tickets.lines)

    def _launch(self, entry: RingEntry) -> None:
        if (ticket := self._tickets.by_number.get(entry.ticket)) is None:
            return
        if entry.detail:
            ticket = self._stayed_home(ticket, entry)
        is_cold = ticket.config.device not in self._activity[ticket.route].devices
        self._count(ticket, 1, entry.timing, entry.items)
        copied_bytes = 0 if entry.detail == Hindrance.FAILED else entry.second
        fields = {**ticket.line.fields, "bytes_moved": copied_bytes} if copied_bytes else ticket.line.fields
        if not entry.timing:
            self._timekeeper.enqueued(None)
            self._log.add_launches([Line(fields) if copied_bytes else ticket.line], [entry.first])
            return
        timing, extra = self._timing(entry.timing), ticket.once or Extra()
        timing.ticket = ticket
        self._timekeeper.enqueued(timing.span, entry.first * 1e-9)
        # Launches that run side by side compete for memory and for cores, so their times are only bounds.
        timing.is_cold, timing.is_shared = is_cold, extra.wave is not None
        timing.unheard_bytes += copied_bytes
        timing.before_s += extra.switch_s
        extra.switch_s = 0.0
        if extra.wave is None:
            self._log.add_late(LateLine(fields, entry.first, partial(self._own_figures, timing)))
        else:
            extra.wave.timings.append(timing)
            figures = partial(self._shared_figures, timing, extra.wave)
            self._log.add_late(
                LateLine({**fields, "round": extra.round, "own_time_s": None}, entry.first, figures)
            )
        self._settle(entry.timing)

    def _stayed_home(self, ticket: Ticket, entry: RingEntry) -> Ticket:
        """The layer has not moved a launch that its grant covered."""
        route, device = ticket.route, ticket.config.device
        reason, lasting = obstacle = guards.hindered(entry.detail, device, entry.second)
        if lasting and device != route.home:
            self._bar(route, device, obstacle)
            self._has_failed = True
        config = replace(ticket.config, device=route.home, device_mhz=None)
        fields = {
            **ticket.line.fields,
            "config": str(config),
            "device": route.home,
            "moved": False,
            "reason": reason,
        }
        if device != route.home:
            fields.setdefault("wanted", str(ticket.config))
        return Ticket(ticket.number, route, config, Line(fields), ticket.once)

    def _timing(self, number: int) -> TimedLaunch:
        if number not in self.awaited:
            # A launch that the driver refused leaves a timing behind, and so does one that never ends.
            if len(self.awaited) >= _MAX_AWAITED:
                self._end(next(iter(self.awaited)))
            self.awaited[number] = TimedLaunch()
        return self.awaited[number]

    def _settle(self, number: int) -> None:
        timing = self.awaited[number]
        if timing.ticket is None or not timing.is_over or timing.unheard_bytes > 0:
            return
        self._end(number)
        timing.time_s = self._timekeeper.time_s(timing.span, timing.ticket.config.device, timing.ticket.route)
        if timing.time_s is not None:
            self._activity.note_time(
                timing.ticket.route, timing.time_s, is_cold=timing.is_cold or timing.is_shared
            )
        end_s = timing.end_s - self._informer.origin_s if timing.end_s else self._informer.now_s
        self._informer.tell(Timed(number, end_s, timing.time_s, timing.is_shared, not all_done()))

    def _end(self, number: int) -> None:
        self.awaited.pop(number).is_settled = True
        self.ended += 1

    def _own_figures(self, timing: TimedLaunch) -> Fields | None:
        if not timing.is_settled or timing.time_s is None or timing.ticket is None:
            return {} if timing.is_settled else None
        return self.figures(timing.ticket.config, timing.end_s, timing.time_s + timing.before_s)

    def _shared_figures(self, timing: TimedLaunch, wave: Wave) -> Fields | None:
        if len(wave.timings) < wave.size or not all(other.is_settled for other in reversed(wave.timings)):
            return None
        spans = [(other.end_s, other.time_s + other.before_s) for other in wave.timings if other.time_s]
        if timing.time_s is None or timing.ticket is None:
            return {}
        end_s, start_s = max(end_s for end_s, _ in spans), min(end_s - time_s for end_s, time_s in spans)
        share = (timing.time_s + timing.before_s) / sum(time_s for _, time_s in spans)
        figures = self.figures(timing.ticket.config, end_s, end_s - start_s)
        figures.update(time_s=figures["time_s"] * share, own_time_s=timing.time_s)
        if figures["energy_j"] is not None and share < 1:
            figures.update(energy_j=figures["energy_j"] * share, source=Source.ESTIMATED.value)
        return figures
