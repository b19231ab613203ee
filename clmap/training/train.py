"""From a table to a model."""

from dataclasses import replace

import numpy as np

from clmap.analysis.features import FEATURES
from clmap.core.errors import InputError
from clmap.policy.inputs import INPUTS
from clmap.policy.model_file import Contents
from clmap.training.dataset import Dataset
from clmap.training.evaluation import per_kernel
from clmap.training.fit_cost import fit_cost_model
from clmap.training.fit_svm import fit_hierarchy
from clmap.training.folds import Advance, cross_validate
from clmap.training.selection import FeatureOptions
from clmap.training.table import Sample, Table

FOLDS = 5
"""Enough to tell which of the two models is better, and how far off the cost model runs."""


def train(table: Table, options: FeatureOptions, advance: Advance = lambda steps: None) -> Contents:
    """Calls `advance` for FOLDS + 1 steps in all."""
    data = trainable(table)
    costs = fit_cost_model(data)
    svms = {goal: fit_hierarchy(data, goal, options) for goal in data.goals}
    folds = data.folds(FOLDS)
    advance(1 + FOLDS - len(folds))
    shares = {}
    if len(folds) > 1:
        choices = cross_validate(data, folds, ("default", "svm", "cost"), options, advance)
        for goal in (goal for goal in data.goals if data.comparable(goal).any()):
            scores = per_kernel(data, goal, choices)
            shares[goal] = {method: scores[method]["share_of_oracle"] for method in ("svm", "cost")}
        costs = replace(costs, log_sd=np.sqrt(np.nanmean(choices.time_error**2, axis=0)))
    once = [table.start_up.get(config, Sample(0.0)) for config in data.configs]
    start_up = np.array(
        [[cost.time_s for cost in once], [cost.energy_j or 0.0 for cost in once]], dtype=float
    )
    return Contents(table.topology, table.source, table.frontend, svms, costs, shares, start_up)


def trainable(table: Table) -> Dataset:
    """The table's arrays, with only the inputs that a running program can supply."""
    data = Dataset.of(table.topology, table.rows)
    if absent := [name for name in FEATURES if name not in data.names]:
        raise InputError(f"the table has no column {', '.join(absent)}. Collect it again.")
    names = tuple(name for name in INPUTS if name in data.names)
    return replace(data, names=names, inputs=data.columns(names))
