"""The paper's evaluation, and more: every method on programs and on sizes that it has not seen."""

from dataclasses import asdict
from typing import Any

import numpy as np

from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.training.dataset import Dataset
from clmap.training.evaluate.folds import Advance, Choices, cross_validate, methods_for
from clmap.training.evaluate.scores import best_run_costs, geometric_mean, picked, run_costs, score
from clmap.training.fit.selection import FeatureOptions

_NEAR_BEST = np.log(1.02)
_MAX_SIZE_FOLDS = 6


def check_evaluable(data: Dataset) -> None:
    if len(set(data.family)) < 2:
        raise InputError(
            f"every row is of one program or family, {data.family[0]}. Leaving one out needs at least two."
        )
    if not data.names:
        raise InputError("the rows have no numeric feature in common.")
    if not all(data.comparable(goal).any() for goal in data.goals):
        raise InputError("no row has costs for two configurations, so there is no choice to judge.")


def size_folds(data: Dataset) -> list[np.ndarray]:
    """Each size is left out in turn, while the program's other sizes stay in, as in the paper."""
    sizes = np.unique(data.size, return_inverse=True)[1] % _MAX_SIZE_FOLDS
    varied = any(len(set(data.size[data.program == program])) > 1 for program in set(data.program))
    return [sizes == fold for fold in np.unique(sizes)] if varied else []


def fold_count(data: Dataset) -> int:
    return len(data.folds()) + len(size_folds(data))


def evaluate(data: Dataset, options: FeatureOptions, advance: Advance) -> dict[str, Any]:
    """Plain data, by goal."""
    check_evaluable(data)
    left_out = cross_validate(data, data.folds(), methods_for(data), options, advance)
    sizes = size_folds(data)
    resized = cross_validate(data, sizes, methods_for(data), options, advance) if sizes else None
    return {
        goal.value: {
            "per_kernel": per_kernel(data, goal, left_out),
            "per_program": _per_program(data, goal, left_out),
            "unseen_sizes": resized and per_kernel(data, goal, resized),
            "svm_accuracy": _accuracy(data, goal, left_out),
            "programs": _programs(data, goal, left_out),
        }
        for goal in data.goals
    }


def _positions(data: Dataset, goal: Goal, choices: Choices) -> tuple[Dataset, dict[str, np.ndarray]]:
    """The rows that offer a choice, and what each method took for them."""
    rows = data.comparable(goal)
    data = data.take(rows)
    found = {method: taken[rows] for (own, method), taken in choices.positions.items() if own is goal}
    return data, {"oracle": np.nanargmin(data.costs(goal), axis=1), **found}


def _scores(costs: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    return {name: asdict(score(chosen, costs["oracle"], costs["default"])) for name, chosen in costs.items()}


def per_kernel(data: Dataset, goal: Goal, choices: Choices) -> dict[str, dict[str, Any]]:
    data, positions = _positions(data, goal, choices)
    return _scores({method: picked(data.costs(goal), taken) for method, taken in positions.items()})


def _per_program(data: Dataset, goal: Goal, choices: Choices) -> dict[str, dict[str, Any]]:
    data, positions = _positions(data, goal, choices)
    costs = {method: run_costs(data, goal, taken) for method, taken in positions.items()}
    costs["oracle"] = np.min([best_run_costs(data, goal), *costs.values()], axis=0)
    return _scores(costs)


def _programs(data: Dataset, goal: Goal, choices: Choices) -> dict[str, dict[str, Any]]:
    """Each method's share of oracle for each program and each of its kernels, over their sizes."""
    data, positions = _positions(data, goal, choices)
    costs = {method: picked(data.costs(goal), taken) for method, taken in positions.items()}

    def shares(rows: np.ndarray) -> dict[str, float]:
        return {name: geometric_mean(costs["oracle"][rows] / chosen[rows]) for name, chosen in costs.items()}

    programs = {}
    for program in sorted(set(data.program.tolist())):
        rows = data.program == program
        kernels = {
            name: shares(rows & (data.kernel == name)) for name in sorted(set(data.kernel[rows].tolist()))
        }
        programs[program] = {"share_of_oracle": shares(rows), "kernels": kernels}
    return programs


def _accuracy(data: Dataset, goal: Goal, choices: Choices) -> dict[str, dict[str, float]]:
    """As in the paper, each SVM is judged on the rows whose best configuration lies in its branch."""
    accuracy = {}
    for (own, name), regret in choices.node_regret.items():
        lost = regret[data.comparable(own) & ~np.isnan(regret)]
        if own is goal and len(lost):
            accuracy[name] = {
                "rows": len(lost),
                "accuracy": float((lost < 1e-9).mean()),
                "within_2_percent": float((lost <= _NEAR_BEST).mean()),
            }
    return accuracy
