"""Processes that do the mapper's slow or risky work, so that it always answers at once."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from clmap.core.errors import ClmapError, described

_NICENESS = 10
"""Where the program wants every core, a worker gets a tenth of one."""
_IDLE_S = 5.0
"""A worker holds a compiler or all the drivers, so it does not stay for long."""
_PATIENCE_S = 600


class Job:
    """A call of a function, named as `module:function`."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self.call = function, arguments
        self.result: Any = None
        self.error: str | None = None
        self.crashed = False
        self.done = False

    @classmethod
    def finished(cls, result: Any) -> "Job":
        job = cls("")
        job.result, job.done = result, True
        return job


class Worker:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._is_running = False

    def submit(self, function: str, *arguments: Any) -> Job:
        job = Job(function, *arguments)
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._feed, daemon=True).start()
        return job

    def hurry(self, job: Job) -> None:
        """A launch is waiting for it."""
        with self._changed, suppress(ValueError):
            self._jobs.remove(job)
            self._jobs.appendleft(job)

    def _feed(self) -> None:
        import pickle
        import subprocess

        process = None
        while job := self._next():
            try:
                process = process or subprocess.Popen(
                    [sys.executable, "-I", "-S", sys.argv[0], "worker", "", sys.argv[-1]],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=self._environment,
                )
                assert process.stdin is not None and process.stdout is not None
                pickle.dump(job.call, process.stdin)
                process.stdin.flush()
                job.result, job.error = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.PickleError) as error:
                job.error, job.crashed = f"its process ended ({described(error)})", process is not None
                _stop(process)
                process = None
            job.call, job.done = ("", ()), True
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
