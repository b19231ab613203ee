"""The program's contexts and queues, and what it takes to wait for them safely."""

import sys
import time
import weakref
from contextlib import suppress
from typing import Any

from clmap.core.config import HOME
from clmap.intercept import native, switch, tally
from clmap.intercept.native import cl

_homes: "weakref.WeakValueDictionary[int, Home]" = weakref.WeakValueDictionary()

gates: dict[int, Any] = {}
"""User events that commands wait for. Only the program can end one, so we must not wait behind it."""


class Site:
    """A context in which buffers can have copies. We leave nothing running in our own queues."""

    def __init__(self, context: Any, name: str) -> None:
        self.context = context
        self.name = name
        self.resident_bytes = 0
        self._queues: dict[int, Any] = {}

    def queue(self, device: Any = None) -> Any:
        """Our own queue on `device`, or on any device."""
        if device is None:
            if self._queues:
                return next(iter(self._queues.values()))
            device = self.context.devices[0]
        if device.int_ptr not in self._queues:
            self._queues[device.int_ptr] = cl.CommandQueue(self.context, device, native.PROFILING)
        return self._queues[device.int_ptr]


class Home(Site):
    """One of the program's contexts. It lives as long as a buffer, queue or program of it does."""

    def __init__(self, context: Any) -> None:
        # A wrapper of our own: what pyopencl memoises on the program's must not be kept alive.
        super().__init__(cl.Context.from_int_ptr(context.int_ptr), HOME)
        self.device_handles = frozenset(device.int_ptr for device in context.devices)
        self.queues: set[Queue] = set()
        self._leftovers: list[Any] = []
        self._offsets_ns: dict[int, int] = {}

    def drain(self) -> None:
        """Wait for all that the program has enqueued here. The caller has checked `may_wait`."""
        with tally.waiting():
            for queue in list(self.queues):
                queue.finish()
            while self._leftovers:
                self._leftovers.pop().wait()

    def forget(self, queue: "Queue") -> None:
        """The program has dropped a queue, whose commands may still be running."""
        self.queues.discard(queue)
        if queue.wrapper is not None:
            self._leftovers = [event for event in self._leftovers if is_pending(event)]
            self._leftovers.append(native.marker(queue.wrapper))
            queue.wrapper.flush()
        queue.wrapper = queue.timing_queue = None

    def clock_offset_ns(self, device: Any) -> int:
        """What to add to `time.perf_counter_ns` to get the device's profiling clock."""
        if device.int_ptr not in self._offsets_ns:
            readings = []
            for _ in range(3):
                before_ns = time.perf_counter_ns()
                event = native.marker(self.queue(device))
                event.wait()
                readings.append((time.perf_counter_ns() - before_ns, event.profile.end - before_ns))
            span_ns, offset_ns = min(readings)
            self._offsets_ns[device.int_ptr] = offset_ns - span_ns // 2
        return self._offsets_ns[device.int_ptr]


def home_of(context: Any) -> Home:
    home = _homes.get(context.int_ptr)
    if home is None:
        home = _homes[context.int_ptr] = Home(context)
    return home


def any_used() -> bool:
    return bool(_homes)


def drain_all() -> None:
    for home in list(_homes.values()):
        home.drain()


class Queue:
    """One of the program's queues."""

    __slots__ = ("device", "home", "keeps_times", "profiling", "timing_queue", "wrapper")

    def __init__(self, handle: int) -> None:
        self.wrapper: Any = cl.CommandQueue.from_int_ptr(handle)
        self.device = self.wrapper.get_info(cl.command_queue_info.DEVICE)
        self.home = home_of(self.wrapper.get_info(cl.command_queue_info.CONTEXT))
        self.profiling = bool(self.wrapper.properties & native.PROFILING)
        self.timing_queue: Any = None
        self.keeps_times = True
        self.home.queues.add(self)

    def finish(self) -> None:
        if (wrapper := self.wrapper) is not None:
            native.finish(wrapper)


class QueueOwner:
    """Kept by the program's wrapper of a queue, to tell us of its end."""

    __slots__ = ("_queue",)

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def __del__(self) -> None:
        # In a forked child or a dying interpreter the driver may be gone.
        with suppress(Exception):
            if not switch.forked and not sys.is_finalizing():
                self._queue.home.forget(self._queue)


def is_pending(event: Any) -> bool:
    return bool(cl.Event.get_info(event, cl.event_info.COMMAND_EXECUTION_STATUS) > native.COMPLETE)


def add_gate(event: Any) -> None:
    if is_pending(event):
        if len(gates).bit_count() == 1:
            for handle in [handle for handle, gate in gates.items() if not is_pending(gate)]:
                del gates[handle]
        gates[native.event_handle(event)] = event
        switch.unsettle()


def may_wait() -> bool:
    """Whether everything enqueued so far will end without the program's help."""
    while gates:
        handle = next(iter(gates))
        if is_pending(gates[handle]):
            return False
        del gates[handle]
    return True
