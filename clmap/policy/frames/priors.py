"""What to expect of a frame in each configuration, before any has run.

Only the shapes are assumed: time falls with a clock, at most in proportion, and power rises faster than it.
"""

from collections.abc import Sequence

import numpy as np

from clmap.core.config import Configuration
from clmap.core.topology import Device, Topology
from clmap.policy.frames.belief import Array, Belief

_LEAK = 0.03
"""The share of the board's power by which holding the big cluster at its top clock may raise idle power."""
_LEVEL_VARIANCE = 9.0
"""Of the logarithm of a frame's time, before any has run: a deviation is a factor of 20."""


class Space:
    """Configurations as columns of numbers. A *unit* is a cluster with a device, at any clocks."""

    def __init__(self, topology: Topology, configs: Sequence[Configuration]) -> None:
        self.configs = tuple(configs)
        clusters = [topology.cluster(config.cluster) for config in configs]
        # Home may be a sub-device or an emulator, which the topology leaves out.
        targets = {device.id: device for device in topology.devices}
        devices = [targets.get(config.device, Device(config.device, "cpu", "")) for config in configs]
        tops = [max(cluster.mhz, default=1) for cluster in clusters]
        self.host_clock = np.array([(c.mhz or top) / top for c, top in zip(configs, tops, strict=True)])
        """As a share of the top one."""
        self.device_clock = np.array(
            [c.device_mhz / d.mhz[-1] if c.device_mhz else 1.0 for c, d in zip(configs, devices, strict=True)]
        )
        self.on_host = np.array([device.kind == "cpu" and not device.mhz for device in devices], float)
        """1 where the kernels run on the host's own cores."""
        self.is_smaller = np.array([cluster != topology.clusters[-1] for cluster in clusters], float)
        held = self.host_clock**2
        self.idling = np.array([held * (1 - self.is_smaller), held * self.is_smaller, np.ones(len(held))]).T
        """Idle power is a weighted sum of these: a cluster that is held at a high clock leaks more."""
        fastest = topology.clusters[-1]
        speeds = np.array([len(cluster.cpus) * top for cluster, top in zip(clusters, tops, strict=True)])
        self.least_slowness = np.maximum(len(fastest.cpus) * max(fastest.mhz, default=1) / speeds, 1.0)
        """Of each one's cluster against the fastest, if their cores did as much in a cycle."""
        self.same_device = _same([config.device for config in configs])
        self.same_cluster = _same([config.cluster for config in configs])
        self.same_unit = self.same_device * self.same_cluster
        clocks = np.log([self.host_clock, self.device_clock])
        self.nearness = self.same_unit * np.exp(-((clocks[:, :, None] - clocks[:, None, :]) ** 2).sum(axis=0))


def _same(names: Sequence[str]) -> Array:
    column = np.array(names)
    return (column[:, None] == column).astype(float)


def _both(deviations: Array) -> Array:
    return np.outer(deviations, deviations)


def log_times(space: Space, predicted_s: Array | None) -> Belief:
    """The logarithms of a frame's time. Their common level is left to the first frame."""
    host, device, on_host = -np.log(space.host_clock), -np.log(space.device_clock), space.on_host
    shape = (
        space.same_device * 0.5**2
        + space.same_cluster * _both(0.15 + 0.2 * on_host)
        + space.same_device * _both(0.2 * host)
        + space.same_unit * _both(0.1 * host)
        + space.same_device * _both(0.2 * device)
        + space.nearness * 0.08**2
        + np.eye(len(host)) * 0.02**2
    )
    if predicted_s is not None:
        return Belief(np.log(predicted_s), _LEVEL_VARIANCE + shape)
    mean = (0.2 + 0.6 * on_host) * (host + np.log(space.least_slowness)) + 0.8 * device
    return Belief(mean, _LEVEL_VARIANCE + shape)


def watts(
    space: Space, first_w: float, busy_share: float, modelled_w: Array | None, idle_w: float | None
) -> Belief:
    """The power above idle during a frame, and after those, the weights of `space.idling`.

    `first_w` is a meter's first reading, over a span of which frames took `busy_share`.
    """
    top_w = first_w / (1 + busy_share)
    size, share = len(space.configs), 1 - 0.5 * space.is_smaller
    host_w = top_w * share * (0.3 + 0.6 * space.on_host)
    device_w = top_w * 0.6 * (1 - space.on_host)
    terms = [
        np.full(size, top_w / 12),
        *(host_w * space.host_clock**power / 2 for power in (1, 3)),
        *(device_w * space.device_clock**power / 2 for power in (1, 3)),
    ]
    mean = np.sum(terms, axis=0) if modelled_w is None else modelled_w
    covariance = np.diag([*np.zeros(size), *(top_w * np.array([_LEAK, _LEAK / 3, 0.5])) ** 2])
    covariance[:size, :size] = _both(mean) * (0.5**2 + space.same_unit * 0.3**2 + space.nearness * 0.1**2)
    for term in terms:
        covariance[:size, :size] += _both(term) * (0.4**2 + space.same_unit * 0.7**2)
    return Belief(np.append(mean, [0.0, 0.0, top_w if idle_w is None else idle_w]), covariance)
