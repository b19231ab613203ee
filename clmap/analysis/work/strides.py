"""Strides and footprints, from each address at a few work-items and at their neighbours."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clmap.analysis.work.evaluate import Bindings, Formulas
from clmap.analysis.work.totals import MAIN_MEMORY, MemoryAccess

_SCATTERED = 9
_ROOTS = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41])
_FRACTIONS = np.hstack(
    [_ROOTS[:, None] * np.arange(1, _SCATTERED + 1) % 1, np.tile([0, 1], (len(_ROOTS), 1))]
)
"""For each dimension and depth of loop, where to probe: scattered places, then both ends."""
_STEPS = np.eye(len(_ROOTS) + 1, dtype=np.int64)[1:, :, None]


@dataclass(frozen=True, slots=True)
class Turns:
    variable: int
    depth: int
    mean: float


@dataclass(frozen=True, slots=True)
class Counted:
    planned: Mapping[str, Any]
    count: float
    width_bytes: int
    loops: tuple[Turns, ...]
    """Those around it, outermost first."""


def describe_accesses(
    formulas: Formulas,
    scope: Bindings,
    counted: Sequence[Counted],
    global_size: Sequence[int],
    group_size: Sequence[int],
    buffer_bytes: Mapping[int, int],
) -> tuple[tuple[MemoryAccess, ...], float]:
    """The accesses, and the distinct bytes of main memory that they touch."""
    if not counted:
        return (), 0.0
    addresses = _probe(formulas, scope, counted, global_size, group_size)
    steps = np.sort(addresses[:, 1:, :_SCATTERED] - addresses[:, :1, :_SCATTERED])
    medians = steps[:, :, _SCATTERED // 2]
    regular = (steps == medians[:, :, None]).sum(axis=2) > _SCATTERED // 2
    measured = np.where(regular, medians, np.nan).tolist()
    lows, highs = addresses[:, 0].min(axis=1).tolist(), addresses[:, 0].max(axis=1).tolist()
    named = formulas.variables
    ids = [{named[key] for key in (("item", axis), ("group", axis)) if key in named} for axis in range(3)]
    accesses, spans = [], []
    for point, strides, low, high in zip(counted, measured, lows, highs, strict=True):
        hidden = set(point.planned["irregular"])
        variables = ids + [{loop.variable} for loop in point.loops]
        known = [
            None if math.isnan(s) or hidden & names else s
            for s, names in zip(strides, variables, strict=False)
        ]
        spans.append((-np.inf, np.inf) if hidden else (low, high + point.width_bytes))
        limit = min(spans[-1][1] - spans[-1][0], buffer_bytes.get(point.planned["argument"], np.inf))
        mask = formulas.masks[point.planned["address"]]
        moves = [any(mask & formulas.masks[name] for name in names) for names in variables]
        extents = [*global_size, *(loop.mean for loop in point.loops)]
        accesses.append(
            _access(point, known, min(limit, _lattice_bytes(point.width_bytes, known, extents, moves)))
        )
    return tuple(accesses), _touched_bytes(accesses, spans, buffer_bytes)


def _probe(
    formulas: Formulas,
    scope: Bindings,
    counted: Sequence[Counted],
    global_size: Sequence[int],
    group_size: Sequence[int],
) -> Any:
    """Addresses by access; by no step or one along each dimension and depth of loop; and by place."""
    loops = {loop for point in counted for loop in point.loops}
    rows = 4 + max((loop.depth for loop in loops), default=0)

    def places(axis: int, extent: float) -> Any:
        return (_FRACTIONS[axis] * max(extent - 1, 0)).astype(np.int64) + _STEPS[axis, :rows]

    values = {loop.variable: places(2 + loop.depth, loop.mean) for loop in loops}
    for axis in range(3):
        item, group = (formulas.variables.get((kind, axis)) for kind in ("item", "group"))
        if item is not None or group is not None:
            ids = places(axis, global_size[axis])
            # The neighbour is taken from the same group, as it is for all but the last work-item of each.
            first = ids[:1] // group_size[axis] if group_size[axis] > 1 else ids * (global_size[axis] > 1)
            pairs = ((group, first), (item, ids - first * group_size[axis]))
            values.update({variable: value for variable, value in pairs if variable is not None})
    probes = scope.inner(values, 2)
    addresses = np.empty((len(counted), rows, _FRACTIONS.shape[1]))
    for row, point in enumerate(counted):
        addresses[row] = probes[point.planned["address"]]
    return addresses


def _lattice_bytes(width: int, strides: list[float | None], extents: list[float], moves: list[bool]) -> float:
    """Distinct bytes under evenly strided addresses; unbounded for any others."""
    steps = []
    for stride, extent, moving in zip(strides, extents, moves, strict=True):
        if extent > 1 and (stride is None or (moving and not stride)):
            return np.inf
        steps.append((abs(stride or 0), extent))
    distinct = span = float(width)
    for stride, extent in sorted(steps):
        span += stride * (extent - 1)
        distinct = min(distinct * extent, span) if stride else distinct
    return distinct


def _access(point: Counted, strides: list[float | None], most_bytes: float) -> MemoryAccess:
    planned = point.planned
    return MemoryAccess(
        space=planned["space"],
        kind=planned["kind"],
        argument=planned["argument"],
        count=point.count,
        width_bytes=point.width_bytes,
        item_strides=(strides[0], strides[1], strides[2]),
        loop_stride=strides[-1] if point.loops else 0.0,
        loop_trips=point.loops[-1].mean if point.loops else 1.0,
        footprint_bytes=float(min(point.count * point.width_bytes, most_bytes)),
    )


def _touched_bytes(
    accesses: list[MemoryAccess], spans: list[tuple[float, float]], buffer_bytes: Mapping[int, int]
) -> float:
    """Accesses to one buffer overlap as far as their ranges force them to; equal ones overlap wholly."""
    by_buffer: defaultdict[int | None, dict[Any, float]] = defaultdict(dict)
    for access, span in zip(accesses, spans, strict=True):
        if access.space in MAIN_MEMORY:
            parts = by_buffer[access.argument]
            parts[span] = max(parts.get(span, 0.0), access.footprint_bytes)
    total = 0.0
    for argument, parts in by_buffer.items():
        covered, end = 0.0, -np.inf
        for low, high in sorted(parts):
            covered += max(high - max(low, end), 0) if end < np.inf else 0
            end = max(end, high)
        total += min(
            sum(parts.values()), covered, np.inf if argument is None else buffer_bytes.get(argument, np.inf)
        )
    return float(total)
