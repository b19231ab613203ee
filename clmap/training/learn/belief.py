"""What is believed of a machine so far: its fitted platform file, and the corrections to its simulation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clmap.core.cost import Goal
from clmap.hardware.description import Description
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.training.calibrate.evidence import BOARD_POWER, TIME, MeasuredRun, Measurement, WeightedLaunch
from clmap.training.calibrate.fit import fit
from clmap.training.collect.jobs import SweepJob
from clmap.training.collect.simulated import mean_launches
from clmap.training.dataset import Dataset
from clmap.training.learn.residuals import Residuals, top_clocks
from clmap.training.table import Row

Measured = Sequence[tuple[SweepJob, Row]]
"""Jobs of one launch each, with their costs."""

_TIME_ERROR, _WATTS_ERROR = 0.1, 0.04
_FIT_STEPS = 12
_LOOSENESS = 2.0
"""An unknown machine may be further from the typical constants than a board of the XU3's kind."""


@dataclass(frozen=True, slots=True)
class FittedMachine:
    platform: SimulatedPlatform
    residuals: Residuals

    @classmethod
    def fitted(cls, start: Description, measured: Measured) -> "FittedMachine":
        description = fit(start, list(_measurements(measured)), looseness=_LOOSENESS, steps=_FIT_STEPS)
        return cls.corrected(SimulatedPlatform(description), measured)

    @classmethod
    def corrected(cls, platform: SimulatedPlatform, measured: Measured) -> "FittedMachine":
        """With new corrections to the same platform file, which is far quicker than fitting it again."""
        data = Dataset.of(platform.topology, [row for _, row in measured], platform.topology.configurations())
        costs = mean_launches(platform, [job.groups for job, _ in measured])
        bare = np.array([not (job.groups[0].host_s or job.groups[0].copy_bytes) for job, _ in measured])
        watts = costs.energy_j / costs.time_s
        return cls(platform, Residuals.fit(data.take(bare), costs.time_s[bare], watts[bare]))

    def priced(self, data: Dataset, jobs: Sequence[SweepJob]) -> Dataset:
        """`data`, which has the rows of `jobs`, with the costs that they are believed to have."""
        rows = [groups for job in jobs for groups in job.by_kernel.values()]
        whole, bare = (mean_launches(self.platform, rows, with_host=x) for x in (True, False))
        factors = self.residuals.time_factors(data)
        return replace(
            data,
            time_s=whole.time_s + bare.time_s * (factors - 1),
            kernel_time_s=bare.time_s * factors,
            energy_j=whole.energy_j + bare.energy_j * (factors * np.exp(self.residuals.watts_bias) - 1),
        )

    def doubts(self, data: Dataset, goals: Sequence[Goal]) -> np.ndarray:
        """For each row of `priced`, what its choices would lose if one tree or another were right."""
        assert data.energy_j is not None
        tops, _ = top_clocks(data.configs)
        opinions = self.residuals.opinions(data)
        factors = np.exp(opinions - opinions.mean(axis=0))
        changes = 1 + (factors - 1) * (data.kernel_time_s / data.time_s)[:, tops]
        doubts = np.zeros(len(data))
        for goal in goals:
            costs = np.log(goal.score(data.time_s[:, tops] * changes, data.energy_j[:, tops] * changes))
            chosen = costs[:, np.arange(len(data)), costs.mean(axis=0).argmin(axis=1)]
            doubts += (chosen - costs.min(axis=2)).mean(axis=0)
        return doubts


def _measurements(measured: Measured) -> Iterator[Measurement]:
    for job, row in measured:
        (group,) = job.groups
        launches = (WeightedLaunch(row.kernel, group.work, 1.0, group.host_s, group.copy_bytes),)
        for config, sample in row.samples.items():
            if not sample.filled:
                run = MeasuredRun(launches, config.cluster, config.mhz, config.device, config.device_mhz)
                yield Measurement("measured times", None, run, TIME, sample.time_s, _TIME_ERROR)
                if sample.energy_j:
                    watts = sample.energy_j / sample.time_s
                    yield Measurement("measured watts", None, run, BOARD_POWER, watts, _WATTS_ERROR)
