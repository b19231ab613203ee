import math
import re
import subprocess
import sys
from collections import Counter

import pytest

from clmap.core.errors import InputError
from clmap.workloads import registry
from clmap.workloads.workload import SIZES
from tests.conftest import ROOT

WORKLOADS = [registry.get(name) for name in registry.names()]


def _kernels(workload):
    return re.findall(r"__kernel void (\w+)", workload.source)


def test_there_are_twice_the_papers_programs_and_kernels():
    kernels = [kernel for workload in WORKLOADS for kernel in _kernels(workload)]
    assert len(WORKLOADS) >= 30
    assert len(set(kernels)) == len(kernels) >= 64


def test_every_kernel_file_has_a_workload():
    assert {path.stem for path in (ROOT / "clmap/workloads/kernels").iterdir()} == set(registry.names())


def test_the_manual_lists_every_workload():
    table = "\n".join(re.findall(r"^\|.*", (ROOT / "docs/workloads.md").read_text("utf-8"), re.MULTILINE))
    assert [name for name in registry.names() if f"`{name}`" not in table] == []


@pytest.mark.parametrize("workload", WORKLOADS, ids=registry.names())
def test_sizes_grow_and_fit_a_small_board(workload):
    assert tuple(size for size in workload.sizes if size != "study") == SIZES
    plans = [workload.plan(size) for size in workload.sizes]
    scales = list(workload.scales.values())
    assert scales == sorted(set(scales))
    for plan in plans:
        assert plan.size_bytes(list(plan.buffers)) <= 320 * 2**20
        assert {launch.kernel for launch in plan.launches} == set(_kernels(workload))
        assert {name for launch in plan.launches for name in launch.buffers} == set(plan.buffers)
        for global_size, local_size in {(x.global_size, x.local_size) for x in plan.launches if x.local_size}:
            assert math.prod(local_size) <= 256
            assert all(items % group == 0 for items, group in zip(global_size, local_size, strict=True))


@pytest.mark.parametrize(
    "twins",
    [
        ("atax", "bicg", "mvt", "gesummv"),
        ("corr", "covar"),
        ("gemm", "2mm", "3mm", "syrk", "syr2k", "tiled-gemm"),
    ],
)
def test_near_twins_share_a_family(twins):
    assert len({registry.get(name).family for name in twins}) == 1


@pytest.mark.parametrize(
    ("name", "launches"),
    [
        ("2dconv", {(4096, 4096): 1}),
        ("3dconv", {(256, 256): 254}),
        ("gemm", {(512, 512): 1}),
        ("2mm", {(2048, 2048): 2}),
        ("3mm", {(512, 512): 3}),
        ("syrk", {(1024, 1024): 1}),
        ("syr2k", {(2048, 2048): 1}),
        ("atax", {(4096,): 2}),
        ("bicg", {(4096,): 2}),
        ("mvt", {(4096,): 2}),
        ("gesummv", {(4096,): 1}),
        ("covar", {(2048,): 2, (2048, 2048): 1}),
        ("corr", {(2048,): 3, (2048, 2048): 1}),
        ("fdtd-2d", {(2048, 2048): 1500}),
        ("gramschm", {(256,): 2048, (2048,): 4096}),
    ],
)
def test_the_studys_programs_launch_as_the_measured_ones_did(name, launches):
    plan = registry.get(name).plan("study")
    assert Counter(launch.global_size for launch in plan.launches) == launches
    assert {launch.local_size for launch in plan.launches} <= {(256,), (32, 8)}


def test_names_are_read_in_any_case():
    assert registry.get(" FDTD-2D ").name == "fdtd-2d"
    assert registry.get("gemm").size_named("Study") == "study"


def test_a_near_miss_gets_a_suggestion():
    with pytest.raises(InputError, match=r"unknown workload 'gemn'. Did you mean 'gemm'"):
        registry.get("gemn")
    with pytest.raises(InputError, match=r"unknown bfs size 'smal'. Did you mean 'small'"):
        registry.get("bfs").plan("smal")


def test_plans_need_no_driver_and_allocate_no_buffers(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    script = """
import tracemalloc
from clmap.workloads import registry
workloads = [registry.get(name) for name in registry.names()]
tracemalloc.start()
for workload in workloads:
    workload.plan("huge")
print(tracemalloc.get_traced_memory()[1])
"""
    child = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT
    )
    assert int(child.stdout) < 8 * 2**20
