"""The constants that a platform file may hold: their units, limits and typical values."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum


class Need(Enum):
    POWER = "power"
    """Without it there is no power model."""
    SIMULATION = "simulation"
    OPTIONAL = "optional"
    """The typical value stands in."""


@dataclass(frozen=True, slots=True)
class Spec:
    typical: float
    """A round figure for hardware of this kind, from no one board. A fit starts here."""
    low: float
    high: float
    spread: float = 0.0
    """How far a board is expected to stray from its prior, as a deviation of logarithms. 0: never fitted."""
    need: Need = Need.SIMULATION
    whole: bool = False


@dataclass(frozen=True, slots=True)
class Constant:
    value: float
    origin: str | None = None
    """One of `ORIGINS`, or None for a bare number."""
    note: str = ""
    """The source's name, what it was fitted to, or why it was assumed."""
    prior: float | None = None
    """Where the fit started, so that fitting again does not start from its own answer."""


ORIGINS = ("fitted", "source", "assumed")

_POWER, _OPTIONAL = Need.POWER, Need.OPTIONAL

HOST = {
    "stall_share": Spec(0.3, 0, 1, 0.7),
    "enqueue_s": Spec(180e-6, 0, 1, need=_OPTIONAL),
    "clock_switch_s": Spec(2e-4, 0, 1),
    "cluster_switch_s": Spec(5e-4, 0, 1),
    "base_w": Spec(0, 0, 1000, 0.7, _OPTIONAL),
    "c_per_w": Spec(8, 0.01, 1000, need=_OPTIONAL),
    "ambient_c": Spec(35, -60, 150, need=_OPTIONAL),
}

MEMORY = {
    "idle_w": Spec(0, 0, 1000, 0.7, _OPTIONAL),
    "line_nj": Spec(5, 0, 1000, 0.7),
    "host_w": Spec(0, 0, 1000, 0.7, _OPTIONAL),
    "line_bytes": Spec(64, 8, 1024, need=_OPTIONAL, whole=True),
    "page_bytes": Spec(4096, 1024, 2**30, need=_OPTIONAL, whole=True),
}

CLUSTER = {
    "nominal_mhz": Spec(2000, 10, 20_000, need=_OPTIONAL),
    "resting_mhz": Spec(10, 10, 20_000, need=_OPTIONAL),
    "idle_w": Spec(0.3, 1e-4, 1000, 1.5, _POWER),
    "core_w": Spec(0.7, 1e-4, 1000, 1.5, _POWER),
    "leakage_share": Spec(0.2, 0, 1, 0.7, _OPTIONAL),
    "stalled_power_share": Spec(0.5, 0, 1, 0.4, _OPTIONAL),
    "host_cycle_ratio": Spec(1, 0.01, 100, 0.5, _OPTIONAL),
    "host_stall_ratio": Spec(1, 0.01, 100, 0.5, _OPTIONAL),
    "l1_kib": Spec(32, 1, 2**14),
    "l2_kib": Spec(1024, 16, 2**21),
    "tlb_entries": Spec(512, 4, 2**20, whole=True),
    "vector_lanes": Spec(4, 1, 64, whole=True),
    "operation_cycles": Spec(0.5, 1e-3, 1000, 0.7),
    "float_cycles": Spec(1, 1e-3, 1000, 0.7),
    "item_cycles": Spec(5, 0, 1e4, 0.7),
    "double_ratio": Spec(2, 0.1, 1000, 0.5),
    "division_cycles": Spec(20, 0, 1e4, 0.5),
    "transcendental_cycles": Spec(60, 0, 1e4, 0.5),
    "atomic_cycles": Spec(40, 0, 1e4, 0.5),
    "barrier_cycles": Spec(15, 0, 1e4, 0.5),
    "image_cycles": Spec(40, 0, 1e4, 0.5, _OPTIONAL),
    "l2_hit_cycles": Spec(15, 0, 1000, 0.5),
    "page_walk_cycles": Spec(20, 0, 1e4, 0.5),
    "l2_miss_cycles": Spec(20, 0, 1e4, 0.7),
    "l2_miss_ns": Spec(80, 0, 1e4, 0.7),
    "streamed_line_ns": Spec(30, 0, 1e4, 0.7),
    "bandwidth_gb_s": Spec(4, 0.01, 1e4, 0.7),
}

_DEVICE = {
    "launch_s": Spec(1e-4, 1e-8, 1, 1.0),
    "copy_ns_per_byte": Spec(1, 0, 1000, 0.7),
    "build_s": Spec(0, 0, 1000, 1.0, _OPTIONAL),
    "open_s": Spec(0, 0, 1000, 1.0, _OPTIONAL),
}

CPU_DEVICE = {
    **_DEVICE,
    "cycle_ratio": Spec(1, 1e-3, 1e6, 1.5, _OPTIONAL),
}

GPU_DEVICE = {
    "idle_w": Spec(0.05, 0, 1000, 1.0, _POWER),
    "core_w": Spec(0.5, 1e-4, 1000, 1.0, _POWER),
    "cores": Spec(4, 1, 4096, need=_POWER, whole=True),
    "stalled_power_share": Spec(0.5, 0, 1, 0.4, _OPTIONAL),
    "nominal_mhz": Spec(600, 10, 20_000),
    **_DEVICE,
    "dispatch_s": Spec(5e-5, 0, 1, 0.7),
    "l2_kib": Spec(128, 4, 2**21, 0.4),
    "conflict_bytes": Spec(1024, 8, 2**20, 0.7),
    "resident_items": Spec(256, 1, 2**16, whole=True),
    "saturating_items": Spec(128, 1, 2**16, 0.5),
    "vector_lanes": Spec(4, 1, 64, whole=True),
    "operation_cycles": Spec(0.25, 1e-4, 1000, 0.7),
    "float_cycles": Spec(0.25, 1e-4, 1000, 0.7),
    "access_cycles": Spec(1, 1e-3, 1000, 0.4),
    "item_cycles": Spec(1, 0, 1e4, 0.5),
    "double_ratio": Spec(2, 0.1, 1000, 0.5),
    "division_cycles": Spec(2, 0, 1e4, 0.5),
    "transcendental_cycles": Spec(3, 0, 1e4, 0.5),
    "atomic_cycles": Spec(8, 0, 1e4, 0.5),
    "barrier_cycles": Spec(2, 0, 1e4, 0.5),
    "image_cycles": Spec(1, 0, 1e4, 0.5, _OPTIONAL),
    "l2_miss_ns": Spec(200, 0, 1e5, 0.5),
    "line_cycles": Spec(16, 0, 1e4, 0.5),
    "scattered_ratio": Spec(1.5, 1, 100, 0.3),
    "bandwidth_gb_s": Spec(10, 0.01, 1e5, 0.7),
}

DEVICE_KINDS: Mapping[str, Mapping[str, Spec]] = {
    "cpu": CPU_DEVICE,
    "gpu": GPU_DEVICE,
    "accelerator": GPU_DEVICE,
}
