"""A training table from real hardware: every job in every configuration."""

import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from clmap.analysis.program import frontend_name
from clmap.core.config import Configuration
from clmap.core.errors import InputError, warn_once
from clmap.core.settings import Settings
from clmap.hardware.protocol import Platform, RealPlatform
from clmap.mapper.execution.saved import device_names
from clmap.policy.models.identity import identity
from clmap.training.collect import filling, parts
from clmap.training.collect.bench import Task
from clmap.training.collect.checkpoint import Checkpoint
from clmap.training.collect.jobs import SweepJob
from clmap.training.collect.worker import OnReading
from clmap.training.table import Table
from clmap.workloads import registry


def configurations(platform: Platform) -> list[Configuration]:
    """Those that can really be set, fastest first."""
    topology = platform.topology
    if not topology.devices:
        raise InputError("this machine has no OpenCL device that is worth measuring. See `clmap doctor`.")

    def settable(steps: tuple[int, ...], permitted: bool) -> Sequence[int | None]:
        if steps and not permitted:
            warn_once(
                "no permission to set some clocks, so those are not swept. "
                "`clmap doctor` prints the rule to install."
            )
        return steps[::-1] if steps and permitted else [None]

    return [
        Configuration(cluster.name, mhz, device.id, device_mhz)
        for cluster in reversed(topology.clusters)
        for mhz in settable(cluster.mhz, platform.controls_clock(cluster.name))
        for device in topology.devices
        for device_mhz in settable(device.mhz, platform.controls_device_clock(device.id))
    ]


def describe_sweep(
    platform: RealPlatform, settings: Settings, program: Sequence[str], *, quick: bool
) -> dict[str, Any]:
    """What must not change between the runs of one sweep, each under the name that a message gives it."""
    measured = filling.choose(configurations(platform)) if quick else configurations(platform)
    subject: list[Any]
    if program:
        files = [Path(word) for word in program if os.path.isfile(word)]
        subject = [*program, *((path.stat().st_size, path.stat().st_mtime_ns) for path in files[:1])]
    else:
        subject = [zlib.crc32("".join(registry.get(name).source for name in registry.names()).encode())]
    return {
        "platform": identity(platform.topology),
        "choice of --quick": quick,
        "set of configurations": list(map(str, measured)),
        "driver": [platform.driver_version(device.id) for device in platform.topology.devices],
        "source of energy figures": [platform.can_price_energy, platform.shortest_measurable_s > 0],
        "meter or base_w": [settings.meter, settings.base_w],
        "front end": frontend_name(),
        "program": subject,
    }


class JobRunner(Protocol):
    def run(self, task: Task, on_reading: OnReading) -> str | None:
        """Why the task failed, or None."""


class Sweep:
    """With `quick`, it measures only some configurations, and its table has the rest filled in.

    With `configs`, which start with the fastest host setting, those stand in place of the platform's.
    """

    def __init__(
        self,
        jobs: Sequence[SweepJob],
        platform: Platform,
        checkpoint: Checkpoint,
        *,
        quick: bool,
        configs: Sequence[Configuration] = (),
    ) -> None:
        self._jobs = jobs
        self._platform = platform
        self._checkpoint = checkpoint
        self._every_config = list(configs) or configurations(platform)
        self._configs = filling.choose(self._every_config) if quick else self._every_config

    def remaining(self) -> list[tuple[SweepJob, str]]:
        return [
            (job, device)
            for job in self._jobs
            for device in self._devices(job)
            if not self._over(job, device)
        ]

    def measure(self, worker: JobRunner, advance: Callable[[float], None]) -> None:
        """Advances by 1 for each of `remaining`."""
        for job, device in self.remaining():
            self._measure(worker, self._task(job, device), advance)

    def failures(self) -> list[str]:
        homeless = [
            f"{job.name}: it cannot move, and its own device is no target here"
            for job in self._jobs
            if not self._devices(job)
        ]
        return homeless + [
            f"{job.name} on {device}: {failure}"
            for job in self._jobs
            for device in self._devices(job)
            if (failure := self._checkpoint.outcomes[job.name, device])
        ]

    def other_jobs(self) -> set[str]:
        """Those that the checkpoint has from a command with another choice of workloads, sizes or shard."""
        return {job for job, _ in self._checkpoint.outcomes} - {job.name for job in self._jobs}

    def capped_readings(self) -> int:
        """How many were taken with a device below the clock that they are filed under."""
        asked = {str(config): config.device_mhz for config in self._configs}
        readings = self._checkpoint.readings.items()
        return sum(x.device_mhz_reached not in (None, asked.get(where)) for (_, where), x in readings)

    def table(self) -> Table:
        readings, rows = dict(self._checkpoint.readings), []
        for job in self._jobs:
            sound = [x for x in self._devices(job) if self._checkpoint.outcomes[job.name, x] is None]
            measured, every = (
                [x for x in own if x.device in sound] for own in (self._configs, self._every_config)
            )
            if len(measured) < len(every):
                readings |= parts.filled_in(job, measured, every, readings, self._platform.description)
            if every:
                rows += parts.measured_rows(job, every, readings, "".join(self._home(job)))
        start_up = parts.process_costs(parts.START_UP, 1, self._every_config, readings)
        byte_copy = parts.process_costs(parts.MOVE, parts.MOVE_BYTES, self._every_config, readings)
        return Table(
            self._platform.topology, parts.source_of(readings), frontend_name(), rows, start_up, byte_copy
        )

    def _devices(self, job: SweepJob) -> list[str]:
        return self._home(job) if job.stays else [device.id for device in self._platform.topology.devices]

    def _home(self, job: SweepJob) -> list[str]:
        """The device that a captured program chose, if it is a target here."""
        platform = cast(RealPlatform, self._platform)
        devices = [device.id for device in platform.topology.devices if job.captured]
        # Of two devices with one name, as on an XU3, the first is the one that a program gets by default.
        return [x for x in devices if tuple(device_names(platform.device(x))) == job.home][:1]

    def _over(self, job: SweepJob, device: str) -> bool:
        if (job.name, device) not in self._checkpoint.outcomes:
            return False
        return bool(self._checkpoint.outcomes[job.name, device]) or not self._task(job, device).wanted

    def _task(self, job: SweepJob, device: str) -> Task:
        configs = tuple(config for config in self._configs if config.device == device)
        keys = (key for group in job.groups for x in configs for key in parts.parts_of(job, group, x))
        once = [(parts.START_UP, device), (parts.MOVE, device)] if job.captured else []
        return Task(job, configs, frozenset({*keys, *once} - self._checkpoint.readings.keys()))

    def _measure(self, worker: JobRunner, task: Task, advance: Callable[[float], None]) -> None:
        step, left = 1 / (len(task.wanted) + 1), 1.0

        def keep(part: str, where: str, reading: parts.Reading) -> None:
            nonlocal left
            self._checkpoint.add_reading(part, where, reading)
            left -= step
            advance(step)

        self._checkpoint.add_outcome(task.job.name, task.device, worker.run(task, keep))
        advance(left)
