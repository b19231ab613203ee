"""The work of one launch, from its kernel's plan. The kernel is never run, and no buffer is read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clmap.analysis.summary import ImageShape, KernelSummary, LaunchShape
from clmap.analysis.work.evaluate import Bindings, Formulas
from clmap.analysis.work.expressions import ENDLESS
from clmap.analysis.work.sampling import sample, share
from clmap.analysis.work.strides import Counted, Turns, describe_accesses
from clmap.analysis.work.totals import OPERATION_KINDS, MemoryAccess, Work

DEFAULT_TURNS = 16
"""For a loop that only data, or a missing argument, would end."""
_POINTS = 8192
_POINTS_WITH_SEARCHES = 1024
_LARGEST_WHOLE_AXIS = 1024
_MAX_POINTS = 200_000
_DEFAULT_GROUPS = {1: (64, 1, 1), 2: (16, 16, 1), 3: (8, 8, 4)}
_MAX_PREPARED = 256
_prepared: dict[int, Formulas] = {}


def estimate_work(kernel: KernelSummary, shape: LaunchShape) -> Work:
    """Never raises: for a kernel beyond the limits, every instruction counts once per work-item."""
    if kernel.work_plan is not None and math.prod(shape.global_size) > 0:
        try:
            with np.errstate(all="ignore"):
                return _WorkEstimate(kernel, shape).work()
        except (ArithmeticError, ValueError, TypeError, RecursionError, MemoryError):
            pass
    return _static_work(kernel, shape)


def _formulas(nodes: list[list[Any]]) -> Formulas:
    # An id is a safe key here: the entry refers to its nodes, so Python cannot reuse their address.
    formulas = _prepared.get(id(nodes))
    if formulas is None:
        if len(_prepared) >= _MAX_PREPARED:
            _prepared.clear()
        formulas = _prepared[id(nodes)] = Formulas(nodes)
    return formulas


def _in_three(sizes: Sequence[int]) -> list[int]:
    return [*map(int, sizes), 1, 1, 1][:3]


def _default_group(global_size: Sequence[int]) -> list[int]:
    limits = zip(_in_three(global_size), _DEFAULT_GROUPS.get(len(global_size), (1, 1, 1)), strict=True)
    return [next(side for side in range(most, 0, -1) if size % side == 0) for size, most in limits]


def _claims(body: Mapping[str, Any]) -> int:
    """The largest sum of `share` over any nest of loops inside: what the sample points must leave for it."""
    return max((share(loop["axis"]) + _claims(loop) for loop in body["loops"]), default=0)


class _WorkEstimate:
    def __init__(self, kernel: KernelSummary, shape: LaunchShape) -> None:
        self._plan, self._steering, self._shape = kernel.work_plan, kernel.steering, shape
        self._formulas = _formulas(self._plan["nodes"])
        self._global = _in_three(shape.global_size)
        given = shape.local_size or kernel.required_local_size
        local = _in_three(given) if given else _default_group(shape.global_size)
        self._local = [local[at] if self._plan["grouped"][at] else self._global[at] for at in range(3)]
        self._groups = [-(-size // side) for size, side in zip(self._global, self._local, strict=True)]
        self._uncertain = self._plan["has_calls"] or (not given and self._plan["needs_local_size"])
        self._missing = 0
        self._points = _POINTS_WITH_SEARCHES if self._plan["searches_per_item"] else _POINTS
        self._operations = dict.fromkeys(OPERATION_KINDS, 0.0)
        self._instructions = self._lanes = 0.0
        self._counted: list[Counted] = []
        # From here on, one figure for each sampled work-item.
        self._items: Any = np.float64(1)
        self._effort: Any = 0.0
        self._touches: Any = 0.0

    def work(self) -> Work:
        root = Bindings(self._formulas, self._constants())
        scope = self._sample_items(root)
        self._visit(self._plan["body"], scope, np.ones(self._items.shape), ())
        accesses, touched_bytes = describe_accesses(
            self._formulas, root, self._counted, self._global, self._local, self._shape.buffer_bytes
        )
        active = self._items * np.minimum(self._touches, 1)
        effort = float((active * self._effort).sum())
        busiest = float((self._effort * (active > 0)).max())
        return Work(
            items=math.prod(self._global),
            group_items=math.prod(self._shape.local_size) if self._shape.local_size else None,
            active_items=float(active.sum()),
            imbalance=max(busiest * float(active.sum()) / effort, 1.0) if effort else 1.0,
            operations=self._operations,
            vector_width=self._lanes / self._instructions if self._instructions else 1.0,
            accesses=accesses,
            touched_bytes=touched_bytes,
            uncertain=bool(self._uncertain),
            guessed_branches=self._plan["guessed"],
        )

    def _constants(self) -> dict[int, Any]:
        sizes = {"global_size": self._global, "local_size": self._local, "num_groups": self._groups}
        sizes["dimensions"] = [len(self._shape.global_size)]
        values: dict[int, Any] = {}
        for (kind, which), number in self._formulas.variables.items():
            if kind in sizes:
                values[number] = np.int64(sizes[kind][which])
            elif kind == "scalar":
                values[number] = self._scalar(which, number)
            elif kind.startswith(("image_", "pixel_")):
                values[number] = np.int64(getattr(self._image(which), kind.removeprefix("image_")))
        return values

    def _image(self, position: int) -> ImageShape:
        """An image of unknown size is taken to have a pixel for each work-item."""
        return self._shape.images.get(position) or ImageShape(*self._global)

    def _scalar(self, position: int, number: int) -> Any:
        value = self._shape.scalars.get(position)
        if value is None:
            self._missing |= self._formulas.masks[number]
            self._uncertain |= position in self._steering
            # The number of work-items stands in, so that all of them pass a guard such as `i < n`.
            value = math.prod(self._global)
        return np.int64(value) if abs(value) < 2**62 and value == int(value) else np.float64(value)

    def _sample_items(self, scope: Bindings) -> Bindings:
        sizes = {"item": self._local, "group": self._groups}
        axes = []
        for axis in self._plan["axes"]:
            kind, which = self._formulas.nodes[axis["variable"]][2]
            axes.append((axis, sizes[kind][which]))
        self._items = np.float64(math.prod(self._global) / math.prod(size for _, size in axes))
        for (axis, size), points in zip(axes, self._allot(axes), strict=True):
            values, weights = sample(scope, axis, np.int64(size), points, _MAX_POINTS / self._items.size)
            scope = scope.inner({axis["variable"]: values}, scope.rank + 1)
            self._items = self._items * weights
        return scope

    def _allot(self, axes: list[tuple[Mapping[str, Any], int]]) -> list[float]:
        """Sample points for each axis. Short axes go first, so that long ones get what they leave unused."""
        allotted = [1.0] * len(axes)
        points, claims = (
            float(self._points),
            sum(share(axis) for axis, _ in axes) + _claims(self._plan["body"]),
        )
        for at, (axis, size) in sorted(enumerate(axes), key=lambda entry: entry[1][1]):
            if share(axis):
                allotted[at] = min(size, max(points ** (share(axis) / claims), 1))
                if size <= min(points / 8, _LARGEST_WHOLE_AXIS):
                    allotted[at] = size
                points, claims = points / allotted[at], claims - share(axis)
        return allotted

    def _visit(self, body: Mapping[str, Any], scope: Bindings, turns: Any, loops: tuple[Turns, ...]) -> None:
        """`turns` is how many turns of one work-item each point stands for."""
        loop_axes = tuple(range(len(loops)))
        for block in body["blocks"]:
            runs = (turns * scope[block["when"]]).sum(axis=loop_axes)
            total = float((runs * self._items).sum())
            if total <= 0:
                continue
            for kind, count in block["operations"].items():
                self._operations[kind] += count * total
            self._instructions += block["instructions"] * total
            self._lanes += block["lanes"] * total
            self._effort = self._effort + runs * (sum(block["operations"].values()) + len(block["accesses"]))
            if any(access["space"] != "private" for access in block["accesses"]):
                self._touches = self._touches + runs
            for access in block["accesses"]:
                repeats = scope[access["repeats"]]
                count = total * float(repeats.mean() if repeats.ndim else repeats)
                is_pixel = access["space"] == "image"
                width_bytes = self._image(access["argument"]).pixel_bytes if is_pixel else access["width"]
                self._counted.append(Counted(access, count, width_bytes, loops))
        for loop in body["loops"]:
            self._enter(loop, scope, turns * scope[loop["when"]], loops)

    def _enter(
        self, loop: Mapping[str, Any], scope: Bindings, entries: Any, loops: tuple[Turns, ...]
    ) -> None:
        weighted = entries * self._items
        if not weighted.any():
            return
        size = self._turns(loop, scope, weighted > 0)
        axis = loop["axis"]
        room = max(self._points / entries.size, 1)
        points = room ** (share(axis) / share_total) if (share_total := share(axis) + _claims(loop)) else 1
        values, weights = sample(scope, axis, size, points, _MAX_POINTS / entries.size)
        mean = float((weighted * size).sum() / weighted.sum())
        inner = scope.inner({axis["variable"]: values}, scope.rank + 1)
        self._visit(
            loop,
            inner,
            entries * weights,
            (*loops, Turns(axis["variable"], len(loops) + 1, mean)),
        )

    def _turns(self, loop: Mapping[str, Any], scope: Bindings, entered: Any) -> Any:
        if self._formulas.masks[loop["last"]] & self._missing:
            return np.int64(DEFAULT_TURNS)
        last = scope[loop["last"]]
        turns = last // 2 + 1 if loop["open"] else last + 1
        self._uncertain |= loop["open"]
        if last.max() >= ENDLESS:
            self._uncertain |= (entered & (last >= ENDLESS)).any()
            turns = np.where(last >= ENDLESS, DEFAULT_TURNS, turns)
        return turns


def _static_work(kernel: KernelSummary, shape: LaunchShape) -> Work:
    counts, items = kernel.counts, math.prod(shape.global_size)
    integer = counts["num_int_bin_ops"]
    operations = dict.fromkeys(OPERATION_KINDS, 0.0)
    operations.update(integer=integer, float=counts["num_comp"] - integer, branch=counts["num_cond_br"])
    stores = counts["num_store"] / (counts["num_load"] + counts["num_store"] or 1)
    accesses = tuple(
        MemoryAccess(
            space,
            kind,
            None,
            count,
            4,
            (None, None, None),
            0.0,
            1.0,
            min(4 * count, shape.transfer_bytes or math.inf),
        )
        for space, feature in (("global", "num_mem"), ("local", "num_localmem"))
        for kind, part in (("load", 1 - stores), ("store", stores))
        if (count := items * counts[feature] * part)
    )
    touched_bytes = sum(access.footprint_bytes for access in accesses if access.space == "global")
    return Work(
        items=items,
        group_items=math.prod(shape.local_size) if shape.local_size else None,
        active_items=float(items),
        imbalance=1.0,
        operations={kind: float(count * items) for kind, count in operations.items()},
        vector_width=1.0,
        accesses=accesses,
        touched_bytes=float(min(touched_bytes, shape.transfer_bytes or math.inf)),
        uncertain=items > 0,
        from_static_counts=items > 0,
    )
