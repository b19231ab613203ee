"""Keeps the programs' shares of the machine up to date.

`sharing` needs NumPy, and takes a while. So it runs in a short-lived child, and the keeper stays
small and goes on answering.
"""

import json
import math
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from clmap.core.offer import Offer
from clmap.keeper.requests import Costs

MAX_SHARED = 16
"""Programs beyond these choose for themselves."""

_EVERY_S = 5.0
_PATIENCE_S = 60
_CHANGE = 0.2
"""How far an estimate must move for the machine to be shared out again."""


class Shares:
    """`folders` are where the child finds its libraries."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.by_pid: dict[int, tuple[str, str]] = {}
        """A cluster and a device. Empty unless there are several programs."""
        self._folders = folders
        self._programs: Sequence[Costs] = ()
        self._child: tuple[int, int] | None = None
        self._start_at_s = 0.0

    def update(self, programs: Sequence[Costs]) -> None:
        """Never waits."""
        programs = programs[:MAX_SHARED] if len(programs) > 1 else ()
        if self._child is not None and select.select([self._child[1]], [], [], 0)[0]:
            self._collect(*self._child)
        self.by_pid = {x.pid: self.by_pid[x.pid] for x in programs if x.pid in self.by_pid}
        if not programs:
            self._programs = ()
        elif (
            self._child is None and time.monotonic() >= self._start_at_s and _differ(programs, self._programs)
        ):
            self._programs, self._start_at_s = programs, time.monotonic() + _EVERY_S
            with suppress(OSError):
                self._start()

    @property
    def is_busy(self) -> bool:
        return self._child is not None or bool(self._programs)

    def _start(self) -> None:
        answer, outlet = os.pipe()
        if (pid := os.fork()) != 0:
            os.close(outlet)
            self._child = pid, answer
            return
        try:
            # It must keep no lock, and no client's connection, from the keeper.
            os.dup2(outlet, 0)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            signal.set_wakeup_fd(-1)
            signal.alarm(_PATIENCE_S)
            os.nice(10)
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            sys.path += self._folders
            from clmap.keeper.sharing import assign

            os.write(0, json.dumps([*assign(self._programs, self.by_pid).items()]).encode())
        finally:
            os._exit(0)

    def _collect(self, pid: int, answer: int) -> None:
        with open(answer, "rb") as stream, suppress(ValueError):
            self.by_pid = {program: (cluster, device) for program, (cluster, device) in json.load(stream)}
        os.waitpid(pid, 0)
        self._child = None


def _differ(new: Sequence[Costs], old: Sequence[Costs]) -> bool:
    def outline(programs: Sequence[Costs]) -> list[object]:
        return [(x.pid, x.goal, x.deadline_s, [option[:2] for option in x.options]) for x in programs]

    def figures(option: Offer) -> tuple[float | None, ...]:
        return option.time_s, option.cluster_s, option.time_s - option.rest_s, option.energy_j

    return outline(new) != outline(old) or not all(
        math.isclose(now or 0.0, then or 0.0, rel_tol=_CHANGE)
        for program, earlier in zip(new, old, strict=True)
        for option, was in zip(program.options, earlier.options, strict=True)
        for now, then in zip(figures(option), figures(was), strict=True)
    )
