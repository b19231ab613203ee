"""Picks the best set of meters, switches it on where it needs that, and keeps a sampler running."""

import time
from contextlib import suppress
from functools import cached_property

from clmap.core.errors import ClmapError, warn_once
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.cpufreq import wait_until
from clmap.hardware.linux.custody import Custody, is_abandoned
from clmap.hardware.linux.meters import XU3_RAILS, Meter, VendorIna231, find_meters, problems
from clmap.hardware.linux.sampler import Reading, Sampler

_SCOPE = "sensors"
_RETRY_S = 1.0


def missing_rails(meters: list[Meter]) -> list[str]:
    """Of an XU3's four rails, those that have no sensor, where some do."""
    names = {meter.name for meter in meters}
    return [rail for rail in XU3_RAILS.values() if rail not in names] if names & {*XU3_RAILS.values()} else []


class Metering:
    def __init__(self, custody: Custody, *, dry_run: bool) -> None:
        self._custody = custody
        self._dry_run = dry_run
        self._sampler: Sampler | None = None
        self._wanted = False
        self._retry_at = 0.0

    @cached_property
    def _choice(self) -> tuple[list[Meter], str]:
        reasons = []
        for meters in find_meters(self._custody.root):
            whys = [f"{meter.kind} {meter.name}: {why}" for meter, why in problems(meters).items()]
            if self._dry_run and _switched_off(meters):
                whys.append("the INA231 sensors are off, and a dry run does not switch them on")
            if not whys:
                return meters, ""
            reasons.append(whys[0])
        return [], "; ".join(reasons) or "this machine has no energy sensor"

    @property
    def meters(self) -> list[Meter]:
        return self._choice[0]

    @property
    def gap(self) -> str:
        """Why there are no `meters`."""
        return self._choice[1]

    @property
    def period_s(self) -> float:
        return max((meter.period_s for meter in self.meters), default=0.0)

    def start(self) -> None:
        self._wanted = True
        if self._sampler or not self.meters:
            return
        if rails := missing_rails(self.meters):
            warn_once(f"measured energy leaves out the rails with no sensor: {', '.join(rails)}.")
        if self._switch_on():
            # The first reading comes one period later. Until then nothing can be measured.
            wait_until(lambda: all(meter.read() for meter in self.meters), min(2 * self.period_s, 1.0))
        self._sampler = Sampler(self.meters)
        self._sampler.start()

    def between(self, start_s: float, end_s: float) -> Reading | None:
        if self._wanted:
            self.start()  # In a forked child.
        reading = self._sampler.between(start_s, end_s) if self._sampler else None
        if self._sampler and reading is None and time.monotonic() >= self._retry_at:
            # Another run may have switched the sensors on, and off again as it ended.
            self._retry_at = time.monotonic() + _RETRY_S
            self._switch_on()
        return reading

    def stop(self) -> None:
        if self._sampler:
            self._sampler.stop()
        self._sampler, self._wanted = None, False
        self._custody.give_back(_SCOPE)

    def after_fork(self) -> None:
        """The sampler's thread stayed in the parent."""
        self._sampler = None

    def _switch_on(self) -> bool:
        # Sensors that are on may have been left so by a killed run, which `take` puts right.
        if self._dry_run or not (_switched_off(self.meters) or is_abandoned(self._custody.root, _SCOPE)):
            return False
        with suppress(ClmapError, OSError):
            self._custody.take(_SCOPE)
            switches = [meter.switch for meter in _switched_off(self.meters)]
            self._custody.remember(_SCOPE, {path: sysfs.read_raw(path) or "0\n" for path in switches})
            for path in switches:
                sysfs.write(path, "1\n")
            return True
        return False


def _switched_off(meters: list[Meter]) -> list[VendorIna231]:
    return [meter for meter in meters if isinstance(meter, VendorIna231) and meter.is_off()]
