"""Timing the first few work-groups of a launch, to learn whether a device is worth a whole one.

A running kernel cannot be stopped, and one driver can be 75 times slower than another. Work-groups have no
order, so running only the first ones is the start of a legal run, if the kernel cannot see the grid's size.
"""

import math
import time

from clmap.intercept import tally
from clmap.intercept.launch import Launch, Sizes
from clmap.intercept.move import Move, kernel_time_s

_PARTS = 32
_MIN_PARTS = 4
_MIN_GROUPS = 8
_ASSUMED_GROUP_ITEMS = 256


def first_part(launch: Launch) -> Sizes | None:
    summary = launch.facts.summary
    if summary is None or summary.reads_grid:
        return None
    sizes = launch.global_size
    local = launch.local_size or (1,) * len(sizes)
    counts = [whole // part for whole, part in zip(sizes, local, strict=True)]
    groups = launch.items / (math.prod(local) if launch.local_size else _ASSUMED_GROUP_ITEMS)
    axis = max((axis for axis, count in enumerate(counts) if count > 1), default=0)
    parts = min(_PARTS, groups // _MIN_GROUPS, counts[axis])
    if parts < _MIN_PARTS:
        return None
    # A power of two, so that a driver that picks the local size finds a good one.
    count = 1 << int(counts[axis] // parts).bit_length() - 1
    return (*sizes[:axis], count * local[axis], *sizes[axis + 1 :])


def probe(launch: Launch, move: Move) -> float:
    """The seconds that the whole launch would take. What the part writes is thrown away."""
    part = first_part(launch)
    assert part is not None
    with tally.own_work():
        move.prepare(launch, keep_home=True)
        move.bind(launch.values)
        move.sizes = part, launch.local_size
        started_s = time.perf_counter()
        event = move.start(launch.offset)
        try:
            event.wait()
        finally:
            move.undo()
    return (kernel_time_s(event) or time.perf_counter() - started_s) * launch.items / math.prod(part)
