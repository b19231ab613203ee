"""Chooses the power model that prices a machine with no meter: a platform file's, or the device tree's."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from clmap.core.config import Configuration
from clmap.core.files import state_dir
from clmap.core.topology import Device, Topology
from clmap.hardware.matching import mismatch

if TYPE_CHECKING:
    from clmap.hardware.description import Description
    from clmap.hardware.linux.machine import Inventory


def installed_platform_path() -> Path:
    """Where `clmap doctor` writes the file that `host` loads."""
    return state_dir() / "host.toml"


def users_description(platform_file: str | None = None) -> "Description | None":
    """The file that the `platform` setting names, else the installed one, if there is one."""
    if not platform_file and not os.path.isfile(installed_platform_path()):
        return None
    from clmap.hardware.description import load_description

    return load_description(platform_file or installed_platform_path())


def find_description(machine: "Inventory", users: "Description | None") -> "Description | None":
    """The first with a power model of: the user's file, the XU3's if it fits, and the device tree's.

    The user's figures are laid over the tree's. If none has a power model, that mixture is returned, or
    else the user's file.
    """
    from clmap.hardware.description import load_description
    from clmap.hardware.linux.device_tree import describe_from_tree

    if users and users.has_power:
        missing = undescribed_devices(users, machine.topology)
        return _with_devices(users, missing, describe_from_tree(machine)) if missing else users
    # The other shipped files have the watts of one of a chip's many boards, and their own trees rate them.
    if _fits((xu3 := load_description("odroid-xu3")).topology, machine.topology):
        return xu3
    tree = describe_from_tree(machine)
    if not tree or not users:
        return tree or users
    constants = {
        section: {**own, **users.constants.get(section, {})} for section, own in tree.constants.items()
    }
    return replace(tree, constants={"memory": users.constants.get("memory", {}), **constants})


def undescribed_devices(description: "Description", machine: Topology) -> list[Device]:
    """Those for which `nearest_described` has nothing, as when a driver was installed after the file."""
    described = description.topology.devices
    return [x for x in machine.devices if not any(x.id == its.id or x.kind == its.kind for its in described)]


def _with_devices(users: "Description", devices: list[Device], tree: "Description | None") -> "Description":
    """Adds those whose watts are known: from the tree, or for a CPU device, from the file's own clusters."""
    constants, volts = (tree.constants, tree.device_volts) if tree else ({}, {})
    for device in devices:
        section = f"devices.{device.id}"
        wider = replace(
            users,
            topology=replace(users.topology, devices=(*users.topology.devices, device)),
            constants={**users.constants, section: constants.get(section, {})},
            device_volts={**users.device_volts, **{x: volts[x] for x in volts if x == device.id}},
        )
        users = wider if wider.has_power else users
    return users


def _fits(described: Topology, machine: Topology) -> bool:
    # Mesa shows as one GPU what Arm's driver shows as two, such as the XU3's.
    kinds = [{device.kind for device in topology.devices} for topology in (described, machine)]
    return not mismatch(
        described, replace(machine, devices=described.devices) if kinds[0] == kinds[1] else machine
    )


def nearest_described(
    description: "Description", machine: Topology, config: Configuration
) -> Configuration | None:
    """The nearest thing that the description has to `config`. None with no such device."""
    described = description.topology
    kind = next((device.kind for device in machine.devices if device.id == config.device), None)
    candidates = [device for device in described.devices if device.id == config.device]
    candidates += [device for device in described.devices if device.kind == kind]
    if not candidates:
        return None
    cluster = next(
        (item for item in described.clusters if item.name == config.cluster), described.clusters[-1]
    )
    mhz = config.mhz and cluster.mhz and min(max(config.mhz, cluster.mhz[0]), cluster.mhz[-1])
    return Configuration(cluster.name, mhz or None, candidates[0].id, config.device_mhz)
