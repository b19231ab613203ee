"""A fixed-size summary of a matrix of any shape, read from at most 16 x 16 of its entries."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from clmap.agon.matching import Matrix, total
from clmap.agon.schedulers import greedy, hungarian

SUMMARY = (
    "size",
    "best_over_random",
    "best_over_greedy",
    "best_over_median",
    "neighbouring_cores_differ",
    "distant_cores_differ",
    "neighbouring_workloads_differ",
    "distant_workloads_differ",
)
SIZES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)

_SIDE = 16


def size_of(shape: tuple[int, ...]) -> float:
    """The side of the square matrix that takes the Hungarian method as long, within the range of `SIZES`."""
    return min(max((min(shape) ** 2 * max(shape)) ** (1 / 3), SIZES[0]), SIZES[-1])


def size_figure(size: float) -> float:
    return math.log2(size) / 2 - 3


def summarise(matrix: Matrix) -> Matrix:
    """The figures that `SUMMARY` names. They don't depend on the matrix's unit, and are of order 1."""
    sample = _positive(matrix[_evenly_spaced(matrix.shape)])
    height, width = sample.shape
    ordered = np.sort(sample, axis=None)
    mean = float(ordered.sum()) / len(ordered)
    best = total(sample, hungarian(sample)) / min(height, width)
    by_greedy = total(sample, greedy(sample)) / min(height, width)
    pairs = sample.take(_compared(height, width))
    differences = np.abs(pairs[0] - pairs[1]).sum(axis=1) / (mean * len(ordered))
    figures = [
        size_figure(size_of(matrix.shape)),
        _gain(best, mean),
        _gain(best, by_greedy),
        _gain(best, ordered[len(ordered) // 2]),
        *differences.tolist(),
    ]
    return np.array(figures, np.float32)


def _gain(best: float, other: float) -> float:
    # The root spreads out the small gains, which are the ones that compare with a scheduler's overhead.
    return 3 * math.sqrt(max(1 - other / best, 0))


def _positive(sample: Matrix) -> Matrix:
    if sample.min() > 0:
        return sample
    allowed = sample > -np.inf
    shifted = np.where(allowed, sample - sample.min(initial=0, where=allowed), 0)
    return shifted / (shifted.max() or 1) + 1e-6


@lru_cache(maxsize=64)
def _evenly_spaced(shape: tuple[int, ...]) -> Any:
    return np.ix_(*(np.linspace(0, side - 1, min(side, _SIDE)).round().astype(np.intp) for side in shape))


@lru_cache(maxsize=64)
def _compared(height: int, width: int) -> Any:
    """Each entry beside its near and far neighbours. Pods do badly where only the far ones differ."""
    index = np.arange(height * width).reshape(height, width)
    shifts = ((1, 1), (width // 2, 1), (1, 0), (height // 2, 0))
    others = np.array([np.roll(index, shift, axis).ravel() for shift, axis in shifts])
    return np.array([np.broadcast_to(index.ravel(), others.shape), others])
