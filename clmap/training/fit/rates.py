"""Fits positive rates so that the logarithm of a predicted cost is near that of the true one."""

from collections.abc import Callable

import numpy as np

_STEPS = 40
_HUBER = 0.15
"""Errors above this count in proportion, so that one odd kernel cannot set a rate."""

Form = Callable[[np.ndarray], tuple[np.ndarray, Callable[[], np.ndarray]]]
"""From rates (columns x rates) to costs (columns x rows), and the means to get their slopes by each rate."""


def linear(amounts: np.ndarray, known: np.ndarray | float = 0.0) -> Form:
    """`known + amounts @ rates`. `amounts` is rows x rates, or columns x rows x rates."""
    return lambda rates: (known + (amounts @ rates[:, :, None])[:, :, 0], lambda: amounts)


def product(terms: np.ndarray, narrowness: np.ndarray) -> Form:
    """`terms @ a * (1 + narrowness @ b) + c`, where the rates are a, b and c in a row."""
    split = terms.shape[1]

    def form(rates: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        work = (rates[:, :split] @ terms.T)[:, :, None]
        factor = 1 + (rates[:, split:-1] @ narrowness.T)[:, :, None]
        costs = (work * factor)[:, :, 0] + rates[:, -1:]
        return costs, lambda: np.concatenate([terms * factor, narrowness * work, np.ones_like(work)], axis=2)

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
        misfit = 2 * _HUBER * (np.hypot(errors, _HUBER) - _HUBER)
        return misfit.sum(axis=1) + trust * ((logs - prior) ** 2).sum(axis=1)

    # Levenberg-Marquardt for all columns at once: SciPy's solver takes them one at a time.
    logs, damping, now = prior.copy(), np.ones(len(prior)), loss(prior)
    for step in range(_STEPS):
        rates = np.exp(logs)
        predicted, slopes = form(rates)
        errors = targets - np.log(predicted)
        root = np.sqrt(seen * _HUBER / np.hypot(errors, _HUBER))
        jacobian = slopes() * rates[:, None, :]
        jacobian *= (root / predicted)[:, :, None]
        across = jacobian.transpose(0, 2, 1)
        curvature = across @ jacobian + (trust + damping)[:, None, None] * np.eye(prior.shape[1])
        gradient = across @ (root * errors)[:, :, None] - trust * (logs - prior)[:, :, None]
        tried = logs + np.clip(np.linalg.solve(curvature, gradient)[:, :, 0], -2.0, 2.0)
        then = loss(tried)
        better = then < now
        settled = (np.abs(now - then) <= 1e-3 * now + 1e-9).all()
        logs[better], now[better] = tried[better], then[better]
        damping = np.where(better, damping / 5, damping * 8)
        # The first steps are damped, so their being small says nothing.
        if settled and step >= 5:
            break
    return np.exp(logs)
