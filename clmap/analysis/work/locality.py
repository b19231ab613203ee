"""How far apart a launch's uses of one block of memory lie, from the strides of its accesses.

A block is a cache line or a page. The distance of a use is the room taken up by all that was touched since
its block was last used. No cache's size is assumed here: the simulator compares distances with a board's
caches, and the models learn from a table what each distance costs.

An access repeats along nested levels: turns of its loop, work-items of a row, rows of a group, groups. Each
level either moves on to new blocks or returns to those of the level inside it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from clmap.analysis.work.totals import MAIN_MEMORY, Access, Work

GROUP_ITEMS = 64
"""The assumed size of a work-group that the launch leaves to the driver."""
_ROW_ITEMS = 32
"""The assumed width of a work-group of two or three dimensions."""

_Level = tuple[float | None, float]
"""Bytes between repeats (None: irregular), and how many repeats."""


@dataclass(frozen=True, slots=True)
class Layout:
    """How blocks take up room in a cache of any size."""

    block_bytes: float
    conflict_bytes: float
    """The most that one block can shut off, when a power-of-two stride uses only some of the sets."""
    sharers: float = 1
    """How many walkers fill it at once: cores, work-groups, or work-items that are out of step."""
    conflicting_sharers: float = 1
    """How many of them are at the same offset in their rows, and so want the same sets."""


class Return(Enum):
    """How a block comes to be used again."""

    SWEEP = "in a sweep over the same blocks"
    RANDOM = "at random"
    LAUNCH = "first in this launch, so last in the one before"


class Reuse(NamedTuple):
    """Uses of blocks at one distance: how many fetch in address order, fetch out of it, and write."""

    distance_bytes: float
    how: Return
    streamed: float
    scattered: float
    written: float


@dataclass(frozen=True, slots=True)
class Stream:
    """A load or store, with any stores to the same addresses folded in."""

    access: Access
    read: bool
    written: bool
    copies: int = 1
    """How many are alike in all but their offsets, as a stencil's loads are."""


def streams_of(work: Work) -> tuple[Stream, ...]:
    accesses = [access for access in work.accesses if access.space in MAIN_MEMORY and access.count > 0]
    found = [(access, True, access.kind == "atomic") for access in accesses if access.kind != "store"]
    loads = {_pattern(access): position for position, (access, _, _) in enumerate(found)}
    for access in accesses:
        if access.kind == "store":
            if (position := loads.get(_pattern(access))) is not None:
                found[position] = found[position][0], True, True
            else:
                found.append((access, False, True))
    return tuple(Stream(*stream, copies) for stream, copies in Counter(found).items())


def _pattern(access: Access) -> object:
    return access.argument, access.item_strides, access.loop_stride, access.loop_trips


def serial_reuses(work: Work, streams: Sequence[Stream], layout: Layout) -> list[Reuse]:
    """In a CPU's order: one work-item's loop after another's."""
    return _reuses(work, streams, layout, in_step=False)


def lockstep_reuses(work: Work, streams: Sequence[Stream], layout: Layout, in_flight: float) -> list[Reuse]:
    """In a GPU's order: a group takes each turn of a loop together, unless its work-items drift apart.

    Then each of the `in_flight` work-items walks through blocks of its own.
    """
    drift = _drift(work, streams)
    together = _reuses(work, streams, layout, in_step=True, weight=1 - drift) if drift < 1 else []
    if not drift:
        return together
    alone = replace(layout, sharers=in_flight, conflicting_sharers=1)
    return together + _reuses(work, streams, alone, in_step=False, weight=drift)


def _drift(work: Work, streams: Sequence[Stream]) -> float:
    """The share of work done out of step, as when nested loops differ in length and have no barrier."""
    if not streams or work.operations.get("barrier"):
        return 0.0
    busiest = max((stream.access for stream in streams), key=lambda access: access.count)
    nested = busiest.count > 2 * busiest.loop_trips * work.active_items
    return min(1.0, work.imbalance - 1) if nested else 0.0


def _reuses(
    work: Work, streams: Sequence[Stream], layout: Layout, *, in_step: bool, weight: float = 1.0
) -> list[Reuse]:
    block_bytes = layout.block_bytes
    walks = _walks(work, streams, in_step)
    spans = [_spans(stream.access, walk, layout) for stream, walk in zip(streams, walks, strict=True)]
    footprints = [_footprint_blocks(stream.access, block_bytes) for stream in streams]
    room = _room_per_repeat(streams, spans, footprints, layout)
    shares = _own_shares(work, streams)
    each = list(zip(streams, walks, spans, footprints, shares, strict=True))
    all_bytes = block_bytes * sum(stream.copies * blocks * share for stream, _, _, blocks, share in each)
    found = []
    for stream, walk, span, footprint, share in each:
        # Each part: its distance, how it returns, its uses, and the share of them that this stream fetches.
        parts = []
        reaching = stream.access.count
        for depth, (_, repeats) in enumerate(walk):
            moving_on = reaching * min(1.0, span[depth + 1][0] / (span[depth][0] * repeats))
            parts.append((room[stream.access.loop_trips][depth], Return.SWEEP, reaching - moving_on, 1.0))
            reaching = moving_on
        first, own_bytes = min(reaching, footprint), footprint * block_bytes
        # What is left returns to the blocks of another group.
        if any(stride is None for stride, repeats in walk if repeats > 1):
            parts.append((own_bytes, Return.RANDOM, reaching - first, 1.0))
        else:
            # A small array that every group uses stays near, while large ones stream past it.
            parts.append((min(all_bytes, 2 * own_bytes), Return.SWEEP, reaching - first, 1.0))
        parts.append((all_bytes, Return.LAUNCH, first, share))
        in_order = _in_order(walk, block_bytes)
        for distance_bytes, how, uses, fetched in parts:
            if (uses := uses * weight * stream.copies) > 0:
                fetches = (uses * fetched * stream.read, 0.0) if in_order else (0.0, uses * fetched)
                found.append(Reuse(distance_bytes, how, *fetches, uses * stream.written))
    return found


