"""Keeps a mask that clmap narrowed from passing to the threads and processes that the program starts."""

import functools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

Mask = frozenset[int]

_set_affinity = getattr(os, "sched_setaffinity", None)


@dataclass(frozen=True, slots=True)
class Narrowing:
    own: Mask
    """The mask that the thread would have without clmap."""
    pinned: Mask


narrowed: dict[int, Narrowing] = {}
"""By native thread id."""
self_placed: set[int] = set()
"""Threads whose mask the program has set."""
placement_listeners: set[Callable[[int], None]] = set()

_forking = threading.local()


def get_mask(thread: int) -> Mask | None:
    try:
        return frozenset(os.sched_getaffinity(thread))
    except (OSError, AttributeError):
        return None


def set_mask(thread: int, mask: Iterable[int]) -> bool:
    """False if the thread has ended, or the kernel refuses."""
    if _set_affinity is not None:
        with suppress(OSError):
            _set_affinity(thread, mask)
            return True
    return False


def own_mask(thread: int) -> Mask | None:
    """A mask other than the one that we gave was set by the program, or from outside, and now rules."""
    current, narrowing = get_mask(thread), narrowed.get(thread)
    return narrowing.own if narrowing and narrowing.pinned == current else current


def narrow(thread: int, own: Mask, mask: Mask) -> bool:
    if mask != own:
        _install()
    if not set_mask(thread, mask):
        return False
    # The kernel may have dropped CPUs that went offline or left the cpuset.
    narrowed[thread] = Narrowing(own, get_mask(thread) or mask)
    return True


def widen(thread: int) -> None:
    narrowing = narrowed.pop(thread, None)
    if narrowing and get_mask(thread) == narrowing.pinned:
        set_mask(thread, narrowing.own)


@contextmanager
def widened() -> Iterator[None]:
    """The calling thread has its own mask inside."""
    thread = threading.get_native_id()
    narrowing = narrowed.get(thread)
    if narrowing is None or narrowing.own == narrowing.pinned or get_mask(0) != narrowing.pinned:
        yield
        return
    set_mask(0, narrowing.own)
    try:
        yield
    finally:
        if narrowed.get(thread) is narrowing:
            set_mask(0, narrowing.pinned)


def _with_own_mask(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with widened():
        return function(*args, **kwargs)


def _noticing(function: Callable[..., Any], pid: int, mask: Iterable[int], /) -> None:
    function(pid, mask)
    thread = pid or threading.get_native_id()
    narrowed.pop(thread, None)
    self_placed.add(thread)
    for listener in tuple(placement_listeners):
        listener(thread)


class _Builtin:
    """Stands in for a built-in function: it pickles by name, and does not bind as a method."""

    def __init__(self, around: Callable[..., Any], function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._around, self._function = around, function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._function, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._function.__name__


@functools.cache
def _install() -> None:
    """Runs at the first narrowing, so nothing is patched on a machine with one cluster."""
    import _posixsubprocess
    import _thread

    starters = [
        _posixsubprocess.fork_exec,  # Under subprocess and multiprocessing.
        _thread.start_new_thread,
        getattr(_thread, "start_joinable_thread", None),
        *(getattr(os, name, None) for name in ("system", "posix_spawn", "posix_spawnp", "execv", "execve")),
    ]
    stand_ins = {id(function): _Builtin(_with_own_mask, function) for function in starters if function}
    stand_ins[id(os.sched_setaffinity)] = _Builtin(_noticing, os.sched_setaffinity)
    if os.execve in os.supports_fd:
        os.supports_fd.add(stand_ins[id(os.execve)])
    # Under every name, since `threading` and the program have bound theirs with `from ... import`.
    for module in list(sys.modules.values()):
        if issubclass(type(module), types.ModuleType) and module is not sys.modules[__name__]:
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            for name, value in list(names.items()):
                if id(value) in stand_ins:
                    names[name] = stand_ins[id(value)]


def _before_fork() -> None:
    _forking.narrowing = narrowed.get(threading.get_native_id())


def _in_forked_child() -> None:
    narrowing = getattr(_forking, "narrowing", None)
    if narrowing and get_mask(0) == narrowing.pinned:
        set_mask(0, narrowing.own)
    narrowed.clear()
    self_placed.clear()


os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
