import ctypes.util
import os

import pytest

from clmap.hardware.linux import missing_gpu
from tests.hardware import boards, trees


@pytest.fixture
def root(tmp_path, monkeypatch):
    """With `dev` beside it, and no OpenCL driver."""
    monkeypatch.setattr(missing_gpu, "_SYSTEM_VENDORS", tmp_path / "vendors")
    for name in ("OCL_ICD_VENDORS", "RUSTICL_ENABLE"):
        monkeypatch.delenv(name, raising=False)
    trees.put(tmp_path / "dev", mali0="")
    trees.put(tmp_path / "dev/dri", renderD129="")
    return tmp_path / "sys"


def drm(root, driver, number=129):
    (folder := root / f"class/drm/renderD{number}/device").mkdir(parents=True)
    (folder / "driver").symlink_to(f"../../../bus/platform/drivers/{driver}")
    return root


def advice(root):
    return [
        f"{cause.problem} {cause.command}" for cause in missing_gpu.causes(missing_gpu.find_kernel_gpu(root))
    ]


def test_a_display_is_no_gpu(root):
    assert missing_gpu.find_kernel_gpu(drm(root, "rockchip-drm", 128)) is None


@pytest.mark.parametrize("driver", ["panfrost", "panthor"])
def test_mesa_needs_its_package_and_its_variable(root, monkeypatch, driver):
    package, variable = advice(drm(drm(root, "rockchip-drm", 128), driver))
    assert ("mesa-opencl-icd" in package, "export RUSTICL_ENABLE=panfrost" in variable) == (True, True)
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe,panfrost:0")
    assert advice(root) == [package]


def test_the_vendors_driver_needs_an_icd_file_that_names_a_library_with_opencl(root, tmp_path, monkeypatch):
    trees.put(root / "class/misc/mali0")
    for library, said in [
        (None, "tee /etc/OpenCL/vendors/mali.icd"),
        ("/no/libmali.so", "mali.icd names a library that cannot be loaded"),
        (ctypes.util.find_library("m"), "built without OpenCL"),
    ]:
        trees.put(tmp_path / "vendors", **{"mali.icd": library} if library else {})
        assert [said in line for line in advice(root)] == [True]
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "dev"))
    assert ["unset OCL_ICD_VENDORS" in line for line in advice(root)] == [True]


def test_the_device_file_needs_its_group(root, tmp_path, monkeypatch):
    file = tmp_path / "dev/dri/renderD129"
    drm(root, "panfrost")
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    file.chmod(0o600)
    assert f"Only root may open {file}" in advice(root)[1]
    file.chmod(0o660)
    if os.geteuid() == 0:
        os.chown(file, 0, 54321)
    assert "sudo usermod -aG" in advice(root)[1] and "group, which this process is not in" in advice(root)[1]
    file.unlink()
    assert "container" in advice(root)[1]


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (boards.rk3588_mainline, "RUSTICL_ENABLE=panfrost"),
        (boards.rk3588_vendor, "libmali"),
        (boards.jetson, "Jetson"),
        (lambda root: drm(root, "lima"), "cannot run OpenCL"),
        (lambda root: trees.put(root / boards.BASE / "soc/gpu@ffe40000"), "No kernel driver"),
    ],
)
def test_a_gpu_known_only_by_its_clock_or_its_node(root, build, said):
    build(root)
    assert said in " ".join(advice(root))
