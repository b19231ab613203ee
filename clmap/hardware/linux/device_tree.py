"""A power model from the device tree: a busy core draws its coefficient x V^2 x MHz microwatts."""

import os
import struct
from collections import deque
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from clmap.core.topology import Topology
from clmap.hardware.constants import Constant
from clmap.hardware.description import Description
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.machine import Inventory
from clmap.hardware.power import interpolate

DEFAULT_BASE_W = 2.5
"""Idle RK3588 and RK3399 boards have been measured at 1.5 to 3.6 W."""
IDLE_SHARE = 0.1
"""Of a cluster's figure, what it draws while the host waits. Without it a high host clock would be free."""
TYPICAL_GPU_COEFFICIENT = 2800
"""For a tree that rates its CPUs and not its GPU. Mainline's Mali-T860 has 2640, and its Mali-G610 2982."""

TYPICAL_GPU = "typical of a Mali"
_FROM_TREE = "from the device tree's power coefficient"


@dataclass(frozen=True, slots=True)
class _Unit:
    """A CPU or a GPU, as its node rates it."""

    coefficient: int | None
    points: dict[float, float]
    """Volts by MHz, rising."""

    def volts(self, steps_mhz: tuple[float, ...]) -> tuple[float, ...]:
        found = (round(interpolate(mhz, [*self.points], [*self.points.values()]), 4) for mhz in steps_mhz)
        return tuple(accumulate(found, max))

    def watts(self, coefficient: int, mhz: float) -> float:
        return coefficient * self.volts((mhz,))[0] ** 2 * mhz * 1e-6


def describe_from_tree(machine: Inventory, idle_share: float = IDLE_SHARE) -> Description | None:
    """None with no operating points for the CPUs. It lacks the watts of a part that has no coefficient."""
    base = machine.root / "firmware/devicetree/base"
    clusters = tuple(found.cluster for found in machine.clusters if found.online)
    units = {
        cluster.name: _unit(base, _cpu_node(machine.root, base, cluster.cpus[0])) for cluster in clusters
    }
    if not any(unit.points for unit in units.values()):
        return None
    constants = {"host": {"base_w": Constant(DEFAULT_BASE_W, "assumed", "a typical idle board")}}
    volts, device_volts = {}, {}
    for cluster in clusters:
        unit, own = units[cluster.name], constants.setdefault(f"clusters.{cluster.name}", {})
        if not unit.points:
            continue
        top_mhz = max(cluster.mhz or unit.points)
        if cluster.mhz:
            volts[cluster.name] = unit.volts(cluster.mhz)
        else:
            own["nominal_mhz"] = Constant(top_mhz, "source", "the device tree")
        if unit.coefficient:
            core_w = unit.watts(unit.coefficient, top_mhz)
            own |= _power(idle_share * core_w * len(cluster.cpus), (1 - idle_share) * core_w, _FROM_TREE)
            own["leakage_share"] = Constant(0, "assumed", "the device tree has no leakage")

    devices = machine.topology.devices
    rates_cpus = all(unit.coefficient for unit in units.values())
    for device in devices:
        unit, own = _unit(base, _device_node(machine, base, device.id)), {}
        if unit.points and device.mhz:
            device_volts[device.id] = unit.volts(device.mhz)
        if device.kind != "cpu":
            cores = max(machine.devices[device.id].compute_units, 1)
            own["cores"] = Constant(cores, "source", "the OpenCL driver")
            if unit.points and (unit.coefficient or (rates_cpus and device.kind == "gpu")):
                top_mhz = max(device.mhz or unit.points)
                whole_w = unit.watts(unit.coefficient or TYPICAL_GPU_COEFFICIENT, top_mhz)
                own |= _power(0, whole_w / cores, _FROM_TREE if unit.coefficient else TYPICAL_GPU)
                own["nominal_mhz"] = Constant(top_mhz, "source", "the device tree")
        constants[f"devices.{device.id}"] = own
    title = sysfs.read(base / "model")
    topology = Topology("host", clusters, devices)
    return Description(base, topology, constants, volts, title=title, device_volts=device_volts)


