"""All that the layer and the mapper tell each other. The build writes the C side's header from this file.

They talk in two ways. A *conversation* is one connection to the mapper's socket, in which they take turns
to send a packet of records, until the mapper sends `End`. The *ring* is shared memory, in which the layer
reports launches without a system call.

A packet starts with `VERSION` and its length, as two 32-bit words. A record is its kind, then its fields. A
number takes 64 bits, and bytes follow their length. Every field is one or the other.
"""

import zlib
from enum import IntEnum, IntFlag
from typing import NamedTuple

MAX_PACKET_BYTES = 96 << 20
MAX_DEVICES = 64
MAX_SITES = 8
"""A site is a context in which buffers have copies. Site 0 is the program's own."""
RING_ENTRIES = 16384
MASK_BYTES = 128
"""Of a CPU mask."""


class ArgumentKind(IntEnum):
    UNSET = 0
    VALUE = 1
    SIZE_ONLY = 2
    """Local memory, or a null pointer."""
    BUFFER = 3
    IMAGE = 4
    SAMPLER = 5
    SVM = 6
    OTHER_MEMORY = 7
    """A kind of image that cannot be copied."""


class Hindrance(IntEnum):
    """Why a launch stays home for now, whatever its grant says."""

    NONE = 0
    WAITS_FOR_HOST = 1
    IN_USE = 2
    TIED = 3
    RELEASED = 4
    FOREIGN = 5
    UNEVEN = 6
    BAD_WAIT_LIST = 7
    NO_ROOM = 8
    FAILED = 9
    FORKED = 10
    EXITING = 11
    UNSEEN_CALLS = 12
    WRITE_PROTECTED = 13
    NO_PROFILING = 14
    OVERLAP = 15
    LOADING = 16
    TRAPS = 17
    CHILDREN = 18


class Measure(IntEnum):
    """What a grant's range can be about. Argument N's bits are `ARGUMENTS + 2N`, and its size the next.

    An image's bits are its width, height and depth, at bits 0, 24 and 48.
    """

    GLOBAL = 0
    LOCAL = 3
    OFFSET = 6
    DIMENSIONS = 9
    BYTES = 10
    ARGUMENTS = 11


class Permit(IntFlag):
    MOVE = 1
    HOLD = 2
    """Keep the launch for its batch."""
    TIE = 4
    """The kernel may store its buffers' addresses, so they never leave home again."""
    WAITS_FOR_HOST = 8


class Scope(IntFlag):
    """What the caller has asked for in Python. The higher bits hold 1 plus its goal's number, or 0."""

    PAUSED = 1
    BATCH = 2


class Access(IntFlag):
    WRITES = 1
    FIRST = 2
    """The buffer has no contents yet."""
    FOLLOWS = 4
    """A command of the host's that runs wherever a launch last used the buffer."""
    GOES_ALONG = 8
    """The source of a copy, which goes where the buffer of the touch before it is."""


class Origin(IntEnum):
    UNKNOWN = 0
    SOURCE = 1
    BINARY = 2
    LINKED = 3


class Mark(IntEnum):
    """The events from which the mapper finds where a frame starts and ends."""

    WAITED = 0
    UPLOADED = 1
    """A command other than a launch has written to a buffer."""
    DOWNLOADED = 2
    """One has read a buffer for the host."""
    BEGUN = 3
    ENDED = 4


class EntryKind(IntEnum):
    """The kinds of entry in the ring."""

    PLAIN_LAUNCH = 0
    """A `LAUNCH` that was not hindered or timed, and copied nothing. The mapper takes these in bulk."""
    LAUNCH = 6
    """`detail` is a `Hindrance`, `first` the time, and `second` the bytes copied or the driver's error."""
    TOUCH = 1
    """The next launch uses a buffer: `detail` is an `Access`, `first` its id and `second` its size."""
    HOST_TOUCH = 2
    """As `TOUCH`, for any other command."""
    FREED = 3
    """The buffer `first` is gone."""
    TIMED = 4
    """The launch with this `timing` ended at `first`. It took `second` ns by its driver's account, and
    `items` ns on the host's clock: from a marker's end, if `detail` is set. A time below 0 is unknown."""
    COPIED = 5
    """A copy of `first` bytes took `second`. It was for the launch with this `timing`, if there is one."""
    MARK = 7
    """`detail` is a `Mark`, `first` the time, and `second` what `waited_ns` was then."""
    PINNED = 8
    """The thread `first` has pinned itself, to launch under a grant that a pinned thread asked for."""
    FAILED = 9
    """A command on one of the layer's own queues has failed after it was enqueued."""
    JOINED = 15
    """The chains `first` and `second` have met in one buffer, as through a copy."""


# The layer's records.


