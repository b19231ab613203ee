"""Samples a set of meters in the background, and integrates their power between any two instants."""

import _thread
import math
import threading
import time
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from clmap.hardware.linux.meters.sensors import Meter
from clmap.hardware.power import interpolate

_MIN_INTERVAL_S, _MAX_INTERVAL_S = 0.005, 0.05
_MAX_SAMPLES = 16384
# A read or two may fail, as on a busy I2C bus. A longer silence is a hole in the record.
_BRIDGED_INTERVALS = 5
_LONG_SILENCE_S = 0.1


@dataclass(frozen=True, slots=True)
class MeanPower:
    watts: float
    """The mean over the part of the span that has readings."""
    coverage: float
    """That part, from 0 to 1."""
    has_changed: bool = True
    """False while the meters have only ever shown one value, which may be a rating and not a measurement."""


class MeterSampler:
    """Times are on the `time.perf_counter` clock."""

    def __init__(self, meters: Sequence[Meter]) -> None:
        self.meters = meters
        self.changed_s = -math.inf
        """When a reading last differed from the one before."""
        self.silent: Meter | None = None
        """The last meter that left a hole in the record."""
        self._lock = threading.Lock()
        self._stop = threading.Event()
        # Running totals at each sample: the energy, and the time for which it is known.
        self._times, self._joules, self._covered_s = array("d"), array("d"), array("d")
        self._last: list[float] = []
        self._failed_at = 0.0

    @property
    def has_changed(self) -> bool:
        return self.changed_s > -math.inf

    @property
    def _interval_s(self) -> float:
        # Not fixed: a command's period is known only once it has printed.
        return min(max(max(meter.period_s for meter in self.meters) / 4, _MIN_INTERVAL_S), _MAX_INTERVAL_S)

    def start(self) -> None:
        self.sample()
        # Not a `threading.Thread`: a program that joins all of `threading.enumerate()` would wait for ever.
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        """No meter is being read when this returns."""
        with self._lock:
            self._stop.set()

    def sample(self) -> None:
        with self._lock:
            if self._stop.is_set():
                return
            readings = [meter.read() for meter in self.meters]
            now = time.perf_counter()
            values = [value for value in readings if value is not None]
            if len(values) < len(readings):
                self._failed_at = now
                meter = self.meters[readings.index(None)]
                if self._times and now - self._times[-1] > _LONG_SILENCE_S and meter.knows_period:
                    self.silent = meter
            else:
                self._append(now, values)

    def between(self, start_s: float, end_s: float) -> MeanPower | None:
        """None if nothing is known of that span."""
        if not self._times or end_s > self._times[-1]:
            self.sample()
        with self._lock:
            if not self._times or end_s <= start_s:
                return None
            covered_s, joules = (
                interpolate(end_s, self._times, totals) - interpolate(start_s, self._times, totals)
                for totals in (self._covered_s, self._joules)
            )
        if covered_s <= 0 or joules <= 0:
            return None
        return MeanPower(joules / covered_s, min(covered_s / (end_s - start_s), 1.0), self.has_changed)

    def _run(self) -> None:
        while not self._stop.wait(self._interval_s):
            self.sample()

    def _append(self, now: float, values: list[float]) -> None:
        joules = covered_s = 0.0
        if self._times:
            joules, covered_s, elapsed_s = self._joules[-1], self._covered_s[-1], now - self._times[-1]
            parts = [
                meter.joules(before, after, elapsed_s)
                for meter, before, after in zip(self.meters, self._last, values, strict=True)
            ]
            silent = self._failed_at - self._times[-1] > _BRIDGED_INTERVALS * self._interval_s
            if None not in parts and not silent and (any(values) or any(self._last)):
                joules += sum(filter(None, parts))
                covered_s += elapsed_s
            if values != self._last:
                self.changed_s = now
        self._last = values
        for column, value in ((self._times, now), (self._joules, joules), (self._covered_s, covered_s)):
            column.append(value)
            if len(column) > _MAX_SAMPLES:
                # Thin the older half. Totals stay exact, so a launch of any length can still be priced.
                del column[1 : _MAX_SAMPLES // 2 : 2]
