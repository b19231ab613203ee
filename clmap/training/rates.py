"""Fits costs as sums of amounts at positive rates, minimising the error of the logarithm."""

import numpy as np

_STEPS = 25
_HUBER = 0.15
"""Errors above this count in proportion, so that one odd kernel cannot set a rate."""


def fit_rates(
    amounts: np.ndarray, costs: np.ndarray, guess: np.ndarray, trust: float, known: np.ndarray | float = 0.0
) -> np.ndarray:
    """Rates (terms x columns) such that `known + amounts @ rates` is near `costs` (rows x columns, or NaN).

    `amounts` is rows x terms, or columns x rows x terms. Each rate's logarithm is drawn towards its `guess`
    with the weight `trust`, which settles the rates that the rows say little about.
    """
    seen = ~np.isnan(costs.T)
    targets = np.log(np.where(seen, costs.T, 1.0))
    base = np.nan_to_num(np.broadcast_to(known, costs.shape).T)
    prior = np.log(np.broadcast_to(guess.T, (costs.shape[1], amounts.shape[-1])))

    def predicted(logs: np.ndarray) -> np.ndarray:
        return base + (amounts @ np.exp(logs)[:, :, None])[:, :, 0] + 1e-300

    def loss(logs: np.ndarray) -> np.ndarray:
        errors = np.where(seen, targets - np.log(predicted(logs)), 0.0)
        misfit = 2 * _HUBER * (np.hypot(errors, _HUBER) - _HUBER)
        return misfit.sum(axis=1) + trust * ((logs - prior) ** 2).sum(axis=1)

    # Levenberg-Marquardt for all columns at once: SciPy's solver, one column at a time, is many times slower.
    logs, damping, now = prior.copy(), np.ones(len(prior)), loss(prior)
    for _ in range(_STEPS):
        total = predicted(logs)
        errors = np.where(seen, targets - np.log(total), 0.0)
        root = np.sqrt(seen * _HUBER / np.hypot(errors, _HUBER))
        slopes = amounts * np.exp(logs)[:, None, :] * (root / total)[:, :, None]
        across = slopes.transpose(0, 2, 1)
        curvature = across @ slopes + (trust + damping)[:, None, None] * np.eye(prior.shape[1])
        gradient = across @ (root * errors)[:, :, None] - trust * (logs - prior)[:, :, None]
        tried = logs + np.clip(np.linalg.solve(curvature, gradient)[:, :, 0], -2.0, 2.0)
        then = loss(tried)
        better = then < now
        settled = (np.abs(now - then) <= 1e-3 * now + 1e-9).all()
        logs[better], now[better] = tried[better], then[better]
        damping = np.where(better, damping / 5, damping * 8)
        if settled:
            break
    return np.exp(logs).T
