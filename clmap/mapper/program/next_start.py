"""Gathers how the program's next runs should start, and leaves that in its start record."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import get_args

from clmap.core.errors import warn_once
from clmap.core.files import atomic_write
from clmap.core.settings import Settings
from clmap.core.trimming import trim
from clmap.layer import start_record
from clmap.layer.loading import LATE, RECORD
from clmap.layer.start_record import How, StartRecord
from clmap.mapper.program.processes import Process

_MAX_BUILDS = 256
"""Their digests travel in the program's environment."""
_MAX_RECORDS, _MAX_BYTES = 512, 8 << 20


class NextStart:
    """One for the mapper, whose environment names the record. All of a program's processes share it."""

    def __init__(self, root_pid: int) -> None:
        self._path = os.environ.get(RECORD)
        earlier = (self._path and start_record.read(self._path)) or StartRecord("wait", 0, 0.0, ())
        self.started_late = LATE in os.environ
        """Whether the program's first launches may have run unseen."""
        self.slept_runs = max(0, earlier.slept_runs - (self.started_late and earlier.how == "asleep"))
        """How many runs have had no mapper since the last that had one."""
        self._earlier_builds = earlier.builds
        self._builds: set[int] = set()
        self._advice: dict[int, tuple[How, int]] = {}
        self._is_needed = self._is_saved = False
        self._started_s = Process(root_pid).started_s

    def advise(self, pid: int, how: How, runs: int = 0) -> None:
        """A process's last advice counts, and of all processes' the most wakeful. `runs` is for `asleep`."""
        self._advice[pid], self._is_saved = (how, runs), False

    def note_build(self, digest: int) -> None:
        if len(self._builds) <= _MAX_BUILDS:
            self._builds.add(digest)

    def note_settings(self, settings: Settings) -> None:
        """Those of any process. A child may have others than the program started with."""
        self._is_needed |= start_record.needs_mapper(settings)

    def note_request(self, ask: object) -> None:
        """A program that calls on the mapper will do so in its next run too."""
        self._is_needed |= ask in ("configure", "decisions")
        if ask == "decisions" and self.started_late:
            warn_once("`decisions` may lack this run's first launches. The next run will have them all.")

    def save(self) -> None:
        """Only if there is news: the next run may have begun, and counted itself in the file."""
        if self._path is None or self._is_saved:
            return
        self._is_saved = True
        advice = [("wait", 0)] if self._is_needed or not self._advice else self._advice.values()
        how, runs = min(advice, key=lambda given: (get_args(How).index(given[0]), given[1]))
        if how == "asleep" and len(self._builds) > _MAX_BUILDS:
            how = "background"
        # A program may build other sources for other inputs, or in processes that have slept on.
        builds = list(dict.fromkeys([*sorted(self._builds), *self._earlier_builds]))[:_MAX_BUILDS]
        record = StartRecord(how, runs, time.monotonic() - self._started_s, builds)  # type: ignore[arg-type]
        path = Path(self._path)
        with suppress(OSError):
            if how == "wait":
                path.unlink()
                return
            with atomic_write(path, durable=False) as stream:
                stream.write(record.text().encode())
            trim(path.parent, max_bytes=_MAX_BYTES, max_entries=_MAX_RECORDS)
