"""When each device and clock was in use, at a resolution that coarsens as the log grows."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from clmap.core.config import Configuration
from clmap.core.errors import InputError
from clmap.report.launches import LoggedLaunch
from clmap.report.tally import Counts

_MAX_LANES = 12
_MAX_SLOTS = 1024
_MAX_SPANS = 40_000


@dataclass(slots=True)
class SlotLaunches:
    """Launches that start in the same slot of time."""

    start_s: float
    end_s: float
    busy_s: float
    launches: int

    def absorb(self, other: "SlotLaunches") -> None:
        self.start_s = min(self.start_s, other.start_s)
        self.end_s = max(self.end_s, other.end_s)
        self.busy_s += other.busy_s
        self.launches += other.launches


class Track:
    """Spans by (slot, lane, tag), such as a device and a kernel."""

    def __init__(self) -> None:
        self.spans: dict[tuple[int, str, str], SlotLaunches] = {}
        self.slot_s = 1e-9
        self._lanes, self._tags = Counts(_MAX_LANES), Counts(200)

    def add(self, lane: str, tag: str, start_s: float, time_s: float) -> None:
        while abs(start_s) > self.slot_s * _MAX_SLOTS or len(self.spans) > _MAX_SPANS:
            self._coarsen()
        key = int(start_s // self.slot_s), self._lanes.add(lane), self._tags.add(tag)
        self._put(key, SlotLaunches(start_s, start_s + time_s, time_s, 1))

    def _put(self, key: tuple[int, str, str], span: SlotLaunches) -> None:
        if (known := self.spans.setdefault(key, span)) is not span:
            known.absorb(span)

    def _coarsen(self) -> None:
        spans, self.spans = self.spans, {}
        self.slot_s *= 2
        for (slot, lane, tag), span in spans.items():
            self._put((slot // 2, lane, tag), span)


class Timeline:
    def __init__(self) -> None:
        self.devices = Track()
        """Lanes are devices, and tags are kernels."""
        self.clocks = Track()
        """Lanes are clusters, and tags are MHz, or empty where the clock was not controlled."""
        self.device_clocks: dict[str, Track] = {}
        """The same for each device that has had its own clock set, which is its track's one lane."""
        self.starts_are_logged = True

    def add(self, launch: LoggedLaunch) -> None:
        time_s = launch.duration_s or 0.0
        self.devices.add(launch.device, launch.kernel, launch.start_s, time_s)
        if config := parse_config(launch.config):
            self.clocks.add(config.cluster, str(config.mhz or ""), launch.start_s, time_s)
            track = self.device_clocks.get(config.device)
            if track is None and config.device_mhz and len(self.device_clocks) < _MAX_LANES:
                track = self.device_clocks[config.device] = Track()
            if track is not None:
                track.add(config.device, str(config.device_mhz or ""), launch.start_s, time_s)
        self.starts_are_logged &= launch.start_is_logged

    @property
    def extent_s(self) -> tuple[float, float]:
        spans = self.devices.spans.values()
        return min([0.0, *(span.start_s for span in spans)]), max((span.end_s for span in spans), default=0.0)


class Timelines:
    """Simulated and real time are not the same clock, so each has its own timeline."""

    def __init__(self) -> None:
        self.by_simulated: defaultdict[bool, Timeline] = defaultdict(Timeline)

    def add(self, launch: LoggedLaunch) -> None:
        self.by_simulated[launch.simulated].add(launch)


@lru_cache(maxsize=1024)
def parse_config(text: str) -> Configuration | None:
    try:
        return Configuration.parse(text)
    except InputError:
        return None
