"""The boards of the test bed, as tables. The manual's page on it says which figures are assumed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.core.topology import Cluster, Device, Topology
from clmap.hardware.description import load_description
from clmap.hardware.power import AVERAGE_ISSUE_SHARE
from clmap.hardware.simulator.board import Board as Simulator

Curve = Mapping[int | None, float]
"""By clock. A part whose clock has no steps has the one key None."""


class Part(NamedTuple):
    """A cluster or a GPU."""

    idle_w: Curve
    busy_w: Curve
    """What an average kernel adds."""
    speed: float
    """On an average kernel at its top clock, over the fastest cluster's."""
    raise_s: float
    """What raising its clock takes."""


class Core(NamedTuple):
    """One of a cluster's, running the host's thread."""

    slowdown: Curve
    """Over the fastest cluster at its top clock."""
    watts: Curve
    capacity: float
    """As the scheduler rates it, over the fastest cluster's."""


class Driver(NamedTuple):
    enqueue_s: float
    """The host's time for a launch."""
    latency_s: float
    """From a launch on an idle device until the kernel starts."""
    open_s: float
    """Loading it and making a context, once in each run."""
    build_s: float
    """Compiling one source."""


@dataclass(frozen=True, eq=False)
class BedBoard:
    topology: Topology
    base_w: float
    parts: Mapping[str, Part]
    cores: Mapping[str, Core]
    drivers: Mapping[str, Driver]
    copy_s_per_byte: float
    governor: str
    """The one that the machine's owner has."""
    cooling_w: float
    """What it can draw for good in a closed case, without throttling."""
    lend_bytes: int = 0
    """A buffer of this size or more goes between its drivers with no copy; none does, if this is 0."""

    @property
    def name(self) -> str:
        return self.topology.name

    @property
    def resting_w(self) -> float:
        """With nothing running, at the lowest clocks."""
        return self.base_w + sum(min(part.idle_w.values()) for part in self.parts.values())

    def part_of(self, config: Configuration) -> tuple[str, int | None]:
        """The part that runs the kernel, and its clock."""
        is_gpu = config.device in self.parts
        return (config.device, config.device_mhz) if is_gpu else (config.cluster, config.mhz)

    def idle_w(self, config: Configuration) -> float:
        """At these clocks, with the other parts at their lowest."""
        clocks = dict([(config.cluster, config.mhz), self.part_of(config)])
        above = (self.parts[x].idle_w[mhz] - min(self.parts[x].idle_w.values()) for x, mhz in clocks.items())
        return self.resting_w + sum(above)


def named(name: str) -> BedBoard:
    return {"xu3": xu3, "rk3399": rk3399, "pc": pc}[name]()


@cache
def xu3() -> BedBoard:
    """The simulator's Odroid-XU3."""
    description = load_description("odroid-xu3")
    simulator, found = Simulator(description), description.topology
    values = simulator.values
    host, memory = values["host"], values["memory"]
    parts, cores, drivers = {}, {}, {}
    for cluster, speed, capacity in zip(found.clusters, (0.3, 1.0), (539 / 1024, 1.0), strict=True):
        rail = simulator.rails[cluster.name]
        core_w: Curve = {mhz: float(rail.core_w(mhz, AVERAGE_ISSUE_SHARE)) for mhz in cluster.mhz}
        parts[cluster.name] = Part(
            {mhz: float(rail.idle_w(mhz)) for mhz in cluster.mhz},
            {mhz: len(cluster.cpus) * watts for mhz, watts in core_w.items()},
            speed,
            host["clock_switch_s"],
        )
        slowdown: Curve = {mhz: float(simulator.host_slowdown(cluster.name, mhz)) for mhz in cluster.mhz}
        cores[cluster.name] = Core(slowdown, {x: w + memory["host_w"] for x, w in core_w.items()}, capacity)
    for device in found.devices:
        own = values[f"devices.{device.id}"]
        if device.kind == "cpu":
            drivers[device.id] = Driver(host["enqueue_s"] + own["launch_s"], 0.0, 0.05, 1.5)
            continue
        rail = description.device_rail(device.id, found.clusters[-1].name, values)
        busy_w = own["cores"] * float(rail.core_w(rail.rated_mhz, AVERAGE_ISSUE_SHARE))
        parts[device.id] = Part({None: own["idle_w"]}, {None: busy_w}, own["cores"] / 4, 0.0)
        drivers[device.id] = Driver(host["enqueue_s"], own["launch_s"], own["open_s"], 0.4)
    devices = tuple(Device(device.id, device.kind, device.name) for device in found.devices)
    copy_s_per_byte = values["devices.cpu"]["copy_ns_per_byte"] * 1e-9
    topology = Topology("xu3", found.clusters, devices)
    return BedBoard(topology, memory["idle_w"], parts, cores, drivers, copy_s_per_byte, "ondemand", 4.0)


