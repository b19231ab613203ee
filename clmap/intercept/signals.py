"""Keeps a driver that only clmap uses from changing how the process handles signals.

Intel's CPU driver takes over 15 signals when its first context is made. That would silence the program's
own handlers, and PoCL's for SIGFPE, without which an integer division by zero in a kernel is fatal.
"""

import ctypes
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_ACTION_BYTES = 256
"""More than `struct sigaction` takes on any system. We only hand it back."""
_HANDLER_BYTES = ctypes.sizeof(ctypes.c_void_p)

_drivers_division: Any = None


@cache
def _sigaction() -> Any:
    return ctypes.CDLL(None).sigaction


def _action(number: int) -> Any:
    action = ctypes.create_string_buffer(_ACTION_BYTES)
    _sigaction()(number, None, action)
    return action


def _has_changed(number: int, before: Any) -> bool:
    return bool(_action(number).raw[:_HANDLER_BYTES] != before.raw[:_HANDLER_BYTES])


@contextmanager
def kept() -> Iterator[None]:
    before = {number: _action(number) for number in range(1, 32)}
    try:
        yield
    finally:
        for number, action in before.items():
            if _has_changed(number, action):
                _sigaction()(number, action, None)


@contextmanager
def noting_division() -> Iterator[None]:
    """Around the loading of drivers, which is when PoCL sets its handler."""
    global _drivers_division
    before = _action(signal.SIGFPE)
    yield
    if _has_changed(signal.SIGFPE, before):
        _drivers_division = _action(signal.SIGFPE)


def restore_division() -> None:
    """Before launches go to a CPU driver, whose handler the home driver may have displaced."""
    if _drivers_division is not None:
        _sigaction()(signal.SIGFPE, _drivers_division, None)
