"""The program sees nothing of clmap's, and may do anything that it could without it."""

import json

import numpy as np
import pytest

from tests import drivers
from tests.engine.rig import Rig, read_log


@pytest.fixture
def child():
    """Runs code in a new process with PoCL as home, and gives what it printed."""

    def run(code, **options):
        done = Rig(*drivers.pocl_first()).child(code, **options)
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_a_signal_handler_reads_current_data(child):
    child("""
        import signal, time
        buffer, kernel = rig.stale(), rig.kernel("add")

        def checkpoint(*_):
            rig.read(buffer)
            signal.setitimer(signal.ITIMER_REAL, 1e-3)

        signal.signal(signal.SIGALRM, checkpoint)
        checkpoint()
        for turn in range(2, 3000):
            kernel(rig.queue, (N,), None, buffer, np.int32(1))
            assert rig.read(buffer)[0] == turn
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    """)


def test_an_interrupted_batch_loses_no_launch(child):
    child("""
        import signal, time
        cl.configure(policy="auto")
        buffer, slow, kernel = rig.buffer(), rig.buffer(), rig.kernel("spin")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with cl.batch():
                for _ in range(50):
                    kernel(rig.queue, (N,), None, slow, np.int32(2000))
                    rig.add(buffer)
                signal.setitimer(signal.ITIMER_REAL, 1e-3)
            time.sleep(60)
        except KeyboardInterrupt:
            pass
        assert (rig.read(buffer) == np.arange(N) + 50).all()
    """)


def test_it_has_no_child_descriptor_or_module_of_clmap_s(child, tmp_path):
    done = child(
        """
        import os, sys, tempfile
        buffer, kernel = rig.stale(), rig.kernel("add")
        try:
            print(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            pass
        links = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd") if int(entry.name) > 2]
        print(*(link for link in links if "socket" in link or "clmap" in link or link.endswith("log")))
        os.closerange(3, 256)
        files = [tempfile.TemporaryFile() for _ in range(8)]
        cl.configure(policy="rotate")
        for _ in range(4):
            kernel(rig.queue, (N,), None, buffer, np.int32(1))
        assert rig.read(buffer)[0] == 5 and len(cl.decisions()) == 5
        assert not any(os.fstat(file.fileno()).st_size for file in files)
        print(*(name for name in sys.modules if name.startswith(("clmap.analysis", "clmap.mapper"))))
        """,
        CLMAP_LOG=tmp_path / "log",
    )
    assert done.stdout.split() == []
    assert len(read_log(tmp_path / "log")) == 5


def test_a_kernel_outlives_its_program(rig):
    done = rig.child("""
        import gc
        kernel = cl.link_program(rig.context, [cl.Program(rig.context, SOURCE).compile()]).add
        gc.collect()
        kernel(rig.queue, (N,), None, buffer := rig.buffer(), np.int32(3))
        assert last().moved and rig.read(buffer)[0] == 3
    """)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("policy", ["auto", "rotate"])
def test_a_kernel_that_waits_for_the_host_holds_nothing_up(rig, policy):
    done = rig.child(f"""
        cl.configure(policy="{policy}")
        source = "kernel void wait(global volatile int *stop) {{ while (!atomic_add(stop, 0)); }}"
        flag, buffer = cl.fsvm_empty(rig.context, 16, np.int32), rig.buffer()
        flag[:] = 0
        rig.build(source).wait(rig.queue, (1,), (1,), cl.SVM(flag))
        rig.queue.flush()
        for _ in range(8):
            rig.add(buffer)
        flag[0] = 1
        assert rig.read(buffer)[0] == 8
    """)
    assert done.returncode == 0, done.stderr


def test_a_move_blocks_neither_the_caller_nor_its_queue_s_earlier_commands(rig):
    buffer, kernel = rig.stale(), rig.kernel("spin")
    kernel(rig.queue, (16,), (16,), buffer, np.int32(1)).wait()

    def are_seen_pending(first_turns):
        events = [kernel(rig.queue, (16,), (16,), buffer, np.int32(turns)) for turns in (first_turns, 1)]
        are_pending = all(event.command_execution_status > 0 for event in events)
        rig.queue.finish()
        assert all(event.command_execution_status == 0 for event in events)
        return are_pending

    # A busy machine may hold this thread up for longer than the shorter launches take.
    assert any(map(are_seen_pending, (20_000_000, 100_000_000, 500_000_000)))


def test_neither_a_build_nor_a_launch_under_auto_waits_for_a_slow_analysis(child, tmp_path):
    clang = tmp_path / "clang"
    clang.write_text(
        f"#!/bin/sh\nuntil [ -e {tmp_path}/done ] || [ ! -e {tmp_path} ]; do sleep 0.1; done\nexit 1\n"
    )
    clang.chmod(0o755)
    try:
        child(
            """
            cl.configure(policy="auto")
            rig.add(buffer := rig.buffer())
            assert rig.read(buffer)[0] == 1 and "not finished" in last().reason, last()
            """,
            CLMAP_CLANG=clang,
        )
    finally:
        (tmp_path / "done").touch()


def test_repeated_launches_do_not_reach_the_mapper(child):
    """It is stopped while they are made, with changing scalars, buffers and sizes."""
    child("""
        import os, random, signal
        from tests.mapping import mapper_pid
        rig.stale()
        cl.configure(policy="home")
        buffers, kernel = [rig.buffer(np.zeros(N, np.int32)) for _ in range(2)], rig.kernel("add")
        sizes = random.Random(0).choices(range(1, N + 1), k=1500)
        def launch_all():
            for turn, size in enumerate(sizes):
                kernel(rig.queue, (size,), (1,), buffers[turn % 2], np.int32(turn))
        launch_all()
        os.kill(mapper := mapper_pid(), signal.SIGSTOP)
        launch_all()
        os.kill(mapper, signal.SIGCONT)
        assert rig.read(buffers[1])[0] == 2 * sum(range(1, 1500, 2))
        assert len(cl.decisions()) == 1000
    """)


