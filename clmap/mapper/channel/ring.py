"""The mapper's end of the memory that it shares with one process."""

import mmap
import os
import re
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from clmap.layer.messages import ENTRY_FIELDS, RING_ENTRIES, RING_OFFSET, SHARED_WORDS
from clmap.mapper.channel.wire import ProtocolError

_ENTRY = struct.Struct("=" + "".join(ENTRY_FIELDS.values()))
_SIZE = _ENTRY.size
_NOT_PLAIN = re.compile(rb"[^\0]")


class RingEntry(NamedTuple):
    """`messages.EntryKind` says what the fields mean for each kind."""

    lap: int
    kind: int
    detail: int
    ticket: int
    timing: int
    items: float
    first: int
    second: int


class Stretch:
    """Plain launches in a row. There may be a million a second, so they are never taken one by one."""

    __slots__ = ("_data", "tickets")

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.tickets: list[int] = data.cast("I")[1 :: _SIZE // 4].tolist()

    @property
    def times_ns(self) -> list[int]:
        return self._data.cast("q")[2 :: _SIZE // 8].tolist()


class Ring:
    def __init__(self, descriptor: int) -> None:
        size = RING_OFFSET + RING_ENTRIES * _SIZE
        if os.fstat(descriptor).st_size != size:
            raise ProtocolError("shared memory of another size")
        self._memory = mmap.mmap(descriptor, size)
        # Through a typed view, a word is written in one piece.
        self._words = {
            name: memoryview(self._memory)[offset : offset + struct.calcsize(letter)].cast(letter)  # type: ignore[call-overload]
            for name, (offset, letter) in SHARED_WORDS.items()
        }
        self._position = 0
        self._fence = threading.Lock()
        self["is_served"] = 1

    def __getitem__(self, word: str) -> int:
        return int(self._words[word][0])

    def __setitem__(self, word: str, value: int) -> None:
        self._words[word][0] = value % 2**32

    def revoke_grants(self) -> None:
        self["epoch"] += 1

    @property
    def has_news(self) -> bool:
        return self["reserved"] != self._position

    def read(self, *, is_last: bool = False) -> Iterator[RingEntry | Stretch]:
        """All that has been written. `is_last` passes over what a thread that has died left half done."""
        left = min((self["reserved"] - self._position) % 2**32, RING_ENTRIES)
        while left > 0:
            slot = self._position % RING_ENTRIES
            start, count = RING_OFFSET + slot * _SIZE, min(left, RING_ENTRIES - slot)
            lap = bytes([(self._position // RING_ENTRIES + 1) % 256])
            whole = count - len(self._memory[start : start + count * _SIZE][::_SIZE].lstrip(lap))
            if not whole and not is_last:
                return
            self._order_accesses()
            data = self._memory[start : start + whole * _SIZE]
            self._order_accesses()
            left -= whole or 1
            self["consumed"] = self._position = (self._position + (whole or 1)) % 2**32
            yield from _split(data)

    def _order_accesses(self) -> None:
        """Arm may reorder reads and writes, but not across a lock's release and its next taking."""
        for _ in range(2):
            with self._fence:
                pass


def _split(data: bytes) -> Iterator[RingEntry | Stretch]:
    view, start = memoryview(data), 0
    for match in _NOT_PLAIN.finditer(data[1::_SIZE]):
        at = match.start() * _SIZE
        if at > start:
            yield Stretch(view[start:at])
        yield RingEntry._make(_ENTRY.unpack_from(data, at))
        start = at + _SIZE
    if start < len(data):
        yield Stretch(view[start:])
