"""Real masks of real threads, on a tree that calls CPU 0 little and CPU 1 big."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from clmap.core.errors import ClmapWarning
from clmap.hardware.protocol import HostState
from tests import drivers
from tests.engine.rig import device_id
from tests.hardware import trees

PRELUDE = """
    import json, os, sys, threading, time
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.sched_setaffinity(0, {0, 1})
    def mask(thread=0): return sorted(os.sched_getaffinity(thread))
    def tasks(): return set(map(int, os.listdir("/proc/self/task")))
    def say(value): print(json.dumps(value))
"""
OPEN = """
    from clmap.hardware.platforms import open_platform
    platform = open_platform("host")
"""
LAUNCH = """
    import numpy, pyopencl as cl
    bystanders = tasks() - {os.getpid()}
    def launch():
        queue = cl.CommandQueue(context)
        cl.enqueue_fill_buffer(queue, cl.Buffer(context, 1, 1 << 22), numpy.int32(1), 0, 1 << 22).wait()
        time.sleep(0.3)
"""
CONTEXT = "context = cl.create_some_context(interactive=False); launch()"


@pytest.fixture
def answers(start, root):
    def run(*parts, **options):
        trees.two_clusters(root)
        output, errors = start(PRELUDE, *parts, **options).communicate(timeout=120)
        assert "Traceback" not in errors, errors
        return [json.loads(line) for line in output.splitlines()]

    return run


@pytest.mark.parametrize(
    ("driver", "variables", "order"),
    [
        (drivers.pocl, {}, [OPEN, CONTEXT]),
        (drivers.pocl, {"POCL_AFFINITY": 1, "POCL_MAX_PTHREAD_COUNT": 2}, [CONTEXT, OPEN]),
        (drivers.intel, {}, [OPEN, CONTEXT]),
    ],
    ids=["pocl", "pocl loaded first, pinning itself", "intel"],
)
def test_the_launching_thread_and_the_workers_follow_the_cluster(answers, driver, variables, order):
    little, big, released = answers(
        LAUNCH,
        *order,
        """
        for cluster in ("little", "big"):
            platform.apply(cluster, None)
            # A worker is only recognised once it has run, which on a busy machine may take some looks.
            for _ in range(10):
                launch()
                platform.check()
                masks = [mask(thread) for thread in tasks() - bystanders]
                if masks == [mask()] * len(masks):
                    break
            say(masks)
        platform.release()
        say(mask())
        """,
        env=drivers.environment(driver(), **variables),
    )
    assert len(little) >= 3
    assert (little, big, released) == ([[0]] * len(little), [[1]] * len(little), [0, 1])


def test_workers_are_found_in_the_memory_that_the_process_has_opened(answers):
    code = """
        from clmap.hardware.linux import threads
        for path in ("/dev/zero", "/proc/self/mem"):
            held = threads.keep_memory(os.getpid(), os.open(path, os.O_RDONLY))
            say(sum(threads.recognise(os.getpid(), tasks()).values()))
    """
    environment = drivers.environment(drivers.pocl(), POCL_MAX_PTHREAD_COUNT=2)
    assert answers(LAUNCH, CONTEXT, code, env=environment) == [0, 2]


@pytest.mark.parametrize("way", ["import", "run"])
def test_what_the_program_starts_has_the_programs_mask(root, tmp_path, way):
    parts = (
        PRELUDE,
        "import clmap" if way == "import" else "",
        """
        import _thread, concurrent.futures, ctypes, multiprocessing, pickle, shlex, subprocess
        from os import system
        """,
        """
        import pyopencl as cl
        queue = cl.CommandQueue(cl.create_some_context(False))
        cl.Program(queue.context, "kernel void k() {}").build().k(queue, (1,), None).wait()
        code = "import os; print(sorted(os.sched_getaffinity(0)))"
        child = [sys.executable, "-S", "-c", code]

        thread = threading.Thread(target=lambda: say(mask())); thread.start(); thread.join()
        done = threading.Event(); _thread.start_new_thread(lambda: (say(mask()), done.set()), ()); done.wait()
        subprocess.run(child)
        subprocess.run(child, close_fds=False)
        system(shlex.join(child))
        pickle.loads(pickle.dumps(os.system))(shlex.join(child))
        os.waitpid(os.posix_spawn(child[0], child, os.environ), 0)
        os.waitpid(os.fork() or (say(mask()), os._exit(0)), 0)
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                say(sorted(pool.apply(os.sched_getaffinity, (0,))))

        libc, before = ctypes.CDLL(None), tasks()
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        (native,), give_up = tasks() - before, time.monotonic() + 30
        while mask(native) == [1] and time.monotonic() < give_up:
            time.sleep(0.05)
        say(mask(native))

        say(mask())
        os.execl(child[0], *child)
        """,
    )
    trees.two_clusters(root)
    # As text, so that workers that multiprocessing spawns do not run it again.
    (tmp_path / "code").write_text("\n".join(map(textwrap.dedent, parts)))
    (tmp_path / "app.py").write_text(
        "if __name__ == '__main__':\n    exec(open(__file__[:-6] + 'code').read())"
    )
    command = [sys.executable, "-u", *(["-m", "clmap", "run"] if way == "run" else []), tmp_path / "app.py"]
    device = device_id(drivers.pocl())
    environment = drivers.environment(drivers.pocl(), CLMAP_POLICY=f"fixed:big:{device}")
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    *started, own, after_exec = map(json.loads, done.stdout.splitlines())
    assert (started, own, after_exec) == ([[0, 1]] * 12, [1], [0, 1])


def in_a_thread(function):
    """Masks that a test sets itself then end with it."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize("chosen", [{0}, {1}])
