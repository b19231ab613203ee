"""Two-class SVMs with a polynomial kernel and the squared hinge loss, in time linear in the rows.

A polynomial kernel on a dozen features spans a space of only a few hundred dimensions. The SVM is solved in
that space by Newton's method (Chapelle, *Training a Support Vector Machine in the Primal*). libsvm solves the
dual, whose time grows with the square of the rows or faster.
"""

import numpy as np
from scipy.linalg import solve_triangular

CENTRE = 0.5
"""The kernel is taken about the middle of the features' range, which favours neither end."""
_MAX_VECTORS = 300
_SPANNED = 1e-7
_MAX_STEPS = 30


class KernelSpace:
    """The rows of a table as coordinates whose dot products are the kernel's values.

    A few rows, the `vectors`, span all the others. Past `_MAX_VECTORS` they do so only nearly.
    """

    def __init__(self, points: np.ndarray, degree: int) -> None:
        self.degree, self.gamma = degree, 4 / points.shape[1]
        centred = points - CENTRE
        unspanned = (self.gamma * (centred**2).sum(axis=1) + 1) ** degree
        factor = np.zeros((min(len(points), _MAX_VECTORS), len(points)))
        chosen: list[int] = []
        # Cholesky's factorisation, each time on the row that the earlier ones span least.
        while len(chosen) < len(factor) and unspanned.max() > _SPANNED:
            row, known = int(unspanned.argmax()), factor[: len(chosen)]
            kernel = (self.gamma * centred @ centred[row] + 1) ** degree
            factor[len(chosen)] = (kernel - known[:, row] @ known) / np.sqrt(unspanned[row])
            unspanned = unspanned - factor[len(chosen)] ** 2
            chosen.append(row)
        self.vectors = points[chosen]
        self.coordinates = np.column_stack([factor[: len(chosen)].T, np.ones(len(points))])
        """A last coordinate of 1 carries the intercept."""
        self._triangle = self.coordinates[chosen, :-1]

    def vector_weights(self, planes: np.ndarray) -> np.ndarray:
        """For each plane, the weight of each vector's kernel in its margin, apart from the intercept."""
        return solve_triangular(self._triangle, planes[:, :-1].T, lower=True, trans="T").T


def fit_plane(
    coordinates: np.ndarray, stakes: np.ndarray, penalty: float, start: np.ndarray | None = None
) -> np.ndarray:
    """The plane p that minimises |p|^2 + penalty x the sum over rows of s x max(0, s - margin)^2.

    A row's margin is p . coordinates, on the side that the sign of its stake names, and s is the root of the
    stake's size. So a row with more to lose both counts more and must lie further from the boundary.
    The last coordinate is the intercept, which is all but free. `start` only makes it quicker.
    """
    rows = stakes != 0
    signed = coordinates[rows] * np.sign(stakes[rows])[:, None]
    wanted = np.sqrt(np.abs(stakes[rows]))
    weights = penalty * wanted
    ridge = np.append(np.ones(signed.shape[1] - 1), 1e-3)

    def loss(plane: np.ndarray) -> float:
        return float(ridge @ plane**2 + weights @ np.maximum(wanted - signed @ plane, 0) ** 2)

    plane = np.zeros(len(ridge)) if start is None else start
    now = loss(plane)
    for _ in range(_MAX_STEPS):
        inside = signed @ plane < wanted
        roots = np.sqrt(weights[inside])
        weighted = signed[inside] * roots[:, None]
        pull = (roots * wanted[inside]) @ weighted
        step = np.linalg.solve(weighted.T @ weighted + np.diag(ridge), pull) - plane
        # A whole step can overshoot, because it brings other rows inside the margin.
        while (then := loss(plane + step)) > now and np.abs(step).max() > 1e-9:
            step /= 2
        plane, now, gained = plane + step, then, now - then
        if gained <= 1e-4 * now:
            break
    return plane
