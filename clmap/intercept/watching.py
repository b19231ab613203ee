"""Tells the mapper when the host touches a buffer that it is following."""

from collections.abc import Callable

from clmap.core.config import HOME
from clmap.intercept import switch
from clmap.intercept.buffers import Root

listener: Callable[[Root, bool, bool], None] | None = None

simulated_bytes = 0
"""What a simulated board has had to copy home since the last launch."""


def host_access(root: Root, *, reads: bool, writes: bool) -> None:
    global simulated_bytes
    root.stays = 0
    if root.watched:
        root.watched = not writes
        if listener is not None:
            listener(root, reads, writes)
    if root.simulated is not None and (writes or HOME not in root.simulated):
        if reads and HOME not in root.simulated:
            simulated_bytes += root.size
        root.simulated = None if writes else root.simulated | {HOME}
        switch.unsettle()