def _switching_w(volts: Mapping[int, float], top_w: float) -> Curve:
    top = max(volts)
    return {mhz: top_w * mhz / top * (volts[mhz] / volts[top]) ** 2 for mhz in volts}


def _part(volts: Mapping[int, float], busy_w: float, idle_share: float, speed: float, raise_s: float) -> Part:
    return Part(_switching_w(volts, busy_w * idle_share), _switching_w(volts, busy_w), speed, raise_s)


def _core(volts: Mapping[int, float], watts: float, slowdown: float, capacity: float) -> Core:
    """A quarter of the host's time is spent waiting for memory, whatever the clock."""
    slowdowns: Curve = {mhz: slowdown * (0.25 + 0.75 * max(volts) / mhz) for mhz in volts}
    return Core(slowdowns, _switching_w(volts, watts), capacity)


@cache
def rk3399() -> BedBoard:
    """With the volts and capacities of Linux's device tree, and watts like those that Aghapour measured."""
    a53 = {408: 0.825, 600: 0.825, 816: 0.85, 1008: 0.925, 1200: 1.0, 1416: 1.125}
    a72 = {408: 0.825, 600: 0.825, 816: 0.825, 1008: 0.875, 1200: 0.95, 1416: 1.025, 1608: 1.1, 1800: 1.2}
    t860 = {200: 0.825, 300: 0.825, 400: 0.825, 600: 0.925, 800: 1.1}
    topology = Topology(
        "rk3399",
        (Cluster("little", (0, 1, 2, 3), tuple(a53)), Cluster("big", (4, 5), tuple(a72))),
        (Device("cpu", "cpu", "CPU"), Device("gpu", "gpu", "Mali-T860", tuple(t860))),
    )
    parts = {
        "little": _part(a53, 1.9, 0.04, 0.7, 1.5e-3),
        "big": _part(a72, 3.2, 0.07, 1.0, 3.5e-3),
        "gpu": _part(t860, 2.8, 0.02, 1.3, 3e-3),
    }
    cores = {"little": _core(a53, 0.45, 2.2, 381 / 1024), "big": _core(a72, 1.5, 1.0, 1.0)}
    drivers = {"cpu": Driver(6e-5, 3e-5, 0.04, 1.2), "gpu": Driver(6e-5, 2e-4, 0.06, 0.3)}
    return BedBoard(topology, 2.86, parts, cores, drivers, 1e-9, "schedutil", 4.9)


@cache
def pc() -> BedBoard:
    """Two cores and two CPU drivers, like the machine of docs/results.md. Clocks and watts are assumed."""
    volts = {1200: 0.75, 1600: 0.8, 2000: 0.87, 2400: 0.95, 2800: 1.05, 3200: 1.2}
    topology = Topology(
        "pc",
        (Cluster("main", (0, 1), tuple(volts)),),
        (Device("cpu-pocl", "cpu", "PoCL"), Device("cpu-intel", "cpu", "Intel's CPU driver")),
    )
    drivers = {
        "cpu-pocl": Driver(3e-6, 2.2e-5, 0.04, 0.6),
        "cpu-intel": Driver(3e-6, 1e-5, 0.08, 0.3),
    }
    parts, cores = {"main": _part(volts, 20.0, 0.05, 1.0, 1e-4)}, {"main": _core(volts, 9.0, 1.0, 1.0)}
    return BedBoard(topology, 6.0, parts, cores, drivers, 3e-10, "schedutil", 19.0, 256 << 10)
