"""The parts of the layer that need no driver."""

import os
import random

import pytest

from clmap.layer import build, messages
from clmap.layer.messages import Assist, Drain, End, Fetch, Permit, Pinned, Prepare, Shed
from clmap.mapper.channel import wire
from tests.layer.rig import HERE, LONG, SANITIZER_VARIABLES, SANITIZERS, finish

EDGES = (0, 1, 2, 3, 4, 5, 7, 12, 16, 17, 63, 64, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**63 - 1, -1, -(2**63))


@pytest.fixture(scope="module")
def units(workshop):
    sources = [HERE / "units.c", build.SOURCES / "base/records.c", build.SOURCES / "ipc/codec.c"]
    programs = {
        name: workshop.compile(f"units-{name}", sources, *SANITIZERS[name]) for name in ("address", "thread")
    }
    return lambda test, sanitizer="address": finish([programs[sanitizer], test], os.environ).stdout


@pytest.mark.parametrize("test", ["references", "holds", "reuse", "threads", "reading", "limits"])
def test_records_and_codec(units, test):
    units(test)


def test_records_have_no_race(units):
    units("threads", "thread")


def test_both_ends_write_the_same_bytes(units):
    packet = wire.encode([messages.Chains(1 - 2**63, b"abc"), messages.Answer(b"")])
    assert units("print_packet") == packet.hex()


def grant(**changes):
    fields = dict.fromkeys(messages.Grant._fields, 0) | {"ticket": 1, "room_bytes": 1000, "ranges": b""}
    return messages.Grant(**fields | changes)


def sensible_talks():
    """Each is a list of packets, for the fuzzer to start from."""
    here, sibling = (Prepare(0, device, 0, 0, b"", b"", b"", 0) for device in (0, 1))
    away = Prepare(0, 2, 1, 0b100, b"source", b"binary!", b"-w", 1)
    apart = Prepare(0, 0, 2, 0b011, b"source", b"binary", b"", 0)
    move = grant(flags=Permit.MOVE, device=2, site=1, read_only=2, timed_first=1)
    lend, hold, end = move._replace(lend_bytes=8), grant(flags=Permit.HOLD, launches=9), End(0)
    fetch, masks = Fetch(0, 0, 0, 8, 5), Pinned(bytes(128), bytes(128))
    within = wire.packed([messages.Measure.GLOBAL, 1, 16, messages.Measure.ARGUMENTS + 4, 0, 2])
    yield [[masks, grant(launches=2, timed_every=2, ranges=within), end], [grant(flags=Permit.TIE), end]]
    yield [[away], [move._replace(launches=3), end], [Shed(), Assist(5), Drain(5)], [lend, end]]
    yield [[away, apart], [lend, end], [lend, end], [lend, end], [move._replace(device=0, site=2), end]]
    yield [[away], [Fetch(0, 1, 0, 16, 5)], [move, fetch], [end]]
    yield [[messages.Chains(0, wire.packed([1, 2, 0])), away], [move._replace(launches=9), end]]
    yield [[sibling], [move._replace(device=1, site=0, launches=9), messages.Notice(b"{}"), end]]
    yield [
        [here, away],
        [hold, end],
        [move, grant(launch=1), end],
        [lend._replace(launch=2), fetch],
        [End(1)],
    ]


def spoiled(packets, chance):
    """The same talk, with a few of its numbers put at or just past a limit."""
    packets = [list(packet) for packet in packets]
    for _ in range(chance.randint(1, 4)):
        packet = chance.choice(packets)
        at = chance.randrange(len(packet))
        numbers = [name for name, value in packet[at]._asdict().items() if isinstance(value, int)]
        if numbers:
            packet[at] = packet[at]._replace(**{chance.choice(numbers): chance.choice(EDGES)})
    return packets


def damaged(said, other, chance):
    """The same bytes, with a few changed, cut out, or put in from another talk."""
    for _ in range(chance.randint(1, 3)):
        at, start, size = chance.randrange(len(said)), chance.randrange(len(other)), chance.randint(1, 160)
        new, gone = chance.choice([(chance.randbytes(1), 1), (b"N", size), (other[start : start + size], 0)])
        said = said[:at] + new + said[at + gone :]
    return said


def encoded(packets):
    return b"".join(wire.encode(packet)[wire.HEADER.size :] + b"NEXT" for packet in packets)


def save_talk(path, choices, packets):
    path.write_bytes(bytes([choices]) + encoded(packets))


@pytest.fixture(scope="module")
def fuzz(workshop):
    sources = [
        path for path in build.layer_sources() if path.name not in ("channel.c", "devices.c", "sites.c")
    ]
    sources += [HERE / "fuzz_orders.c", HERE / "toy_driver.c"]
    fuzzer = workshop.compile("fuzz_orders", sources, *SANITIZERS["fuzzer"])
    variables = {"UBSAN_OPTIONS": SANITIZER_VARIABLES["UBSAN_OPTIONS"], "PATH": os.environ["PATH"]}
    limits = ["-max_len=2048", "-timeout=20", "-verbosity=0", f"-artifact_prefix={workshop.folder}/"]
    return lambda *words: finish([fuzzer, *limits, *words], variables, 300)


@pytest.mark.parametrize("lend_bytes", [0, 8])
def test_a_site_has_no_device_that_does_not_exist(fuzz, tmp_path, lend_bytes):
    away = Prepare(0, 2, 1, 0b1100, b"source", b"", b"", 0)
    move = grant(flags=Permit.MOVE, device=3, site=1, lend_bytes=lend_bytes)
    save_talk(tmp_path / "talk", 4, [[away], [move, End(0)]])
    fuzz(tmp_path / "talk")


def test_no_number_in_an_answer_harms_the_program(fuzz, tmp_path):
    chance, talks = random.Random(1), list(sensible_talks())
    for number in range(100_000 if LONG else 3000):
        save_talk(tmp_path / str(number), chance.randrange(8), spoiled(chance.choice(talks), chance))
    fuzz("-runs=0", tmp_path)


def test_no_damage_to_an_answer_harms_the_program(fuzz, tmp_path):
    chance, talks = random.Random(2), list(sensible_talks())
    for number in range(5000):
        said, other = (encoded(chance.choice(talks)) for _ in range(2))
        (tmp_path / str(number)).write_bytes(bytes([chance.randrange(8)]) + damaged(said, other, chance))
    fuzz("-runs=0", tmp_path)


@pytest.mark.skipif(not LONG, reason="its path depends on addresses, so no seed repeats it")
def test_a_search_by_coverage_finds_no_harmful_answer(fuzz, tmp_path):
    for number, packets in enumerate(sensible_talks()):
        for choices in (0, 4, 7):
            save_talk(tmp_path / f"{number}-{choices}", choices, packets)
    fuzz("-max_total_time=180", tmp_path)
