"""What this machine has, and how much of it this process may use. Changes nothing."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from clmap.core.topology import Cluster, Device, Topology
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.clusters import HostCluster, find_clusters
from clmap.hardware.linux.devices import FoundDevice, find_devices
from clmap.hardware.linux.inheritance import own_mask
from clmap.hardware.protocol import Mask

if TYPE_CHECKING:
    from clmap.hardware.description import Description


@dataclass(frozen=True, slots=True)
class Machine:
    root: Path
    clusters: tuple[HostCluster, ...]
    devices: dict[str, FoundDevice]
    allowed: Mask
    """The process's cpuset, or its `taskset`."""

    @property
    def usable(self) -> list[HostCluster]:
        usable = [found for found in self.clusters if found.online & self.allowed]
        return usable or [HostCluster(Cluster("all", tuple(sorted(self.allowed)), ()), self.allowed, ())]

    @property
    def topology(self) -> Topology:
        targets = ((name, found) for name, found in self.devices.items() if not found.emulated)
        return Topology(
            "host",
            tuple(found.cluster for found in self.usable),
            tuple(Device(name, found.kind, found.name) for name, found in targets),
        )


def find_machine(
    description: "Description | None" = None,
    *,
    devices: Mapping[str, FoundDevice] | None = None,
    allowed: Mask | None = None,
) -> Machine:
    """`devices` and `allowed` are those of the program, where that is another process than this."""
    root = sysfs.sysfs_root()
    clusters = tuple(_with_stated_steps(found, description) for found in find_clusters(root))
    return Machine(
        root, clusters, find_devices() if devices is None else dict(devices), allowed or _allowed_cpus()
    )


def _allowed_cpus() -> Mask:
    masks = (own_mask(thread) for thread in (os.getpid(), threading.get_native_id()))
    return Mask().union(*filter(None, masks)) or Mask(range(os.cpu_count() or 1))


def _with_stated_steps(found: HostCluster, description: "Description | None") -> HostCluster:
    """Where the driver gives only limits, a platform file may name steps between them."""
    if not description or not found.policies or not all(policy.continuous for policy in found.policies):
        return found
    steps = set(found.cluster.mhz)
    for stated in description.topology.clusters:
        if stated.name == found.cluster.name:
            steps.update(mhz for mhz in stated.mhz if found.cluster.mhz[0] < mhz < found.cluster.mhz[-1])
    return replace(found, cluster=replace(found.cluster, mhz=tuple(sorted(steps))))
