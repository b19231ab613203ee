"""A model's answer for a launch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.policy.questions import Route

ANY = "any"
"""The cluster of a thread that is not pinned."""


class Estimate(NamedTuple):
    time_s: float
    energy_j: float | None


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
    error: float = 0.3
    """The deviation of the logarithm of its ratios, on programs that the model was not trained on."""
    capped: frozenset[Configuration] = frozenset()
    """Those in which a simulated board would be over a cap."""

    def rows(self, configs: Sequence[Configuration]) -> list[int | None]:
        """Where each one's figures are. A setting that is left to the machine counts as the fastest."""
        return _rows(self.configs, tuple(configs))

    def estimate(self, config: Configuration) -> Estimate | None:
        (row,) = self.rows([config])
        return (
            None if row is None else Estimate(self.time_s[row], self.energy_j[row] if self.energy_j else None)
        )


Predict = Callable[[Route, frozenset[str]], Prediction | None]
"""The model's answer among some devices."""


@lru_cache(maxsize=256)
def _rows(known: tuple[Configuration, ...], wanted: tuple[Configuration, ...]) -> list[int | None]:
    rows = {
        Configuration(cluster, mhz, config.device, device_mhz): row
        for row, config in enumerate(known)
        for cluster, mhz in ((config.cluster, config.mhz), (config.cluster, None), (ANY, None))
        for device_mhz in (config.device_mhz, None)
    }
    return [rows.get(config) for config in wanted]
