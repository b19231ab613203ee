"""`schedule`: checks a matrix, and runs the scheduler that the caller or the arbiter picks."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from clmap.agon.arbiter import NETWORK, SystemArbiter
from clmap.agon.goals import GOALS
from clmap.agon.matching import UNPLACED, Assignment, Matrix, total
from clmap.agon.network import softmax
from clmap.agon.schedulers import FIXED_PODS, NAMES, SCHEDULERS, smart_random
from clmap.agon.store import load_arbiter, shipped_arbiter
from clmap.core.errors import InputError, unknown

CHOICES = ("auto", "agon", *SCHEDULERS, *FIXED_PODS)
MOST_PER_SIDE = 8192

_LARGEST_ENTRY = 1e150
"""Sums of larger ones could overflow."""


@dataclass(frozen=True, slots=True)
class Schedule:
    scheduler: str
    """The one that made the assignment."""
    assignment: tuple[int | None, ...]
    """The column of each row; None for a row that no allowed column is left for."""
    total: float
    probabilities: dict[str, float] | None
    """The network's probability for each of the six schedulers, if it was asked."""


def schedule(
    matrix: ArrayLike,
    scheduler: str = "auto",
    *,
    goal: str | None = None,
    model: str | os.PathLike[str] | None = None,
    unsuitable: ArrayLike | None = None,
    seed: int = 0,
) -> Schedule:
    """Give each workload (a row) its own core (a column). Higher is better, and -inf forbids a pair.

    `auto` picks a scheduler for `goal`, and asks the network only at sizes where that pays; `agon` always
    asks it. `model` is a file from `clmap agon train`. `unsuitable` marks the pairs that smart-random avoids.
    """
    values = seen = checked(matrix)
    name, probabilities = named("scheduler", scheduler, CHOICES), None
    goal = None if goal is None else named("goal", goal, GOALS)
    if name in ("auto", "agon"):
        arbiter = shipped_arbiter() if model is None else load_arbiter(Path(model))
        if isinstance(arbiter, SystemArbiter):
            goal = goal or arbiter.goal
            arbiter.check(goal, values)
        goal = goal or "most200"
        name = NETWORK if name == "agon" else arbiter.shortcut(goal, values)
        if name == NETWORK:
            logits, seen = arbiter.consult(goal, values)
            name = NAMES[logits.argmax()]
            probabilities = dict(zip(NAMES, softmax(logits).tolist(), strict=True))
    elif model is not None:
        raise InputError(f"the {name} scheduler uses no model. Choose auto or agon, or leave the model out.")
    assignment = _run(name, seen, unsuitable, seed)
    columns = tuple(None if column == UNPLACED else column for column in assignment.tolist())
    return Schedule(name, columns, total(values, assignment), probabilities)


def named(kind: str, text: str, choices: Collection[str]) -> str:
    """The choice that `text` means, whatever its letter case, hyphens, underscores and spaces."""
    if text in choices:
        return text
    for choice in choices:
        if _bare(choice) == _bare(str(text)):
            return choice
    raise unknown(kind, str(text), choices)


def _bare(text: str) -> str:
    return text.lower().replace("-", "").replace("_", "").replace(" ", "")


def _run(name: str, matrix: Matrix, unsuitable: ArrayLike | None, seed: int) -> Assignment:
    try:
        mask = None if unsuitable is None else np.asarray(unsuitable, bool)
    except (TypeError, ValueError) as error:
        raise InputError(f"the mask of unsuitable pairs must have rows of one length: {error}") from None
    if mask is not None and mask.shape != matrix.shape:
        raise InputError(f"the mask of unsuitable pairs is {mask.shape}, and the matrix is {matrix.shape}.")
    if name == "smart-random":
        return smart_random(matrix, _generator(seed), mask)
    # Seeding a generator takes longer than solving a small problem.
    rng = _generator(seed) if name in ("local", "random") else None
    return (SCHEDULERS.get(name) or FIXED_PODS[name])(matrix, rng)


def _generator(seed: int) -> "np.random.Generator":
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"the seed is {seed!r}; expected a whole number of 0 or more.") from None


def checked(matrix: ArrayLike) -> Matrix:
    try:
        # A masked entry is a forbidden pair. `asarray` alone would read the value behind the mask.
        is_masked = hasattr(matrix, "mask") and isinstance(matrix, np.ma.MaskedArray)
        values = (
            np.ma.filled(np.ma.asarray(matrix, float), -np.inf) if is_masked else np.asarray(matrix, float)
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the matrix must hold numbers, in rows of one length: {error}") from None
    if values.ndim != 2 or not 0 < min(values.shape) <= max(values.shape) <= MOST_PER_SIDE:
        raise InputError(
            f"the matrix has shape {values.shape}; expected two sides of 1 to {MOST_PER_SIDE:,}."
        )
    if not -_LARGEST_ENTRY <= values.min() <= values.max() <= _LARGEST_ENTRY:
        wrong = np.argwhere(~(np.abs(values) <= _LARGEST_ENTRY) & (values != -np.inf))
        if len(wrong):
            row, column = wrong[0]
            raise InputError(
                f"the entry for workload {row} and core {column}, counting from 0, is {values[row, column]}. "
                f"Use numbers within {_LARGEST_ENTRY:g} of zero, or -inf for a forbidden pair."
            )
    return values
