"""The cost model: the time and energy of a launch in every configuration."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.forest import Forest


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
class CostModel:
    """A sum of the launch's work at learned rates, corrected by trees, plus the host's part.

    Every matrix has a column for each of `configs`.
    """

    configs: tuple[Configuration, ...]
    terms: tuple[str, ...]
    """Inputs that the kernel's cost is a sum of. A constant term follows them."""
    context: tuple[str, ...]
    """Inputs that only the trees see."""
    kernel_s: np.ndarray
    """Seconds per unit of each term."""
    host_s: np.ndarray
    """Seconds per unit of `host_terms`."""
    kernel_j: np.ndarray | None
    """Joules per unit of each term, and then per second of the kernel's time."""
    host_j: np.ndarray | None
    forest: Forest
    components: np.ndarray
    """Maps the trees' outputs to corrections of the logarithm of the kernel's time."""
    log_sd: np.ndarray

    def predict(self, inputs: Mapping[str, float]) -> PredictedCosts:
        terms = amounts([inputs[name] for name in self.terms] + [1.0])
        context = amounts([inputs[name] for name in self.context])
        host = host_terms(inputs)
        answers = self.forest.leaves(tree_point(terms, context, self.kernel_s)) @ self.components
        kernel_s = terms @ self.kernel_s * np.exp(answers.mean(axis=0))
        time_s = kernel_s + host @ self.host_s
        energy_j = None
        if self.kernel_j is not None and self.host_j is not None:
            energy_j = terms @ self.kernel_j[:-1] + kernel_s * self.kernel_j[-1] + host @ self.host_j
        return PredictedCosts(self.configs, time_s, energy_j, self.log_sd)


def amounts(values: list[float]) -> np.ndarray:
    """Finite and not negative, whatever a wild launch gave."""
    return np.fmin(np.fmax(values, 0.0), 1e30)


def host_terms(inputs: Mapping[str, float]) -> np.ndarray:
    return amounts([inputs.get("host_s", 0.0), inputs.get("copy_bytes", 0.0), 1.0])


def tree_point(terms: np.ndarray, context: np.ndarray, kernel_s: np.ndarray) -> np.ndarray:
    return np.log1p(np.concatenate([terms, context])).astype(np.float32)
