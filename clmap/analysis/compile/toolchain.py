"""Finds clang, and tells toolchains apart without running or importing them."""

import os
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from clmap.analysis.summary import AnalysisError


@dataclass(frozen=True, slots=True)
class Clang:
    command: tuple[str, ...]
    header_folder: str | None
    """Where `opencl-c-base.h` is, for a clang that cannot find it by itself."""
    identity: str
    """Changes when clang, llvmlite or the analysis itself does."""


def find_clang() -> Clang:
    if package_folder("llvmlite") is None:
        raise AnalysisError("this install has no compiler. Run `pip install llvmlite ziglang==0.13.0`.")
    if chosen := os.environ.get("CLMAP_CLANG", "").strip():
        program = _on_path(os.path.expanduser(chosen))
        if program is None:
            raise AnalysisError(f"CLMAP_CLANG: {chosen!r} is not a program. Name a clang, or unset it.")
        return _clang(program)
    zig = package_folder("ziglang")
    if zig and (zig / "lib" / "include" / "opencl-c-base.h").is_file():
        return _clang(str(zig / "zig"))
    # Oldest first: llvmlite reads the IR of any clang but a newer one.
    for name in (*(f"clang-{version}" for version in range(14, 31)), "clang"):
        if program := _on_path(name):
            return _clang(program)
    raise AnalysisError("no clang found. Run `pip install ziglang==0.13.0` or `apt install clang`.")


def _clang(program: str) -> Clang:
    identity = f"{_stamp(os.path.realpath(program))} {_readers()}"
    if Path(program).name == "zig":
        return Clang((program, "clang"), str(Path(program).resolve().parent / "lib" / "include"), identity)
    return Clang((program,), None, identity)


def _on_path(name: str) -> str | None:
    import shutil  # Few installs look on the path, and every first launch waits for the mapper's imports.

    found = shutil.which(name)
    return found and os.path.abspath(found)


@cache
def package_folder(name: str) -> Path | None:
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def _readers() -> str:
    llvmlite = package_folder("llvmlite")
    # Not pathlib, which would take three times as long: a first launch waits for this.
    own = (f"{folder}/{name}" for folder, _, names in os.walk(Path(__file__).parents[1]) for name in names)
    files = [
        *sorted(path for path in own if path.endswith(".py")),
        *([f"{llvmlite}/__init__.py"] if llvmlite else []),
    ]
    return " ".join(map(_stamp, files))


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{path}:{status.st_size}:{status.st_mtime_ns}"
