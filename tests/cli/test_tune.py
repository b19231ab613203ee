"""`clmap tune`, on whole processes."""

import json
import os
import select
import signal
import subprocess
import sys

import pytest

from clmap.layer import start_record
from clmap.layer.start_record import StartRecord
from tests import drivers
from tests.engine.rig import device_id, read_log

# PoCL 3.1 calls sin, exp and pow once per work-item, where Intel's driver uses vectors.
WAVES = """
import numpy as np, pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
waves = cl.Program(context, '''kernel void waves(global const float *in, global %s *out) {
    float x = in[get_global_id(0)];
    for (int k = 0; k < 16; k++) x = sin(x) + pow(exp(-x * x), 0.3f);
    out[get_global_id(0)] = 1000 * x;
}''').build().waves
host = np.ones(%d, np.float32)
a, b = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=host) for _ in range(2))
for _ in range(12):
    waves(queue, host.shape, None, a, b).wait()
print("the program's own line")
"""


@pytest.fixture
def app(tmp_path):
    (path := tmp_path / "app.py").write_text(WAVES % ("float", 256))
    return path


@pytest.fixture
def clmap(clmap_cli):
    return lambda *words: clmap_cli(*words, env=drivers.environment(drivers.pocl()))


def shell_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_next_run_starts_from_the_plan(clmap, app, tmp_path):
    intel = device_id(drivers.intel())
    app.write_text(WAVES % ("float", 24576))
    result = clmap("tune", "--json", "--budget", "2m", app)
    found = json.loads(result.stdout)
    assert found["settled"] and found["plan"] == [{"kernel": "waves", "config": f"all:{intel}"}]
    assert found["mapped"]["source"] == found["baseline"]["source"] == "measured"
    assert result.stderr.count("the program's own line") == found["tuning_runs"] + 2 * found["mapped"]["runs"]
    clmap("run", "--log", tmp_path / "log.jsonl", app)
    assert [launch["device"] for launch in read_log(tmp_path / "log.jsonl")] == [intel] * 12


def test_a_tiny_budget_still_gives_a_plan_and_a_comparison(clmap, app):
    result = clmap("tune", "--budget", "1ms", "--platform", "odroid-xu3", "--goal", "energy", app)
    lines = result.stdout.splitlines()
    assert lines[:3] == ["the program's own line"] * 3 and lines[3].endswith("after 1 run.")
    assert lines[4].startswith("Plan: ") and lines[4].endswith(" for waves.")
    assert "See `--budget`" in lines[-2] and lines[-1] == "Time and energy are simulated."


def test_a_kernel_that_needs_approximate_is_named_once(clmap, app):
    drivers.intel()
    app.write_text(WAVES % ("int", 4096))
    verdict = clmap("run", "--summary", app).stderr.split("\n\n")[0]
    assert verdict.count("waves") == verdict.count("approximate") == 1, verdict


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["true"], 2, "nothing to tune"),
        (["sh", "-c", "exit 7"], 7, "run failed"),
        (["--budget", "soon", "true"], 2, "the budget is 'soon'"),
        (["--policy", "svm", "true"], 2, "the policy svm"),
        (["--dry-run", "true"], 2, "dry_run"),
    ],
)
def test_what_cannot_be_tuned_gets_one_message(clmap, words, status, cause):
    result = clmap("tune", "--json", *words)
    assert (result.returncode, result.stdout, result.stderr.count("clmap: ")) == (status, "", 1), (
        result.stderr
    )
    assert cause in result.stderr


def test_ctrl_c_ends_the_program_and_wakes_the_next_run(tmp_path, state_dir):
    (record := state_dir / "starts" / "0123456789abcdef").parent.mkdir()
    record.write_text(StartRecord("asleep", 9, 1.0, ()).text() + "...")
    words = [sys.executable, "-m", "clmap", "tune", shell_script(tmp_path / "app", "echo $$; exec sleep 100")]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0) as process:
        program = os.pidfd_open(int(process.stdout.readline()))
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60)[1] == b"clmap: interrupted.\n"
    has_ended = select.select([program], [], [], 10)[0]
    os.close(program)
    assert process.returncode == 130 and has_ended
    assert start_record.read(record) == StartRecord("wait", 0, 1.0, [], {}, 3)


def test_each_mapped_run_has_a_mapper_from_its_start_and_that_one_ends(clmap, tmp_path):
    """`compare` repeats a program in the same way. Each listens on a name that has the command's pid."""
    listening = "grep '@.*clmap-'$PPID- /proc/net/unix | sed 's/.*@//' | sort -u"
    script = f"""[ -n "$CLMAP_DISABLE" ] && exit
        for _ in $(seq 100); do [ $({listening} | wc -l) -le 1 ] && break; sleep 0.1; done
        echo "$_CLMAP_MAPPER" $({listening})"""
    result = clmap("compare", "--runs", 3, shell_script(tmp_path / "app", script))
    runs = [line.split() for line in result.stdout.splitlines()[:3]]
    assert all(len(names) == 2 and names[0] in names[1] for names in runs), runs
    assert len({names[0] for names in runs}) == 3
