"""Recording launches while they run at home: their arguments, their inputs, and home's results."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import IO

from clmap.analysis.summary import Argument
from clmap.layer import messages
from clmap.layer.messages import ArgumentKind, Hindrance
from clmap.mapper.channel import wire
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.channel.wire import ProtocolError
from clmap.mapper.program import guards
from clmap.mapper.program.guards import Obstacle
from clmap.mapper.program.launches import USE_HOST_PTR, Launch
from clmap.mapper.rehearsal.steps import (
    Blob,
    Image,
    Local,
    RecordedBuffer,
    RecordedLaunch,
    RecordedScalar,
    Sampler,
    View,
)

BYTES_PER_S = 500e6
"""About how fast buffers are recorded."""
PATIENCE_MS = 60_000
"""For the program's earlier commands."""

_CHUNK_BYTES = 1 << 18
_IMAGE_LAYOUTS = {0x10D0: "s", 0x10D1: "S", 0x10D2: "u", 0x10D3: "U", 0x10DD: "e", 0x10DE: "f"}
"""By channel type."""
_FLOATS = {"half": "e", "float": "f", "double": "d"}
_DISTURBED = Obstacle("another thread wrote to its buffers meanwhile", lasting=False)


class Recording:
    """A buffer is fetched again only once the layer's count of the writes to its root has changed."""

    def __init__(self) -> None:
        self.spent_s = 0.0
        """What the program has waited for the copies, beyond its own commands."""
        self._size = 0
        self._writes: dict[int, int] = {}
        self._known: dict[int, dict[View, Blob]] = {}
        """By root: the contents as they were after that many writes."""
        self._root_bytes: dict[int, int] = {}
        self._written: set[int] = set()

    @cached_property
    def file(self) -> IO[bytes]:
        import tempfile  # Most runs record nothing, and their first launch waits for the imports.

        return tempfile.TemporaryFile()

    @property
    def is_empty(self) -> bool:
        return not self._root_bytes

    def has_written(self, root: int) -> bool:
        return root in self._written

    def new_bytes(self, launch: Launch) -> int:
        """What recording the launch would add to the file."""
        inputs = {
            _view(b) for at, b in launch.memories.items() if not (launch.filled_bytes(at) or self._has(b))
        }
        outputs = {_view(b) for at, b in launch.memories.items() if launch.writes(at)}
        return sum(view.size for view in (*inputs, *outputs))

    def bytes_with(self, launch: Launch) -> int:
        """The memory that the file and a replay's buffers would then take."""
        roots = self._root_bytes | {binding.root: binding.root_size for binding in launch.memories.values()}
        return self._size + self.new_bytes(launch) + sum(roots.values())

    def take(
        self, talk: Talk, launch: Launch, grant: messages.Grant | None
    ) -> Resumable[RecordedLaunch | Obstacle]:
        """The `grant` is given whatever comes of it. Without one, only the inputs are recorded."""
        assert launch.kernel.summary is not None
        arguments = [
            _argument(launch, at, argument) for at, argument in enumerate(launch.kernel.summary.arguments)
        ]
        writes = {binding.root: binding.writes for binding in launch.memories.values()}
        # What a kernel does not write is compared too, so it counts as an input.
        inputs = [at for at in launch.memories if not launch.filled_bytes(at)]
        before = yield from self._fetch(talk, launch, inputs, writes)
        talk.orders += [grant] if grant else []
        if isinstance(before, Obstacle):
            return before
        after: dict[int, Blob] | Obstacle = {}
        if grant is not None:
            outputs = [at for at in launch.memories if launch.writes(at)]
            counted = Counter(b.root for at, b in launch.memories.items() if not grant.read_only >> at & 1)
            for root, count in counted.items():
                written = [_view(launch.memories[at]) for at in outputs]
                known = self._known.get(root, {}) if self._writes.get(root) == writes[root] else {}
                self._known[root] = {v: b for v, b in known.items() if not any(map(v.overlaps, written))}
                self._writes[root] = writes[root] = (writes[root] + count) % 2**32
            after = yield from self._fetch(talk, launch, outputs, writes)
        if isinstance(after, Obstacle):
            return after
        for at, argument in enumerate(arguments):
            if isinstance(argument, RecordedBuffer):
                arguments[at] = argument._replace(before=before.get(at), after=after.get(at))
                self._root_bytes[launch.memories[at].root] = argument.root_size
        self._written.update(launch.memories[at].root for at in after)
        return RecordedLaunch(
            launch.name, launch.global_size, launch.local_size, launch.offset, tuple(arguments)
        )

    def _has(self, binding: messages.Binding, writes: int | None = None) -> Blob | None:
        """The host may write to its own memory with no command at all."""
        is_current = self._writes.get(binding.root) == (binding.writes if writes is None else writes)
        if not is_current or binding.flags & USE_HOST_PTR:
            return None
        return self._known[binding.root].get(_view(binding))

    def _fetch(
        self, talk: Talk, launch: Launch, positions: list[int], writes: dict[int, int]
    ) -> Resumable[dict[int, Blob] | Obstacle]:
        """`writes` has the count that each root has if nothing else has been enqueued meanwhile."""
        blobs = {}
        for position in positions:
            binding = launch.memories[position]
            if (blob := self._has(binding, writes[binding.root])) is None:
                blob = Blob(self._size, binding.size)
                self._size += binding.size
                if obstacle := (yield from self._copy(talk, launch, position, blob, writes[binding.root])):
                    return obstacle
                if self._writes.get(binding.root) != writes[binding.root]:
                    self._writes[binding.root], self._known[binding.root] = writes[binding.root], {}
                self._known[binding.root][_view(binding)] = blob
            blobs[position] = blob
        return blobs

    def _copy(
        self, talk: Talk, launch: Launch, position: int, blob: Blob, writes: int
    ) -> Resumable[Obstacle | None]:
        started_s = time.monotonic()
        try:
            outcome = yield from fetch(talk, launch, position, self.file, blob.offset)
        except OSError as error:
            return Obstacle(
                f"its buffers could not be copied to a temporary file: {error.strerror}", lasting=True
            )
        self.spent_s += time.monotonic() - started_s - outcome.second * 1e-9
        if outcome.hindrance == Hindrance.FAILED:
            return Obstacle(
                f"its results at home could not be read: OpenCL error {outcome.error}", lasting=False
            )
        return (
            guards.hindered(outcome.hindrance)
            if outcome.hindrance
            else _DISTURBED
            if outcome.first != writes
            else None
        )


