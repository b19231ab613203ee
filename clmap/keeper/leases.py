"""The keeper's record of one client, and how the requests of all become one setting for each clock."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from clmap.core.process_stat import parse_stat
from clmap.hardware.linux.leasing.wire import Peer
from clmap.hardware.protocol import Caps, Ceiling
from clmap.keeper.clocks import Clock, ClockSetting
from clmap.keeper.requests import Costs, ShowProgram, Terms

_NO_TERMS = Terms(0, 0, {}, (), False, Caps())


class Watched:
    """A process, through a descriptor that no later process with the same id can take over."""

    def __init__(self, pid: int, user: int) -> None:
        """Unless `user` is root, another user's process counts as one that has ended."""
        self.pid, self.is_running, self.has_ended = pid, False, False
        self._stat: int | None = None
        with suppress(OSError):
            self._stat = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
            # Not the file's owner, which is root for a process that may not dump core.
            with open(f"/proc/{pid}/status", "rb") as stream:
                users = next((line for line in stream if line.startswith(b"Uid:")), b"").split()[1:]
            if user != 0 and user not in map(int, users):
                self.close()
        self.look()

    def look(self) -> None:
        text = b""
        with suppress(OSError):
            if self._stat is not None:
                text = os.pread(self._stat, 1024, 0)
        stat = parse_stat(text)
        self.has_ended, self.is_running = stat is None, stat is not None and not stat.is_stopped

    def close(self) -> None:
        if self._stat is not None:
            os.close(self._stat)
            self._stat = None


@dataclass(eq=False)
class Client:
    peer: Peer
    terms: Terms = _NO_TERMS
    watched: dict[int, Watched] = field(default_factory=dict)
    """By the pid that the client knows each by."""
    running: Sequence[int] = ()
    """The pids of those that are neither stopped nor over. With none, the lease does not count."""
    programs: dict[int, ShowProgram] = field(default_factory=dict)
    costs: dict[int, tuple[Costs, float]] = field(default_factory=dict)
    """Each with the time at which it lapses, unless it is sent again."""
    warnings: list[str] = field(default_factory=list)
    ceilings: Mapping[str, Ceiling] = field(default_factory=dict)
    """Of its own caps."""
    overrun: str | None = None
    """A cap that binds it, and that the lowest clocks do not keep to."""

    @property
    def has_lease(self) -> bool:
        return self.terms is not _NO_TERMS

    @property
    def asks_for_anything(self) -> bool:
        return bool(self.terms.clocks or self.terms.sensors or any(self.terms.caps))

    def look(self) -> None:
        for process in self.watched.values():
            process.look()
        self.running = [process.pid for process in self.watched.values() if process.is_running]

    def agree(self, terms: Terms) -> None:
        self.terms = terms
        self.watch(terms.programs or (terms.pid,), is_foreign=terms.pid != self.peer.pid)

    def forget(self, pid: int) -> None:
        self.programs.pop(pid, None)
        self.costs.pop(pid, None)

    def watch(self, pids: Sequence[int], *, is_foreign: bool = False) -> None:
        """For a client in another namespace of pids, its own process stands for each.

        One that /proc hides altogether is taken to run for as long as the keeper does.
        """
        for pid in self.watched.keys() - pids:
            self.watched.pop(pid).close()
            self.forget(pid)
        for pid in pids:
            if pid in self.watched:
                continue
            if os.path.exists(f"/proc/{self.peer.pid}/stat"):
                self.watched[pid] = Watched(self.peer.pid if is_foreign else pid, self.peer.user)
            else:
                self.watched[pid] = Watched(os.getpid(), 0)
                self.watched[pid].pid = self.peer.pid
        self.look()


class ResolvedClock(NamedTuple):
    setting: ClockSetting
    holders: Sequence[Client]
    """All that ask for the clock, with the one that has its way first."""
    capped_by: str | None


def lowest(ceilings: Iterable[Ceiling | None]) -> Ceiling | None:
    return min(filter(None, ceilings), default=None)


def decide(clock: Clock, clients: Sequence[Client], machines: Ceiling | None) -> ResolvedClock | None:
    """The highest request wins, each under its own client's cap. The machine's cap beats them all.

    A client that leaves a clock to its governor asks only that it stay under its own ceiling.
    """
    name = clock.name
    requests = [(x.terms.clocks[name], x.ceilings.get(name), x) for x in clients if name in x.terms.clocks]
    if not requests:
        ceiling = lowest([machines, *(x.ceilings.get(name) for x in clients if x.ceilings)])
        return (
            ResolvedClock(ClockSetting(None, ceiling.mhz), (), ceiling.by)
            if ceiling and clock.computes
            else None
        )
    requests.sort(key=lambda x: min(x[0], x[1].mhz) if x[1] else x[0], reverse=True)
    (mhz, own, _), holders = requests[0], [client for _, _, client in requests]
    if (ceiling := lowest([machines, own])) is None:
        return ResolvedClock(ClockSetting(mhz), holders, None)
    return ResolvedClock(
        ClockSetting(min(mhz, ceiling.mhz), ceiling.mhz), holders, ceiling.by if ceiling.mhz < mhz else None
    )
