"""`clmap run` against `python` itself, and what it maps."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import zipapp

import pytest

from clmap.core.settings import Settings
from tests import drivers
from tests.hardware import trees

CLMAP_RUN = [sys.executable, "-m", "clmap", "run"]
SIMULATED = ["--platform", "odroid-xu3"]

LAUNCH = """
def launch(name):
    import numpy as np
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    source = "kernel void %s(global int *a) { a[get_global_id(0)] = get_global_id(0); }" % name
    buffer, found = cl.Buffer(context, cl.mem_flags.READ_WRITE, 64), np.empty(16, np.int32)
    cl.Kernel(cl.Program(context, source).build(), name)(queue, (16,), None, buffer)
    cl.enqueue_copy(queue, found, buffer)
    assert list(found) == list(range(16))
"""

DESCRIBE = """
import os, pickle, sys

class Point:
    pass

print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()))
print(type(pickle.loads(pickle.dumps(Point()))) is Point, sys._getframe().f_back is None, sys.stdin.read())
print(sorted({"clmap", "click", "numpy", "pyopencl"} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "launching.py").write_text(LAUNCH)


def write(path, source):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as stream:
        stream.write(textwrap.dedent(source))


def outcome(command, **options):
    done = subprocess.run(command, input="typed", capture_output=True, text=True, timeout=300, **options)
    return done.returncode, done.stdout, done.stderr


def without_launches(command, **options):
    """The outcome, less the line that says that there were none."""
    status, out, err = outcome(command, **options)
    own, said, _ = err.rpartition("clmap: no launch was seen")
    assert said
    return status, out, own


def mapped(*words, **variables):
    status, out, err = outcome([*CLMAP_RUN, *words], env=drivers.environment(drivers.pocl(), **variables))
    assert status == 0, err
    return out, err


def launches(path="run.jsonl"):
    with open(path) as stream:
        return [record for record in map(json.loads, stream) if record["type"] == "launch"]


@pytest.mark.parametrize("program", [["tools/app.py"], ["-m", "tools.app"], ["tools"], ["tools.pyz"]])
def test_the_program_sees_what_python_gives_it(program):
    write("tools/app.py", DESCRIBE)
    write("tools/__main__.py", DESCRIBE)
    zipapp.create_archive("tools")
    words = [*program, "--goal", "nonsense", "--", "-h", "a b", ""]
    expected = outcome([sys.executable, *words])
    assert "typed" in expected[1]
    assert without_launches([*CLMAP_RUN, *words]) == expected


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('in words')", 1),
        ("open('missing')", 1),
        ("import click; raise click.UsageError('its own')", 1),
        ("from clmap.core.errors import InputError; raise InputError('its own')", 1),
        ("def broken(:", 1),
        ("import os, signal, time; os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", -signal.SIGINT),
    ],
)
def test_it_ends_as_under_python(source, status):
    write("app.py", source)
    expected = outcome([sys.executable, "app.py"])
    assert expected[0] == status
    assert without_launches([*CLMAP_RUN, *SIMULATED, "app.py"]) == expected


