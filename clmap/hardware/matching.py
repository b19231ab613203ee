"""Whether a platform file, or a table or model made with it, describes a real machine."""

from clmap.core.topology import Topology

# Some kernels of one board offer a step above the others' top clock.
_SAME_TOP_CLOCK = 0.9


def mismatch(described: Topology, machine: Topology) -> str | None:
    """The first difference that matters, or None if `machine` has every configuration of `described`.

    Names, CPU numbers and the order of devices don't matter. The machine may have finer steps: a real XU3
    lists one every 100 MHz, and its platform file every 200.
    """
    ours, theirs = ([cluster.name for cluster in topology.clusters] for topology in (described, machine))
    if ours != theirs:
        return f"it has the clusters {', '.join(ours)}, and this machine has {', '.join(theirs)}"
    for wanted, found in zip(described.clusters, machine.clusters, strict=True):
        if len(wanted.cpus) != len(found.cpus):
            return (
                f"its {wanted.name} cluster has {len(wanted.cpus)} CPUs, and this machine's {len(found.cpus)}"
            )
        if missing := sorted(set(wanted.mhz) - set(found.mhz)):
            return f"this machine's {found.name} cluster has no {missing[0]} MHz step"
        if max(wanted.mhz, default=0) < _SAME_TOP_CLOCK * max(found.mhz, default=0):
            return f"this machine's {found.name} cluster goes up to {found.mhz[-1]} MHz, and its own does not"
    ours, theirs = (sorted(device.id for device in topology.devices) for topology in (described, machine))
    if ours != theirs:
        return f"it has the devices {', '.join(ours)}, and this machine has {', '.join(theirs) or 'none'}"
    for device in described.devices:
        if missing := sorted(set(device.mhz) - set(machine.device(device.id).mhz)):
            return f"this machine's {device.id} device has no {missing[0]} MHz step"
    return None
