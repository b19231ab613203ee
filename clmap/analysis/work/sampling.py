"""Chooses the work-items and turns that stand for all the others."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from clmap.analysis.work.evaluate import Bindings, whole_range

_SHARES = {"flat": 0, "smooth": 1, "rough": 2}
_FEWEST_STRATA = {"flat": 1, "smooth": 6, "rough": 12}
_SHORT = 32
_COPRIME_TO_30 = np.array([1, 7, 11, 13, 17, 19, 23, 29], np.int64)


def share(axis: Mapping[str, Any]) -> int:
    """An axis's weight in sharing out the sample points: with weights w and v, it gets points^(w/(w+v))."""
    return _SHARES[axis["shape"]]


def sample(
    scope: Bindings, axis: Mapping[str, Any], size: Any, points: float, most: float
) -> tuple[Any, Any]:
    """Values from 0 to `size` along a new first axis, and how many each stands for. `size` may be an array.

    There are about `points` of them, or a few more for accuracy's sake while that stays under `most`. No
    stratum spans a place where a guard flips, so a guard that one work-item passes is counted exactly.
    """
    shape = axis["shape"]
    strata = int(max(min(max(points, _FEWEST_STRATA[shape]), most), 1))
    longest = int(size.max())
    if longest <= (min(max(2 * strata, _SHORT), most) if shape == "rough" else strata):
        values = scope.column(whole_range(max(longest, 1)))
        return values, (values < size) * 1.0
    room_for_cuts = strata + 2 * len(axis["cuts"]) <= most
    cuts = [_cut(scope[slope], scope[offset]) for slope, offset in axis["cuts"] if room_for_cuts]
    if size.size == 1 and all(cut.size == 1 for cut in cuts):
        edges = scope.column(_edges_between_cuts(shape, longest, strata, [cut.item() for cut in cuts]))
    else:
        edges = _with_cuts(_edges(shape, size, strata, scope.column), cuts, size)
    starts, lengths = edges[:-1], edges[1:] - edges[:-1]
    # An even stratum has two middles. Taking them in turn keeps a slope from biasing the sum.
    middles = np.maximum(lengths - 1 + scope.column(whole_range(len(lengths)) % 2), 0) // 2
    return starts + middles, lengths * 1.0


def _edges(shape: str, size: Any, strata: int, column: Callable[[Any], Any]) -> Any:
    steps = column(whole_range(strata + 1))
    return (
        np.minimum(steps * _odd_step(-(-size // strata)), size)
        if shape == "rough"
        else steps * size // strata
    )


def _edges_between_cuts(shape: str, size: int, strata: int, cuts: list[int]) -> Any:
    """Each stretch gets as many strata as any other: a short one may be all that passes the guard."""
    bounds = sorted({0, size} | {edge for cut in cuts for edge in (cut, cut + 1) if 0 < edge < size})
    stretches = [(start, end - start) for start, end in pairwise(bounds) if end - start > 1]
    if shape == "flat" or not stretches:
        return np.array(bounds, np.int64)
    each = max(strata // len(stretches), min(strata, _FEWEST_STRATA[shape]))
    inside = [start + _edges(shape, length, min(each, length), np.asarray) for start, length in stretches]
    return np.unique(np.concatenate([bounds, *inside]))


def _odd_step(least: Any) -> Any:
    """A step with no factor of 2, 3 or 5 meets each remainder of `i % 8` or `i % 100` equally often."""
    return least - least % 30 + _COPRIME_TO_30[np.searchsorted(_COPRIME_TO_30, least % 30)]


def _cut(slope: Any, offset: Any) -> Any:
    return np.where(slope == 0, -1, -offset // slope).astype(np.int64)


def _with_cuts(edges: Any, cuts: list[Any], size: Any) -> Any:
    extra = [np.minimum(np.maximum(cut + side, 0), size) for cut in cuts for side in (0, 1)]
    extra = [edge for edge in extra if ((edge > 0) & (edge < size)).any()]
    shape = np.broadcast_shapes(edges.shape[1:], *(edge.shape for edge in extra))
    merged = np.empty((len(edges) + len(extra), *shape), np.int64)
    merged[: len(edges)] = edges
    for row, edge in enumerate(extra, len(edges)):
        merged[row] = edge
    merged.sort(axis=0)
    return merged
