"""The parts of the layer that need no driver."""

import os

import pytest

from clmap.layer import build, messages
from clmap.layer.messages import Assist, Drain, End, Fetch, Permit, Pinned, Prepare, Shed
from clmap.mapper.channel import wire
from tests.layer.rig import HERE, LONG, SANITIZER_VARIABLES, SANITIZERS, finish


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
    yield [[sibling], [move._replace(device=1, site=0, launches=9), messages.Notice(b"{}"), end]]
    yield [
        [here, away],
        [hold, end],
        [move, grant(launch=1), end],
        [lend._replace(launch=2), fetch],
        [End(1)],
    ]


def test_no_answer_of_the_mapper_harms_the_program(workshop, tmp_path):
    sources = [
        path for path in build.layer_sources() if path.name not in ("channel.c", "devices.c", "sites.c")
    ]
    sources += [HERE / "fuzz_orders.c", HERE / "toy_driver.c"]
    fuzzer = workshop.compile("fuzz_orders", sources, *SANITIZERS["fuzzer"])
    for number, packets in enumerate(sensible_talks()):
        said = b"".join(wire.encode(packet)[wire.HEADER.size :] + b"NEXT" for packet in packets)
        for choices in (0, 4, 7):
            (tmp_path / f"{number}-{choices}").write_bytes(bytes([choices]) + said)
    effort = ["-max_total_time=180"] if LONG else ["-seed=1", "-runs=10000"]
    words = [
        fuzzer,
        *effort,
        "-max_len=2048",
        "-timeout=20",
        f"-artifact_prefix={workshop.folder}/",
        tmp_path,
    ]
    done = finish(
        words, {"UBSAN_OPTIONS": SANITIZER_VARIABLES["UBSAN_OPTIONS"], "PATH": os.environ["PATH"]}, 300
    )
    print(*done.stderr.splitlines()[-2:], sep="\n")
