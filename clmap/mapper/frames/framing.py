"""Ties a run's frames to the ring, the log and, under a deadline for energy, the pacer."""

import math
import time
from dataclasses import replace
from typing import Any

from clmap.core.errors import warn_once
from clmap.mapper.channel.ring import Ring, RingEntry, Stretch
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.execution.setup import Setup
from clmap.mapper.frames.cutting import Frame, Frames, Moment
from clmap.mapper.frames.pacing import Pacer
from clmap.mapper.log.tickets import Ticket, Tickets
from clmap.policy.answers import Choice
from clmap.policy.questions import Route

_NO_FRAME = "no frame was found, as no launches repeated with a wait after them. See the setting `frame`."
_AFTER_TURN_S = 0.004
"""By then the launch that asked has had its answer, and the frame is under way."""
_LAPSE_S, _LAPSE_DEADLINES = 5.0, 50
"""Launches that go on for both of these with no new frame get the machine's own settings."""


class Framing:
    def __init__(self, setup: Setup, ring: Ring, tickets: Tickets, pacer: Pacer | None) -> None:
        self.pacer, self._ring, self._tickets, self._log = pacer, ring, tickets, tickets.log
        self._settings = settings = setup.settings
        self._platform, self._is_simulated = setup.platform, setup.platform.simulated
        self._frames = Frames(settings.frame, settings.deadline, self._begun, self._ended)
        self._waited_s = self._ring["waited_ns"] * 1e-9
        self._has_launched = self._is_asking = self._has_warned = False
        self._frameless_since_s: float | None = None
        """When the first launch since the start of the latest frame was made."""
        self.is_searching = bool(settings.deadline or settings.frame)
        """Whether frames are wanted of a program that does not mark them."""
        self.due_s = math.inf
        """When `tick` is next wanted, on the clock of `time.monotonic`."""
        self._ring["wants_marks"] = self.is_searching
        self._ring["wants_turn"] = self.pacer is not None

    def launched(self, entry: RingEntry | Stretch) -> None:
        """Call this before the executor has taken the launches in."""
        is_framed = self.is_searching or self._frames.open is not None
        if not is_framed and self.pacer is None:
            return
        by_number = self._tickets.by_number
        numbers, times_ns = (
            (entry.tickets, entry.times_ns) if isinstance(entry, Stretch) else ([entry.ticket], [entry.first])
        )
        if is_framed:
            self._has_launched = True
            known = [at for at, number in enumerate(numbers) if number in by_number]
            self._frames.launched(
                [by_number[numbers[at]] for at in known], lambda at: self._moment(times_ns[known[at]])
            )
        if self.pacer is not None:
            if self._frames.open is None:
                self.pacer.rests.note_launch(is_seen=True)
            self._watch_for_lapse(self.pacer, times_ns[-1] * 1e-9)

    def ran_paused(self) -> None:
        if self.pacer is not None:
            self.pacer.rests.note_launch(is_seen=False)

    def ran_unreported(self, ticket: Ticket) -> None:
        """A launch that was verified is not in the ring."""
        self._frames.launched([ticket], lambda at: self._moment(time.monotonic_ns()))

    def marked(self, entry: RingEntry) -> None:
        frames, self._waited_s = self._frames, entry.second * 1e-9
        frames.mark(entry.detail, self._moment(entry.first))
        if frames.is_marked:
            self._ring["wants_marks"] = self.is_searching = False

    def tick(self) -> None:
        """After the ring has been read. Has the next frame ask before it starts, if the pacer wants that."""
        if (pacer := self.pacer) is None:
            return
        running = self._frames.open
        if running is not None and self._frames.seems_over and not self._is_simulated:
            pacer.ended(running)
            running = None
        self.due_s = pacer.look(running, may_be_over=self._frames.may_be_over)
        if pacer.wants_turn and not self._is_asking and not self._frames.is_marked:
            self._ring.revoke_grants()
        self._ring["wants_turn"] = self._is_asking = pacer.wants_turn

    def take_turn(self, talk: Talk, kernel: str | None) -> Resumable[None]:
        """Before a launch of `kernel`, or with None, before a frame that the program has marked."""
        self._waited_s = self._ring["waited_ns"] * 1e-9
        starts = kernel is None or (
            self.is_searching and self._frames.begins_at(kernel, self._moment(time.monotonic_ns()))
        )
        if starts and self.pacer is not None:
            yield from self.pacer.take_turn(talk)
            self._ring["wants_turn"] = self._is_asking = self.pacer.wants_turn
            self.due_s = math.inf if self._is_simulated else time.monotonic() + _AFTER_TURN_S

    def limited(self, choice: Choice, route: Route, launches: int) -> Choice:
        """A launch that may start a frame asks each time, if the pacer or a simulation needs that."""
        boundary, choice = self._frames.boundary, self.pacer.steadied(choice, route) if self.pacer else choice
        if boundary and boundary.kernel == route.name and (self._is_asking or self._is_simulated):
            return replace(choice, repeats=0)
        if boundary is None and self.is_searching and (self.pacer or self._is_simulated):
            return replace(choice, repeats=min(choice.repeats, launches // 8))
        return choice

    def finish(self) -> None:
        self._frames.finish()
        self._ring["wants_marks"] = self._ring["wants_turn"] = False
        self._warn_if_frameless()

    def _watch_for_lapse(self, pacer: Pacer, launched_s: float) -> None:
        self._frameless_since_s = self._frameless_since_s or launched_s
        longest_s = max(_LAPSE_S, _LAPSE_DEADLINES * (self._settings.deadline or 0.0))
        # A marked frame is a frame however long it takes.
        is_in_frame = self._frames.is_marked and self._frames.open is not None
        if launched_s - self._frameless_since_s > longest_s and not is_in_frame:
            pacer.lapse()
            self._warn_if_frameless()

    def _warn_if_frameless(self) -> None:
        if self.is_searching and self._has_launched and not self._frames.count and not self._has_warned:
            kernel, self._has_warned = self._settings.frame, True
            if kernel and self._frames.open is None:
                message = f"the frame kernel {kernel!r} has not been launched, so the program has no frames."
            else:
                message = _NO_FRAME
            warn_once(message)
            self._log.note(message)

    def _moment(self, at_ns: int) -> Moment:
        if self._is_simulated:
            return Moment(self._log.simulated_s, at_ns * 1e-9, self._waited_s)
        return Moment(at_ns * 1e-9, at_ns * 1e-9, self._waited_s)

    def _begun(self, now: Moment) -> None:
        self._frameless_since_s = None

    def _ended(self, frame: Frame) -> None:
        assert frame.end is not None
        deadline_s = self._settings.deadline
        latency_s = frame.end.time_s - frame.start.time_s
        config = frame.tickets.most_common(1)[0][0].config if frame.tickets else None
        fields: dict[str, Any] = {
            "latency_s": latency_s,
            "deadline_s": deadline_s,
            "late": deadline_s and latency_s > deadline_s,
            "launches": frame.tickets.total(),
            "config": config and str(config),
            "source": "simulated" if self._is_simulated else "measured",
        }
        self._log.add_frame(frame.start.time_s, fields)
        if self._is_simulated and deadline_s and config and latency_s < deadline_s:
            self._log.add_simulated_rest(deadline_s - latency_s, self._platform.idle_watts(config) or 0.0)
        if self.pacer is not None:
            self.pacer.ended(frame)
