"""In a worker: one set of a recording's buffers on a device, and launches on them."""

import ctypes
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from typing import IO, Any, Self

from clmap.mapper.program import opencl
from clmap.mapper.program.driver_jobs import built
from clmap.mapper.program.opencl import DriverError, OpenDevice
from clmap.mapper.rehearsal.steps import (
    Blob,
    Local,
    RecordedBuffer,
    RecordedLaunch,
    RecordedScalar,
    Sampler,
    View,
)

_REGION = 0x1220
_IMAGE_ARRAY, _IMAGE_BUFFER = 0x10F3, 0x10F6
_NO_ADDRESSING, _NEAREST = 0x1130, 0x1140
_START, _END = 0x1282, 0x1283
_ORIGIN = (c_size_t * 3)()


class _ImageDescription(ctypes.Structure):
    _fields_ = (("kind", c_uint32), ("sizes", c_size_t * 6), ("counts", c_uint32 * 2), ("buffer", c_void_p))


class Replica:
    def __init__(self, device: OpenDevice, file: IO[bytes]) -> None:
        self.device, self.file = device, file
        self._objects: dict[Hashable, tuple[c_void_p, str]] = {}
        """With the function that releases each."""
        self._holds: dict[View, Blob] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for handle, release in reversed(self._objects.values()):
            with suppress(DriverError):
                self.device.call(release, handle)

    def load(self, step: RecordedLaunch) -> None:
        """Puts the step's recorded inputs in place."""
        for memory in step.memories():
            if memory.before is not None:
                self.put(memory, memory.before)

    def put(self, memory: RecordedBuffer, blob: Blob) -> None:
        if self._holds.get(memory.view) != blob:
            with self.opened(memory, writes=True) as contents:
                contents[:] = blob.read(self.file)
            self.note(memory, blob)

    def note(self, memory: RecordedBuffer, blob: Blob | None) -> None:
        """It now holds these contents, or with None, contents of its own."""
        if blob is None:
            self._holds = {view: held for view, held in self._holds.items() if not view.overlaps(memory.view)}
        else:
            self._holds[memory.view] = blob

    def forget(self) -> None:
        """Nothing is taken to hold what was recorded."""
        self._holds.clear()

    @contextmanager
    def opened(self, memory: RecordedBuffer, *, writes: bool = False) -> Iterator[memoryview]:
        """Its bytes, once all that is enqueued has run."""
        device, (_, offset, size) = self.device, memory.view
        if writes:
            self.note(memory, None)
        if memory.image is not None and not memory.image.is_over_buffer:
            pixels = memoryview(bytearray(size))
            self._pass_pixels("clEnqueueReadImage", memory, pixels)
            yield pixels
            if writes:
                self._pass_pixels("clEnqueueWriteImage", memory, pixels)
            return
        pointer = device.map(root := self._root(memory), size, offset, writes=writes)
        try:
            yield memoryview((ctypes.c_char * size).from_address(pointer.value or 0)).cast("B")
        finally:
            device.call("clEnqueueUnmapMemObject", device.queue, root, pointer, 0, None, None)

    def kernel(self, step: RecordedLaunch) -> c_void_p:
        code = step.code
        assert code is not None
        return self._kept(
            (code, step.kernel),
            "clReleaseKernel",
            lambda: self.device.make("clCreateKernel", built(self.device, code), os.fsencode(step.kernel)),
        )

    def enqueue(self, step: RecordedLaunch, event: c_void_p | None = None) -> None:
        kernel, rank = self.kernel(step), len(step.global_size)
        # Not every driver can lay a 2D image over a buffer, so its rows are copied to a plain one.
        rows = [
            m for m in step.memories() if m.image and m.image.is_over_buffer and m.image.kind != _IMAGE_BUFFER
        ]
        for memory in rows:
            with self.opened(memory) as contents:
                self._pass_pixels("clEnqueueWriteImage", memory, contents)
        for position, argument in enumerate(step.arguments):
            size, value = self._bound(argument)
            self.device.call("clSetKernelArg", kernel, position, c_size_t(size), value)
        sizes = (
            each and (c_size_t * rank)(*each) for each in (step.offset, step.global_size, step.local_size)
        )
        place = None if event is None else byref(event)
        self.device.call("clEnqueueNDRangeKernel", self.device.queue, kernel, rank, *sizes, 0, None, place)
        for memory in step.written():
            self.note(memory, None)
            if memory in rows:
                with self.opened(memory, writes=True) as contents:
                    self._pass_pixels("clEnqueueReadImage", memory, contents)

    def time(self, steps: Iterable[RecordedLaunch]) -> tuple[list[float], float]:
        """The driver's seconds for each, back to back, and the host's for all.

        Each one's results stand in for home's, where the next has those as its inputs.
        """
        events: list[c_void_p] = []
        host_s, started_s = 0.0, self.finish()
        for step in steps:
            if not events or any(m.before not in (None, self._holds.get(m.view)) for m in step.memories()):
                host_s += self.finish() - started_s
                self.kernel(step)
                self.load(step)
                started_s = self.finish()
            events.append(c_void_p())
            self.enqueue(step, events[-1])
            for memory in step.written():
                self.note(memory, memory.after)
        host_s += self.finish() - started_s
        return [self._profiled_s(event) for event in events], host_s

    def finish(self) -> float:
        """Gives the time."""
        self.device.call("clFinish", self.device.queue)
        return time.monotonic()

    def _profiled_s(self, event: c_void_p) -> float:
        """0 where the driver does not tell. Raises `DriverError` if the launch has failed."""
        start, end = c_uint64(), c_uint64()
        self.device.call("clWaitForEvents", 1, byref(event))
        with suppress(DriverError):
            for query, value in ((_START, start), (_END, end)):
                self.device.call("clGetEventProfilingInfo", event, query, c_size_t(8), byref(value), None)
        self.device.call("clReleaseEvent", event)
        return max(end.value - start.value, 0) * 1e-9

    def _bound(self, argument: RecordedBuffer | RecordedScalar | Local | Sampler) -> tuple[int, Any]:
        if isinstance(argument, RecordedScalar):
            return len(argument.data), argument.data
        if isinstance(argument, Local):
            return argument.size, None
        handle = self._sampler(argument) if isinstance(argument, Sampler) else self._object(argument)
        return ctypes.sizeof(handle), byref(handle)

    def _sampler(self, sampler: Sampler) -> c_void_p:
        traits = sampler.traits
        modes = traits & 1, _NO_ADDRESSING + (traits >> 2), _NEAREST + (traits >> 1 & 1)
        return self._kept(
            sampler,
            "clReleaseSampler",
            lambda: self.device.make("clCreateSampler", self.device.context, *modes),
        )

    def _object(self, memory: RecordedBuffer) -> c_void_p:
        if (image := memory.image) is None:
            return self._part(memory)

        def make() -> c_void_p:
            width, height, depth = image.region
            sizes = (width, height, 0, depth) if image.kind == _IMAGE_ARRAY else (width, height, depth)
            buffer = self._part(memory) if image.kind == _IMAGE_BUFFER else None
            description = _ImageDescription(image.kind, sizes, (0, 0), buffer)
            shape = (c_uint32 * 2)(image.order, image.channel_type), byref(description)
            return self.device.make(
                "clCreateImage", self.device.context, c_uint64(opencl.READ_WRITE), *shape, None
            )

        return self._kept((memory.view, image), "clReleaseMemObject", make)

    def _part(self, memory: RecordedBuffer) -> c_void_p:
        root, view = self._root(memory), memory.view
        if view.size == memory.root_size:
            return root
        how = c_uint64(opencl.READ_WRITE), _REGION, (c_size_t * 2)(view.offset, view.size)
        return self._kept(
            view, "clReleaseMemObject", lambda: self.device.make("clCreateSubBuffer", root, *how)
        )

    def _root(self, memory: RecordedBuffer) -> c_void_p:
        return self._kept(
            ("root", memory.view.root), "clReleaseMemObject", lambda: self.device.buffer(memory.root_size)
        )

    def _pass_pixels(self, function: str, memory: RecordedBuffer, pixels: memoryview) -> None:
        assert memory.image is not None
        region = memory.image.region
        pitches = c_size_t(len(pixels) // (region[1] * region[2])), c_size_t(0)
        how = 1, _ORIGIN, (c_size_t * 3)(*region), *pitches, byref(ctypes.c_char.from_buffer(pixels))
        self.device.call(function, self.device.queue, self._object(memory), *how, 0, None, None)

    def _kept(self, key: Hashable, release: str, make: Callable[[], c_void_p]) -> c_void_p:
        if key not in self._objects:
            self._objects[key] = make(), release
        return self._objects[key][0]
