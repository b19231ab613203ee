"""Cross-validation: what each method chooses for rows that it has not seen."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed

from clmap.core.cost import Goal
from clmap.policy.models import svm
from clmap.policy.models.svm import Hierarchy, host_label
from clmap.training.dataset import Dataset
from clmap.training.evaluate import rivals
from clmap.training.fit.cost_model import fit_cost_model
from clmap.training.fit.selection import NAMED_SETS, FeatureOptions, scaled
from clmap.training.fit.svm import fit_hierarchy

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
    "svm_work": "four SVMs, work inputs",
    "cost": "cost model",
}
_ROWS_WORTH_WORKERS = 150
"""Below this, starting worker processes takes longer than the fitting."""
_MAX_WORKERS = 4
"""Each takes about 200 MB, and a board with eight cores may have 2 GB."""

Advance = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class Choices:
    positions: Mapping[tuple[Goal, str], np.ndarray]
    """By goal and method, each row's configuration."""
    node_regret: Mapping[tuple[Goal, str], np.ndarray]
    """By goal and SVM, what each row loses by that SVM's answer alone; NaN for rows of the other branch."""
    time_error: np.ndarray
    """Rows x configurations: the logarithm of true time over the cost model's."""


def methods_for(data: Dataset) -> list[str]:
    """All but the oracle, which needs no training, and what the table lacks the columns for."""
    has_work = set(NAMED_SETS["work"]) <= set(data.names)
    return [name for name in TITLES if name != "oracle" and (has_work or name != "svm_work")]


def cross_validate(
    data: Dataset,
    folds: Sequence[np.ndarray],
    methods: Collection[str],
    options: FeatureOptions,
    advance: Advance,
) -> Choices:
    """`folds` are masks that cover each row once. Nothing of a fold's rows reaches its training."""
    jobs = [delayed(choose)(data.take(~out), data.take(out), methods, options) for out in folds]
    parts = list(
        _run(jobs, min(cpu_count(), _MAX_WORKERS) if len(data) > _ROWS_WORTH_WORKERS else 1, advance)
    )
    back = np.argsort(np.concatenate([np.flatnonzero(out) for out in folds]))

    def joined(pieces: Sequence[Mapping[Any, np.ndarray]]) -> dict[Any, np.ndarray]:
        return {key: np.concatenate([piece[key] for piece in pieces])[back] for key in pieces[0]}

    return Choices(
        joined([part.positions for part in parts]),
        joined([part.node_regret for part in parts]),
        np.concatenate([part.time_error for part in parts])[back],
    )


def _run(jobs: Sequence[Any], workers: int, advance: Advance) -> Iterator[Choices]:
    # In rounds, because joblib 1.2 gives no result until it has them all.
    with Parallel(n_jobs=min(workers, len(jobs))) as parallel:
        for start in range(0, len(jobs), workers):
            done = parallel(jobs[start : start + workers])
            advance(len(done))
            yield from done


def choose(train: Dataset, asked: Dataset, methods: Collection[str], options: FeatureOptions) -> Choices:
    model = fit_cost_model(train)
    predictions = [model.predict(inputs) for inputs in asked.launch_inputs()]
    positions, node_regret = {}, {}
    for goal in train.goals:
        regret = train.regret(goal)
        found = {
            "default": np.full(len(asked), rivals.default_position(train)),
            "fixed": np.full(len(asked), regret.mean(axis=0).argmin()),
            "cost": np.array([costs.ranked(goal)[0] for costs in predictions]),
        }
        hierarchy = fit_hierarchy(train, goal, options)
        found["svm"] = _svm_positions(hierarchy, asked)
        node_regret.update({(goal, name): lost for name, lost in _node_regret(hierarchy, asked, goal)})
        if "svm_work" in methods:
            found["svm_work"] = _svm_positions(fit_hierarchy(train, goal, FeatureOptions("work")), asked)
        if "pkm" in methods:
            found["pkm"] = rivals.pkm(train, asked)
        points = [scaled(hierarchy.scaling, rows) for rows in (train, asked)]
        for name in rivals.CLASSIFIERS.keys() & methods:
            found[name] = rivals.classify(name, points[0], regret, points[1])
        for name in methods:
            positions[goal, name] = _measured(found[name], asked.costs(goal), regret.mean(axis=0))
    time_s = np.array([costs.time_s for costs in predictions])
    return Choices(positions, node_regret, np.log(asked.time_s / time_s))


def _svm_positions(hierarchy: Hierarchy, asked: Dataset) -> np.ndarray:
    return np.array([asked.configs.index(hierarchy.choose(row).config) for row in asked.launch_inputs()])


def _measured(choices: np.ndarray, costs: np.ndarray, mean_regret: np.ndarray) -> np.ndarray:
    """A choice that the row has no cost for gives way to the best fixed configuration that it has one for."""
    missing = np.isnan(costs)
    fallback = np.where(missing, np.inf, mean_regret).argmin(axis=1)
    return np.where(missing[np.arange(len(costs)), choices], fallback, choices)


def _node_regret(hierarchy: Hierarchy, asked: Dataset, goal: Goal) -> Iterator[tuple[str, np.ndarray]]:
    regret, on_host = asked.regret(goal), asked.on_host
    points = np.column_stack([scaled(hierarchy.scaling, asked), np.ones(len(asked))])
    everywhere = np.ones_like(on_host)
    questions = {
        svm.INITIAL: (everywhere, [svm.STAY if flag else svm.LEAVE for flag in on_host]),
        svm.ON_HOST: (on_host, [str(config) for config in asked.configs]),
        svm.ACCELERATOR: (~on_host, [config.device for config in asked.configs]),
        svm.HOST: (~on_host, [host_label(config) for config in asked.configs]),
    }
    for name, node in hierarchy.nodes.items():
        branch, labels = questions[name]
        answers = np.array([node.ranking(point)[0] for point in points])
        lost = np.where(branch & (answers[:, None] == np.array(labels)), regret, np.inf).min(axis=1)
        yield name, np.where(branch[regret.argmin(axis=1)], lost, np.nan)
