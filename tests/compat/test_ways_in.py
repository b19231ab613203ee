"""Machines whose libOpenCL is a vendor's library, with no loader, and what `doctor` says of the ways in."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clmap.layer import loading
from clmap.layer.build import compiler
from tests import drivers
from tests.compat import installed, runs


@pytest.fixture
def no_loader(new_runner, tmp_path):
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        (tmp_path / name).symlink_to(installed.INTEL_LIBRARY)
    # The second folder has the libraries that the driver needs.
    folders = f"{tmp_path}:{installed.INTEL_LIBRARY.parent}"
    return new_runner(LD_LIBRARY_PATH=folders, OPENCV_OPENCL_DEVICE="Intel:CPU:")


@pytest.fixture
def on_intel(new_runner):
    """Through the loader, where launches can be counted."""
    return new_runner(OPENCV_OPENCL_DEVICE="Intel:CPU:").plain


def assert_all_seen(run, expected):
    output, launches = run
    output.assert_same_as(expected.output)
    # With the loader, half of them would have gone to PoCL.
    assert launches.stayed == {"there is no other device": expected.launches}


def test_a_program_that_is_linked_against_the_library(no_loader, on_intel):
    command = runs.ffmpeg("Intel")
    assert_all_seen(no_loader.mapped(command, "--policy", "rotate"), on_intel(command))


def test_a_program_that_opens_it_under_clmap_run_or_after_importing_clmap(no_loader, on_intel):
    python, *program = runs.opencv()
    expected = on_intel([python, *program])
    assert_all_seen(no_loader.mapped([python, *program], "--policy", "rotate"), expected)
    script = "import clmap, runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0])"
    imported = no_loader.logged(
        [python, "-c", script, *program], CLMAP_POLICY="rotate", CLMAP_LOG="log.jsonl"
    )
    assert_all_seen(imported, expected)


@pytest.mark.parametrize("layout", ["new", "compat"])
@pytest.mark.parametrize("folders", [("mali", "loader"), ("loader", "mali")])
def test_of_two_libraries_the_linkers_first_counts(folders, layout, tmp_path, monkeypatch):
    ldconfig = installed.require(shutil.which("ldconfig", path="/sbin:/usr/sbin"), "ldconfig")
    for name, mark in ("mali", b""), ("loader", b"OPENCL_LAYERS"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "libOpenCL.so.1").write_bytes(Path(loading.STAND_IN).read_bytes() + mark)
    # Under a root of its own, ldconfig changes nothing of the machine's.
    root = tmp_path / "root"
    for name in folders:
        shutil.copytree(tmp_path / name, f"{root}{tmp_path / name}")
    (root / "conf").write_text("".join(f"{tmp_path / name}\n" for name in folders))
    subprocess.run([ldconfig, "-r", root, "-c", layout, "-f", "/conf", "-C", "/cache"], check=True)
    monkeypatch.setattr(loading, "_LINKERS_CACHE", root / "cache")
    assert loading.find_way_in({}) == (str(tmp_path / folders[0] / "libOpenCL.so.1"), folders[0] == "mali")


def test_a_library_in_the_current_folder_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(loading.STAND_IN, "libOpenCL.so.1")
    assert loading.find_way_in({"LD_LIBRARY_PATH": "."}) == (str(tmp_path / "libOpenCL.so.1"), True)
    assert loading.find_way_in({"LD_LIBRARY_PATH": ""}) == loading.find_way_in({})


def test_a_function_that_the_library_lacks_fails_as_its_kind_does():
    code = """
import ctypes, sys
library, error = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
library.clSVMAlloc.restype = library.clCloneKernel.restype = ctypes.c_void_p
print(library.clSVMAlloc(0, 0, 8, 0), library.clCloneKernel(0, ctypes.byref(error)), error.value)
print(library.clCreateSubDevicesEXT(0, 0, 0, 0, 0))
"""
    output = subprocess.check_output([sys.executable, "-c", code, loading.STAND_IN], env={}, text=True)
    assert output.split() == ["None", "None", "-59", "-59"]


def doctor(runner, *flags, **variables):
    return runner.run([sys.executable, "-m", "clmap", "doctor", *flags], **variables)[0].text


def ways_in(runner, **variables):
    found = json.loads(doctor(runner, "--json", **variables))
    problems = [gap["problem"] + gap["fix"] for gap in found["gaps"] if gap["topic"] == "layer"]
    return {attempt["library"]: attempt for attempt in found["ways_in"]}, problems


def test_doctor_finds_that_the_layer_loads(new_runner):
    found, problems = ways_in(new_runner())
    assert (found["system"]["way"], found["pyopencl"]["way"], problems) == ("layer", "layer", [])
    assert sorted(found["system"]["drivers"]) == [drivers.INTEL, drivers.POCL]


def test_doctor_finds_that_the_stand_in_serves(no_loader):
    rows = [line.split() for line in doctor(no_loader).splitlines()]
    assert f"other programs as a stand-in for libOpenCL {drivers.INTEL}".split() in rows


def test_doctor_is_not_misled_by_a_library_that_only_looks_like_a_loader(new_runner, tmp_path):
    (tmp_path / "deaf.c").write_text("""
        const char *variable = "OPENCL_LAYERS";
        int clGetPlatformIDs(unsigned room, void **found, unsigned *count) { *count = 1; return 0; }
        int clGetPlatformInfo(void) { return 0; }
    """)
    flags = ["-shared", "-fPIC", "deaf.c", "-o", "libOpenCL.so.1"]
    subprocess.run([*compiler(), *flags], cwd=tmp_path, check=True)
    found, (problem,) = ways_in(new_runner(), LD_LIBRARY_PATH=str(tmp_path))
    assert found["system"]["way"] is None
    assert "system library is mapped: its loader did not load the layer" in problem


def test_doctor_names_a_layer_that_is_missing_or_damaged(new_runner, tmp_path):
    _, (problem,) = ways_in(new_runner(), _CLMAP_LIBRARIES=str(tmp_path))
    assert "libclmap_layer.so is missing" in problem
    os.truncate(shutil.copy(loading.LAYER, tmp_path), 20)
    found, (problem,) = ways_in(new_runner(), _CLMAP_LIBRARIES=str(tmp_path))
    assert (found["system"]["way"], found["pyopencl"]["way"]) == (None, None)
    assert "libclmap_layer.so: file too short" in problem
