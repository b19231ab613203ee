"""The program's reads, writes, copies and fills run where their buffer is."""

import numpy as np
import pytest

import clmap as cl
from tests.engine.rig import READ_WRITE, N, last

BASE = np.arange(N, dtype=np.int32)


def copied_by_a_launch(rig, buffer, queue=None):
    rig.add(buffer, 0, queue)
    return last()["bytes_moved"]


def write(rig, buffer):
    return cl.enqueue_copy(rig.queue, buffer, BASE[:8] * 7, dst_offset=16, is_blocking=False)


def fill(rig, buffer):
    return cl.enqueue_fill_buffer(rig.queue, buffer, np.int32(-5), 16, 32)


def copy(rig, buffer):
    return cl.enqueue_copy(rig.queue, buffer, rig.buffer(), byte_count=32, src_offset=400, dst_offset=16)


CHANGES = [
    (write, cl.command_type.WRITE_BUFFER, BASE[:8] * 7),
    (fill, cl.command_type.FILL_BUFFER, -5),
    (copy, cl.command_type.COPY_BUFFER, BASE[100:108]),
]


@pytest.mark.parametrize(("change", "kind", "values"), CHANGES)
def test_a_change_is_made_where_the_buffer_is(rig, change, kind, values):
    buffer, expected = rig.stale(), BASE + 1
    event, expected[4:12] = change(rig, buffer), values
    assert (event.command_type, event.command_queue, event.context) == (kind, rig.queue, rig.context)
    assert copied_by_a_launch(rig, buffer) == 0
    rig.keep_home()
    rig.add(buffer)
    assert np.array_equal(rig.read(buffer), expected + 1)


def test_a_read_leaves_the_buffer_where_it_is(rig):
    buffer, part = rig.stale(), np.zeros(2, np.int32)
    cl.enqueue_copy(rig.queue, part, buffer, src_offset=40, is_blocking=False)
    rig.queue.finish()
    assert part.tolist() == [11, 12]
    rig.keep_home()
    assert copied_by_a_launch(rig, buffer) == 4 * N


def test_they_stop_following_once_a_launch_at_home_has_had_the_buffer(rig):
    given, out, blend = rig.stale(), rig.buffer(), rig.kernel("blend")
    rig.keep_home()
    for copied in (4 * N, 0):
        write(rig, given)
        blend(rig.queue, (N,), None, out, given, np.int32(0))
        assert last()["bytes_moved"] == copied


def test_one_that_waits_for_the_host_stays_home(rig):
    buffer, gate = rig.stale(), cl.UserEvent(rig.context)
    cl.enqueue_fill_buffer(rig.queue, buffer, np.int32(3), 0, 4 * N, [gate])
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert copied_by_a_launch(rig, buffer) == 4 * N
    assert (rig.read(buffer) == 3).all()


def test_a_read_sees_a_write_that_another_queue_has_yet_to_make(rig):
    buffer, busy, found = rig.stale(), cl.CommandQueue(rig.context), np.zeros(N, np.int32)
    slow = rig.buffer()
    with cl.paused():
        rig.kernel("spin")(busy, (N,), None, slow, np.int32(50_000))
    copied = cl.enqueue_copy(busy, source := rig.buffer(BASE * 0), slow)
    cl.enqueue_copy(rig.queue, buffer, source, wait_for=[copied])
    cl.enqueue_copy(rig.queue, found, buffer)
    assert np.array_equal(found, rig.read(slow))
    assert not np.array_equal(found, BASE)


@pytest.mark.parametrize("closed", ["HOST_NO_ACCESS", "HOST_WRITE_ONLY"])
def test_what_is_closed_to_the_host_stays_closed(rig, closed):
    rig.add(buffer := rig.buffer(flags=READ_WRITE | getattr(cl.mem_flags, closed)))
    assert last()["moved"]
    with pytest.raises(cl.Error, match="INVALID_OPERATION"):
        rig.read(buffer)


def test_their_events_have_times_in_order(rig):
    queue = cl.CommandQueue(rig.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    launch = rig.add(buffer := rig.buffer(), queue=queue)
    read = cl.enqueue_copy(queue, np.empty_like(BASE), buffer)
    assert launch.profile.start < launch.profile.end <= read.profile.start <= read.profile.end
    assert read.profile.end - launch.profile.start < 5e9


def test_a_loop_of_them_can_be_enqueued_far_ahead(rig):
    out, given, blend = rig.buffer(BASE * 0), rig.stale(), rig.kernel("blend")
    rig.kernel("spin")(rig.queue, (N,), None, rig.buffer(), np.int32(100_000))
    expected = 0
    for turn in range(2000):
        cl.enqueue_fill_buffer(rig.queue, given, np.int32(turn), 0, 4)
        blend(rig.queue, (1,), None, out, given, np.int32(0))
        expected = (expected * 3 + turn) % 2**32
    assert rig.read(out, np.uint32)[0] == expected
