"""The event that the program gets for a launch that did not go through its queue."""

from typing import Any

from clmap.intercept import native, switch
from clmap.intercept.native import cl, raw

_Event = raw.Event


class LaunchEvent(raw.UserEvent):
    """A user event of the program's own context, since a driver must never see another's event.

    It has ended by the time that any driver sees it.
    """

    launch_queue: Any
    ran: Any = None
    """The kernel's real event."""
    ended_ns = 0

    def end(self, ran: Any, ended_ns: int) -> None:
        self.ran = ran
        self.ended_ns = ended_ns
        self.set_status(native.COMPLETE)

    def wait(self) -> None:
        if self.ran is None:
            switch.flush()
            _Event.wait(self)

    def set_callback(self, *arguments: Any) -> None:
        switch.flush()
        _Event.set_callback(self, *arguments)

    def get_info(self, param: int) -> Any:
        if param == cl.event_info.COMMAND_QUEUE:
            return self.launch_queue
        if param == cl.event_info.COMMAND_TYPE:
            return cl.command_type.NDRANGE_KERNEL
        switch.flush()
        return _Event.get_info(self, param)

    def get_profiling_info(self, param: int) -> Any:
        """The real durations, on the home device's clock so that they compare with other events."""
        switch.flush()
        queue = self.launch_queue._clmap
        if self.ran is None or not queue.profiling:
            return _Event.get_profiling_info(self, param)
        with switch.lock:
            ended_ns = self.ended_ns + queue.home.clock_offset_ns(queue.device)
        try:
            at_ns = self.ran.get_profiling_info(param)
        except cl.LogicError:
            if param != getattr(cl.profiling_info, "COMPLETE", None):
                raise
            return ended_ns  # OpenCL 1.2 has no such time.
        return max(0, ended_ns + at_ns - self.ran.profile.end)

    command_queue = property(lambda self: self.launch_queue)
    command_type = property(lambda self: cl.command_type.NDRANGE_KERNEL)
    command_execution_status = property(lambda self: self.get_info(cl.event_info.COMMAND_EXECUTION_STATUS))


def new_event(queue_wrapper: Any) -> LaunchEvent:
    event = LaunchEvent(queue_wrapper._clmap.home.context)
    event.launch_queue = queue_wrapper
    return event
