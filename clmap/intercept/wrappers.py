"""Ties the engine's records to pyopencl's wrappers. Each wrapper owns its record, as `_clmap`."""

from typing import Any

from clmap.intercept import native, programs
from clmap.intercept.arguments import Binding
from clmap.intercept.buffers import Owner, Region, Root
from clmap.intercept.contexts import Queue, QueueOwner
from clmap.intercept.native import cl, raw

BUFFERS = (raw.Buffer, raw.PooledBuffer)
_SIZE = cl.mem_info.SIZE


def region_of(buffer: Any) -> Region:
    region: Region | None = buffer._clmap
    if region is None:
        size = native.mem_info(buffer, _SIZE)
        region = attach(buffer, Region(Root(native.mem_handle(buffer), size), 0, size))
    return region


def attach(buffer: Any, region: Region) -> Region:
    buffer._clmap_owner = Owner(region)
    buffer._clmap = region
    return region


def queue_of(wrapper: Any) -> Queue:
    queue: Queue | None = wrapper._clmap
    if queue is None:
        queue = wrapper._clmap = Queue(native.queue_handle(wrapper))
        wrapper._clmap_owner = QueueOwner(queue)
    return queue


def binding_of(kernel: Any) -> Binding:
    binding: Binding | None = kernel._clmap
    if binding is None:
        program = programs.find(kernel.get_info(cl.kernel_info.PROGRAM).int_ptr)
        binding = kernel._clmap = Binding(kernel.function_name, kernel.num_args, program)
    return binding
