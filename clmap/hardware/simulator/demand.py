"""What a launch asks of one processor. None of it depends on the clock."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from clmap.analysis.work.locality import GROUP_ITEMS, Layout, Locality, Stream
from clmap.analysis.work.totals import Work
from clmap.hardware.power import Numbers
from clmap.hardware.simulator.caches import Misses, count_misses

_LANE_BYTES = 4


@dataclass(frozen=True, slots=True)
class Geometry:
    """The constants of a processor that its demand depends on."""

    is_gpu: bool
    cores: int
    vector_lanes: float
    line_bytes: float
    l2_bytes: float
    conflict_bytes: float
    l1_bytes: float = 0
    page_bytes: float = 0
    tlb_entries: float = 0
    resident_items: float = 1

    @classmethod
    def of_cluster(cls, cores: int, own: Mapping[str, float], memory: Mapping[str, float]) -> "Geometry":
        # Pages land anywhere in memory, so only the offset within one decides a line's set.
        page = memory["page_bytes"]
        l1_bytes, l2_bytes = own["l1_kib"] * 1024, own["l2_kib"] * 1024
        lanes, line = own["vector_lanes"], memory["line_bytes"]
        return cls(False, cores, lanes, line, l2_bytes, page, l1_bytes, page, own["tlb_entries"])

    @classmethod
    def of_gpu(cls, own: Mapping[str, float], memory: Mapping[str, float]) -> "Geometry":
        cores, lanes, l2_bytes = int(own["cores"]), own["vector_lanes"], own["l2_kib"] * 1024
        line, resident = memory["line_bytes"], own["resident_items"]
        return cls(True, cores, lanes, line, l2_bytes, own["conflict_bytes"], resident_items=resident)


@dataclass(frozen=True, slots=True)
class Demand:
    """Totals for one launch, or arrays of them for many."""

    items: Numbers
    simple: Numbers
    """Integer and branch instructions."""
    floats: Numbers
    doubles: Numbers
    divisions: Numbers
    transcendentals: Numbers
    atomics: Numbers
    barriers: Numbers
    accesses: Numbers
    busiest_core_share: Numbers
    busiest_item_share: Numbers
    streamed_lines: Numbers
    scattered_lines: Numbers
    written_lines: Numbers
    l1_misses: Numbers = 0.0
    """Those that no prefetcher hides."""
    page_walks: Numbers = 0.0
    pixels: Numbers = 0.0
    """Reads and writes of images. Each is one of the `accesses` too."""
    waits: Numbers = 0.0
    """How many times the busiest GPU core has all of its work-items waiting for memory."""

    @property
    def lines(self) -> Numbers:
        return self.streamed_lines + self.scattered_lines + self.written_lines


def stack(demands: Sequence[Demand]) -> Demand:
    return Demand(
        *(np.array([getattr(one, field.name) for one in demands], float) for field in fields(Demand))
    )


def demand_of(work: Work, geometry: Geometry) -> Demand:
    locality = Locality(work)
    counted = _instructions(work, locality.streams, geometry)
    return (
        _on_gpu(counted, work, locality, geometry)
        if geometry.is_gpu
        else _on_cpu(counted, locality, geometry)
    )


def _instructions(work: Work, streams: Sequence[Stream], geometry: Geometry) -> Demand:
    def count(kind: str) -> float:
        return work.operations.get(kind, 0.0)

    lanes = min(max(1.0, work.vector_width), geometry.vector_lanes)
    register_bytes = geometry.vector_lanes * _LANE_BYTES
    accesses = sum(a.count * math.ceil(a.width_bytes / register_bytes) for a in work.accesses)
    active = max(1.0, work.active_items)
    return Demand(
        items=work.items,
        simple=count("integer") / lanes + count("branch"),
        floats=count("float") / lanes,
        doubles=count("double") / lanes,
        divisions=count("float_division") + count("integer_division"),
        transcendentals=count("transcendental"),
        atomics=count("atomic"),
        barriers=count("barrier"),
        accesses=accesses - _loads_kept_in_registers(streams),
        busiest_core_share=_busiest_core_share(work, geometry.cores),
        busiest_item_share=min(1.0, work.imbalance / active),
        streamed_lines=0.0,
        scattered_lines=0.0,
        written_lines=0.0,
        pixels=count("image"),
    )


def _loads_kept_in_registers(streams: Sequence[Stream]) -> float:
    """A driver's compiler does not reload a running sum, unless another store in the loop might change it."""
    written = [stream for stream in streams if stream.written and stream.access.loop_trips > 1]
    stores_in_loop = Counter(stream.access.loop_trips for stream in written for _ in range(stream.copies))
    return sum(
        access.count
        for access in (stream.access for stream in written)
        if access.kind == "load" and access.loop_stride == 0 and stores_in_loop[access.loop_trips] == 1
    )


def _group_items(work: Work) -> float:
    return max(1, work.group_items or min(GROUP_ITEMS, work.items))


def _busiest_core_share(work: Work, cores: int) -> float:
    """Whole groups go to cores as these fall free; uneven groups leave a tail at the end."""
    groups = max(1.0, work.active_items / _group_items(work))
    waves, rest = divmod(groups, cores)
    # A triangle of work makes the heaviest group twice the mean. Greater imbalance lies within groups.
    tail = (min(work.imbalance, 2.0) - 1) / 2
    busiest_item = work.imbalance / max(1.0, work.active_items)
    return min(1.0, max((waves + min(1.0, rest) + tail) / groups, busiest_item))


def _with_misses(demand: Demand, misses: Misses) -> Demand:
    return replace(
        demand, streamed_lines=misses.streamed, scattered_lines=misses.scattered, written_lines=misses.written
    )


def _on_cpu(demand: Demand, locality: Locality, geometry: Geometry) -> Demand:
    line, page = geometry.line_bytes, geometry.page_bytes
    l1, l2, tlb = (
        count_misses(locality.serial(layout), size_bytes)
        for size_bytes, layout in (
            (geometry.l1_bytes, Layout(line, geometry.conflict_bytes)),
            (geometry.l2_bytes, Layout(line, geometry.conflict_bytes, 1 / demand.busiest_core_share)),
            (geometry.tlb_entries * page, Layout(page, 0)),
        )
    )
    return replace(_with_misses(demand, l2), l1_misses=l1.scattered, page_walks=tlb.streamed + tlb.scattered)


def _on_gpu(demand: Demand, work: Work, locality: Locality, geometry: Geometry) -> Demand:
    active = max(1.0, work.active_items)
    per_core = max(1.0, min(geometry.resident_items, active * demand.busiest_core_share))
    in_flight = min(active, per_core * geometry.cores)
    groups = max(1.0, in_flight / _group_items(work))
    layout = Layout(geometry.line_bytes, geometry.conflict_bytes, groups, groups)
    misses = count_misses(locality.lockstep(layout, in_flight), geometry.l2_bytes, warm=False)
    turns = max((stream.access.count for stream in locality.streams), default=0.0) / per_core
    waits = min(turns, misses.streamed + misses.scattered) * demand.busiest_core_share
    return replace(_with_misses(demand, misses), waits=waits)
