"""Random sequences of everything that touches a buffer, against a NumPy model."""

import contextlib
import itertools
import subprocess

import clmap.tools
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    initialize,
    multiple,
    rule,
    run_state_machine_as_test,
)

import clmap as cl
from clmap.layer.build import compiler
from tests.engine.rig import READ_WRITE, N, create_image, last, spun
from tests.mapping import end_run

BLOCK = 64
"""In elements: 256 bytes, at which both drivers accept a sub-buffer."""
BASE = np.arange(N, dtype=np.int32)

KINDS = ["plain", "plain", "pooled", "host", "empty"]
MORE_KERNELS = """
kernel void ramp(global int *a, int x) { a[get_global_id(0)] = get_global_id(0) * x; }
kernel void paint(write_only image2d_t to, global const int *from) {
    write_imagei(to, (int2)(get_global_id(0), 0), from[get_global_id(0)]);
}
kernel void look(global int *to, read_only image2d_t from) {
    to[get_global_id(0)] += read_imagei(from, (int2)(get_global_id(0), 0)).x;
}
"""

small = st.integers(-9, 9)
queue_number = st.integers(0, 1)


def machine(rig, moves):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(rig.queue))
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queues = [rig.queue, cl.CommandQueue(rig.context, properties=unordered)]
    kernels = {name: rig.kernel(name) for name in ("add", "blend", "evens", "sneak")}
    kernels |= {kernel.function_name: kernel for kernel in rig.build(MORE_KERNELS).all_kernels()}
    form = cl.ImageFormat(cl.channel_order.R, cl.channel_type.SIGNED_INT32)
    kernels["add"].set_scalar_arg_dtypes([None, np.int32])

    class Machine(RuleBasedStateMachine):
        pairs = Bundle("pairs")
        """Each a buffer, and the NumPy view that it must equal."""

        def __init__(self):
            super().__init__()
            self.known = {}
            self.numbers = itertools.count()
            self.after = []
            self.host_memory = []
            self.image = create_image(rig.context, READ_WRITE, form, shape=(BLOCK, 1))
            self.pixels = np.zeros(BLOCK, np.int32)
            self.copy(0, self.image, self.pixels.copy(), origin=(0, 0), region=(BLOCK, 1))
            self.scopes = contextlib.ExitStack()
            end_run()
            rig.send_away()

        def keep(self, buffer, model):
            number = next(self.numbers)
            self.known[number] = buffer, model
            return number

        def launch(self, name, queue, size, *arguments):
            self.after = [kernels[name](queues[queue], (size,), None, *arguments, wait_for=self.after)]

        def copy(self, queue, to, source, **options):
            self.after = [cl.enqueue_copy(queues[queue], to, source, wait_for=self.after, **options)]

        @rule(target=pairs, blocks=st.sampled_from([1, 2, 4]), x=small, kind=st.sampled_from(KINDS))
        def create(self, blocks, x, kind):
            model = np.arange(blocks * BLOCK, dtype=np.int32) * x
            if kind == "plain":
                return self.keep(rig.buffer(model), model)
            if kind == "host":
                # pyopencl frees a buffer's host memory with it, which commands may still be using.
                self.host_memory.append(model.copy())
                flags = READ_WRITE | cl.mem_flags.USE_HOST_PTR
                return self.keep(cl.Buffer(rig.context, flags, hostbuf=self.host_memory[-1]), model)
            if kind == "empty":
                buffer = cl.Buffer(rig.context, READ_WRITE, model.nbytes)
                self.launch("ramp", 0, model.size, buffer, np.int32(x))
                return self.keep(buffer, model)
            buffer = pool.allocate(model.nbytes)
            self.copy(0, buffer, model.copy())
            return self.keep(buffer, model)

        # Hypothesis turns rules off at random, and a sequence with no buffer would test nothing.
        @initialize(target=pairs, kinds=st.tuples(*[st.sampled_from(KINDS)] * 2), x=small)
        def create_two(self, kinds, x):
            return multiple(self.create(4, x, kinds[0]), self.create(1, x + 1, kinds[1]))

        @rule(target=pairs, pair=pairs, first=st.integers(0, 3), count=st.integers(1, 3))
        def part(self, pair, first, count):
            buffer, model = self.known[pair]
            if not isinstance(buffer, cl.Buffer):
                return self.keep(buffer, model)
            if (parent := buffer.associated_memobject) is not None:
                return self.keep(parent, model.base)
            start = first * BLOCK % model.size
            stop = min(model.size, start + count * BLOCK)
            return self.keep(buffer.get_sub_region(4 * start, 4 * (stop - start)), model[start:stop])

        @rule(pair=consumes(pairs))
        def drop(self, pair):
            buffer, _ = self.known.pop(pair)
            # Intel's driver forgets a parent that the program has released, so parents stay.
            if isinstance(buffer, cl.Buffer) and buffer.associated_memobject is None:
                self.known[-1 - pair] = buffer, _

        @rule(where=st.sampled_from(["away", "away", "home", "rotate"]))
        def choose(self, where):
            cl.configure(policy=f"fixed:all:{rig.other}" if where == "away" else where)

        @rule(scope=st.sampled_from([None, None, cl.paused, cl.batch]))
        def enter(self, scope):
            self.scopes.close()
            if scope is not None:
                self.scopes.enter_context(scope())

        @rule(pair=pairs, x=small, queue=queue_number, times=st.integers(1, 3))
        def add(self, pair, x, queue, times):
            buffer, model = self.known[pair]
            for _ in range(times):
                self.launch("add", queue, model.size, buffer, x)
                model += x

        @rule(pair=pairs, name=st.sampled_from(["evens", "sneak"]), queue=queue_number)
        def write_unplainly(self, pair, name, queue):
            buffer, model = self.known[pair]
            self.launch(name, queue, model.size, buffer)
            model[:] = model + 100 if name == "sneak" else np.where(np.arange(model.size) % 2, model, -1)

        @rule(to=pairs, source=pairs, queue=queue_number, by_kernel=st.booleans())
        def combine(self, to, source, queue, by_kernel):
            (out, out_model), (given, given_model) = self.known[to], self.known[source]
            size = min(out_model.size, given_model.size)
            if np.shares_memory(out_model, given_model):
                return
            if by_kernel:
                self.launch("blend", queue, size, out, given, np.int32(1))
                out_model[:size] = out_model[:size] * 3 + given_model[:size] + 1
            else:
                self.copy(queue, out, given, byte_count=4 * size)
                out_model[:size] = given_model[:size]

        @rule(
            pair=pairs, x=small, start=st.sampled_from([0, 0, 8]), how=st.integers(0, 4), queue=queue_number
        )
        def overwrite(self, pair, x, start, how, queue):
            buffer, model = self.known[pair]
            values, offset, after = np.full(model.size - start, x, np.int32), 4 * start, self.after
            parent = getattr(buffer, "associated_memobject", None)
            # Intel's driver refuses to fill a part of host memory that is not aligned.
            if how == 0 or (how == 1 and parent is not None and parent.flags & cl.mem_flags.USE_HOST_PTR):
                self.copy(queue, buffer, values, dst_offset=offset, is_blocking=False)
            elif how == 1:
                self.after = [
                    cl.enqueue_fill_buffer(queues[queue], buffer, values[0], offset, values.nbytes, after)
                ]
            elif how == 2:
                self.copy(
                    queue, buffer, values, buffer_origin=(offset,), host_origin=(0,), region=(values.nbytes,)
                )
            elif how == 3:
                mapped, _ = cl.enqueue_map_buffer(
                    queues[queue], buffer, cl.map_flags.WRITE, offset, values.shape, np.int32, wait_for=after
                )
                mapped[:] = x
                self.after = [mapped.base.release(queues[queue])]
            else:
                if isinstance(buffer, cl.Buffer):
                    self.after = [cl.enqueue_migrate_mem_objects(queues[queue], [buffer], wait_for=after)]
                return
            model[start:] = x

        @rule(pair=pairs, queue=queue_number, by_kernel=st.booleans())
        def paint(self, pair, queue, by_kernel):
            buffer, model = self.known[pair]
            if by_kernel:
                self.launch("paint", queue, BLOCK, self.image, buffer)
            # PoCL 3.1 crashes on a copy from a sub-buffer to an image.
            elif isinstance(buffer, cl.Buffer) and buffer.associated_memobject is None:
                self.copy(queue, self.image, buffer, offset=0, origin=(0, 0), region=(BLOCK, 1))
            else:
                return
            self.pixels[:] = model[:BLOCK]

        @rule(pair=pairs, queue=queue_number)
        def look(self, pair, queue):
            buffer, model = self.known[pair]
            self.launch("look", queue, BLOCK, buffer, self.image)
            model[:BLOCK] += self.pixels

        @rule(queue=queue_number)
        def read_image(self, queue):
            found = np.empty_like(self.pixels)
            self.copy(queue, found, self.image, origin=(0, 0), region=(BLOCK, 1))
            assert np.array_equal(found, self.pixels)

        @rule(pair=pairs, queue=queue_number)
        def read(self, pair, queue):
            buffer, model = self.known[pair]
            found = np.empty_like(model)
            self.copy(queue, found, buffer)
            assert np.array_equal(found, model)

        def teardown(self):
            self.scopes.close()
            for pair in self.known:
                self.read(pair, 0)
            self.read_image(0)
            moves.append(any(d.moved for d in cl.decisions()))

    return Machine


