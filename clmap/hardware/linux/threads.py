"""Tells the OpenCL drivers' threads from the program's."""

import ctypes
import os
import platform
import re
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import IO
from weakref import WeakValueDictionary

_DRIVER_LIBRARY = re.compile(r"/lib(pocl|intelocl|task_executor|cpu_device|mali|RusticlOpenCL)[^/]*$")
_WORD_BYTES = struct.calcsize("P")
_RECORD_BYTES = 192 * _WORD_BYTES
"""So far past its list of robust locks does the C library's record of a thread hold its first function."""
_IS_X86 = bool(re.match(r"x86|i.86", platform.machine()))
_GET_ROBUST_LIST = {8: 274 if _IS_X86 else 100, 4: 312 if _IS_X86 else 339}[_WORD_BYTES]

_memories: WeakValueDictionary[int, IO[bytes]] = WeakValueDictionary()


def keep_memory(pid: int, descriptor: int) -> IO[bytes]:
    """For a process that has opened its own, which Yama lets no other do. It serves while it is held."""
    memory = _memories[pid] = os.fdopen(os.dup(descriptor), "rb", buffering=0)
    return memory


def all_threads(pid: int) -> set[int]:
    try:
        return set(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return set()


def recognise(pid: int, threads: set[int]) -> dict[int, bool]:
    """Whether each thread was started by a driver. One that has yet to run cannot be told, and is left out.

    Workers carry no name, and may be there before clmap is. But the function that one began in is a driver's.
    """
    try:
        drivers = _drivers_code(Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines())
        with ExitStack() as stack:
            memory = _memories.get(pid) or stack.enter_context(open(f"/proc/{pid}/mem", "rb", buffering=0))
            records = {thread: _record(memory, thread) for thread in threads}
    except OSError:
        return dict.fromkeys(threads, False)
    return {
        thread: any(word in span for span in drivers for word in words)
        for thread, words in records.items()
        if words is not None
    }


def _drivers_code(mappings: list[str]) -> list[range]:
    intel = any("/libintelocl" in line for line in mappings)
    return [
        range(*(int(end, 16) for end in line.split()[0].split("-")))
        for line in mappings
        if " r-xp " in line and (_DRIVER_LIBRARY.search(line) or (intel and "/libtbb" in line))
    ]


def _record(memory: IO[bytes], thread: int) -> list[int] | None:
    """Linux tells any process of the same user where a thread's list is."""
    head, size = ctypes.c_size_t(), ctypes.c_size_t()
    if ctypes.CDLL(None).syscall(_GET_ROBUST_LIST, thread, ctypes.byref(head), ctypes.byref(size)):
        return []
    if not head.value:
        return None
    try:
        data = os.pread(memory.fileno(), _RECORD_BYTES, head.value)
    except (OSError, OverflowError):
        return []
    return [word for (word,) in struct.iter_unpack("P", data[: len(data) - len(data) % _WORD_BYTES])]
