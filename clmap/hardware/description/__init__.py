"""Platform files: finding one by name, reading it, and writing one."""

import os
from pathlib import Path

from clmap.core.errors import unknown
from clmap.core.files import shipped
from clmap.core.topology import Topology
from clmap.hardware.description.board import Description
from clmap.hardware.description.reader import read_description
from clmap.hardware.description.writer import format_description

__all__ = ["Description", "format_description", "load_description", "shipped_descriptions", "starting_file"]


def load_description(name_or_path: str | os.PathLike[str]) -> Description:
    """A shipped platform by name, in any letter case, or a platform file by path."""
    text = os.fspath(name_or_path)
    files = _shipped_files()
    if path := files.get(text.strip().lower()):
        return read_description(path)
    if os.sep in text or text.lower().endswith(".toml") or os.path.isfile(text):
        return read_description(Path(os.path.expanduser(text)))
    raise unknown("platform", text, (*files, "a path to a .toml file"))


def shipped_descriptions() -> list[Description]:
    return [load_description(name) for name in _shipped_files()]


def starting_file(topology: Topology) -> str:
    """A platform file that holds this topology, and as comments the keys of a power model."""
    return format_description(Description(Path(), topology, {}))


def _shipped_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("platforms").glob("*.toml"))}
