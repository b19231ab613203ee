"""What a program's earlier runs have shown of its chains. Each program has one small file."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from clmap.analysis.cache import digest
from clmap.core.files import state_dir, take_lock
from clmap.core.settings_file import program_name
from clmap.core.state_file import StateFile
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
_FILE_NAME = re.compile(r"/|\.[A-Za-z]\w*$")


class _Contents(NamedTuple):
    ends: dict[str, KernelDiscontinuity]
    shown: dict[str, None]
    suspect: str


class ChainRecord:
    def __init__(self, process: Process) -> None:
        self._path = state_dir() / "chains" / f"{_program_key(process)}.json"
        self._file = StateFile(self._path, FORMAT, VERSION, MAX_BYTES)
        # A word such as `--threshold` can change what a program launches. A number or a file seldom does.
        self._words = " ".join(word for word in process.argv[1:] if word.replace("-", "_").isidentifier())
        self._with_numbers = "\0".join(word for word in process.argv[1:] if not _FILE_NAME.search(word))
        self._known = self._read() or _Contents({}, {}, "")
        with suppress(OSError):
            os.utime(self._path)

    @property
    def suspect(self) -> str:
        """The name of a kernel with a discontinuity that some run has had; empty if none has."""
        return self._known.suspect

    def end_of(self, kernel: str, position: int) -> KernelDiscontinuity | None:
        """The discontinuity that the buffers of this argument have been seen to lead to."""
        return self._known.ends.get(f"{kernel} {position}")

    def has_shown(self, kernel: str, *, in_full: bool = False) -> bool:
        """Whether a run with these words has had the kernel, and exited.

        `in_full` asks for one with the same numbers too, which is not known to have stopped early.
        """
        return self._in_such_a_run(kernel, in_full) in self._known.shown

    def add(
        self,
        ends: Mapping[tuple[str, int], KernelDiscontinuity],
        shown: Iterable[str],
        shown_in_full: Iterable[str] = (),
        suspect: str = "",
    ) -> None:
        """Other processes may be adding to the file too. That it cannot be written is no error."""
        news = _Contents(
            {f"{kernel} {position}": end for (kernel, position), end in ends.items()},
            {self._in_such_a_run(kernel, False): None for kernel in shown}
            | {self._in_such_a_run(kernel, True): None for kernel in shown_in_full},
            suspect,
        )
        if _merged(self._known, news) == self._known:
            return
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                # To lose another's news is better than to lose this run's.
                with suppress(BlockingIOError):
                    take_lock(folder, _LOCK_PATIENCE_S)
                if (stored := self._read()) is not None:
                    self._write(_merged(stored, news))
            finally:
                os.close(folder)

    def _in_such_a_run(self, kernel: str, in_full: bool) -> str:
        return digest(kernel, *(("in full", self._with_numbers) if in_full else (self._words,)))[:16]

    def _read(self) -> _Contents | None:
        return self._file.read(_parse, _Contents({}, {}, ""))

    def _write(self, contents: _Contents) -> None:
        if len(contents.ends) > MAX_ENTRIES:
            # With an end forgotten, what its run has shown would be taken for harmless.
            contents = contents._replace(ends=dict(list(contents.ends.items())[-MAX_ENTRIES:]), shown={})
        self._known, shown = contents, list(contents.shown)[-MAX_ENTRIES:]
        self._file.write({**contents._asdict(), "shown": shown})
        trim(self._path.parent, max_bytes=16 * MAX_BYTES, max_entries=MAX_PROGRAMS)


def _parse(data: Any) -> _Contents:
    ends = {argument: KernelDiscontinuity(*map(str, end)) for argument, end in data["ends"].items()}
    return _Contents(ends, dict.fromkeys(data["shown"]), str(data.get("suspect", "")))


def _merged(older: _Contents, newer: _Contents) -> _Contents:
    return _Contents(older.ends | newer.ends, older.shown | newer.shown, older.suspect or newer.suspect)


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
