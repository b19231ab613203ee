"""The program's repeating sequence: how often each kernel runs, what follows what, and where data flows."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.questions import Touch

_WINDOW, _MAX_WINDOW = 48, 2048
"""Launches whose buffers are traced at a time. A program of many kernels gets more."""
_MAX_BUFFERS = 8192
_SETTLED = 3
"""A newer route with more launches than this is no passing exception."""
_HALF_LIFE_S = 20.0
"""So a long run is planned for what it has been doing lately."""

Party = KernelEstimate | None
"""None for the host."""


class Link(NamedTuple):
    before: Party
    after: Party
    size_bytes: int | None
    """Of a buffer that one writes and the other reads. None where one kernel merely follows another."""


class RepeatingSequence:
    def __init__(self) -> None:
        self.launches: Counter[KernelEstimate] = Counter()
        """In this run."""
        self.first_bytes: dict[KernelEstimate, list[int]] = {}
        """The buffers that each kernel's first launch was the first to read. Moving it copies them once."""
        self.traced: Counter[KernelEstimate] = Counter()
        self.has_ended = False
        self._forgotten: dict[KernelEstimate, float] = {}
        self._halved_s = 0.0
        self._links: Counter[Link] = Counter()
        self._writers: dict[int, tuple[Party, set[Party]]] = {}
        """By buffer: who wrote it last, and who has read that."""
        self._users: dict[int, Party] = {}
        """By buffer: who used it last."""
        self._newest: dict[str, tuple[KernelEstimate, int]] = {}
        """By a kernel's name: its newest route, and the launches in all when that came."""
        self._last_at: dict[KernelEstimate, int] = {}
        self._last: KernelEstimate | None = None
        self._window = _WINDOW
        self._total = self._next_window = 0

    @property
    def wants_uses(self) -> bool:
        return self._window > 0

    def launched(self, kernel: KernelEstimate, launches: int) -> None:
        is_new = kernel not in self.launches
        self.launches[kernel] += launches
        self._total += launches
        if is_new:
            self._newest[kernel.route.name] = kernel, self._total
        self._last_at[kernel] = self._total
        if is_new or (self._total > self._next_window and not self.wants_uses):
            self._window = min(max(_WINDOW, 2 * len(self.launches)), _MAX_WINDOW)

    def used(self, party: Party, touches: Sequence[Touch]) -> None:
        if not self.wants_uses:
            return
        if len(self._writers) > _MAX_BUFFERS:
            self._writers.clear()
            self._users.clear()
        is_first = party is not None and party not in self.traced
        for buffer, size_bytes, reads, writes, follows in touches:
            user = self._users[buffer] = party if follows is None else self._users.get(follows)
            writer, readers = self._writers.setdefault(buffer, (None, set()))
            if reads and writer is not user and user not in readers:
                if party is not None and is_first and writer is None:
                    self.first_bytes.setdefault(party, []).extend([] if readers else [size_bytes])
                else:
                    self._links[Link(writer, user, size_bytes)] += 1
            readers.add(user)
            if writes:
                self._writers[buffer] = user, set()
        if party is not None:
            if self._last not in (None, party):
                self._links[Link(self._last, party, None)] += 1
            self._last = party
            self.traced[party] += 1
            self._window -= 1
            if not self._window:
                self._last, self._next_window = None, 8 * self._total

    def age(self, at_s: float) -> None:
        if at_s > self._halved_s + _HALF_LIFE_S:
            self._halved_s = at_s
            self._forgotten = {
                kernel: (launches + self._forgotten.get(kernel, 0.0)) / 2
                for kernel, launches in self.launches.items()
            }

    def in_a_run(self, kernel: KernelEstimate) -> float:
        """How often the kernel is expected to run: as in the last run, or as this one suggests."""
        if self._forgotten:
            return max(self.launches[kernel] - self._forgotten.get(kernel, 0.0), 1e-6)
        launches = self.launches[kernel]
        if self.has_ended or self.is_left_behind(kernel):
            return max(launches, 1)
        # One that is being repeated for the first time is half-way, for all that is known.
        return max(launches * (1 + (launches > 2 and not kernel.last_launches)), kernel.last_launches, 1)

    def is_left_behind(self, kernel: KernelEstimate) -> bool:
        """Whether its launches have gone on to other sizes or scalars, as in a loop whose range shrinks."""
        newest, since = self._newest.get(kernel.route.name, (kernel, 0))
        return self._last_at.get(kernel, since) < since and self.launches[newest] > _SETTLED

    def links(self, among: Collection[KernelEstimate]) -> list[tuple[Link, float]]:
        """Each with how often it occurs for one launch of its later kernel, or else of its only one."""
        return [
            (link, count / max(self.traced[owner], 1))
            for link, count in self._links.items()
            if (owner := link.after or link.before) and all(not party or party in among for party in link[:2])
        ]

    def chain(self, kernel: KernelEstimate, among: Collection[KernelEstimate]) -> set[KernelEstimate]:
        """The kernel, and those that pass data to or from it, however indirectly."""
        neighbours: dict[Party, set[KernelEstimate]] = {}
        for (before, after, size_bytes), _ in self.links(among):
            if before and after and size_bytes is not None:
                neighbours.setdefault(before, set()).add(after)
                neighbours.setdefault(after, set()).add(before)
        chain, new = set[KernelEstimate](), {kernel}
        while new:
            chain |= new
            new = {other for one in new for other in neighbours.get(one, ())} - chain
        return chain
