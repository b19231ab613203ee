"""Takes a program off a device whose clock no cap can lower, once the lowest clocks have proved too much."""

import math

from clmap.core.topology import Topology

_TRIAL_S = 3.0
"""How long each place has to bring the board under the cap."""
_AWAY_S = 600.0
"""The cause may have passed by then. Finding out breaks the cap for a few seconds."""


class Retreat:
    """To the slowest cluster, with each further such device in turn, and in the end with the CPU."""

    def __init__(self, topology: Topology) -> None:
        unclocked = [device.id for device in topology.devices if device.kind != "cpu" and not device.mhz]
        cpus = [device.id for device in topology.devices if device.kind == "cpu"]
        devices = [*unclocked[1:], *cpus[:1]] if unclocked else []
        self._places = [None, *((topology.clusters[0].name, device) for device in devices)]
        self._at, self._moved_s = 0, -math.inf

    def place(self, at_s: float, *, is_overrun: bool) -> tuple[str, str] | None:
        """The cluster and the device that the program must keep to, if any."""
        if is_overrun and at_s > self._moved_s + _TRIAL_S:
            self._at, self._moved_s = min(self._at + 1, len(self._places) - 1), at_s
        elif at_s > self._moved_s + _AWAY_S:
            self._at = 0
        return self._places[self._at]
