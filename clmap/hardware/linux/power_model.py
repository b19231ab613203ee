"""Chooses the platform file whose power model prices a machine with no meter."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from clmap.core.config import Configuration
from clmap.core.files import state_dir
from clmap.core.topology import Topology
from clmap.hardware.matching import mismatch

if TYPE_CHECKING:
    from clmap.hardware.description import Description


def installed_platform_path() -> Path:
    """Where `clmap doctor` writes the file that `host` loads."""
    return state_dir() / "host.toml"


def installed_description() -> "Description | None":
    if not os.path.isfile(path := installed_platform_path()):
        return None
    from clmap.hardware.description import load_description

    return load_description(path)


def find_description(machine: Topology) -> "Description | None":
    """The installed file if it has a power model, else a shipped one that matches, else the installed one."""
    from clmap.hardware.description import shipped_descriptions

    installed = installed_description()
    if installed and installed.has_power:
        return installed
    matching = (found for found in shipped_descriptions() if not mismatch(found.topology, machine))
    return next(matching, installed)


def nearest_described(
    description: "Description", machine: Topology, config: Configuration
) -> Configuration | None:
    """The nearest thing that the file has to `config`. None with no such device."""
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