def test_it_keeps_the_pid_the_interpreters_flags_and_an_ignored_hangup():
    write("app.py", "import os, signal; print(os.getpid(), __debug__, signal.getsignal(signal.SIGHUP).name)")
    command = ["nohup", sys.executable, "-O", "-m", "clmap", "run", "app.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.read().split() == [str(process.pid), "False", "SIG_IGN"]


def test_variables_that_the_program_sets_reach_the_driver():
    write(
        "app.py",
        """
        import os
        os.environ["POCL_MAX_WORK_GROUP_SIZE"] = "128"
        import pyopencl as cl
        print(cl.create_some_context(interactive=False).devices[0].max_work_group_size)
        """,
    )
    assert mapped("app.py")[0] == "128\n"


def test_children_of_every_kind_join_one_fresh_log():
    write("run.jsonl", '{"type": "launch", "kernel": "stale"}\n')
    write("elsewhere/keep", "")
    write(
        "app.py",
        """
        import multiprocessing, subprocess, sys
        from launching import launch

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=launch, args=(f"by_{method}",))
                child.start()
                child.join()
            code = "import sys; sys.path.append('..'); import launching; launching.launch('by_exec')"
            subprocess.run([sys.executable, "-c", code], cwd="elsewhere", check=True)
            launch("by_parent")
        """,
    )
    mapped(*SIMULATED, "--goal", "EDP", "app.py", CLMAP_LOG="run.jsonl")
    assert [(x["kernel"], x["goal"], x["source"]) for x in launches()] == [
        (name, "edp", "simulated") for name in ("by_fork", "by_spawn", "by_exec", "by_parent")
    ]


def test_a_child_without_opencl_loads_only_what_is_patched_and_keeps_its_sitecustomize():
    write("mine/sitecustomize.py", "MARK = 'mine'")
    child = "import sys, sitecustomize as s, _posixsubprocess; print(s.MARK, sys.path, sorted(sys.modules))"
    write("app.py", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    environment = {**os.environ, "PYTHONPATH": "mine"}
    expected = outcome([sys.executable, "app.py"], env=environment)
    assert expected[1].startswith("mine")
    trees.two_clusters(trees.root())
    assert without_launches([*CLMAP_RUN, "app.py"], env=environment) == expected


def test_code_beats_flags_and_flags_beat_variables():
    write(
        "app.py",
        """
        import clmap
        from launching import launch
        launch("first")
        clmap.configure(goal="runtime")
        launch("second")
        """,
    )
    mapped(*SIMULATED, "--goal", "energy", "app.py", CLMAP_GOAL="nonsense", CLMAP_LOG="run.jsonl")
    assert [record["goal"] for record in launches()] == ["energy", "runtime"]


def test_every_setting_has_a_flag_that_reaches_the_program():
    help_text = outcome([*CLMAP_RUN, "--help"])[1]
    assert [name for name in Settings._fields if f"--{name.replace('_', '-')} " not in help_text] == []
    write(
        "app.py",
        """
        from clmap.core.settings import Settings
        s = Settings.load({})
        print(s.max_slowdown, s.exact, s.verify, s.dry_run, [f"{k}={c}" for k, c in s.pin], s.exclude)
        """,
    )
    flags = "--max-slowdown 1.5 --exact --verify --dry-run --exclude x* --exclude y"
    pins = "--pin a=big@2000:cpu --pin b=LITTLE@200:cpu"
    out, _ = mapped(*SIMULATED, "--goal", "energy", *flags.split(), *pins.split(), "app.py")
    assert out == "1.5 True True True ['a=big@2000:cpu', 'b=little@200:cpu'] ('x*', 'y')\n"


def test_the_summary_comes_last_on_stderr_and_leaves_no_file(tmp_path):
    write(
        "app.py",
        """
        import atexit, threading
        import pyopencl
        from launching import launch

        def late():
            threading.main_thread().join()
            launch("in_thread")

        atexit.register(launch, "at_exit")
        launch("in_main")
        threading.Thread(target=late).start()
        print("mine")
        """,
    )
    os.mkdir("temporary")
    out, err = mapped(*SIMULATED, "--summary", "app.py", TMPDIR=tmp_path / "temporary")
    assert out == "mine\n"
    assert [word for word in ("in_main", "in_thread", "at_exit", "simulated") if word not in err] == []
    assert not list((tmp_path / "temporary").glob("clmap*"))


def test_the_summary_of_a_failing_program_keeps_its_status():
    write("app.py", "raise SystemExit(5)")
    status, out, err = outcome([*CLMAP_RUN, "--summary", "app.py"])
    assert (status, out) == (5, "")
    assert "no launch" in err


def test_a_log_that_cannot_be_written_gets_one_warning():
    write("app.py", "import launching; launching.launch('k')")
    assert mapped("--policy", "home", "--log", "app.py/run.jsonl", "app.py")[1].count("app.py/run.jsonl") == 1


def test_disabled_means_plain_pyopencl():
    write("app.py", "import sys, launching; launching.launch('plain'); print('clmap' in sys.modules)")
    assert mapped("--log", "run.jsonl", "--summary", "app.py", CLMAP_DISABLE=1) == ("False\n", "")
    assert not os.path.exists("run.jsonl")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--goal", "enrgy", "app.py"], "Did you mean 'energy'?"),
        ([*SIMULATED, "--policy", "fixed:big@2100:cpu", "app.py"], "no 2100 MHz step"),
        ([*SIMULATED, "--model", "launching.py", "app.py"], "launching.py"),
        (["--log", "./app.py", "app.py"], "also an input"),
        (["--log", "old.jsonl", "ap.py"], "ap.py: no such file"),
        (["--log", "old.jsonl", "--platform", "odroid", "app.py"], "odroid-xu3"),
    ],
)
def test_bad_input_gets_one_message_before_the_program_starts(words, cause, tmp_path):
    write("app.py", "print('started')")
    write("old.jsonl", "kept")
    status, out, err = outcome([*CLMAP_RUN, *words])
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert [(tmp_path / name).read_text() for name in ("app.py", "old.jsonl")] == ["print('started')", "kept"]


def test_a_program_is_known_by_its_own_command_line_after_its_settings_were_checked(tmp_path):
    """Its history is filed under that, and `clmap run` asks for the check before it becomes the program."""
    write("app.py", "import launching; launching.launch('k')")
    assert outcome([*CLMAP_RUN, *SIMULATED, "--log", "log", "app.py", "7"])[0] == 0
    records = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [record["argv"][-3:] for record in records if "argv" in record] == [["--", "app.py", "7"]]
