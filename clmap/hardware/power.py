"""Power from voltage and clock: leakage goes as V^2, and switching as V^2 f."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Numbers: TypeAlias = Any
"""A float, or a NumPy array that broadcasts with its fellows."""

AVERAGE_ISSUE_SHARE = 0.5
"""The share of its time in which a core is not stalled, for code that we know nothing about."""


def top_core_w(constants: Mapping[str, float], issue_share: Numbers) -> Numbers:
    """What one busy core adds to idle power at its top clock."""
    stalled = constants["stalled_power_share"]
    return constants["core_w"] * (stalled + (1 - stalled) * issue_share)


def interpolate(x: Numbers, xs: Sequence[float], ys: Sequence[float]) -> Numbers:
    """As `numpy.interp`, which a run that prices single launches need not import."""
    if not isinstance(x, int | float):
        import numpy as np

        return np.interp(x, xs, ys)
    after = bisect_left(xs, x)
    if after in (0, len(xs)):
        return ys[0 if after == 0 else -1]
    return ys[after - 1] + (ys[after] - ys[after - 1]) * (x - xs[after - 1]) / (xs[after] - xs[after - 1])


@dataclass(frozen=True, slots=True)
class Rail:
    """Cores that share a clock and a voltage: a cluster, or a GPU."""

    steps_mhz: Sequence[float]
    volts: Sequence[float] | None
    """None where the voltage is taken to be the same at every step."""
    constants: Mapping[str, float]
    rated_mhz: float
    """The clock at which `constants` hold, and that stands for one that nobody has set."""

    @property
    def top_mhz(self) -> float:
        return self.steps_mhz[-1]

    def idle_w(self, mhz: Numbers) -> Numbers:
        # A GPU has no such share: its clock stops while it idles.
        leakage = self.constants.get("leakage_share", 1.0)
        share = leakage + (1 - leakage) * mhz / self.rated_mhz
        return self.constants["idle_w"] * self._volts_squared(mhz) * share

    def resting_w(self) -> float:
        """A cluster's power while the host is on another."""
        return float(self.idle_w(min(max(self.constants["resting_mhz"], self.steps_mhz[0]), self.top_mhz)))

    def core_w(self, mhz: Numbers, issue_share: Numbers) -> Numbers:
        return top_core_w(self.constants, issue_share) * self._volts_squared(mhz) * mhz / self.rated_mhz

    def _volts_squared(self, mhz: Numbers) -> Numbers:
        if self.volts is None:
            return 1.0
        rated = interpolate(self.rated_mhz, self.steps_mhz, self.volts)
        return (interpolate(mhz, self.steps_mhz, self.volts) / rated) ** 2
