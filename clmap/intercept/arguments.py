"""The arguments that the program has set on a kernel, kept so that they can be set again elsewhere."""

import math
import struct
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from clmap.intercept.buffers import Region

if TYPE_CHECKING:
    from clmap.intercept.lanes import Facts, Lane
    from clmap.intercept.move import Move
    from clmap.intercept.programs import Program


class Local(NamedTuple):
    size_bytes: int


class Opaque(NamedTuple):
    """An argument that means nothing to another driver."""

    reason: str


UNSET = Opaque("an argument is not set")
KERNEL_ESCAPED = "outside code holds the kernel's handle"

# A value is a Region, None (a null pointer), a Local, an Opaque, bytes, or a plain tuple of
# pyopencl's type letter and a number.
Value = Any


class Binding:
    """One kernel object. `seen` and `seen_away` say which launch may be repeated without a check."""

    __slots__ = (
        "bounds",
        "direct",
        "escaped",
        "facts",
        "formats",
        "held",
        "lane",
        "move",
        "name",
        "program",
        "read_only",
        "seen",
        "seen_away",
        "values",
    )

    def __init__(self, name: str, count: int, program: "Program | None") -> None:
        self.name = name
        self.program = program
        self.values: list[Value] = [UNSET] * count
        self.held: dict[int, Any] = {}
        """Wrappers set since the last launch: the program may drop one before the next."""
        self.bounds: list[tuple[float, float] | None] = [None] * count
        """For each steering scalar, the values over which `lane` holds."""
        self.direct = -1
        """How many arguments a call must have for the hook to set them itself."""
        self.escaped: str | None = None
        """Why every buffer that is set on it stays home."""
        self.facts: Facts | None = None
        self.read_only: frozenset[int] = frozenset()
        self.formats: list[str | None] = []
        self.lane: Lane = None  # type: ignore[assignment]
        self.move: Move = None  # type: ignore[assignment]
        self.seen: tuple[Any, ...] | None = None
        self.seen_away: tuple[Any, ...] | None = None

    def unsettle(self) -> None:
        self.seen = self.seen_away = None

    def put_region(self, index: int, region: Region) -> None:
        old, self.values[index] = self.values[index], region
        self.seen_away = None
        if self.escaped:
            region.root.pin(self.escaped)
        if self.seen is not None and not (
            type(old) is Region
            and old.size == region.size
            and region.root.is_ready(self.lane.place, index not in self.read_only)
        ):
            self.seen = None

    def put_bytes(self, index: int, data: bytes) -> None:
        old, self.values[index] = self.values[index], data
        if type(old) is not bytes or len(old) != len(data):
            self.unsettle()
        elif (bounds := self.bounds[index]) is not None and data != old:
            value = number(data, self.formats[index])
            if value is None or not bounds[0] <= value <= bounds[1]:
                self.unsettle()

    def put(self, index: int, value: Value) -> None:
        if value != self.values[index]:
            self.values[index] = value
            self.unsettle()

    def escape(self, reason: str = KERNEL_ESCAPED) -> None:
        """Any buffer that is or will be set on it may be reached in ways that we cannot see."""
        self.escaped, self.direct = reason, -1
        self.unsettle()
        for value in self.values:
            if type(value) is Region and value.root.alive:
                value.root.pin(reason)


def as_bytes(value: Value) -> bytes | None:
    """What the driver was given for a scalar."""
    if type(value) is tuple:
        letter, given = value[0].decode().replace("c", "b"), value[1]
        if letter in "fd":
            with suppress(OverflowError):
                return struct.pack(letter, given)
            return struct.pack(letter, math.copysign(math.inf, given))
        size = struct.calcsize(letter)
        return struct.pack(letter.upper(), int(given) % (1 << 8 * size))
    return value if type(value) is bytes else None


def number(value: Value, letter: str | None) -> float | None:
    """A scalar as the kernel reads it; None where that is not a finite number."""
    data = as_bytes(value)
    if data is None or letter is None or len(data) != struct.calcsize(letter):
        return None
    found: float = struct.unpack(letter, data)[0]
    return found if math.isfinite(found) else None
