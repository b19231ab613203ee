"""Cross-validation: what each method chooses for rows that it has not seen."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from clmap.core.cost import Goal
from clmap.policy.models.svm import Hierarchy
from clmap.training.dataset import Dataset
from clmap.training.evaluate import rivals
from clmap.training.fit.cost_model import fit_cost_model
from clmap.training.fit.selection import (
    PAPER,
    FeatureOptions,
    fit_scaling,
    has_work,
    needs_rates,
    scaled,
    with_ratios,
)
from clmap.training.fit.svm import fit_hierarchies, questions

TITLES = {
    "oracle": "oracle",
    "default": "default",
    "fixed": "best fixed",
    "pkm": "PKM",
    "mlp": "MLP",
    "knn": "k-NN",
    "logistic": "logistic regression",
    "bayes": "naive Bayes",
    "svm": "four SVMs",
    "svm_paper": "four SVMs, as the paper",
    "svm_work": "four SVMs, work inputs",
    "cost": "cost model",
}
_SVM_VARIANTS = {"svm_paper": PAPER, "svm_work": FeatureOptions("work")}
_ROWS_WORTH_WORKERS = 150
"""Below this, starting worker processes takes longer than the fitting."""
_MAX_WORKERS, _ROWS_IN_WORKERS = 4, 6000
"""Each takes 200 MB, and more for a large table, and a board with eight cores may have 2 GB."""

Advance = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class MethodChoices:
    positions: Mapping[tuple[Goal, str], np.ndarray]
    """By goal and method, each row's configuration."""
    node_regret: Mapping[tuple[Goal, str], np.ndarray]
    """By goal and SVM, what each row loses by that SVM's answer alone; NaN for rows of the other branch.
    An SVM that had only one possible answer is left out."""
    time_error: np.ndarray
    """Rows x configurations: the logarithm of true time over the cost model's; NaN if it was not asked."""


def methods_for(data: Dataset) -> list[str]:
    """All but the oracle, which needs no training, and what the table lacks the columns for."""
    return [name for name in TITLES if name != "oracle" and (name != "svm_work" or has_work(data))]


def cross_validate(
    data: Dataset,
    folds: Sequence[np.ndarray],
    methods: Collection[str],
    goals: Sequence[Goal],
    options: FeatureOptions,
    advance: Advance,
) -> MethodChoices:
    """`folds` are masks that cover each row once. Nothing of a fold's rows reaches its training."""
    jobs = (delayed(choose)(data.take(~out), data.take(out), methods, goals, options) for out in folds)
    workers = min(cpu_count(), _MAX_WORKERS, _ROWS_IN_WORKERS // len(data))
    with one_thread():
        parts = list(
            _run(jobs, min(max(workers, 1), len(folds)) if len(data) > _ROWS_WORTH_WORKERS else 1, advance)
        )
    back = np.argsort(np.concatenate([np.flatnonzero(out) for out in folds]))

    def joined(pieces: Sequence[Mapping[Any, np.ndarray]]) -> dict[Any, np.ndarray]:
        return {key: np.concatenate([piece[key] for piece in pieces])[back] for key in pieces[0]}

    return MethodChoices(
        joined([part.positions for part in parts]),
        joined([part.node_regret for part in parts]),
        np.concatenate([part.time_error for part in parts])[back],
    )


@contextmanager
def one_thread() -> Iterator[None]:
    """The matrices are small, and a BLAS's threads spin for each other where another job has a core."""
    with threadpool_limits(1):
        yield


def _run(jobs: Iterator[Any], workers: int, advance: Advance) -> Iterator[MethodChoices]:
    # In rounds, because joblib 1.2 gives no result until it has them all.
    with Parallel(n_jobs=workers) as parallel:
        while done := parallel(list(islice(jobs, workers))):
            advance(len(done))
            yield from done


def choose(
    train: Dataset, asked: Dataset, methods: Collection[str], goals: Sequence[Goal], options: FeatureOptions
) -> MethodChoices:
    """Trains each method on one set of rows, and asks it about the other."""
    regrets = {goal: train.regret(goal) for goal in goals}
    found: dict[tuple[Goal, str], np.ndarray] = {}
    node_regret: dict[tuple[Goal, str], np.ndarray] = {}
    time_s = np.full(asked.time_s.shape, np.nan)
    for goal, regret in regrets.items():
        found[goal, "default"] = np.full(len(asked), rivals.default_position(train))
        found[goal, "fixed"] = np.full(len(asked), regret.mean(axis=0).argmin())
    if "pkm" in methods:
        found |= dict.fromkeys(((goal, "pkm") for goal in goals), rivals.pkm(train, asked))
    classifiers = rivals.CLASSIFIERS.keys() & methods
    is_timed = needs_rates(train, options) and bool(classifiers or "svm" in methods)
    if is_timed or "cost" in methods:
        rates = fit_cost_model(train)
        predictions = list(map(rates.predict, asked.launch_inputs()))
        time_s = np.array([costs.time_s for costs in predictions])
        found |= {
            (goal, "cost"): np.array([costs.ranked(goal)[0] for costs in predictions]) for goal in goals
        }
    if is_timed:
        train, asked = with_ratios(train, rates), with_ratios(asked, rates)
    if classifiers:
        scaling = fit_scaling(train, options)
        known, unknown = scaled(scaling, train), scaled(scaling, asked)
        for name, goal in product(classifiers, goals):
            found[goal, name] = rivals.classify(name, known, regrets[goal], unknown)
    for name, variant in {"svm": options, **_SVM_VARIANTS}.items():
        for goal, hierarchy in fit_hierarchies(train, goals, variant).items() if name in methods else ():
            found[goal, name] = _svm_positions(hierarchy, asked)
            if name == "svm":
                node_regret |= node_regrets(hierarchy, asked, goal)
    positions = {
        (goal, name): measured_choices(found[goal, name], asked.costs(goal), regrets[goal].mean(axis=0))
        for goal, name in product(goals, methods)
    }
    return MethodChoices(positions, node_regret, np.log(asked.time_s / time_s))


def _svm_positions(hierarchy: Hierarchy, asked: Dataset) -> np.ndarray:
    return np.array([asked.configs.index(hierarchy.choose(row).config) for row in asked.launch_inputs()])


def measured_choices(choices: np.ndarray, costs: np.ndarray, mean_regret: np.ndarray) -> np.ndarray:
    """A choice that the row has no cost for gives way to the best fixed configuration that it has one for."""
    missing = np.isnan(costs)
    fallback = np.where(missing, np.inf, mean_regret).argmin(axis=1)
    return np.where(missing[np.arange(len(costs)), choices], fallback, choices)


def node_regrets(hierarchy: Hierarchy, asked: Dataset, goal: Goal) -> dict[tuple[Goal, str], np.ndarray]:
    regret, branches = asked.regret(goal), questions(asked)
    points = np.column_stack([scaled(hierarchy.scaling, asked), np.ones(len(asked))])
    found = {}
    for name, node in hierarchy.nodes.items():
        if len(set(branches.get(name, {}).values())) > 1:
            columns, labels = list(branches[name]), np.array(list(branches[name].values()))
            answers = np.array([node.ranking(point)[0] for point in points])
            lost = np.where(answers[:, None] == labels, regret[:, columns], np.inf).min(axis=1)
            found[goal, name] = np.where(np.isin(regret.argmin(axis=1), columns), lost, np.nan)
    return found
