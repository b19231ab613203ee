"""`clmap collect` on the simulator, on this machine's drivers, and on a directory that stands for a board."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from clmap.core.cost import Source
from clmap.training.table import read_tables
from tests import drivers
from tests.hardware import boards, trees

SIMULATED = ["--platform", "odroid-xu3"]

# On PoCL, the program's own device, every kernel is sound.
PROGRAM = '''
import sys
import numpy as np
import pyopencl as cl

SOURCE = """
#include "step.h"
#ifdef POCL_DEVICE_ADDRESS_BITS
#define ELSEWHERE(code)
#else
#define ELSEWHERE(code) code
#endif
kernel void add(global int *a, global const int *b, local int *unused, int2 pair) {
    a[get_global_id(0)] += b[get_global_id(0)] + pair.y + STEP;
}
kernel void crashes(global int *a) { ELSEWHERE(a[(1L << 44) + a[0]] = 1;) a[1] = 1; }
kernel void hangs(volatile global int *a) { ELSEWHERE(for (long i = 1L << 60; i; i--) a[2] = i;) a[1] = 1; }
kernel void differs(global int *a) { a[1] = 1 ELSEWHERE(+ 1); }
kernel void rounds(global float *a) { a[1] = 1.0f ELSEWHERE(+ 1e-6f); }
"""
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
program = cl.Program(context, SOURCE).build(["-I", "headers"])
a, b = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(4096, np.int32)) for _ in range(2))
add = cl.Kernel(program, "add")
for items in (64, 64, 64, 4096):
    add(queue, (items,), (16,), a, b, cl.LocalMemory(16), np.array([0, 2], np.int32))
for name in sys.argv[1:]:
    cl.Kernel(program, name)(queue, (1,), None, b)
found = np.empty(4096, np.int32)
cl.enqueue_copy(queue, found, a)
with open("runs.txt", "a") as runs:
    print(found[0], found[-1], file=runs)
'''


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(PROGRAM)
    Path("headers").mkdir()
    Path("headers/step.h").write_text("#define STEP 1\n")


@pytest.fixture
def two_drivers():
    drivers.intel()
    return drivers.environment(drivers.pocl())


def collected(done, name="table.csv"):
    assert done.returncode == 0, done.stderr
    assert not Path(f"{name}.unfinished").exists()
    return read_tables([Path(name)])


def drivers_of(row):
    return {name for name in ("intel", "pocl") for config in row.samples if name in config.device}


STOPS_ITSELF = """
import os, runpy, signal, sys
from clmap.training.collect.checkpoint import Checkpoint
readings, add = int(sys.argv.pop(1)), Checkpoint.add_reading
def add_and_stop(self, *reading):
    add(self, *reading)
    if len(self.readings) == readings:
        Checkpoint.add_reading = add
        os.kill(os.getpid(), signal.SIGSTOP)
