"""The memory's clock that `clmap tune` has kept for a program. A program's start waits for this file."""

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress

from clmap.cli.program import Command
from clmap.core.settings import Settings
from clmap.layer.start_record import state_folder

_FORMAT = {"format": "clmap-hold", "version": 1}
_MAX_RECORDS, _MAX_BYTES = 512, 1 << 16


class TunedHold:
    """For one command line under these settings, until its executable or its script changes."""

    def __init__(self, command: Command, settings: Settings) -> None:
        self._command, self._settings = command, settings
        self._folder = os.path.join(state_folder(os.environ), "holds")

    def applied(self) -> Settings:
        """The settings with that clock held. A record that no longer fits the machine is passed over."""
        if os.path.isdir(self._folder):
            with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
                path, key = self._place()
                found = json.loads(_text(path))
                fits = all(_text(name) == text for name, text in found["files"].items())
                if fits and found["key"] == key and _FORMAT.items() <= found.items():
                    return holding(self._settings, found["memory"])
        return self._settings

    def keep(self, memory: int | str, files: Mapping[str, str]) -> None:
        """It holds while `files`, which list the memory's steps, read the same."""
        from pathlib import Path

        from clmap.core.files import write_text
        from clmap.core.trimming import trim

        path, key = self._place()
        write_text(Path(path), json.dumps(_FORMAT | {"key": key, "memory": memory, "files": dict(files)}))
        trim(Path(self._folder), max_bytes=_MAX_RECORDS * _MAX_BYTES, max_entries=_MAX_RECORDS)

    def forget(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._place()[0])

    def _place(self) -> tuple[str, str]:
        """The record's path, and a digest of all that it is for."""
        words, stamps = self._command.words, []
        script = words[words.index("--") + 1] if self._command.is_python and "--" in words[:-1] else ""
        for path in (self._command.path, script):
            with suppress(OSError, ValueError):
                stamps.append((os.path.realpath(path), os.stat(path).st_mtime_ns))
        settings = self._settings.unlogged
        data = ascii((words, stamps, settings, os.environ.get("CLMAP_SYSFS_ROOT"))).encode()
        return os.path.join(self._folder, f"{zlib.crc32(data):08x}.json"), f"{zlib.adler32(data):08x}"


def holding(settings: Settings, memory: int | str) -> Settings:
    own = settings.texts(["hold"])["hold"]
    return settings.updated({"hold": f"{own},memory={memory}".removeprefix(",")})


def _text(path: str) -> str:
    with open(path, encoding="latin-1") as stream:
        return stream.read(_MAX_BYTES)
