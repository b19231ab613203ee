"""Rehearsals and slices from PoCL on Intel's driver, as a policy asks for them and hears of them."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from clmap.layer import loading
from clmap.mapper.rehearsal.proofs import Proofs
from tests import drivers

PREAMBLE = '''
import functools, os, threading, time
os.environ["_CLMAP_START"] = os.environ["_CLMAP_START"].replace("OWN_PID", str(os.getpid()))
import numpy as np, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue, N = cl.CommandQueue(context), 1 << 14
program = cl.Program(context, """
    #define I int i = get_global_id(0)
    kernel void force(global float *f, global const float *x) { I; f[i] = sinpi(x[i]); }
    kernel void wildly(global float *x, global const float *f) { I; x[i] = fabs(f[i]); }
    kernel void calmly(global float *x, global const float *f) { I; x[i] = .25f * f[i]; }
""").build()
ON_INTEGERS = """
    #define I int i = get_global_id(0)
    kernel void add(global int *a, global const int *b) { I; a[i] += b[i]; }
    kernel void endless_elsewhere(global volatile int *a, global const int *at_home) {
        I;
        while (as_int(sin(i * .37f)) != at_home[i]) a[i]++;
    }
    kernel void sines(global int *a, global int *b) { I; b[i] = as_int(sin(i * .37f)); }
"""
@functools.cache
def integers():
    return cl.Program(context, ON_INTEGERS).build()
def buffer(values):
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
def read(buffer, dtype, queue=queue):
    cl.enqueue_copy(queue, values := np.empty(N, dtype), buffer)
    return values
def run(name, *arguments):
    cl.Kernel(integers() if name in ON_INTEGERS else program, name)(queue, (N,), (64,), *arguments)
def await_rehearsal():
    while "times_s" not in open(os.environ["REPORT"]).read():
        time.sleep(0.02)
x, f = (buffer(np.random.default_rng(0).random(N, np.float32)) for _ in "xf")
'''


@pytest.fixture
def scripted(tmp_path):
    """Runs a program, and gives what its policy was told, in order."""
    drivers.intel()

    def run(code, kernels=(), launches=1, limit_s=120, moves=False):
        (report := tmp_path / "report").write_text("")
        script = json.dumps({"kernels": kernels, "launches": launches, "limit_s": limit_s, "moves": moves})
        environment = drivers.environment(
            drivers.pocl(), SCRIPT=script, REPORT=report, CLMAP_LOG=tmp_path / "log"
        )
        loading.prepare(environment, own_mapper=True)
        words = environment["_CLMAP_START"].split("\n")
        words[3], words[5] = str(Path(__file__).with_name("scripted_mapper.py")), "OWN_PID"
        environment["_CLMAP_START"] = "\n".join(words)
        words = [sys.executable, "-W", "ignore", "-c", PREAMBLE + textwrap.dedent(code)]
        done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=300)
        assert not done.returncode and not done.stderr, done.stderr
        return [json.loads(line) for line in report.read_text().splitlines()]

    return run


def outcome(told):
    return next(each for each in told if "times_s" in each)


@pytest.mark.parametrize("between", ["wildly", "calmly"])
def test_a_difference_is_followed_through_a_kernel_outside_the_chain(scripted, between):
    code = f"""
        for _ in range(3):
            run("force", f, x)
            run("{between}", x, f)
        await_rehearsal()
        run("force", f, x)
    """
    told = scripted(code, ["force"], launches=3)
    times_s = outcome(told)["times_s"]
    assert list(times_s) == ["force"] and len(times_s["force"]) == 3 and min(times_s["force"]) > 0
    assert not outcome(told)["is_rough"] and not told[0]["may_move"]
    assert (
        (told[-1]["stage"] == "BARRED")
        if between == "wildly"
        else (told[-1]["may_move"] and told[-1]["stored"])
    )


def test_a_launch_that_has_moved_is_not_compared_with_itself(scripted):
    code = """
        run("add", *(buffer(np.arange(N, dtype=np.int32)) for _ in "ab"))
        await_rehearsal()
    """
    assert list(outcome(scripted(code, ["add"]))["times_s"]) == ["add"]
    assert outcome(scripted(code, ["add"], moves=True))["times_s"] == {}


def test_threads_that_write_their_buffers_between_launches_get_home_s_results(scripted):
    code = """
        def work(number, add):
            own, a, b = cl.CommandQueue(context), buffer(np.zeros(N, np.int32)), buffer(np.zeros(N, np.int32))
            for turn in range(5):
                cl.enqueue_copy(own, b, np.full(N, number * turn, np.int32), is_blocking=turn % 2 > 0)
                add(own, (N,), (64,), a, b)
            sums.append(set(read(a, np.int32, own)))
        sums = []
        threads = [threading.Thread(target=work, args=(n, cl.Kernel(integers(), "add"))) for n in (1, 2, 3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert sorted(map(list, sums)) == [[10], [20], [30]]
        await_rehearsal()
        run("add", x, f)
    """
    told = scripted(code, ["add"], launches=9)
    assert len(outcome(told)["times_s"]["add"]) == 9
    assert told[-1]["may_move"]


def test_what_a_run_leaves_unfinished_is_proved_for_the_next(scripted):
    code = 'run("force", f, x); run("force", f, x)'
    assert not any("times_s" in each for each in scripted(code, ["force"], launches=3))
    due_s = time.monotonic() + 240
    while (
        not Proofs().path.exists()
        or '"passes": {"' not in (text := Proofs().path.read_text())
        or "false]" in text
    ):
        assert time.monotonic() < due_s
        time.sleep(0.05)
    last = scripted(code)[-1]
    assert last["may_move"] and last["stored"][0] > 0 and last["stored"][1] is True


def test_a_rehearsal_that_cannot_afford_its_copies_records_nothing(scripted):
    told = scripted(
        'run("force", f, x); await_rehearsal(); run("force", f, x)', ["force"], launches=3, limit_s=1e-5
    )
    assert outcome(told)["times_s"] == {} and not told[-1]["may_move"]


def test_a_pair_of_devices_that_has_not_been_tried_is_expected_to_lend_its_buffers(scripted):
    assert scripted('run("add", x, f)')[0]["lent"] == 256 << 10


def test_a_slice_leaves_the_program_s_buffers_alone(scripted):
    code = """
        ones = [buffer(np.ones(N, np.int32)) for _ in "ab"]
        run("add", *ones)
        assert set(read(ones[0], np.int32)) == {2}
    """
    assert [each["sliced_s"] > 0 for each in scripted(code, launches=0) if "sliced_s" in each] == [True]


def test_a_slice_that_never_ends_is_stopped(scripted):
    code = """
        a = buffer(np.zeros(N, np.int32))
        run("endless_elsewhere", a, buffer(np.load(os.environ["REPORT"] + ".npy")))
        assert not read(a, np.int32).any()
    """
    scripted('run("sines", x, f); np.save(os.environ["REPORT"], read(f, np.int32))')
    assert {"sliced_s": float("inf")} in scripted(code, launches=0, limit_s=6)
