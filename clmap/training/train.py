"""From a table to a model."""

from dataclasses import replace

import numpy as np

from clmap.analysis.features.launch import FEATURES
from clmap.core.errors import InputError, warn_once
from clmap.policy.models.inputs import INPUTS
from clmap.policy.models.model_file import Contents
from clmap.training.dataset import Dataset
from clmap.training.evaluate.evaluation import per_kernel
from clmap.training.evaluate.folds import Advance, cross_validate, one_thread
from clmap.training.fit.cost_model import fit_cost_model, fit_variance
from clmap.training.fit.selection import FeatureOptions
from clmap.training.fit.svm import fit_hierarchies
from clmap.training.table import Sample, Table

FOLDS = 5
"""Enough to tell which of the two models is better, and how far off the cost model runs."""


def train(table: Table, options: FeatureOptions, advance: Advance = lambda steps: None) -> Contents:
    """Fit and cross-validate. Calls `advance` for FOLDS + 1 steps in all."""
    data = trainable(table)
    contents = _fit(table, data, options)
    folds = data.folds(FOLDS)
    advance(1 + FOLDS - len(folds))
    if len(folds) < 2:
        advance(1)
        return contents
    choices = cross_validate(data, folds, ("default", "svm", "cost"), data.goals, options, advance)
    scores = {goal: per_kernel(data, goal, choices) for goal in data.goals if data.comparable(goal).any()}
    shares = {
        goal: {method: found[method]["share_of_oracle"] for method in ("svm", "cost")}
        for goal, found in scores.items()
    }
    costs = replace(contents.costs, variance=fit_variance(data, choices.time_error))
    return replace(contents, costs=costs, shares=shares)


def fit_contents(table: Table, options: FeatureOptions) -> Contents:
    """Both models, not yet validated."""
    return _fit(table, trainable(table), options)


def _fit(table: Table, data: Dataset, options: FeatureOptions) -> Contents:
    with one_thread():
        svms, costs = fit_hierarchies(data, data.goals, options), fit_cost_model(data)
    once = [table.start_up.get(config, Sample(0.0)) for config in data.configs]
    start_up = np.array([[cost.time_s for cost in once], [cost.energy_j or 0 for cost in once]], dtype=float)
    families = tuple(sorted(set(data.family.tolist())))
    return Contents(table.topology, table.source, table.frontend, svms, costs, {}, start_up, families)


def trainable(table: Table) -> Dataset:
    """The table's arrays, with only the inputs that a running program can supply."""
    data = Dataset.of(table.topology, table.rows)
    if absent := [name for name in FEATURES if name not in data.names]:
        raise InputError(f"the table has no column {', '.join(absent)}. Collect it again.")
    if data.own_names:
        warn_once(
            f"the model cannot use the column {', '.join(data.own_names)}, which a running program lacks. "
            "`clmap evaluate` does try it as a feature."
        )
    names = tuple(name for name in INPUTS if name in data.names)
    return replace(data, names=names, inputs=data.columns(names))
