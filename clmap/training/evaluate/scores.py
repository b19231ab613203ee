"""How good a set of choices is, beside the oracle's and the default's."""

from dataclasses import dataclass

import numpy as np

from clmap.core.cost import Goal
from clmap.training.dataset import Dataset


@dataclass(frozen=True, slots=True)
class Score:
    share_of_oracle: float
    """The geometric mean of best cost / chosen cost."""
    gain: float
    """1 - the geometric mean of chosen cost / the default's cost."""
    share_of_gain: float | None
    """The paper's measure: `gain` over the oracle's. None where the oracle gains nothing."""
    worst_slowdown: float
    """The largest chosen cost / the default's cost."""
    worst_miss: float
    """The largest chosen cost / best cost."""


def score(chosen: np.ndarray, best: np.ndarray, default: np.ndarray) -> Score:
    """From three costs for each kernel or program."""
    gain, most = 1 - geometric_mean(chosen / default), 1 - geometric_mean(best / default)
    return Score(
        geometric_mean(best / chosen),
        gain,
        gain / most if most > 1e-9 else None,
        float((chosen / default).max()),
        float((chosen / best).max()),
    )


def geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.log(values).mean()))


def picked(matrix: np.ndarray, choices: np.ndarray) -> np.ndarray:
    return matrix[np.arange(len(matrix)), choices]


def runs(data: Dataset) -> np.ndarray:
    """For each row, the number of its run: one program at one size."""
    return np.unique(np.column_stack([data.program, data.size]), axis=0, return_inverse=True)[1].ravel()


def run_costs(data: Dataset, goal: Goal, choices: np.ndarray) -> np.ndarray:
    """The cost of each run, with time and energy summed over its launches."""
    run = runs(data)

    def total(matrix: np.ndarray) -> np.ndarray:
        return np.bincount(run, picked(matrix, choices) * data.launches)

    return goal.score(total(data.time_s), None if data.energy_j is None else total(data.energy_j))


def best_run_costs(data: Dataset, goal: Goal) -> np.ndarray:
    """The least cost of each run when each of its kernels may have its own configuration."""
    best = run_costs(data, goal, np.nanargmin(data.costs(goal), axis=1))
    if goal is Goal.EDP and data.energy_j is not None:
        # A product of sums is least where each kernel minimises energy + watts x time, for some watts.
        watts = data.energy_j / data.time_s
        for price in np.geomspace(np.nanmin(watts), np.nanmax(watts), 200):
            choices = np.nanargmin(data.energy_j + price * data.time_s, axis=1)
            best = np.minimum(best, run_costs(data, goal, choices))
    return best
