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
    # Integers as sets of columns are quick for 4 cores and for 4,000.
    options = [int.from_bytes(row.tobytes(), "little") for row in np.packbits(allowed, 1, bitorder="little")]
    return np.array(place_most(options, assignment.tolist(), allowed.shape[1]), np.intp)


def place_most(options: list[int], columns: list[int], width: int) -> list[int]:
    """`repair`, with each row's allowed columns as the bits of an integer."""
    column_of = [
        column if column != UNPLACED and options[row] >> column & 1 else UNPLACED
        for row, column in enumerate(columns)
    ]
    row_of = {column: row for row, column in enumerate(column_of) if column != UNPLACED}
    searchable = (1 << width) - 1
    free = searchable - sum(1 << column for column in row_of)
    for start in [row for row, column in enumerate(column_of) if column == UNPLACED]:
        chain, unseen = _chain(options, row_of, start, free, searchable)
        if not chain:
            # None of the columns just searched leads to a free one, so later searches skip them.
            searchable = unseen
        for row, column in chain:
            column_of[row], row_of[column] = column, row
            free &= ~(1 << column)
    return column_of


def _chain(
    options: list[int], row_of: dict[int, int], start: int, free: int, unseen: int
) -> tuple[list[tuple[int, int]], int]:
    """The moves that place `start`, each row displacing the next; and the columns that were not searched."""
    moves: list[tuple[int, int]] = []
    row = start
    while True:
        if exits := options[row] & free:
            return [*moves, (row, exits.bit_length() - 1)], unseen
        if onward := options[row] & unseen:
            column = onward.bit_length() - 1
            unseen ^= 1 << column
            moves.append((row, column))
            row = row_of[column]
        elif moves:
            row, _ = moves.pop()
        else:
            return [], unseen
