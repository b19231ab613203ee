"""Holds a process that is dying of SIGTERM or SIGHUP until its guardian has put the settings back.

A Python handler would change the program: it shows in `signal.getsignal`, and it cannot run while the main
thread waits in a driver, so a hung kernel would make the process deaf to SIGTERM. `faulthandler` has a native
one, which writes a few lines and then passes the signal on. We give it a pipe that holds one write: the
first wakes the guardian, and the second blocks until the guardian is done and reads. A handler that the
program installs later simply replaces this one.
"""

import ctypes
import faulthandler
import fcntl
import functools
import os
import signal
from contextlib import suppress

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def open_pipe() -> tuple[int, int]:
    """The ends for reading and writing."""
    try:
        ends = os.pipe2(os.O_CLOEXEC | os.O_DIRECT)
    except OSError:
        return os.pipe()
    with suppress(OSError):
        fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, 1)
    return ends


def arm(write_end: int) -> None:
    """Takes over `write_end`."""
    with suppress(OSError, RuntimeError, ValueError, AttributeError):
        # With SIGPIPE at its default, a dead guardian would turn SIGTERM into death by another signal.
        if signal.getsignal(signal.SIGPIPE) != signal.SIG_DFL:
            os.dup2(write_end, _outlet(), inheritable=False)
    os.close(write_end)


def disarm() -> None:
    # Never `faulthandler.unregister`: it would remove a handler that the program has installed since.
    if _outlet.cache_info().currsize:
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _outlet(), inheritable=False)


@functools.cache
def _outlet() -> int:
    """The descriptor that the handler writes to, for the rest of the process's life."""
    with open(os.devnull, "wb") as nowhere:
        descriptor = fcntl.fcntl(nowhere, fcntl.F_DUPFD_CLOEXEC, 3)
    faulthandlers = _faulthandler_address(descriptor)
    for number in _SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL and _native_handler(number) != faulthandlers:
            faulthandler.register(number, descriptor, all_threads=False, chain=True)
    return descriptor


def _native_handler(number: int) -> int | None:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(number)


def _faulthandler_address(descriptor: int) -> int | None:
    """Tells whether the program uses `faulthandler` on a signal itself, which `getsignal` does not show."""
    spare = signal.SIGRTMAX - 1
    faulthandler.register(spare, descriptor)
    try:
        return _native_handler(spare)
    finally:
        faulthandler.unregister(spare)
