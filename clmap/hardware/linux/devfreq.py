"""Finds the devfreq nodes, says which is whose, and sets a device's clock through one.

Only the limits are written. A node also lists other devices' governors, and taking one can crash the kernel.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from clmap.hardware.linux import sysfs
from clmap.hardware.linux.custody import Loan
from clmap.hardware.linux.devices import FoundDevice
from clmap.hardware.linux.limits import LimitFiles, Limits
from clmap.hardware.linux.thermal import DEVICE_COOLING, read_cooling

FLOOR, CEILING = "min_freq", "max_freq"

JETSON_NODE = re.compile(r"\bg[a-z][0-9]{2}b\b")
"""Named after the chip: gm20b, gp10b, gv11b, ga10b."""
_ROLES = {
    # First, since a GPU's own bus has a node too.
    "memory": re.compile(r"dmc|ddr|emc|mem|mif|bus|bw|noc|llcc"),
    "gpu": re.compile(rf"gpu|mali|g3d|kgsl|{JETSON_NODE.pattern}"),
    "npu": re.compile(r"npu|dla"),
}
_SEPARATE_CARD = re.compile(r"radeon|geforce|quadro|tesla|\brtx\b|\barc\b|^gfx[0-9]|llvmpipe")
_LEAST_HZ = 10_000_000


@dataclass(frozen=True, slots=True)
class Node:
    folder: Path
    hz: tuple[int, ...]
    """Steps in rising order. Empty where the node lists none."""
    role: str
    """`gpu`, `memory`, `npu` or `other`, going by its name."""

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def mhz(self) -> tuple[int, ...]:
        return tuple(sorted({_to_mhz(hz) for hz in self.hz}))

    @property
    def limit_files(self) -> LimitFiles:
        return LimitFiles(self.folder / FLOOR, self.folder / CEILING, self.hz[0], self.hz[-1], DEVICE_COOLING)


def _to_mhz(hz: int) -> int:
    return (hz + 500_000) // 1_000_000


def find_nodes(root: Path) -> tuple[Node, ...]:
    nodes = []
    for folder in sysfs.entries(root / sysfs.DEVFREQ_FOLDER):
        steps = map(sysfs.to_int, sysfs.read(folder / "available_frequencies").split())
        # Linux 5.4 alone calls the folders devfreq0, devfreq1...
        name = f"{folder.name} {sysfs.read(folder / 'name')}".lower()
        role = next((role for role, pattern in _ROLES.items() if pattern.search(name)), "other")
        nodes.append(Node(folder, tuple(sorted({hz for hz in steps if hz and hz >= _LEAST_HZ})), role))
    return tuple(nodes)


def match_nodes(
    nodes: tuple[Node, ...], devices: Mapping[str, FoundDevice], named: Mapping[str, str]
) -> dict[str, Node]:
    """By device: the node that a platform file has `named`, else for a GPU on the chip the only GPU node."""
    usable = {node.name: node for node in nodes if node.hz}
    matched = {device: usable[name] for device, name in named.items() if device in devices and name in usable}
    gpu_nodes = [node for node in usable.values() if node.role == "gpu"]
    for device, found in devices.items():
        on_chip = found.kind == "gpu" and not found.emulated and not _SEPARATE_CARD.search(found.name.lower())
        if on_chip and len(gpu_nodes) == 1 and device not in named:
            matched[device] = gpu_nodes[0]
    return matched


class NodeClock:
    """A `clocks.Control`."""

    latency_s = 0.0

    def __init__(self, node: Node, loan: Loan) -> None:
        self.loan = loan
        self._node = node
        self._limits = Limits(node.limit_files, loan)
        self._first_hz: int | None = None
        self._follows = False

    def is_permitted(self) -> bool:
        return self._limits.files.are_writable()

    def set(self, mhz: int) -> None:
        if self._first_hz is None:
            self._first_hz = sysfs.read_int(self._node.folder / "cur_freq")
        self._limits.hold(sysfs.nearest(self._node.hz, mhz * 1_000_000))

    def reached_mhz(self, asked_mhz: int) -> int | None:
        """`cur_freq`, where that tells anything; else the ceiling, which on most kernels includes any cap."""
        folder = self._node.folder
        hz = sysfs.read_int(folder / "cur_freq")
        self._follows |= hz != self._first_hz
        # A GPU that sleeps between launches shows a clock that no launch will run at.
        awake = sysfs.read(folder / "device/power/runtime_status") != "suspended"
        if not (hz and awake and (self._follows or read_cooling(self.loan.root, DEVICE_COOLING).is_active)):
            hz = sysfs.read_int(folder / CEILING)
        return _to_mhz(sysfs.nearest(self._node.hz, hz)) if hz else None
