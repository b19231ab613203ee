"""The paper's feature selection and scaling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clmap.analysis.features.launch import COMBINED_FEATURES, FEATURES, PAPER_NINE
from clmap.core.errors import InputError
from clmap.policy.models.svm import Scaling
from clmap.policy.models.work_inputs import WORK_SUMMARY
from clmap.training.dataset import Dataset

MAX_CORRELATION = 0.75
NAMED_SETS = {"nine": PAPER_NINE, "work": (*WORK_SUMMARY, "active_items", "host_us")}
"""The paper's Table 5; and, not from the paper, what the launch executes and what the host does."""


@dataclass(frozen=True, slots=True)
class FeatureOptions:
    features: str = "filtered"
    """`filtered` for the paper's 28 less those that correlate, or one of `NAMED_SETS`."""
    logarithms: bool = True


def fit_scaling(data: Dataset, options: FeatureOptions) -> Scaling:
    names: tuple[str, ...]
    if options.features in NAMED_SETS:
        names = NAMED_SETS[options.features]
        if absent := [name for name in names if name not in data.names]:
            raise InputError(
                f"the table lacks {', '.join(absent)}, which `--features {options.features}` needs."
            )
    else:
        offered = candidates(data)
        kept = uncorrelated(transformed(data.columns(offered), options.logarithms))
        names = tuple(offered[index] for index in kept)
    values = transformed(data.columns(names), options.logarithms)
    lows, highs = values.min(axis=0).tolist(), values.max(axis=0).tolist()
    return Scaling(names, tuple(lows), tuple(highs), options.logarithms)


def candidates(data: Dataset) -> Sequence[str]:
    """The paper's features, the combined ones first so that they stay. A foreign table offers its own."""
    if not set(FEATURES) <= set(data.names):
        return data.names
    return tuple(dict.fromkeys([*COMBINED_FEATURES, *PAPER_NINE, *FEATURES]))


def transformed(values: np.ndarray, logarithms: bool = True) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values)) if logarithms else values


def correlations(values: np.ndarray) -> np.ndarray:
    """Pearson's coefficients between columns; 0 for a column that never varies."""
    centred = np.where(np.ptp(values, axis=0) > 0, values - values.mean(axis=0), 0.0)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    return unit.T @ unit


def uncorrelated(values: np.ndarray) -> list[int]:
    """Each column that varies and has no correlation above 0.75 with one kept before it."""
    strength = np.abs(correlations(values))
    kept: list[int] = []
    for column in range(values.shape[1]):
        if strength[column, column] > 0 and (strength[column, kept] <= MAX_CORRELATION).all():
            kept.append(column)
    return kept or [0]


def scaled(scaling: Scaling, data: Dataset) -> np.ndarray:
    """By the same code that scales a launch at run time."""
    return np.array([scaling.apply(inputs) for inputs in data.launch_inputs()])
