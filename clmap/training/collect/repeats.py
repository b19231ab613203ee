"""Repeating a measurement until it is sure enough."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from clmap.core.statistics import student_t

CONFIDENCE_GAP = 0.05
"""The paper's rule: the 95% confidence interval is narrower than this share of the mean."""


@dataclass(frozen=True, slots=True)
class Effort:
    min_runs: int
    max_runs: int
    max_s: float
    """No new run starts after this long, whatever the interval."""
    timeout_s: float
    """A worker that is silent for this long is taken to hang."""


FULL = Effort(min_runs=5, max_runs=1000, max_s=5.0, timeout_s=600.0)
QUICK = Effort(min_runs=3, max_runs=100, max_s=0.03, timeout_s=60.0)


class Times:
    """The geometric mean of some times, as the paper takes it, with its confidence interval."""

    def __init__(self) -> None:
        self.runs = 0
        self._mean_log = 0.0
        self._squares = 0.0

    def add(self, time_s: float) -> None:
        log = math.log(max(time_s, 1e-9))
        self.runs += 1
        step = log - self._mean_log
        self._mean_log += step / self.runs
        self._squares += step * (log - self._mean_log)

    @property
    def mean_s(self) -> float:
        return math.exp(self._mean_log)

    @property
    def gap(self) -> float:
        """The 95% interval's width as a share of the mean, or 1 if it is wider or unknown."""
        if self.runs < 2:
            return 1.0
        standard_error = math.sqrt(self._squares / (self.runs - 1) / self.runs)
        return min(2 * math.sinh(min(student_t(self.runs - 1) * standard_error, 1.0)), 1.0)


def is_enough(times: Times, elapsed_s: float, effort: Effort) -> bool:
    is_sure = times.runs >= effort.min_runs and times.gap < CONFIDENCE_GAP
    return is_sure or times.runs >= effort.max_runs or (elapsed_s >= effort.max_s and times.runs >= 2)


def repeat(run: Callable[[], float], effort: Effort, min_s: Callable[[], float] = lambda: 0.0) -> Times:
    """Calls `run`, which returns the seconds that it took, for at least `min_s` and until `effort` is met."""
    times = Times()
    started_s = time.perf_counter()
    while True:
        times.add(run())
        elapsed_s = time.perf_counter() - started_s
        if elapsed_s >= min_s() and is_enough(times, elapsed_s, effort):
            return times
