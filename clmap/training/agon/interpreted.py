"""The six schedulers in plain Python, as the paper's were, for square matrices with no forbidden pair.

They are only timed. Schedules come from `clmap.agon.schedulers`, which follows the same rules.
"""

import random as randomness
from collections.abc import Callable
from functools import partial
from typing import Any

from clmap.agon.matching import UNPLACED, Matrix, place_most
from clmap.agon.schedulers import POD_SIZES, usual_pod
from clmap.core.errors import InputError


def schedulers() -> dict[str, Callable[[Matrix], list[int]]]:
    solver, rng = _munkres(), randomness.Random(0)
    return {
        "hungarian": partial(_hungarian, solver),
        "serial-hungarian": partial(_serial_hungarian, solver, None),
        "greedy": _greedy,
        "local": partial(_local, rng),
        "random": partial(_random, rng),
        "smart-random": partial(_smart_random, rng),
        **{f"serial-hungarian-{pod}": partial(_serial_hungarian, solver, pod) for pod in POD_SIZES},
    }


def _munkres() -> Any:
    advice = "Install it with: pip install 'clmap[agon]'"
    try:
        import munkres
    except ImportError:
        raise InputError(f"the interpreted profile needs the munkres package. {advice}") from None
    if not munkres.__version__.startswith("1."):
        raise InputError(
            f"the interpreted profile needs munkres 1.x, which is pure Python, not {munkres.__version__}. "
            + advice
        )
    return munkres.Munkres


def _hungarian(solver: Any, matrix: Matrix) -> list[int]:
    rows = matrix.tolist()
    most = max(map(max, rows))
    return [column for _, column in solver().compute([[most - value for value in row] for row in rows])]


def _serial_hungarian(solver: Any, pod: int | None, matrix: Matrix) -> list[int]:
    pod = pod or usual_pod(len(matrix))
    return [
        start + column
        for start in range(0, len(matrix), pod)
        for column in _hungarian(solver, matrix[start : start + pod, start : start + pod])
    ]


def _greedy(matrix: Matrix) -> list[int]:
    rows = matrix.tolist()
    workloads, cores = (
        sorted(range(len(rows)), key=list(map(sum, lines)).__getitem__)
        for lines in (rows, zip(*rows, strict=True))
    )
    return [core for _, core in sorted(zip(workloads, cores, strict=True))]


def _random(rng: randomness.Random, matrix: Matrix) -> list[int]:
    columns = list(range(len(matrix)))
    rng.shuffle(columns)
    return columns


def _local(rng: randomness.Random, matrix: Matrix) -> list[int]:
    rows, columns, half = matrix.tolist(), _random(rng, matrix), len(matrix) // 2
    for _ in range(half):
        order = _random(rng, matrix)
        for a, b in zip(order[:half], order[half:], strict=False):
            if rows[a][columns[b]] + rows[b][columns[a]] > rows[a][columns[a]] + rows[b][columns[b]]:
                columns[a], columns[b] = columns[b], columns[a]
    return columns


def _smart_random(rng: randomness.Random, matrix: Matrix) -> list[int]:
    size, suitable = len(matrix), []
    for row in matrix.tolist():
        least = sorted(row)[size // 4]
        suitable.append(sum(1 << column for column, value in enumerate(row) if value >= least))
    columns = place_most(suitable, _random(rng, matrix), size)
    return place_most([(1 << size) - 1] * size, columns, size) if UNPLACED in columns else columns
