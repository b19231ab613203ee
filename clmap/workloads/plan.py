"""What a workload does at one size: its buffers, its launches and their right answer.

A plan is only a description. Making one allocates nothing and needs no driver.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Fill = Callable[["np.random.Generator", Shape], ArrayLike]


@dataclass(frozen=True, slots=True)
class PlannedBuffer:
    shape: Shape
    dtype: DTypeLike = np.float32
    fill: Fill | None = None
    """Makes the contents that the host uploads. With None the buffer starts as zeros, and is not uploaded."""
    is_image: bool = False
    """Whether it is an OpenCL image: height x width x 4 channels, of floats or of bytes."""

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, slots=True)
class LocalMemory:
    """A `__local` pointer argument."""

    size_bytes: int


@dataclass(frozen=True, slots=True)
class PlannedLaunch:
    kernel: str
    global_size: Shape
    local_size: Shape | None
    arguments: tuple[str | int | float | LocalMemory, ...]
    """A string names a buffer. Scalars are passed as OpenCL's `int` and `float`."""
    uploads: tuple[str, ...] = ()
    """Inputs that the host sends again before this launch, as it would a new frame."""
    downloads: tuple[str, ...] = ()
    """Buffers that the host waits for and reads after this launch."""

    @property
    def buffers(self) -> tuple[str, ...]:
        """The distinct buffers passed."""
        return tuple(dict.fromkeys(name for name in self.arguments if isinstance(name, str)))


@dataclass(frozen=True, slots=True)
class WorkloadPlan:
    buffers: Mapping[str, PlannedBuffer]
    launches: Sequence[PlannedLaunch]
    outputs: tuple[str, ...]
    """The buffers that the host reads at the end."""
    reference: Callable[..., tuple[ArrayLike, ...]] | None
    """Takes the inputs in the order of `buffers`, floats as doubles; returns what `outputs` should hold.
    A generated workload has none."""

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(name for name, buffer in self.buffers.items() if buffer.fill is not None)

    def size_bytes(self, names: Sequence[str]) -> int:
        return sum(self.buffers[name].size_bytes for name in names)

    def make_inputs(self, seed: int = 0) -> dict[str, Array]:
        random = np.random.default_rng(seed)
        return {
            name: np.ascontiguousarray(buffer.fill(random, buffer.shape), buffer.dtype).reshape(buffer.shape)
            for name, buffer in self.buffers.items()
            if buffer.fill is not None
        }

    def expected(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if self.reference is None:
            return {}
        copies = [inputs[name] for name in self.input_names]
        results = self.reference(*(x.astype(np.float64 if x.dtype.kind == "f" else x.dtype) for x in copies))
        return {
            name: np.asarray(result).reshape(self.buffers[name].shape)
            for name, result in zip(self.outputs, results, strict=True)
        }


def blank(*shape: int, dtype: DTypeLike = np.float32) -> PlannedBuffer:
    return PlannedBuffer(shape, dtype)


def uniform(
    *shape: int, low: float = -1.0, high: float = 1.0, dtype: DTypeLike = np.float32
) -> PlannedBuffer:
    return PlannedBuffer(shape, dtype, lambda random, shape: random.uniform(low, high, shape))


def integers(*shape: int, below: int, dtype: DTypeLike = np.int32) -> PlannedBuffer:
    return PlannedBuffer(shape, dtype, lambda random, shape: random.integers(0, below, shape))


def image(pixels: PlannedBuffer) -> PlannedBuffer:
    return replace(pixels, is_image=True)


def groups(items: int, group: int) -> int:
    """How many groups of this size cover the items."""
    return -(-items // group)


def line(items: int, group: int = 256) -> tuple[Shape, Shape]:
    """The global and local size of a 1-D launch."""
    return (groups(items, group) * group,), (group,)


def grid(columns: int, rows: int, group: tuple[int, int] = (32, 8)) -> tuple[Shape, Shape]:
    """The global and local size of a 2-D launch. Dimension 0 is the column."""
    return (groups(columns, group[0]) * group[0], groups(rows, group[1]) * group[1]), group
