import subprocess
import sys

import numpy as np
import pytest

from clmap.workloads import registry
from clmap.workloads.runner import WorkloadRun, WrongResult, run_workload
from tests import drivers
from tests.conftest import ROOT


def test_the_hook_gets_each_launch_in_order(pocl):
    seen = []

    def hook(step):
        seen.append((step.index, step.launch.kernel))
        step.enqueue().wait()

    run_workload(pocl, "covar", "tiny", hook)
    assert seen == [(0, "covar_mean"), (1, "covar_centre"), (2, "covar_products")]


@pytest.mark.parametrize("name", ["gemm", "histogram", "cg"])
def test_a_launch_can_be_repeated_only_with_its_buffers_restored(name, pocl):
    def repeat_restored(step):
        restore = step.save()
        for _ in range(3):
            restore()
            step.enqueue()

    run_workload(pocl, name, "tiny", repeat_restored)
    with pytest.raises(WrongResult):
        run_workload(pocl, name, "tiny", lambda step: (step.enqueue(), step.enqueue()))


def test_images_are_saved_and_put_back(pocl):
    run = WorkloadRun(pocl, registry.get("rotate"), "tiny")
    step = next(run.steps())
    restore = step.save()
    step.enqueue()
    run.check()
    restore()
    assert not run.read("turned").any()


def test_buffers_said_to_be_unchanged_are_not_put_back(pocl):
    run = WorkloadRun(pocl, registry.get("mvt"), "tiny")
    step = next(run.steps())
    restore = step.save(unchanged=[1])
    step.enqueue()
    restore()
    expected = run.inputs["x1"] + run.inputs["a"] @ run.inputs["y1"]
    np.testing.assert_allclose(run.read("x1"), expected, atol=1e-4)


def test_each_run_starts_afresh(pocl):
    run = WorkloadRun(pocl, registry.get("atax"), "tiny")
    np.testing.assert_array_equal(run.execute()["y"], run.execute()["y"])


def test_inputs_follow_the_seed():
    plan = registry.get("gemm").plan("tiny")
    np.testing.assert_array_equal(plan.make_inputs(1)["a"], plan.make_inputs(1)["a"])
    assert not np.array_equal(plan.make_inputs(1)["a"], plan.make_inputs(2)["a"])


@pytest.mark.parametrize("value", [np.nan, np.inf, 99.0])
def test_one_wrong_float_is_named(value, pocl):
    run = WorkloadRun(pocl, registry.get("gemm"), "tiny")
    outputs = run.execute()
    outputs["c"][3, 5] = value
    with pytest.raises(WrongResult, match=rf"gemm \(tiny\) on .*: c\[3, 5\] is {value}, .*\(1 of 196 values"):
        run.check(outputs)


def test_integers_must_be_exact(pocl):
    run = WorkloadRun(pocl, registry.get("sort"), "tiny")
    outputs = run.execute()
    outputs["keys"][-1] -= 1
    with pytest.raises(WrongResult, match=r"keys\[63\]"):
        run.check(outputs)


def _program(*words, environment=None):
    command = [sys.executable, "-m", "clmap.workloads", *words]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ROOT, timeout=300)


@pytest.mark.parametrize("driver", [drivers.pocl, drivers.intel])
def test_a_workload_runs_as_a_program(driver):
    device = driver()
    child = _program("ATAX", "tiny", "--repeat", "3", environment=drivers.environment(device))
    assert child.returncode == 0, child.stderr
    assert "CompilerWarning" not in child.stderr
    assert child.stdout.startswith(f"atax (tiny), home device {device.name.strip()}: 6 launches in")
    assert child.stdout.endswith("Results match NumPy.\n")


def test_the_program_lists_the_workloads():
    lines = _program().stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(registry.names())


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["gemn"], {}, "Did you mean 'gemm'?"),
        (["gemm", "hug"], {}, "Did you mean 'huge'?"),
        (["gemm", "--repeat", "0"], {}, "at least 1"),
        (["gemm"], {"PYOPENCL_CTX": "no such driver"}, "no OpenCL device could be opened"),
    ],
)
def test_the_program_refuses_bad_input_in_one_message(words, variables, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    child = _program(*words)
    assert (child.returncode, child.stdout) == (2, "")
    assert message in child.stderr
    assert "Traceback" not in child.stderr