@pytest.mark.parametrize("number", ["SIGKILL", "SIGTERM", "SIGSTOP"])
def test_without_its_mapper_the_program_finishes_and_the_settings_come_back(child, number):
    done = child(f"""
        import os, signal, sys, time
        from tests.hardware import trees
        from tests.mapping import end_run, mapper_pid
        everywhere = os.sched_getaffinity(0)
        end_run()
        before = trees.snapshot(trees.two_clusters(trees.root()))
        cl.configure(policy=f"fixed:little@800:{{rig.other}}")
        buffer = rig.stale()
        assert trees.snapshot(trees.root()) != before and os.sched_getaffinity(0) == {{0}}
        os.kill(mapper_pid(), signal.{number})
        time.sleep(0.2)
        for name in ("sneak", "sneak"):
            rig.kernel(name)(rig.queue, (N,), None, buffer)
        rig.add(buffer)
        assert (rig.read(buffer) == np.arange(N) + 202).all() and cl.decisions() == []
        assert os.sched_getaffinity(0) == everywhere
        give_up = time.monotonic() + 30
        while trees.snapshot(trees.root()) != before:
            assert time.monotonic() < give_up
            time.sleep(0.05)
    """)
    assert done.stderr.count("clmap:") == 1


def test_an_internal_error_turns_mapping_off_for_one_kernel(child, tmp_path):
    (script := tmp_path / "faulty.py").write_text(
        "import runpy, sys\n"
        "def spoil(frame, event, _):\n"
        "    if frame.f_code.co_name == 'decide' and frame.f_locals['route'].name == 'sneak':\n"
        "        raise ZeroDivisionError\n"
        "sys.settrace(spoil)\n"
        "del sys.argv[0]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')\n"
    )
    done = child(
        """
        buffer = rig.stale()
        for _ in range(3):
            rig.kernel("sneak")(rig.queue, (N,), None, buffer)
        assert all("ZeroDivisionError" in decision.reason for decision in cl.decisions()[-3:])
        rig.add(buffer)
        assert last().moved and (rig.read(buffer) == np.arange(N) + 302).all()
        """,
        before=f"""
        import os
        command = os.environ["_CLMAP_START"].split("\\n")
        os.environ["_CLMAP_START"] = "\\n".join([*command[:3], {json.dumps(str(script))}, *command[3:]])
        """,
        _CLMAP_TRACEBACKS="",
    )
    assert done.stderr.count("ClmapWarning") == 1


@pytest.mark.parametrize("case", ["after a plain buffer", "on a released queue"])
def test_a_kernel_that_waits_on_a_host_pointer_holds_nothing_up(rig, case):
    done = rig.child(f"""
        cl.configure(policy="rotate")
        source = "kernel void wait(global volatile int *stop) {{ while (!atomic_add(stop, 0)); }}"
        wait, queue, buffer = rig.build(source).wait, cl.CommandQueue(rig.context), rig.buffer()
        for _ in range(2):
            rig.add(buffer).wait()
        import mmap
        flag = np.frombuffer(mmap.mmap(-1, 256), np.int32)
        if {case == "after a plain buffer"}:
            cl.configure(policy="fixed:all:{rig.other}")
            wait(queue, (1,), (1,), rig.buffer(np.ones(64, np.int32))).wait()
        wait(queue, (1,), (1,), stop := cl.Buffer(rig.context, cl.mem_flags.USE_HOST_PTR, hostbuf=flag))
        queue.flush()
        if {case == "on a released queue"}:
            del queue
        for _ in range(4):
            rig.add(buffer)
        records = cl.decisions()[-4:]
        flag[0] = 1
        assert not any(record["moved"] for record in records), records
        assert rig.read(buffer)[0] == 6
    """)
    assert done.returncode == 0, done.stderr


def test_a_moved_launch_s_event_ends_for_calls_that_the_layer_cannot_see(rig):
    done = rig.child(f"""
        import ctypes
        cl.configure(policy="fixed:all:{rig.other}")
        (event := rig.add(rig.buffer())).wait()
        assert cl.decisions()[-1]["moved"]
        # As an extension's function would, this asks the driver itself, through the object's own table.
        table = ctypes.cast(ctypes.c_void_p.from_address(event.int_ptr), ctypes.POINTER(ctypes.c_void_p))
        def status():
            found, word = ctypes.c_int(-1), ctypes.c_size_t
            get_info = ctypes.CFUNCTYPE(ctypes.c_int, *[word] * 5)(table[42])  # clGetEventInfo
            assert get_info(event.int_ptr, 0x11D3, 4, ctypes.addressof(found), 0) == 0
            return found.value
        assert status() > 0
        path = next(line.split()[-1] for line in open("/proc/self/maps") if "/libOpenCL" in line)
        look_up = ctypes.CDLL(path).clGetExtensionFunctionAddressForPlatform
        look_up.restype, platform = ctypes.c_void_p, ctypes.c_void_p(rig.device.platform.int_ptr)
        names = [b"clEnqueueMemcpyINTEL", b"clEnqueueCommandBufferKHR", b"clEnqueueSVMMemcpyARM"]
        function = max(look_up(platform, name) or 0 for name in names)
        assert status() > 0
        # With nothing but zeros, the driver refuses the call.
        assert ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 8)(function)(*[0] * 8) < 0
        assert status() == 0
    """)
    assert done.returncode == 0, done.stderr
