"""The decision log's records and their writer. A launch only appends to a queue; a thread does the rest."""

import fcntl
import json
import os
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clmap.core.errors import InputError, described, pass_on_interruption, warn_once

FORMAT = "clmap-log"
VERSION = 1

IMPORTED_AT_S = time.perf_counter()

Figures = Callable[[bool], Mapping[str, Any] | None]
"""Gives a launch's time and energy, or None while it runs. With True it must answer, if only with {}."""

_WRITE_EVERY_S = 0.1
_MAX_PENDING = 50_000
# Lists the logs that this run has begun, so that its child processes append to them.
_STARTED = "_CLMAP_LOGS_STARTED"


class Entry:
    """A record of the log. Launches that are alike share one, so that it is formatted once."""

    __slots__ = ("_fields", "_figures", "advance_s", "prefix", "rewind_s")

    def __init__(self, fields: Mapping[str, Any], figures: Figures | None = None, rewind_s: float = 0.0):
        self._fields = fields
        self._figures = figures
        self.prefix = ""
        """The line up to its `t_s`, once the writer has needed it."""
        self.advance_s = 0.0
        self.rewind_s = rewind_s
        """In a simulated batch, how long before its share of the makespan the launch began."""

    def settle(self, final: bool) -> bool:
        """Take in the figures, if they are there yet."""
        if (figures := self._figures) is not None:
            try:
                found = figures(final)
            except Exception as error:
                pass_on_interruption(error)
                warn_once(f"a launch is logged without figures ({described(error)}).")
                found = {}
            if found is None:
                return False
            self._fields, self._figures = {**self._fields, **found}, None
        return True

    @property
    def fields(self) -> Mapping[str, Any]:
        return self._fields


def begin(path: Path) -> None:
    """Empty the log, unless this run has begun it or a live process is writing to it."""
    with suppress(OSError):
        os.close(_open(path))


def _open(path: Path) -> int:
    with suppress(FileExistsError):
        path.parent.mkdir(parents=True, exist_ok=True)
    # O_NONBLOCK, so that a pipe with no reader is an error and not a hang.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
    try:
        os.set_blocking(descriptor, True)
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and not str(path).startswith(("/dev/", "/proc/")):
            _claim(path, descriptor)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _claim(path: Path, descriptor: int) -> None:
    started = os.environ.get(_STARTED, "").splitlines()
    if str(path) not in started:
        with path.open("rb") as stream:
            start = stream.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()
        if start and not (start.startswith(b"{") and b'"type"' in start.partition(b"\n")[0]):
            raise InputError(f"{path}: this file is not a decision log, and would be lost. Name another.")
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.ftruncate(descriptor, 0)
        os.environ[_STARTED] = "\n".join([*started[-31:], str(path)])
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


class LogWriter:
    """One process's share of a log. No failure of it reaches the program."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        self.path = path
        self.pending: deque[tuple[Entry, float]] = deque()
        """Entries, each with its reading of `time.perf_counter`."""
        self.launches = 0
        self._run = os.urandom(4).hex()
        self._simulated = bool(header["simulated"])
        self._started_s = time.perf_counter()
        self._clock_s = 0.0
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._descriptor: int | None = None
        try:
            self._descriptor = _open(path)
        except OSError as error:
            self._give_up(error)
        self.add_header(header)
        self.flush()
        self._thread = threading.Thread(target=self._keep_writing, name="clmap-log", daemon=True)
        self._thread.start()

    def add(self, kind: str, /, **fields: Any) -> None:
        self.pending.append((Entry({"type": kind, **fields}), 0.0))

    def add_header(self, header: Mapping[str, Any]) -> None:
        started = time.time() - (time.perf_counter() - self._started_s)
        argv = [word[:1000] for word in sys.argv[:100]]
        self.add(
            "header", format=FORMAT, version=VERSION, pid=os.getpid(), started=started, argv=argv, **header
        )

    def keep_up(self) -> None:
        """Write from the launching thread if the queue has grown long, so that memory stays bounded."""
        if len(self.pending) > _MAX_PENDING:
            self.flush(final=True)

    def flush(self, final: bool = False) -> None:
        """Write up to the first launch whose figures are still to come; with `final`, write all."""
        with self._lock:
            while self.pending:
                lines = self._take_lines(final)
                if not lines:
                    return
                self._write("".join(lines).encode())

    def close(self, overhead_s: float, **more: Any) -> None:
        self._closing.set()
        with self._lock:
            self.flush(final=True)
            wall_s = time.perf_counter() - self._started_s
            self.add("summary", launches=self.launches, wall_s=wall_s, overhead_s=overhead_s, **more)
            self.flush()
            self.abandon()

    def abandon(self) -> None:
        """Write no more. A forked child leaves the records in hand to its parent."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _keep_writing(self) -> None:
        while not self._closing.wait(_WRITE_EVERY_S):
            self.flush()

    def _take_lines(self, final: bool) -> list[str]:
        pending, simulated, started_s = self.pending, self._simulated, self._started_s
        lines: list[str] = []
        others = 0
        for _ in range(min(len(pending), 1024)):
            entry, at_s = item = pending.popleft()
            if not entry.prefix:
                if not entry.settle(final):
                    pending.appendleft(item)
                    break
                line = json.dumps({"run": self._run, **entry.fields}, separators=(",", ":"), default=str)
                if entry.fields["type"] != "launch":
                    lines.append(line + "\n")
                    others += 1
                    continue
                entry.prefix, entry.advance_s = line[:-1] + ',"t_s":', entry.fields["time_s"] or 0.0
            if simulated:
                at_s = max(0.0, self._clock_s - entry.rewind_s)
                self._clock_s += entry.advance_s
            else:
                at_s -= started_s
            # Whole nanoseconds format three times faster than a float.
            lines.append(f"{entry.prefix}{int(at_s * 1e9)}e-9}}\n")
        self.launches += len(lines) - others
        return lines

    def _write(self, data: bytes) -> None:
        try:
            while data and self._descriptor is not None:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.abandon()
        warn_once(f"{self.path}: {error.strerror}. The program carries on without a log.")
