"""The temperature of a chip's hottest sensor, from the watts that the chip draws.

Heat passes through stages, such as the die, its package and the heat sink, each of which settles
exponentially. The sensor reads the ambient temperature plus the rise of every stage.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ThermalLag:
    c_per_w: float
    time_constant_s: float


@dataclass(frozen=True, slots=True)
class ThermalModel:
    stages: tuple[ThermalLag, ...]
    ambient_c: float

    def steady_c(self, watts: float) -> float:
        return self.ambient_c + watts * sum(stage.c_per_w for stage in self.stages)

    def sustainable_w(self, temperature_c: float) -> float:
        """The watts at which the chip settles at that temperature."""
        return (temperature_c - self.ambient_c) / sum(stage.c_per_w for stage in self.stages)


ODROID_XU3 = ThermalModel((ThermalLag(4.72, 0.208), ThermalLag(3.68, 2.43)), 34.1)
"""Fitted by `benchmarks/thermal_model.py` to Kris Nikov's traces (ARMPM). The watts are the four rails'.

A slower stage, as a closed case would add, does not show in those traces.
"""


class Chip:
    """One chip through time. It starts settled at `watts`."""

    def __init__(self, model: ThermalModel, watts: float = 0.0) -> None:
        self.model = model
        self._rises_c = [stage.c_per_w * watts for stage in model.stages]

    @property
    def temperature_c(self) -> float:
        return self.model.ambient_c + sum(self._rises_c)

    def advance(self, watts: float, time_s: float) -> float:
        """Draw `watts` for that long, and return the temperature. Exact for a step of any length."""
        for index, stage in enumerate(self.model.stages):
            settled_c = stage.c_per_w * watts
            remaining = math.exp(-time_s / stage.time_constant_s)
            self._rises_c[index] = settled_c + (self._rises_c[index] - settled_c) * remaining
        return self.temperature_c
