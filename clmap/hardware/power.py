"""Power from voltage and clock: leakage goes as V^2, and switching as V^2 f."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Numbers: TypeAlias = Any
"""A float, or a NumPy array that broadcasts with its fellows."""

AVERAGE_ISSUE_SHARE = 0.5
"""The share of its time in which a core is not stalled, for code that we know nothing about."""


def top_core_w(constants: Mapping[str, float], issue_share: Numbers) -> Numbers:
    """What one busy core adds to idle power at its top clock."""
    stalled = constants["stalled_power_share"]
    return constants["core_w"] * (stalled + (1 - stalled) * issue_share)


@dataclass(frozen=True, slots=True)
class ClusterRail:
    steps_mhz: Sequence[float]
    volts: Sequence[float] | None
    """None where the voltage is taken to be the same at every step."""
    constants: Mapping[str, float]

    @property
    def top_mhz(self) -> float:
        return self.steps_mhz[-1]

    def idle_w(self, mhz: Numbers) -> Numbers:
        leakage = self.constants["leakage_share"]
        share = leakage + (1 - leakage) * mhz / self.top_mhz
        return self.constants["idle_w"] * self._volts_squared(mhz) * share

    def resting_w(self) -> float:
        """The power while the host is on another cluster."""
        return float(self.idle_w(min(max(self.constants["resting_mhz"], self.steps_mhz[0]), self.top_mhz)))

    def core_w(self, mhz: Numbers, issue_share: Numbers) -> Numbers:
        return top_core_w(self.constants, issue_share) * self._volts_squared(mhz) * mhz / self.top_mhz

    def _volts_squared(self, mhz: Numbers) -> Numbers:
        if self.volts is None:
            return 1.0
        return (np.interp(mhz, self.steps_mhz, self.volts) / self.volts[-1]) ** 2
