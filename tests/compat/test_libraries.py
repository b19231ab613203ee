"""Programs built on other libraries give the same results under `rotate` as without clmap."""

import subprocess
import sys
from ctypes.util import find_library

import numpy as np
import pytest

from tests import drivers
from tests.compat import installed
from tests.compat.launches import count_launches
from tests.compat.runs import PROGRAMS, assert_same


def home(driver):
    return pytest.mark.parametrize("compare", [driver], indirect=True)


@pytest.fixture
def compare(request, tmp_path, clmap_cli):
    """Runs a program both ways, from the given home, and gives what the log says of its launches."""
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


@home("pocl")
def test_loopy(compare):
    installed.python_with("loopy")
    assert compare("with_loopy.py").moved.keys() == {"diffuse", "product", "count"}


@home("intel")
def test_reikna(compare):
    installed.python_with("reikna")
    # Not the transpose: reikna sizes it for the home device, and Intel's groups are too large for PoCL.
    assert compare("with_reikna.py").moved.keys() >= {"kernel_fft", "kernel_reduce"}


@home("pocl")
def test_silx(compare):
    installed.python_with("silx")
    assert compare("with_silx.py").moved.keys() >= {"scan_lev1", "scan_final_update", "convol_1D_Y"}


@home("intel")
def test_pyclesperanto(compare):
    installed.python_with("pyclesperanto_prototype")
    assert compare("with_pyclesperanto.py").moved.total() >= 3


@home("pocl")
def test_a_c_library_that_is_given_pyopencls_handles(compare):
    installed.require(find_library("clblast"), "CLBlast")
    launches = compare("with_clblast.py")
    # Four turns of three kernels of pyopencl's and one of CLBlast's.
    assert (launches.total, launches.moved.total()) == (16, 8)
    assert any(kernel.startswith("Xaxpy") for kernel in launches.moved)
