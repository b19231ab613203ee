"""Unmodified programs with rusticl as home, and as target. `scripts/check-drivers` provides it."""

import os

import pytest

from tests import drivers
from tests.compat import runs
from tests.compat.timing import logged_share


@pytest.fixture
def runner(new_runner):
    drivers.rusticl()
    return lambda **variables: new_runner(OCL_ICD_VENDORS=os.environ["OCL_ICD_VENDORS"], **variables)


def assert_moves(runner, command):
    output, launches = runner.mapped(command, "--policy", "rotate")
    expected = runner.plain(command)
    output.assert_same_as(expected.output)
    assert launches.total == expected.launches > 0
    assert launches.moved.total() >= 0.4 * launches.total


@pytest.mark.parametrize("home", ["rusticl", "Portable"])
def test_ffmpeg(home, runner):
    assert_moves(runner(), runs.ffmpeg(home))


@pytest.mark.parametrize("home", ["rusticl:GPU:", "Portable:CPU:"])
def test_opencv(home, runner):
    assert_moves(runner(OPENCV_OPENCL_DEVICE=home), runs.opencv())


@pytest.mark.parametrize("program", [runs.tinygrad, runs.clblast])
def test_programs_that_take_the_first_gpu(program, runner):
    assert_moves(runner(), program())


@pytest.mark.parametrize("modes", ["", "ahead", "profile", "profile ahead"])
def test_rusticl_is_timed_though_it_ends_a_batch_of_commands_together(modes, tmp_path):
    drivers.rusticl()
    share, notes = logged_share(tmp_path, "rusticl", "home", 10, *modes.split())
    assert (share.is_within_a_tenth, notes) == (True, []), share
