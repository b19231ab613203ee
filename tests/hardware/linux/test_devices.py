import json
import os
from dataclasses import replace
from itertools import permutations

import pytest

from clmap.core.config import Configuration
from clmap.core.errors import InputError
from clmap.core.topology import Device
from clmap.hardware.description import load_description
from clmap.hardware.linux.devices import FoundDevice, assign_ids
from clmap.hardware.linux.machine import find_machine
from clmap.hardware.matching import mismatch
from tests import drivers
from tests.hardware import trees

POCL = FoundDevice("cpu", "pthread-cortex-a7", "pocl", compute_units=8)
MALI = FoundDevice("gpu", "Mali-T628", "arm", compute_units=4)
OCLGRIND = FoundDevice("cpu", "Oclgrind Simulator", "oclgrind", emulated=True)
CARD = FoundDevice("gpu", "NVIDIA GeForce RTX 3060", "nvidia", compute_units=28, address="0001")
XU3 = {"cpu": POCL, "gpu-big": MALI, "gpu-little": replace(MALI, compute_units=2)}


@pytest.mark.parametrize(
    "expected",
    [
        XU3 | {"oclgrind": OCLGRIND},
        {"cpu-intel": FoundDevice("cpu", "Core i7", "intel"), "cpu-pocl": POCL, "gpu": MALI},
        # PoCL 4 and later
        {
            "cpu": replace(POCL, name="cpu-cortex-a7"),
            "cpu-minimal": replace(POCL, name="cpu-minimal-cortex-a7"),
        },
        {"cpu-basic": replace(POCL, name="basic-cortex-a7"), "cpu-pthread": POCL},
        {"gpu-arm": MALI, "gpu-nvidia": CARD, "gpu-nvidia-2": replace(CARD, address="0002")},
        {"gpu-3060": CARD, "gpu-4090-ti": replace(CARD, name="NVIDIA GeForce RTX 4090 Ti")},
        {"gpu": replace(CARD, name="Ä"), "gpu-2": replace(CARD, name="Ö")},
    ],
)
def test_ids_do_not_depend_on_the_order_of_enumeration(expected):
    for order in permutations(expected.values()):
        assert list(assign_ids(order).items()) == list(expected.items())
    assert all(Configuration.parse(f"big:{name}").device == name for name in expected)


@pytest.mark.parametrize("build", [trees.xu3_vendor, trees.xu3_mainline])
def test_a_real_xu3_matches_the_shipped_description(root, build):
    build(root)
    machine = replace(find_machine(), devices=XU3, allowed=frozenset(range(8))).topology
    shipped = load_description("odroid-xu3").topology
    assert mismatch(shipped, machine) is None
    assert "no 300 MHz step" in mismatch(machine, shipped)
    assert "devices" in mismatch(shipped, replace(machine, devices=(Device("cpu", "cpu", "x"),)))
    assert "clusters" in mismatch(shipped, replace(machine, clusters=machine.clusters[:1]))


def test_real_drivers(host):
    pocl, intel = drivers.pocl(), drivers.intel()
    platform = host()
    assert (platform.device("cpu-pocl"), platform.device("cpu-intel")) == (pocl, intel)
    assert platform.driver_version("cpu-intel") == intel.driver_version
    with pytest.raises(InputError, match="Did you mean 'cpu-pocl'"):
        platform.device("cpu-poc")


def test_oclgrind_is_a_target_only_once_included(host):
    device, platform = drivers.oclgrind(), host()
    assert platform.device("oclgrind") == device
    assert "oclgrind" not in [device.id for device in platform.topology.devices]
    platform.include("oclgrind")
    platform.include("oclgrind")
    assert [device.id for device in platform.topology.devices].count("oclgrind") == 1


def test_pocl_ids_survive_a_change_of_order(clmap_cli):
    drivers.pocl()
    first, second = (
        json.loads(clmap_cli("doctor", "--json", env=os.environ | {"POCL_DEVICES": order}).stdout)["devices"]
        for order in ("pthread basic", "basic pthread")
    )
    assert first == second
