"""What all hooks share: the lock, the calling thread's scope, and the stamp that guards the fast path."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from clmap.core.cost import Goal

lock = threading.RLock()
"""Held from a launch's arguments to its enqueue, and through a move. Never held behind a user event."""

stamp = 0
"""A kernel's next launch may repeat its last one only while this has not changed."""

drivers_loaded = False

forked = False
"""True in a child forked after its parent had used a driver, whose threads the child lacks."""

before_next: Callable[[], None] | None = None
"""Runs the launches that a batch holds back, if there are any."""

observer: Callable[[Any, float], None] | None = None
"""Is shown each launch, and the thread's CPU time, before the launch runs."""


def flush() -> None:
    """Called before anything that could tell that a launch has been held back."""
    if before_next is not None:
        with lock:
            if before_next is not None:
                before_next()


def unsettle() -> None:
    """Send each kernel's next launch through the checks."""
    global stamp
    stamp += 1


class Scope(NamedTuple):
    thread: int = 0
    """Affinity is per thread, so what holds for one thread's launches may not for another's."""
    goal: Goal | None = None
    paused: bool = False
    batching: bool = False


scope: ContextVar[Scope | None] = ContextVar("clmap", default=None)


def current_scope() -> Scope:
    found, thread = scope.get(), threading.get_ident()
    if found is None or found.thread != thread:
        found = (found or Scope())._replace(thread=thread)
        scope.set(found)
    return found


@contextmanager
def scoped(**changes: Any) -> Iterator[None]:
    token = scope.set(current_scope()._replace(**changes))
    try:
        yield
    finally:
        scope.reset(token)


def paused() -> AbstractContextManager[None]:
    """Within the block, this thread's launches run where the program sends them, and are not logged."""
    return scoped(paused=True)