@pytest.mark.parametrize("lend_bytes", [0, 1], ids=["copying", "sharing"])
def test_any_sequence_matches_numpy(rig, monkeypatch, lend_bytes):
    monkeypatch.setenv("_CLMAP_LEND_BYTES", str(lend_bytes))
    moves = []
    run_state_machine_as_test(
        machine(rig, moves),
        settings=settings(
            max_examples=80,
            stateful_step_count=50,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert sum(moves) > len(moves) // 4


def test_only_stale_buffers_are_copied(rig):
    out, given, kernel = rig.buffer(), rig.buffer(), rig.kernel("blend")

    def copied():
        kernel(rig.queue, (N,), None, out, given, np.int32(0))
        return last()["bytes_moved"] // (4 * N)

    assert [copied(), copied(), copied()] == [2, 0, 0]
    rig.read(out), rig.read(given)
    assert copied() == 0
    cl.enqueue_copy(cl.CommandQueue(rig.context), given, BASE)
    assert copied() == 1
    rig.keep_home()
    assert [copied(), copied()] == [1, 0]
    rig.send_away()
    assert copied() == 1


def test_a_large_buffer_is_lent_and_not_copied(rig):
    buffer = rig.buffer(np.zeros(256 * N, np.int32))
    for turn in (1, 2):
        rig.add(buffer)
        assert (last()["moved"], last()["bytes_moved"], buffer.map_count) == (True, 0, 0)
        assert (rig.read(buffer) == turn).all()


@pytest.mark.parametrize(("items", "copied_bytes"), [(N, 0), (N // 2, 4 * N)])
def test_what_a_launch_overwrites_whole_is_not_copied(rig, items, copied_bytes):
    rig.kernel("groups")(rig.queue, (items,), (16,), buffer := rig.buffer())
    assert (last()["moved"], last()["bytes_moved"]) == (True, copied_bytes)
    assert np.array_equal(rig.read(buffer), np.where(items > BASE, 16, BASE))


def test_a_buffer_with_no_contents_yet_is_not_copied(rig):
    buffer = cl.Buffer(rig.context, READ_WRITE, 4 * N)
    rig.kernel("groups")(rig.queue, (N,), (16,), buffer)
    assert (last()["moved"], last()["bytes_moved"]) == (True, 0)
    assert (rig.read(buffer) == 16).all()


def test_a_rejected_overwrite_loses_nothing(rig):
    buffer = rig.stale()
    with pytest.raises(cl.Error):
        cl.enqueue_fill_buffer(rig.queue, buffer, np.zeros(3, np.uint8), 0, 4 * N)
    assert np.array_equal(rig.read(buffer), BASE + 1)


def test_two_queues_work_on_two_parts_of_one_buffer(rig):
    whole, busy = rig.buffer(), cl.CommandQueue(rig.context)
    first, second = whole[: 2 * N], whole[2 * N :]
    rig.add(second, 0)
    with cl.paused():
        rig.kernel("spin")(busy, (N // 2,), None, first, np.int32(20_000))
    busy.flush()
    del busy
    rig.add(second)
    assert last()["moved"]
    assert np.array_equal(rig.read(whole), np.r_[spun(BASE[: N // 2], 20_000), BASE[N // 2 :] + 1])


def test_an_image_made_over_a_buffer_sees_it(rig):
    buffer = rig.stale()
    form = cl.ImageFormat(cl.channel_order.R, cl.channel_type.SIGNED_INT32)
    image = create_image(rig.context, cl.mem_flags.READ_WRITE, form, shape=(N,), buffer=buffer)
    rig.add(buffer)
    seen = np.empty(N, np.int32)
    cl._cl._enqueue_read_image(rig.queue, image, (0,), (N,), seen)
    assert np.array_equal(seen, BASE + 2)


def test_devices_of_one_context_need_no_copy(rig):
    done = rig.child(
        """
        context = cl.Context(drivers.pocl().platform.get_devices())
        queue = cl.CommandQueue(context, context.devices[1])
        cl.configure(policy=f"fixed:all:{device_id(context.devices[0])}")
        values = np.arange(N, dtype=np.int32)
        buffer = cl.Buffer(context, READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        kernel = cl.Program(context, SOURCE).build().add
        for _ in range(3):
            kernel(queue, (N,), None, buffer, np.int32(2))
            assert last().moved and last().bytes_moved == 0, last()
        cl.enqueue_copy(queue, values, buffer)
        assert (values == np.arange(N) + 6).all()

        cl.configure(policy="rotate")
        rig = Rig(drivers.intel(), drivers.pocl())
        cl.configure(policy="rotate")
        buffer = rig.buffer()
        for _ in range(2):
            rig.add(buffer)
        assert [(d.moved, d.bytes_moved) for d in cl.decisions()[-2:]] == [(True, 4 * N), (True, 0)]
        assert (rig.read(buffer) == np.arange(N) + 2).all()
        """,
        POCL_DEVICES="pthread basic",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("step", "moves"), [(1, True), (2, False)])
def test_binaries_of_two_builds_move_only_if_their_sources_are_the_same(rig, step, moves):
    done = rig.child(
        f"""
        devices = drivers.pocl().platform.get_devices()
        source = "kernel void k(global int *a) {{ *a += %d; }}"
        binaries = [
            cl.Program(cl.Context([device]), source % step).build().binaries[0]
            for device, step in zip(devices, ({step}, 1))
        ]
        queue = cl.CommandQueue(context := cl.Context(devices), devices[1])
        cl.configure(policy=f"fixed:all:{{device_id(devices[0])}}")
        buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=(values := np.zeros(1, np.int32)))
        cl.Program(context, devices, binaries).build().k(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, values, buffer)
        print(values[0], last().moved)
        """,
        POCL_DEVICES="pthread basic",
    )
    assert done.stdout.strip() == f"1 {moves}", done.stderr


def test_a_move_to_the_single_threaded_device_lets_a_callback_release_a_buffer(rig, tmp_path):
    # A callback in Python would wait for the interpreter's lock as well.
    (source := tmp_path / "callback.c").write_text(
        "void call(void *event, int status, void **words) { ((int (*)(void *))words[0])(words[1]); }"
    )
    subprocess.run([*compiler(), "-shared", "-fPIC", source, "-o", tmp_path / "callback.so"], check=True)
    done = rig.child(
        """
        import ctypes, os
        loader, single = ctypes.CDLL(cl._cl.__file__), drivers.pocl().platform.get_devices()[0]
        assert single.name.startswith(("basic", "cpu-minimal"))
        rig = Rig(drivers.pocl().platform.get_devices()[1], single)
        rig.add(buffer := rig.buffer())
        doomed = rig.buffer()
        with cl.paused():
            busy = rig.kernel("spin")(rig.queue, (N,), None, doomed, np.int32(200_000))
        loader.clRetainMemObject(handle := ctypes.c_void_p(doomed.int_ptr))
        words = (ctypes.c_void_p * 2)(ctypes.cast(loader.clReleaseMemObject, ctypes.c_void_p), handle)
        call = ctypes.CDLL(os.environ["CALLBACK"]).call
        loader.clSetEventCallback(ctypes.c_void_p(busy.int_ptr), 0, call, words)
        rig.add(buffer)
        assert last()["moved"] and (rig.read(buffer) == np.arange(N) + 2).all()
        """,
        POCL_DEVICES="pthread basic",
        CALLBACK=tmp_path / "callback.so",
    )
    assert done.returncode == 0, done.stderr


def test_a_repeated_move_on_one_of_many_sub_buffers(rig):
    whole = rig.buffer(np.zeros(80 * BLOCK, np.int32))
    parts = [whole[256 * index : 256 * (index + 1)] for index in range(80)]
    sneak, add = rig.kernel("sneak"), rig.kernel("add")
    for _ in range(3):
        for _ in range(3):
            sneak(rig.queue, (BLOCK,), None, parts[0])
        for part in parts[1:]:
            add(rig.queue, (BLOCK,), None, part, np.int32(1))
    assert rig.read(whole)[::BLOCK].tolist() == [900] + [3] * 79
