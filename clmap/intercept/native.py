"""pyopencl's own functions, saved before they are patched. The engine calls OpenCL through these."""

from typing import Any

import pyopencl

raw: Any = pyopencl._cl
cl: Any = pyopencl

enqueue_kernel = raw.enqueue_nd_range_kernel
read_buffer = raw._enqueue_read_buffer
write_buffer = raw._enqueue_write_buffer
map_buffer = raw.enqueue_map_buffer
unmap = raw.MemoryMap.release
finish = raw.CommandQueue.finish
set_arg = raw.Kernel.set_arg
set_arg_bytes = raw.Kernel._set_arg_buf
set_args_packed = raw.Kernel._set_arg_buf_pack_multi
sub_region = raw.Buffer.get_sub_region
mem_info = raw.MemoryObjectHolder.get_info
mem_handle = raw.MemoryObjectHolder.int_ptr.fget
mem_from_handle = raw.MemoryObject.from_int_ptr
queue_handle = raw.CommandQueue.int_ptr.fget
event_handle = raw.Event.int_ptr.fget

_marker = raw._enqueue_marker
_marker_after = getattr(raw, "_enqueue_marker_with_wait_list", None)
_wait_in_queue = raw._enqueue_wait_for_events

COMPLETE: int = cl.command_execution_status.COMPLETE
PROFILING: int = cl.command_queue_properties.PROFILING_ENABLE


def marker(queue: Any, after: list[Any] | None = None) -> Any:
    """An event that ends with `after`, or with everything in the queue."""
    if _marker_after is not None and queue._get_cl_version() >= (1, 2):
        return _marker_after(queue, after)
    if after:
        _wait_in_queue(queue, after)
    return _marker(queue)
