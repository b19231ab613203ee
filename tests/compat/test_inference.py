"""Inference libraries, end to end, from a library that answers as libmali does to PoCL."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.compat import installed, runs

OPENCV = {"OPENCV_OPENCL_DEVICE": ":GPU:", "OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1"}


@pytest.mark.parametrize(
    ("module", "program", "variables"),
    [("cv2", "with_opencv_dnn.py", OPENCV), ("tinygrad", "with_tinygrad_images.py", {})],
    ids=["opencv", "tinygrad"],
)
def test_rotate_moves_a_networks_layers_and_keeps_its_results(module, program, variables, with_libmali):
    command = [installed.python_with(module), runs.PROGRAMS / program, runs.RESULTS]
    runner = with_libmali("link", **variables)
    # The plain run comes second, so that clmap sees the sources of the binaries that the library keeps.
    output, launches = runner.mapped(command, "--policy", "rotate")
    output.assert_same_as(runner.run(command)[0])
    assert launches.total >= 24
    assert launches.moved.total() >= 0.4 * launches.total


def test_arm_compute_library(with_libmali, tmp_path):
    if not any(Path("/usr/lib").glob("*/libarm_compute.so")):
        pytest.skip("Arm Compute Library is not installed; scripts/with-rusticl provides it where it can")
    with_acl, runner = tmp_path / "with_acl", with_libmali("link")
    words = [installed.command("g++"), "-std=c++17", runs.PROGRAMS / "with_acl.cpp", "-larm_compute"]
    subprocess.run([*words, "-o", with_acl], check=True)
    output, launches = runner.mapped([with_acl], "--policy", "rotate")
    scores = [np.array(run.text.split(), np.float32) for run in (output, runner.run([with_acl])[0])]
    assert len(set(scores[1])) == 4 * 16
    runs.assert_same(*({"scores": values} for values in scores))
    assert launches.total >= 16
    assert launches.moved.total() >= 0.4 * launches.total