def test_a_mask_that_the_program_sets_is_respected(root, host, chosen):
    trees.two_clusters(root)
    platform = host()
    inside, outside = ("little", "big") if chosen == {0} else ("big", "little")

    def program():
        platform.apply(outside, None)
        os.sched_setaffinity(0, chosen)
        assert platform.check() == HostState(None, None)
        with pytest.warns(ClmapWarning, match="its own CPU mask"):
            assert platform.apply(outside, 800) == HostState(inside, None)
        assert (trees.set_mhz(root, 0), trees.set_mhz(root, 1), platform.switch_s(outside, 800)) == (
            None,
            None,
            0,
        )
        platform.release()
        return os.sched_getaffinity(0)

    assert in_a_thread(program) == chosen


def test_each_thread_has_its_own_cluster_and_keeps_its_clock(root, host):
    trees.two_clusters(root)
    platform, own = host(), os.sched_getaffinity(0)
    platform.apply("big", 800)

    def other():
        assert platform.in_force() == HostState(None, None)
        assert (platform.apply("little", 400), os.sched_getaffinity(0)) == (HostState("little", 400), {0})

    in_a_thread(other)
    assert (platform.in_force(), os.sched_getaffinity(0)) == (HostState("big", 800), {1})
    assert (trees.set_mhz(root, 0), trees.set_mhz(root, 1)) == (400, 800)
    platform.apply("big", 800)
    assert trees.set_mhz(root, 0) is None
    in_a_thread(platform.release)
    assert os.sched_getaffinity(0) == own


def test_the_cpuset_limits_the_clusters_that_are_used(answers):
    names, state = answers(
        "os.sched_setaffinity(0, {1})",
        OPEN,
        """
        say([cluster.name for cluster in platform.topology.clusters])
        say([platform.apply("big", 800).mhz, mask()])
        """,
    )
    assert (names, state) == (["big"], [800, [1]])


def test_one_cluster_needs_no_pinning(host):
    own, platform = os.sched_getaffinity(0), host()
    assert (platform.in_force(), platform.switch_s("all", None)) == (HostState("all", None), 0)
    assert (platform.apply("all", None), os.sched_getaffinity(0)) == (HostState("all", None), own)
