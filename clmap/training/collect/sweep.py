"""A training table from real hardware: every job in every configuration."""

import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clmap.analysis.program import frontend_name
from clmap.core.config import Configuration
from clmap.core.errors import InputError, warn_once
from clmap.hardware.protocol import RealPlatform
from clmap.policy.models.identity import identity
from clmap.training.collect import parts
from clmap.training.collect.bench import Task
from clmap.training.collect.checkpoint import Checkpoint
from clmap.training.collect.jobs import Job
from clmap.training.collect.worker import Worker
from clmap.training.table import Table
from clmap.workloads import registry

_QUICK_STEPS = 3


def configurations(platform: RealPlatform, *, quick: bool) -> list[Configuration]:
    """Those that can really be set, fastest first."""
    if not platform.topology.devices:
        raise InputError("this machine has no OpenCL device that is worth measuring. See `clmap doctor`.")
    configs = []
    for cluster in reversed(platform.topology.clusters):
        steps: Sequence[int | None] = cluster.mhz[::-1]
        if steps and not platform.controls_clock(cluster.name):
            warn_once(
                "no permission to set clocks, so only clusters and devices are measured. "
                "`clmap doctor` prints the rule to install."
            )
            steps = ()
        if quick and len(steps) > _QUICK_STEPS:
            steps = [steps[(len(steps) - 1) * at // (_QUICK_STEPS - 1)] for at in range(_QUICK_STEPS)]
        devices = platform.topology.devices
        configs += [Configuration(cluster.name, mhz, x.id) for mhz in steps or [None] for x in devices]
    return configs


def describe_sweep(platform: RealPlatform, program: Sequence[str], *, quick: bool) -> dict[str, Any]:
    """What must not change between the runs of one sweep, each under the name that a message gives it."""
    subject: list[Any]
    if program:
        files = [Path(word) for word in program if os.path.isfile(word)]
        subject = [*program, *((path.stat().st_size, path.stat().st_mtime_ns) for path in files[:1])]
    else:
        subject = [zlib.crc32("".join(registry.get(name).source for name in registry.names()).encode())]
    return {
        "platform": identity(platform.topology),
        "choice of --quick": quick,
        "set of configurations": list(map(str, configurations(platform, quick=quick))),
        "driver": [platform.driver_version(device.id) for device in platform.topology.devices],
        "source of energy figures": [platform.can_price_energy, platform.shortest_measurable_s > 0],
        "front end": frontend_name(),
        "program": subject,
    }


class Sweep:
    def __init__(self, jobs: Sequence[Job], configs: Sequence[Configuration], checkpoint: Checkpoint) -> None:
        self._jobs = jobs
        self._configs = configs
        self._checkpoint = checkpoint
        self._devices = list(dict.fromkeys(config.device for config in configs))

    def remaining(self) -> list[tuple[Job, str]]:
        return [
            (job, device) for job in self._jobs for device in self._devices if not self._over(job, device)
        ]

    def measure(self, worker: Worker, advance: Callable[[float], None]) -> None:
        """Advances by 1 for each of `remaining`."""
        for job, device in self.remaining():
            self._measure(worker, self._task(job, device), advance)

    def failures(self) -> list[str]:
        return [
            f"{job.name} on {device}: {failure}"
            for job in self._jobs
            for device in self._devices
            if (failure := self._checkpoint.outcomes[job.name, device])
        ]

    def table(self, platform: RealPlatform) -> Table:
        readings = self._checkpoint.readings
        rows = []
        for job in self._jobs:
            if configs := [x for x in self._configs if self._checkpoint.outcomes[job.name, x.device] is None]:
                rows += parts.measured_rows(job, configs, readings)
        return Table(platform.topology, parts.source_of(readings), frontend_name(), rows)

    def _over(self, job: Job, device: str) -> bool:
        if (job.name, device) not in self._checkpoint.outcomes:
            return False
        return bool(self._checkpoint.outcomes[job.name, device]) or not self._task(job, device).wanted

    def _task(self, job: Job, device: str) -> Task:
        configs = tuple(config for config in self._configs if config.device == device)
        keys = (key for group in job.groups for x in configs for key in parts.parts_of(job, group, x))
        return Task(job, configs, frozenset(key for key in keys if key not in self._checkpoint.readings))

    def _measure(self, worker: Worker, task: Task, advance: Callable[[float], None]) -> None:
        step, left = 1 / (len(task.wanted) + 1), 1.0

        def keep(part: str, where: str, reading: parts.Reading) -> None:
            nonlocal left
            self._checkpoint.add_reading(part, where, reading)
            left -= step
            advance(step)

        self._checkpoint.add_outcome(task.job.name, task.device, worker.run(task, keep))
        advance(left)
