"""A machine's configurations as columns of numbers, and what to expect of each before anything has run.

Only shapes are assumed: time falls with a clock, at most in proportion, and power rises faster than it. The
deviations say how far real programs stray from those shapes. They were fitted on the test bed.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from clmap.core.config import Configuration
from clmap.policy.estimates.belief import Array, Flags, Indices
from clmap.policy.machine import Machine
from clmap.policy.prediction import ANY

_SMALL_CORE_SLOWNESS = 1.4
"""Against a big core at the same clock."""
_SMALL_CORE_POWER = 0.22
"""Against a big core, each at its top clock."""
_HELPING = 0.4
"""The share of its own speed that a slower cluster adds to a CPU driver whose threads are not pinned."""


class Space:
    """The machine's own settings come first. They count as the fastest cluster at the top clocks."""

    def __init__(self, machine: Machine) -> None:
        topology, fastest = machine.topology, machine.topology.clusters[-1]
        self.devices = [device.id for device in topology.devices]
        own = [] if machine.is_simulated else map(machine.own, self.devices)
        fixed = topology.configurations()
        self.configs = configs = tuple(dict.fromkeys([*own, *fixed]))
        self._indices = {config: index for index, config in enumerate(configs)}
        self._fastest = fastest.name

        clusters = [fastest if c.cluster == ANY else topology.cluster(c.cluster) for c in configs]
        devices = [topology.device(config.device) for config in configs]
        tops = np.array([max(cluster.mhz, default=1) for cluster in clusters])
        device_tops = np.array([max(device.mhz, default=1) for device in devices])
        self._cluster_names = np.array([cluster.name for cluster in clusters])
        self.mhz = np.array([c.mhz or top for c, top in zip(configs, tops, strict=True)])
        self.device_mhz = np.array([c.device_mhz or top for c, top in zip(configs, device_tops, strict=True)])
        self.device: Indices = np.array([self.devices.index(config.device) for config in configs])
        hosts = [(config.cluster, config.mhz) for config in configs]
        self.host: Indices = np.array([hosts.index(host) for host in hosts])
        """The same for those that share a cluster and its clock."""
        self.is_governed: Flags = ~np.isin(range(len(configs)), [self._indices[config] for config in fixed])
        self.holds_clocks: Flags = np.array([bool(config.mhz or config.device_mhz) for config in configs])
        self.own: Indices = np.array([self.index(machine.own(device)) for device in self.devices])
        """By device."""
        settings = [(config.device, config.device_mhz) for config in configs]
        crossed = {
            (setting, host): self.index(Configuration(*host, *setting))
            for setting in {*settings, *((device, None) for device in self.devices)}
            for host in set(hosts)
        }
        rows = {key: np.array([crossed[key, host] for host in hosts]) for key in {key for key, _ in crossed}}
        self.under: Indices = np.array([rows[setting] for setting in settings])
        """By two configurations: the first one's device and its clock, under the second's host setting."""
        self.beside: Indices = np.array([rows[device, None] for device in self.devices])
        """By device and configuration: that device at its top clock, under the same host setting."""

        self.on_host = np.array([device.kind == "cpu" and not device.mhz for device in devices], float)
        """1 where the kernels run on the host's own cores."""
        cpus = [row for row in self.beside if self.on_host[row[0]]]
        self.on_cpu: Indices = cpus[0] if cpus else np.arange(len(configs))
        """For each configuration, the one that has the CPU driver under the same host setting, if any has."""
        is_unpinned = self.is_governed | (len(topology.clusters) == 1)
        self.uses_all_cores: Flags = is_unpinned & (self.on_host > 0)
        self.cores = np.array([len(cluster.cpus) for cluster in clusters], float)
        self.is_smaller = np.array([cluster != fastest for cluster in clusters], float)
        self._host_clock, self._device_clock = self.mhz / tops, self.device_mhz / device_tops
        slower = self.is_smaller * np.log(_SMALL_CORE_SLOWNESS * max(fastest.mhz, default=1) / tops)
        # A part of any program's time goes to memory, whose clock stays.
        self.host_slowness = np.exp(0.85 * -np.log(self._host_clock) + slower)
        """Of one thread's work, against the fastest cluster at its top clock."""
        on_cores = np.log(self.host_slowness * len(fastest.cpus) / self.cores)
        elsewhere = 0.8 * -np.log(self._device_clock) + 0.05 * np.log(self.host_slowness)
        self.cluster_tops: Indices = np.array(
            [self.index(Configuration(x.name, None, self.devices[0])) for x in topology.clusters]
        )
        """A configuration for each cluster at its top clock. The fastest is last."""
        helping = _HELPING * np.exp(-on_cores[self.cluster_tops[:-1]]).sum()
        self.spread: Array = 1 + helping * (self.is_governed & (self.on_host > 0))
        """How many times as fast a kernel is for having the other clusters' cores too."""
        self.log_slowness = np.where(self.on_host > 0, on_cores - np.log(self.spread), elsewhere)
        """Of a kernel, against its device at the top clocks."""

        self.same_device = _same(self.device)
        self._same_cluster = _same(self._cluster_names)
        self.same_unit = self.same_device * self._same_cluster
        self._unit = self.same_unit.argmax(axis=1)
        clocks = np.log([self._host_clock, self._device_clock])
        self._nearness = self.same_unit * np.exp(
            -((clocks[:, :, None] - clocks[:, None, :]) ** 2).sum(axis=0)
        )
        self.time_covariance = self._time_covariance()
        """Of the logarithms of times about their expected shape, on one device."""
        self.kernel_covariance = self.time_covariance + self.same_device
        """A device's own level is nearly free once it has been timed, however sure a model was."""
        self.ungoverned: Indices = np.where(
            self.is_governed, self.beside[self.device, -1], range(len(configs))
        )
        """The machine's own settings become the top clocks, and the others stay."""

    def index(self, config: Configuration) -> int:
        """Of the nearest one that is no faster. A clock that is left to the machine counts as the top one."""
        if config not in self._indices:
            cluster = self._fastest if config.cluster == ANY else config.cluster
            distance = 1e7 * (self.device != self.devices.index(config.device))
            distance += 1e6 * (self._cluster_names != cluster)
            distance += 1e5 * (self.is_governed != (config.cluster == ANY))
            for steps, mhz in ((self.mhz, config.mhz), (self.device_mhz, config.device_mhz)):
                distance += np.abs(steps - (mhz or steps.max())) + 1e4 * (steps > (mhz or steps.max()))
            self._indices[config] = int(distance.argmin())
        return self._indices[config]

    def lowered(self, ceilings: Mapping[str, int]) -> Indices:
        """What each becomes under ceilings on clusters' and devices' clocks."""

        def lower(clock: str, mhz: int | None) -> int | None:
            return mhz and min(mhz, ceilings.get(clock, mhz))

        return np.array(
            [
                self.index(
                    Configuration(c.cluster, lower(c.cluster, c.mhz), c.device, lower(c.device, c.device_mhz))
                )
                for c in self.configs
            ]
        )

    def on_cluster(self, cluster: str) -> Indices:
        """What each becomes if the host must be on that cluster."""
        moved = (
            c if c.cluster == cluster else Configuration(cluster, c.mhz, c.device, c.device_mhz)
            for c in self.configs
        )
        return np.array([self.index(config) for config in moved])

    def highest(self, among: Flags) -> Flags:
        """For each cluster and device, the highest of these clocks; and the machine's own settings."""
        height = (self.mhz + self.device_mhz) * (among & ~self.is_governed)
        tallest = np.zeros(len(among))
        np.maximum.at(tallest, self._unit, height)
        return among & (self.is_governed | (height == tallest[self._unit]))

    def needs_switch(self, before: Indices, after: Indices) -> Flags:
        is_clocked = (self.device[before] == self.device[after]) & (before != after)
        return (self.host[before] != self.host[after]) | is_clocked

    def power_terms(self) -> Sequence[Array]:
        """The parts of the power above idle while a kernel runs. At the top clocks they add up to about 1."""
        cores = np.where(self.on_host > 0, 0.9 * self.cores / self.cores[self.cluster_tops[-1]], 0.3)
        host = cores * np.where(self.is_smaller > 0, _SMALL_CORE_POWER, 1.0)
        device = 0.4 * (1 - self.on_host)
        return [
            np.full(len(host), 1 / 12),
            *(host * self._host_clock**power / 2 for power in (1, 3)),
            *(device * self._device_clock**power / 2 for power in (1, 3)),
        ]

    def power_covariance(self) -> Array:
        """Of factors on the power above idle."""
        terms = self.power_terms()
        covariance = 0.5**2 + self.same_unit * 0.3**2 + self._nearness * 0.1**2
        for term in terms:
            covariance += _both(term / np.sum(terms, axis=0)) * (0.4**2 + self.same_unit * 0.7**2)
        return covariance + self.same_device * _both(np.where(self.is_governed, 0.3, 0.0))

    def leaks(self) -> Array:
        """For the big cluster and for the others: one that is held at a high clock leaks more while idle."""
        held = self._host_clock**2 * ~self.is_governed
        return np.array([held * (1 - self.is_smaller), held * self.is_smaller / 3]).T

    def _time_covariance(self) -> Array:
        host, device = -np.log(np.array([self._host_clock, self._device_clock], float))
        return (
            self._same_cluster * 0.08**2
            + self.same_unit * _both(0.1 + 0.15 * self.on_host)
            + self.same_device * (_both(0.25 * host) + _both(0.2 * device))
            # Governors raise a clock late, and an unpinned program has all the cores.
            + self.same_device * _both(np.where(self.is_governed, 0.15 + 0.1 * self.on_host, 0.0))
            + self.same_unit * _both(0.1 * host)
            + self._nearness * 0.08**2
            + np.eye(len(host)) * 0.02**2
        )


def _same(column: np.ndarray) -> Array:
    return (column[:, None] == column).astype(float)


def _both(deviations: Array) -> Array:
    return np.outer(deviations, deviations)
