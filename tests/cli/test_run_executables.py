"""`clmap run` and `clmap check` on programs that are not Python."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from clmap.layer import build
from tests import drivers
from tests.engine.rig import SOURCE, read_log

CLMAP = [sys.executable, "-m", "clmap"]

COUNTING = """#!/bin/sh
trap 'echo got' INT USR1
trap 'exit 9' TERM
echo $$
while :; do sleep 0.02; done
"""

# As on a busy machine, where the program may be signalled before its supervisor has run again.
WITH_SLOW_FORKS = """
import os, runpy, time
os.register_at_fork(after_in_parent=lambda: time.sleep(0.3))
runpy.run_module("clmap", run_name="__main__")
"""


@pytest.fixture(scope="session")
def saxpy(tmp_path_factory):
    program = tmp_path_factory.mktemp("c") / "saxpy"
    subprocess.run(
        [*build.compiler(), Path(__file__).parents[2] / "examples/saxpy.c", "-ldl", "-o", program], check=True
    )
    return program


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(text, name="script"):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    return f"./{name}"


def to_files(*words, **options):
    """With no pipe, which would make this wait for the mapper as well as for the command."""
    with open("out", "w") as out, open("err", "w") as err:
        status = subprocess.run(
            [*CLMAP, *map(str, words)], stdout=out, stderr=err, timeout=120, **options
        ).returncode
    return status, Path("out").read_text(), Path("err").read_text()


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def until(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


@pytest.mark.parametrize("name", ["/bin/true", "true"])
def test_no_launch_is_said_once_with_a_cause(name):
    status, out, err = to_files("run", "--summary", name)
    assert (status, out, len(err.splitlines())) == (0, "", 1)
    assert "no launch was seen" in err and "no OpenCL context" in err


@pytest.mark.parametrize(("ending", "status"), [("exit 3", 3), ("kill -SEGV $$", -signal.SIGSEGV)])
def test_it_ends_as_the_program_does_with_the_log_complete(saxpy, ending, status):
    drivers.pocl()
    program = script(f"#!/bin/sh\nsleep 0.3\n{saxpy} Portable\n{saxpy} Portable\n{ending}\n")
    found, out, err = to_files("run", "--platform", "odroid-xu3", "--log", "log", "--summary", program)
    assert (found, out.count("right")) == (status, 2)
    assert [record["launches"] for record in read_log(Path("log"), "summary")] == [21, 21]
    assert {record["chooser"] for record in read_log(Path("log"), "decision")} <= {"svm", "cost"}
    assert "42 launches" in err


def test_the_summary_s_wall_time_covers_the_whole_process():
    Path("app.py").write_text(
        "import time; time.sleep(1)\nimport pyopencl\npyopencl.create_some_context(False)"
    )
    to_files("run", "--log", "log", "app.py", env=drivers.environment(drivers.pocl()))
    assert read_log(Path("log"), "summary")[0]["wall_s"] > 1


@pytest.mark.parametrize("closing", [">&- 2>&-", "<&- 2>&-", "<&- >&-", "<&- >&- 2>&-"])
def test_it_runs_with_standard_streams_closed(closing):
    words = [sys.executable, "-m", "clmap", "run", script("#!/bin/sh\nexit 3")]
    assert subprocess.run(["sh", "-c", f'exec "$@" {closing}', "sh", *words], timeout=60).returncode == 3


def test_the_program_has_the_signals_locale_and_descriptors_that_it_was_given():
    program = script('#!/bin/sh\ngrep "^Sig[BI]" /proc/self/status\necho "$LC_CTYPE"\nls /proc/self/fd\n')
    plain = {
        "PATH": os.environ["PATH"],
        **{name: value for name, value in os.environ.items() if "CLMAP" in name},
    }
    expected = subprocess.run([program], env=plain, capture_output=True, text=True).stdout
    assert to_files("run", program, env=plain)[1] == expected


@pytest.fixture
def counting():
    command = [sys.executable, "-c", WITH_SLOW_FORKS, "run", script(COUNTING)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        yield process, int(process.stdout.readline())
        process.kill()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(counting, send):
    process, _ = counting
    send(process.pid, signal.SIGINT)
    assert process.stdout.readline() == "got\n"
    time.sleep(0.3)
    process.terminate()
    assert (process.stdout.read(), process.wait()) == ("", 9)


def test_a_witness_that_answers_late_loses_no_later_signal(counting):
    process, program = counting
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    (witness,) = set(map(int, children)) - {program}
    os.kill(witness, signal.SIGSTOP)
    os.kill(witness, signal.SIGUSR1)
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "got\n"
    os.kill(witness, signal.SIGCONT)
    process.terminate()
    assert process.wait(30) == 9


def test_so_do_those_that_cannot_be_caught(counting):
    process, program = counting
    process.send_signal(signal.SIGSTOP)
    until(lambda: state_of(program) == "T")
    process.send_signal(signal.SIGCONT)
    until(lambda: state_of(program) != "T")
    process.kill()
    until(lambda: state_of(program) == "Z")


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [("#!/bin/sh\n", 0o644, "not executable"), ("#!/no/such/shell\n", 0o755, "No such file")],
)
def test_a_program_that_cannot_be_started_gets_one_message(text, mode, cause):
    os.chmod(program := script(text), mode)
    status, _, err = to_files("run", program)
    assert (status, len(err.splitlines())) == (2, 1)
    assert cause in err


def test_collect_captures_a_program_in_c(saxpy):
    drivers.pocl()
    assert to_files("collect", "--platform", "odroid-xu3", "--out", "t.csv", "--", saxpy, "Portable")[0] == 0
    assert [
        line.split(",")[:5] for line in Path("t.csv").read_text().splitlines() if line.startswith("saxpy")
    ] == [
        ["saxpy", "saxpy", "65536", "saxpy", "20"],
        ["saxpy", "saxpy", "64", "sum", "1"],
    ]


CHECKED = f"""
import sys, numpy as np, pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(False))
program = cl.Program(context, '''{SOURCE} kernel void talks(global int *a) {{ printf(""); }}''').build()
for name in sys.argv[1:]:
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.arange(1024, dtype=np.int32))
    getattr(program, name)(queue, (1024,), None, buffer).wait()
print("mine")
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("results", "status"),
    [({"evens": "same", "talks": "unchecked"}, 7), ({"sneak": "same", "last_bits": "differs"}, 1), ({}, 2)],
)
def test_check_compares_every_kernel(results, status):
    drivers.intel()
    Path("app.py").write_text(CHECKED)
    found, out, err = to_files("check", "--json", "app.py", *results, env=drivers.environment(drivers.pocl()))
    kernels = json.loads(out)["kernels"]
    assert (found, {name: kernel["result"] for name, kernel in kernels.items()}) == (status, results)
    assert "mine" in err
    assert "talks" not in kernels or "printf" in kernels["talks"]["reason"]
