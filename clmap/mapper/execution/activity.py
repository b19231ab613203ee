"""What a process has launched, how long that has taken, and so whether any may still be in flight."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from clmap.core.config import Configuration
from clmap.core.statistics import lower_median
from clmap.mapper.log.tickets import Ticket
from clmap.policy.questions import Route

_MAX_ROUTES = 4096
"""A simulated run never asks, and must not fill the memory."""


@dataclass(slots=True)
class RouteActivity:
    launches: int = 0
    devices: set[str] = field(default_factory=set)
    """Those that it has run on."""
    last_s: float | None = None
    """Its latest timing."""
    time_s: float | None = None
    """The latest that includes no compiling."""
    host_samples_s: tuple[float, ...] = ()

    @property
    def host_s(self) -> float:
        """The lower median of three, since the host also does things only once."""
        return lower_median(self.host_samples_s) if self.host_samples_s else 0.0

    def launches_in(self, time_s: float) -> int:
        """How many of its launches take about that long; 0 until it has been timed."""
        return int(time_s / self.time_s) if self.time_s else 0


class Activity:
    def __init__(self) -> None:
        self.launches = 0
        self.config: Configuration | None = None
        """Of the latest launch."""
        self.unpriced: Counter[Ticket] | None = None
        """Launches that the whole run's energy has yet to count, if it is wanted."""
        self._routes: WeakKeyDictionary[Route, RouteActivity] = WeakKeyDictionary()
        self._busy_until_s = time.monotonic()
        self._in_flight: Counter[Route] = Counter()

    def __getitem__(self, route: Route) -> RouteActivity:
        return self._routes.get(route) or self._routes.setdefault(route, RouteActivity())

    def __iter__(self) -> Iterator[Route]:
        return iter(list(self._routes))

    def note(self, ticket: Ticket, launches: int) -> None:
        self.launches += launches
        self.config, own = ticket.config, self[ticket.route]
        own.launches += launches
        own.devices.add(ticket.config.device)
        if self.unpriced is not None:
            self.unpriced[ticket] += launches
        if len(self._in_flight) < _MAX_ROUTES:
            self._in_flight[ticket.route] += launches

    def note_host(self, route: Route, host_s: float) -> None:
        self[route].host_samples_s = (*self[route].host_samples_s[-2:], host_s)

    def note_time(self, route: Route, time_s: float, *, is_cold: bool) -> None:
        own = self[route]
        own.last_s, own.time_s = time_s, own.time_s if is_cold else time_s

    def busy_until_s(self, *, is_timing: bool) -> float:
        """A program may enqueue far ahead. A launch is taken to be as long as its route's last timed one."""
        now_s = time.monotonic()
        if self._in_flight or is_timing:
            self._busy_until_s = max(self._busy_until_s, now_s)
        for route in list(self._in_flight):
            if self[route].last_s is not None or not is_timing:
                self._busy_until_s += self._in_flight.pop(route) * (self[route].last_s or 0.0)
        return self._busy_until_s
