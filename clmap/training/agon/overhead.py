"""Measures what schedulers and arbiters cost on this machine."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from clmap.agon.matching import Matrix
from clmap.agon.schedulers import FIXED_PODS, NAMES, SCHEDULERS, Scheduler, hungarian
from clmap.training.agon import interpreted

PROFILES = ("interpreted", "compiled")

Timed = Callable[[Matrix], object]

_MOST_MATRICES = 21
_PASSES = 5
_BUDGET_S = 1.5
_SHORTEST_READING_S = 1e-4
_SHORTEST_FIRST_READING_S = 3e-3


def timed_schedulers(profile: str, names: Iterable[str] = NAMES) -> list[Timed]:
    """`compiled` is what `schedule` runs, on NumPy and SciPy. `interpreted` is the same in plain Python."""
    if profile == "interpreted":
        in_python = interpreted.schedulers()
        return [in_python[name] for name in names]
    hungarian(np.ones((1, 1)))  # Importing SciPy is no part of any one call.
    rng = np.random.default_rng(0)
    return [partial(_run, (SCHEDULERS | FIXED_PODS)[name], rng) for name in names]


def _run(scheduler: Scheduler, rng: Any, matrix: Matrix) -> object:
    return scheduler(matrix, rng)


def overheads_s(functions: Sequence[Timed], matrices: Any) -> Matrix:
    """For each function, this thread's CPU time for one call: the median over some of `matrices`.

    The functions take turns and the quickest pass counts, so a machine's slow spell hits them alike.
    """
    readings = np.full((len(functions), min(len(matrices), _MOST_MATRICES)), np.nan)
    spent_s = np.zeros(len(functions))
    for _ in range(_PASSES):
        for column, matrix in enumerate(matrices[:_MOST_MATRICES]):
            for row in np.flatnonzero(spent_s < _BUDGET_S).tolist():
                started_s = time.thread_time()
                readings[row, column] = np.fmin(readings[row, column], _call_s(functions[row], matrix))
                spent_s[row] += time.thread_time() - started_s
    return np.nanmedian(readings, axis=1)


def _call_s(function: Timed, matrix: Matrix) -> float:
    """Reading the clock is a system call, as slow as the quickest scheduler, so quick calls are repeated."""
    repeats = 1
    while True:
        started_s = time.thread_time()
        for _ in range(repeats):
            function(matrix)
        elapsed_s = time.thread_time() - started_s
        # The first call finds the caches cold, which doubles the time of a quick one.
        if elapsed_s >= (_SHORTEST_FIRST_READING_S if repeats == 1 else _SHORTEST_READING_S):
            return elapsed_s / repeats
        repeats *= 3
