"""How often a launch misses a cache or a TLB, from the strides of its accesses.

An access repeats along nested levels: turns of its loop, work-items of a row, rows of a group, groups.
Each level either moves on to new blocks (lines, or pages) or returns to those of the level inside it.
A return hits if all that was touched in between still fits.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import mul

from clmap.analysis.work.totals import Access, Work

ROW_ITEMS = 32
"""The assumed width of a work-group of two or three dimensions."""
GROUP_ITEMS = 64
"""The assumed size of a work-group that the launch leaves to the driver."""

_Level = tuple[float | None, float]
"""Bytes between repeats (None: irregular), and how many repeats."""


@dataclass(frozen=True, slots=True)
class Cache:
    size_bytes: float
    block_bytes: float
    conflict_bytes: float
    """The most that one block can shut off, when a power-of-two stride uses only some of the sets."""
    sharers: float = 1
    """How many walkers fill it at once: cores, or work-items that are out of step."""
    conflicting_sharers: float = 1
    """How many of them are at the same offset in their rows, and so want the same sets."""
    warm: bool = True
    """Whether data that fit are still there from before the launch."""


@dataclass(frozen=True, slots=True)
class Misses:
    streamed: float = 0
    """Blocks fetched in address order, which a prefetcher foresees."""
    scattered: float = 0
    written: float = 0

    @property
    def total(self) -> float:
        return self.streamed + self.scattered + self.written


@dataclass(frozen=True, slots=True)
class Stream:
    """A load or store, with any stores to the same addresses folded in."""

    access: Access
    read: bool
    written: bool


def streams_of(work: Work) -> tuple[Stream, ...]:
    accesses = [a for a in work.accesses if a.space in ("global", "constant") and a.count > 0]
    streams = [Stream(access, True, access.kind == "atomic") for access in accesses if access.kind != "store"]
    loads = {_pattern(stream.access): position for position, stream in enumerate(streams)}
    for access in accesses:
        if access.kind == "store":
            if (position := loads.get(_pattern(access))) is not None:
                streams[position] = replace(streams[position], written=True)
            else:
                streams.append(Stream(access, False, True))
    return tuple(streams)


def _pattern(access: Access) -> object:
    return access.argument, access.item_strides, access.loop_stride, access.loop_trips


def count_misses(work: Work, streams: Sequence[Stream], cache: Cache, *, in_step: bool) -> Misses:
    """`in_step`: a group's work-items take each turn of a loop together, not one after another."""
    walks = _walks(work, streams, in_step)
    spans = [_spans(stream.access, walk, cache) for stream, walk in zip(streams, walks, strict=True)]
    crowding = _crowding(streams, spans, cache)
    footprints = [_footprint_blocks(stream.access, cache.block_bytes) for stream in streams]
    shares = _own_shares(work, streams)
    overflow = sum(map(mul, footprints, shares)) * cache.block_bytes / cache.size_bytes
    streamed = scattered = written = 0.0
    for stream, walk, span, footprint, share in zip(streams, walks, spans, footprints, shares, strict=True):
        reaching, returns = stream.access.count, 0.0
        for depth, (_, repeats) in enumerate(walk):
            moving_on = reaching * min(1.0, span[depth + 1][0] / (span[depth][0] * repeats))
            returns += (reaching - moving_on) * _cyclic_miss(crowding[stream.access.loop_trips][depth])
            reaching = moving_on
        first = min(reaching, footprint)
        returns += (reaching - first) * _far_miss(walk, overflow, footprint, cache)
        first *= _cyclic_miss(overflow) if cache.warm else 1
        written += (first + returns) * stream.written
        if _in_order(walk, cache.block_bytes):
            streamed += (first * share + returns) * stream.read
        else:
            scattered += first * share + returns
    return Misses(streamed, scattered, written)


def _walks(work: Work, streams: Sequence[Stream], in_step: bool) -> list[list[_Level]]:
    """Each stream's levels, innermost first. A launch of several dimensions is taken to be square."""
    active = max(1.0, work.active_items)
    group = min(work.group_items or GROUP_ITEMS, active)
    has_rows = any(any(stream.access.item_strides[1:]) for stream in streams)
    width, row_items = (min(group, ROW_ITEMS), math.sqrt(active)) if has_rows else (group, active)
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
    footprints = defaultdict(list)
    for stream in streams:
        if stream.read:
            footprints[stream.access.argument].append(stream.access.footprint_bytes)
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


def _spans(access: Access, walk: Sequence[_Level], cache: Cache) -> list[tuple[float, float]]:
    """Blocks touched inside each level, and the bytes of cache that they take up through conflicts."""
    blocks = max(1.0, access.width_bytes / cache.block_bytes)
    conflicts, spacing = 0.0, cache.conflict_bytes
    spans = [(blocks, conflicts)]
    for stride, repeats in walk:
        step = cache.block_bytes if stride is None else abs(stride)
        growth = max(1.0, repeats * min(1.0, step / cache.block_bytes))
        blocks *= growth
        if growth > 1:
            # Blocks a power of two apart compete for the same few sets.
            whole = round(min(step, 2.0**62))
            spacing = min(spacing, whole & -whole)
            conflicts = max(conflicts, blocks * spacing)
        spans.append((blocks, conflicts))
    return spans


def _crowding(
    streams: Sequence[Stream], spans: Sequence[Sequence[tuple[float, float]]], cache: Cache
) -> dict[float, list[float]]:
    """For each loop (known by its trips) and level: what one repeat touches, over what the cache holds."""
    sizes: dict[float, list[float]] = {}
    for stream, span in zip(streams, spans, strict=True):
        totals = sizes.setdefault(stream.access.loop_trips, [0.0] * len(span))
        whole = _footprint_blocks(stream.access, cache.block_bytes)
        # Neighbouring groups want the very same blocks, unless the address moves along a row.
        rivals = 1 if stream.access.item_strides[0] == 0 else cache.conflicting_sharers
        for depth, (blocks, conflicts) in enumerate(span):
            taken = min(blocks * cache.sharers, whole) * cache.block_bytes
            totals[depth] += max(taken, conflicts * rivals) / cache.size_bytes
    return sizes


def _footprint_blocks(access: Access, block_bytes: float) -> float:
    strides = [abs(stride) for stride in (*access.item_strides, access.loop_stride) if stride]
    irregular = None in (*access.item_strides, access.loop_stride)
    gap = access.width_bytes if irregular else min(strides, default=0)
    sparseness = max(1.0, min(gap, block_bytes) / max(1, access.width_bytes))
    return max(1.0, access.footprint_bytes * sparseness / block_bytes)


def _in_order(walk: Sequence[_Level], block_bytes: float) -> bool:
    moving = (stride for stride, repeats in walk if repeats > 1 and stride != 0)
    stride = next(moving, 0.0)
    return stride is not None and abs(stride) <= block_bytes


def _far_miss(walk: Sequence[_Level], overflow: float, footprint: float, cache: Cache) -> float:
    """The chance of a miss on a block that was last used by another group."""
    own = footprint * cache.block_bytes / cache.size_bytes
    if any(stride is None for stride, repeats in walk if repeats > 1):
        return max(0.0, 1 - 1 / own)
    # A small array that every group uses stays in, while large ones stream past it.
    return _cyclic_miss(min(overflow, 2 * own))


def _cyclic_miss(crowding: float) -> float:
    """Close to the miss rate of repeated sweeps under random replacement, with the corner rounded."""
    return 1 - 3 / (3 + math.pow(min(crowding, 1e6), 4))
