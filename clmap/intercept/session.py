"""The settings in force, and the one run that they have started."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clmap.core import log
from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.core.settings import Settings
from clmap.intercept import switch

if TYPE_CHECKING:
    from clmap.intercept.run import Run

_overrides: dict[str, Any] = {}
_run: "Run | None" = None
_log_path: Path | None = None
_closed = False
_is_fork = False
_abandoned: list["Run"] = []


def settings() -> Settings:
    return _run.settings if _run is not None else Settings.load(_overrides)


def current() -> "Run | None":
    """Started by the first launch. None once the process is ending."""
    if _run is None and not _closed:
        _start(Settings.load(_overrides))
    return _run


def configure(values: Mapping[str, Any]) -> None:
    """A value of None withdraws an earlier one. Nothing changes if the result is refused."""
    global _overrides
    with switch.lock:
        switch.flush()
        merged = {name: value for name, value in {**_overrides, **values}.items() if value is not None}
        wanted = Settings.load(merged)
        # Later changes of directory must not move the files.
        merged.update({name: getattr(wanted, name) for name in merged.keys() & {"model", "log", "platform"}})
        if _run is None and _is_unloaded_host(wanted):
            _check_apart(wanted)
            _begin_log(wanted)
        else:
            _start(wanted)
        _overrides = merged


def check_goal(goal: Goal) -> None:
    with switch.lock:
        if _run is None and _is_unloaded_host(settings()):
            _check_apart(settings().updated({"goal": goal}))
        elif (run := current()) is not None:
            run.setup.check_goal(goal)


def check() -> None:
    """Raise `InputError` for anything wrong with the settings, and begin the log. Loads the drivers."""
    from clmap.intercept.setup import Setup

    wanted = Settings.load(_overrides)
    Setup(wanted, None)
    _begin_log(wanted)


def check_files() -> None:
    """What can be checked of the variables before code has had its say, and without loading a driver."""
    wanted = Settings.load(_overrides)
    if wanted.model is not None:
        from clmap.policy.models.model import load_model

        load_model(wanted.model)
    if wanted.platform != "host":
        from clmap.hardware.description import load_description

        load_description(wanted.platform.removeprefix("host:"))


def log_path() -> Path | None:
    return _log_path


def reset() -> None:
    """End the run and forget what `configure` was told. The next launch starts another."""
    global _overrides, _run
    with switch.lock:
        switch.flush()
        run, _run, _overrides = _run, None, {}
        if run is not None:
            run.close()


def close() -> None:
    global _closed
    _closed = True
    reset()


def abandon() -> None:
    """In a forked child, which starts a run of its own if it launches anything."""
    global _run, _is_fork
    _is_fork = True
    if _run is not None:
        _run.abandon()
        _abandoned.append(_run)
        _run = None


def _start(wanted: Settings) -> None:
    global _run
    from clmap.intercept.run import Run
    from clmap.intercept.setup import Setup

    setup = Setup(wanted, _run.setup if _run else None)
    _begin_log(wanted)
    workers = sys.modules.get("multiprocessing.process")
    is_worker = workers is not None and workers.parent_process() is not None
    if is_worker:
        from multiprocessing.util import Finalize

        # A worker leaves through `os._exit`, which runs no `atexit`.
        Finalize(None, close, exitpriority=0)
    _run = Run(setup, _run, write_through=is_worker or _is_fork)


def _begin_log(wanted: Settings) -> None:
    global _log_path
    if wanted.log is not None:
        log.begin(wanted.log)
    _log_path = wanted.log


def _is_unloaded_host(wanted: Settings) -> bool:
    return wanted.platform.partition(":")[0] == "host" and not switch.drivers_loaded


def _check_apart(wanted: Settings) -> None:
    """Checks in a child, because a program that has not loaded a driver may still fork workers.

    PoCL hangs in a child forked after it was loaded, and reads its variables only once.
    """
    if wanted.platform == "host" and not (
        wanted.goal.needs_energy or wanted.fixed or wanted.pin or wanted.model
    ):
        return
    from clmap.intercept.setup import Setup

    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            import signal
            import warnings

            signal.alarm(30)
            warnings.simplefilter("ignore")
            Setup(wanted, None)
        except InputError as error:
            os.write(writing, str(error).encode(errors="replace")[:4000])
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        message = pipe.read().decode(errors="replace")
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)
    if message:
        raise InputError(message)
