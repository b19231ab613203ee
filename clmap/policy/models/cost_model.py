"""The cost model: the time and energy of a launch in every configuration."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal

_GROUP_SHARES = (0, 1 / 8, 1 / 4, 1 / 2)
_ITEM_SHARES = (0, 1 / 1024, 1 / 256, 1 / 64)
NARROWNESS_TERMS = len(_GROUP_SHARES) + len(_ITEM_SHARES)
HOST_TERMS = 3
POWER_TERMS = 2


@dataclass(frozen=True, slots=True)
class PredictedCosts:
    """Arrays in the order of `configs`, for one launch."""

    configs: tuple[Configuration, ...]
    time_s: np.ndarray
    energy_j: np.ndarray | None
    log_sd: np.ndarray
    """The standard deviation to expect of the natural logarithm of true over predicted time."""

    def ranked(
        self, goal: Goal, devices: Collection[str] | None = None, max_slowdown: float | None = None
    ) -> list[int]:
        """Positions in `configs`, best first, within `max_slowdown` times the fastest one allowed."""
        order = np.argsort(goal.score(self.time_s, self.energy_j), kind="stable").tolist()
        if devices is not None:
            order = [index for index in order if self.configs[index].device in devices]
        if max_slowdown is not None and order:
            times = self.time_s.tolist()
            limit_s = max_slowdown * min(times[index] for index in order)
            order = [index for index in order if times[index] <= limit_s]
        return order


@dataclass(frozen=True, slots=True)
class Correction:
    """A Gaussian process on what the rates miss. Far from every launch in the table it fades to nothing."""

    names: tuple[str, ...]
    scales: np.ndarray
    """What the logarithm of each of `names` is multiplied by."""
    points: np.ndarray
    weights: np.ndarray
    """Points x configurations."""

    def factors(self, inputs: Mapping[str, float]) -> np.ndarray:
        offsets = self.points - (np.log1p(amounts(inputs, self.names)) * self.scales).astype(np.float32)
        likeness = np.exp(-np.sqrt(np.einsum("ij,ij->i", offsets, offsets)))
        return np.exp(np.clip(likeness @ self.weights, -10, 10), dtype=np.float64)


@dataclass(frozen=True, slots=True)
class CostModel:
    """Learned rates in a physical form, which still holds beyond the sizes in the table.

        work   = correction x the sum of the launch's `terms` at `work_s`
        kernel = work x (1 + its `narrowness` at `narrow`) + correction x `launch_s`
        time   = kernel + its `host_terms` at `host_s`
        energy = kernel and work in watts + its `terms` and `host_terms` in joules

    The last axis of every array of rates follows `configs`.
    """

    configs: tuple[Configuration, ...]
    terms: tuple[str, ...]
    work_s: np.ndarray
    narrow: np.ndarray
    launch_s: np.ndarray
    correction: Correction
    host_s: np.ndarray
    joules: np.ndarray | None
    """Per unit of each term and host term, then per second of the kernel and of its work."""
    variance: np.ndarray
    """Of the logarithm of time: per square of the kernel's share of the time, and whatever that share."""

    def predict(self, inputs: Mapping[str, float]) -> PredictedCosts:
        terms, host = amounts(inputs, self.terms), host_terms(inputs)
        factors = self.correction.factors(inputs)
        work_s = factors * (terms @ self.work_s)
        kernel_s = work_s * (1 + narrowness(inputs) @ self.narrow) + factors * self.launch_s
        time_s = kernel_s + host @ self.host_s
        energy_j = None
        if self.joules is not None:
            energy_j = np.concatenate([terms, host]) @ self.joules[:-POWER_TERMS]
            energy_j += kernel_s * self.joules[-2] + work_s * self.joules[-1]
        log_sd = np.sqrt(self.variance[0] * (kernel_s / time_s) ** 2 + self.variance[1])
        return PredictedCosts(self.configs, time_s, energy_j, log_sd)


def amounts(inputs: Mapping[str, float], names: Sequence[str]) -> np.ndarray:
    """Finite and not negative, whatever a wild launch gave."""
    return np.fmin(np.fmax([inputs.get(name, 0.0) for name in names], 0.0), 1e30)


def host_terms(inputs: Mapping[str, float]) -> np.ndarray:
    """The host's own seconds, the bytes that it copies, and the one launch that it makes."""
    return np.append(amounts(inputs, ("host_s", "copy_bytes")), 1.0)


def narrowness(inputs: Mapping[str, float]) -> np.ndarray:
    """By how much one work-group's share of the work, and one work-item's, exceed each of a few levels.

    A launch with too few of either leaves part of a device idle.
    """
    group, item = np.fmin(amounts(inputs, ("group_share", "item_share")), 1.0).tolist()
    excess = [group - level for level in _GROUP_SHARES] + [item - level for level in _ITEM_SHARES]
    return np.maximum(excess, 0.0)
