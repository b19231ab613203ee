"""How often a launch misses a cache or a TLB of a given size."""

from collections.abc import Iterable
from dataclasses import dataclass

from clmap.analysis.work.locality import Return, Reuse


@dataclass(frozen=True, slots=True)
class Misses:
    streamed: float = 0
    """Blocks fetched in address order, which a prefetcher foresees."""
    scattered: float = 0
    written: float = 0

    @property
    def total(self) -> float:
        return self.streamed + self.scattered + self.written


def count_misses(reuses: Iterable[Reuse], size_bytes: float, *, warm: bool = True) -> Misses:
    """`warm`: data that fit are still there from before the launch."""
    streamed = scattered = written = 0.0
    for reuse in reuses:
        crowding = reuse.distance_bytes / size_bytes
        if reuse.how is Return.RANDOM:
            chance = max(0.0, 1 - 1 / crowding)
        else:
            chance = _cyclic_miss(crowding) if warm or reuse.how is Return.SWEEP else 1.0
        streamed += chance * reuse.streamed
        scattered += chance * reuse.scattered
        written += chance * reuse.written
    return Misses(streamed, scattered, written)


def _cyclic_miss(crowding: float) -> float:
    """Close to the miss rate of repeated sweeps under random replacement, with the corner rounded."""
    return 1 - 3 / (3 + min(crowding, 1e6) ** 4)
