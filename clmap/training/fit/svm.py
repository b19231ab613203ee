"""Fits the four SVMs. They are tuned for regret, since a wrong label that costs 1% hardly matters."""

import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.models import svm
from clmap.policy.models.svm import Hierarchy, Svm, host_label
from clmap.training.dataset import Dataset
from clmap.training.fit.selection import FeatureOptions, fit_scaling, scaled

_SETTINGS = ((2, 30.0), (1, 30.0), (2, 3.0), (3, 10.0))
"""Degrees with their penalties, C. The first stands where there is nothing to tune on."""
_MAX_ITERATIONS = 20_000
_TUNING_FOLDS = 3
_LABEL_GAIN = 0.003
"""A label must lower the mean regret by this much to be told apart from the others."""
_BRANCH_REGRET = np.log(2.0)
"""A branch learns from the rows that it serves within this of the best, as a mistake above may send them."""


def fit_hierarchy(data: Dataset, goal: Goal, options: FeatureOptions) -> Hierarchy:
    scaling = fit_scaling(data, options)
    points, regret = scaled(scaling, data), data.regret(goal)

    def node(configs: Sequence[Configuration], labels: Sequence[str]) -> Svm:
        """`labels` has the answer that leads to each of `configs`, and is as good as the best of them."""
        regrets = regret[:, [data.configs.index(config) for config in configs]]
        names = list(dict.fromkeys(labels))
        merged = np.column_stack([regrets[:, np.array(labels) == name].min(axis=1) for name in names])
        best = merged.min(axis=1)
        rows = best <= max(_BRANCH_REGRET, np.median(best))
        folds = data.take(rows).folds(_TUNING_FOLDS)
        return fit_node(points[rows], (merged - best[:, None])[rows], names, folds)

    staying = [config for config, flag in zip(data.configs, data.on_host, strict=True) if flag]
    leaving = _full_grid([config for config in data.configs if config not in staying])
    sides = [svm.STAY] * len(staying) + [svm.LEAVE] * len(leaving)
    nodes = {svm.INITIAL: node(staying + leaving, sides)}
    if staying:
        nodes[svm.ON_HOST] = node(staying, [str(config) for config in staying])
    if leaving:
        nodes[svm.ACCELERATOR] = node(leaving, [config.device for config in leaving])
        nodes[svm.HOST] = node(leaving, [host_label(config) for config in leaving])
    return Hierarchy(scaling, nodes, data.configs)


def _full_grid(configs: list[Configuration]) -> list[Configuration]:
    """Device and host setting are chosen apart, so keep only hosts that were measured with every device."""
    devices = Counter(config.device for config in configs)
    hosts = Counter(map(host_label, configs))
    full = [config for config in configs if hosts[host_label(config)] == len(devices)]
    if full or not configs:
        return full
    return _full_grid([config for config in configs if config.device != devices.most_common()[-1][0]])


def fit_node(
    points: np.ndarray, regret: np.ndarray, labels: Sequence[str], folds: Sequence[np.ndarray]
) -> Svm:
    """`regret` is rows x labels, and `folds` masks the rows that tuning leaves out in turn."""
    degree, penalty = _SETTINGS[0]
    if len(folds) > 1 and len(useful_labels(regret)) > 1:
        losses = np.zeros(len(_SETTINGS))
        for out in folds:
            targets, weights = weighted_labels(regret[~out])
            for position, setting in enumerate(_SETTINGS):
                answers = _answers(points[~out], targets, weights, setting, points[out])
                losses[position] += regret[out][np.arange(out.sum()), answers].sum()
        degree, penalty = _SETTINGS[losses.argmin()]
    targets, weights = weighted_labels(regret)
    if len(set(targets)) == 1:
        return Svm.constant(labels[targets[0]], points.shape[1])
    return to_numpy(fit_svc(points, targets, weights, degree, penalty), labels)


def useful_labels(regret: np.ndarray) -> list[int]:
    """A few columns that between them serve every row almost as well as all would, chosen greedily."""
    chosen = [int(regret.mean(axis=0).argmin())]
    while True:
        now = regret[:, chosen].min(axis=1, keepdims=True)
        gains = (now - np.minimum(regret, now)).mean(axis=0)
        if gains.max() < _LABEL_GAIN:
            return chosen
        chosen.append(int(gains.argmax()))


def weighted_labels(regret: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best useful label, and how much the row stands to lose by another."""
    useful = np.array(useful_labels(regret))
    among = regret[:, useful]
    stakes = among.mean(axis=1) - among.min(axis=1) + 1e-4
    return useful[among.argmin(axis=1)], stakes / stakes.mean()


def fit_svc(points: np.ndarray, targets: np.ndarray, weights: np.ndarray, degree: int, penalty: float) -> SVC:
    gamma = 2 / points.shape[1]
    machine = SVC(kernel="poly", degree=degree, gamma=gamma, coef0=1.0, C=penalty, max_iter=_MAX_ITERATIONS)
    with warnings.catch_warnings(), config_context(assume_finite=True):
        # A fit that hits the cap is still a classifier, and tuning judges it as it is.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return machine.fit(points, targets, sample_weight=weights)


def _answers(
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    setting: tuple[int, float],
    asked: np.ndarray,
) -> np.ndarray:
    if len(set(targets)) == 1:
        return np.full(len(asked), targets[0])
    return fit_svc(points, targets, weights, *setting).predict(asked)


def to_numpy(machine: SVC, labels: Sequence[str]) -> Svm:
    """The same classifier as plain arrays. Its classes are positions in `labels`."""
    ends = np.cumsum(machine.n_support_)
    spans = [slice(end - count, end) for end, count in zip(ends, machine.n_support_, strict=True)]
    pairs = list(combinations(range(len(spans)), 2))
    weights = np.zeros((len(pairs), ends[-1]))
    for row, (first, second) in enumerate(pairs):
        weights[row, spans[first]] = machine.dual_coef_[second - 1, spans[first]]
        weights[row, spans[second]] = machine.dual_coef_[first, spans[second]]
    # scikit-learn turns libsvm's signs round when there are only two classes.
    sign = -1.0 if len(pairs) == 1 else 1.0
    names = [labels[position] for position in machine.classes_]
    vectors, intercepts = machine.support_vectors_, sign * machine.intercept_
    return Svm(names, vectors, sign * weights, intercepts, machine.degree, machine.gamma)
