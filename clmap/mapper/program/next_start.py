"""Gathers how the program's next runs should start, and leaves that in its start record."""

import os
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import get_args

from clmap.core.errors import warn_once
from clmap.core.files import atomic_write
from clmap.core.settings import Settings
from clmap.core.trimming import trim
from clmap.layer import start_record
from clmap.layer.loading import LATE, RECORD
from clmap.layer.start_record import How, Plans, StartRecord
from clmap.mapper.program.processes import Process

_MAX_BUILDS = 256
"""Their digests travel in the program's environment."""
_MAX_ROUTES = 1024
_MAX_RECORDS, _MAX_BYTES = 512, 8 << 20


class NextStart:
    """One for the mapper, whose environment names the record. All of a program's processes share it."""

    def __init__(self, root_pid: int) -> None:
        self._path = os.environ.get(RECORD)
        earlier = (self._path and start_record.read(self._path)) or StartRecord("wait", 0, 0.0, ())
        self.started_late = LATE in os.environ
        """Whether the program's first launches may have run unseen."""
        self._has_log = bool(os.environ.get("CLMAP_LOG")) and not self.started_late
        """Whether the whole run was given one. That says nothing of the next run."""
        self.slept_runs = max(0, earlier.slept_runs - (self.started_late and earlier.how == "asleep"))
        """How many runs have had no learner since the last that had one."""
        self.plans: Plans = earlier.plans if earlier.is_followed and not self._has_log else {}
        """Those that this run is to follow."""
        self.longest_s = earlier.longest_s
        self._earlier_builds = earlier.builds
        self._new_plans: Plans = {}
        self._builds: set[int] = set()
        self._advice: dict[Hashable, tuple[How, int]] = {}
        self._is_needed = self._is_saved = False
        self._started_s = Process(root_pid).started_s

    def advise(self, learner: Hashable, how: How, runs: int, plans: Plans) -> None:
        """A learner's last advice counts, and of all learners' the most wakeful."""
        self._advice[learner], self._is_saved = (how, runs), False
        self._new_plans = _merged(self._new_plans, plans)

    def note_build(self, digest: int) -> None:
        if len(self._builds) <= _MAX_BUILDS:
            self._builds.add(digest)

    def note_settings(self, settings: Settings) -> None:
        """Those of any process. A child may have others than the program started with."""
        self._is_needed |= start_record.needs_mapper(settings.unlogged if self._has_log else settings)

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
        with suppress(OSError):
            if self._advice and not self._is_needed:
                with atomic_write(path := Path(self._path), durable=False) as stream:
                    stream.write(self._record().text().encode())
                trim(path.parent, max_bytes=_MAX_BYTES, max_entries=_MAX_RECORDS)
            elif self._is_needed or not self.plans or not start_record.count_run(self._path):
                os.unlink(self._path)

    def _record(self) -> StartRecord:
        how = min((how for how, _ in self._advice.values()), key=get_args(How).index)
        runs = min(runs for _, runs in self._advice.values())
        if how == "asleep" and len(self._builds) > _MAX_BUILDS:
            how = "background"
        # Some of its processes may have followed the earlier plans.
        plans = _merged(self.plans, self._new_plans)
        if sum(map(len, plans.values())) > _MAX_ROUTES:
            plans = {}
        # A program may build other sources for other inputs, or in processes that have slept on.
        builds = list(dict.fromkeys([*sorted(self._builds), *self._earlier_builds]))[:_MAX_BUILDS]
        return StartRecord(how, runs, time.monotonic() - self._started_s, builds, plans)


def _merged(older: Plans, newer: Plans) -> Plans:
    return {key: {**older.get(key, {}), **newer.get(key, {})} for key in {*older, *newer}}
