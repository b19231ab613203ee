"""When two topologies are the same platform."""

import json
from typing import Any

from clmap.core.topology import Topology


def identity(topology: Topology, *, device_names: bool = True) -> str:
    """Kinds of cluster, their steps and the devices, with no host name and no CPU numbers.

    A device's own steps are no part of it: a table or a model that leaves that clock alone serves a machine
    whether or not it can be set there.
    """
    clusters: list[Any] = [(cluster.name, cluster.mhz) for cluster in topology.clusters]
    devices = [(device.id, device.kind, device.name if device_names else "") for device in topology.devices]
    return json.dumps([clusters, sorted(devices)])


def has_device_steps(topology: Topology, wanted: Topology) -> bool:
    """Whether each device of `topology` has every clock step that it has in `wanted`."""
    steps = {device.id: set(device.mhz) for device in topology.devices}
    return all(steps.get(device.id, set()).issuperset(device.mhz) for device in wanted.devices)


def outline(topology: Topology) -> str:
    """One line that tells two platforms apart in a message."""
    clusters = ", ".join(f"{cluster.name}{_span(cluster.mhz)}" for cluster in topology.clusters)
    devices = ", ".join(f"{device.id} [{device.name}]{_span(device.mhz)}" for device in topology.devices)
    return f"{topology.name} (clusters: {clusters}; devices: {devices})"


def _span(mhz: tuple[int, ...]) -> str:
    return f" {min(mhz)}-{max(mhz)} MHz in {len(mhz)} steps" if mhz else ""
