"""The source behind a program that was made from a binary, from headers in memory, or by linking."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from clmap.analysis import cache
from clmap.core.files import atomic_write, cache_dir
from clmap.core.trimming import trim
from clmap.layer.messages import EmbeddedHeader
from clmap.mapper.program import foreign_caches
from clmap.mapper.program.foreign_caches import BinaryDigest

_DEFINED = re.compile(rb"#\s*define\s+(\w+)")
_FUNCTION = re.compile(rb"(\w+)\s*\([^(){};]*\)\s*\{")
_LASTING = re.compile(
    rb"#\s*(?:include|undef|pragma(?!\s+(?:unroll|OPENCL\s+EXTENSION\b[^\n]*enable)))|\\\s*\Z"
    rb"|\b_Pragma\b|\b__COUNTER__\b"
)
_MAX_HEADER_SETS, _MAX_HEADER_BYTES = 512, 64 << 20


@dataclass(frozen=True, slots=True)
class BuildInputs:
    """What a program was built from."""

    source: bytes
    options: bytes
    folder: Path
    """Where relative paths start."""
    started_ns: int
    """A header that has changed since then is not the one that the driver read. 0 if none can be trusted."""
    guessed_for: BinaryDigest | None = None
    """A binary that may have been built with more options, from a driver's variable that was set then."""


def remember(binary: BinaryDigest, recipe: BuildInputs) -> None:
    """The program has read this binary, and may build from it in this run or a later one."""
    if recipe.guessed_for is not None:
        return
    texts = [recipe.source.decode("latin-1"), recipe.options.decode("latin-1"), str(recipe.folder)]
    cache.store(cache.digest("recipe 2", binary.digest), [*texts, recipe.started_ns], {})


def recall(
    binary: BinaryDigest,
    given: BuildInputs,
    devices: Sequence[tuple[str, ...]],
    environment: dict[str, str],
    *,
    takes_variables: bool,
) -> BuildInputs | None:
    """`given` is how the binary is being built, and `devices` has each one's `Devices.labels`.

    No foreign cache knows what the variables were, for a driver that `takes_variables` as options.
    """
    if known := cache.load(cache.digest("recipe 2", binary.digest)):
        source, options, folder, started_ns = known
        return BuildInputs(source.encode("latin-1"), options.encode("latin-1"), Path(folder), started_ns)
    # tinygrad gives no options, at either time.
    if b"pyopencl" in given.options:
        found = foreign_caches.in_pyopencls(binary, given.options, devices, environment)
    else:
        found = foreign_caches.in_tinygrads(binary, environment)
    if found:
        started_ns = 0 if foreign_caches.may_include_others(found, given.options) else given.started_ns
        source = found if takes_variables else foreign_caches.CACHE_BREAKER.sub(b"", found)
        recipe = replace(
            given, source=source, started_ns=started_ns, guessed_for=binary if takes_variables else None
        )
        remember(binary, recipe)
        return recipe
    return None


def common(recipes: Sequence[BuildInputs | None]) -> BuildInputs | None:
    """What a program's binaries all came from. Each device's may have been built at another time."""
    known = [recipe for recipe in recipes if recipe]
    if len(known) < len(recipes) or len({replace(recipe, started_ns=0) for recipe in known}) != 1:
        return None
    return min(known, key=lambda recipe: recipe.started_ns)


def with_headers(recipe: BuildInputs, headers: Sequence[EmbeddedHeader]) -> BuildInputs | None:
    """Headers that the program passed from memory become files in the cache. None if they cannot."""
    if not headers:
        return recipe
    folder = cache_dir() / "headers" / cache.digest(*(part for header in headers for part in header))[:32]
    try:
        is_new = not folder.exists()
        # Where two have one name, the first counts.
        for name, contents in dict(reversed(headers)).items():
            relative = Path(os.fsdecode(name))
            if relative.is_absolute() or ".." in relative.parts or (recipe.folder / relative).exists():
                return None
            if not (folder / relative).exists():
                with atomic_write(folder / relative, durable=False) as stream:
                    stream.write(contents.rstrip(b"\0"))
        os.utime(folder)
        if is_new:
            trim(folder.parent, max_bytes=_MAX_HEADER_BYTES, max_entries=_MAX_HEADER_SETS)
        newest_ns = max(path.stat().st_ctime_ns for path in folder.rglob("*"))
    except (OSError, ValueError):
        return None
    quoted = f'"{folder}"' if " " in str(folder) else folder
    options = b"-I %b %b" % (os.fsencode(quoted), recipe.options)
    return replace(recipe, options=options, started_ns=max(recipe.started_ns, newest_ns))


def joined(units: Sequence[BuildInputs]) -> BuildInputs | None:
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
