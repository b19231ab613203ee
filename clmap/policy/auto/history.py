"""Measured times by route and configuration, kept for this machine and its drivers across runs."""

import fcntl
import json
import math
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

from clmap.core.config import Configuration
from clmap.core.errors import InputError, warn_once
from clmap.core.files import atomic_write, check_format

FORMAT = "clmap-history"
VERSION = 2
"""Version 1 lacks `verified`, `frames`, and each route's `verdict` and `runs`."""

_SAMPLES_KEPT = 7
_DRIFT_SAMPLES = 3
_DRIFT_FACTOR = 1.6
_MAX_RECORDS = 2000
_MAX_FRAMES = 100
_MAX_BYTES = 16 << 20
_LOCK_PATIENCE_S = 2.0


@dataclass(slots=True)
class Timings:
    """Seconds per work-item in one configuration."""

    warm: list[float] = field(default_factory=list)
    cold: list[float] = field(default_factory=list)
    """From first launches, which may include compilation, and from probes."""
    outdated: bool = False

    @property
    def typical(self) -> float:
        """The lower median, which a spike does not move."""
        return median_low(self.warm) if self.warm else min(self.cold)


@dataclass(slots=True)
class Record:
    timings: dict[Configuration, Timings] = field(default_factory=dict)
    launches: int = 0
    """In the last run."""
    device: str | None = None
    """Where the last run left it; None for a route that no earlier run has seen."""
    credit_s: float = 0.0
    """Time run in earlier runs, less what exploring has been charged against it."""
    verdict: bool | None = None
    """Whether the whole program gained when it was moved; None if that has not been measured."""
    runs: int = 0
    """How many earlier runs have seen it."""
    changed: set[Configuration] = field(default_factory=set)

    def add(self, config: Configuration, per_item_s: float, cold: bool) -> None:
        timings = self.timings.setdefault(config, Timings())
        self.changed.add(config)
        if cold:
            timings.cold = [*timings.cold, per_item_s][-_DRIFT_SAMPLES:]
            return
        if timings.outdated:
            timings.warm, timings.outdated = [], False
        timings.warm = [*timings.warm, per_item_s][-_SAMPLES_KEPT:]
        earlier, latest = timings.warm[:-_DRIFT_SAMPLES], timings.warm[-_DRIFT_SAMPLES:]
        if len(earlier) >= 2 and _drifted(median_low(earlier), latest):
            timings.warm = latest
            if min(latest) > min(earlier):
                # The cause may be the data, which would have changed the other configurations' times too.
                for other in self.timings.values():
                    other.outdated = other is not timings
                self.changed.update(self.timings)


def _drifted(before: float, latest: list[float]) -> bool:
    return min(latest) > before * _DRIFT_FACTOR or max(latest) < before / _DRIFT_FACTOR


class _HistoryFile(NamedTuple):
    routes: dict[str, Any]
    verified: dict[str, bool]
    frames: dict[str, Any]


class History:
    """A file that is missing, damaged or out of reach costs only what it would have taught."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._records: dict[str, Record] = {}
        self._verified: dict[str, bool] = {}
        self._frames: dict[str, Any] = {}

    @cached_property
    def _stored(self) -> _HistoryFile:
        return self._read() or _HistoryFile({}, {}, {})

    def verified(self, key: str) -> bool | None:
        """Whether a kernel gave home's results on another device; None if it has not been tried."""
        return self._verified.get(key, self._stored.verified.get(key))

    def note_verified(self, key: str, is_same: bool) -> None:
        self._verified[key] = is_same

    def frames(self, key: str) -> Any:
        """What `note_frames` was last given for such frames, as JSON has kept it, or None."""
        return self._stored.frames.get(key)

    def note_frames(self, key: str, learned: Any) -> None:
        self._frames[key] = learned

    def record(self, key: str) -> Record:
        if key not in self._records:
            if len(self._records) >= 4 * _MAX_RECORDS:
                del self._records[next(iter(self._records))]
            self._records[key] = _parse(self._stored.routes.get(key))
        return self._records[key]

    def save(self, records: dict[str, Record]) -> None:
        """Merge `records` into the file, which other processes may have written since it was read."""
        if not (records or self._verified or self._frames):
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.with_suffix(".lock").open("a") as lock:
                _acquire(lock.fileno())
                stored = self._read()
                if stored is None:
                    return
                for key, record in records.items():
                    stored.routes[key] = _merged(_parse(stored.routes.pop(key, None)), record)
                # A difference that was seen once stands: other inputs may merely not show it.
                compared = {
                    key: same and stored.verified.get(key, True) for key, same in self._verified.items()
                }
                routes, verified = (
                    dict(list(entries.items())[-_MAX_RECORDS:])
                    for entries in (stored.routes, stored.verified | compared)
                )
                data = {"format": FORMAT, "version": VERSION, "routes": routes, "verified": verified}
                data["frames"] = dict(list((stored.frames | self._frames).items())[-_MAX_FRAMES:])
                with atomic_write(self._path, durable=False) as stream:
                    stream.write(json.dumps(data).encode())
        except OSError as error:
            warn_once(f"{self._path}: {error.strerror}. What this run learned is not kept.")

    def _read(self) -> _HistoryFile | None:
        """None for a file of a later release, which must be left as it is."""
        data: Any = None
        try:
            with self._path.open("rb") as stream:
                data = json.loads(stream.read(_MAX_BYTES))
            check_format(self._path, data, FORMAT, VERSION)
            verified = {
                key: same for key, same in dict(data.get("verified", {})).items() if type(same) is bool
            }
            return _HistoryFile(dict(data["routes"]), verified, dict(data.get("frames", {})))
        except (FileNotFoundError, NotADirectoryError):
            return _HistoryFile({}, {}, {})
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            version = data.get("version") if isinstance(data, dict) else None
            if isinstance(error, InputError) and isinstance(version, int) and version > VERSION:
                warn_once(str(error))
                return None
            warn_once(f"{self._path} is damaged, so the history starts afresh.")
            return _HistoryFile({}, {}, {})


def _acquire(descriptor: int) -> None:
    deadline = time.monotonic() + _LOCK_PATIENCE_S
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _merged(stored: Record, ours: Record) -> dict[str, Any]:
    timings = {**stored.timings, **{config: ours.timings[config] for config in ours.changed}}
    return {
        "timings": {
            str(config): {"warm": found.warm, "cold": found.cold, "outdated": found.outdated}
            for config, found in timings.items()
        },
        "launches": ours.launches,
        "device": ours.device,
        "credit_s": ours.credit_s,
        "verdict": ours.verdict,
        "runs": ours.runs,
    }


def _parse(data: Any) -> Record:
    try:
        timings = {
            Configuration.parse(config): Timings(
                _times(found["warm"]), _times(found["cold"]), bool(found["outdated"])
            )
            for config, found in data["timings"].items()
        }
        usable = {config: found for config, found in timings.items() if found.warm or found.cold}
        verdict = None if data.get("verdict") is None else bool(data["verdict"])
        launches = max(0, int(data["launches"]))
        runs = int(data.get("runs", 1))
        return Record(usable, launches, str(data["device"]), float(data["credit_s"]), verdict, runs)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return Record()


def _times(values: Any) -> list[float]:
    return [time_s for time_s in map(float, values) if 0 < time_s < math.inf]