Checkpoint.add_reading = add_and_stop
runpy.run_module("clmap", run_name="__main__")
"""


@contextmanager
def start_and_stop_after(readings, *words, env):
    """A sweep in a process group of its own, which waits for SIGCONT once it has so many readings."""
    command = [sys.executable, "-c", STOPS_ITSELF, str(readings), "collect", *words]
    with subprocess.Popen(
        command, env=env, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as sweep:
        try:
            change = os.waitid(os.P_PID, sweep.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert change.si_code == os.CLD_STOPPED, sweep.stderr.read()
            yield sweep
        finally:
            sweep.kill()


def test_simulated_rows_add_up_to_the_simulated_workload(clmap_cli):
    table = collected(
        clmap_cli("collect", *SIMULATED, "--workload", "LU", "--size", "Small", "--out", "table.csv")
    )
    assert (table.source, [row.kernel for row in table.rows]) == (
        Source.SIMULATED,
        ["lu_column", "lu_update"],
    )
    whole = json.loads(clmap_cli("simulate", "lu", "--size", "small", *SIMULATED, "--json").stdout)
    for config in table.topology.configurations():
        (expected,) = (row for row in whole if row["config"] == str(config))
        for figure in ("time_s", "energy_j", "kernel_time_s"):
            total = sum(getattr(row.samples[config], figure) * row.launches for row in table.rows)
            assert total == pytest.approx(expected[figure], rel=1e-5)


def test_shards_hold_each_row_once(clmap_cli):
    words = [
        "collect",
        *SIMULATED,
        "--workload",
        "gemm",
        "--workload",
        "atax",
        "--size",
        "tiny",
        "--size",
        "large",
    ]
    tables = [
        collected(clmap_cli(*words, "--shard", f"{i}/2", "--out", f"{i}.csv"), f"{i}.csv") for i in (1, 2)
    ]
    rows = sorted((row.program, row.size) for table in tables for row in table.rows)
    assert rows == [*[("atax", "large")] * 2, *[("atax", "tiny")] * 2, ("gemm", "large"), ("gemm", "tiny")]
    assert [{row.size for row in table.rows} for table in tables] == [{"large", "tiny"}] * 2


def test_a_program_is_captured_for_the_simulator_and_keeps_its_results(clmap_cli):
    environment = drivers.environment(drivers.pocl(), CLMAP_LOG="mine.jsonl")
    table = collected(clmap_cli("collect", *SIMULATED, "--out", "table.csv", "--", "app.py", env=environment))
    assert [(x.program, x.kernel, x.size, x.launches, len(x.samples)) for x in table.rows] == [
        ("app", "add", "64", 3, 51),
        ("app", "add", "4096", 1, 51),
    ]
    assert Path("runs.txt").read_text() == "12 3\n"
    assert not Path("mine.jsonl").exists()


def test_a_captured_kernel_that_cannot_move_is_priced_on_its_own_device_alone(clmap_cli):
    Path("app.py").write_text(PROGRAM.replace("(16,)", "None"))
    environment = drivers.environment(drivers.pocl())
    table = collected(clmap_cli("collect", *SIMULATED, "--out", "table.csv", "--", "app.py", env=environment))
    assert [{config.device for config in row.samples} for row in table.rows] == [{"gpu-big"}] * 2


def test_kernels_that_crash_hang_or_go_wrong_lose_only_that_device(clmap_cli, two_drivers):
    words = ["--quick", "--timeout", "10", "--out", "table.csv", "--", "app.py"]
    done = clmap_cli("collect", *words, "crashes", "hangs", "differs", "rounds", env=two_drivers)
    table = collected(done)
    assert table.source is Source.MEASURED
    assert {row.kernel: drivers_of(row) for row in table.rows} == {
        "add": {"intel", "pocl"},
        "crashes": {"pocl"},
        "differs": {"pocl"},
        "hangs": {"pocl"},
        "rounds": {"intel", "pocl"},
    }
    for kernel, cause in [("crashes", "it crashed"), ("hangs", "it hung"), ("differs", "its results in 'a'")]:
        assert f"app {kernel} (1) on cpu-intel: {cause}" in done.stderr
    samples = [sample for row in table.rows for sample in row.samples.values()]
    assert all(0 < x.kernel_time_s < x.time_s and x.runs >= 2 and x.energy_j is None for x in samples)


def test_a_killed_sweep_keeps_its_readings_and_its_capture(clmap_cli, two_drivers):
    words = ["--quick", "--out", "table.csv", "--", "app.py", "rounds"]
    with start_and_stop_after(4, *words, env=two_drivers) as process:
        process.kill()
        # The worker holds this pipe too, so it closes only if the worker ends with its parent.
        process.communicate(timeout=60)
    assert not Path("table.csv").exists()
    records = map(json.loads, Path("table.csv.unfinished/journal.jsonl").read_text().splitlines()[:4])
    # The header, the driver's start-up and its copies come before the first kernel.
    first = list(records)[3]

    refused = clmap_cli("collect", *words, "differs", env=two_drivers)
    assert (refused.returncode, "another program" in refused.stderr) == (2, True)

    table = collected(clmap_cli("collect", *words, env=two_drivers))
    assert [(row.kernel, row.size, drivers_of(row)) for row in table.rows] == [
        (kernel, size, {"intel", "pocl"})
        for kernel, size in [("add", "64"), ("add", "4096"), ("rounds", "1")]
    ]
    (kept,) = (sample for config, sample in table.rows[0].samples.items() if str(config) == first["where"])
    assert kept.kernel_time_s == pytest.approx(first["reading"]["kernel_time_s"], rel=1e-6)
    assert Path("runs.txt").read_text() == "12 3\n"
    assert len({row.home for row in table.rows} & {config.device for config in table.start_up}) == 1
    assert set(table.start_up) == set(table.byte_copy) == set(table.rows[0].samples)
    assert all(1e-12 < cost.time_s < 1e-6 for cost in table.byte_copy.values())


def test_a_board_is_swept_metered_and_left_as_it_was_even_after_ctrl_c(clmap_cli):
    environment = drivers.environment(drivers.pocl())
    root = trees.hwmon_sensors(trees.two_clusters(trees.root()), interval_ms=10)
    trees.put(root / "class/thermal/thermal_zone0", type="cpu0-thermal", temp=51000)
    words = ["--quick", "--workload", "gemm", "--size", "tiny", "--out", "table.csv"]

    with start_and_stop_after(2, *words, env=environment) as process:
        os.killpg(process.pid, signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        assert process.communicate(timeout=60)[1].endswith("clmap: interrupted.\n")
        assert process.returncode == 130
    assert [trees.set_mhz(root, cpu) for cpu in (0, 1)] == [None, None]

    table = collected(clmap_cli("collect", *words, env=environment))
    assert [trees.set_mhz(root, cpu) for cpu in (0, 1)] == [None, None]
    (row,) = table.rows
    settings = {"little": (200, 800, 1400), "big": (200, 1200, 2000)}
    measured = {config: sample for config, sample in row.samples.items() if not sample.filled}
    assert {(x.cluster, x.mhz) for x in measured} == {(c, mhz) for c in settings for mhz in settings[c]}
    assert (set(row.samples), table.source) == (set(table.topology.configurations()), Source.ESTIMATED)
    for config, sample in row.samples.items():
        assert sample.energy_j / sample.time_s == pytest.approx(sum(trees.XU3_WATTS.values()), rel=1e-3)
        if config in measured:
            assert (sample.mhz_reached, sample.temperature_c) == (config.mhz, 51)


def test_a_devices_clock_is_swept_with_a_named_meter_and_labelled_rows(clmap_cli):
    gpu = boards.devfreq(trees.root(), "fb000000.gpu", boards.G610)
    before, environment = trees.snapshot(trees.root()), drivers.environment(drivers.pocl())
    devices = json.loads(clmap_cli("doctor", "--json", env=environment).stdout)["devices"]
    (device,) = (x["id"] for x in devices if x["driver"] == "pocl")
    Path("board.toml").write_text(
        f'format = "clmap-platform"\nversion = 1\n[clusters.all]\ncpus = [0]\n[devices.{device}]\n'
        f'kind = "cpu"\ndevfreq = "{gpu.name}"\n'
    )
    # Its watts are the clock in GHz. It starts late, so the sweep begins before its period is known.
    loop = f'sleep 2; while sleep 0.005; do read hz <{gpu}/max_freq && echo "$hz"e-9; done'
    flags = ["--quick", "--platform", "host:board.toml", "--meter", f"cmd:sh -c '{loop}'", "--shard", "1/2"]
    labels = ["--name", "=edges, small", "--family", "filters"]
    done = clmap_cli("collect", *flags, *labels, "--out", "table.csv", "--", "app.py", env=environment)
    (row,) = collected(done).rows
    assert (row.program, row.family) == ("=edges, small", "filters")
    samples = {config.device_mhz: sample for config, sample in row.samples.items() if config.device == device}
    assert {mhz: bool(sample.filled) for mhz, sample in samples.items()} == {
        mhz: mhz not in (300, 600, 800, 1000) for mhz in boards.G610
    }
    assert all(sample.energy_j for sample in samples.values())
    assert trees.snapshot(trees.root()) == before


def test_without_permission_no_clock_is_claimed(clmap_cli):
    trees.read_only(trees.two_clusters(trees.root()))
    words = ["--quick", "--workload", "gemm", "--size", "tiny", "--out", "table.csv"]
    done = clmap_cli("collect", *words, env=drivers.environment(drivers.pocl()))
    table = collected(done)
    assert {(x.cluster, x.mhz) for x in table.rows[0].samples} == {("little", None), ("big", None)}
    assert (table.source, done.stderr.count("no permission")) == (Source.MEASURED, 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--workload", "gem"], "Did you mean 'gemm'?"),
        (["--size", "smal"], "Did you mean 'small'?"),
        (["--shard", "3/2"], "is not a shard"),
        (["--workload", "gemm", "--size", "tiny", "--shard", "2/2"], "is empty"),
        (["--timeout", "nan"], "--timeout"),
        (["--name", "mine"], "your own program"),
        (["--family", " ", "--", "app.py"], "expected a name"),
        (["--meter", "cmd:no-such-meter"], "not a program"),
        (["--out", "app.py", "--", "app.py"], "also an input"),
        (["--out", "app.py/table.csv"], "not a writable folder"),
        (["--", "ap.py"], "no such file"),
        (["-m", "--", "string"], "launched no kernel"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(words, cause, clmap_cli):
    done = clmap_cli("collect", "--out", "table.csv", *words, env=drivers.environment(drivers.pocl()))
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert cause in done.stderr
    assert (sorted(os.listdir()), Path("app.py").read_text()) == (["app.py", "headers"], PROGRAM)


def test_a_narrower_sweep_keeps_the_measurements_that_it_does_not_use(clmap_cli, two_drivers):
    words = ["--quick", "--workload", "gemm", "--size", "tiny", "--out", "table.csv"]
    with start_and_stop_after(8, "--workload", "atax", *words, env=two_drivers) as process:
        process.kill()
        process.communicate(timeout=60)
    journal = Path("table.csv.unfinished/journal.jsonl")
    kept = journal.read_text()
    done = clmap_cli("collect", *words, env=two_drivers)
    assert (done.returncode, "is kept: it also has atax" in done.stderr) == (0, True), done.stderr
    assert journal.read_text().startswith(kept)


def test_a_worker_that_is_killed_costs_no_row(two_drivers):
    words = ["--quick", "--workload", "atax", "--size", "tiny", "--out", "table.csv"]
    with start_and_stop_after(1, *words, env=two_drivers) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        (worker,) = (pid for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes())
        os.kill(int(worker), signal.SIGKILL)
        process.send_signal(signal.SIGCONT)
        assert "Left out" not in process.communicate(timeout=300)[1]
    assert [drivers_of(row) for row in read_tables([Path("table.csv")]).rows] == [{"intel", "pocl"}] * 2


def test_a_sweep_can_leave_no_lock_in_pyopencl_s_cache(clmap_cli, tmp_path):
    environment = {**drivers.environment(drivers.intel()), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    words = ["--quick", "--workload", "gemm", "--size", "tiny", "--out", "table.csv"]
    assert collected(clmap_cli("collect", *words, env=environment)).rows
    assert not list(tmp_path.glob("cache/pyopencl/*compiler-cache*"))
