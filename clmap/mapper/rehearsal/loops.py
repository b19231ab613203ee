"""Running a recorded chain on for more rounds, as the program would have."""

import struct
from collections.abc import Hashable, Iterator, Sequence
from itertools import count, pairwise
from typing import IO, Any, NamedTuple

import numpy as np

from clmap.mapper.rehearsal.replica import Replica
from clmap.mapper.rehearsal.steps import (
    Blob,
    RecordedBuffer,
    RecordedLaunch,
    RecordedScalar,
    View,
    are_same,
    first_groups,
)

Use = tuple[int, int]
"""A step's number, and an argument's."""


class WriteOrigin(NamedTuple):
    """How an argument comes by its contents in each round."""

    last_use: Use | None
    """Of its root, with the step's number counted back from this one. None for a new root."""
    copy_of: Use | None = None
    """The program has copied a result into it since."""
    upload: Blob | None = None
    over: Blob | None = None
    """What it held before the upload. Only the bytes that differ from this were written."""


class Loop:
    """The recording's last round, repeated."""

    def __init__(self, steps: Sequence[RecordedLaunch], file: IO[bytes]) -> None:
        self.cuts = 0
        """How many times over each launch is cut down to its first work-groups."""
        self._steps, self._file = list(steps), file
        self._temporaries: set[Hashable] = set()
        self._period = _period([_signature(step) for step in steps])
        self._recorded = len(steps)
        self._sources = {
            (number, position): self._source(number, memory)
            for number in range(len(steps) - self._period, len(steps))
            for position, memory in _memories(steps[number])
        }

    def begin(self, replica: Replica) -> None:
        """Puts all buffers as they were at the recording's end."""
        last: dict[View, RecordedBuffer] = {}
        for memory in (memory for step in self._steps for memory in step.memories()):
            last.pop(memory.view, None)
            last[memory.view] = memory
        for memory in last.values():
            if contents := memory.after or memory.before:
                replica.put(memory, contents)

    def run_round(self, replicas: Sequence[Replica]) -> Iterator[RecordedLaunch]:
        """Gives each step once it has been enqueued on all replicas."""
        number = (len(self._steps) - self._recorded) // self._period + 1
        for model in range(self._recorded - self._period, self._recorded):
            step, arguments = self._steps[model], list(self._steps[model].arguments)
            writes: list[tuple[RecordedBuffer, RecordedBuffer | None, WriteOrigin]] = []
            roots: dict[Hashable, Hashable] = {}
            for position, memory in _memories(step):
                source = self._sources[model, position]
                root = roots.get(memory.view.root) or self._root(memory, source)
                roots[memory.view.root] = root
                arguments[position] = renamed = memory._replace(view=memory.view._replace(root=root))
                if source.last_use is None and root not in self._temporaries:
                    # What a slice leaves unwritten must be the same on each replica.
                    writes.append((renamed, None, WriteOrigin(None, upload=memory.after)))
                    self._temporaries.add(root)
                if source.copy_of or source.upload:
                    writes.append((renamed, source.copy_of and self._earlier(source.copy_of), source))
            for position, argument in enumerate(step.arguments):
                if isinstance(argument, RecordedScalar):
                    arguments[position] = self._value(model, position, number)
            sizes = step.global_size
            for _ in range(self.cuts):
                sizes = first_groups(sizes, step.local_size) or sizes
            self._steps.append(step._replace(arguments=tuple(arguments), global_size=sizes))
            for replica in replicas:
                _make_writes(replica, writes)
                replica.enqueue(self._steps[-1])
            yield self._steps[-1]

    def _earlier(self, use: Use) -> RecordedBuffer:
        memory = self._steps[-use[0]].arguments[use[1]]
        assert isinstance(memory, RecordedBuffer)
        return memory

    def _root(self, memory: RecordedBuffer, source: WriteOrigin) -> Hashable:
        """A temporary takes the place of an earlier one that nothing can refer to any more."""
        if source.last_use is not None:
            return self._earlier(source.last_use).view.root
        links = (link for each in self._sources.values() for link in (each.last_use, each.copy_of) if link)
        reach = max((link[0] for link in links), default=1)
        live = {other.view.root for step in self._steps[-reach:] for other in step.memories()}
        return next(root for turn in count() if (root := (memory.view.root, turn)) not in live)

    def _source(self, number: int, memory: RecordedBuffer) -> WriteOrigin:
        earlier = [
            ((back, position), other)
            for back in range(1, number + 1)
            for position, other in _memories(self._steps[number - back])
        ]
        uses = [(use, other) for use, other in earlier if other.view.root == memory.view.root]
        if not uses and self._period == self._recorded:
            # With no round to go by, the whole recording is repeated on the same buffers.
            return WriteOrigin((self._period, self._steps[number].arguments.index(memory)))
        last_use = uses[0][0] if uses else None
        overlaps = [other for _, other in uses if other.view.overlaps(memory.view)]
        held = (overlaps[0].after or overlaps[0].before) if overlaps else None
        if memory.before in (None, held) or (overlaps and overlaps[0].view != memory.view):
            return WriteOrigin(last_use)
        if are_same(self._file, memory.before, held):
            return WriteOrigin(last_use)
        for use, other in earlier:
            if are_same(self._file, memory.before, other.after):
                return WriteOrigin(last_use, copy_of=use)
        return WriteOrigin(last_use, upload=memory.before, over=held)

    def _value(self, model: int, position: int, rounds: int) -> RecordedScalar:
        """A scalar that has gone up evenly, as a time does, goes on so."""
        seen: list[Any] = [step.arguments[position] for step in self._steps[model :: -self._period]]
        value: RecordedScalar = seen[0]
        if not value.is_free or len(seen) < 2 or len(value.data) != struct.calcsize(value.letter):
            return value
        numbers = [struct.unpack(value.letter, each.data)[0] for each in seen]
        gains = [later - earlier for later, earlier in pairwise(numbers)]
        if not np.allclose(gains, gains[0], rtol=0.01, atol=0):
            return value
        try:
            return value._replace(data=struct.pack(value.letter, numbers[0] + rounds * gains[0]))
        except (struct.error, OverflowError):
            return value


