"""Chooses the work-items and turns that stand for all the others."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clmap.analysis.evaluate import Scope

_SHARES = {"flat": 0, "smooth": 1, "rough": 2}
_FEWEST_STRATA = 4
_MOST_SMOOTH_STRATA = 256


def share(axis: Mapping[str, Any]) -> int:
    """An axis's claim on the points, as an exponent."""
    return _SHARES[axis["shape"]]


def sample(scope: Scope, axis: Mapping[str, Any], size: Any, points: float) -> tuple[Any, Any]:
    """Values from 0 to `size` along a new first axis, and how many each stands for. `size` may be an array.

    A stratum never spans a place where a guard flips, so a guard that one work-item passes is counted exactly.
    """
    longest = int(size.max())
    strata = 1 if axis["shape"] == "flat" else max(int(points), _FEWEST_STRATA)
    if longest <= strata:
        values = scope.column(np.arange(max(longest, 1)))
        return values, (values < size) * 1.0
    if axis["shape"] == "smooth":
        strata = min(strata, _MOST_SMOOTH_STRATA)
    edges = scope.column(np.arange(strata + 1)) * size // strata
    cuts = [_cut(scope[slope], scope[offset]) for slope, offset in axis["cuts"]]
    if cuts and points >= 1:
        edges = _with_cuts(scope, edges, cuts, size)
    starts, lengths = edges[:-1], edges[1:] - edges[:-1]
    return starts + _offsets(scope, starts, lengths, axis["shape"]), lengths * 1.0


def _cut(slope: Any, offset: Any) -> Any:
    return np.where(slope == 0, -1, -offset // slope).astype(np.int64)


def _with_cuts(scope: Scope, edges: Any, cuts: list[Any], size: Any) -> Any:
    if edges[0].size == 1 and all(cut.size == 1 for cut in cuts):
        end = size.item()
        inside = {edge for cut in cuts for edge in (cut.item(), cut.item() + 1) if 0 < edge < end}
        return scope.column(np.array(sorted(inside.union(edges.ravel().tolist()))))
    extra = [np.minimum(np.maximum(cut + side, 0), size) for cut in cuts for side in (0, 1)]
    extra = [edge for edge in extra if ((edge > 0) & (edge < size)).any()]
    shape = np.broadcast_shapes(edges.shape[1:], *(edge.shape for edge in extra))
    merged = np.empty((len(edges) + len(extra), *shape), np.int64)
    merged[: len(edges)] = edges
    for row, edge in enumerate(extra, len(edges)):
        merged[row] = edge
    merged.sort(axis=0)
    return merged


def _offsets(scope: Scope, starts: Any, lengths: Any, shape: str) -> Any:
    if shape == "flat":
        return 0
    order = scope.column(np.arange(len(lengths)))
    if shape == "smooth":
        # An even stratum has two middles.
        return np.maximum(lengths - 1 + order % 2, 0) // 2
    # A fixed place in each stratum would keep step with conditions such as `i % 8 == 0`. This visits every
    # remainder of a power of two in turn.
    period = 2 ** np.log2(np.maximum(lengths, 1)).astype(np.int64)
    return (order - starts) % period
