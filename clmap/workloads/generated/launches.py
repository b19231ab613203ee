"""A generated kernel's launches: their sizes, their buffers, and what the host does around them."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from clmap.workloads.generated.recipe import Load, Recipe, log_uniform, pick
from clmap.workloads.generated.source import BINS, STRIDE
from clmap.workloads.host import HostWork
from clmap.workloads.plan import (
    PlannedBuffer,
    PlannedLaunch,
    Shape,
    WorkloadPlan,
    blank,
    groups,
    image,
    integers,
    uniform,
)

MAX_BYTES = 256 << 20
_TYPES = {"float": np.float32, "double": np.float64, "uint": np.uint32, "uchar": np.uint8}
_LONGEST_IMAGE_SIDE = 8192


@dataclass(frozen=True, slots=True)
class Extent:
    width: int
    height: int = 1
    turns: int = 1
    group: Shape | None = None
    launches: int = 1
    """How many share the cost of making the inputs and of copying them."""


def plan_of(kernel: str, recipe: Recipe, extent: Extent) -> WorkloadPlan:
    """It has no reference to check against, and its `outputs` count only as bytes to copy."""
    width, height, turns = extent.width, extent.height, extent.turns
    buffers: dict[str, PlannedBuffer] = {}
    for number, load in enumerate(recipe.loads):
        buffers |= _inputs(number, load, recipe, extent)
    if recipe.loop == "ragged":
        buffers["lengths"] = integers(width * height, below=turns + 1)
    if recipe.store == "image":
        buffers["out"] = image(blank(height, width, 4))
    elif recipe.store == "atomic":
        buffers["out"] = blank(BINS, dtype=np.uint32)
    else:
        count = width * (turns if recipe.store in ("row", "column") else height)
        buffers["out"] = blank(count, recipe.lanes, dtype=_TYPES[recipe.scalar])
    sides: Shape = (width, height) if recipe.is_2d else (width,)
    if extent.group:
        sides = tuple(groups(side, group) * group for side, group in zip(sides, extent.group, strict=True))
    launch = PlannedLaunch(kernel, sides, extent.group, (*buffers, width, height, turns))
    return WorkloadPlan(buffers, [launch] * extent.launches, ("out",), None)


def _inputs(number: int, load: Load, recipe: Recipe, extent: Extent) -> dict[str, PlannedBuffer]:
    if load.way == "image":
        return {f"in{number}": image(uniform(extent.height, extent.width, 4, low=0.1))}
    sides = [{"x": extent.width, "y": extent.height, "k": extent.turns}[axis] for axis in load.axes]
    count = math.prod(sides)
    margin = 2 * (sides[-1] if len(sides) > 1 else 3) + 2 if load.taps > 1 else 0
    lengths = {
        "strided": count * STRIDE,
        "window": count + extent.turns,
        "gather": min(count, extent.width * extent.height),
    }
    length, dtype = lengths.get(load.way, count + margin), _TYPES[recipe.scalar]
    values = (
        integers(length, recipe.lanes, below=100, dtype=dtype)
        if recipe.is_integer
        else uniform(length, recipe.lanes, low=0.1, dtype=dtype)
    )
    indices = {f"index{number}": integers(count, below=length)} if load.way == "gather" else {}
    return {f"in{number}": values, **indices}


def draw_extent(random: Random, recipe: Recipe, least_turns: float, most_turns: float) -> Extent:
    """With between so many turns over all work-items, or fewer if its buffers would be too large."""
    total = log_uniform(random, least_turns, most_turns)
    while True:
        extent = _draw_extent(random, recipe, total)
        buffers = plan_of("", recipe, extent).buffers.values()
        images_fit = all(max(x.shape) <= _LONGEST_IMAGE_SIDE for x in buffers if x.is_image)
        if images_fit and sum(buffer.size_bytes for buffer in buffers) <= MAX_BYTES:
            return extent
        total /= log_uniform(random, 1, 6)


def _draw_extent(random: Random, recipe: Recipe, total: float) -> Extent:
    group = _draw_group(random, recipe)
    dimensions = 1 + recipe.has_rows
    is_triangle = "triangle" in (recipe.loop, recipe.outer_loop)
    if recipe.loop == "none":
        turns = 1.0
    elif is_triangle or random.random() < 0.45:
        turns = total ** (1 / (dimensions + 1))
    elif not recipe.is_2d and random.random() < 0.15:
        turns = min(total / log_uniform(random, 1, 300), 1e6)
    else:
        turns = min(log_uniform(random, 3, 1000), total / 16)
    side = max(1.0, total / turns) ** (1 / dimensions)
    aspect = (
        1.0 if is_triangle or not recipe.has_rows or random.random() < 0.7 else log_uniform(random, 0.3, 3)
    )
    sides = [side * aspect, side / aspect if recipe.has_rows else 1, turns]
    # Powers of two crowd a cache's sets, and programs are fond of them.
    is_binary = random.random() < 0.5
    lengths = [max(1, 2 ** round(math.log2(x)) if is_binary else round(x)) for x in sides]
    if recipe.local_memory != "none":
        assert group is not None
        units = (group[0], group[1] if recipe.is_2d else 1, group[0] if recipe.local_memory == "tiles" else 1)
        lengths = [groups(length, unit) * unit for length, unit in zip(lengths, units, strict=True)]
    width, height, turns = lengths
    return Extent(width, height, turns, group, pick(random, {1: 5, 4: 2, 30: 2, 300: 1}))


def _draw_group(random: Random, recipe: Recipe) -> Shape | None:
    if recipe.local_memory == "none" and random.random() < 0.2:
        return None
    if recipe.is_2d:
        return pick(random, {(32, 8): 3, (16, 16): 3, (8, 8): 2, (16, 8): 1, (64, 1): 1})
    return (pick(random, {256: 4, 128: 2, 64: 3, 32: 1}),)


def draw_host_work(random: Random) -> HostWork:
    """From data that is ready to use to text that must be parsed, and from a bare loop to a heavy one."""
    per_byte_s = 0.0 if random.random() < 0.3 else log_uniform(random, 3e-10, 1e-7)
    return HostWork(per_byte_s, log_uniform(random, 5e-6, 3e-3), starts_process=random.random() < 0.15)
