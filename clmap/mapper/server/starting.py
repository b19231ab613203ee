"""The mapper's first steps. What a first launch will need is begun while the program sets itself up."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module

from clmap.core.errors import ClmapError
from clmap.layer import start_record
from clmap.layer.loading import RECORD

LISTENER = 3

_keepers: list[object] = []
"""A keeper lives for as long as it has a connection."""


def begin() -> list[str]:
    """Returns the modules that the first run is likely to load."""
    _detach()
    record = start_record.read(os.environ.get(RECORD, ""))
    plans = record.plans.values() if record and record.how != "asleep" else ()
    if any("@" in config for plan in plans for config in plan.values()):
        threading.Thread(target=_start_keeper, daemon=True).start()
    if os.environ.get("CLMAP_PLATFORM", "host").partition(":")[0] != "host":
        return []
    learns = os.environ.get("CLMAP_POLICY", "auto") == "auto" and not (record and record.is_followed)
    return ["clmap.hardware.linux.host", "clmap.mapper.execution.real", *["clmap.policy.learner"] * learns]


def load(module: str) -> None:
    """Imports make no garbage, so the collector need never look at what they leave."""
    if module not in sys.modules:
        gc.disable()
        import_module(module)
        gc.freeze()
        gc.enable()


def silence(*descriptors: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nowhere, descriptor)
    if nowhere > 2:
        os.close(nowhere)


def _detach() -> None:
    """Keep none of the program's files open, and outlive the signals that are meant for it."""
    os.closerange(LISTENER + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
    os.set_inheritable(LISTENER, False)
    os.chdir("/")
    # A child that happens to start the mapper may end long before it, and whoever reads that child's errors
    # waits until all have closed the stream.
    silence(0, 1, *(() if sys.stderr and "_CLMAP_ENDING" in os.environ else (2,)))
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _start_keeper() -> None:
    """If this fails, the first lease tries again, and says why."""
    from clmap.hardware.linux import run_folders, sysfs
    from clmap.hardware.linux.leasing import link

    with suppress(OSError, ClmapError):
        if not run_folders.has_service(root := sysfs.sysfs_root()):
            _keepers.append(link.join(root) or link.start(root))
