"""Hooks on waiting. User events are noticed in wait lists, since their constructor cannot be patched."""

from collections.abc import Iterator
from typing import Any

from clmap.intercept import contexts, native, switch
from clmap.intercept.native import cl, raw
from clmap.intercept.patching import Patch, attributes, same_face

is_plain = frozenset([raw.Event, raw.NannyEvent]).issuperset


def watch(wait_for: Any) -> Any:
    """Note the user events of a wait list, under the lock. An iterator comes back as a list."""
    try:
        events = list(wait_for)
    except TypeError:
        return wait_for
    for event in events:
        if isinstance(event, raw.UserEvent) and not hasattr(event, "launch_queue"):
            contexts.add_gate(event)
    return events


def patches() -> Iterator[Patch]:
    wait_natively, from_handle = raw.wait_for_events, raw.Event.from_int_ptr
    finish_natively = native.finish

    def wait_for_events(events: Any) -> None:
        switch.flush()
        wait_natively(events)

    def finish(self: Any) -> None:
        if switch.before_next is not None:
            switch.flush()
        finish_natively(self)

    def queue_handle(self: Any) -> int:
        switch.flush()
        return native.queue_handle(self)

    def user_event_handle(self: Any) -> int:
        """Outside code may put it in a wait list."""
        with switch.lock:
            switch.flush()
            watch([self])
        return native.event_handle(self)

    def from_int_ptr(*arguments: Any, **options: Any) -> Any:
        event = from_handle(*arguments, **options)
        if event.command_type == cl.command_type.USER:
            with switch.lock:
                contexts.add_gate(event)
        return event

    yield raw, "wait_for_events", same_face(wait_for_events, wait_natively)
    yield from attributes(raw.CommandQueue, "_clmap", "_clmap_owner")
    yield raw.CommandQueue, "finish", same_face(finish, finish_natively)
    yield raw.CommandQueue, "int_ptr", property(queue_handle, doc=raw.CommandQueue.int_ptr.__doc__)
    yield raw.UserEvent, "int_ptr", property(user_event_handle, doc=raw.Event.int_ptr.__doc__)
    yield raw.Event, "from_int_ptr", staticmethod(same_face(from_int_ptr, from_handle))
