"""Which chains of buffers lead to a discontinuity.

A *chain* stands for all the buffers that one argument of a kernel is given, and for the other arguments that
are given any of them. Chains only ever merge and gain ends, so each fact is passed on once, when it is found.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from clmap.analysis.inexact.launch import CAST_OF_BITS, SHOWING_BITS, Inexactness
from clmap.analysis.ir.graphs import closure
from clmap.analysis.summary import Inexact, InexactFlow


class KernelDiscontinuity(NamedTuple):
    """A discontinuity, and the name of the kernel that has it."""

    discontinuity: str
    kernel: str

    @property
    def shows_bits(self) -> bool:
        return self.discontinuity in SHOWING_BITS


@dataclass(slots=True)
class _Chain:
    end: KernelDiscontinuity | None = None
    readings: dict[str, str] = field(default_factory=dict)
    """What kernels take its buffers to hold, as `InexactFlow.floats`, and one kernel for each."""
    sources: set[int] = field(default_factory=set)
    """The chains whose floats flow into it."""


class ChainGraph:
    def __init__(self) -> None:
        self.changes = 0
        """Counts what can give a chain an end."""
        self._count = 0
        self._merged_into: dict[int, int] = {}
        self._chains: dict[int, _Chain] = {}

    def new(self) -> int:
        self._count += 1
        return self._count

    def find(self, number: int) -> int:
        """The number that a chain goes by now: the lowest of those that have merged."""
        lowest = number
        while lowest in self._merged_into:
            lowest = self._merged_into[lowest]
        if lowest != number:
            self._merged_into[number] = lowest
        return lowest

    def merge(self, first: int, second: int) -> bool:
        """Returns whether they were apart."""
        kept, lost = sorted((self.find(first), self.find(second)))
        if kept == lost:
            return False
        self._merged_into[lost] = kept
        self.changes += 1
        other = self._chains.pop(lost, _Chain())
        if other.end is not None:
            self.add_end(kept, other.end)
        self._add_sources(kept, other.sources)
        for floats, kernel in other.readings.items():
            self._add_reading(kept, floats, kernel)
        return True

    def end_of(self, number: int) -> KernelDiscontinuity | None:
        return self._chain(number).end

    def discontinuities(
        self, kernel: Inexactness, chains: Sequence[int]
    ) -> Iterator[tuple[Inexact, str | None]]:
        """Those that a kernel's operations can reach, each with the later kernel that has it, if any does."""
        yield from ((inexact, None) for inexact in kernel.discontinuities)
        for flow, chain in zip(kernel.flows, chains, strict=True):
            if flow.inexact and (end := self.end_of(chain)):
                for inexact in flow.inexact:
                    yield replace(inexact, discontinuity=end.discontinuity), end.kernel

    def upstream(self, numbers: Iterable[int]) -> set[int]:
        """These chains, and all whose floats can reach them."""
        return closure(map(self.find, numbers), lambda number: map(self.find, self._chain(number).sources))

    def add_kernel(self, name: str, flows: Sequence[InexactFlow], chains: Sequence[int]) -> None:
        """`chains` has that of each argument, or 0 for one that is no buffer."""
        for flow, chain in zip(flows, chains, strict=True):
            if chain and flow.matters:
                self._add_reading(chain, flow.floats, name)
                self._add_sources(chain, filter(None, (chains[source] for source in flow.sources)))
            if chain and flow.discontinuity:
                self.add_end(chain, KernelDiscontinuity(flow.discontinuity, name))

    def add_end(self, number: int, end: KernelDiscontinuity) -> None:
        """A chain keeps its first end, unless a later one asks for more."""
        pending = [number]
        while pending:
            chain = self._chain(pending.pop())
            if chain.end is None or end.shows_bits > chain.end.shows_bits:
                chain.end = end
                pending += chain.sources
                self.changes += 1

    def _add_sources(self, number: int, sources: Iterable[int]) -> None:
        chain = self._chain(number)
        for source in sources:
            chain.sources.add(source)
            if chain.end is not None:
                self.add_end(source, chain.end)

    def _add_reading(self, number: int, floats: str, kernel: str) -> None:
        readings = self._chain(number).readings
        readings.setdefault(floats, kernel)
        if len(readings) > 1:
            self.add_end(number, KernelDiscontinuity(CAST_OF_BITS, readings.get("", kernel)))

    def _chain(self, number: int) -> _Chain:
        return self._chains.setdefault(self.find(number), _Chain())
