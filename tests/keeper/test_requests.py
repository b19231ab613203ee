import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.hardware.protocol import Caps
from clmap.keeper.requests import RequestError, Terms, parse

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)

LEASE = {
    "number": 3,
    "pid": 70,
    "clocks": {"big": 800},
    "programs": [71],
    "sensors": False,
    "caps": [70, None],
}
PROGRAM = {"pid": 7, "name": "a", "goal": "edp", "config": None, "launches": 1, "frames": 2, "late_frames": 0}
VALID = [
    {"version": 1, "ask": "lease", **LEASE},
    {"version": 1, "ask": "program", **PROGRAM},
    {"version": 1, "ask": "watts", "watts": 2.5, "period_s": 0.1},
    {
        "version": 1,
        "ask": "costs",
        "pid": 7,
        "goal": "edp",
        "deadline_s": 1,
        "options": [["a", "b", 2, 1, [["b", 1, 0.5]], 3]],
    },
    {"version": 1, "ask": "forget", "pid": 7},
    {"version": 1, "ask": "status"},
]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=120),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


def is_plain(value):
    """Finite, not negative, and safe to print."""
    if isinstance(value, dict):
        return all(map(is_plain, value.items()))
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    if isinstance(value, str):
        return value.isprintable() and len(value) <= 100
    return value is None or 0 <= value <= 2**63


def check(packet):
    try:
        request = parse(packet)
    except RequestError as error:
        assert str(error).isascii() and str(error).isprintable()
    else:
        assert is_plain(request)
        assert json.loads(json.dumps(request._asdict())).items() <= json.loads(packet).items()


def test_a_lease_is_read_whole():
    assert parse(json.dumps(VALID[0]).encode()) == Terms(3, 70, {"big": 800}, (71,), False, Caps(70))


@seeded
@given(st.sampled_from(VALID), st.data(), values)
def test_any_value_in_any_field_is_refused_or_is_plain(message, data, value):
    check(json.dumps(message | {data.draw(st.sampled_from([*message, "path"])): value}).encode())


@seeded
@given(st.sampled_from(VALID), st.integers(0, 150), st.integers(0, 9), st.binary(max_size=9))
def test_so_are_any_bytes_in_any_place(message, start, length, filling):
    packet = json.dumps(message).encode()
    check(packet[:start] + filling + packet[start + length :])


@pytest.mark.parametrize(
    "change",
    [
        {"clocks": {"big": True}},
        {"clocks": {"big": 800.0}},
        {"clocks": {"\x1b[2J": 800}},
        {"clocks": {str(number): 800 for number in range(33)}},
        {"programs": [-1]},
        {"programs": [1] * 17},
        {"caps": [float("nan"), None]},
        {"caps": [0, None]},
        {"version": 2},
        {"path": "/etc/passwd"},
    ],
    ids=str,
)
def test_these_are_refused(change):
    with pytest.raises(RequestError):
        parse(json.dumps(VALID[0] | change).encode())


@pytest.mark.parametrize(
    "packet", [b"[" * 8000, b"9" * 8000, b" " * 9000 + b"{}"], ids=["deep", "long number", "large"]
)
def test_so_are_these(packet):
    with pytest.raises(RequestError):
        parse(packet)
