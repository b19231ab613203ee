"""Runs inside the user's program: saves the first launch of each kind, and counts the rest."""

import atexit
import math
import os
import sys
import time
import zlib
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from clmap.core.errors import warn_once
from clmap.core.files import write_text
from clmap.intercept.arguments import Local
from clmap.intercept.observe import BufferArgument, ObservedLaunch, observing
from clmap.training.collect.saved import SavedLaunch, device_names, write_blob

MAX_KINDS_PER_KERNEL = 16
MAX_BYTES = 4 << 30
_WRITE_EVERY_S = 1.0

_until_exit = ExitStack()


def start_capturing(folder: str) -> None:
    recorder = _Recorder(Path(folder))
    _until_exit.enter_context(observing(recorder.observe))
    atexit.register(recorder.flush)
    os.register_at_fork(after_in_child=recorder.kinds.clear)


@dataclass(slots=True)
class _Kind:
    path: Path
    first: SavedLaunch
    launches: int = 0
    host_s: float = 0.0
    written_at_s: float = 0.0

    def write(self) -> None:
        replace(self.first, launches=self.launches, host_s=self.host_s).write(self.path)
        self.written_at_s = time.monotonic()


class _Recorder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kinds: dict[str, _Kind] = {}
        self._skipped: set[str] = set()
        self._saved_bytes = 0

    def observe(self, launch: ObservedLaunch) -> None:
        try:
            if problem := launch.problem or self._record(launch):
                self._skip(f"launches of {launch.name}: {problem.splitlines()[0].rstrip('.')}")
        except (OSError, MemoryError, cl.Error) as error:
            warn_once(f"a launch of {launch.name} could not be saved: {error}")

    def flush(self) -> None:
        try:
            for kind in self.kinds.values():
                kind.write()
        except OSError as error:
            warn_once(f"the last launches could not be counted: {error}")

    def _record(self, launch: ObservedLaunch) -> str | None:
        name = _kind_name(launch)
        if name not in self.kinds and (problem := self._add_kind(name, launch)):
            return problem
        kind = self.kinds[name]
        kind.launches += 1
        kind.host_s += launch.host_s
        # The program may be killed, and then these counts are the last.
        if kind.launches.bit_count() == 1 or time.monotonic() - kind.written_at_s > _WRITE_EVERY_S:
            kind.write()
        return None

    def _add_kind(self, name: str, launch: ObservedLaunch) -> str | None:
        assert launch.summary is not None
        if (
            sum(other.startswith(f"{launch.name} {launch.summary.key} ") for other in self.kinds)
            >= MAX_KINDS_PER_KERNEL
        ):
            return f"only its first {MAX_KINDS_PER_KERNEL} sizes are kept"
        if self._saved_bytes + launch.shape.transfer_bytes > MAX_BYTES:
            return f"the saved inputs would pass {MAX_BYTES >> 30} GiB"
        self._saved_bytes += launch.shape.transfer_bytes
        # Workers of multiprocessing end without running atexit's handlers.
        if not self.kinds and (workers := sys.modules.get("multiprocessing.util")):
            workers.Finalize(None, self.flush, exitpriority=0)
        path = self.folder / f"{time.time_ns()}-{os.getpid()}.json"
        self.kinds[name] = _Kind(path, _save(self.folder, name, launch))
        return None

    def _skip(self, line: str) -> None:
        if line not in self._skipped:
            self._skipped.add(line)
            write_text(self.folder / f"{zlib.crc32(line.encode()):x}.skipped", line)


def _kind_name(launch: ObservedLaunch) -> str:
    """The same for launches whose sizes, and whose scalars that steer loops, are within a factor of two."""
    assert launch.summary is not None
    shape = launch.shape
    numbers = (*shape.global_size, *(shape.scalars.get(position, 0) for position in launch.summary.steering))
    buckets = [math.frexp(number)[1] for number in numbers]
    return f"{launch.name} {launch.summary.key} {buckets} {shape.local_size}"


def _identity(buffer: BufferArgument) -> tuple[int, int, int]:
    return id(buffer.whole), buffer.offset, buffer.size


def _save(folder: Path, kind: str, launch: ObservedLaunch) -> SavedLaunch:
    assert launch.source is not None
    buffers = {_identity(value): value for value in launch.arguments if isinstance(value, BufferArgument)}

    def described(value: Any) -> dict[str, Any]:
        if isinstance(value, BufferArgument):
            return {"buffer": list(buffers).index(_identity(value))}
        if isinstance(value, Local):
            return {"local": value.size_bytes}
        return {} if value is None else {"hex": value.hex()}

    return SavedLaunch(
        kind,
        launch.name,
        write_blob(folder, launch.source),
        os.fsdecode(launch.options),
        str(launch.directory),
        device_names(launch.queue.device),
        launch.shape,
        None if launch.global_offset is None else list(launch.global_offset),
        [described(value) for value in launch.arguments],
        [write_blob(folder, _contents(launch, buffer)) for buffer in buffers.values()],
    )


def _contents(launch: ObservedLaunch, buffer: BufferArgument) -> memoryview:
    contents = np.empty(buffer.size, np.uint8)
    cl.enqueue_copy(
        launch.queue, contents, buffer.whole, src_offset=buffer.offset, wait_for=list(launch.wait_for)
    )
    return contents.data
