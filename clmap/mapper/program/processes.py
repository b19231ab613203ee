"""What Linux tells of another process."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from clmap.core.process_stat import parse_stat


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.exit: int | None = None
        """A descriptor that becomes readable when it ends. Linux has them from 5.3 on."""
        with suppress(OSError, AttributeError):
            self.exit = os.pidfd_open(pid)
        self.memory: IO[bytes] | None = None
        """As it has opened that for the mapper."""
        self._born_ticks = self._birth()
        age_s = 0.0
        if self._born_ticks is not None:
            age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - self._born_ticks / os.sysconf("SC_CLK_TCK")
        self.started_s = time.monotonic() - max(age_s, 0.0)
        self.argv: list[str] = []
        self.read_argv()

    def __del__(self) -> None:
        if self.exit is not None:
            os.close(self.exit)

    def read_argv(self) -> None:
        self.argv = [os.fsdecode(word) for word in self._read("cmdline").split(b"\0")[:-1]] or self.argv

    def is_alive(self) -> bool:
        return self._born_ticks is not None and self._birth() == self._born_ticks

    def folder(self) -> Path:
        return Path(f"/proc/{self.pid}/cwd")

    def restricted_mounts(self) -> list[bytes]:
        """The places from which it may load no code, or to which it may not write."""
        mounts = (line.split() for line in self._read("mounts").splitlines())
        return [mount[1] for mount in mounts if {b"noexec", b"ro"} & set(mount[3].split(b","))]

    def resident_bytes(self) -> int:
        return self._statm(1)

    def spare_address_bytes(self) -> int | None:
        """What `ulimit -v` leaves it; None if there is no limit."""
        with suppress(OSError):
            limit = resource.prlimit(self.pid, resource.RLIMIT_AS)[0]
            return None if limit == resource.RLIM_INFINITY else limit - self._statm(0)
        return None

    def _statm(self, field: int) -> int:
        return int((self._read("statm").split() or [b"0", b"0"])[field]) * resource.getpagesize()

    def _birth(self) -> int | None:
        """None once it has ended."""
        stat = parse_stat(self._read("stat"))
        return stat.birth_ticks if stat else None

    def _read(self, name: str) -> bytes:
        try:
            with open(f"/proc/{self.pid}/{name}", "rb", buffering=0) as stream:
                return stream.read()
        except OSError:
            return b""


def available_bytes() -> int:
    """What the machine can give without swapping."""
    with open("/proc/meminfo", "rb") as stream:
        return next((int(line.split()[1]) << 10 for line in stream if line.startswith(b"MemAvailable")), 0)
