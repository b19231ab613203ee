"""How long a kernel takes, and how hard it works the cores, for one launch or arrays of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clmap.hardware.power import Numbers
from clmap.hardware.simulator.demand import Demand

_LEAST_S = 1e-9


@dataclass(frozen=True, slots=True)
class KernelTime:
    time_s: Numbers
    core_s: Numbers
    """The busy time of all cores together."""
    issue_share: Numbers
    """The part of it in which they are not stalled."""


def cpu_time(
    demand: Demand, cluster: Mapping[str, float], driver: Mapping[str, float], mhz: Numbers, line_bytes: float
) -> KernelTime:
    """A core runs its work-items one after another, and waits out each miss."""
    cycle_s = 1e-6 / mhz
    issue = _arithmetic_cycles(demand, cluster) + demand.accesses * cluster["operation_cycles"]
    issue = issue + demand.items * cluster["item_cycles"] + demand.barriers * cluster["barrier_cycles"]
    issue = issue * driver["cycle_ratio"]
    stall_cycles = (
        demand.l1_misses * cluster["l2_hit_cycles"]
        + demand.page_walks * cluster["page_walk_cycles"]
        + demand.scattered_lines * cluster["l2_miss_cycles"]
        + demand.atomics * cluster["atomic_cycles"]
    )
    stall_ns = (
        demand.scattered_lines * cluster["l2_miss_ns"] + demand.streamed_lines * cluster["streamed_line_ns"]
    )
    one_core_s = (issue + stall_cycles) * cycle_s + stall_ns * 1e-9
    bus_s = demand.lines * line_bytes / (cluster["bandwidth_gb_s"] * 1e9)
    time_s = _overlapped(one_core_s * demand.busiest_core_share, bus_s) + _LEAST_S
    core_s = time_s / demand.busiest_core_share
    return KernelTime(time_s, core_s, issue * cycle_s / core_s)


def gpu_time(demand: Demand, gpu: Mapping[str, float], mhz: Numbers, line_bytes: float) -> KernelTime:
    """Arithmetic, loads and stores, and the bus work side by side, given enough work-items to fill them."""
    cycle_s = 1e-6 / mhz
    memory_cycles = (
        demand.accesses * gpu["access_cycles"]
        + demand.atomics * gpu["atomic_cycles"]
        + demand.barriers * gpu["barrier_cycles"]
    )
    issue_s = _overlapped(_arithmetic_cycles(demand, gpu), memory_cycles) * cycle_s
    starting_s = demand.items * gpu["item_cycles"] * cycle_s / gpu["cores"]
    # A work-item has one instruction in flight, so it gets at most its share of a full pipeline.
    slowest = np.maximum(demand.busiest_core_share, demand.busiest_item_share * gpu["saturating_items"])
    scattered_share = demand.scattered_lines / np.maximum(1.0, demand.scattered_lines + demand.streamed_lines)
    lines = demand.lines * (1 + scattered_share * (gpu["scattered_ratio"] - 1))
    # Work-items in step all miss at once, so a core has nothing else to do while its lines arrive.
    filling_s = lines * gpu["line_cycles"] * cycle_s
    cores_s = (
        issue_s * slowest + filling_s * demand.busiest_core_share + demand.waits * gpu["l2_miss_ns"] * 1e-9
    )
    bus_s = lines * line_bytes / (gpu["bandwidth_gb_s"] * 1e9)
    busy_s = _overlapped(np.maximum(cores_s, starting_s), bus_s) + _LEAST_S
    core_s = busy_s / demand.busiest_core_share
    return KernelTime(busy_s + gpu["dispatch_s"], core_s, (issue_s + filling_s) / core_s)


def _arithmetic_cycles(demand: Demand, core: Mapping[str, float]) -> Numbers:
    return (
        demand.simple * core["operation_cycles"]
        + (demand.floats + demand.doubles * core["double_ratio"]) * core["float_cycles"]
        + demand.divisions * core["division_cycles"]
        + demand.transcendentals * core["transcendental_cycles"]
        + demand.pixels * core["image_cycles"]
    )


def _overlapped(first: Numbers, second: Numbers) -> Numbers:
    """The longer of two parts that run at once, and up to 26% more where they are alike and queue."""
    return np.cbrt(first**3 + second**3)
