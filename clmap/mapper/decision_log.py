"""One process's share of the decision log, and the recent launches that `decisions()` returns."""

import json
import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from clmap.core import log
from clmap.core.errors import warn_once
from clmap.mapper.processes import Process
from clmap.mapper.ring import Stretch

RECENT = 1000

_MAX_PENDING = 100_000
"""Launches that may queue up behind one whose figures are still to come."""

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
        self._clock_ns = 0
        self._descriptor: int | None = None
        if path is not None:
            try:
                self._descriptor = log.open_log(_as_seen_by(process, path), begun)
            except OSError as error:
                self._give_up(error)
        self.restate(header)
        self.flush()

    @property
    def is_written(self) -> bool:
        return self._descriptor is not None

    def take_recent(self) -> list[Line | LateLine]:
        recent = list(self._recent)
        self._recent.clear()
        return recent

    def restate(self, header: Fields, recent: Sequence[Line | LateLine] = ()) -> None:
        """The settings have changed. `recent` are the launches from before that."""
        self._recent.extend(recent)
        if header != self._header:
            self._header = header
            started = time.time() - (time.monotonic() - self._process.started_s)
            argv = [word[:1000] for word in self._process.argv[:100]]
            about = {"format": log.FORMAT, "version": log.VERSION, "pid": self._process.pid}
            self.add("header", **about, started=started, argv=argv, **header)

    def add(self, kind: str, /, **fields: Any) -> None:
        if self.is_written:
            self._pending.append(self._encoded({"type": kind, **fields}) + b"\n")

    def note(self, message: str) -> None:
        self.add("note", message=message[:2000])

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
        try:
            data = memoryview(b"".join(parts))
            while data and self._descriptor is not None:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._give_up(error)

    def close(self, **summary: Any) -> None:
        wall_s = time.monotonic() - self._process.started_s
        self.add("summary", launches=self.launches, wall_s=wall_s, **summary)
        self.flush(final=True)
        self._drop()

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

    def _drop(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        self._pending.clear()
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _give_up(self, error: OSError) -> None:
        self._drop()
        warn_once(f"{self.path}: {error.strerror}. The program carries on without a log.")


def _as_seen_by(process: Process, path: Path) -> Path:
    """`/dev/stdout` and its kin name the program's streams, not the mapper's."""
    text = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}.get(str(path), str(path))
    for own in ("/dev/fd/", "/proc/self/fd/"):
        if text.startswith(own):
            return Path(f"/proc/{process.pid}/fd/{text.removeprefix(own)}")
    return path
