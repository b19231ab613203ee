"""Checks the settings `hold`, `max_temp` and `max_power` against this machine."""

from collections.abc import Iterable

from clmap.core.errors import InputError, unknown
from clmap.hardware.linux import thermal
from clmap.hardware.linux.devfreq import Node
from clmap.hardware.linux.machine import Inventory
from clmap.hardware.linux.metering import ActiveMeters
from clmap.hardware.linux.run_folders import has_service
from clmap.hardware.protocol import Caps

Hold = Iterable[tuple[str, int | str]]
"""As the setting has it."""


def held_clocks(machine: Inventory, hold: Hold) -> dict[str, int]:
    """MHz by the keeper's name for each clock. Raises `InputError`."""
    named = _named_clocks(machine)
    held: dict[str, int] = {}
    for name, wanted in hold:
        if not named:
            raise InputError("hold: this machine has no clock that can be set. See `clmap doctor`.")
        if name not in named:
            raise InputError(f"hold: {unknown('clock', name, named)}")
        for clock, steps in named[name]:
            mhz = {"min": steps[0], "max": steps[-1]}.get(str(wanted)) or int(wanted)
            if mhz not in steps:
                raise InputError(f"hold: {name} has no {mhz} MHz step. It has: {', '.join(map(str, steps))}.")
            if held.setdefault(clock, mhz) != mhz:
                raise InputError(f"hold: {clock} is given both {held[clock]} and {mhz} MHz, by two names.")
    return held


def _named_clocks(machine: Inventory) -> dict[str, list[tuple[str, tuple[int, ...]]]]:
    """A role may stand for several nodes, as the memory's does on an Exynos."""
    nodes = [node for node in machine.nodes if node.hz]
    by_role: dict[str, list[Node]] = {node.role: [x for x in nodes if x.role == node.role] for node in nodes}
    by_role.pop("other", None)
    by_name = by_role | {node.name.lower(): [node] for node in nodes}
    by_name |= {device: [node] for device, node in machine.device_nodes.items()}
    clusters = {x.cluster.name: [(x.cluster.name, x.cluster.mhz)] for x in machine.clusters if x.policies}
    return clusters | {name: [(node.name, node.mhz) for node in found] for name, found in by_name.items()}


def check_caps(caps: Caps, machine: Inventory, metering: ActiveMeters) -> None:
    """Raises `InputError` for a cap that nothing here could keep."""
    if caps.max_temp is not None and thermal.temperature_c(machine.root) is None:
        raise InputError(
            f"max_temp needs a temperature sensor, and {machine.root / 'class/thermal'} has none that "
            "gives a reading. See `clmap doctor`."
        )
    # The service may read a sensor that only root can.
    is_the_services = metering.lacks_only_permission and has_service(machine.root)
    if caps.max_power is not None and not metering.meters and not is_the_services:
        raise InputError(f"max_power needs a meter, but {metering.gap}. See `clmap doctor`.")
    if any(caps) and not _named_clocks(machine):
        name = "max_temp" if caps.max_temp else "max_power"
        raise InputError(f"{name} works by lowering clocks, and this machine has none that can be set.")
