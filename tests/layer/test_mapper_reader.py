"""The mapper's end of the channel, fed with what no layer would send."""

import mmap
import os
import socket
import struct
import subprocess
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from clmap.layer import loading, messages
from clmap.layer.messages import ENTRY_FIELDS, RING_ENTRIES, RING_OFFSET, SHARED_WORDS, ArgumentKind
from clmap.mapper.channel import wire
from clmap.mapper.channel.ring import Ring, Stretch
from clmap.mapper.channel.wire import ProtocolError
from tests.layer.rig import LONG

ENTRY = struct.Struct("=" + "".join(ENTRY_FIELDS.values()))
SHARED_BYTES = RING_OFFSET + RING_ENTRIES * ENTRY.size
NUMBERS = st.integers(-2, 12) | st.integers(-(2**63), 2**63 - 1)
BYTES = st.binary(max_size=40) | st.lists(st.integers(0, 2**64 - 1), max_size=12).map(wire.packed)


def fuzz(examples):
    return settings(
        max_examples=examples * (15 if LONG else 1),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def values(kind):
    return BYTES if kind is bytes else NUMBERS


def records(kinds):
    return st.one_of(st.builds(kind, *map(values, kind.__annotations__.values())) for kind in kinds)


@st.composite
def damaged(draw, data):
    at = draw(st.integers(0, len(data)))
    return data[:at] + draw(st.binary(max_size=9)) + data[at + draw(st.integers(0, 9)) :]


def with_header(body):
    return wire.HEADER.pack(messages.VERSION, len(body)) + body


def body_of(sent):
    return wire.encode(sent)[wire.HEADER.size :]


@fuzz(150)
@given(st.lists(records(messages.FROM_LAYER), max_size=4), st.data())
def test_a_packet_is_read_exactly_or_refused(sent, data):
    assert wire.decode(wire.encode(sent)) == sent
    packet = with_header(data.draw(damaged(body_of(sent))))
    with suppress(ProtocolError):
        assert wire.encode(wire.decode(packet)) == packet


@fuzz(100)
@given(st.sampled_from([messages.VERSION, 0, messages.VERSION ^ 1]), st.integers(0, 2**32 - 1))
def test_a_header_of_another_version_or_a_huge_size_is_refused(version, size):
    if version == messages.VERSION and size <= messages.MAX_PACKET_BYTES:
        assert wire.packet_size(wire.HEADER.pack(version, size)) == 8 + size
    else:
        with pytest.raises(ProtocolError):
            wire.packet_size(wire.HEADER.pack(version, size))


ENTRIES = st.tuples(
    st.sampled_from([1, 1, 1, 1, 0, 2]),
    st.integers(0, 7),
    *(st.integers(0, 3) | st.integers(0, 2**bits - 1) for bits in (16, 32, 32)),
    st.floats(width=32, allow_nan=False),
    NUMBERS,
    NUMBERS,
)


class SharedMemory:
    def __enter__(self):
        self.descriptor = os.memfd_create("ring")
        os.ftruncate(self.descriptor, SHARED_BYTES)
        return self

    def __exit__(self, *_):
        os.close(self.descriptor)

    def fill(self, entries, reserved):
        with mmap.mmap(self.descriptor, SHARED_BYTES) as memory:
            for at, entry in enumerate(entries):
                ENTRY.pack_into(memory, RING_OFFSET + at * ENTRY.size, *entry)
            struct.pack_into("I", memory, SHARED_WORDS["reserved"][0], reserved)


@fuzz(60)
@given(st.lists(ENTRIES, max_size=12), st.integers(0, 14) | st.integers(0, 2**32 - 1))
def test_the_ring_gives_the_entries_that_are_whole_and_no_others(entries, reserved):
    with SharedMemory() as shared:
        shared.fill(entries, reserved)
        ring = Ring(shared.descriptor)
    found = []
    for item in ring.read():
        found += zip(item.tickets, item.times_ns, strict=True) if isinstance(item, Stretch) else [tuple(item)]
    whole = min(reserved, next((at for at, entry in enumerate(entries) if entry[0] != 1), len(entries)))
    assert found == [entry if entry[1] else (entry[3], entry[6]) for entry in entries[:whole]]
    assert ring["consumed"] == whole


SOURCE = b"kernel void k(global int *y, int n) { for (int i = 0; i < n; i++) y[get_global_id(0)] += i; }"
FACTS = {
    "type": 2,
    "address_bits": 64,
    "alignment_bits": 1024,
    "parent": 0,
    "item_sizes": wire.packed([64] * 3),
}
FACTS |= {"name": b"toy\0", "version": b"OpenCL 1.2\0", "driver_version": b"1\0", "extensions": b"\0"}
QUESTION = [
    messages.Caller(0, 0, 1, 1000, 1),
    messages.Enqueue(1, b"k", 0, 0, 1, wire.packed([64, 0, 0, 0, 0, 0, 0, 0, 0, 1, 256]), 64, 0, 0, 0, b""),
    messages.Binding(ArgumentKind.BUFFER, 256, b"", 2, 256, 0, 1, 1, 0, 0, 0, 0, 0),
    messages.Binding(ArgumentKind.VALUE, 4, b"\5\0\0\0", *[0] * 10),
]
# An environment could name any file to write to, or the machine's own sysfs. So that alone is always sound.
STRAYS = records(kind for kind in messages.FROM_LAYER if kind is not messages.Environment)


@st.composite
def nonsense(draw):
    """The body of a packet: a sound question with some fields changed, records added, or bytes damaged."""
    sent = list(QUESTION)
    for at in draw(st.lists(st.integers(0, len(sent) - 1), max_size=3)):
        field, kind = draw(st.sampled_from(list(type(sent[at]).__annotations__.items())))
        sent[at] = sent[at]._replace(**{field: draw(values(kind))})
    if draw(st.integers(0, 2)) == 0:
        sent.insert(draw(st.integers(0, len(sent))), draw(STRAYS))
    body = draw(damaged(body_of(sent))) if draw(st.integers(0, 4)) == 0 else body_of(sent)
    with suppress(ProtocolError):
        assume(not any(type(record) is messages.Environment for record in wire.decode(with_header(body))))
    return body


class Mapper:
    """A real one, with this process for its program."""

    def __init__(self, **variables):
        self.address = f"\0clmap-test-{os.urandom(8).hex()}"
        entries = (os.fsencode(f"{name}={value}") for name, value in (os.environ | variables).items())
        self.environment = messages.Environment(b"\0".join(entries), b"/", b"")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            words = ["sh", "-c", 'exec "$@" 3<&0', "sh", *loading.python_command("mapper", str(os.getpid()))]
            self.process = subprocess.Popen(words, stdin=listener)

    def converse(self, body, descriptors=()):
        """The orders that it gives before it ends the conversation. Every errand is said to have failed."""
        orders = []
        with socket.socket(socket.AF_UNIX) as connection, suppress(ConnectionError):
            connection.settimeout(60)
            connection.connect(self.address)
            socket.send_fds(connection, [with_header(body_of([self.environment]) + body)], descriptors)
            with connection.makefile("rb") as stream:
                while header := stream.read(wire.HEADER.size):
                    packet = header + stream.read(wire.packet_size(header) - len(header))
                    said = wire.decode(packet, range(len(messages.FROM_LAYER), len(messages.RECORDS)))
                    orders += said
                    outcome = messages.ErrandResult(messages.Hindrance.FAILED, -5, 0, 0, b"")
                    connection.sendall(wire.encode([outcome] if said else []))
        return orders

    def greet(self, shared):
        facts = [messages.DeviceFact(0, messages.PLATFORM_NAME, b"Toy\0")]
        for name, query in messages.DEVICE_QUERIES.items():
            value = FACTS.get(name, 1 << 20)
            if query < 0x4000:
                facts.append(
                    messages.DeviceFact(0, query, value if isinstance(value, bytes) else wire.packed([value]))
                )
        building = messages.Building(1, 1, messages.Origin.SOURCE, 1, 0, SOURCE, b"", b"")
        self.converse(body_of([*facts, messages.Hello(os.getpid(), 0), building]), [shared.descriptor])


@pytest.mark.parametrize("platform", ["host", "odroid-xu3"])
def test_a_real_mapper_outlives_nonsense_and_then_serves_a_sound_program(platform, tmp_path, capfd):
    @fuzz(60)
    @given(nonsense(), st.lists(ENTRIES, max_size=6))
    def check(body, entries):
        with SharedMemory() as shared:
            mapper.greet(shared)
            *_, grant, end = mapper.converse(body_of(QUESTION))
            assert (type(grant), end) == (messages.Grant, messages.End(for_good=0))
            assert grant.ticket
            mapper.converse(body)
            shared.fill(entries, len(entries))
            mapper.converse(body_of([messages.Look()]))
        assert mapper.process.poll() is None

    mapper = Mapper(CLMAP_PLATFORM=platform, CLMAP_LOG=tmp_path / "log.jsonl")
    try:
        check()
    finally:
        mapper.process.terminate()
        status = mapper.process.wait(60)
    said = capfd.readouterr().err
    assert status == 0
    assert "makes no sense" in said
    assert "Traceback" not in said
