"""The functions that clmap adds to pyopencl's. With mapping off, they do nothing."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypedDict, Unpack

from clmap.core.cost import Goal
from clmap.core.settings import Settings
from clmap.intercept import install, session, switch


class _Options(TypedDict, total=False):
    goal: str | None
    platform: str | os.PathLike[str] | None
    policy: str | None
    model: str | os.PathLike[str] | None
    log: str | os.PathLike[str] | None
    max_slowdown: float | None
    exact: bool | None
    verify: bool | None
    dry_run: bool | None
    pin: Mapping[str, str] | None
    exclude: Iterable[str] | None


def configure(**options: Unpack[_Options]) -> None:
    """Change settings for the whole process. Code beats flags, and flags beat variables.

    A setting that is left out stays as it is, and None hands it back to its flag or variable.
    Raises `InputError`, and changes nothing, if a setting, the platform or the model is wrong.
    """
    Settings().updated({name: value for name, value in options.items() if value is not None})
    if install.installed:
        session.configure(options)


def goal(name: str) -> AbstractContextManager[None]:
    """Within the block, this thread's launches are mapped for `runtime`, `energy` or `edp`."""
    wanted = Goal.parse(name)
    if install.installed:
        session.check_goal(wanted)
    return switch.scoped(goal=wanted)


def paused() -> AbstractContextManager[None]:
    """Within the block, this thread's launches run where the program sends them, and are not logged."""
    return switch.paused()


@contextmanager
def batch() -> Iterator[None]:
    """Collect this thread's launches, and run those that are independent side by side.

    They run at the end of the block, or as soon as the program waits, reads or enqueues anything else.
    """
    try:
        with switch.scoped(batching=True):
            yield
    finally:
        switch.flush()


def decisions() -> list[dict[str, Any]]:
    """The log's records of the last 1,000 launches, oldest first."""
    if not install.installed:
        return []
    from clmap.intercept import journal

    switch.flush()
    return list(journal.decisions())
