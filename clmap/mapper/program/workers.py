"""Processes that do the mapper's slow or risky work, so that it always answers at once.

`working.py` is their side.
"""

import select
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from typing import IO, TYPE_CHECKING, Any
from weakref import WeakSet

from clmap.core.errors import described

if TYPE_CHECKING:
    from clmap.mapper.program.working import WorkerProcess

_STAY_S = 5.0
"""A worker holds a compiler or all the drivers, so it does not stay for long."""
_STARVED_AFTER_S = 1.5
_STARVED_SHARE = 0.25
_MAX_LEFT_JOBS = 8

_workers: "WeakSet[Worker]" = WeakSet()


class Job:
    """A call of a function, named as `module:function`. With a `file`, that is its first argument.

    The function may be a generator. `result` is then what it yielded last, even before it is done.
    """

    def __init__(self, function: str, *arguments: Any, file: IO[bytes] | None = None) -> None:
        self.call = function, arguments
        self.file = file
        self.result: Any = None
        self.error: str | None = None
        self.crashed = False
        self.done = False

    @classmethod
    def finished(cls, result: Any) -> "Job":
        job = cls("")
        job.result, job.done = result, True
        return job

    def end(self, error: str | None = None, *, crashed: bool = False) -> None:
        if not self.done:
            self.error, self.crashed = error, crashed
            self.done, self.call, self.file = True, ("", ()), None


class Priority(StrEnum):
    IDLE = "idle"
    """Only on cores that nothing else wants. A worker that finds none for a while becomes nice.

    Being nice from the start costs more: the scheduler then puts two of a driver's threads on the other core.
    """
    NICE = "nice"
    NORMAL = "normal"
    """For what the program waits for, and for what is timed."""


class Worker:
    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        priority: Priority = Priority.NICE,
        stay_s: float = _STAY_S,
    ) -> None:
        self._environment = environment
        self._priority = priority
        self._stay_s = stay_s
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._is_running = self._has_left = False
        self._in_hand: Job | None = None
        self._given: Job | None = None
        """The last that the process has been sent."""
        self._process: WorkerProcess | None = None
        _workers.add(self)

    @property
    def _is_idle(self) -> bool:
        return self._priority is Priority.IDLE

    @property
    def is_up(self) -> bool:
        """Whether it has a process, or is about to."""
        return self.is_busy or (self._process is not None and not self._process.is_killed)

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished())

    def submit(self, function: str, *arguments: Any, file: IO[bytes] | None = None) -> Job:
        return self.hurry(Job(function, *arguments, file=file), is_first=False)

    def hurry(self, job: Job, *, is_first: bool = True) -> Job:
        """A launch waits for it. Another worker may have it too; the first to finish gives the result."""
        with self._changed:
            if not job.done and job is not self._in_hand:
                with suppress(ValueError):
                    self._jobs.remove(job)
                self._jobs.insert(0 if is_first else len(self._jobs), job)
                self._changed.notify()
                if not self._is_running:
                    self._is_running = True
                    threading.Thread(target=self._feed, daemon=True).start()
        return job

    def cancel(self, job: Job, reason: str) -> None:
        """Ends the worker's process if that is at work on it, which stops even a running kernel."""
        with self._changed:
            if job is self._in_hand and not job.done and self._process is not None:
                self._process.kill()
            job.end(reason)

    def _unfinished(self) -> list[Job]:
        with self._changed:
            return [job for job in (self._in_hand, *self._jobs) if job and not job.done]

    def _feed(self) -> None:
        while job := self._next():
            try:
                while not self._carry_out(job):
                    self._priority = Priority.NICE
                    self._stop()
            except (OSError, EOFError) as error:
                # The helper may have taken over the process, and the job with it.
                if not self._has_left:
                    job.end(f"its process ended ({described(error)})", crashed=self._process is not None)
                    self._stop()

    def _carry_out(self, job: Job) -> bool:
        """Returns False if the job has found no idle core."""
        from clmap.mapper.program.working import WorkerProcess

        with self._changed:
            if job.done or self._has_left:
                return True
            if self._process is None or self._process.is_killed:
                self._stop()
                self._process = WorkerProcess(_command(self._priority), self._environment)
            process = self._process
            process.give(job.call, job.file)
            self._given = job
        used_s = process.cpu_s() if self._is_idle else 0.0
        while self._is_idle and not select.select([process.calls], [], [], _STARVED_AFTER_S)[0]:
            before_s, used_s = used_s, process.cpu_s()
            if used_s - before_s < _STARVED_SHARE * _STARVED_AFTER_S:
                return False
        for result, error in process.outcomes():
            if error is not None:
                job.end(error)
            elif not job.done:
                job.result = result
        job.end()
        return True

    def _next(self) -> Job | None:
        with self._changed:
            self._is_running = bool(self._changed.wait_for(lambda: self._jobs, self._stay_s))
            self._in_hand = self._jobs.popleft() if self._is_running else None
            if not self._is_running:
                self._stop()
            return self._in_hand

    def _stop(self) -> None:
        with self._changed:
            process, self._process = self._process, None
        if process is not None:
            process.close()


def leave_jobs() -> None:
    """At the mapper's end: the unfinished jobs go to the user's one helper, and all other workers end.

    The jobs' results are stored, so the next run has them.
    """
    left, heir = [], None
    for worker in list(_workers):
        with worker._changed:
            worker._has_left, process, jobs = True, worker._process, worker._unfinished()[:_MAX_LEFT_JOBS]
            left.append((worker._environment, [(job.call, job.file) for job in jobs]))
            if process and not heir and not worker._is_idle and jobs and jobs[0] is worker._given:
                # If there is no helper yet, this one becomes it, and so keeps what it has done.
                heir = process
                left.insert(0, left.pop())
            elif process:
                process.kill()
    if any(jobs for _, jobs in left):
        from clmap.mapper.program.working import hand_over

        hand_over(_command(Priority.NICE), left, heir)


def all_done() -> bool:
    return not any(worker.is_busy for worker in list(_workers))


def _command(priority: Priority) -> list[str]:
    return [sys.executable, "-I", "-S", sys.argv[0], "worker", priority, sys.argv[-1]]
