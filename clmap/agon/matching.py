"""Assignments, and the repair that makes any scheduler's answer avoid forbidden pairs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]
"""Workloads by cores. Higher is better, and -inf forbids a pair."""

Assignment = NDArray[np.intp]
"""The column of each row, or `UNPLACED`."""

Mask = NDArray[np.bool_]

UNPLACED = -1


def total(matrix: Matrix, assignment: Assignment) -> float:
    rows = np.flatnonzero(assignment != UNPLACED)
    return float(matrix[rows, assignment[rows]].sum())


def from_pairs(count: int, rows: Any, columns: Any) -> Assignment:
    assignment = np.full(count, UNPLACED, np.intp)
    assignment[rows] = columns
    return assignment


def repair(allowed: Mask, assignment: Assignment) -> Assignment:
    """Drop the pairs that are not allowed, then place as many rows as any assignment could."""
    rows = np.flatnonzero(assignment != UNPLACED)
    rows = rows[allowed[rows, assignment[rows]]]
    column_of = from_pairs(len(allowed), rows, assignment[rows])
    row_of = from_pairs(allowed.shape[1], assignment[rows], rows)
    hopeful = np.ones(allowed.shape[1], bool)
    for row in np.flatnonzero(column_of == UNPLACED).tolist():
        _augment(allowed, column_of, row_of, hopeful, row)
    return column_of


def _augment(allowed: Mask, column_of: Assignment, row_of: Assignment, hopeful: Mask, start: int) -> None:
    """Place `start` by shifting the shortest chain of rows that ends at a free column."""
    unseen = hopeful.copy()
    came_from = np.empty(len(row_of), np.intp)
    free = np.flatnonzero(row_of == UNPLACED)
    frontier = np.array([start])
    while frontier.size and free.size:
        exits = allowed[frontier[:, None], free]
        if exits.any():
            index, exit_index = divmod(int(exits.argmax()), free.size)
            _shift(column_of, row_of, came_from, int(frontier[index]), int(free[exit_index]))
            return
        links = allowed[frontier] & unseen
        reached = np.flatnonzero(links.any(axis=0))
        came_from[reached] = frontier[links[:, reached].argmax(axis=0)]
        unseen[reached] = False
        frontier = row_of[reached]
    # No later chain can escape through these columns either, which keeps all failures O(n^2) in total.
    hopeful &= unseen


def _shift(column_of: Assignment, row_of: Assignment, came_from: Assignment, row: int, column: int) -> None:
    while True:
        vacated = int(column_of[row])
        column_of[row], row_of[column] = column, row
        if vacated == UNPLACED:
            return
        row, column = int(came_from[vacated]), vacated
