"""A C program unloads OpenCL, divides by zero, or exits in mid-work, and fares as it would without clmap."""

import os
import platform
import signal
import subprocess
import sys
import time

import pytest

from tests.engine.rig import read_log
from tests.layer.rig import HERE, HOMES, INTEL, POCL, finish, other

RUN = [sys.executable, "-m", "clmap", "run"]
TO_POCL = ["--policy", "fixed:all:cpu-pocl"]
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only there does a division trap")


@pytest.mark.parametrize("flags", [["--dry-run"], ["--policy", "fixed:all:cpu-intel"]], ids=["dry", "moved"])
def test_it_unloads_opencl_and_loads_it_again(workshop, flags, tmp_path):
    program = workshop.compile("plugin", [HERE / "plugin.c"], "-ldl")
    done = finish([*RUN, *flags, "--log", tmp_path / "log", program, POCL.name, 3], workshop.environment())
    assert done.stdout.split() == ["2", "4"]
    assert [launch["moved"] for launch in read_log(tmp_path / "log")] == ["--dry-run" not in flags] * 2


@ON_X86
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("handle add read handler fault", "1 mine handled 8"),
        ("add read handle divide read handler fault", "1 1 mine handled 8"),
        ("handle add read spin=3000000 fault", "1 handled 8"),
        ("handle add read spin=1000000 chain divide read spin=3000000 fault", "1 2 passing handled 8"),
    ],
    ids=["after a move", "in a moved kernel", "during a move", "a handler that chains"],
)
def test_only_its_own_divisions_reach_its_handler(workshop, steps, expected):
    ran = workshop.run("guest", f"open={INTEL.name}", *steps.split(), flags=TO_POCL, sanitizer="none")
    assert ran.output.split() == expected.split()
    assert ran.moved == len(ran.launches) > 0


@ON_X86
def test_pocl_still_gets_its_handler_if_clmap_was_the_first_to_list_its_devices(workshop):
    steps = f"open={INTEL.name}", f"open={POCL.name}", "divide", "read"
    ran = workshop.run("guest", *steps, flags=["--dry-run"], sanitizer="none", OCL_ICD_PLATFORM_SORT="none")
    assert ran.output.split() == ["0"]


@ON_X86
def test_with_no_handler_its_own_division_is_fatal(workshop):
    steps = f"open={INTEL.name} handle=default divide read handler spin=3000000 fault".split()
    words = [*RUN, *TO_POCL, workshop.program("guest", "none"), *steps]
    done = subprocess.run(words, env=workshop.environment(), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.split()) == (-signal.SIGFPE, ["0", "default"])


@ON_X86
def test_a_kernel_never_gets_the_program_s_floating_point_traps(workshop):
    flags = ["--policy", f"fixed:all:{INTEL.device}"]
    ran = workshop.run("guest", f"open={POCL.name}", "trap", "invert", "read", flags=flags, sanitizer="none")
    assert (ran.output.split(), ran.moved) == (["1"], 0)
    assert "floating-point" in ran.launches[0]["reason"]


@pytest.mark.parametrize("step", ["reap", "reap=ignore"])
def test_pocl_starts_no_linker_in_a_program_that_watches_its_children(workshop, step, tmp_path):
    steps = f"open={INTEL.name}", step, "add=3", "read"
    ran = workshop.run("guest", *steps, flags=TO_POCL, sanitizer="none", POCL_CACHE_DIR=tmp_path)
    assert (ran.output.split(), ran.moved) == (["3"], 0)
    assert "SIGCHLD" in ran.launches[0]["reason"]


@HOMES
def test_a_thread_with_a_small_stack_can_move_a_launch(workshop, home):
    flags = ["--policy", f"fixed:all:{other(home).device}"]
    steps = f"open={home.name}", f"stack={max(64 << 10, os.sysconf('SC_THREAD_STACK_MIN'))}", "thread", "read"
    ran = workshop.run("guest", *steps, flags=flags, sanitizer="none")
    assert (ran.output.split()[-1], ran.moved) == ("1", 1)


@HOMES
@pytest.mark.parametrize("policy", ["fixed", "rotate"])
def test_it_exits_at_once_with_minutes_of_work_queued(workshop, home, policy):
    flags = ["--policy", f"fixed:all:{other(home).device}" if policy == "fixed" else policy]
    steps = [f"open={home.name}", "spin", "spin", "read", "queue=400"]
    ran = workshop.run("guest", *steps, flags=flags, sanitizer="none", TURNS=1_000_000)
    assert time.monotonic() - int(ran.output.split()[-1]) < 9, (
        "as long as the exit waits for a driver, at most"
    )
    assert ran.moved >= 200


@HOMES
def test_an_exit_handler_still_gets_the_results_of_what_was_queued(workshop, home):
    steps = ["late", f"open={home.name}", "spin", "spin", "read", "queue=40"]
    ran = workshop.run("guest", *steps, flags=["--policy", "rotate"], sanitizer="none", TURNS=50_000)
    assert (ran.output.split()[-1], ran.moved) == ("42", 21)


def test_a_driver_that_would_abort_is_never_set_to_work_in_the_program(workshop, tmp_path):
    """PoCL aborts where it cannot link or load a kernel, as on a `noexec` mount. Here `ld` is broken."""
    (tmp_path / "ld").write_text("#!/bin/sh\nwhile [ $1 != -o ]; do shift; done; echo broken > $2\n")
    (tmp_path / "ld").chmod(0o755)
    broken = {"POCL_CACHE_DIR": tmp_path / "cache", "COMPILER_PATH": tmp_path}
    program = workshop.program("guest", "none")
    plain = subprocess.run(
        [program, f"open={POCL.name}", "add", "read"], env=workshop.environment(**broken), capture_output=True
    )
    assert plain.returncode == -signal.SIGABRT
    ran = workshop.run(
        "guest", f"open={INTEL.name}", "add=3", "read", flags=TO_POCL, sanitizer="none", **broken
    )
    assert (ran.output.split(), ran.moved) == (["3"], 0)


def test_it_exits_while_a_thread_of_clmap_s_is_still_in_the_driver(workshop):
    ran = workshop.run("guest", f"open={INTEL.name}", "queue=3", flags=[], sanitizer="none", TURNS=80_000_000)
    assert ran.errors == ""


HOARDER = """
import numpy as np, pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(False))
hoard = cl.Program(context, '''kernel void hoard(global uint *a) {
    uint i = get_global_id(0), r = a[i], own[700000];
    for (int j = 699999; j >= 0; j--) own[j] = r + j;
    for (int j = 0; j < 1000; j++) r = r * 5 + own[r % 700000], own[(r >> 3) % 700000] = r;
    a[i] = r;
}''').build().hoard
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=(values := np.zeros(64, np.uint32)))
for _ in range(12):
    hoard(queue, (64,), (1,), buffer)
cl.enqueue_copy(queue, values, buffer)
print(values.sum())
"""


def test_a_kernel_with_a_large_private_array_fits_on_clmap_s_thread(workshop, tmp_path):
    """With no limit on the stack, a new thread gets only 2 MB unless it asks for more."""
    (script := tmp_path / "hoarder.py").write_text(HOARDER)
    words = ["sh", "-c", 'ulimit -s unlimited; exec "$@"', "sh"]
    environment = workshop.environment(PYOPENCL_CTX="intel")
    plain = finish([*words, sys.executable, script], environment)
    assert finish([*words, *RUN, script], environment).stdout == plain.stdout
