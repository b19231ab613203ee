"""Finds and reads the settings files. Each program's start looks for them, so the parser loads on use."""

import os
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from clmap.core.errors import InputError, unknown

LAUNCHED = "_CLMAP_PROGRAM"
"""The variable that names the PROGRAM of `clmap run`, whose table also holds for its children."""
NO_FILES = "_CLMAP_NO_FILES"
"""The variable that is set for a run that only observes a program, and so must not follow the files."""
MAX_BYTES = 1 << 20
_PROGRAMS = "programs"


class FileSetting(NamedTuple):
    program: str | None
    """None at the top of the file."""
    name: str
    value: Any
    place: Callable[[], str]
    """Works out its file and line."""


def machine_file(environment: Mapping[str, str] = os.environ) -> str:
    """Tests name another folder, so that they do not depend on the machine that runs them."""
    return os.path.join(environment.get("_TEST_CLMAP_ETC") or "/etc", "clmap.toml")


def service_file(sysfs_root: str) -> str:
    """Where a running service states its caps. As with the machine's file, each run then takes a lease."""
    return f"/run/clmap/caps-{zlib.crc32(os.fsencode(os.path.realpath(sysfs_root))):08x}.toml"


def existing(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The service's, the machine's and the user's, if they exist. A relative folder is never looked in."""
    folder = environment.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(folder):
        folder = os.path.join(environment.get("HOME") or os.path.expanduser("~"), ".config")
    services = service_file(environment.get("CLMAP_SYSFS_ROOT") or "/sys")
    paths = [machine_file(environment), os.path.join(folder, "clmap", "config.toml")]
    # Only those whom it serves can read that one.
    paths[:0] = [services] * os.access(services, os.R_OK)
    return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]


def program_name(argv: Sequence[str]) -> str:
    """The name of its file. For Python, that is the script or the module, and not the interpreter."""
    words = iter(argv)
    name = os.path.basename(next(words, ""))
    for word in words if name.startswith(("python", "pypy")) else ():
        if not word.startswith("-"):
            return os.path.basename(word.rstrip("/"))
        if word.startswith("-m") and word != "-m":
            return word[2:]
        if word in ("-c", "-"):
            break
        if word in ("-W", "-X"):
            next(words, "")
    return name


def read_entries(
    path: str, names: Collection[str], read: Callable[[str, Any, str], Any]
) -> list[FileSetting]:
    """All of a file, checked. `read` takes one of `names`, its value and the file's folder."""
    from pathlib import Path

    from clmap.core.toml_file import place_of, read_toml

    data, text = read_toml(Path(path), max_bytes=MAX_BYTES)
    entries = []
    for table, name, value in _walk(data, names):
        place = partial(place_of, Path(path), text, (*table, name))
        try:
            if table == (_PROGRAMS,) or (not table and name == _PROGRAMS):
                raise InputError(f"a program's settings go under a heading such as [{_PROGRAMS}.camera].")
            if name not in names:
                raise unknown("setting", name, names if table else (*names, _PROGRAMS))
            if "/" in (program := ".".join(table[1:])):
                raise InputError(f"name the program {program!r} by its file alone, with no folder.")
            entries.append(
                FileSetting(program or None, name, read(name, value, os.path.dirname(path)), place)
            )
        except InputError as error:
            raise InputError(f"{place()}: {error}") from None
    return entries


def _walk(data: dict[str, Any], names: Collection[str]) -> Iterator[tuple[tuple[str, ...], str, Any]]:
    """Each value with its table and key. To TOML, `[programs.app.py]` is a table `py` inside `app`."""
    tables: list[tuple[tuple[str, ...], dict[str, Any]]] = [((), data)]
    for table, items in tables:
        for key, value in items.items():
            if isinstance(value, dict) and _leads_to_program(table, key, value, names):
                tables.append(((*table, key), value))
            else:
                yield table, key, value


def _leads_to_program(
    table: tuple[str, ...], key: str, items: dict[str, Any], names: Collection[str]
) -> bool:
    if len(table) < 2:
        return bool(table) or key == _PROGRAMS
    if key in names or all(name in names for name in items):
        return key not in names
    import difflib

    # Clocks under `hodl` are a mistake in this program's table, and not a program whose name ends in `.hodl`.
    return not difflib.get_close_matches(key, ("hold", "pin"), cutoff=0.7)
