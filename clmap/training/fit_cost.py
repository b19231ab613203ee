"""Fits the cost model: rates for the work and for the host's part, then trees on what they miss."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from clmap.policy.cost_model import CostModel, amounts, host_terms, tree_point
from clmap.policy.forest import Forest
from clmap.policy.inputs import HOST_INPUTS
from clmap.policy.work_inputs import WORK_TOTALS
from clmap.training.dataset import Dataset
from clmap.training.rates import fit_rates

_TREES = 40
_COMPONENTS = 6


def fit_cost_model(data: Dataset) -> CostModel:
    names = tuple(name for name in data.names if name in WORK_TOTALS) or _sizes(data)
    others = tuple(name for name in data.names if name not in (*names, *HOST_INPUTS))
    terms = np.column_stack([amounts(data.columns(names)), np.ones(len(data))])
    context = amounts(data.columns(others))
    host = np.array([host_terms(inputs) for inputs in data.launch_inputs()])
    kernel = np.where(data.kernel_time_s > 0, data.kernel_time_s, data.time_s)
    host_s = fit_rates(host, data.time_s, np.array([1.0, 1e-9, 1e-6]), 1e-3, kernel)
    kernel_s = _shared_rates(terms, kernel)
    misses = np.nan_to_num(np.log(kernel / (terms @ kernel_s)))
    components = np.linalg.svd(misses, full_matrices=False)[2][:_COMPONENTS]
    points = np.array([tree_point(t, c, kernel_s) for t, c in zip(terms, context, strict=True)])
    forest = _fit_forest(points, misses @ components.T)
    kernel_j = host_j = None
    if data.energy_j is not None:
        watts = np.exp(np.nanmean(np.log(data.energy_j / data.time_s), axis=0))
        shared = np.broadcast_to(np.column_stack([terms, host]), (len(watts), len(data), len(names) + 4))
        every = np.concatenate([shared, np.nan_to_num(kernel.T)[:, :, None]], axis=2)
        guess = np.vstack([0.01 * kernel_s, host_s, np.ones(len(watts))]) * watts
        rates = fit_rates(every, data.energy_j, guess, 1e-3)
        kernel_j, host_j = np.vstack([rates[:-4], rates[-1]]), rates[-4:-1]
    log_sd = np.ones(len(data.configs))
    return CostModel(
        data.configs, names, others, kernel_s, host_s, kernel_j, host_j, forest, components, log_sd
    )


def _sizes(data: Dataset) -> tuple[str, ...]:
    spans = (data.inputs.min(axis=0) >= 0) & (np.ptp(np.log1p(np.abs(data.inputs)), axis=0) > np.log(1000))
    return tuple(
        name for name, wide in zip(data.names, spans, strict=True) if wide and name not in HOST_INPUTS
    )


def _shared_rates(terms: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    logs = np.log(kernel)
    typical = np.exp(np.nanmean(logs, axis=1, keepdims=True))
    per_unit = np.median(typical[:, 0] / terms.sum(axis=1))
    guess = np.append(np.full(terms.shape[1] - 1, per_unit), typical.min() / 2)
    common = fit_rates(terms, typical, guess, 0.01)
    speeds = np.exp(np.nan_to_num(np.nanmean(logs - np.log(typical), axis=0)))
    return fit_rates(terms, kernel, common * speeds, 0.01)


def _fit_forest(points: np.ndarray, targets: np.ndarray) -> Forest:
    fitted = ExtraTreesRegressor(_TREES, max_depth=12, min_samples_leaf=2, max_features=0.5, random_state=0)
    trees = [one.tree_ for one in fitted.fit(points, targets.squeeze()).estimators_]
    roots, feature, threshold, left, values = [], [], [], [], []
    for tree in trees:
        roots.append(start := len(left))
        order = [0]
        for position, node in enumerate(order):
            leaf = tree.children_left[node] < 0
            left.append(start + (position if leaf else len(order)))
            feature.append(0 if leaf else tree.feature[node])
            threshold.append(np.inf if leaf else tree.threshold[node])
            values.append(tree.value[node, :, 0] * leaf)
            if not leaf:
                order += [tree.children_left[node], tree.children_right[node]]
    return Forest(
        np.array(roots, np.int32),
        np.array(feature, np.int16),
        np.array(threshold, np.float32),
        np.array(left, np.int32),
        np.array(values, np.float32),
        max(tree.max_depth for tree in trees),
    )