def _power(idle_w: float, core_w: float, note: str) -> dict[str, Constant]:
    # Marked `assumed`, not `source`, so that `clmap calibrate` may fit them.
    figures = {"idle_w": idle_w, "core_w": core_w, "stalled_power_share": 1}
    return {key: Constant(float(f"{value:.5g}"), "assumed", note) for key, value in figures.items()}


def _cpu_node(root: Path, base: Path, cpu: int) -> Path | None:
    if (link := root / sysfs.CPU_FOLDER / f"cpu{cpu}/of_node").is_dir():
        return link
    # An offline CPU of an old kernel has no link. CPUs are numbered in the order of their addresses.
    nodes = sorted(base.glob("cpus/cpu@*"), key=lambda node: (len(node.name), node.name))
    return nodes[cpu] if cpu < len(nodes) else None


def _device_node(machine: Inventory, base: Path, device: str) -> Path | None:
    node = machine.device_nodes.get(device)
    if node and (link := node.folder / "device/of_node").is_dir():
        return link
    if node:
        name = f"*@{node.name.partition('.')[0]}"
    elif machine.devices[device].kind == "gpu":
        name = "gpu@*"
    else:
        return None
    return next(iter(sorted([*base.glob(name), *base.glob(f"*/{name}")])), None)


def _unit(base: Path, node: Path | None) -> _Unit:
    if node is None:
        return _Unit(None, {})
    # Arm's own Mali driver has its coefficient in a child node.
    coefficients = _cells(node / "dynamic-power-coefficient") or _cells(
        node / "power_model/dynamic-coefficient"
    )
    pairs = _cells(node / "operating-points")
    points = {khz / 1e3: microvolts / 1e6 for khz, microvolts in zip(pairs[::2], pairs[1::2], strict=False)}
    if (handles := _cells(node / "operating-points-v2")) and (table := _by_phandle(base, handles[0])):
        points = _table_points(table)
    plausible = {
        mhz: volts for mhz, volts in sorted(points.items()) if 10 <= mhz <= 20_000 and 0.2 <= volts <= 3
    }
    return _Unit(next((value for value in coefficients[:1] if 0 < value < 20_000), None), plausible)


def _table_points(table: Path) -> dict[float, float]:
    points: dict[float, float] = {}
    # Vendors list a clock once for each grade of chip. The ordinary grade has the plainest name.
    for point in sorted(sysfs.entries(table), key=lambda path: len(path.name)):
        hz = _cells(point / "opp-hz")
        if len(hz) < 2 or sysfs.read(point / "status") == "disabled":
            continue
        # With no general voltage, the middle one of those for each speed bin stands in.
        files = (
            [point / "opp-microvolt"] if (point / "opp-microvolt").exists() else point.glob("opp-microvolt-*")
        )
        if microvolts := sorted(cells[0] for cells in map(_cells, files) if cells):
            points.setdefault((hz[0] << 32 | hz[1]) / 1e6, microvolts[len(microvolts) // 2] / 1e6)
    return points


def _by_phandle(base: Path, handle: int) -> Path | None:
    """Breadth first, since a tree has thousands of nodes and its tables are near the top."""
    queue = deque([base] if base.is_dir() else [])
    while queue:
        node = queue.popleft()
        if (handle,) in (_cells(node / "phandle"), _cells(node / "linux,phandle")):
            return node
        if os.access(node, os.R_OK):
            queue.extend(Path(entry) for entry in os.scandir(node) if entry.is_dir(follow_symlinks=False))
    return None


def _cells(path: Path) -> tuple[int, ...]:
    """A property's 32-bit big-endian numbers. Empty if it is missing."""
    data = (sysfs.read_raw(path) or "").encode("latin-1")
    return struct.unpack_from(f">{len(data) // 4}I", data)
