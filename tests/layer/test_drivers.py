"""Drivers that submit late or fail. below.c makes PoCL and Intel's act so, and says which ran each kernel."""

import os

import pytest

from tests.layer.rig import HOMES, INTEL, LONG, POCL, other


@pytest.fixture
def stress(workshop, tmp_path):
    """Checks the log against what the drivers really ran, and returns the run and the calls that failed."""

    def run(home, policy, threads, turns, **variables):
        report = tmp_path / "report"
        ran = workshop.run(
            "stress",
            *(home.name, 5, threads, turns),
            flags=["--policy", policy],
            below=True,
            BELOW_TARGET=other(home).name,
            BELOW_REPORT=report,
            **variables,
        )
        at_home, on_target, failures = map(int, report.read_text().split())
        assert (at_home, on_target) == (int(ran.output) - ran.moved, ran.moved)
        assert sum(launch["device"] == other(home).device for launch in ran.launches) == on_target
        return ran, failures

    return run


@HOMES
def test_moves_do_not_hang_where_nothing_starts_before_a_flush(stress, home):
    # One thread, since another's flush could stand in for one that the layer has left out.
    lend_bytes = 1024 if home == POCL else 0
    ran, _ = stress(home, "rotate", 1, 600, BELOW_LAZY=1, _CLMAP_LEND_BYTES=lend_bytes)
    assert ran.moved > 100


# A function, how often it fails, and the size from which buffers are lent.
FAULTS = [
    ("clBuildProgram", 1, 0),
    ("clCreateBuffer", 7, 0),
    ("clEnqueueMapBuffer", 5, 0),
    ("clEnqueueMapBuffer", 5, 1024),
    ("clEnqueueNDRangeKernel", 9, 1024),
]
if LONG:
    FAULTS += [(name, 1, 0) for name in ("clCreateContext", "clCreateCommandQueue", "clCreateKernel")]
    FAULTS += [(name, 1, 0) for name in ("clCreateImage", "clCreateSampler", "clCreateSubBuffer")]
    FAULTS += [("clCreateBuffer", 7, 1024), ("clEnqueueMapImage", 2, 0), ("clSetKernelArg", 31, 0)]
    FAULTS += [("clEnqueueMapBuffer", every, lend) for every in (1, 2, 3, 4, 6) for lend in (0, 1024)]


@pytest.mark.parametrize(("function", "every", "lend_bytes"), FAULTS)
def test_a_failure_on_the_target_leaves_the_launch_at_home_with_its_data(stress, function, every, lend_bytes):
    ran, failures = stress(
        POCL,
        f"fixed:all:{INTEL.device}",
        *(2, 100),
        BELOW_FAIL=function,
        BELOW_EVERY=every,
        _CLMAP_LEND_BYTES=lend_bytes,
    )
    assert failures > 0
    assert ran.moved > 0 or every == 1
    if "Map" not in function:
        assert any("OpenCL error" in launch["reason"] for launch in ran.launches if not launch["moved"])


@pytest.mark.parametrize("when", [{}, {"BELOW_LATE": 1}], ids=["at once", "late"])
def test_a_kernel_that_has_failed_on_the_target_after_it_began_never_goes_there_again(workshop, when):
    def run():
        flags, steps = ["--policy", f"fixed:all:{INTEL.device}", "--verify"], ["add", "add", "add", "read"]
        faults = {"BELOW_TARGET": INTEL.name, "BELOW_FAIL": "running", "BELOW_REPORT": os.devnull} | when
        return workshop.run("guest", f"open={POCL.name}", *steps, flags=flags, below=True, **faults)

    with pytest.raises(AssertionError, match=r"(?s)status 1.*-5"):
        run()
    ran = run()
    assert (ran.output.split(), ran.moved) == (["3"], 0)
    assert "after it had begun" in ran.launches[-1]["reason"]


@HOMES
def test_a_loop_of_moved_launches_barriers_and_reads_leaves_the_home_driver_alone(workshop, home):
    faults = {"BELOW_FAIL": "clEnqueueBarrierWithWaitList", "BELOW_EVERY": 10, "BELOW_REPORT": os.devnull}
    ran = workshop.run(
        "guest",
        f"open={home.name}",
        *["add", "barrier", "add", "read"] * 30,
        flags=["--policy", f"fixed:all:{other(home).device}"],
        below=True,
        BELOW_TARGET=home.name,
        **faults,
    )
    assert (ran.output.split(), ran.moved) == ([str(2 * turn) for turn in range(1, 31)], 60)
