"""What a mapper tells the keeper, so that it can share the machine out."""

from typing import NamedTuple

OWN_DEVICES = ""
"""In the place of a device: the program divides its kernels among the devices as it sees fit."""
MAX_OFFERS, MAX_LOADS = 16, 4
"""Of one program, and of one offer."""


class DeviceLoad(NamedTuple):
    """What a round needs of a device that is not the CPU."""

    device: str
    time_s: float
    launch_s: float
    """Of one launch, whose end others must wait for."""


class Offer(NamedTuple):
    """What one round of a program costs in one place, at the best clocks, with the machine to itself."""

    cluster: str
    device: str
    time_s: float
    cluster_s: float
    """The part in which it needs the whole cluster: its CPU kernels, and the host's time over the cores."""
    loads: tuple[DeviceLoad, ...]
    """Kernels that may not move stay home, so these can be on other devices too."""
    energy_j: float | None

    @property
    def rest_s(self) -> float:
        """The host's time that is left."""
        return self.time_s - self.cluster_s - sum(load.time_s for load in self.loads)
