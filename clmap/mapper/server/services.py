"""What the mapper keeps for a whole program, across its processes."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from clmap.core.errors import ClmapError
from clmap.layer.missed import Lookout
from clmap.mapper.execution.setup import Platforms
from clmap.mapper.program.next_start import NextStart
from clmap.mapper.program.workers import Worker

_NO_CONTEXT = (
    "the program made no OpenCL context that clmap could see. Perhaps it uses no OpenCL, finds no device, "
    "has an OpenCL library of its own, or clears its environment. See `clmap doctor`"
)
_MISSED = (
    "the program loaded {}, and not by a way that clmap could take. Perhaps it clears its environment, or "
    "opens a driver other than libOpenCL and libmali. For one of those, put its folder on LD_LIBRARY_PATH"
)
_NO_LAUNCH = "the program made an OpenCL context, but launched no kernel. Its OpenCL path may be switched off"


class Services:
    def __init__(self, root_pid: int) -> None:
        self.root_pid = root_pid
        self.platforms = Platforms()
        self.analyst = Worker()
        self.next_start = NextStart(root_pid)
        self.begun_logs: list[str] = []
        self.runs = 0
        """How many are going on."""
        self.has_context = self.has_launch = False
        self.lookout = Lookout(root_pid)
        # `clmap run` says `plain`, or `kept` or `temporary` for the log that it wants a summary of.
        self._ending = os.environ.get("_CLMAP_ENDING")
        self._has_stderr = self._ending is not None
        self.summary_log = Path(os.environ["CLMAP_LOG"]) if self._ending in ("kept", "temporary") else None
        self._first_log = self.summary_log
        self._wants_log = bool(os.environ.get("CLMAP_LOG"))

    def say(self, line: str, pid: int | None = None) -> None:
        """On the standard error of `clmap run`, or where there is none, on that of the process."""
        with suppress(OSError):
            path = f"/proc/{pid or self.root_pid}/fd/2"
            descriptor = (
                os.dup(2) if self._has_stderr else os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
            )
            with open(descriptor, "w", errors="backslashreplace") as stream:
                stream.write(f"{line}\n")

    def tick(self) -> None:
        """A Python program has taken the place of `clmap run`, which would otherwise do this."""
        if self._ending and not self.has_context:
            self.lookout.look()

    def conclude(self, *, quietly: bool = False) -> None:
        """The program that `clmap run` started has ended, or with `quietly`, could not be started."""
        ending, self._ending = self._ending, None
        self.next_start.save()
        if ending and not quietly and not self.has_launch:
            missed = self.lookout.missed and _MISSED.format(", ".join(sorted(self.lookout.missed)))
            cause = _NO_LAUNCH if self.has_context else missed or _NO_CONTEXT
            # A program that is run for its `hold` or its caps need not use OpenCL, but then has no log.
            if cause != _NO_CONTEXT or not self.platforms.early_leases.was_taken or self._wants_log:
                self.say(f"clmap: no launch was seen: {cause}.")
        elif ending and not quietly and self.summary_log is not None:
            from clmap.report.terminal import print_summary

            with suppress(OSError, ValueError, ClmapError):
                print_summary(self.summary_log, sys.stderr)
        if ending == "temporary" and self._first_log is not None:
            self._first_log.unlink(missing_ok=True)
            Path(f"{self._first_log}.1").unlink(missing_ok=True)
