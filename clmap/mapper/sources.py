"""The source behind a program that was made from a binary, from headers in memory, or by linking."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from clmap.analysis import cache
from clmap.core.files import atomic_write, cache_dir
from clmap.layer.messages import EmbeddedHeader

_DEFINED = re.compile(rb"#\s*define\s+(\w+)")
_FUNCTION = re.compile(rb"(\w+)\s*\([^(){};]*\)\s*\{")
_LASTING = re.compile(
    rb"#\s*(?:include|undef|pragma(?!\s+(?:unroll|OPENCL\s+EXTENSION\b[^\n]*enable)))|\\\s*\Z"
)


@dataclass(frozen=True, slots=True)
class Recipe:
    """What a program was built from."""

    source: bytes
    options: bytes
    folder: Path
    """Where relative paths start."""
    started_ns: int
    """A header that has changed since then is not the one that the driver read."""


class BinaryDigest(NamedTuple):
    digest: str
    size: int


def remember(binary: BinaryDigest, recipe: Recipe) -> None:
    """The program has read this binary, and may build from it in this run or a later one."""
    texts = [recipe.source.decode("latin-1"), recipe.options.decode("latin-1"), str(recipe.folder)]
    cache.store(cache.digest("binary", binary.digest), [*texts, recipe.started_ns], {})


def recall(binary: BinaryDigest, given: Recipe, environment: dict[str, str]) -> Recipe | None:
    """`given` is how the binary is being built."""
    if known := cache.load(cache.digest("binary", binary.digest)):
        source, options, folder, started_ns = known
        return Recipe(source.encode("latin-1"), options.encode("latin-1"), Path(folder), started_ns)
    # pyopencl builds its cached binaries with their first options, and only if their headers are unchanged.
    # tinygrad gives no options at either time.
    find = _in_pyopencls_cache if b"pyopencl" in given.options else _in_tinygrads_cache
    if found := find(binary, environment):
        remember(binary, recipe := replace(given, source=found))
        return recipe
    return None


def _users_caches(environment: dict[str, str]) -> Path:
    return Path(environment.get("XDG_CACHE_HOME") or Path(environment.get("HOME") or Path.home(), ".cache"))


def _in_pyopencls_cache(binary: BinaryDigest, environment: dict[str, str]) -> bytes | None:
    """It keeps each source beside its binary, so those from before clmap was installed are known too."""
    for path in _users_caches(environment).glob("pyopencl/pyopencl-compiler-cache-*/*/binary"):
        with suppress(OSError):
            if (
                path.stat().st_size == binary.size
                and hashlib.sha256(path.read_bytes()).hexdigest() == binary.digest
            ):
                return path.with_name("source.cl").read_bytes()
    return None


def _in_tinygrads_cache(binary: BinaryDigest, environment: dict[str, str]) -> bytes | None:
    """A table for each device, from source to pickled binary. The pickle is trimmed, never loaded."""
    path = Path(environment.get("CACHEDB") or _users_caches(environment) / "tinygrad" / "cache.db")
    if not os.path.isfile(path):
        return None
    import sqlite3

    address = f"{path.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0.1, uri=True)) as database:
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'compile_cl_*'"
        for (table,) in database.execute(tables).fetchall():
            quoted = table.replace('"', '""')
            rows = f'SELECT CAST(key AS BLOB), val FROM "{quoted}" WHERE length(val) - ? BETWEEN 2 AND 32'
            for source, pickled in database.execute(rows, (binary.size,)):
                if hashlib.sha256(pickled[-2 - binary.size : -2]).hexdigest() == binary.digest:
                    return bytes(source)
    return None


def with_headers(recipe: Recipe, headers: Sequence[EmbeddedHeader]) -> Recipe | None:
    """Headers that the program passed from memory become files in the cache. None if they cannot."""
    if not headers:
        return recipe
    folder = cache_dir() / "headers" / cache.digest(*(part for header in headers for part in header))[:32]
    try:
        # Where two have one name, the first counts.
        for name, contents in dict(reversed(headers)).items():
            relative = Path(os.fsdecode(name))
            if relative.is_absolute() or ".." in relative.parts or (recipe.folder / relative).exists():
                return None
            if not (folder / relative).exists():
                with atomic_write(folder / relative, durable=False) as stream:
                    stream.write(contents.rstrip(b"\0"))
        newest_ns = max(path.stat().st_ctime_ns for path in folder.rglob("*"))
    except (OSError, ValueError):
        return None
    options = b'-I "%b" %b' % (os.fsencode(folder), recipe.options) if " " in str(folder) else None
    options = options or b"-I %b %b" % (os.fsencode(folder), recipe.options)
    return replace(recipe, options=options, started_ns=max(recipe.started_ns, newest_ns))


def joined(units: Sequence[Recipe]) -> Recipe | None:
    """One source that means what the linked units do. None where one could change what the next means.

    Any other clash, as of two static functions, fails to compile, and the kernels then stay home.
    """
    from clmap.analysis.ir.library import builtin  # Few programs link, and all wait for the mapper's imports.

    if not units or len({(unit.options, unit.folder) for unit in units}) > 1:
        return None
    *first, last = sorted(units, key=lambda unit: bool(_LASTING.search(unit.source)))
    parts = []
    for unit in first:
        names = _DEFINED.findall(unit.source)
        if _LASTING.search(unit.source) or any(name in unit.options for name in names):
            return None
        # Its own `min`, say, would be called by the later units too.
        functions = (name.decode() for name in _FUNCTION.findall(unit.source))
        if b"overloadable" in unit.source or any(builtin(name)[0] != "unknown" for name in functions):
            return None
        # The `#undef` would take a driver's own macro from the later units.
        parts += [b"#ifdef %b\n#error a linked unit redefines %b\n#endif" % (name, name) for name in names]
        parts += [b"#line 1", unit.source, *(b"#undef " + name for name in names), b"#line 1"]
    return replace(last, source=b"\n".join([*parts, last.source]))
