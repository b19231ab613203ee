"""What a worker finds out from the drivers once, and keeps in the cache for all later runs."""

import math
import time
from collections.abc import Sequence
from typing import Any

from clmap.analysis import cache
from clmap.analysis.summary import ProgramSummary
from clmap.mapper.program.devices import DeviceName
from clmap.mapper.program.sources import BuildInputs
from clmap.mapper.program.workers import Job, Worker

_LOOK_EVERY_S = 0.05
"""Each question wants to know, and a look at the cache costs more than all the rest of an answer."""


class Finding:
    def __init__(self, key: str, function: str, *arguments: Any) -> None:
        """`function` is one of `driver_jobs.py`. What it returns is stored under `key`."""
        self.job = Job("clmap.mapper.program.driver_jobs:find_once", key, function, *arguments)
        self._key, self._looked_s, self._is_begun = key, -math.inf, False

    def settle(self, result: Any) -> None:
        self.job.result = result
        self.job.end()

    def is_known(self) -> bool:
        """Until it is, the cache is looked at again: the last run's helper may get there first."""
        if not self.job.done and time.monotonic() > self._looked_s + _LOOK_EVERY_S:
            self._looked_s = time.monotonic()
            if (stored := cache.load(self._key)) is not None:
                self.settle(stored)
        return self.job.done

    def begin(self, worker: Worker) -> None:
        if not self.is_known() and not self._is_begun:
            self._is_begun = True
            worker.hurry(self.job, is_first=False)


def differences(
    recipe: BuildInputs, summary: ProgramSummary, views: Sequence[tuple[DeviceName, int, bytes]]
) -> Finding:
    """The kernels that one of these drivers would compile to other code than the analysis did."""
    codes = (kernel.key for kernel in summary.kernels.values())
    key = cache.digest("differences", repr((views, summary.headers)), recipe.source, recipe.options, *codes)
    return Finding(key, "differences", recipe, summary, views)
