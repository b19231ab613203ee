"""Tells the OpenCL drivers' threads from the program's."""

import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clmap.hardware.linux import sysfs
from clmap.hardware.linux.inheritance import widened

_TASKS = Path("/proc/self/task")
_DRIVER_LIBRARY = re.compile(r"/lib(pocl|intelocl|task_executor|cpu_device|mali|RusticlOpenCL)[^/]*$")
_STACK_BYTES = 16384

driver_threads: set[int] = set()


def all_threads() -> set[int]:
    try:
        return set(map(int, os.listdir(_TASKS)))
    except OSError:
        return set()


def python_threads() -> set[int]:
    return {thread.native_id for thread in threading.enumerate() if thread.native_id is not None}


@contextmanager
def watching_driver_threads() -> Iterator[None]:
    """Native threads that start inside are a driver's. It sees the program's own mask, not a pinned one."""
    before = all_threads()
    try:
        with widened():
            yield
    finally:
        if started := all_threads() - before:
            driver_threads.update(started - python_threads())


def recognise(threads: set[int]) -> dict[int, bool]:
    """Whether each thread waits inside a driver's code. One that is running cannot be told, and is left out.

    This finds the workers that no watch can see: Intel's start in `Context.__init__`, which cannot be
    patched, and any driver may have been loaded before clmap. They carry no name, but their stacks hold
    return addresses in the driver's libraries.
    """
    try:
        code = _driver_code()
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            stacks = {thread: _stack(memory.fileno(), thread) for thread in threads}
    except OSError:
        return dict.fromkeys(threads, False)
    return {
        thread: any(start <= word < end for word in stack for start, end in code)
        for thread, stack in stacks.items()
        if stack is not None
    }


def _driver_code() -> list[tuple[int, int]]:
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    executable = [line for line in lines if " r-xp " in line]
    intel = any("/libintelocl" in line for line in executable)
    return [
        (int(start, 16), int(end, 16))
        for line in executable
        if _DRIVER_LIBRARY.search(line) or (intel and "/libtbb" in line)
        for start, end in [line.split()[0].split("-")]
    ]


def _stack(memory: int, thread: int) -> set[int] | None:
    fields = sysfs.read(_TASKS / str(thread) / "syscall").split()
    if fields == ["running"]:
        return None
    with suppress(OSError, ValueError, IndexError, OverflowError):
        data = os.pread(memory, _STACK_BYTES, int(fields[-2], 16))
        return {word for (word,) in struct.iter_unpack("P", data[: len(data) - len(data) % 8])}
    return set()


os.register_at_fork(after_in_child=driver_threads.clear)
