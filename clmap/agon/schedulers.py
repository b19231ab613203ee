"""The six schedulers. Each places as many workloads as can be placed, on distinct, allowed cores."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from clmap.agon.matching import UNPLACED, Assignment, Mask, Matrix, from_pairs, repair

if TYPE_CHECKING:
    from numpy.random import Generator

Scheduler = Callable[[Matrix, Any], Assignment]
"""Takes a matrix and a random generator, which only `local` and the two random schedulers use."""

POD_SIZES = (4, 32)


@cache
def _linear_sum_assignment() -> Any:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment


def hungarian(matrix: Matrix, rng: Any = None) -> Assignment:
    """The largest total."""
    try:
        rows, columns = _linear_sum_assignment()(matrix, True)
    except ValueError:  # Forbidden pairs leave too few columns.
        return _hungarian_with_rows_left_over(matrix)
    return columns if len(rows) == len(matrix) else from_pairs(len(matrix), rows, columns)


def _hungarian_with_rows_left_over(matrix: Matrix) -> Assignment:
    # A spare column for each row that must be left out is exact; a large penalty would swamp small entries.
    most = repair(matrix > -np.inf, np.full(len(matrix), UNPLACED))
    spare = np.zeros((len(matrix), np.count_nonzero(most == UNPLACED)))
    _, columns = _linear_sum_assignment()(np.hstack([matrix, spare]), True)
    return np.where(columns < matrix.shape[1], columns, UNPLACED)


def usual_pod(side: int) -> int:
    small, large = POD_SIZES
    return small if side <= large else large


def serial_hungarian(matrix: Matrix, rng: Any = None, pod: int | None = None) -> Assignment:
    """The Hungarian method within each pod of neighbouring workloads and cores."""
    height, width = matrix.shape
    side = min(height, width)
    pod = pod or usual_pod(side)
    assignment = np.empty(height, np.intp)
    short = False
    for start in range(0, side, pod):
        stop = min(start + pod, side)
        top, bottom = start * height // side, stop * height // side
        left, right = start * width // side, stop * width // side
        part = hungarian(matrix[top:bottom, left:right])
        assignment[top:bottom] = part + left
        if UNPLACED in part.tolist():
            assignment[top:bottom][part == UNPLACED] = UNPLACED
            short = True
    return repair(matrix > -np.inf, assignment) if short else assignment


def greedy(matrix: Matrix, rng: Any = None) -> Assignment:
    """The workload with the highest mean goes to the core with the highest mean, and so on down."""
    by_row, by_column = np.add.reduce(matrix, 1), np.add.reduce(matrix, 0)
    rows = by_row.argsort(kind="stable")
    if by_row[rows[0]] > -np.inf:
        return _pair_best(rows, by_column.argsort(kind="stable"))
    allowed = matrix > -np.inf
    known = np.where(allowed, matrix, 0.0)
    rows, columns = (
        (known.sum(axis) / np.maximum(allowed.sum(axis), 1)).argsort(kind="stable") for axis in (1, 0)
    )
    return repair(allowed, _pair_best(rows, columns))


def _pair_best(rows: Assignment, columns: Assignment) -> Assignment:
    if len(rows) == len(columns):
        return columns[rows.argsort()]
    side = min(len(rows), len(columns))
    return from_pairs(len(rows), rows[-side:], columns[-side:])


def local(matrix: Matrix, rng: "Generator") -> Assignment:
    """From a random start, N/2 times: pair the workloads at random and keep each swap that pays."""
    height, width = matrix.shape
    slots = max(height, width)
    # An extra row and column of zeros stand for no workload and no core, so that those can be swapped too.
    padded = matrix if height == width else np.pad(matrix, (0, 1))
    row = np.minimum(np.arange(slots), height)
    column = np.minimum(rng.permutation(slots), width)
    half = slots // 2
    for _ in range(max(min(height, width) // 2, 1)):
        pairs = rng.permutation(slots)[: 2 * half].reshape(2, half)
        rows, columns = row[pairs], column[pairs]
        kept, swapped = padded[rows, columns], padded[rows, columns[::-1]]
        pays = swapped[0] + swapped[1] > kept[0] + kept[1]
        column[pairs] = np.where(pays, columns[::-1], columns)
    return _allowed_only(matrix, column[:height])


def random(matrix: Matrix, rng: "Generator") -> Assignment:
    return _allowed_only(matrix, rng.permutation(max(matrix.shape))[: len(matrix)])


def smart_random(matrix: Matrix, rng: "Generator", unsuitable: Mask | None = None) -> Assignment:
    """Random, but keeps as many workloads as it can off unsuitable cores: by default their worst quarter."""
    allowed = matrix > -np.inf
    if unsuitable is None:
        quarter = matrix.shape[1] // 4
        unsuitable = matrix < np.partition(matrix, quarter, axis=1)[:, quarter, None]
    suited = repair(allowed & ~unsuitable, random(matrix, rng))
    return repair(allowed, suited) if UNPLACED in suited.tolist() else suited


def _allowed_only(matrix: Matrix, columns: Assignment) -> Assignment:
    """Columns past the last stand for no core. Reads the whole matrix only if a pair needs repair."""
    height, width = matrix.shape
    if height <= width:
        picked = matrix[np.arange(height), columns]
    else:
        rows = np.flatnonzero(columns < width)
        picked = matrix[rows, columns[rows]]
        columns = from_pairs(height, rows, columns[rows])
    return columns if picked[picked.argmin()] > -np.inf else repair(matrix > -np.inf, columns)


SCHEDULERS: dict[str, Scheduler] = {
    "hungarian": hungarian,
    "serial-hungarian": serial_hungarian,
    "greedy": greedy,
    "local": local,
    "random": random,
    "smart-random": smart_random,
}
NAMES = tuple(SCHEDULERS)
"""In the order of a network's outputs."""

FIXED_PODS: dict[str, Scheduler] = {
    f"serial-hungarian-{pod}": partial(serial_hungarian, pod=pod) for pod in POD_SIZES
}
