"""What this machine has, and how much of it this process may use. Changes nothing."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from clmap.core.errors import InputError, warn_once
from clmap.core.topology import Cluster, Device, Topology
from clmap.hardware.linux import cpufreq, sysfs
from clmap.hardware.linux.clusters import HostCluster, find_clusters
from clmap.hardware.linux.devfreq import Node, find_nodes, match_nodes
from clmap.hardware.linux.devices import FoundDevice, find_devices
from clmap.hardware.linux.pinning import get_mask
from clmap.hardware.protocol import Mask

if TYPE_CHECKING:
    from clmap.hardware.description import Description


@dataclass(frozen=True, slots=True)
class Inventory:
    root: Path
    clusters: tuple[HostCluster, ...]
    devices: dict[str, FoundDevice]
    allowed: Mask
    """The process's cpuset, or its `taskset`."""
    nodes: tuple[Node, ...] = ()
    """Every devfreq node."""
    device_nodes: Mapping[str, Node] = field(default_factory=dict)
    """By device, the node that sets its clock. Two devices may share one."""
    stated_mhz: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """By device, the steps that a platform file lists."""

    def device(self, device_id: str) -> Device:
        """With its node's steps: of those, only the ones that a platform file lists, if it lists any."""
        found, node = self.devices[device_id], self.device_nodes.get(device_id)
        steps = node.mhz if node else ()
        listed = tuple(mhz for mhz in steps if mhz in self.stated_mhz.get(device_id, ()))
        return Device(device_id, found.kind, found.name, listed or steps)

    def writable_clocks(self) -> set[str]:
        """The clusters and nodes that this user may set without the service."""
        clusters = {x.cluster.name for x in self.clusters if cpufreq.common_method(x.policies)}
        return clusters | {node.name for node in self.nodes if node.hz and node.limit_files.are_writable()}

    @property
    def usable(self) -> list[HostCluster]:
        usable = [found for found in self.clusters if found.online & self.allowed]
        return usable or [HostCluster(Cluster("all", tuple(sorted(self.allowed)), ()), self.allowed, ())]

    @property
    def topology(self) -> Topology:
        return Topology(
            "host",
            tuple(found.cluster for found in self.usable),
            tuple(self.device(name) for name, found in self.devices.items() if not found.emulated),
        )


def find_machine(
    description: "Description | None" = None,
    *,
    devices: Mapping[str, FoundDevice] | None = None,
    allowed: Mask | None = None,
) -> Inventory:
    """`devices` and `allowed` are those of the program, where that is another process than this."""
    root = sysfs.sysfs_root()
    clusters = tuple(_with_stated_steps(found, description) for found in find_clusters(root))
    found, nodes = find_devices() if devices is None else dict(devices), find_nodes(root)
    named = description.devfreq if description else {}
    for device, name in named.items():
        if description and all(node.name != name or not node.hz for node in nodes):
            present = ", ".join(node.name for node in nodes if node.hz) or "none"
            raise InputError(
                f"{description.path}: devices.{device}.devfreq: {root / sysfs.DEVFREQ_FOLDER} has no node "
                f"{name!r} with clock steps. It has: {present}."
            )
    if description and (strangers := named.keys() - found.keys()):
        warn_once(
            f"{description.path}: its `devfreq` for {min(strangers)} is not used, as this machine has no "
            f"such device. It has: {', '.join(found) or 'none'}."
        )
    stated = {device.id: device.mhz for device in description.topology.devices} if description else {}
    return Inventory(
        root, clusters, found, allowed or _allowed_cpus(), nodes, match_nodes(nodes, found, named), stated
    )


def _allowed_cpus() -> Mask:
    masks = (get_mask(thread) for thread in (os.getpid(), threading.get_native_id()))
    return Mask().union(*filter(None, masks)) or Mask(range(os.cpu_count() or 1))


def _with_stated_steps(found: HostCluster, description: "Description | None") -> HostCluster:
    """A platform file may list fewer steps. Where the driver gives only limits, it may name steps between."""
    listed = (
        (x.mhz for x in description.topology.clusters if x.name == found.cluster.name) if description else ()
    )
    stated, own = next(iter(listed), ()), found.cluster.mhz
    if not description or not stated or not found.policies:
        return found
    if all(policy.continuous for policy in found.policies):
        steps = {mhz for mhz in stated if own[0] <= mhz <= own[-1]}
    else:
        steps = set(stated) & set(own)
    if not steps:
        warn_once(
            f"{description.path}: the {found.cluster.name} cluster has none of the steps that its `mhz` "
            f"lists, so all of its own are used: {', '.join(map(str, own))}."
        )
    return replace(found, cluster=replace(found.cluster, mhz=tuple(sorted(steps or own))))
