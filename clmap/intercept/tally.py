"""Running totals of what clmap itself costs, all measured."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

own_s = 0.0
"""Analysis, decisions, builds, probes and copies."""
waited_s = 0.0
"""Spent waiting for the program's own commands."""
copy_s = 0.0
copied_bytes = 0
repeats = 0
"""Launches that lanes have made without the mapper, and have accounted for."""

_ASSUMED_BYTES = 4 << 20
_ASSUMED_S_PER_BYTE = 5e-10


@contextmanager
def own_work() -> Iterator[None]:
    """May be nested."""
    global own_s
    before_s, started_s = own_s, time.perf_counter() - waited_s
    try:
        yield
    finally:
        own_s = before_s + time.perf_counter() - waited_s - started_s


@contextmanager
def waiting() -> Iterator[None]:
    global waited_s
    started_s = time.perf_counter()
    try:
        yield
    finally:
        waited_s += time.perf_counter() - started_s


def copied(size_bytes: int, time_s: float) -> None:
    global own_s, copy_s, copied_bytes
    own_s += time_s
    copy_s += time_s
    copied_bytes += size_bytes


def copy_s_per_byte() -> float:
    return (copy_s + _ASSUMED_BYTES * _ASSUMED_S_PER_BYTE) / (copied_bytes + _ASSUMED_BYTES)


_mark = 0, 0.0, 0


def mark_host(launches: int | None = None) -> None:
    """What the thread does from here on is the host's work. `launches` counts the repeats so far."""
    global _mark
    _mark = threading.get_ident(), time.thread_time(), _mark[2] if launches is None else launches


def host_per_launch_s(cpu_s: float, launches: int) -> float | None:
    """The mean over this launch and the repeats since the mark."""
    if _mark[0] != threading.get_ident():
        return None
    return max(0.0, cpu_s - _mark[1]) / (1 + max(0, launches - _mark[2]))
