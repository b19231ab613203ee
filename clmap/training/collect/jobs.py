"""What a sweep covers: built-in workloads at their sizes, or launches captured from a program."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from clmap.core.config import Configuration
from clmap.core.errors import InputError, unknown
from clmap.policy.models.inputs import launch_inputs, mean_inputs
from clmap.training.table import Row, Sample
from clmap.workloads import registry
from clmap.workloads.generated import catalogue
from clmap.workloads.profile import LaunchGroup, profile
from clmap.workloads.workload import SIZES, STUDY

MEASURED_SIZES = SIZES[:4]
"""Larger ones take hours each at a board's slowest clock."""
_QUICK_OPERATIONS = 3e8
_QUICK_BYTES = 64 << 20
_QUICK_LAUNCHES = 3000


@dataclass(frozen=True, slots=True)
class SweepJob:
    """Launches that share their buffers, and so run together. Each kernel among them becomes a row."""

    program: str
    family: str
    size: str
    groups: tuple[LaunchGroup, ...]
    captured: Path | None = None
    """The record of a captured launch, which is then the only group."""
    stays: str = ""
    """Why a captured launch may not run on any device but its own; empty if it may."""
    home: tuple[str, ...] = ()
    """The names of that device's driver, and of the device."""
    gives_host_time: bool = False
    """Whether its groups' `host_s` stands, as a captured program's does, and the workload's is not timed."""
    is_metered: bool = True
    """Without watts, a measurement need not last for several periods of the meter."""

    @property
    def name(self) -> str:
        kernel = f" {self.groups[0].kernel.name}" if self.captured else ""
        return f"{self.program}{kernel} ({self.size})"

    @property
    def by_kernel(self) -> dict[str, list[LaunchGroup]]:
        found = defaultdict(list)
        for group in self.groups:
            found[group.kernel.name].append(group)
        return found

    def row(self, groups: Sequence[LaunchGroup], costs: Mapping[Configuration, Sample], home: str) -> Row:
        """Of one kernel's `groups`. `home` is the id of the device that a captured program chose."""
        inputs = mean_inputs((group_inputs(group), group.count) for group in groups)
        labels = self.program, self.family, self.size, groups[0].kernel.name
        return Row(
            *labels, sum(group.count for group in groups), inputs, costs, home if self.captured else ""
        )


def group_inputs(group: LaunchGroup) -> dict[str, float]:
    return launch_inputs(
        group.kernel, group.shape, host_s=group.host_s, copy_bytes=group.copy_bytes, work=group.work
    )


def choose_workloads(names: Sequence[str], sizes: Sequence[str], *, simulated: bool) -> list[tuple[str, str]]:
    """Pairs of a workload and a size. Empty `names` or `sizes` mean all that suit the platform."""
    known = (*SIZES, STUDY)
    wanted = [size.strip().lower() for size in sizes] or (known if simulated else MEASURED_SIZES)
    for size in wanted:
        if size not in known:
            raise unknown("size", size, known)
    workloads = {workload.name: workload for workload in map(registry.get, names or registry.names())}
    pairs = [(name, size) for name in workloads for size in workloads[name].sizes if size in wanted]
    if not pairs:
        raise InputError(f"none of these workloads has the size {' or '.join(wanted)}.")
    return pairs


def generated_workloads(
    count: int, sizes: Sequence[str] = (), *, simulated: bool = True
) -> list[tuple[str, str]]:
    """The first `count`, likewise. Their largest size takes minutes a launch at a board's slowest clock."""
    names = [catalogue.generated_name(number) for number in range(count)]
    return choose_workloads(names, sizes or catalogue.SIZES[: None if simulated else -1], simulated=simulated)


def workload_job(name: str, size: str) -> SweepJob:
    return SweepJob(name, registry.get(name).family, size, profile(name, size))


def quick_selection(jobs: Sequence[SweepJob]) -> list[SweepJob]:
    """Jobs that should be short. Judged from the code alone, so that all boards of a sweep agree."""
    # The first two sizes are both mostly the cost of launching, so one of them is enough.
    return [job for job in jobs if job.size == SIZES[1] or (job.size != SIZES[0] and _is_short(job))]


def _is_short(job: SweepJob) -> bool:
    operations = 0.0
    for group in job.groups:
        work = group.work
        each = sum(work.operations.values()) + sum(access.count for access in work.accesses)
        operations += group.count * each
    return (
        operations <= _QUICK_OPERATIONS
        and max(group.shape.transfer_bytes for group in job.groups) <= _QUICK_BYTES
        and sum(group.count for group in job.groups) <= _QUICK_LAUNCHES
    )


@dataclass(frozen=True, slots=True)
class Shard:
    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
        if match is None or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"{text!r} is not a shard. Write I/N with I from 1 to N, such as 2/3.")
        return cls(int(match[1]), int(match[2]))

    def select(self, jobs: Sequence[SweepJob]) -> list[SweepJob]:
        # Dealt out size by size, so that no board gets all the large ones.
        dealt = sorted(jobs, key=lambda job: (job.size, job.name))[self.number - 1 :: self.of]
        names = {job.name for job in dealt}
        if not names:
            raise InputError(f"shard {self.number}/{self.of} is empty: N can be {len(jobs)} at most here.")
        return [job for job in jobs if job.name in names]
