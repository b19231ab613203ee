"""Compiles the layer and the stand-in. The package's build runs this, and so can a contributor:

python -m clmap.layer.build [--target aarch64|armv7] [--into FOLDER]

With `--program FILE.c` it compiles that instead, so that the C example needs no system compiler either.
"""

import argparse
import os
import platform
import shlex
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from clmap.layer.header import header_text

SOURCES = Path(__file__).absolute().parent
FOLDERS = ("intercept", "launch", "memory", "sync", "ipc", "base")
"""The C of the layer. A file includes only from its own folder and from those that come later."""
LAYER_NAME = "libclmap_layer.so"
PRELOAD_NAME = "libclmap_masks.so"
STAND_IN_NAME = "libclmap_stand_in.so"

# glibc 2.28 is Debian 10's, so a wheel runs on any board that has a recent enough Python.
TARGETS = {
    "x86_64": ("-target", "x86_64-linux-gnu.2.28"),
    "aarch64": ("-target", "aarch64-linux-gnu.2.28"),
    "armv7": ("-target", "arm-linux-gnueabihf.2.28", "-mcpu=generic+v7a+vfp3d16+thumb2"),
}
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra")
_PRELOADED_EXPORTS = """{
    global: cl*; *gmon_start*; *_create; *spawn*; *exec*; system*; popen*; wordexp*; prctl*;
    local: *;
};"""
"""For Arm, zig links in its own `sin`, `exp` and more, which would replace a program's if preloaded.

The layer is opened locally, and so needs no list.
All are patterns, since a linker may refuse a plain name that one of the libraries lacks.
"""


def layer_sources() -> list[Path]:
    return sorted(path for folder in FOLDERS for path in (SOURCES / folder).glob("*.c"))


def compiler(target: str | None = None) -> list[str]:
    """zig's clang where its wheel is installed, which needs no system compiler; else `CC` or `cc`."""
    zig = find_spec("ziglang")
    is_native = target is None
    if is_native and struct.calcsize("P") == 8 and platform.libc_ver()[0] == "glibc":
        target = platform.machine()
    if zig is not None and zig.origin is not None and target in TARGETS:
        return [str(Path(zig.origin).with_name("zig")), "cc", *TARGETS[target]]
    if not is_native:
        raise SystemExit(f"Building for {target} needs the ziglang package.")
    return shlex.split(os.environ.get("CC") or "cc")


def build(into: Path, command: Sequence[str] | None = None) -> None:
    command = [
        *(command or compiler()),
        *FLAGS,
        "-iquote",
        str(SOURCES),
        "-O2",
        "-fno-unroll-loops",
        "-fno-tree-vectorize",
        "-fomit-frame-pointer",
        "-s",
        "-shared",
        "-Wl,-z,nodelete",
    ]
    into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=into) as name:
        scratch = Path(name).absolute()
        (scratch / "messages.h").write_text(header_text())
        # As one unit, so that a launch's path through several files is optimised as a whole.
        _run(
            [*command, "-flto", "-I", scratch, *layer_sources(), "-ldl", "-o", scratch / "layer.so"], scratch
        )
        (scratch / "exports").write_text(_PRELOADED_EXPORTS)
        command += ["-Xlinker", "--version-script", "-Xlinker", str(scratch / "exports")]
        _run([*command, *SOURCES.glob("stand_in/*.c"), "-ldl", "-o", scratch / STAND_IN_NAME], scratch)
        _run([*command, *SOURCES.glob("preload/*.c"), "-ldl", "-o", scratch / PRELOAD_NAME], scratch)
        # Replaced, not written over: a running program may have the old ones mapped.
        (scratch / "layer.so").replace(into / LAYER_NAME)
        for library in (STAND_IN_NAME, PRELOAD_NAME):
            (scratch / library).replace(into / library)


def build_program(source: Path, into: Path, command: Sequence[str] | None = None) -> Path:
    into.mkdir(parents=True, exist_ok=True)
    _run([*(command or compiler()), "-O1", source, "-ldl", "-o", into / source.stem], into)
    return into / source.stem


def _run(command: Sequence[str | Path], scratch: Path) -> None:
    environment = dict(os.environ)
    # zig fails without a cache, and containers and packagers often build with no home to keep one in.
    if not os.access(environment.get("XDG_CACHE_HOME") or environment.get("HOME", ""), os.W_OK):
        environment.setdefault("ZIG_GLOBAL_CACHE_DIR", str(scratch.absolute() / "zig-cache"))
    try:
        subprocess.run(command, check=True, env=environment)
    except OSError as error:
        raise SystemExit(f"{command[0]}: {error.strerror}. clmap's layer needs ziglang or gcc.") from None
    except subprocess.CalledProcessError:
        raise SystemExit(f"{command[0]} could not compile {Path(command[-1]).name}.") from None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compile clmap's layer.")
    parser.add_argument("--target", choices=TARGETS)
    parser.add_argument("--into", type=Path, default=SOURCES / "lib")
    parser.add_argument("--program", type=Path)
    arguments = parser.parse_args(sys.argv[1:])
    if arguments.program:
        build_program(arguments.program, arguments.into, compiler(arguments.target))
    else:
        build(arguments.into, compiler(arguments.target))
