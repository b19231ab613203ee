"""How a program that clmap has seen before starts: waiting for its mapper, beside it, or without it.

A mapper takes longer to start than many programs can gain. So at the end of each run it leaves a record, one
for each program, arguments, settings and drivers. Until the mapper is there, all launches run where the
program sends them. It then follows the record's plan as far as its guards allow. A program's start waits for
this file.
"""

import json
import os
import time
import zlib
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

from clmap.core import settings_file
from clmap.core.settings import Settings, machine_caps
from clmap.layer.loading import LATE, LAYER, RECORD

How = Literal["wait", "background", "asleep"]
Plans = Mapping[str, Mapping[str, str]]
"""By a digest of the settings, machine and drivers, and then by the key of each route: its configuration."""

_FORMAT = {"format": "clmap-start", "version": 1}
_MAX_BYTES = 1 << 16
_ONLY_STEER_CHOICES = (
    *("goal", "max_slowdown", "exact", "approximate", "exclude"),
    *("model", "platform", "meter", "base_w", "log_limit"),
)
"""With nothing to gain, these settings have no effect. Any other is a reason to wait for the mapper."""
_DRIVERS_VARIABLES = ("OCL_ICD_", "OPENCL_VENDOR", "PYOPENCL_", "POCL_", "CL_CONFIG_", "RUSTICL_", "MALI_")


class StartRecord(NamedTuple):
    how: How
    runs: int
    """How many may go without a learner: with no mapper if `asleep`, and otherwise following `plans`."""
    run_s: float
    builds: Sequence[int]
    """The layer's digests of what the program has built."""
    plans: Plans = {}  # noqa: RUF012
    slept_runs: int = 0

    @property
    def is_followed(self) -> bool:
        return self.how != "asleep" and any(self.plans.values()) and self.slept_runs < self.runs

    @property
    def longest_s(self) -> float:
        """A run that lasts longer is clearly unlike the recorded one."""
        return 1.5 * self.run_s + 0.5

    def text(self) -> str:
        """Each run without a learner appends a byte to this."""
        fields = {name: value for name, value in self._asdict().items() if name != "slept_runs"}
        return f"{json.dumps(_FORMAT | fields)}\n"


def read(path: str) -> StartRecord | None:
    """None unless it is whole, and of this version."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        with open(path, "rb") as stream:
            line, _, slept = stream.read(_MAX_BYTES).partition(b"\n")
        found = dict(json.loads(line))
        if _FORMAT.items() <= found.items() and found["how"] in get_args(How) and 0 <= found["run_s"] < 1e9:
            builds = [int(digest) for digest in found["builds"]]
            plans = {key: {r: str(c) for r, c in plan.items()} for key, plan in found["plans"].items()}
            return StartRecord(found["how"], int(found["runs"]), found["run_s"], builds, plans, len(slept))
    return None


def needs_mapper(settings: Settings) -> bool:
    """Whether the user has asked for something that only a mapper can give."""
    plain = Settings(**{name: getattr(settings, name) for name in _ONLY_STEER_CHOICES})
    return settings != plain or not settings.is_real or any(machine_caps())


def begin(
    environment: MutableMapping[str, str], words: Sequence[str], files: Iterable[str], settings: Settings
) -> How | None:
    """Tells the layer and the mapper of a program's record. Returns how it starts; None with no record.

    `words` is its command line, and `files` are its executable and its script.
    """
    path = environment[RECORD] = _path(environment, words, files, settings)
    record = None if needs_mapper(settings) else read(path)
    if record is None:
        return None
    # A run that cannot be counted is not slept through, or the sleep would never end.
    is_asleep = record.how == "asleep" and record.slept_runs < record.runs and count_run(path)
    if not is_asleep and record.how != "background":
        return "wait"
    wake_at_ns = time.monotonic_ns() + int(record.longest_s * 1e9) if is_asleep else 0
    variables = [f"{name}={value}" for name, value in environment.items() if name.startswith("CLMAP_")]
    # ipc/waking.c reads this.
    lines = [wake_at_ns, *variables, *(f"{digest:x}" for digest in record.builds)]
    environment[LATE] = "".join(f"{line}\n" for line in lines)
    return record.how


def wake_all() -> None:
    """Each program's next run then has a learner, which still hears of the runs that it has missed."""
    from pathlib import Path

    from clmap.core.files import atomic_write

    for path in list(Path(_folder(os.environ)).glob("[0-9a-f]*")):
        if record := read(str(path)):
            text = record._replace(how="wait", runs=0).text() + "." * record.slept_runs
            with suppress(OSError), atomic_write(path, durable=False) as stream:
                stream.write(text.encode())


def count_run(path: str) -> bool:
    """One without a learner. Returns whether it could be counted."""
    with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as stream:
        return bool(stream.write(b"."))
    return False


def state_folder(environment: Mapping[str, str]) -> str:
    """As `files.state_dir`, whose imports would take a third of all that `clmap run` may cost."""
    states = environment.get("XDG_STATE_HOME", "").strip() or os.path.expanduser("~/.local/state")
    return environment.get("CLMAP_STATE_DIR") or os.path.join(states, "clmap")


def _folder(environment: Mapping[str, str]) -> str:
    return os.path.join(state_folder(environment), "starts")


def _path(
    environment: Mapping[str, str], words: Sequence[str], files: Iterable[str], settings: Settings
) -> str:
    """A run with a log has the same record, so that what it finds out counts for those without."""
    folder = _folder(environment)
    # Installing or updating any library, a driver too, rewrites the linker's cache.
    drivers = [environment.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors", "/etc/ld.so.cache"]
    own = [LAYER, os.path.join(os.path.dirname(folder), "models"), *settings_file.existing(environment)]
    named = [str(settings.model or ""), settings.platform.removeprefix("host").removeprefix(":")]
    facts = (
        list(words),
        [_stamp(path) for path in (*files, *drivers, *own, *named)],
        settings.unlogged,
        sorted(pair for pair in environment.items() if pair[0].startswith(_DRIVERS_VARIABLES)),
        [environment.get(name) for name in ("LD_LIBRARY_PATH", "CLMAP_SYSFS_ROOT")],
        sorted(os.sched_getaffinity(0)),
    )
    # Not hashlib, which takes milliseconds to load. Two programs with one name would only wake each other.
    data = ascii(facts).encode()
    return os.path.join(folder, f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}")


def _stamp(path: str) -> tuple[int, ...]:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()
