"""Coherence: which sites hold the current contents of each root buffer, and the copies that keep it so.

A root is valid on at least one site. Commands of the program touch it only while it is valid at home,
and every copy is made, and ends, under the lock.
"""

import time
from typing import Any

import numpy as np

from clmap.core.config import HOME
from clmap.intercept import contexts, native, switch, tally
from clmap.intercept.contexts import Home, Site
from clmap.intercept.native import cl

_ONLY_HOME = frozenset([HOME])
_MAX_SUB_BUFFERS = 64
_FLAGS_THAT_PIN = {
    "USE_HOST_PTR": "a buffer uses the host's memory (USE_HOST_PTR)",
    "HOST_NO_ACCESS": "a buffer is closed to the host",
    "HOST_READ_ONLY": "a buffer is closed to the host's writes",
    "HOST_WRITE_ONLY": "a buffer is closed to the host's reads",
}

shadowed: set["Root"] = set()
"""The roots that have copies away from home."""


class Shadow:
    """A root's copy on another site."""

    __slots__ = ("mem", "parts", "site")

    def __init__(self, site: Site, size: int) -> None:
        self.site = site
        self.parts: dict[tuple[int, int], Any] = {}
        self.mem = cl.Buffer(site.context, cl.mem_flags.READ_WRITE, size)

    def __del__(self) -> None:
        # NVIDIA's driver crashes if a buffer is released before its sub-buffers.
        self.parts.clear()


class Root:
    """A buffer that is part of no other."""

    __slots__ = (
        "handle",
        "home",
        "mem",
        "owners",
        "pinned",
        "shadows",
        "simulated",
        "size",
        "stays",
        "users",
        "valid",
        "watched",
    )

    def __init__(self, handle: int, size: int) -> None:
        self.handle = handle
        self.size = size
        self.owners: set[int] = set()
        self.valid = _ONLY_HOME
        self.shadows: dict[str, Shadow] = {}
        self.pinned: str | None = None
        """Why it stays home for good."""
        self.users: set[int] = set()
        """Maps and host commands in progress, which keep it home for now."""
        self.watched = False
        """Whether the mapper wants to hear of its next use."""
        self.stays = 0
        """How many launches of batches in a row have found it where they ran."""
        self.simulated: frozenset[str] | None = None
        """Where a simulated board would hold it, if not only at home."""
        self.home: Home | None = None
        self.mem: Any = None

    @property
    def alive(self) -> bool:
        return bool(self.owners)

    @property
    def places(self) -> frozenset[str]:
        return self.simulated or self.valid

    def is_ready(self, place: str, writes: bool) -> bool:
        """Whether a launch at `place` needs nothing done to this root."""
        if self.watched or (self.simulated is not None and HOME not in self.valid):
            return False
        places = self.simulated or self.valid
        return place in places and not (writes and (len(places) > 1 or len(self.valid) > 1))

    def inspect(self) -> Home:
        """Take a reference of our own, and read what only a move needs. The buffer must be alive."""
        if self.home is None:
            self.mem = native.mem_from_handle(self.handle)
            flags = native.mem_info(self.mem, cl.mem_info.FLAGS)
            for name, reason in _FLAGS_THAT_PIN.items():
                if flags & getattr(cl.mem_flags, name, 0):
                    self.pinned = self.pinned or reason
            # Intel's driver fails this query on a buffer over SVM memory, which the flags have pinned.
            if not self.pinned and native.mem_info(self.mem, cl.mem_info.ASSOCIATED_MEMOBJECT) is not None:
                self.pinned = "a sub-buffer was made before clmap was imported"
            self.home = contexts.home_of(native.mem_info(self.mem, cl.mem_info.CONTEXT))
        return self.home

    def set_valid(self, sites: frozenset[str]) -> None:
        if sites != self.valid:
            self.valid = sites
            switch.unsettle()

    def access_at_home(self, writes: bool) -> None:
        """Make ready for a command of the program's."""
        if HOME not in self.valid:
            self._fetch()
        if writes:
            self.set_valid(_ONLY_HOME)

    def bring_to(self, site: Site) -> None:
        """Make the copy on `site` current. The caller has drained the home context."""
        if site.name in self.valid:
            return
        if site.name == HOME:
            self._fetch()
            return
        if site.name not in self.shadows:
            self.shadows[site.name] = Shadow(site, self.size)
            site.resident_bytes += self.size
            shadowed.add(self)
        if HOME not in self.valid:
            self._fetch()
        self._copy(self.shadows[site.name], to_home=False)
        self.set_valid(self.valid | {site.name})

    def pin(self, reason: str) -> None:
        """Bring it home and keep it there: something that we cannot see may now read or write it."""
        self.access_at_home(writes=True)
        self.pinned = self.pinned or reason
        self.drop_shadows()

    def drop_shadows(self) -> None:
        shadows, self.shadows = self.shadows, {}
        shadowed.discard(self)
        if shadows:
            self.set_valid(_ONLY_HOME)
            switch.unsettle()
        for shadow in shadows.values():
            shadow.site.resident_bytes -= self.size

    def _fetch(self) -> None:
        self._copy(self.shadows[next(iter(self.valid))], to_home=True)
        self.set_valid(self.valid | _ONLY_HOME)

    def _copy(self, shadow: Shadow, to_home: bool) -> None:
        """One memcpy, between the home buffer and a mapping of the shadow."""
        started_s = time.perf_counter()
        flags = cl.map_flags.READ if to_home else cl.map_flags.WRITE
        queue = shadow.site.queue()
        mapped, _ = native.map_buffer(queue, shadow.mem, flags, 0, (self.size,), np.uint8)
        try:
            transfer = native.write_buffer if to_home else native.read_buffer
            transfer(self.inspect().queue(), self.mem, mapped).wait()
        finally:
            native.unmap(mapped.base, queue).wait()
        tally.copied(self.size, time.perf_counter() - started_s)


