"""How far apart a launch's uses of one cache line lie. No cache's size is assumed: a model learns those.

The distance of a use is the memory that was touched since its line was last used. It depends on the order:
a CPU runs one work-item's loop after another's (serial), and a GPU takes each turn for a whole work-group
at once (lockstep).
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clmap.analysis.work.totals import Access, Work

LINE_BYTES = 64
_PAGE_BYTES = 4096
_ROW_ITEMS = 32
"""The assumed width of a work-group of several dimensions."""
_LINE_DISTANCES_KIB = (4, 16, 64, 256, 1024, 4096)
_PAGE_DISTANCES_KIB = (256, 1024, 4096)

_ORDERS = ("serial", "lockstep")
_KINDS = ("steps", "jumps", "writes")
REUSE_INPUTS = (
    *(f"{order}_{kind}_beyond_{kib}k" for order in _ORDERS for kind in _KINDS for kib in _LINE_DISTANCES_KIB),
    *(f"pages_beyond_{kib}k" for kib in _PAGE_DISTANCES_KIB),
)
"""Uses further than a distance from the last: of a line by a step or a jump, of a written line, of a page."""

_Level = tuple[float | None, float]
"""Bytes between repeats (None: irregular), and how many repeats."""


class _Walk(NamedTuple):
    access: Access
    levels: Sequence[_Level]
    """Innermost first."""
    written: bool
    copies: float
    """How many such walks go through different parts of the buffer."""


def reuse_inputs(work: Work, group_items: float) -> dict[str, float]:
    serial, lockstep = (_walks(work, group_items, order) for order in _ORDERS)
    on_gpu = _line_counts(work, lockstep)
    if drift := _drift(work, serial):
        apart = _line_counts(work, serial, sharers=group_items)
        on_gpu = [(1 - drift) * one + drift * other for one, other in zip(on_gpu, apart, strict=True)]
    pages = [0.0] * len(_PAGE_DISTANCES_KIB)
    for _, uses, distance_bytes in _reuses(serial, work.touched_bytes, _PAGE_BYTES):
        _tally(pages, _PAGE_DISTANCES_KIB, uses, distance_bytes)
    return dict(zip(REUSE_INPUTS, _line_counts(work, serial) + on_gpu + pages, strict=True))


def _drift(work: Work, walks: Sequence[_Walk]) -> float:
    """How far work-items fall out of step: they do when nested loops differ in length, with no barrier."""
    if not walks or work.operations.get("barrier"):
        return 0.0
    busiest = max((walk.access for walk in walks), key=lambda access: access.count)
    nested = busiest.count > 2 * busiest.loop_trips * work.active_items
    return min(1.0, work.imbalance - 1) if nested else 0.0


def _line_counts(work: Work, walks: Sequence[_Walk], sharers: float = 1.0) -> list[float]:
    """`sharers` walk at once, each through lines of its own."""
    steps, jumps, writes = ([0.0] * len(_LINE_DISTANCES_KIB) for _ in _KINDS)
    for walk, uses, distance_bytes in _reuses(walks, work.touched_bytes, LINE_BYTES):
        if sharers > 1:
            distance_bytes = min(sharers * distance_bytes, work.touched_bytes)
        _tally(jumps if _jumps(walk) else steps, _LINE_DISTANCES_KIB, uses, distance_bytes)
        if walk.written:
            _tally(writes, _LINE_DISTANCES_KIB, uses, distance_bytes)
    return steps + jumps + writes


def _tally(beyond: list[float], distances_kib: Sequence[int], uses: float, distance_bytes: float) -> None:
    # A ramp from half of each distance to twice it, so that the columns change smoothly with the sizes.
    reach = math.log(max(distance_bytes / (512 * distances_kib[0]), 1.0), 4)
    for step in range(math.ceil(min(reach, len(beyond)))):
        beyond[step] += uses * min(1.0, reach - step)


def _walks(work: Work, group_items: float, order: str) -> list[_Walk]:
    """Accesses that go through one buffer in the same way share a walk, as far as they share their bytes."""
    alike = defaultdict(list)
    for access in work.accesses:
        if access.space in ("global", "constant") and access.count > 0:
            alike[access.argument, access.item_strides, access.loop_stride, access.loop_trips].append(access)
    leaders = [max(same, key=lambda access: access.count) for same in alike.values()]
    followers = [_followers(same) for same in alike.values()]
    # A stencil's followers add almost nothing to the bytes touched; those of an unrolled loop add their all.
    most_bytes = sum(count * leader.footprint_bytes for count, leader in zip(followers, leaders, strict=True))
    added_bytes = work.touched_bytes - sum(leader.footprint_bytes for leader in leaders)
    apart = min(1.0, max(0.0, added_bytes) / max(1.0, most_bytes))
    width = min(group_items, _ROW_ITEMS) if any(any(a.item_strides[1:]) for a in leaders) else group_items
    walks = []
    for same, leader, count in zip(alike.values(), leaders, followers, strict=True):
        loop = (leader.loop_stride, max(1.0, leader.loop_trips))
        items = [(leader.item_strides[0], width), (leader.item_strides[1], group_items / width)]
        levels = [loop, *items] if order == "serial" else [*items, loop]
        # Two walks down columns may cover the same bytes in the end, but seldom at the same moment.
        down_columns = leader.loop_trips > 1 and abs(leader.loop_stride or 0) > LINE_BYTES
        copies = 1 + count * (1.0 if down_columns else apart)
        walks.append(_Walk(leader, levels, any(access.kind != "load" for access in same), copies))
    return walks


def _followers(same: Sequence[Access]) -> int:
    """How many there are besides the first, where a load and a store pair up."""
    stores = sum(access.kind == "store" for access in same)
    return max(stores, len(same) - stores) - 1


def _reuses(walks: Sequence[_Walk], touched_bytes: float, block: int) -> Iterator[tuple[_Walk, float, float]]:
    """Numbers of uses of a line or page, each with its distance in bytes."""
    between = _touched_per_repeat(walks, block)
    for walk in walks:
        access = walk.access
        uses = walk.copies * access.count * max(1.0, access.width_bytes / block)
        for depth, (stride, repeats) in enumerate(walk.levels):
            fresh = uses * _growth(stride, repeats, block) / repeats
            if fresh < uses:
                yield walk, uses - fresh, between[access.loop_trips, depth]
            uses = fresh
        own_bytes = walk.copies * access.footprint_bytes * _sparseness(access, block)
        all_bytes = max(own_bytes, touched_bytes)
        first = min(uses, max(1.0, own_bytes / block))
        # What is left returns to the blocks of another work-group, or of the launch before.
        yield walk, uses - first, min(all_bytes, 2 * own_bytes)
        yield walk, first, all_bytes


def _touched_per_repeat(walks: Sequence[_Walk], block: int) -> dict[tuple[float, int], float]:
    """For each loop (known by its trips) and level, the bytes of cache that one repeat takes up."""
    touched: dict[tuple[float, int], float] = defaultdict(float)
    for walk in walks:
        blocks, room_bytes = 1.0, _PAGE_BYTES
        for depth, (stride, repeats) in enumerate(walk.levels):
            touched[walk.access.loop_trips, depth] += walk.copies * (
                blocks * room_bytes if blocks > 1 else block
            )
            if (growth := _growth(stride, repeats, block)) > 1:
                # Lines a power of two apart can use only some of a cache's sets, and so take more room.
                apart = math.gcd(round(min(abs(stride or 1), 2.0**52)), _PAGE_BYTES)
                blocks, room_bytes = blocks * growth, min(room_bytes, max(block, apart))
    return touched


def _growth(stride: float | None, repeats: float, block: int) -> float:
    """By how much a level multiplies the blocks touched."""
    return repeats if stride is None else max(1.0, repeats * min(1.0, abs(stride) / block))


def _sparseness(access: Access, block: int) -> float:
    """Bytes fetched for each byte used."""
    strides = (*access.item_strides, access.loop_stride)
    gap = 0.0 if None in strides else min((abs(stride) for stride in strides if stride), default=0.0)
    return max(1.0, min(gap, block) / max(1, access.width_bytes))


def _jumps(walk: _Walk) -> bool:
    for stride, repeats in walk.levels:
        if repeats > 1 and stride != 0:
            return stride is None or abs(stride) > LINE_BYTES
    return False
