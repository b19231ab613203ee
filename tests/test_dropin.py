"""`import clmap` in a new process."""

import subprocess
import sys
import textwrap

import pytest

from tests import drivers
from tests.engine.rig import read_log

LAUNCH = """
def launch(_=None):
    context = cl.create_some_context(False)
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
    program = cl.Program(context, "kernel void k(global int *a) { a[0] = 1; }").build()
    program.k(queue, (1,), None, buffer).wait()
"""


def python(*parts, **variables):
    code = "\n".join(map(textwrap.dedent, parts))
    environment = drivers.environment(drivers.pocl(), **variables)
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )


def passes(*parts, **variables):
    done = python(*parts, **variables)
    assert done.returncode == 0, done.stderr
    return done


def test_it_has_all_of_pyopencl():
    passes("""
        from pyopencl import enqueue_map_buffer as imported_before
        import clmap, clmap.array, clmap.characterize.performance, pyopencl.array
        from clmap import clmath, tools
        from clmap.elementwise import ElementwiseKernel
        from clmap import *
        assert clmap.array is pyopencl.array and tools is pyopencl.tools and Buffer is pyopencl.Buffer
        assert pyopencl.array.__spec__.name == "pyopencl.array"
        assert imported_before is clmap.enqueue_map_buffer is pyopencl._cl.enqueue_map_buffer
        public = [name for name in dir(pyopencl) if not name.startswith("_")]
        assert all(getattr(clmap, name) is getattr(pyopencl, name) for name in public)
    """)


@pytest.mark.parametrize("by_code", [False, True])
def test_relative_paths_stay_where_they_were_given(tmp_path, monkeypatch, by_code):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "meter.sh").write_text("touch started; while echo 4.5; do sleep 0.01; done")
    settings = {"meter": "cmd:sh meter.sh", "log": "run.jsonl"}
    code = """
        os.chdir("elsewhere")
        launch()
        for _ in range(6000):
            if not os.path.exists("../started"):
                time.sleep(0.01)
    """
    variables = {} if by_code else {f"CLMAP_{name.upper()}": text for name, text in settings.items()}
    configure = f"cl.configure(**{settings})" * by_code
    passes("import os, time, clmap as cl", configure, LAUNCH, code, CLMAP_GOAL="energy", **variables)
    assert (tmp_path / "started").exists() and (tmp_path / "run.jsonl").exists()


def test_a_warm_run_imports_nothing_heavy():
    check = """
        import sys
        heavy = {"sklearn", "joblib", "scipy", "matplotlib", "rich", "jax", "click", "llvmlite"}
        print(cl.decisions()[0]["source"], *heavy & set(sys.modules))
    """
    outputs = [
        passes("import clmap as cl", LAUNCH, "launch()", check, CLMAP_PLATFORM="odroid-xu3") for _ in "12"
    ]
    assert outputs[1].stdout == "simulated\n"


def test_disabled_it_is_plain_pyopencl(tmp_path):
    code = """
        cl.configure(goal="energy")
        with cl.goal("edp"), cl.batch():
            launch()
        assert cl.decisions() == [] and "clmap_layer" not in open("/proc/self/maps").read()
    """
    passes("import clmap as cl", LAUNCH, code, CLMAP_DISABLE=1, CLMAP_LOG=tmp_path / "log")
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize("variable", ["CLMAP_GOAL", "CLMAP_MODEL", "CLMAP_PLATFORM", "CLMAP_POLICY"])
def test_a_wrong_variable_stops_the_import(variable):
    done = python("import clmap; print('started')", **{variable: "nonsense"})
    assert (done.returncode, done.stdout) == (1, "")
    assert "nonsense" in done.stderr.splitlines()[-1]


def test_configure_checks_the_host_and_still_lets_workers_be_forked(tmp_path):
    code = """
        import multiprocessing
        try:
            cl.configure(policy="fixed:all:nonsense")
        except cl.InputError as error:
            print(error)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(launch, range(6))
    """
    done = passes(
        "import clmap as cl", LAUNCH, "cl.configure(policy='home')", code, CLMAP_LOG=tmp_path / "log"
    )
    assert "unknown device 'nonsense'" in done.stdout
    assert len(read_log(tmp_path / "log")) == 6


def test_an_import_that_comes_too_late_says_so():
    done = passes("import pyopencl; pyopencl.get_platforms()\nimport clmap as cl", LAUNCH, "launch()")
    assert done.stderr.count("Import clmap first") == 1


def test_a_variable_that_does_not_fit_the_machine_is_refused_at_the_first_launch():
    done = python(
        "import clmap as cl", LAUNCH, "print('started')\nlaunch()", CLMAP_POLICY="fixed:all:nonsense"
    )
    assert (done.returncode, done.stdout) == (1, "started\n")
    assert "InputError" in done.stderr.splitlines()[-1]


def test_the_program_s_own_modules_do_not_get_in_the_way(tmp_path):
    for name in ("signal", "socket", "llvmlite"):
        (tmp_path / f"{name}.py").write_text("")
    (tmp_path / "app.py").write_text(f"import pyopencl as cl\n{LAUNCH}\nlaunch()")
    command = [
        sys.executable,
        "-m",
        "clmap",
        "run",
        "--policy",
        "rotate",
        "--log",
        tmp_path / "log",
        tmp_path / "app.py",
    ]
    subprocess.run(command, env=drivers.environment(drivers.pocl()), check=True, timeout=120)
    assert read_log(tmp_path / "log", "kernel")[0]["features"]
