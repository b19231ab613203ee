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


_mark: tuple[int, float] | None = None


def mark_host() -> None:
    """What the thread does from here to its next launch is the host's work."""
    global _mark
    _mark = threading.get_ident(), time.thread_time()


def host_since_mark(cpu_s: float) -> float | None:
    return max(0.0, cpu_s - _mark[1]) if _mark is not None and _mark[0] == threading.get_ident() else None
