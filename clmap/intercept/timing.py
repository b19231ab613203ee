"""Timing a launch that stays home, without waiting for it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from clmap.intercept import contexts, native, tally
from clmap.intercept.contexts import Queue
from clmap.intercept.native import cl

_PATIENCE_S = 1.0
"""How long after its enqueue a launch is still waited for, when the log must be written."""


class Sample:
    def __init__(self, events: tuple[Queue, Any, int, Any] | None, offset_ns: int = 0) -> None:
        """`events` are the queue, the first event, which of its times to start from, and the last event."""
        self._events = events
        self._offset_ns = offset_ns
        self._enqueued_s = time.perf_counter()
        self.span_s: tuple[float, float] | None = None
        """On the clock of `time.perf_counter`. None for good if the driver gave no real times."""

    def is_done(self, patient: bool = False) -> bool:
        """May be called from any thread."""
        if (events := self._events) is None:
            return True
        queue, first, first_param, last = events
        try:
            while contexts.is_pending(last):
                if not patient or time.perf_counter() > self._enqueued_s + _PATIENCE_S:
                    return False
                time.sleep(2e-4)
            start_ns, end_ns = first.get_profiling_info(first_param), last.profile.end
            if end_ns - start_ns > 1:
                self.span_s = (start_ns - self._offset_ns) * 1e-9, (end_ns - self._offset_ns) * 1e-9
        except cl.Error:
            pass
        queue.keeps_times = self.span_s is not None
        self._events = None
        return True

    def wait(self) -> None:
        if (events := self._events) is not None:
            try:
                events[3].wait()
            except cl.Error:
                return


def timed(
    queue: Queue, wait_for: list[Any], enqueue: Callable[[list[Any]], Any]
) -> tuple[Any, Sample | None]:
    """Enqueue through `enqueue`, whose errors are the program's. No user event may be pending."""
    if not queue.keeps_times:
        return _by_wall_clock(queue, wait_for, enqueue)
    try:
        if "Intel" in queue.device.platform.name and queue.device.type & cl.device_type.CPU:
            # This driver puts the waiting thread to work, but not on launches queued between markers.
            with tally.waiting():
                queue.finish()
        offset_ns = queue.home.clock_offset_ns(queue.device)
        opening = None if queue.profiling else _open_bracket(queue, wait_for)
    except (cl.Error, RuntimeError, TypeError):
        queue.keeps_times = False
        return enqueue(wait_for), None
    event = enqueue(wait_for if opening is None else [*wait_for, opening])
    try:
        if opening is None:
            queue.wrapper.flush()
            return event, Sample((queue, event, cl.profiling_info.START, event), offset_ns)
        return event, Sample((queue, opening, cl.profiling_info.END, _close_bracket(queue, event)), offset_ns)
    except cl.Error:
        return event, None


def _by_wall_clock(
    queue: Queue, wait_for: list[Any], enqueue: Callable[[list[Any]], Any]
) -> tuple[Any, Sample | None]:
    """NVIDIA's driver keeps no times for markers, and rusticl none at all. There, a timed launch blocks."""
    try:
        with tally.waiting():
            native.marker(queue.wrapper, [native.marker(queue.wrapper), *wait_for]).wait()
    except (cl.Error, RuntimeError, TypeError):
        return enqueue(wait_for), None
    sample, start_s = Sample(None), time.perf_counter()
    event = enqueue(wait_for)
    with suppress(cl.Error):
        event.wait()
        sample.span_s = start_s, time.perf_counter()
    return event, sample


def _open_bracket(queue: Queue, wait_for: list[Any]) -> Any:
    """A queue without profiling keeps no times, so markers on a queue of ours stand on either side."""
    if queue.timing_queue is None:
        queue.timing_queue = cl.CommandQueue(queue.home.context, queue.device, native.PROFILING)
    opening = native.marker(queue.timing_queue, [native.marker(queue.wrapper), *wait_for])
    queue.wrapper.flush()
    queue.timing_queue.flush()
    return opening


def _close_bracket(queue: Queue, event: Any) -> Any:
    closing = native.marker(queue.timing_queue, [event])
    queue.wrapper.flush()
    queue.timing_queue.flush()
    return closing
