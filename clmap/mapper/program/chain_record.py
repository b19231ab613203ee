"""What a program's earlier runs have shown of its chains. Each program has one small file."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clmap.analysis.cache import digest
from clmap.core.errors import InputError, warn_once
from clmap.core.files import atomic_write, check_format, state_dir, take_lock
from clmap.core.settings_file import program_name
from clmap.core.trimming import trim
from clmap.mapper.program.chain_graph import KernelDiscontinuity
from clmap.mapper.program.processes import Process

FORMAT, VERSION = "clmap-chains", 1
MAX_ENTRIES = 8192
MAX_PROGRAMS = 256
MAX_BYTES = 4 << 20
_LOCK_PATIENCE_S = 0.5
_PROGRAM_BYTES = 1 << 20
"""So much of a program's file tells it from others, and from its own other versions."""


class ChainRecord:
    def __init__(self, process: Process) -> None:
        self._path = state_dir() / "chains" / f"{_program_key(process)}.json"
        # A word such as `--threshold` can change what a program launches. A number or a file seldom does.
        self._words = " ".join(word for word in process.argv[1:] if word.replace("-", "_").isidentifier())
        self._ends, self._shown = self._read() or ({}, {})
        with suppress(OSError):
            os.utime(self._path)

    def end_of(self, kernel: str, position: int) -> KernelDiscontinuity | None:
        """The discontinuity that the buffers of this argument have been seen to lead to."""
        return self._ends.get(f"{kernel} {position}")

    def has_shown(self, kernel: str) -> bool:
        """Whether a whole run like this one has had the kernel, and so has shown what follows it."""
        return self._in_such_a_run(kernel) in self._shown

    def add(self, ends: Mapping[tuple[str, int], KernelDiscontinuity], shown: Iterable[str]) -> None:
        """Other processes may be adding to the file too. That it cannot be written is no error."""
        new_ends = {f"{kernel} {position}": end for (kernel, position), end in ends.items()}
        new_shown = dict.fromkeys(map(self._in_such_a_run, shown))
        if new_ends.items() <= self._ends.items() and new_shown.keys() <= self._shown.keys():
            return
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                # To lose another's news is better than to lose this run's.
                with suppress(BlockingIOError):
                    take_lock(folder, _LOCK_PATIENCE_S)
                if (stored := self._read()) is not None:
                    self._write(stored[0] | new_ends, stored[1] | new_shown)
            finally:
                os.close(folder)

    def _in_such_a_run(self, kernel: str) -> str:
        return digest(kernel, self._words)[:16]

    def _read(self) -> tuple[dict[str, KernelDiscontinuity], dict[str, None]] | None:
        """None for a newer clmap's file, which is left alone."""
        try:
            with self._path.open("rb") as stream:
                data: Any = json.loads(stream.read(MAX_BYTES))
            if data["format"] == FORMAT and data["version"] > VERSION:
                return None
            check_format(self._path, data, FORMAT, VERSION)
            ends = {argument: KernelDiscontinuity(*map(str, end)) for argument, end in data["ends"].items()}
            return ends, dict.fromkeys(data["shown"])
        except OSError:
            return {}, {}
        except (InputError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            warn_once(f"{self._path} is damaged, and is started afresh.")
            return {}, {}

    def _write(self, ends: dict[str, KernelDiscontinuity], shown: dict[str, None]) -> None:
        if len(ends) > MAX_ENTRIES:
            # With an end forgotten, what its run has shown would be taken for harmless.
            ends, shown = dict(list(ends.items())[-MAX_ENTRIES:]), {}
        self._ends, self._shown = ends, shown
        data = {"format": FORMAT, "version": VERSION, "ends": ends, "shown": list(shown)[-MAX_ENTRIES:]}
        with atomic_write(self._path, durable=False) as stream:
            stream.write(json.dumps(data).encode())
        trim(self._path.parent, max_bytes=16 * MAX_BYTES, max_entries=MAX_PROGRAMS)


def _program_key(process: Process) -> str:
    """For Python, the program is the script."""
    name = program_name(process.argv)
    script = next((word for word in process.argv[1:] if os.path.basename(word) == name), None)
    path = process.folder() / script if script else Path(f"/proc/{process.pid}/exe")
    code = b""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                code = stream.read(_PROGRAM_BYTES)
    inline = process.argv[2:3] if process.argv[1:2] == ["-c"] and name.startswith("python") else []
    return digest(name, code, *inline)[:16]
