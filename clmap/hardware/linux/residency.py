"""The clocks that a governor really used, from the kernel's running totals of the time at each step."""

import re
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from pathlib import Path

from clmap.hardware.linux import sysfs
from clmap.hardware.linux.policies import to_mhz

_LOOK_EVERY_S = 0.1
"""Ten of cpufreq's ticks."""
_MAX_LOOKS = 512

Totals = dict[int, int]
"""Time by MHz, in any one unit."""


def cluster_totals(policy: Path) -> Totals:
    lines = re.findall(
        r"^([0-9]{4,9}) +([0-9]{1,18})$", sysfs.read(policy / "stats/time_in_state"), re.MULTILINE
    )
    return {to_mhz(int(khz)): int(ticks) for khz, ticks in lines}


def device_totals(node: Path) -> Totals:
    """A line of `trans_stat` has a step, its count of changes to each other, and its milliseconds."""
    lines = re.findall(
        r"^[* ]*([0-9]{8,11}):.* ([0-9]{1,18})$", sysfs.read(node / "trans_stat"), re.MULTILINE
    )
    return {to_mhz(int(hz) // 1000): int(milliseconds) for hz, milliseconds in lines}


class Residency:
    """Of one clock. Times are on the `time.perf_counter` clock."""

    def __init__(self, read: Callable[[], Totals]) -> None:
        self._read = read
        self._times_s: list[float] = []
        self._totals: list[Totals] = []

    def look(self) -> None:
        """Reads the totals, unless that has only just been done."""
        now_s = time.perf_counter()
        # The second look comes at once, so that a run's first launch has something to go by.
        if len(self._times_s) < 2 or now_s >= self._times_s[-1] + _LOOK_EVERY_S:
            self._times_s.append(now_s)
            self._totals.append(self._read())
        if len(self._times_s) > _MAX_LOOKS:
            # Thin the older half. The first stays, so a whole run can still be priced.
            del self._times_s[1 : _MAX_LOOKS // 2 : 2], self._totals[1 : _MAX_LOOKS // 2 : 2]

    def shares(self, start_s: float, end_s: float) -> dict[int, float]:
        """The share of time at each MHz, between the looks around that span. Empty if that is not known."""
        self.look()
        last = min(bisect_left(self._times_s, end_s), len(self._times_s) - 1)
        first = max(min(bisect_right(self._times_s, start_s), last) - 1, 0)
        before, after = self._totals[first], self._totals[last]
        spent = {mhz: total - before[mhz] for mhz, total in after.items() if total > before.get(mhz, total)}
        whole = sum(spent.values())
        return {mhz: part / whole for mhz, part in spent.items()}
