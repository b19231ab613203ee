from types import SimpleNamespace

import pytest

from clmap.policy.questions import Touch
from clmap.policy.sequence import Link, RepeatingSequence


class Kernel:
    route = SimpleNamespace(name="step")


def links_of_a_loop(*, follows, is_new_each_time=False):
    """The host writes 4 bytes, the kernel reads them and writes 8, and the host reads those."""
    sequence, kernel = RepeatingSequence(), Kernel()
    for turn in range(10):
        given = 10 + turn * is_new_each_time
        sequence.used(None, [Touch(given, 4, True, True, given if follows else None)])
        sequence.used(kernel, [Touch(given, 4, True, False), Touch(1, 8, True, True)])
        sequence.used(None, [Touch(1, 8, True, False, 1 if follows else None)])
    return kernel, dict(sequence.links([kernel]))


def test_the_hosts_commands_at_home_pass_data_to_and_fro():
    kernel, links = links_of_a_loop(follows=False)
    assert links == pytest.approx({Link(None, kernel, 4): 0.9, Link(kernel, None, 8): 1.0})


def test_those_that_follow_their_buffers_pass_none():
    assert links_of_a_loop(follows=True)[1] == {}


def test_a_new_buffer_has_no_launch_to_follow():
    kernel, links = links_of_a_loop(follows=True, is_new_each_time=True)
    assert links == pytest.approx({Link(None, kernel, 4): 0.9})


def test_a_copy_passes_its_source_to_the_kernel_that_it_follows():
    sequence, maker, taker = RepeatingSequence(), Kernel(), Kernel()
    for _ in range(10):
        sequence.used(taker, [Touch(2, 64, True, False)])
        sequence.used(maker, [Touch(1, 64, True, True)])
        sequence.used(None, [Touch(2, 64, True, True, 2), Touch(1, 64, True, False, 2)])
    data = {link: rate for link, rate in sequence.links([maker, taker]) if link.size_bytes}
    assert data == {Link(maker, taker, 64): 1.0}
