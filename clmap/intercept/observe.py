"""Lets `clmap collect` see each launch of a program before it runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from clmap.analysis.summary import KernelSummary, LaunchShape
from clmap.intercept import native, switch
from clmap.intercept.arguments import Local, Opaque, Value, as_bytes
from clmap.intercept.buffers import Region
from clmap.intercept.launch import Launch
from clmap.intercept.safety import replay_obstacle
from clmap.intercept.wrappers import attach


@dataclass(frozen=True, slots=True)
class BufferArgument:
    whole: Any
    """The root buffer, valid during the callback. Arguments that alias share the one object."""
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class ObservedLaunch:
    name: str
    source: bytes | None
    options: bytes
    """As the driver got them."""
    directory: Path | None
    summary: KernelSummary | None
    problem: str | None
    """Why it could not be run again from its source and arguments."""
    shape: LaunchShape
    global_offset: tuple[int, ...] | None
    arguments: tuple[bytes | Local | BufferArgument | Opaque | None, ...]
    queue: Any
    wait_for: tuple[Any, ...]
    host_s: float
    """The launching thread's CPU time since the last launch."""


_since_s = 0.0


@contextmanager
def observing(callback: Callable[[ObservedLaunch], None]) -> Iterator[None]:
    global _since_s
    switch.observer, _since_s = partial(_report, callback), time.thread_time()
    switch.unsettle()
    try:
        yield
    finally:
        switch.observer = None


def _report(callback: Callable[[ObservedLaunch], None], launch: Launch, entered_cpu_s: float) -> None:
    global _since_s
    program, obstacle, wholes = launch.binding.program, replay_obstacle(launch), {}

    def described(value: Value) -> Any:
        if type(value) is not Region:
            return as_bytes(value) if type(value) is tuple else value
        if not value.alive:
            return Opaque("a buffer has been released")
        if value.root not in wholes:
            wholes[value.root] = native.mem_from_handle(value.root.handle)
            attach(wholes[value.root], Region(value.root, 0, value.root.size))
        return BufferArgument(wholes[value.root], value.offset, value.size)

    observed = ObservedLaunch(
        launch.facts.name,
        program.recipe.source if program else None,
        program.recipe.options if program else b"",
        program.recipe.directory if program else None,
        launch.facts.summary,
        obstacle.reason if obstacle else None,
        launch.shape(),
        launch.offset,
        tuple(map(described, launch.values)),
        launch.queue_wrapper,
        tuple(launch.wait_for),
        max(0.0, entered_cpu_s - _since_s),
    )
    with switch.paused():
        callback(observed)
    _since_s = time.thread_time()
