"""A model's answer for a launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clmap.core.config import Configuration

ANY = "any"
"""The cluster of a thread that is not pinned."""


class Estimate(NamedTuple):
    time_s: float
    energy_j: float | None
    measured: bool = False
    """Whether the time was. The energy may come from a power model."""


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    config: Configuration
    chooser: str
    reason: str
    path: tuple[tuple[str, str], ...]
    runners_up: tuple[Configuration, ...]
    configs: tuple[Configuration, ...]
    time_s: Sequence[float]
    energy_j: Sequence[float] | None

    def estimate(self, config: Configuration) -> Estimate | None:
        """The cost model's figures. A setting that is left to the machine counts as the fastest."""
        for index in reversed(range(len(self.configs))):
            known = self.configs[index]
            if (
                known.device == config.device
                and config.cluster in (ANY, known.cluster)
                and config.mhz in (None, known.mhz)
                and config.device_mhz in (None, known.device_mhz)
            ):
                return Estimate(self.time_s[index], self.energy_j[index] if self.energy_j else None)
        return None
