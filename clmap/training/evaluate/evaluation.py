"""The paper's evaluation, and more: every method on programs and on sizes that it has not seen."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from clmap.core.cost import Goal
from clmap.core.errors import InputError, unknown
from clmap.policy.models.model import Model
from clmap.training.dataset import Dataset
from clmap.training.evaluate.folds import (
    Advance,
    MethodChoices,
    cross_validate,
    measured_choices,
    methods_for,
)
from clmap.training.evaluate.programs import WholePrograms
from clmap.training.evaluate.scores import geometric_mean, picked, score
from clmap.training.evaluate.trained import MODEL_METHODS, model_choices
from clmap.training.fit.selection import FeatureOptions
from clmap.training.fit.svm import questions

_NEAR_BEST = np.log(1.02)
_MAX_SIZE_FOLDS = 6


def size_folds(data: Dataset) -> list[np.ndarray]:
    """Each size is left out in turn, while the program's other sizes stay in."""
    sizes = np.unique(data.size, return_inverse=True)[1] % _MAX_SIZE_FOLDS
    varied = any(len(set(data.size[data.program == program])) > 1 for program in set(data.program))
    return [sizes == fold for fold in np.unique(sizes)] if varied else []


def fold_count(data: Dataset) -> int:
    return len(data.folds()) + len(size_folds(data))


def evaluate(
    data: Dataset,
    options: FeatureOptions,
    advance: Advance,
    methods: Collection[str] = (),
    goals: Collection[Goal] = (),
) -> dict[str, Any]:
    """Plain data, by goal. With no `methods` or `goals`, all that the table allows are scored."""
    methods, goals = _methods(methods, methods_for(data)), _goals(data, goals or data.goals)
    if len(set(data.family)) < 2:
        raise InputError(
            f"every row is of one program or family, {data.family[0]}. Leaving one out needs at least two. "
            "`--model` scores a model that was trained on others."
        )
    if not data.names:
        raise InputError("the rows have no numeric feature in common.")
    left_out = cross_validate(data, data.folds(), methods, goals, options, advance)
    sizes = size_folds(data)
    resized = cross_validate(data, sizes, methods, goals, options, advance) if sizes else None
    return {goal.value: _views(data, goal, left_out, resized) for goal in goals}


def evaluate_model(
    model: Model, data: Dataset, methods: Collection[str] = (), goals: Collection[Goal] = ()
) -> dict[str, Any]:
    """The same for a trained model. With no `goals`, those that both it and the table have."""
    goals = _goals(data, goals or set(data.goals) & set(model.goals))
    choices = model_choices(model, data, goals, _methods(methods, MODEL_METHODS))
    return {goal.value: _views(data, goal, choices, None, hindsight=True) for goal in goals}


def _methods(wanted: Collection[str], offered: Sequence[str]) -> list[str]:
    """Every score needs the oracle and the default, and stands beside that of the best fixed choice."""
    for name in wanted:
        if name not in ("oracle", *offered):
            raise unknown("method", name, offered)
    return [name for name in offered if not wanted or name in (*wanted, "default", "fixed")]


def _goals(data: Dataset, wanted: Collection[Goal]) -> list[Goal]:
    for goal in wanted:
        if goal not in data.goals:
            raise InputError(f"the {goal} goal needs energy figures, and the table has none.")
        if not data.comparable(goal).any():
            raise InputError("no row has costs for two configurations, so there is no choice to judge.")
    return [goal for goal in Goal if goal in wanted]


def _views(
    data: Dataset,
    goal: Goal,
    choices: MethodChoices,
    resized: MethodChoices | None,
    *,
    hindsight: bool = False,
) -> dict[str, Any]:
    return {
        "per_kernel": per_kernel(data, goal, choices),
        "per_program": per_program(data, goal, choices, hindsight=hindsight),
        "unseen_sizes": resized and per_kernel(data, goal, resized),
        "svm_accuracy": _accuracy(data, goal, choices),
        "programs": _programs(data, goal, choices),
    }


def _positions(
    data: Dataset, goal: Goal, choices: MethodChoices, rows: np.ndarray
) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Those rows, and what each method took for them."""
    data = data.take(rows)
    found = {method: taken[rows] for (own, method), taken in choices.positions.items() if own is goal}
    return data, {"oracle": np.nanargmin(data.costs(goal), axis=1), **found}


def _scores(costs: dict[str, np.ndarray], family: np.ndarray) -> dict[str, dict[str, Any]]:
    best, default = costs["oracle"], costs["default"]
    return {name: asdict(score(chosen, best, default, family)) for name, chosen in costs.items()}


def per_kernel(data: Dataset, goal: Goal, choices: MethodChoices) -> dict[str, dict[str, Any]]:
    data, positions = _positions(data, goal, choices, data.comparable(goal))
    costs = data.costs(goal)
    return _scores({method: picked(costs, taken) for method, taken in positions.items()}, data.family)


def per_program(
    data: Dataset, goal: Goal, choices: MethodChoices, *, hindsight: bool
) -> dict[str, dict[str, Any]]:
    """With `hindsight`, `fixed` is the one configuration that serves these very programs best."""
    # A kernel that has no choice still takes its share of its program's time.
    rows = ~np.isnan(data.costs(goal)).all(axis=1) & np.isin(
        data.program, data.program[data.comparable(goal)]
    )
    data, positions = _positions(data, goal, choices, rows)
    programs = WholePrograms(data, goal)
    costs = {method: programs.costs(taken) for method, taken in positions.items()}
    if hindsight:
        known, regret = data.costs(goal), data.regret(goal).mean(axis=0)
        fixed = (measured_choices(np.full(len(data), at), known, regret) for at in range(len(data.configs)))
        costs["fixed"] = min(map(programs.costs, fixed), key=geometric_mean)
    costs["oracle"] = np.min([programs.best_costs(), *costs.values()], axis=0)
    return _scores(costs, programs.family)


def _programs(data: Dataset, goal: Goal, choices: MethodChoices) -> dict[str, dict[str, Any]]:
    """Each method's share of oracle for each program and each of its kernels, over their sizes."""
    data, positions = _positions(data, goal, choices, data.comparable(goal))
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


def _accuracy(data: Dataset, goal: Goal, choices: MethodChoices) -> dict[str, dict[str, float]]:
    """As in the paper, each SVM is judged on the rows whose best configuration lies in its branch.

    `commonest` is the accuracy of always giving the answer that is most often the best.
    """
    accuracy, branches, best = {}, questions(data), data.regret(goal).argmin(axis=1)
    for (own, name), regret in choices.node_regret.items():
        rows = data.comparable(own) & ~np.isnan(regret)
        if own is not goal or not rows.any():
            continue
        lost, answers = regret[rows], Counter(branches[name][at] for at in best[rows].tolist())
        if len(answers) > 1 or lost.any():
            accuracy[name] = {
                "rows": len(lost),
                "accuracy": float((lost < 1e-9).mean()),
                "within_2_percent": float((lost <= _NEAR_BEST).mean()),
                "commonest": max(answers.values()) / len(lost),
            }
    return accuracy