def _make_writes(
    replica: Replica, writes: list[tuple[RecordedBuffer, RecordedBuffer | None, WriteOrigin]]
) -> None:
    for memory, original, source in writes:
        if original is not None:
            with replica.opened(original) as contents:
                copy = bytes(contents)
            with replica.opened(memory, writes=True) as contents:
                contents[:] = copy
        elif source.upload is not None and source.over is not None:
            new, old = (
                np.frombuffer(blob.read(replica.file), np.uint8) for blob in (source.upload, source.over)
            )
            word = np.uint8 if len(new) % 4 else np.uint32
            with replica.opened(memory, writes=True) as contents:
                np.copyto(
                    np.frombuffer(contents, word), new.view(word), where=new.view(word) != old.view(word)
                )
        elif source.upload is not None:
            replica.put(memory, source.upload)


def _memories(step: RecordedLaunch) -> Iterator[tuple[int, RecordedBuffer]]:
    return (
        (at, argument) for at, argument in enumerate(step.arguments) if isinstance(argument, RecordedBuffer)
    )


def _signature(step: RecordedLaunch) -> Hashable:
    shapes = tuple((memory.root_size, memory.view.size, memory.image) for memory in step.memories())
    return step.kernel, step.code, step.global_size, step.local_size, shapes


def _period(signatures: list[Hashable]) -> int:
    """The length of a round that repeats, after a start that may be unlike it; else that of the whole."""
    for start in range(len(signatures) // 3 + 1):
        rest = signatures[start:]
        for period in range(1, len(rest) // 2 + 1):
            if rest[period:] == rest[:-period]:
                return period
    return len(signatures)
