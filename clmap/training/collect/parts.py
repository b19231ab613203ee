"""A launch's cost in three parts, each measured alone: the kernel, the copies, and the host's work.

Measured together, a long and noisy host part would hide the difference between two devices.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.training.collect.jobs import Job
from clmap.training.collect.repeats import CONFIDENCE_GAP
from clmap.training.table import Row, Sample
from clmap.workloads.profile import LaunchGroup

STAND_IN = "stand-in for a program's host work"


@dataclass(frozen=True, slots=True)
class Reading:
    """One part in one configuration."""

    time_s: float
    gap: float
    runs: int
    kernel_time_s: float | None = None
    watts: float | None = None
    metered: bool = False
    mhz_reached: float | None = None
    temperature_c: float | None = None


Readings = Mapping[tuple[str, str], Reading]


def kernel_part(job: Job, group: LaunchGroup) -> str:
    """Groups that differ only in the work around them share a name, and so one measurement."""
    shape = group.shape
    sizes = shape.global_size, shape.local_size, sorted(shape.scalars.items())
    return f"{job.name}: {group.kernel.name} {sizes} {sorted(shape.buffer_bytes.items())}"


def copies_part(group: LaunchGroup) -> str:
    return f"copies of {round(group.copy_bytes)} bytes"


def host_part(job: Job, group: LaunchGroup) -> str:
    return STAND_IN if job.captured else f"{job.name}: host before launch {group.index}"


def host_setting(config: Configuration) -> str:
    """Host parts are measured once for all devices."""
    return config.cluster if config.mhz is None else f"{config.cluster}@{config.mhz}"


def parts_of(job: Job, group: LaunchGroup, config: Configuration) -> list[tuple[str, str]]:
    """The keys of the readings that make up this group's cost."""
    keys = [(kernel_part(job, group), str(config)), (host_part(job, group), host_setting(config))]
    return [*keys, (copies_part(group), str(config))] if round(group.copy_bytes) else keys


def measured_rows(job: Job, configs: Sequence[Configuration], readings: Readings) -> list[Row]:
    """The job's rows in `configs`, which start with the fastest host setting."""
    fastest = host_setting(configs[0])
    if not job.captured:
        timed = [replace(x, host_s=readings[host_part(job, x), fastest].time_s) for x in job.groups]
        job = replace(job, groups=tuple(timed))

    def sample(groups: list[LaunchGroup], config: Configuration) -> Sample:
        shares: dict[tuple[str, str], float] = defaultdict(float)
        launches = sum(group.count for group in groups)
        for group in groups:
            for key in parts_of(job, group, config):
                # A program's own host time is known at one setting, and scales as the stand-in's does.
                scale = group.host_s / readings[STAND_IN, fastest].time_s if key[0] == STAND_IN else 1.0
                shares[key] += scale * group.count / launches
        return _sum([(readings[key], share) for key, share in shares.items()])

    return list(job.rows(lambda groups: {config: sample(groups, config) for config in configs}))


def _sum(parts: Sequence[tuple[Reading, float]]) -> Sample:
    time_s = sum(part.time_s * share for part, share in parts)
    gap = math.hypot(*(part.gap * part.time_s * share for part, share in parts)) / time_s
    energies_j = [part.watts * part.time_s * share for part, share in parts if part.watts]
    kernels = [(part, share) for part, share in parts if part.kernel_time_s is not None]
    return Sample(
        time_s,
        energy_j=sum(energies_j) if len(energies_j) == len(parts) else None,
        kernel_time_s=sum((part.kernel_time_s or 0.0) * share for part, share in kernels),
        runs=min(part.runs for part, _ in kernels),
        converged=gap < CONFIDENCE_GAP,
        mhz_reached=min((part.mhz_reached for part, _ in parts if part.mhz_reached), default=None),
        temperature_c=max((x.temperature_c for x, _ in parts if x.temperature_c is not None), default=None),
    )


def source_of(readings: Readings) -> Source:
    """`estimated` if any watts came from a power model, or the stand-in scaled a time or lent its watts."""
    stand_ins = [reading for (part, _), reading in readings.items() if part == STAND_IN]
    scaled = len(stand_ins) > 1 or any(reading.watts for reading in stand_ins)
    modelled = any(reading.watts and not reading.metered for reading in readings.values())
    return Source.ESTIMATED if scaled or modelled else Source.MEASURED
