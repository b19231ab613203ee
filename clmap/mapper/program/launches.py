"""One launch that the layer has asked about, and the ranges over which an answer holds."""

import math
import os
import struct
from collections.abc import Sequence
from functools import cached_property

from clmap.analysis.summary import ImageShape, LaunchShape
from clmap.core.cost import Goal
from clmap.layer import messages
from clmap.layer.messages import ArgumentKind, Measure, Scope
from clmap.mapper.channel import wire
from clmap.mapper.channel.wire import ProtocolError
from clmap.mapper.program.builds import Build, BuiltKernel
from clmap.mapper.program.devices import VisibleDevice

Range = tuple[int, int, int]
"""A `Measure`, its least value and its greatest."""

MEMORY = (ArgumentKind.BUFFER, ArgumentKind.IMAGE, ArgumentKind.OTHER_MEMORY)
SMALL_OFFSET = 2**30
USE_HOST_PTR = 1 << 3

_BELOW_ONE = math.nextafter(1.0, 0.0)
_MANTISSA_BITS = {"e": 10, "f": 23, "d": 52}


class Launch:
    def __init__(
        self,
        position: int,
        head: messages.Enqueue,
        bindings: Sequence[messages.Binding],
        build: Build,
        home: VisibleDevice,
    ) -> None:
        self.position = position
        """Among the launches of its question."""
        self.head = head
        self.bindings = bindings
        self.build = build
        self.home = home
        self.name = os.fsdecode(head.name)
        self.measures = wire.numbers(head.measures)
        if len(self.measures) != Measure.ARGUMENTS or not 1 <= self.measures[Measure.DIMENSIONS] <= 3:
            raise ProtocolError("a launch without its sizes")
        rank = self.measures[Measure.DIMENSIONS]
        self.global_size, local, self.offset = (
            self.measures[start : start + rank] for start in (Measure.GLOBAL, Measure.LOCAL, Measure.OFFSET)
        )
        self.local_size = local if any(local) else None
        self.items = math.prod(self.global_size)
        if not self.items or (self.local_size and not all(local)) or not 0 <= head.scope >> 2 <= len(Goal):
            raise ProtocolError("an empty launch, or an unknown goal")
        self.is_paused, self.is_in_batch = bool(head.scope & Scope.PAUSED), bool(head.scope & Scope.BATCH)
        self.goal = [None, *Goal][head.scope >> 2]
        self.memories = {at: binding for at, binding in enumerate(bindings) if binding.kind in MEMORY}
        self.transfer_bytes = sum(
            {(b.root, b.offset, b.size): b.size for b in self.memories.values()}.values()
        )

    @cached_property
    def kernel(self) -> BuiltKernel:
        """Read this only once the wait for the analysis is over."""
        return self.build.kernel(self.name, len(self.bindings), self.home.number)

    @property
    def local_bytes(self) -> int:
        """Of its arguments."""
        arguments = self.kernel.summary.arguments if self.kernel.summary else ()
        return sum(
            b.size for b, argument in zip(self.bindings, arguments, strict=False) if argument.kind == "local"
        )

    def writes(self, position: int) -> bool:
        return not self.kernel.read_only >> position & 1

    def filled_bytes(self, position: int) -> int:
        """How many bytes it writes there without reading, if they are the whole buffer; else 0."""
        assert self.kernel.summary is not None
        filled = self.kernel.summary.arguments[position].overwritten_bytes_per_item * self.items
        return filled if self.offset == (0,) and self.memories[position].size <= filled < 2**30 else 0

    def scalar(self, position: int) -> float | None:
        """As the kernel reads it; None where that is not a finite number."""
        letter, value = self._letter(position), self.bindings[position].value
        if (
            not letter
            or self.bindings[position].kind != ArgumentKind.VALUE
            or len(value) != struct.calcsize(letter)
        ):
            return None
        number: float = struct.unpack(letter, value)[0]
        return number if math.isfinite(number) else None

    def shape(self) -> LaunchShape:
        scalars = {position: self.scalar(position) for position in range(len(self.bindings))}
        images = {at: b.value for at, b in self.memories.items() if b.kind == ArgumentKind.IMAGE}
        return LaunchShape(
            self.global_size,
            self.local_size,
            {position: value for position, value in scalars.items() if value is not None},
            {position: binding.size for position, binding in self.memories.items()},
            self.transfer_bytes,
            {at: ImageShape(*wire.numbers(value)) for at, value in images.items() if len(value) == 32},
        )

    def sizes(self, *, exact: bool) -> tuple[object, ...]:
        """What launches that share a decision have in common. Stored histories are keyed by it."""
        scalars = [self.scalar(position) for position in self.steering]
        if exact:
            return self.global_size, self.transfer_bytes, self.local_size, *scalars
        return *self.coarse_shape(), *map(bucket, scalars)

    @cached_property
    def route_sizes(self) -> tuple[object, ...]:
        """`Routes` puts others here, if it files the launch under those."""
        return self.sizes(exact=False)

    def coarse_shape(self) -> tuple[object, ...]:
        return *(size.bit_length() for size in (*self.global_size, self.transfer_bytes)), self.local_size

    def ranges(self, *, exact: bool) -> list[Range]:
        """The same, for the layer. Those that most often tell two grants apart come first."""
        rank, ranges = len(self.global_size), []
        for measure in (*range(Measure.GLOBAL, Measure.GLOBAL + rank), Measure.BYTES):
            value = self.measures[measure]
            ranges.append((measure, *((value, value) if exact else _same_length(value))))
        for position in self.steering:
            if self.bindings[position].kind == ArgumentKind.VALUE and len(self.bindings[position].value) <= 8:
                bits = int.from_bytes(self.bindings[position].value, "little")
                found = (
                    None if exact or not self.scalar(position) else _bits_alike(bits, self._letter(position))
                )
                ranges.append((Measure.ARGUMENTS + 2 * position, *(found or (bits, bits))))
        same = (Measure.DIMENSIONS, *range(Measure.LOCAL, Measure.LOCAL + rank))
        return ranges + [(measure, self.measures[measure], self.measures[measure]) for measure in same]

    @property
    def steering(self) -> tuple[int, ...]:
        return self.kernel.summary.steering if self.kernel.summary else ()

    def _letter(self, position: int) -> str:
        return (self.kernel.summary and self.kernel.summary.arguments[position].scalar_format) or ""


