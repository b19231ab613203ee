"""What the mapper needs of a platform, real or simulated."""

from dataclasses import dataclass
from typing import Protocol

from clmap.core.topology import Topology


@dataclass(frozen=True, slots=True)
class HostState:
    """Where a thread runs, and at what clock. None means that clmap has not set it."""

    cluster: str | None = None
    mhz: int | None = None


class Platform(Protocol):
    @property
    def topology(self) -> Topology:
        """Only the clusters that this process may use."""

    @property
    def simulated(self) -> bool: ...

    def in_force(self) -> HostState:
        """The calling thread's state. Makes no system call."""

    def apply(self, cluster: str, mhz: int | None) -> HostState:
        """Move the calling thread to `cluster` at `mhz`, and return what is really in force.

        The caller has already waited for launches in flight. Writes only on a change of request,
        and never raises for lack of permission. With `mhz` None, the machine's governor sets the clock.
        """

    def switch_s(self, cluster: str, mhz: int | None) -> float:
        """What `apply` would cost now. Exactly 0 where it would change nothing."""

    def release(self) -> None:
        """Undo pinning and clocks. `apply` may follow."""
