"""Programs built on other libraries give the same results under `rotate` as without clmap."""

import subprocess
import sys
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests import drivers
from tests.compat.launches import count_launches

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(params=["pocl", "intel"])
def compare(request, tmp_path, clmap_cli):
    """Runs a program both ways, with either driver as home, and gives what the log says of its launches."""
    devices = {"pocl": drivers.pocl(), "intel": drivers.intel()}
    options = {"env": drivers.environment(devices[request.param]), "cwd": tmp_path}

    def run(name):
        program = PROGRAMS / name
        command = [sys.executable, program, "plain.npz"]
        plain = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert plain.returncode == 0, plain.stderr
        rotated = clmap_cli(
            "run", "--policy", "rotate", "--log", "log.jsonl", program, "rotated.npz", **options
        )
        assert rotated.returncode == 0, rotated.stderr
        assert "ClmapWarning" not in rotated.stderr
        assert_same(dict(np.load(tmp_path / "rotated.npz")), dict(np.load(tmp_path / "plain.npz")))
        launches = count_launches(tmp_path / "log.jsonl")
        print(f"moved: {dict(launches.moved)}\nstayed: {dict(launches.stayed)}")
        assert not launches.faults
        return launches

    return run


def assert_same(found, expected):
    """Integers exactly, and floats to a few of their last bits, in which drivers may differ."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape), name
        slack = 8 * np.finfo(values.dtype).eps * abs(values).max() if values.dtype.kind in "fc" else 0
        np.testing.assert_allclose(found[name], values, rtol=0, atol=slack, equal_nan=False, err_msg=name)


def needs(module):
    # Not imported here: some of these load every driver, and take seconds.
    reason = f"{module} is not installed; scripts/test installs it where it has wheels"
    return pytest.mark.skipif(find_spec(module) is None, reason=reason)


@needs("loopy")
def test_loopy(compare):
    assert compare("with_loopy.py").moved.keys() == {"diffuse", "product", "count"}


@needs("reikna")
def test_reikna(compare):
    # Not the transpose: reikna sizes it for the home device, and Intel's groups are too large for PoCL.
    assert compare("with_reikna.py").moved.keys() >= {"kernel_fft", "kernel_reduce"}


@needs("silx")
def test_silx(compare):
    assert compare("with_silx.py").moved.keys() >= {"scan_lev1", "scan_final_update", "convol_1D_Y"}


@needs("pyclesperanto_prototype")
def test_pyclesperanto(compare):
    assert compare("with_pyclesperanto.py").moved.total() >= 3


@pytest.mark.skipif(
    find_library("clblast") is None, reason="CLBlast is not installed (libclblast1 on Debian)"
)
def test_a_library_that_takes_raw_handles(compare):
    launches = compare("with_clblast.py")
    assert launches.moved.total() >= 2
    assert any("int_ptr" in reason for reason in launches.stayed)