def bucket(value: float | None) -> tuple[float, float] | None:
    """The range between powers of two that holds a scalar."""
    if value is None:
        return None
    if abs(value) < 1:
        return (0.0, 0.0) if value == 0 else (5e-324, _BELOW_ONE) if value > 0 else (-_BELOW_ONE, -5e-324)
    low = 2.0 ** (math.frexp(value)[1] - 1)
    high = low * (2 * _BELOW_ONE)
    return (low, high) if value > 0 else (-high, -low)


def _same_length(number: int) -> tuple[int, int]:
    return (1 << number.bit_length()) >> 1, (1 << number.bit_length()) - 1


def _bits_alike(bits: int, letter: str) -> tuple[int, int]:
    """The bits of the scalars in the same `bucket`, which lie side by side for every type. Not for 0."""
    span = 1 << 8 * struct.calcsize(letter)
    sign = bits & span >> 1
    if letter in _MANTISSA_BITS:
        mantissa, one = (1 << _MANTISSA_BITS[letter]) - 1, int.from_bytes(struct.pack(letter, 1), "little")
        return (sign + 1, sign + one - 1) if bits - sign < one else (bits & ~mantissa, bits | mantissa)
    if sign and letter.islower():
        least, greatest = _same_length(span - bits)
        return max(span - greatest, sign), span - least
    return _same_length(bits)
