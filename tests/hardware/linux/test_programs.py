"""An ordinary pyopencl program under `clmap run`, seen from outside."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests import drivers
from tests.engine.rig import device_id
from tests.hardware import boards, trees
from tests.hardware.linux.test_restore import eventually

PROGRAM = """
import sys, time
import numpy, pyopencl as cl
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
kernel = cl.Program(queue.context, "kernel void one(global int *a) { a[get_global_id(0)] = 1; }").build().one
buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 1 << 16)
for _ in range(3):
    kernel(queue, (1 << 14,), None, buffer).wait()
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def launch(root, tmp_path, host):
    """Gives the process, once it has launched its kernels on big at 800 MHz, and the path of its log."""
    device, script, log = drivers.pocl(), tmp_path / "app.py", tmp_path / "run.jsonl"
    script.write_text(PROGRAM)
    started = []

    def start_run(*flags):
        policy = f"fixed:big@800:{device_id(device)}"
        command = [sys.executable, "-m", "clmap", "run", "--policy", policy, "--log", log, *flags, script]
        environment = drivers.environment(device, OPENBLAS_NUM_THREADS=1)
        started.append(
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
            )
        )
        assert started[-1].stdout.readline() == b"ready\n"
        return started[-1], log

    yield start_run
    for process in started:
        with process:
            process.kill()


def masks(process):
    return [os.sched_getaffinity(int(thread)) for thread in os.listdir(f"/proc/{process.pid}/task")]


def launches(process, log):
    process.communicate()
    records = map(json.loads, log.read_text().splitlines())
    return [record for record in records if record["type"] == "launch"]


def test_a_run_is_pinned_and_clocked_until_it_is_terminated(root, launch):
    before = trees.snapshot(trees.two_clusters(root))
    process, _ = launch()
    # The program's thread, and PoCL's worker for each CPU. One that was running is found at a later look.
    assert eventually(lambda: masks(process).count({1}) >= 3)
    assert trees.set_mhz(root, 1) == 800
    process.terminate()
    # Its standard error stays open until the mapper has done.
    process.communicate()
    assert (process.returncode, trees.snapshot(root)) == (-signal.SIGTERM, before)


def test_a_mismatch_is_logged_and_not_undone(root, launch):
    trees.hwmon_sensors(trees.two_clusters(root, follows=False))
    process, log = launch("--goal", "energy")
    assert trees.set_mhz(root, 1) == 800
    records = launches(process, log)
    assert {(record["config"][:8], record["wanted"][:7]) for record in records} == {("big@2000", "big@800")}
    priced = [record for record in records if record["time_s"]]
    assert priced
    assert [record["energy_j"] / record["time_s"] for record in priced] == pytest.approx(
        [3.0] * len(priced), 0.01
    )


def test_a_dry_run_logs_and_changes_nothing(root, launch):
    before = trees.snapshot(trees.vendor_sensors(trees.two_clusters(root)))
    process, log = launch("--dry-run")
    assert (masks(process)[0], trees.snapshot(root)) == (os.sched_getaffinity(0), before)
    assert [record["wanted"][:7] for record in launches(process, log)] == ["big@800"] * 3


@pytest.mark.parametrize(
    ("build", "low_w", "high_w"),
    [
        (boards.rk3588_vendor, 2.5, 3.3),
        (boards.rk3588_mainline, 2.5, 4.1),
        (boards.rk3399, 2.5, 3.3),
        (boards.jetson, 4.49, 4.51),
    ],
)
def test_the_energy_goal_needs_no_file_on_these_boards(root, tmp_path, clmap_cli, build, low_w, high_w):
    before, script, log = trees.snapshot(build(root)), tmp_path / "app.py", tmp_path / "run.jsonl"
    script.write_text(PROGRAM)
    # CPU 0 is a little core on each.
    options = {"env": drivers.environment(drivers.pocl()), "preexec_fn": lambda: os.sched_setaffinity(0, {0})}
    result = clmap_cli("run", "--goal", "energy", "--log", log, script, input="", **options)
    assert (result.returncode, result.stderr) == (0, "")
    records = [
        x for x in map(json.loads, log.read_text().splitlines()) if x["type"] == "launch" and x["time_s"]
    ]
    assert records and all(low_w < x["energy_j"] / x["time_s"] < high_w for x in records)
    assert build is boards.jetson or {x["source"] for x in records} == {"estimated"}
    assert trees.snapshot(root) == before