class Region:
    """A buffer or sub-buffer as the program knows it. It keeps neither alive."""

    __slots__ = ("alive", "offset", "root", "size")

    def __init__(self, root: Root, offset: int, size: int) -> None:
        self.root = root
        self.offset = offset
        self.size = size
        self.alive = True

    def mem_on(self, site: Site) -> Any:
        """The memory object that stands for it on a site where its root has a copy."""
        root = self.root
        if site.name == HOME:
            return self.part_of(root.mem, {})
        shadow = root.shadows[site.name]
        return self.part_of(shadow.mem, shadow.parts)

    def part_of(self, whole: Any, parts: dict[tuple[int, int], Any]) -> Any:
        if self.size == self.root.size:
            return whole
        span = self.offset, self.size
        if span not in parts:
            if len(parts) >= _MAX_SUB_BUFFERS:
                del parts[next(iter(parts))]
                # It may still be set on a kernel whose move would be repeated.
                switch.unsettle()
            parts[span] = native.sub_region(whole, *span)
        return parts[span]


class Owner:
    """Kept by a wrapper of a buffer. With the last owner of a root go its shadows."""

    __slots__ = ("_region",)

    def __init__(self, region: Region) -> None:
        self._region = region
        region.root.owners.add(id(self))

    def release(self) -> None:
        # The collector may call this in any thread, so it takes no lock and never waits.
        region = self._region
        root = region.root
        region.alive = False
        root.owners.discard(id(self))
        if not root.owners:
            if root.shadows:
                root.drop_shadows()
            root.mem = root.home = None

    def __del__(self) -> None:
        self.release()


class Use:
    """Keeps a root at home until it is ended or dropped."""

    __slots__ = ("_root",)

    def __init__(self, root: Root) -> None:
        self._root = root
        root.users.add(id(self))

    def end(self) -> None:
        self._root.users.discard(id(self))

    def __del__(self) -> None:
        self.end()


_abandoned: list[Shadow] = []


def abandon_shadows() -> None:
    """In a forked child, where even releasing another driver's buffer could hang."""
    for root in list(shadowed):
        _abandoned.extend(root.shadows.values())
        root.drop_shadows()
