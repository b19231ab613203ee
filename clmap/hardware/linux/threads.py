"""Tells the OpenCL drivers' threads from the program's."""

import os
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from clmap.hardware.linux import sysfs

_DRIVER_LIBRARY = re.compile(r"/lib(pocl|intelocl|task_executor|cpu_device|mali|RusticlOpenCL)[^/]*$")
_STACK_BYTES = 16384


def all_threads(pid: int) -> set[int]:
    try:
        return set(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return set()


def recognise(pid: int, threads: set[int]) -> dict[int, bool]:
    """Whether each thread was started by a driver. One that is running cannot be told, and is left out.

    Workers carry no name, and may be there before clmap is. But the stack of one that waits holds return
    addresses in the driver's libraries. So does that of a thread of the program's that waits in a
    driver, which is then held on the cluster too.
    """
    try:
        lines = Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines()
        spans = {line: range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines}
        drivers, python = _code({line: span for line, span in spans.items() if " r-xp " in line})
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            stacks = {
                thread: _stack(memory.fileno(), Path(f"/proc/{pid}/task/{thread}"), spans.values())
                for thread in threads
            }
    except OSError:
        return dict.fromkeys(threads, False)
    return {
        thread: _points_into(stack, drivers) and not _points_into(stack, python)
        for thread, stack in stacks.items()
        if stack is not None
    }


def _points_into(stack: set[int], spans: list[range]) -> bool:
    return any(word in span for span in spans for word in stack)


def _code(spans: dict[str, range]) -> tuple[list[range], list[range]]:
    """Where the drivers' code lies, and where Python's, whose threads are never a driver's."""
    intel = any("/libintelocl" in line for line in spans)
    drivers = [
        span for line, span in spans.items() if _DRIVER_LIBRARY.search(line) or (intel and "/libtbb" in line)
    ]
    return drivers, [span for line, span in spans.items() if re.search(r"/(lib)?python3[^/]*$", line)]


def _stack(memory: int, task: Path, mappings: Iterable[range]) -> set[int] | None:
    fields = sysfs.read(task / "syscall").split()
    if fields == ["running"]:
        return None
    with suppress(OSError, ValueError, IndexError, OverflowError):
        # What lies past the end of a short stack may be Python's, and says nothing of this thread.
        start = int(fields[-2], 16)
        end = min((mapping.stop for mapping in mappings if start in mapping), default=start)
        data = os.pread(memory, min(_STACK_BYTES, end - start), start)
        return {word for (word,) in struct.iter_unpack("P", data[: len(data) - len(data) % 8])}
    return set()
