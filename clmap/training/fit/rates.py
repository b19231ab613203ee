"""Fits positive rates so that the logarithm of a predicted cost is near that of the true one."""

from collections.abc import Callable

import numpy as np

_STEPS = 40
_HUBER = 0.15
"""Errors above this count in proportion, so that one odd kernel cannot set a rate."""

Form = Callable[[np.ndarray], tuple[np.ndarray, Callable[[int], np.ndarray]]]
"""From rates (columns x rates) to costs (columns x rows), and to one column's slopes (rows x rates)."""


def linear(amounts: np.ndarray, known: np.ndarray | float = 0.0, own: np.ndarray | None = None) -> Form:
    """`known + amounts @ rates`. The last rates are for `own`, which is columns x rows x those rates."""
    if own is None:
        return lambda rates: (known + rates @ amounts.T, lambda column: amounts)
    split = amounts.shape[1]
    return lambda rates: (
        known + rates[:, :split] @ amounts.T + (own @ rates[:, split:, None])[:, :, 0],
        lambda column: np.hstack([amounts, own[column]]),
    )


def product(terms: np.ndarray, narrowness: np.ndarray) -> Form:
    """`terms @ a * (1 + narrowness @ b) + c`, where the rates are a, b and c in a row."""
    split, ones = terms.shape[1], np.ones((len(terms), 1))

    def form(rates: np.ndarray) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
        work, factor = rates[:, :split] @ terms.T, 1 + rates[:, split:-1] @ narrowness.T

        def slopes(column: int) -> np.ndarray:
            return np.hstack([terms * factor[column, :, None], narrowness * work[column, :, None], ones])

        return work * factor + rates[:, -1:], slopes

    return form


def fit_rates(form: Form, costs: np.ndarray, guess: np.ndarray, trust: float) -> np.ndarray:
    """Rates (columns x rates) for `costs` (columns x rows, NaN where unknown).

    Each rate's logarithm is drawn towards its `guess` with the weight `trust`, which settles the rates that
    the rows say little about.
    """
    seen = ~np.isnan(costs)
    targets = np.log(np.where(seen, costs, 1.0))
    prior = np.log(np.broadcast_to(guess, (len(costs), guess.shape[-1])))

    def loss(logs: np.ndarray) -> np.ndarray:
        errors = seen * (targets - np.log(form(np.exp(logs))[0]))
        misfit = 2 * _HUBER * (np.sqrt(errors**2 + _HUBER**2) - _HUBER)
        return misfit.sum(axis=1) + trust * ((logs - prior) ** 2).sum(axis=1)

    # Levenberg-Marquardt. The slopes of all columns at once would take most of a large table's memory.
    logs, damping, now = prior.copy(), np.ones(len(prior)), loss(prior)
    unsettled, identity = np.ones(len(prior), bool), np.eye(prior.shape[1])
    for step in range(_STEPS):
        rates, tried = np.exp(logs), logs.copy()
        predicted, slopes = form(rates)
        errors = targets - np.log(predicted)
        roots = np.sqrt(seen * _HUBER / np.sqrt(errors**2 + _HUBER**2))
        for at in np.flatnonzero(unsettled).tolist():
            jacobian = slopes(at) * (roots[at] / predicted[at])[:, None]
            curvature = (
                jacobian.T @ jacobian * np.outer(rates[at], rates[at]) + (trust + damping[at]) * identity
            )
            gradient = (roots[at] * errors[at]) @ jacobian * rates[at] - trust * (logs[at] - prior[at])
            tried[at] += np.clip(np.linalg.solve(curvature, gradient), -2.0, 2.0)
        then = loss(tried)
        better = then < now
        # The first steps are heavily damped, so a small gain there does not mean that the fit has settled.
        if step >= 5:
            unsettled &= np.abs(now - then) > 2e-4 * now + 1e-9
        logs[better], now[better] = tried[better], then[better]
        damping = np.where(better, damping / 5, damping * 8)
        if not unsettled.any():
            break
    return np.exp(logs)
