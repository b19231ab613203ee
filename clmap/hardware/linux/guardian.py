"""A small process that outlives a clmap run, and puts back whatever settings the run left.

`custody` starts it as a script, in a session of its own, with no site packages:

    guardian.py ROOT STATE PARENT_PID LIFELINE_FD ALARM_FD SCOPE=LOCK_FD...
"""

import fcntl
import os
import select
import signal
import sys
import time
import types
from contextlib import suppress
from pathlib import Path

_POLL_S = 0.25
_PATIENCE_S = 600.0
"""How long a refused write is tried again. One that waits for offline CPUs is tried until they are back."""


def main(root: str, state: str, parent: str, lifeline: str, alarm: str, *scopes: str) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        # A service manager or a `pkill python` signals us with the run. We leave as soon as it has.
        signal.signal(number, signal.SIG_IGN)
    _stand_in_for_package()
    from clmap.core.errors import ClmapError
    from clmap.hardware.linux.restore_record import RefusedError, RestoreRecord, put_back

    locks = {
        RestoreRecord(Path(root), scope, Path(state)): int(descriptor)
        for scope, descriptor in (item.split("=") for item in scopes)
    }
    birth = _birth(parent)
    if os.fork():
        # The run waits for this exit, which says that we are ready. It is left with no child to `wait` for.
        os._exit(0)

    while _signalled(parent, birth, int(lifeline), int(alarm)):
        # The run is held in its signal handler. The record stays, since its other threads still run.
        for record, lock in locks.items():
            with suppress(ClmapError, OSError):
                if record.exists():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    put_back(record.root, record.load())
        _drain(int(alarm))
    give_up_at = time.monotonic() + _PATIENCE_S
    refused: set[RestoreRecord] = set()
    while True:
        for record, lock in list(locks.items()):
            try:
                if record.exists() and record.root.is_dir():
                    # We share the run's lock, so this fails only if another run has taken over since.
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    record.restore()
                del locks[record]
            except RefusedError as error:
                refused.add(record)
                if error.is_offline:
                    give_up_at = time.monotonic() + _PATIENCE_S
            except (ClmapError, OSError) as error:
                # That run now answers for the record. It may end without having needed a guardian.
                if not (record in refused and isinstance(error, BlockingIOError)):
                    del locks[record]
            fcntl.flock(lock, fcntl.LOCK_UN)
        if not locks or time.monotonic() > give_up_at:
            return
        time.sleep(_POLL_S)


def _stand_in_for_package() -> None:
    """Let clmap's modules be imported without its `__init__`, which would map this process too."""
    package = types.ModuleType("clmap")
    package.__path__ = [str(Path(__file__).absolute().parents[2])]
    sys.modules["clmap"] = package


def _signalled(parent: str, birth: bytes | None, lifeline: int, alarm: int) -> bool:
    """Wait until the run is about to die of a signal (True), or has ended (False)."""
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    poll.register(alarm, select.POLLIN)
    while True:
        events = dict(poll.poll(_POLL_S * 1000))
        # A child forked by native code holds the lifeline open, so the run's own entry is watched too.
        if lifeline in events or _birth(parent) != birth:
            return False
        if events.get(alarm, 0) & select.POLLIN:
            return True
        if alarm in events:
            poll.unregister(alarm)


def _drain(alarm: int) -> None:
    poll = select.poll()
    poll.register(alarm, select.POLLIN)
    while poll.poll(_POLL_S * 1000) and os.read(alarm, 4096):
        pass


def _birth(pid: str) -> bytes | None:
    """The start time of a live process, which tells it from a later one with the same id."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    # A process whose first thread has ended shows as a zombie while the others run on.
    return None if fields[0] in b"ZX" and int(fields[17]) <= 1 else fields[19]


if __name__ == "__main__":
    main(*sys.argv[1:])
