"""When two topologies are the same platform."""

import json
from typing import Any

from clmap.core.topology import Topology


def identity(topology: Topology, *, device_names: bool = True) -> str:
    """Kinds of cluster, their steps and the devices, with no host name and no CPU numbers."""
    clusters: list[Any] = [(cluster.name, cluster.mhz) for cluster in topology.clusters]
    devices = [(device.id, device.kind, device.name if device_names else "") for device in topology.devices]
    return json.dumps([clusters, sorted(devices)])


def outline(topology: Topology) -> str:
    """One line that tells two platforms apart in a message."""
    clusters = ", ".join(
        f"{cluster.name} {min(cluster.mhz)}-{max(cluster.mhz)} MHz in {len(cluster.mhz)} steps"
        if cluster.mhz
        else cluster.name
        for cluster in topology.clusters
    )
    devices = ", ".join(f"{device.id} [{device.name}]" for device in topology.devices)
    return f"{topology.name} (clusters: {clusters}; devices: {devices})"
