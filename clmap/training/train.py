"""From a table to a model."""

from dataclasses import replace

import numpy as np

from clmap.analysis.features.launch import FEATURES
from clmap.core.errors import InputError
from clmap.policy.models.inputs import INPUTS
from clmap.policy.models.model_file import Contents
from clmap.training.dataset import Dataset
from clmap.training.evaluate.evaluation import per_kernel
from clmap.training.evaluate.folds import Advance, cross_validate
from clmap.training.fit.cost_model import fit_cost_model, fit_variance
from clmap.training.fit.selection import FeatureOptions
from clmap.training.fit.svm import fit_hierarchy
from clmap.training.table import Sample, Table

FOLDS = 5
"""Enough to tell which of the two models is better, and how far off the cost model runs."""


def train(table: Table, options: FeatureOptions, advance: Advance = lambda steps: None) -> Contents:
    """Fit and cross-validate. Calls `advance` for FOLDS + 1 steps in all."""
    contents, data = fit_contents(table, options), trainable(table)
    folds = data.folds(FOLDS)
    advance(1 + FOLDS - len(folds))
    if len(folds) < 2:
        advance(1)
        return contents
    choices = cross_validate(data, folds, ("default", "svm", "cost"), options, advance)
    scores = {goal: per_kernel(data, goal, choices) for goal in data.goals if data.comparable(goal).any()}
    shares = {
        goal: {method: found[method]["share_of_oracle"] for method in ("svm", "cost")}
        for goal, found in scores.items()
    }
    costs = replace(contents.costs, variance=fit_variance(data, choices.time_error))
    return replace(contents, costs=costs, shares=shares)


def fit_contents(table: Table, options: FeatureOptions) -> Contents:
    """Both models, not yet validated."""
    data = trainable(table)
    svms = {goal: fit_hierarchy(data, goal, options) for goal in data.goals}
    once = [table.start_up.get(config, Sample(0.0)) for config in data.configs]
    start_up = np.array([[cost.time_s for cost in once], [cost.energy_j or 0 for cost in once]], dtype=float)
    return Contents(table.topology, table.source, table.frontend, svms, fit_cost_model(data), {}, start_up)


def trainable(table: Table) -> Dataset:
    """The table's arrays, with only the inputs that a running program can supply."""
    data = Dataset.of(table.topology, table.rows)
    if absent := [name for name in FEATURES if name not in data.names]:
        raise InputError(f"the table has no column {', '.join(absent)}. Collect it again.")
    names = tuple(name for name in INPUTS if name in data.names)
    return replace(data, names=names, inputs=data.columns(names))