class Hello(NamedTuple):
    """A process has made its first context. This follows an `Environment`, and brings the ring."""

    pid: int
    """As the process sees it, which differs in another namespace."""
    forked_from: int


class Environment(NamedTuple):
    environment: bytes
    folder: bytes
    overrides: bytes
    """What `configure` was told, as JSON; empty unless the program has imported clmap."""


class Request(NamedTuple):
    """A question from clmap's own Python in the program, as JSON. It gets an `Answer`."""

    text: bytes


class DeviceFact(NamedTuple):
    """The driver's answer to one of `DEVICE_QUERIES`, or about the device's platform."""

    device: int
    query: int
    value: bytes


class Binary(NamedTuple):
    """A program was made from this binary, or the program has read it from an earlier `Building`."""

    owner: int
    """With `was_read`, the build that it was read from; else the program that was made from it."""
    was_read: int
    contents: bytes


class EmbeddedHeader(NamedTuple):
    """An embedded header of the next `Building`."""

    name: bytes
    contents: bytes


class Building(NamedTuple):
    """The program is about to build, compile or link, in the `Environment` that comes before this."""

    build: int
    program: int
    """What `Binary` and `Released` call it."""
    origin: int
    devices: int
    """A bit for each."""
    started_ns: int
    """On the real-time clock, as files' times are."""
    source: bytes
    options: bytes
    inputs: bytes
    """The builds that are linked, 64 bits each."""
    digest: int = 0
    """Of its source or binaries, and its options: what a start record knows it by."""


class Unseen(NamedTuple):
    """This kernel has been launched, at home, before the mapper was there to be asked."""

    build: int
    name: bytes


class Released(NamedTuple):
    program: int


class Caller(NamedTuple):
    """Opens a question about the launches that follow."""

    thread: int
    is_batch: int
    may_wait: int
    """Whether all that is enqueued will end without the host's help."""
    host_ns: int
    """The thread's CPU time since its last question, or less than 0 if a build came between."""
    host_launches: int


class Turn(NamedTuple):
    """A frame that the program has marked is about to start, and `wants_turn` is set."""

    thread: int


class Enqueue(NamedTuple):
    """Its `Binding`s follow."""

    build: int
    name: bytes
    scope: int
    device: int
    context_devices: int
    measures: bytes
    """Those below `Measure.ARGUMENTS`."""
    group_items: int
    """The kernel's limit at home, or 0 if it is not built there."""
    hindrance: int
    has_exec_info: int
    event: int
    wait_list: bytes


class Binding(NamedTuple):
    kind: int
    size: int
    """For a sampler: bit 0 if it is normalised, bit 1 if it is linear, and above them its addressing mode."""
    value: bytes
    """For an image, its width, height, depth and bytes in a pixel."""
    root: int
    """The id of the buffer that it is, or is a part of."""
    root_size: int
    offset: int
    valid: int
    """A bit for each site that has the root's contents; none if it has no contents yet."""
    flags: int
    """Those that the root was made with."""
    format: int
    """An image's channel type."""
    order: int
    image_kind: int
    is_over_buffer: int
    writes: int
    """How many commands that may write to the root have been enqueued, in 32 bits."""
    chain: int = 0
    """That of the root, or 0 if it is in none yet. See `Chains`."""


class ErrandResult(NamedTuple):
    """The answer to `Prepare`, `Assist`, `Drain` and `Fetch`."""

    hindrance: int
    error: int
    first: int
    second: int
    contents: bytes


class Bye(NamedTuple):
    """The process is ending, and waits for its log and its settings."""

    status: int
    """What it has given to `exit`; -1 if that is not known."""
    read_chains: bytes
    """A byte for each chain: 1 if the host has read one of its buffers since a kernel last used any."""


class Look(NamedTuple):
    """The ring is filling up."""


# The mapper's records. `launch` counts the launches of the question.


class Grant(NamedTuple):
    """Run this launch, and as many more of its kernel as `launches` says, while `ranges` hold."""

    launch: int
    ticket: int
    """Stands for the decision in the ring."""
    flags: int
    device: int
    site: int
    read_only: int
    """A bit for each argument that is not written where the launch is to run."""
    read_only_at_home: int
    overwritten: int
    """A bit for each argument that the launch fills without reading it."""
    room_bytes: int
    """What the site's copies may add up to."""
    lend_bytes: int
    """A buffer of this size or more is lent to the site and not copied; none is, if this is 0."""
    launches: int
    epoch: int
    timed_first: int
    timed_every: int
    ranges: bytes
    """Each is a `Measure`, its least value and its greatest."""


class Chains(NamedTuple):
    """Puts a kernel's arguments, and this launch's buffers, in chains: sets of buffers that may be the same.

    No grant covers a later launch of the kernel that has a buffer from another chain than its argument's.
    """

    launch: int
    chains: bytes
    """A number for each argument, or 0 for one that is not followed."""