def _walks(work: Work, streams: Sequence[Stream], in_step: bool) -> list[list[_Level]]:
    """Each stream's levels, innermost first. A launch of several dimensions is taken to be square."""
    active = max(1.0, work.active_items)
    group = min(work.group_items or GROUP_ITEMS, active)
    has_rows = any(any(stream.access.item_strides[1:]) for stream in streams)
    width, row_items = (min(group, _ROW_ITEMS), math.sqrt(active)) if has_rows else (group, active)
    walks = []
    for stream in streams:
        across, down, _ = stream.access.item_strides
        loop = (stream.access.loop_stride, max(1.0, stream.access.loop_trips))
        items = [(across, width), (down, group / width)]
        groups = (None if across is None else across * width, max(1.0, row_items / width))
        walks.append([*items, loop, groups] if in_step else [loop, *items, groups])
    return walks


def _own_shares(work: Work, streams: Sequence[Stream]) -> list[float]:
    """How much of its footprint each stream is first to fetch. A stencil's loads cover the same bytes."""
    footprints: dict[int | None, list[float]] = defaultdict(list)
    for stream in streams:
        if stream.read:
            footprints[stream.access.argument] += [stream.access.footprint_bytes] * stream.copies
    only_written = {
        s.access.argument: s.access.footprint_bytes for s in streams if s.access.argument not in footprints
    }
    certain = sum(map(max, footprints.values())) + sum(only_written.values())
    doubtful = sum(sum(sizes) - max(sizes) for sizes in footprints.values())
    apart = min(1.0, max(0.0, work.touched_bytes - certain) / max(1.0, doubtful))
    shares = {
        argument: apart + (1 - apart) * max(sizes) / max(1.0, sum(sizes))
        for argument, sizes in footprints.items()
    }
    return [shares.get(stream.access.argument, 1.0) for stream in streams]


def _spans(access: Access, walk: Sequence[_Level], layout: Layout) -> list[tuple[float, float]]:
    """Blocks touched inside each level, and the bytes of cache that they take up through conflicts."""
    blocks = max(1.0, access.width_bytes / layout.block_bytes)
    conflicts, spacing = 0.0, layout.conflict_bytes
    spans = [(blocks, conflicts)]
    for stride, repeats in walk:
        step = layout.block_bytes if stride is None else abs(stride)
        growth = repeats * min(1.0, step / layout.block_bytes)
        if growth > 1:
            blocks *= growth
            # Blocks a power of two apart compete for the same few sets.
            whole = round(min(step, 2.0**62))
            spacing = min(spacing, whole & -whole)
            conflicts = max(conflicts, blocks * spacing)
        spans.append((blocks, conflicts))
    return spans


def _room_per_repeat(
    streams: Sequence[Stream],
    spans: Sequence[Sequence[tuple[float, float]]],
    footprints: Sequence[float],
    layout: Layout,
) -> dict[float, list[float]]:
    """For each loop (known by its trips) and level, the bytes of cache that one repeat takes up."""
    sizes: dict[float, list[float]] = {}
    for stream, span, whole in zip(streams, spans, footprints, strict=True):
        totals = sizes.setdefault(stream.access.loop_trips, [0.0] * len(span))
        # Neighbouring groups want the very same blocks, unless the address moves along a row.
        rivals = 1 if stream.access.item_strides[0] == 0 else layout.conflicting_sharers
        for depth, (blocks, conflicts) in enumerate(span):
            taken = min(blocks * layout.sharers, whole) * layout.block_bytes
            totals[depth] += stream.copies * max(taken, conflicts * rivals)
    return sizes


def _footprint_blocks(access: Access, block_bytes: float) -> float:
    strides = (*access.item_strides, access.loop_stride)
    gap = access.width_bytes if None in strides else min((abs(s) for s in strides if s), default=0)
    sparseness = max(1.0, min(gap, block_bytes) / max(1, access.width_bytes))
    return max(1.0, access.footprint_bytes * sparseness / block_bytes)


def _in_order(walk: Sequence[_Level], block_bytes: float) -> bool:
    moving = (stride for stride, repeats in walk if repeats > 1 and stride != 0)
    stride = next(moving, 0.0)
    return stride is not None and abs(stride) <= block_bytes
