"""Runs a workload on a pyopencl queue and checks its results against NumPy.

The calls are those of an ordinary program, so clmap maps them unless the caller has paused it.
"""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from clmap.core.errors import ClmapError
from clmap.workloads import registry
from clmap.workloads.plan import Array, LocalMemory, PlannedBuffer, PlannedLaunch
from clmap.workloads.workload import Workload

# pyopencl 2024.3 brought `create_image`, and warns of the constructor.
_create_image = getattr(cl, "create_image", cl.Image)


class WrongResult(ClmapError):
    """A workload's output is not what its NumPy reference gives."""


@dataclass(frozen=True, slots=True)
class ReadyLaunch:
    """One launch, with its buffers in the state that the launches before it left."""

    index: int
    launch: PlannedLaunch
    queue: cl.CommandQueue
    kernel: cl.Kernel
    arguments: tuple[Any, ...]

    def enqueue(self) -> cl.Event:
        self.kernel.set_args(*self.arguments)
        return cl.enqueue_nd_range_kernel(
            self.queue, self.kernel, self.launch.global_size, self.launch.local_size
        )

    def save(self, unchanged: Collection[int] = ()) -> Callable[[], None]:
        """Copies its buffers, but for the arguments at `unchanged`. The result puts them back, and waits."""
        pairs = [
            (buffer, _allocate_like(self.queue.context, buffer))
            for position, buffer in enumerate(self.arguments)
            if isinstance(self.launch.arguments[position], str) and position not in unchanged
        ]
        for buffer, copy in pairs:
            _copy(self.queue, copy, buffer)

        def restore() -> None:
            for buffer, copy in pairs:
                _copy(self.queue, buffer, copy)
            self.queue.finish()

        return restore


Hook = Callable[[ReadyLaunch], object]
"""Called in place of each launch. It must leave the buffers as one `step.enqueue()` would."""


class WorkloadRun:
    """A workload built and allocated at one size, on an in-order queue."""

    def __init__(self, queue: cl.CommandQueue, workload: Workload, size: str, seed: int = 0) -> None:
        self.queue = queue
        # Intel's driver invalidates `queue.context` once the last wrapper is dropped.
        self._context = queue.context
        self.workload = workload
        self.size = workload.size_named(size)
        self.plan = workload.plan(size)
        self.inputs = self.plan.make_inputs(seed)
        with warnings.catch_warnings():
            # Intel's driver writes a log for every good build, and pyopencl warns of any log.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(self._context, workload.source).build()
        self._kernels = {name: cl.Kernel(program, name) for name in {x.kernel for x in self.plan.launches}}
        self.buffers = {name: _allocate(self._context, buffer) for name, buffer in self.plan.buffers.items()}
        self._expected: dict[str, Array] | None = None

    def steps(self) -> Iterator[ReadyLaunch]:
        """Starts afresh, does the host's copies, and yields each launch for the caller to enqueue."""
        for name in self.buffers:
            self._upload(name)
        for index, launch in enumerate(self.plan.launches):
            for name in launch.uploads:
                self._upload(name)
            arguments = tuple(map(self._argument, launch.arguments))
            yield ReadyLaunch(index, launch, self.queue, self._kernels[launch.kernel], arguments)
            for name in launch.downloads:
                self.read(name)

    def execute(self, hook: Hook = ReadyLaunch.enqueue) -> dict[str, Array]:
        """Runs every launch from the start, and returns the outputs."""
        for step in self.steps():
            hook(step)
        return self.outputs()

    def read(self, name: str) -> Array:
        buffer = self.plan.buffers[name]
        array = np.empty(buffer.shape, buffer.dtype)
        _copy(self.queue, array, self.buffers[name])
        return array

    def outputs(self) -> dict[str, Array]:
        return {name: self.read(name) for name in self.plan.outputs}

    def check(self, outputs: Mapping[str, Array] | None = None) -> None:
        """Raises WrongResult unless the outputs, by default those now on the device, match the reference."""
        if self._expected is None:
            self._expected = self.plan.expected(self.inputs)
        outputs = self.outputs() if outputs is None else outputs
        for name, expected in self._expected.items():
            if fault := _mismatch(outputs[name], expected, self.workload.tolerance):
                device = self.queue.device.name.strip()
                raise WrongResult(f"{self.workload.name} ({self.size}) on {device}: {name}{fault}.")

    def _upload(self, name: str) -> None:
        buffer = self.plan.buffers[name]
        contents = self.inputs[name] if name in self.inputs else np.zeros(buffer.shape, buffer.dtype)
        _copy(self.queue, self.buffers[name], contents)

    def _argument(self, value: str | int | float | LocalMemory) -> Any:
        if isinstance(value, str):
            return self.buffers[value]
        if isinstance(value, LocalMemory):
            return cl.LocalMemory(value.size_bytes)
        return np.int32(value) if isinstance(value, int) else np.float32(value)


def run_workload(
    queue: cl.CommandQueue, name: str, size: str, hook: Hook = ReadyLaunch.enqueue
) -> dict[str, Array]:
    """Builds, runs and checks a workload, and returns its outputs."""
    run = WorkloadRun(queue, registry.get(name), size)
    outputs = run.execute(hook)
    run.check(outputs)
    return outputs


def _allocate(context: cl.Context, buffer: PlannedBuffer) -> cl.MemoryObject:
    if not buffer.is_image:
        return cl.Buffer(context, cl.mem_flags.READ_WRITE, buffer.size_bytes)
    channel = cl.channel_type.FLOAT if buffer.dtype == np.float32 else cl.channel_type.UNSIGNED_INT8
    height, width, _ = buffer.shape
    return _create_image(
        context, cl.mem_flags.READ_WRITE, cl.ImageFormat(cl.channel_order.RGBA, channel), (width, height)
    )


def _allocate_like(context: cl.Context, memory: cl.MemoryObject) -> cl.MemoryObject:
    if isinstance(memory, cl.Image):
        return _create_image(context, cl.mem_flags.READ_WRITE, memory.format, (memory.width, memory.height))
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, memory.size)


def _copy(queue: cl.CommandQueue, target: Any, source: Any) -> None:
    """All of a buffer or an image, to or from an array or another like it."""
    images = [end for end in (target, source) if isinstance(end, cl.Image)]
    origins = {0: (), 1: ("origin",), 2: ("src_origin", "dest_origin")}[len(images)]
    part: dict[str, Any] = dict.fromkeys(origins, (0, 0))
    if images:
        part["region"] = images[0].width, images[0].height
    cl.enqueue_copy(queue, target, source, **part)


def _mismatch(found: Array, expected: Array, tolerance: float) -> str | None:
    allowed = tolerance * float(np.abs(expected).max()) if found.dtype.kind == "f" else 0
    # Asks which are right, so that a NaN counts as wrong.
    wrong = ~(np.abs(found - expected) <= allowed) if allowed else found != expected
    if not wrong.any():
        return None
    where = np.unravel_index(wrong.argmax(), wrong.shape)
    return (
        f"[{', '.join(map(str, where))}] is {found[where]}, and NumPy gives {expected[where]} "
        f"({wrong.sum()} of {wrong.size} values are off by more than {allowed:.2g})"
    )
