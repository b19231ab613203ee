"""Which way the layer gets into programs on this machine, found by trying it in child processes."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from clmap.layer import loading

_PATIENCE_S = 60

# As a program would, each asks for the drivers, which is when a loader loads its layers.
_LIST_DRIVERS = {
    "system": """
library, handles, count = ctypes.CDLL("libOpenCL.so.1"), (ctypes.c_void_p * 64)(), ctypes.c_uint32()
library.clGetPlatformIDs(len(handles), handles, ctypes.byref(count))
for handle in handles[: count.value]:
    name = ctypes.create_string_buffer(1024)
    library.clGetPlatformInfo(ctypes.c_void_p(handle), 0x0902, ctypes.c_size_t(len(name)), name, None)
    drivers.append(name.value.decode(errors="replace"))
""",
    "pyopencl": """
import pyopencl
with contextlib.suppress(pyopencl.LogicError):
    drivers += [driver.name for driver in pyopencl.get_platforms()]
""",
}
# Drivers print on standard output.
_BEFORE = """
import contextlib, ctypes, json, os, sys
drivers, answer = [], os.dup(1)
os.dup2(2, 1)
"""
_AFTER = """
with open("/proc/self/maps", errors="replace") as stream:
    has_stand_in = os.path.realpath(sys.argv[2]) in stream.read()
os.write(answer, json.dumps([drivers, ctypes.CDLL(sys.argv[1]).clmap_loaders(), has_stand_in]).encode())
os._exit(0)
"""


@dataclass(frozen=True, slots=True)
class Attempt:
    """How one kind of program fared."""

    library: str
    """`system` for programs that use the system's libOpenCL, or `pyopencl`, whose wheel has its own."""
    way: str | None = None
    """`layer` or `stand-in`; None if the layer was not loaded."""
    drivers: tuple[str, ...] = ()
    """Those that such a program sees."""
    problem: str | None = None
    """What went wrong. It is no problem that a library, or every driver, is simply not there."""


def try_ways_in() -> list[Attempt]:
    """Raises `ClmapError` if the layer has not been built."""
    environment = dict(os.environ)
    system = loading.prepare(environment, own_mapper=True)
    # So the layer loads, and then stands aside.
    del environment[loading.ADDRESS]
    absent = [Attempt("system")] if system.library is None else []
    with ThreadPoolExecutor() as threads:
        return [*absent, *threads.map(partial(_attempt, environment), list(_LIST_DRIVERS)[len(absent) :])]


def _attempt(environment: dict[str, str], library: str) -> Attempt:
    script = _BEFORE + _LIST_DRIVERS[library] + _AFTER
    command = [sys.executable, "-P", "-c", script, loading.LAYER, loading.STAND_IN]
    try:
        ended = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S
        )
    except subprocess.TimeoutExpired:
        return Attempt(library, problem=f"listing the drivers took over {_PATIENCE_S} s")
    if ended.returncode or not ended.stdout:
        said = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Attempt(library, problem=said or f"listing the drivers ended with status {ended.returncode}")
    drivers, loaders, has_stand_in = json.loads(ended.stdout)
    if loaders:
        return Attempt(library, "stand-in" if has_stand_in else "layer", tuple(drivers))
    return Attempt(library, None, tuple(drivers), "its loader did not load the layer" if drivers else None)
