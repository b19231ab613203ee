"""Processes that do the mapper's slow or risky work, so that it always answers at once."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from clmap.core.errors import ClmapError, described

_NICENESS = 3
_IDLE_S = 5.0
"""A worker holds a compiler or all the drivers, so it does not stay for long."""
_PATIENCE_S = 600


class Job:
    """A call of a function, named as `module:function`."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self.call = function, arguments
        self.result: Any = None
        self.error: str | None = None
        self.workers: set[Worker] = set()
        self.made_s = time.monotonic()
        self.crashed = False
        self.done = False

    @classmethod
    def finished(cls, result: Any) -> "Job":
        job = cls("")
        job.result, job.done = result, True
        return job


class Worker:
    """One that `is_idle` runs only on cores that nothing else wants.

    Being nice is not enough: the scheduler would then put two of a driver's threads on the other core.
    """

    def __init__(self, environment: Mapping[str, str] | None = None, *, is_idle: bool = False) -> None:
        self._environment = environment
        self._is_idle = is_idle
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._is_running = False

    def submit(self, function: str, *arguments: Any) -> Job:
        return self.take(Job(function, *arguments))

    def take(self, job: Job) -> Job:
        """Another worker may have it too. The first to finish gives the result."""
        with self._changed:
            job.workers.add(self)
            self._jobs.append(job)
            self._changed.notify()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._feed, daemon=True).start()
        return job

    def hurry(self, job: Job) -> None:
        """A launch is waiting for it."""
        if self not in job.workers and not job.done:
            self.take(job)
        with self._changed, suppress(ValueError):
            self._jobs.remove(job)
            self._jobs.appendleft(job)

    def _feed(self) -> None:
        import pickle
        import subprocess

        process = None
        while job := self._next():
            call, crashed = job.call, False
            if job.done:
                continue
            try:
                process = process or subprocess.Popen(
                    [sys.executable, "-I", "-S", sys.argv[0], "worker", "idle" * self._is_idle, sys.argv[-1]],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=self._environment,
                )
                assert process.stdin is not None and process.stdout is not None
                pickle.dump(call, process.stdin)
                process.stdin.flush()
                outcome = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.PickleError) as error:
                outcome, crashed = (None, f"its process ended ({described(error)})"), process is not None
                _stop(process)
                process = None
            if not job.done:
                (job.result, job.error), job.crashed = outcome, crashed
                job.done, job.call = True, ("", ())
        _stop(process)

    def _next(self) -> Job | None:
        with self._changed:
            self._is_running = bool(self._changed.wait_for(lambda: self._jobs, _IDLE_S))
            return self._jobs.popleft() if self._is_running else None


def _stop(process: Any) -> None:
    if process is not None:
        with suppress(OSError), process:
            process.kill()


def work() -> None:
    """The worker's side. It finishes the job in hand if the mapper ends, since the result is cached."""
    import pickle

    os.nice(_NICENESS)
    # Drivers print on standard output.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, OSError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            module, _, name = function.partition(":")
            signal.alarm(_PATIENCE_S)
            outcome: tuple[Any, str | None]
            try:
                outcome = getattr(import_module(module), name)(*arguments), None
            except Exception as error:
                outcome = None, str(error) if isinstance(error, ClmapError) else described(error)
            signal.alarm(0)
            pickle.dump(outcome, results)
            results.flush()
    os._exit(0)
