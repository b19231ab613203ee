"""A grant's ranges, which the layer compares as raw bits, must cover exactly the launches of its route."""

import struct
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.analysis.summary import Argument, KernelSummary
from clmap.core.cost import Goal
from clmap.layer import messages
from clmap.layer.messages import ArgumentKind, Measure
from clmap.mapper.channel import wire
from clmap.mapper.execution.routes import Routes
from clmap.mapper.program.builds import BuiltKernel
from clmap.mapper.program.launches import Launch


def launch(letter, bits, items):
    value = bits.to_bytes(8, "little")[: struct.calcsize(letter)]
    measures = wire.packed([items, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0])
    head = messages.Enqueue(1, b"k", 0, 0, 1, measures, 256, 0, 0, 0, b"")
    made = Launch(0, head, [messages.Binding(ArgumentKind.VALUE, len(value), value, *[0] * 10)], None, None)
    summary = KernelSummary(
        "k", "key", (Argument("n", "value", letter, "", False),), {}, (0,), False, frozenset(), False, ()
    )
    made.kernel = BuiltKernel("k", summary, None, "key")
    return made


def covers(ranges, other):
    values = {
        **dict(enumerate(other.measures)),
        Measure.ARGUMENTS: int.from_bytes(other.bindings[0].value, "little"),
    }
    return all(least <= values[measure] <= greatest for measure, least, greatest in ranges)


@settings(max_examples=2000, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from("bBhHiIqQefd"),
    st.integers(0, 2**64 - 1),
    st.integers(0, 63),
    st.integers(1, 5000),
    st.data(),
)
def test_the_ranges_are_the_route(letter, bits, changed_bit, items, data):
    first = launch(letter, bits, items)
    second = launch(letter, bits ^ 1 << changed_bit, data.draw(st.integers(max(1, items // 2), 2 * items)))
    assert covers(first.ranges(exact=False), first) and covers(first.ranges(exact=True), first)
    # A 64-bit integer may round up to the next power of two as a float, and all NaNs share a route.
    if all(x.scalar(0) is not None and float(x.scalar(0)) == x.scalar(0) != 0 for x in (first, second)):
        for exact in (False, True):
            assert covers(first.ranges(exact=exact), second) == (
                first.sizes(exact=exact) == second.sizes(exact=exact)
            )


def counted(step):
    made = launch("i", step, 64)
    made.build, made.home = SimpleNamespace(recipe=None), SimpleNamespace(number=0, id="cpu")
    return made


def new_routes(remembered=(), is_auto=True):
    return Routes(
        Goal.RUNTIME, lambda launch: ("cpu", {}), remembered.__contains__, is_simulated=False, is_auto=is_auto
    )


def test_a_later_run_knows_a_counter_from_its_first_launch():
    first = new_routes()
    merged = [first.find(counted(step))[0] for step in range(1, 100)][-1]
    second = new_routes({merged.key})
    assert {second.find(counted(step))[0].key for step in range(1, 100)} == {merged.key}
    own = new_routes().find(counted(1))[0].key
    assert new_routes({merged.key, own}).find(counted(1))[0].key == own
    # A rehearsal's time is kept for the route, and not for the counter's value at that moment.
    early, late = counted(1), counted(1000)
    second.find(early), second.find(late)
    assert early.route_sizes == late.route_sizes


@pytest.mark.parametrize(("is_auto", "expected"), [(True, 4), (False, 10)])
def test_auto_takes_a_scalar_that_makes_many_routes_for_a_counter(is_auto, expected):
    routes = new_routes(is_auto=is_auto)
    for step in [*range(1, 1000), 1]:
        route, _ = routes.find(counted(step))
    assert len(list(routes)) == expected and route is next(iter(routes))
