"""Every built-in kernel against its NumPy reference."""

import dataclasses

import pytest

from clmap.workloads import registry
from clmap.workloads.runner import WorkloadRun, WrongResult, run_workload

every_workload = pytest.mark.parametrize("name", registry.names())


@every_workload
@pytest.mark.parametrize(
    ("driver", "size"), [("pocl", "tiny"), ("intel", "small"), ("pocl", "medium"), ("intel", "large")]
)
def test_results_match_numpy(name, driver, size, request):
    outputs = run_workload(request.getfixturevalue(driver), name, size)
    assert all(output.any() for output in outputs.values())


@every_workload
def test_no_kernel_races_or_leaves_its_buffers(name, oclgrind, capfd):
    run_workload(oclgrind, name, "tiny")
    assert capfd.readouterr().err == ""


@every_workload
def test_the_check_notices_any_kernel_left_out(name, pocl):
    run = WorkloadRun(pocl, registry.get(name), "tiny")
    for left_out in {launch.kernel for launch in run.plan.launches}:
        for step in run.steps():
            if step.launch.kernel != left_out:
                step.enqueue()
        with pytest.raises(WrongResult):
            run.check()


def _with_fault(name, right, wrong):
    workload = dataclasses.replace(registry.get(name))
    assert right in workload.source
    vars(workload)["source"] = workload.source.replace(right, wrong)
    return workload


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("gemm", "k < n", "k < n - 1"),
        ("2dconv", "0.05f", "0.0505f"),
        ("syr2k", "b[j * n + k]", "b[k * n + j]"),
        ("fdtd-2d", "0.7 *", "0.701 *"),
        ("cfd", "- damping", "+ damping"),
        ("hotspot", "min(j + 1, n - 1)", "j"),
        ("quadrature", "1.0 / (1.0 +", "1.0f / (float)(1.0 +"),
        ("blur", "32768", "0"),
    ],
)
def test_the_check_notices_a_small_fault(name, right, wrong, oclgrind):
    run = WorkloadRun(oclgrind, _with_fault(name, right, wrong), "tiny")
    with pytest.raises(WrongResult):
        run.check(run.execute())


@pytest.mark.parametrize(
    ("name", "right", "wrong", "report"),
    [
        ("hotspot", "barrier(CLK_LOCAL_MEM_FENCE);", "", "data race"),
        ("atax", "if (i < n)", "if (i <= n)", "Invalid read"),
    ],
)
def test_oclgrind_would_report_a_fault(name, right, wrong, report, oclgrind, capfd):
    WorkloadRun(oclgrind, _with_fault(name, right, wrong), "tiny").execute()
    assert report in capfd.readouterr().err