class Prepare(NamedTuple):
    """Make the kernel on a device. `first` is then its largest group, and `second` its local memory.

    Where the site is not the program's, the program is built from `binary`, else from `source`, unless it has
    been. With `wants_binary`, the result comes back.
    """

    launch: int
    device: int
    site: int
    site_devices: int
    source: bytes
    binary: bytes
    options: bytes
    wants_binary: int


class Assist(NamedTuple):
    """Wait for what is in flight on drivers that need a waiting thread to work at their full speed."""

    patience_ms: int


class Drain(NamedTuple):
    """Wait for everything in flight."""

    patience_ms: int


class Fetch(NamedTuple):
    """Send a part of an argument as it is at home, once all that is enqueued has ended.

    `first` is then its root's count of `writes`, and `second` the ns spent waiting for the program's
    commands. It fails after a launch that the driver has refused.
    """

    launch: int
    argument: int
    offset: int
    size: int
    patience_ms: int


class Shed(NamedTuple):
    """Free the copies at other sites of all buffers that are valid at home."""


class Pinned(NamedTuple):
    """The mapper has narrowed this thread's CPU mask. If it is lost, the layer undoes that."""

    own: bytes
    pinned: bytes


class Answer(NamedTuple):
    text: bytes


class Notice(NamedTuple):
    """For clmap's own Python in the program, which turns it into a warning."""

    text: bytes


class End(NamedTuple):
    for_good: int
    """Whether the process is not to be mapped at all."""


FROM_LAYER = (
    *(Hello, Environment, Request, DeviceFact, Binary, EmbeddedHeader, Building, Unseen, Released),
    *(Caller, Turn, Enqueue, Binding, ErrandResult, Bye, Look),
)
FROM_MAPPER = (Grant, Chains, Prepare, Assist, Drain, Fetch, Shed, Pinned, Answer, Notice, End)
RECORDS: tuple[type[tuple], ...] = (*FROM_LAYER, *FROM_MAPPER)
ENUMS = (ArgumentKind, Hindrance, Measure, Permit, Scope, Access, Origin, Mark, EntryKind)

PLATFORM_VERSION, PLATFORM_NAME, PLATFORM_VENDOR = 0x0901, 0x0902, 0x0903
DEVICE_QUERIES = {
    "type": 0x1000,
    "compute_units": 0x1002,
    "item_sizes": 0x1005,
    "address_bits": 0x100D,
    "buffer_bytes": 0x1010,
    "has_images": 0x1016,
    "alignment_bits": 0x1019,
    "single_fp_config": 0x101B,
    "memory_bytes": 0x101F,
    "constant_bytes": 0x1020,
    "local_bytes": 0x1023,
    "little_endian": 0x1026,
    "available": 0x1027,
    "name": 0x102B,
    "vendor": 0x102C,
    "driver_version": 0x102D,
    "version": 0x102F,
    "extensions": 0x1030,
    "platform": 0x1031,
    "parent": 0x1042,
    "opencl_c_all_versions": 0x1066,
    "nvidia_bus": 0x4008,
    "nvidia_slot": 0x4009,
    "amd_topology": 0x4037,
}

# The shared memory starts with these words, each at its own offset, so that the two sides write different
# cache lines. The ring's entries follow.
SHARED_WORDS = {
    # The layer's: entries handed out; time spent waiting for the mapper; bytes copied between sites.
    "reserved": (0, "I"),
    "waited_ns": (8, "q"),
    "copied_bytes": (16, "Q"),
    # The mapper's: entries read; the epoch of the grants that are valid; what else to report; 1 once it
    # is there to answer.
    "consumed": (64, "I"),
    "epoch": (68, "I"),
    "wants_times": (72, "I"),
    "wants_touches": (76, "I"),
    "wants_marks": (80, "I"),
    "wants_turn": (84, "I"),
    "is_served": (88, "I"),
}
RING_OFFSET = 128
ENTRY_FIELDS = {
    "lap": "B",  # 1 plus how often the ring has been filled. It is written last.
    "kind": "B",
    "detail": "H",
    "ticket": "I",
    "timing": "I",  # Ties a launch to the entries that time it; 0 for a launch that is not timed.
    "items": "f",  # A timed launch's work-items.
    "first": "q",
    "second": "q",
}

VERSION = zlib.crc32(
    repr(
        (
            [(record.__name__, record._fields) for record in RECORDS],  # type: ignore[attr-defined]
            [list(enum) for enum in ENUMS],
            (DEVICE_QUERIES, SHARED_WORDS, ENTRY_FIELDS, RING_OFFSET, RING_ENTRIES, MAX_SITES, MAX_DEVICES),
        )
    ).encode()
)
