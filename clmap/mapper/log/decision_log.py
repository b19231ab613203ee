"""One process's share of the decision log, and the recent launches that `decisions()` returns."""

import json
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from clmap.core import log
from clmap.core.cost import Source
from clmap.mapper.channel.ring import Stretch
from clmap.mapper.log.log_file import LogWriter
from clmap.mapper.program.processes import Process

RECENT = 1000

_MAX_PENDING = 100_000
"""Launches that may queue up behind one whose figures are still to come."""
_COVERED = 0.9
"""The share of a run that a meter must have seen for its energy to count as measured."""

Fields = Mapping[str, Any]


class Line:
    """A launch's record, but for its `t_s`. Launches that are alike share one, which is formatted once."""

    __slots__ = ("fields", "template")

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.template = b""


@dataclass(slots=True)
class LateLine:
    """A launch whose figures come later."""

    fields: Fields
    at_ns: int
    figures: Callable[[], Fields | None]
    """None while the launch is still running."""

    def settle(self) -> bool:
        if (figures := self.figures()) is not None and figures:
            self.fields, self.figures = {**self.fields, **figures}, dict
        return figures is not None


@dataclass(slots=True)
class _Lines:
    lines: Sequence[Line]
    times_ns: Sequence[int]


class DecisionLog:
    """No failure of it reaches the program."""

    def __init__(self, path: Path | None, process: Process, header: Fields, begun: list[str]) -> None:
        """`begun` lists the logs that this run has started already, which are not emptied again."""
        self.path = path
        self.launches = 0
        self._process = process
        self._started_ns = int(process.started_s * 1e9)
        self._run = os.urandom(4).hex()
        self._header: Fields = {}
        self._pending: deque[_Lines | LateLine | bytes] = deque()
        self._pending_launches = 0
        self._recent: deque[Line | LateLine] = deque(maxlen=RECENT)
        self._clock_ns = self._rested_ns = 0
        """On a simulated platform: all the time so far, and the part of it between frames."""
        self.simulated_j = 0.0
        """Of its launches."""
        self._spans_s: dict[Source, float] = defaultdict(float)
        self._joules = 0.0
        """Of the `power` records."""
        self._frames: Counter[bool | None] = Counter()
        self.file = LogWriter(path, process, begun)
        self.restate(header)
        self.flush()

    @property
    def is_written(self) -> bool:
        return self.file.is_open

    @property
    def simulated_s(self) -> float:
        """The time of a simulated platform's launches so far."""
        return (self._clock_ns - self._rested_ns) * 1e-9

    @property
    def frames(self) -> tuple[int | None, int | None]:
        """All of them, and the late ones. None where there is no frame, or no deadline."""
        has_deadline = True in self._frames or False in self._frames
        return self._frames.total() or None, self._frames[True] if has_deadline else None

    def take_recent(self) -> list[Line | LateLine]:
        recent = list(self._recent)
        self._recent.clear()
        return recent

    def restate(self, header: Fields, recent: Sequence[Line | LateLine] = ()) -> None:
        """The settings have changed. `recent` are the launches from before that."""
        self._recent.extend(recent)
        if header != self._header:
            self._header = header
            self._pending.append(self._header_line())

    def turn_over(self) -> bool:
        """Returns whether the log goes on in a new file, which has none of the earlier decisions."""
        if is_new := self.file.turn_over():
            self.file.write(self._header_line(continued=True))
        return is_new

    def add(self, kind: str, /, **fields: Any) -> None:
        if self.is_written:
            self._pending.append(self._encoded({"type": kind, **fields}) + b"\n")

    def note(self, message: str) -> None:
        self.add("note", message=message[:2000])

    def add_frame(self, start_s: float, fields: Fields) -> None:
        """`start_s` is on the monotonic clock, or as `simulated_s`."""
        self._frames[fields["late"]] += 1
        since_s = -self._rested_ns * 1e-9 if self._header["simulated"] else self._process.started_s
        self.add("frame", frame=self._frames.total(), t_s=round(start_s - since_s, 9), **fields)

    def add_power(self, start_s: float, span_s: float, watts: float, source: Source) -> None:
        self._spans_s[source] += span_s
        self._joules += watts * span_s
        t_s = round(start_s - self._process.started_s, 6)
        self.add("power", t_s=t_s, span_s=round(span_s, 9), watts=round(watts, 6), source=source.value)

    def add_simulated_rest(self, time_s: float, watts: float) -> None:
        """A simulated board idles from the end of a frame to its deadline."""
        self.add_power(self._process.started_s + self._clock_ns * 1e-9, time_s, watts, Source.SIMULATED)
        self._clock_ns += int(time_s * 1e9)
        self._rested_ns += int(time_s * 1e9)

    def add_stretch(self, stretch: Stretch, lines: Mapping[int, Line]) -> None:
        """`lines` has one for each ticket that is logged."""
        tickets = stretch.tickets if self.is_written else stretch.tickets[-RECENT:]
        found, times_ns = list(map(lines.get, tickets)), stretch.times_ns if self.is_written else ()
        if None in found:
            times_ns = [at_ns for at_ns, line in zip(times_ns, found, strict=False) if line]
        self.add_launches(list(filter(None, found)), times_ns)

    def add_launches(self, lines: Sequence[Line], times_ns: Sequence[int]) -> None:
        self._recent.extend(lines[-RECENT:])
        self._queue(_Lines(lines, times_ns), len(lines))

    def add_simulated(self, lines: Sequence[Line], ahead_s: float = 0.0) -> None:
        """Each follows the last on the simulated clock. One of a batch may begin `ahead_s` before that."""
        steps_ns = (int((line.fields["time_s"] or 0.0) * 1e9) for line in lines)
        *times_ns, self._clock_ns = accumulate(steps_ns, initial=self._clock_ns)
        self.simulated_j += sum(line.fields["energy_j"] or 0.0 for line in lines)
        shift_ns = self._started_ns - int(ahead_s * 1e9)
        self.add_launches(lines, [max(at_ns + shift_ns, self._started_ns) for at_ns in times_ns])

    def add_late(self, line: LateLine) -> None:
        self._recent.append(line)
        self._queue(line, 1)

    def recent(self) -> dict[str, list[Any]]:
        """The distinct records, and which of them each launch has."""
        positions: dict[int, int] = {}
        records: list[Fields] = []
        for line in self._recent:
            if id(line) not in positions:
                if isinstance(line, LateLine):
                    line.settle()
                positions[id(line)] = len(records)
                records.append(line.fields)
        return {"records": records, "launches": [positions[id(line)] for line in self._recent]}

    def flush(self, *, final: bool = False) -> None:
        """Write up to the first launch whose figures are still to come; with `final`, write all."""
        parts = []
        while self._pending:
            item = self._pending[0]
            if isinstance(item, LateLine):
                if not item.settle() and not final and self._pending_launches < _MAX_PENDING:
                    break
                item = _Lines([Line(item.fields)], [item.at_ns])
            self._pending.popleft()
            parts.append(item if isinstance(item, bytes) else self._formatted(item))
        self.file.write(b"".join(parts))

    def close(self, **summary: Any) -> None:
        wall_s = time.monotonic() - self._process.started_s
        if self._frames:
            summary |= {
                "frames": self._frames.total(),
                "late_frames": None if None in self._frames else self._frames[True],
            }
        self.add("summary", launches=self.launches, wall_s=wall_s, **self._energy(wall_s), **summary)
        self.flush(final=True)
        self.file.close()

    def _energy(self, wall_s: float) -> Fields:
        """Before its first context a process is not metered, and is taken to draw what it did afterwards."""
        if self._header["simulated"]:
            joules = self.simulated_j + self._joules
            return {
                "energy_j": joules or None,
                "source": "simulated" if joules else None,
                "simulated_s": self._clock_ns * 1e-9,
            }
        if not self._spans_s:
            return {"energy_j": None, "source": None}
        source = Source.MEASURED if self._spans_s[Source.MEASURED] >= _COVERED * wall_s else Source.ESTIMATED
        return {"energy_j": self._joules / sum(self._spans_s.values()) * wall_s, "source": source.value}

    def _header_line(self, **more: Any) -> bytes:
        started = time.time() - (time.monotonic() - self._process.started_s)
        argv = [word[:1000] for word in self._process.argv[:100]]
        about = {"type": "header", "format": log.FORMAT, "version": log.VERSION, "pid": self._process.pid}
        return self._encoded({**about, "started": started, "argv": argv, **self._header, **more}) + b"\n"

    def _queue(self, item: _Lines | LateLine, launches: int) -> None:
        if self.is_written:
            self.launches += launches
            self._pending_launches += launches
            self._pending.append(item)

    def _formatted(self, item: _Lines) -> bytes:
        self._pending_launches -= len(item.lines)
        for line in set(item.lines):
            if not line.template:
                # Whole nanoseconds format three times faster than a float.
                line.template = self._encoded(line.fields)[:-1].replace(b"%", b"%%") + b',"t_s":%de-9}\n'
        started_ns = self._started_ns
        times_ns = tuple([at_ns - started_ns if at_ns > started_ns else 0 for at_ns in item.times_ns])
        return b"".join([line.template for line in item.lines]) % times_ns

    def _encoded(self, fields: Fields) -> bytes:
        return json.dumps({"run": self._run, **fields}, separators=(",", ":"), default=str).encode()
