"""The program's reads, writes, copies and fills run where their buffer is."""

import ctypes
import subprocess
import time

import numpy as np
import pytest

import clmap as cl
from clmap.layer.build import compiler
from tests.engine.rig import READ_WRITE, N, last

BASE = np.arange(N, dtype=np.int32)


def copied_by_a_launch(rig, buffer):
    rig.add(buffer, 0)
    return last()["bytes_moved"]


def write(rig, buffer):
    return cl.enqueue_copy(rig.queue, buffer, BASE[:8] * 7, dst_offset=16, is_blocking=False)


def fill(rig, buffer):
    return cl.enqueue_fill_buffer(rig.queue, buffer, np.int32(-5), 16, 32)


def copy(rig, buffer):
    return cl.enqueue_copy(
        rig.queue, buffer, rig.buffer(BASE[96:108]), byte_count=32, src_offset=16, dst_offset=16
    )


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


def keep_busy(rig):
    return rig.kernel("spin")(rig.queue, (N,), None, rig.buffer(), np.int32(200_000))


def test_a_launch_on_host_memory_sees_what_was_read_into_it(rig):
    memory, source = np.zeros(N, np.int32), rig.stale()
    over = cl.Buffer(rig.context, READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
    keep_busy(rig)
    read = cl.enqueue_copy(rig.queue, memory, source, is_blocking=False)
    rig.add(over, 100)
    assert np.array_equal(rig.read(over), BASE + 101)
    read.wait()


def test_a_destructor_waits_for_a_write_from_memory_that_it_would_free(rig, tmp_path):
    # A callback in Python would wait for the interpreter's lock.
    (source := tmp_path / "spoil.c").write_text(
        f"void spoil(void *buffer, int *memory) {{ for (int i = 0; i < {N}; i++) memory[i] = -1; }}"
    )
    subprocess.run([*compiler(), "-shared", "-fPIC", source, "-o", tmp_path / "spoil.so"], check=True)
    spoil, loader = ctypes.CDLL(tmp_path / "spoil.so").spoil, ctypes.CDLL(cl._cl.__file__)
    doomed, out, memory = rig.stale(), rig.stale(), np.full(N, 5, np.int32)
    keep_busy(rig)
    written = cl.enqueue_copy(rig.queue, doomed, memory, is_blocking=False)
    handle, address = ctypes.c_void_p(doomed.int_ptr), ctypes.c_void_p(memory.ctypes.data)
    assert loader.clSetMemObjectDestructorCallback(handle, spoil, address) == 0
    cl.enqueue_copy(rig.queue, out, doomed)
    doomed.release()
    written.wait()
    assert (rig.read(out) == 5).all()
    end_s = time.monotonic() + 20
    while memory[-1] != -1 and time.monotonic() < end_s:
        time.sleep(0.01)
    assert (memory == -1).all()


def test_a_small_copy_does_not_take_a_large_source_along(rig):
    buffer = rig.stale()
    cl.enqueue_copy(rig.queue, buffer, rig.buffer(), byte_count=64)
    assert copied_by_a_launch(rig, buffer) == 4 * N


def test_a_write_does_not_queue_behind_another_queues_launch(rig):
    buffer, other = rig.stale(), cl.CommandQueue(rig.context)
    rig.queue.finish()
    busy = rig.kernel("spin")(other, (N,), None, rig.buffer(), np.int32(1_000_000))
    written = write(rig, buffer)
    was_busy = busy.command_execution_status != cl.command_execution_status.COMPLETE
    assert copied_by_a_launch(rig, buffer) == 4 * N or not was_busy
    written.wait()
