"""Measures jobs one at a time against the budget, and keeps every reading for a run that is interrupted."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from clmap.core.config import Configuration
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.training.collect import filling, parts
from clmap.training.collect.checkpoint import Checkpoint
from clmap.training.collect.jobs import SweepJob
from clmap.training.collect.sweep import Sweep, configurations
from clmap.training.collect.worker import OutOfTime
from clmap.training.learn.residuals import top_clocks
from clmap.training.learn.rigs import WARM_WINDOWS, Rig
from clmap.training.table import Row

_MOST_CARRIED = 0.6
"""Of the budget. A run that resumes needs the rest to fit, to train and to score."""


class BudgetedSweep:
    """Times are shares of the budget. What an interrupted run spent on measuring counts as spent."""

    def __init__(
        self,
        rig: Rig,
        board: SimulatedPlatform,
        checkpoint: Checkpoint,
        budget_s: float,
        started_s: float,
        window_s: float,
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        """`window_s` is the least that the meter can measure, and 0 without one."""
        self.budget_s = budget_s
        self.failures: list[str] = []
        self.every = configurations(board)
        self.quick = filling.choose(self.every)
        rising = board.topology.configurations()
        self.tops = [config for config in self.every if rising.index(config) in top_clocks(rising)[0]]
        self._rig, self._board, self._checkpoint, self._advance = rig, board, checkpoint, advance
        self._window_s, self._metering_s = window_s, 0.0
        self._started_s = started_s - min(checkpoint.spent_s, _MOST_CARRIED * budget_s)
        self._shown = 0.0

    def spent(self) -> float:
        share = (self._rig.now_s() - self._started_s) / self.budget_s
        self._advance(share - self._shown)
        self._shown = share
        return share

    def allow_metering(self, share: float) -> None:
        """From now on, this much more may go on waiting for the meter. Other jobs are only timed."""
        self._metering_s = share * self.budget_s

    def has_measured(self, job: SweepJob) -> bool:
        return all(
            (job.name, device.id) in self._checkpoint.outcomes for device in self._board.topology.devices
        )

    def measure(self, job: SweepJob, configs: Sequence[Configuration], until: float) -> list[Row]:
        """Its rows in `configs`, of which only a few are run. There are none if the time runs out first."""
        job = replace(job, is_metered=self._can_meter(job, configs))
        sweep = Sweep([job], self._board, self._checkpoint, quick=True, configs=configs)
        started_s, self._rig.deadline_s = self._rig.now_s(), self._started_s + until * self.budget_s
        try:
            sweep.measure(self._rig, self._note_progress)
        except OutOfTime:
            return []
        finally:
            self._checkpoint.add_time(self._rig.now_s() - started_s)
        self.failures += sweep.failures()
        return list(sweep.table().rows)

    def _note_progress(self, _: float) -> None:
        self.spent()

    def _can_meter(self, job: SweepJob, configs: Sequence[Configuration]) -> bool:
        if not self._window_s:
            return False
        run = filling.choose(configs)
        keys = {key for group in job.groups for config in run for key in parts.parts_of(job, group, config)}
        waiting_s = WARM_WINDOWS * self._window_s * len(keys - self._checkpoint.readings.keys())
        if waiting_s > self._metering_s:
            return False
        self._metering_s -= waiting_s
        return True
