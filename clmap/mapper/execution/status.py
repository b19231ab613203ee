"""A process's line in `clmap status`: a file in its user's private folder, and a word to any keeper."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clmap.core.settings import Settings
from clmap.core.settings_file import program_name
from clmap.hardware.linux import run_folders, sysfs
from clmap.hardware.linux.leasing.wire import MAX_TEXT
from clmap.mapper.execution.activity import Activity
from clmap.mapper.program.processes import Process

_SHOW_EVERY_S = 0.5

Tell = Callable[[str, Mapping[str, Any]], None]


class StatusFile:
    def __init__(self, pid: int, settings: Settings, tell: Tell | None, name: str | None = None) -> None:
        self._pid, self._goal, self._tell = pid, str(settings.goal), tell
        # Read afresh: `clmap run` may have become the program since it first spoke.
        self._name = _shown(name or program_name(Process(pid).argv))
        self._path: Path | None = None
        self._line: Mapping[str, Any] = {}
        self._show_at_s = 0.0

    def show(self, activity: Activity, frames: tuple[int | None, int | None] = (None, None)) -> None:
        """`frames` are all of them, and the late ones."""
        if time.monotonic() < self._show_at_s:
            return
        self._show_at_s = time.monotonic() + _SHOW_EVERY_S
        line = {
            "pid": self._pid,
            "name": self._name,
            "goal": self._goal,
            "config": activity.config and _shown(str(activity.config)),
            "launches": activity.launches,
            **dict(zip(("frames", "late_frames"), frames, strict=True)),
        }
        if self._tell is not None:
            self._tell("program", line)
        if line != self._line:
            self._line = line
            with suppress(OSError):
                self._path = self._path or run_folders.status_file(sysfs.sysfs_root(), self._pid)
                partial = self._path.with_suffix(".partial")
                partial.write_text(json.dumps(line))
                partial.replace(self._path)

    def close(self) -> None:
        if self._line and self._tell is not None:
            self._tell("forget", {"pid": self._pid})
        self._line = {}
        if self._path is not None:
            self._path.unlink(missing_ok=True)


def _shown(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text[:MAX_TEXT])
