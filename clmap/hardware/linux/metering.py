"""Picks the best set of meters, switches it on where it needs that, and keeps a sampler running."""

import time
from contextlib import suppress
from functools import cached_property

from clmap.core.errors import ClmapError, warn_once
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.custody import Custody, is_abandoned
from clmap.hardware.linux.meters import XU3_RAILS, find_meters, named_meters, problems
from clmap.hardware.linux.meters.command import CommandMeter
from clmap.hardware.linux.meters.sensors import Meter, VendorIna231
from clmap.hardware.linux.restore_record import SENSORS
from clmap.hardware.linux.sampler import MeanPower, Sampler

_RETRY_S = 1.0
_FIRST_READING_S = 1.0
# A reading that stands still through this much of launches, and this many periods, is no measurement.
_STUCK_S = 4.0
_STUCK_PERIODS = 10


def missing_rails(meters: list[Meter]) -> list[str]:
    """Of an XU3's four rails, those that have no sensor, where some do."""
    names = {meter.name for meter in meters if meter.kind == "ina231"}
    return [rail for rail in XU3_RAILS.values() if rail not in names] if names & {*XU3_RAILS.values()} else []


class Metering:
    """`setting` is the `meter` setting, which takes the place of all that the machine has."""

    def __init__(self, custody: Custody, setting: str | None = None, *, dry_run: bool) -> None:
        self.is_stuck = False
        self._named = named_meters(setting) if setting else None
        self._load_s = self._priced_until_s = 0.0
        self._warned = False
        self._custody = custody
        self._dry_run = dry_run
        self._sampler: Sampler | None = None
        self._wanted = False
        self._retry_at = 0.0

    @cached_property
    def _choice(self) -> tuple[list[Meter], str]:
        reasons = []
        for meters in [self._named] if self._named else find_meters(self._custody.root):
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
        if self._sampler or self.is_stuck:
            return
        if not self.meters:
            if self._named:
                self._warn(self.gap)
            return
        if not self._named and (rails := missing_rails(self.meters)):
            warn_once(f"measured energy leaves out the rails with no sensor: {', '.join(rails)}.")
        # The first reading comes one period later. Until then nothing can be measured.
        if command := self.command:
            command.start()
            sysfs.wait_until(lambda: bool(command.read() or command.fault), _FIRST_READING_S)
        elif self._switch_on():
            deadline_s = min(2 * self.period_s, _FIRST_READING_S)
            sysfs.wait_until(lambda: all(meter.read() for meter in self.meters), deadline_s)
        self._sampler = Sampler(self.meters)
        self._sampler.start()

    def between(self, start_s: float, end_s: float, *, under_load: bool = True) -> MeanPower | None:
        """The power during a span."""
        if self._wanted:
            self.start()  # In a forked child.
        if self._sampler is None or self.is_stuck:
            return None
        reading = self._sampler.between(start_s, end_s)
        if reading is None and time.monotonic() >= self._retry_at:
            # Another run may have switched the sensors on, and off again as it ended.
            self._retry_at = time.monotonic() + _RETRY_S
            self._switch_on()
        if reading and under_load and end_s > self._priced_until_s:
            self._load_s += reading.coverage * (end_s - max(start_s, self._priced_until_s))
            self._priced_until_s = end_s
        self._review(self._sampler)
        return None if self.is_stuck else reading

    def stop(self) -> None:
        if sampler := self._sampler:
            sampler.stop()
            self._review(sampler)
            if command := self.command:
                if not command.readings:
                    self._warn(f"the meter {command.name!r} failed: it printed no reading")
                command.stop()
        self._sampler, self._wanted = None, False
        self._custody.give_back(SENSORS)

    @property
    def command(self) -> CommandMeter | None:
        return next((meter for meter in self.meters if isinstance(meter, CommandMeter)), None)

    def _review(self, sampler: Sampler) -> None:
        command, name = self.command, (sampler.silent or self.meters[0]).name
        if not sampler.has_changed and self._load_s > max(_STUCK_S, _STUCK_PERIODS * self.period_s):
            self.is_stuck = True
            self._warn(
                f"{name!r} is not a meter: its reading has not changed in {self._load_s:.0f} s under load"
            )
        elif command and command.fault:
            self._warn(f"the meter {name!r} failed: {command.fault}")
        elif sampler.silent and not command:
            self._warn(f"the meter {name!r} has stopped giving readings")

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warn_once(f"{problem}. Energy that it does not measure is estimated, or left out.")

    def after_fork(self) -> None:
        """The sampler's thread stayed in the parent."""
        self._sampler = None

    def _switch_on(self) -> bool:
        # Sensors that are on may have been left so by a killed run, which `take` puts right.
        if self._dry_run or not (_switched_off(self.meters) or is_abandoned(self._custody.root, SENSORS)):
            return False
        with suppress(ClmapError, OSError):
            self._custody.take(SENSORS)
            switches = [meter.switch for meter in _switched_off(self.meters)]
            self._custody.remember(SENSORS, {path: sysfs.read_raw(path) or "0\n" for path in switches})
            for path in switches:
                sysfs.write(path, "1\n")
            return True
        return False


def _switched_off(meters: list[Meter]) -> list[VendorIna231]:
    return [meter for meter in meters if isinstance(meter, VendorIna231) and meter.is_off()]
