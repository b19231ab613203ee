"""The four data sets: what a scheduler sees in place of the true performance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from clmap.agon.matching import Matrix
from clmap.training.agon.problems import Indices

DATASETS = ("oracular", "multi-logo", "fully-trained", "statistical")

_HELD_OUT_SHARE = 0.4
_LEAF_SIZE = 4
"""With leaves of one, the fully trained tree would only repeat the oracular data."""


@dataclass(frozen=True, slots=True)
class Predictions:
    """Matrices of workloads by cores."""

    truth: Matrix
    multi_logo: Matrix
    fully_trained: Matrix

    @classmethod
    def of(cls, truth: Matrix, rng: Generator) -> "Predictions":
        return cls(truth, _multi_logo(truth, rng), _tree(truth, np.arange(len(truth))))

    def problems(self, dataset: str, cores: Indices, mixes: Indices, rng: Generator) -> Matrix:
        source = {"multi-logo": self.multi_logo, "fully-trained": self.fully_trained}.get(dataset, self.truth)
        problems = source[:, cores][mixes]
        if dataset != "statistical":
            return problems
        errors = self.multi_logo - self.truth
        noisy = problems + rng.normal(errors.mean(), errors.std(), problems.shape)
        return np.maximum(noisy, self.truth.min())


def _multi_logo(truth: Matrix, rng: Generator) -> Matrix:
    """Each workload's row comes from a tree that was trained without it, on 60% of the workloads."""
    order = rng.permutation(len(truth))
    held_out = math.ceil(_HELD_OUT_SHARE * len(truth))
    predicted = np.empty_like(truth)
    for start in range(0, len(truth), held_out):
        unseen, training = np.split(np.roll(order, -start), [held_out])
        predicted[unseen] = _tree(truth, training)[unseen]
    return predicted


def _tree(truth: Matrix, training: Indices) -> Matrix:
    """The tree sees a workload's performance on two reference cores, and a core's mean in training."""
    from sklearn.tree import DecisionTreeRegressor

    workloads, cores = truth.shape
    core_means = truth[training].mean(axis=0)
    references = np.argsort(core_means, kind="stable")[[cores // 4, 3 * cores // 4]]
    inputs = np.empty((workloads, cores, 3))
    inputs[..., :2], inputs[..., 2] = truth[:, None, references], core_means
    tree = DecisionTreeRegressor(min_samples_leaf=_LEAF_SIZE, random_state=0)
    tree.fit(inputs[training].reshape(-1, 3), truth[training].ravel())
    return tree.predict(inputs.reshape(-1, 3)).reshape(truth.shape)
