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

from clmap.analysis.work.totals import MAIN_MEMORY, MemoryAccess, Work

GROUP_ITEMS = 64
"""The assumed size of a work-group that the launch leaves to the driver."""
_ROW_ITEMS = 32
"""The assumed width of a work-group of two or three dimensions."""

_Level = tuple[float | None, float]
"""Bytes between repeats (None: irregular), and how many repeats."""
_Nest = tuple[_Level, _Level, _Level, _Level]
"""Innermost first."""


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


class Stream(NamedTuple):
    """A load or store, with any stores to the same addresses folded in."""

    access: MemoryAccess
    read: bool
    written: bool
    copies: int
    """How many are alike in all but their offsets, as a stencil's loads are."""


class Locality:
    """A launch's uses of main memory, in the order of either kind of device."""

    def __init__(self, work: Work) -> None:
        self.streams = _streams(work)
        self._drift = _drift(work, self.streams)
        self._shares = _own_shares(work, self.streams)
        self._serial_nests = _serial_nests(work, self.streams)

    def serial(self, layout: Layout) -> list[Reuse]:
        """In a CPU's order: one work-item's loop after another's."""
        return self._reuses(self._serial_nests, layout, 1.0)

    def lockstep(self, layout: Layout, in_flight: float) -> list[Reuse]:
        """In a GPU's order: a group takes each turn of a loop together, unless its work-items drift apart.

        Then each of the `in_flight` work-items walks through blocks of its own.
        """
        nests = [(across, down, loop, groups) for loop, across, down, groups in self._serial_nests]
        together = self._reuses(nests, layout, 1 - self._drift)
        if not self._drift:
            return together
        alone = replace(layout, sharers=in_flight, conflicting_sharers=1)
        return together + self._reuses(self._serial_nests, alone, self._drift)

    def _reuses(self, nests: Sequence[_Nest], layout: Layout, weight: float) -> list[Reuse]:
        block_bytes, all_bytes = layout.block_bytes, 0.0
        # For each loop (known by its trips) and level, the bytes of cache that one repeat takes up.
        rooms: dict[float, list[float]] = {}
        found = []
        for stream, nest, share in zip(self.streams, nests, self._shares, strict=True):
            footprint = _footprint_blocks(stream.access, block_bytes)
            room = rooms.setdefault(stream.access.loop_trips, [0.0] * len(nest))
            found.append(
                (stream, nest, share, footprint, room, _follow(stream, nest, footprint, layout, room))
            )
            all_bytes += stream.copies * footprint * share * block_bytes
        reuses = []
        for stream, nest, share, footprint, room, (returns, fresh) in found:
            first, own_bytes = min(fresh, footprint), footprint * block_bytes
            # Each part: its distance, how it returns, its uses, and the share that this stream fetches.
            parts = [(room[depth], Return.SWEEP, uses, 1.0) for depth, uses in returns]
            parts.append((all_bytes, Return.LAUNCH, first, share))
            # What is left returns to the blocks of another group.
            if fresh > first and any(stride is None for stride, repeats in nest if repeats > 1):
                parts.append((own_bytes, Return.RANDOM, fresh - first, 1.0))
            elif fresh > first:
                # A small array that every group uses stays near, while large ones stream past it.
                parts.append((min(all_bytes, 2 * own_bytes), Return.SWEEP, fresh - first, 1.0))
            times = weight * stream.copies
            streamed, scattered = (times * stream.read, 0.0) if _in_order(nest, block_bytes) else (0.0, times)
            written = times * stream.written
            reuses += [
                Reuse(
                    distance_bytes, how, uses * fetched * streamed, uses * fetched * scattered, uses * written
                )
                for distance_bytes, how, uses, fetched in parts
            ]
        return reuses


def _streams(work: Work) -> tuple[Stream, ...]:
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


def _pattern(access: MemoryAccess) -> object:
    return access.argument, access.item_strides, access.loop_stride, access.loop_trips


def _drift(work: Work, streams: Sequence[Stream]) -> float:
    """The share of work done out of step, as when nested loops differ in length and have no barrier."""
    if not streams or work.operations.get("barrier"):
        return 0.0
    busiest = max((stream.access for stream in streams), key=lambda access: access.count)
    nested = busiest.count > 2 * busiest.loop_trips * work.active_items
    return min(1.0, work.imbalance - 1) if nested else 0.0


def _serial_nests(work: Work, streams: Sequence[Stream]) -> list[_Nest]:
    """A launch of several dimensions is taken to be square."""
    active = max(1.0, work.active_items)
    group = min(work.group_items or GROUP_ITEMS, active)
    has_rows = any(any(stream.access.item_strides[1:]) for stream in streams)
    width, row_items = (min(group, _ROW_ITEMS), math.sqrt(active)) if has_rows else (group, active)
    nests = []
    for stream in streams:
        across, down, _ = stream.access.item_strides
        loop = (stream.access.loop_stride, max(1.0, stream.access.loop_trips))
        groups = (None if across is None else across * width, max(1.0, row_items / width))
        nests.append((loop, (across, width), (down, group / width), groups))
    return nests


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


def _follow(
    stream: Stream, nest: _Nest, footprint: float, layout: Layout, room: list[float]
) -> tuple[list[tuple[int, float]], float]:
    """How many uses return to a block at each level, and how many are left that move on at every one.

    Adds to `room` the bytes of cache that one repeat of each level takes up.
    """
    access, block_bytes = stream.access, layout.block_bytes
    # Neighbouring groups want the very same blocks, unless the address moves along a row.
    rivals = 1 if access.item_strides[0] == 0 else layout.conflicting_sharers
    blocks, conflicts, spacing = max(1.0, access.width_bytes / block_bytes), 0.0, layout.conflict_bytes
    taken = stream.copies * min(blocks * layout.sharers, footprint) * block_bytes
    returns, fresh = [], access.count
    for depth, (stride, repeats) in enumerate(nest):
        room[depth] += taken
        if repeats <= 1:
            continue
        step = block_bytes if stride is None else abs(stride)
        growth = repeats if step >= block_bytes else max(1.0, repeats * step / block_bytes)
        if growth < repeats:
            returns.append((depth, fresh * (1 - growth / repeats)))
            fresh *= growth / repeats
        if growth > 1:
            blocks *= growth
            # Blocks a power of two apart compete for the same few sets.
            whole = round(min(step, 2.0**62))
            spacing = min(spacing, whole & -whole)
            conflicts = max(conflicts, blocks * spacing)
            taken = stream.copies * max(
                min(blocks * layout.sharers, footprint) * block_bytes, conflicts * rivals
            )
    return returns, fresh


def _footprint_blocks(access: MemoryAccess, block_bytes: float) -> float:
    strides = (*access.item_strides, access.loop_stride)
    gap = access.width_bytes if None in strides else min([abs(s) for s in strides if s] or [0])
    sparseness = max(1.0, min(gap, block_bytes) / max(1, access.width_bytes))
    return max(1.0, access.footprint_bytes * sparseness / block_bytes)


def _in_order(nest: _Nest, block_bytes: float) -> bool:
    for stride, repeats in nest:
        if repeats > 1 and stride != 0:
            return stride is not None and abs(stride) <= block_bytes
    return True
