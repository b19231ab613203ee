"""Recorded launches, as plain values. The contents of their buffers lie in a file that goes with them."""

import math
import mmap
from collections.abc import Hashable, Iterator, Sequence
from typing import IO, NamedTuple

from clmap.mapper.program.binaries import Code

_CHUNK_BYTES = 1 << 16
_PARTS = 32
_MIN_PARTS = 4
_MIN_GROUPS = 8
_ASSUMED_GROUP_ITEMS = 256


class Blob(NamedTuple):
    """A span of the file."""

    offset: int
    size: int

    def read(self, file: IO[bytes]) -> memoryview:
        """It is mapped, so it takes only memory that the kernel can have back."""
        start = self.offset - self.offset % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(file.fileno(), self.offset - start + self.size, prot=mmap.PROT_READ, offset=start)
        return memoryview(mapping)[self.offset - start :]


class View(NamedTuple):
    """A buffer or image, as a part of the root that has the storage."""

    root: Hashable
    offset: int
    size: int

    def overlaps(self, other: "View") -> bool:
        ends = self.offset + self.size, other.offset + other.size
        return self.root == other.root and max(self.offset, other.offset) < min(ends)


class Image(NamedTuple):
    """In OpenCL's own numbers."""

    kind: int
    order: int
    channel_type: int
    region: tuple[int, ...]
    is_over_buffer: bool
    """Whether its rows lie in a buffer, which is then the root."""


class RecordedBuffer(NamedTuple):
    name: str
    view: View
    root_size: int
    image: Image | None
    layout: str
    """As `comparing` takes it."""
    writes: bool
    before: Blob | None = None
    """None if the launch fills it without reading it."""
    after: Blob | None = None
    """Home's result, if the launch writes it and has run."""


class RecordedScalar(NamedTuple):
    data: bytes
    letter: str
    """The `struct` letter of a scalar, or of a vector's floats; else empty."""
    is_free: bool = False
    """Whether any other value would be as safe, because it leads to no address and bounds no loop."""


class Local(NamedTuple):
    """Local memory, or a null pointer."""

    size: int


class Sampler(NamedTuple):
    traits: int
    """As `messages.Binding` has them."""


class RecordedLaunch(NamedTuple):
    """One launch."""

    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    offset: tuple[int, ...]
    arguments: tuple[RecordedBuffer | RecordedScalar | Local | Sampler, ...]
    code: Code | None = None
    """For the device that is to replay it."""

    def memories(self) -> Iterator[RecordedBuffer]:
        return (argument for argument in self.arguments if isinstance(argument, RecordedBuffer))

    def written(self) -> Iterator[RecordedBuffer]:
        return (memory for memory in self.memories() if memory.writes)


def first_groups(sizes: tuple[int, ...], local_size: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The sizes of a launch's first few work-groups; None if it has too few for that to save time."""
    local = local_size or (1,) * len(sizes)
    counts = [whole // part for whole, part in zip(sizes, local, strict=True)]
    groups = math.prod(sizes) // (math.prod(local) if local_size else _ASSUMED_GROUP_ITEMS)
    axis = max((axis for axis, count in enumerate(counts) if count > 1), default=0)
    parts = min(_PARTS, groups // _MIN_GROUPS, counts[axis])
    if parts < _MIN_PARTS:
        return None
    # A power of two, so that a driver that picks the local size finds a good one.
    count = 1 << (counts[axis] // parts).bit_length() - 1
    return (*sizes[:axis], count * local[axis], *sizes[axis + 1 :])


def are_equal(one: memoryview, other: memoryview) -> bool:
    """A piece at a time: Python compares two views byte by byte, and a `bytearray` with `memcmp`."""
    pieces = (slice(at, at + _CHUNK_BYTES) for at in range(0, len(one), _CHUNK_BYTES))
    return len(one) == len(other) and all(bytearray(one[piece]) == other[piece] for piece in pieces)


def connected(steps: Sequence[RecordedLaunch], file: IO[bytes]) -> list[list[int]]:
    """The steps' numbers, in groups between which no results pass: in a buffer, or by a copy."""
    groups = [{number} for number in range(len(steps))]
    results: list[tuple[int, RecordedBuffer]] = []
    for number, step in enumerate(steps):
        for memory in step.memories():
            is_uploaded = all(memory.before != result.after for _, result in results)
            for writer, result in results:
                if groups[writer] is not groups[number] and (
                    memory.view.root == result.view.root
                    or (is_uploaded and are_same(file, memory.before, result.after))
                ):
                    joined = groups[writer] | groups[number]
                    groups = [joined if at in joined else group for at, group in enumerate(groups)]
        results += [(number, memory) for memory in step.written()]
    return [sorted(group) for at, group in enumerate(groups) if at == min(group)]


def are_same(file: IO[bytes], one: Blob | None, other: Blob | None) -> bool:
    return bool(one and other and one.size == other.size and are_equal(one.read(file), other.read(file)))
