"""Prices a span of time: by the meters where they can, else by a power model."""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import warn_once
from clmap.core.topology import Topology
from clmap.hardware.linux.metering import Metering
from clmap.hardware.linux.power_model import nearest_described

if TYPE_CHECKING:
    from clmap.hardware.description import Description

_PERIODS_TO_MEASURE = 4
_COVERAGE_TO_MEASURE = 0.95
_MEMORY_S = 10.0
"""How much metered time a configuration's mean power stands on."""


class Pricing:
    """`describe` finds the power model, which is done only once one is needed."""

    def __init__(
        self, metering: Metering, machine: Topology, describe: Callable[[], "Description | None"]
    ) -> None:
        self.metering = metering
        self.machine = machine
        self.switch_times_s: deque[float] = deque(maxlen=64)
        self._describe = describe
        self._metered: dict[Configuration, tuple[float, float]] = {}
        self._modelled: dict[Configuration, float | None] = {}

    @cached_property
    def description(self) -> "Description | None":
        return self._describe()

    @cached_property
    def gap(self) -> str:
        """Why energy cannot be priced; empty if it can."""
        if self.metering.meters or (self.description and self.description.has_power):
            return ""
        model = (
            f"{self.description.path} has no complete power model"
            if self.description
            else "there is no power model in a platform file or a device tree"
        )
        return f"{self.metering.gap}, and {model}"

    @property
    def shortest_measurable_s(self) -> float:
        return _PERIODS_TO_MEASURE * self.metering.period_s

    def energy(self, config: Configuration, start_s: float, end_s: float) -> tuple[float, Source] | None:
        time_s = end_s - start_s
        if not time_s > 0:
            return None
        reading = self.metering.between(start_s, end_s)
        if reading and reading.coverage >= _COVERAGE_TO_MEASURE and time_s >= self.shortest_measurable_s:
            self._learn(config, reading.watts, time_s)
            return reading.watts * time_s, Source.MEASURED
        # Just after a switch the sensors still show the configuration before it.
        since_s = start_s - 2 * self.metering.period_s
        if reading and not any(since_s < at_s < end_s for at_s in tuple(self.switch_times_s)):
            self._learn(config, reading.watts, time_s)
            return reading.watts * time_s, Source.ESTIMATED
        watts = self.watts(config) or (reading.watts if reading else None)
        return (watts * time_s, Source.ESTIMATED) if watts else None

    def watts(self, config: Configuration) -> float | None:
        if config in self._metered and not self.metering.is_stuck:
            return self._metered[config][0]
        if config not in self._modelled:
            self._modelled[config] = self._model(config)
        return self._modelled[config]

    def idle_watts(self, config: Configuration) -> float | None:
        if not self.description or not self.description.has_power:
            return None
        nearest = nearest_described(self.description, self.machine, config)
        return self.description.idle_watts(nearest) if nearest else None

    def _learn(self, config: Configuration, watts: float, time_s: float) -> None:
        mean, weight_s = self._metered.get(config, (0.0, 0.0))
        mean += (watts - mean) * time_s / (weight_s + time_s)
        self._metered[config] = mean, min(weight_s + time_s, _MEMORY_S)

    def _model(self, config: Configuration) -> float | None:
        if not self.description or not self.description.has_power:
            return None
        described = self.description.topology
        if config.cluster not in ("any", *(cluster.name for cluster in described.clusters)):
            warn_once(
                f"{self.description.path} has no {config.cluster} cluster. "
                f"Its {described.clusters[-1].name} cluster's power stands in."
            )
        nearest = nearest_described(self.description, self.machine, config)
        return self.description.watts(nearest) if nearest else None