def fetch(
    talk: Talk, launch: Launch, position: int, file: IO[bytes], start: int = 0
) -> Resumable[messages.ErrandResult]:
    """Writes an argument's contents to the file. Gives the last piece's outcome, with all pieces' waits."""
    waited_ns = 0
    for offset, size in _pieces(launch.memories[position]):
        outcome = yield from talk.errand(messages.Fetch(launch.position, position, offset, size, PATIENCE_MS))
        waited_ns += outcome.second
        if outcome.hindrance:
            break
        if len(outcome.contents) != size:
            raise ProtocolError("a piece of a buffer that is cut short")
        # Another thread's launch may have been recorded meanwhile.
        file.seek(start + offset)
        file.write(outcome.contents)
        file.flush()
    return outcome._replace(second=waited_ns)


def _pieces(binding: messages.Binding) -> Iterator[tuple[int, int]]:
    """The offsets and sizes in which it is fetched. For an image, each is whole rows of one slice."""
    unit, span = 1, binding.size
    if binding.kind == ArgumentKind.IMAGE and not binding.is_over_buffer:
        width, height, _, pixel_bytes = wire.numbers(binding.value)
        unit, span = width * pixel_bytes, width * height * pixel_bytes
    chunk = unit * max(_CHUNK_BYTES // unit, 1)
    for start in range(0, binding.size, span):
        yield from ((start + offset, min(chunk, span - offset)) for offset in range(0, span, chunk))


def float_letter(argument: Argument) -> str:
    """Empty unless it is a float, or a vector of them."""
    return _FLOATS.get(argument.element, "")


def _view(binding: messages.Binding) -> View:
    return View(binding.root, binding.offset, binding.size)


def _argument(
    launch: Launch, position: int, declared: Argument
) -> RecordedBuffer | RecordedScalar | Local | Sampler:
    binding = launch.bindings[position]
    if binding.kind == ArgumentKind.SAMPLER:
        return Sampler(binding.size)
    if binding.kind == ArgumentKind.SIZE_ONLY or (
        binding.kind == ArgumentKind.VALUE and declared.kind != "value"
    ):
        return Local(binding.size)
    if binding.kind == ArgumentKind.VALUE:
        letter = declared.scalar_format or float_letter(declared)
        is_number = bool(float_letter(declared)) or declared.only_becomes_float
        return RecordedScalar(binding.value, letter, is_number and position not in launch.steering)
    image, layout = None, declared.layout
    if binding.kind == ArgumentKind.IMAGE:
        image = Image(
            binding.image_kind,
            binding.order,
            binding.format,
            wire.numbers(binding.value)[:3],
            bool(binding.is_over_buffer),
        )
        layout = _IMAGE_LAYOUTS.get(binding.format, "B")
    return RecordedBuffer(
        declared.name, _view(binding), binding.root_size, image, layout, launch.writes(position)
    )
