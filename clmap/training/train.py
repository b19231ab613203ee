"""From a table to a model."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from clmap.analysis.features.launch import FEATURES
from clmap.core.cost import Source
from clmap.core.errors import InputError, warn_once
from clmap.policy.models.inputs import INPUTS
from clmap.policy.models.model import Model
from clmap.policy.models.model_file import Contents
from clmap.policy.models.time_ratios import processors
from clmap.training.dataset import Dataset
from clmap.training.evaluate.evaluation import per_kernel
from clmap.training.evaluate.folds import Advance, MethodChoices, cross_validate, one_thread
from clmap.training.evaluate.trained import MODEL_METHODS, model_choices
from clmap.training.fit.cost_model import fit_cost_model, fit_variance
from clmap.training.fit.selection import FeatureOptions, needs_rates, with_ratios
from clmap.training.fit.svm import fit_hierarchies
from clmap.training.table import Table

FOLDS = 5
"""Enough to tell which of the two models is better, and how far off the cost model runs."""


def train(table: Table, options: FeatureOptions, advance: Advance = lambda steps: None) -> Contents:
    """Fit and cross-validate. Calls `advance` for FOLDS + 1 steps in all."""
    data = trainable(table)
    contents = fit_dataset(data, table.source, table.frontend, options)
    folds = data.folds(FOLDS)
    advance(1 + FOLDS - len(folds))
    if len(folds) < 2:
        advance(1)
        return contents
    return _scored(contents, data, cross_validate(data, folds, MODEL_METHODS, data.goals, options, advance))


def fit_contents(table: Table, options: FeatureOptions) -> Contents:
    """Both models, not yet validated."""
    return fit_dataset(trainable(table), table.source, table.frontend, options)


def fit_dataset(data: Dataset, source: Source, frontend: str, options: FeatureOptions) -> Contents:
    with one_thread():
        costs = fit_cost_model(data)
        svms = fit_hierarchies(
            with_ratios(data, costs) if needs_rates(data, options) else data, data.goals, options
        )
    families = tuple(sorted(set(data.family.tolist())))
    return Contents(data.topology, source, frontend, svms, costs, {}, data.start_up, families)


def validated(contents: Contents, test: Dataset) -> Contents:
    """With its scores on other programs than it learned from, in the same configurations."""
    return _scored(contents, test, model_choices(Model(Path(), contents), test, test.goals, MODEL_METHODS))


def _scored(contents: Contents, data: Dataset, choices: MethodChoices) -> Contents:
    scores = {goal: per_kernel(data, goal, choices) for goal in data.goals if data.comparable(goal).any()}
    shares = {
        goal: {method: found[method]["share_of_oracle"] for method in ("svm", "cost", "fixed")}
        for goal, found in scores.items()
    }
    costs = replace(contents.costs, variance=fit_variance(data, choices.time_error))
    return replace(contents, costs=costs, shares=shares, log_error=ratio_error(data, choices.time_error))


def ratio_error(data: Dataset, errors: np.ndarray) -> float | None:
    """The deviation of the difference between two processors' errors; with one processor, two clocks'.

    `errors` is rows x configurations, with NaN where there is none. Each pair of processors counts the same.
    """
    groups = [errors[:, columns] for columns in processors(data.topology, data.configs)]
    if len(groups) == 1:
        groups = np.hsplit(errors, errors.shape[1])
    squares = []
    for one, other in combinations(map(np.ma.masked_invalid, groups), 2):
        # The mean over all pairs of one configuration from each.
        mean_square = (one.mean(axis=1) - other.mean(axis=1)) ** 2 + one.var(axis=1) + other.var(axis=1)
        squares += mean_square.compressed().tolist()
    return float(np.sqrt(np.mean(squares))) if squares else None


def trainable(table: Table) -> Dataset:
    """The table's arrays, with only the inputs that a running program can supply."""
    data = Dataset.of_table(table)
    if absent := [name for name in FEATURES if name not in data.names]:
        raise InputError(f"the table has no column {', '.join(absent)}. Collect it again.")
    if data.own_names:
        warn_once(
            f"the model cannot use the column {', '.join(data.own_names)}, which a running program lacks. "
            "`clmap evaluate` does try it as a feature."
        )
    names = tuple(name for name in INPUTS if name in data.names)
    return replace(data, names=names, inputs=data.columns(names))
