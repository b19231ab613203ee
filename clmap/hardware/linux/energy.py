"""Prices a span of time: by the meters where they can, else by a power model."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import warn_once
from clmap.hardware.linux.machine import Inventory
from clmap.hardware.linux.metering import ActiveMeters
from clmap.hardware.linux.power_model import find_description, nearest_described
from clmap.hardware.linux.residency import Residency, cluster_totals, device_totals
from clmap.hardware.linux.sampler import MeanPower

if TYPE_CHECKING:
    from clmap.hardware.description import Description

_PERIODS_TO_MEASURE = 4
_COVERAGE_TO_MEASURE = 0.95
_MEMORY_S = 10.0
"""How much metered time a configuration's mean power stands on."""


def is_measurement(reading: MeanPower, time_s: float, period_s: float) -> bool:
    """Whether a span is long enough for meters of that period, and live ones have seen nearly all of it."""
    return _is_sound(reading) and time_s >= _PERIODS_TO_MEASURE * period_s


def _is_sound(reading: MeanPower) -> bool:
    return reading.has_changed and reading.coverage >= _COVERAGE_TO_MEASURE


class Pricing:
    """`users` is the user's platform file, and `base_w` the setting."""

    def __init__(
        self, metering: ActiveMeters, machine: Inventory, users: "Description | None", base_w: float | None
    ) -> None:
        self.metering = metering
        self.topology = machine.topology
        self._switch_times_s: deque[float] = deque(maxlen=64)
        self._last_priced: Configuration | None = None
        self._machine, self._users, self._base_w = machine, users, base_w
        self._cluster_residency = {
            found.cluster.name: Residency(partial(cluster_totals, found.policies[0].folder))
            for found in machine.usable
            if found.policies
        }
        self._device_residency = {
            device: Residency(partial(device_totals, node.folder))
            for device, node in machine.device_nodes.items()
        }
        self._metered: dict[Configuration, tuple[float, float]] = {}
        self._modelled: dict[Configuration, tuple[float, float] | None] = {}

    @cached_property
    def description(self) -> "Description | None":
        found = find_description(self._machine, self._users)
        return found.with_base_w(self._base_w) if found else None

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

    def note_switch(self, at_s: float) -> None:
        self._switch_times_s.append(at_s)
        self.metering.note_new_load(at_s)

    def energy(self, config: Configuration, start_s: float, end_s: float) -> tuple[float, Source] | None:
        time_s = end_s - start_s
        if not time_s > 0:
            return None
        if self._last_priced not in (None, config):
            self.metering.note_new_load(start_s)
        self._last_priced = config
        reading = self._reading(start_s, end_s, under_load=True)
        if reading and is_measurement(reading, time_s, self.metering.period_s):
            self._learn(config, reading.watts, time_s)
            return reading.watts * time_s, Source.MEASURED
        # Just after a switch the sensors still show the configuration before it.
        since_s = start_s - 2 * self.metering.period_s
        has_switched = any(since_s < at_s < end_s for at_s in tuple(self._switch_times_s))
        if reading and reading.has_changed and not has_switched:
            self._learn(config, reading.watts, time_s)
            return reading.watts * time_s, Source.ESTIMATED
        modelled = None if config in self._metered else self.modelled_watts(config, (start_s, end_s))
        watts = modelled[0] if modelled else self.watts(config) or (reading.watts if reading else None)
        return (watts * time_s, Source.ESTIMATED) if watts else None

    def watts(self, config: Configuration) -> float | None:
        found = self._metered.get(config) or self._model_at(config)
        return found[0] if found else None

    def metered_watts(self, start_s: float, end_s: float, *, under_load: bool) -> float | None:
        reading = self._reading(start_s, end_s, under_load=under_load)
        return reading.watts if reading and _is_sound(reading) else None

    def modelled_watts(
        self, config: Configuration, span_s: tuple[float, float] | None
    ) -> tuple[float, float] | None:
        """The mean over the clocks that governors chose. The top ones would flatter any saving."""
        if span_s is None or self._model_at(config) is None:
            return self._model_at(config)

        def shares(mhz: int | None, residency: Residency | None) -> Mapping[Any, float]:
            return (residency.shares(*span_s) if residency and mhz is None else None) or {mhz: 1.0}

        # The model prices a thread that is not pinned on the fastest cluster.
        cluster = self.topology.clusters[-1].name if config.cluster == "any" else config.cluster
        hosts = shares(config.mhz, self._cluster_residency.get(cluster))
        devices = shares(config.device_mhz, self._device_residency.get(config.device))
        parts = [
            (
                host_share * device_share,
                self._model_at(replace(config, mhz=mhz, device_mhz=device_mhz)) or (0, 0),
            )
            for mhz, host_share in hosts.items()
            for device_mhz, device_share in devices.items()
        ]
        return sum(share * watts[0] for share, watts in parts), sum(
            share * watts[1] for share, watts in parts
        )

    def look(self) -> None:
        """Note where the governors have been, so that later spans can be told from earlier ones."""
        for residency in (*self._cluster_residency.values(), *self._device_residency.values()):
            residency.look()

    def idle_watts(self, config: Configuration) -> float | None:
        found = self._model_at(config)
        return found[1] if found else None

    def _reading(self, start_s: float, end_s: float, *, under_load: bool) -> MeanPower | None:
        reading = self.metering.between(start_s, end_s, under_load=under_load)
        if self.metering.is_stuck:
            # Some of what has been learned came from the frozen reading.
            self._metered.clear()
        return reading

    def _model_at(self, config: Configuration) -> tuple[float, float] | None:
        if config not in self._modelled:
            self._modelled[config] = self._model(config)
        return self._modelled[config]

    def _learn(self, config: Configuration, watts: float, time_s: float) -> None:
        mean, weight_s = self._metered.get(config, (0.0, 0.0))
        mean += (watts - mean) * time_s / (weight_s + time_s)
        self._metered[config] = mean, min(weight_s + time_s, _MEMORY_S)

    def _model(self, config: Configuration) -> tuple[float, float] | None:
        if not self.description or not self.description.has_power:
            return None
        described = self.description.topology
        if config.cluster not in ("any", *(cluster.name for cluster in described.clusters)):
            warn_once(
                f"{self.description.path} has no {config.cluster} cluster. "
                f"Its {described.clusters[-1].name} cluster's power stands in."
            )
        nearest = nearest_described(self.description, self.topology, config)
        if nearest is None and not self.metering.meters:
            warn_once(
                f"{self.description.path} has no watts for the device {config.device}, so the energy of "
                "its launches is left out. See `clmap doctor`."
            )
        return (self.description.watts(nearest), self.description.idle_watts(nearest)) if nearest else None
