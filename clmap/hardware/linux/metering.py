"""Picks the best set of meters, switches it on where it needs that, and keeps a sampler running."""

import math
import time
from functools import cached_property

from clmap.core.errors import warn_once
from clmap.core.setting_values import NO_METER
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.leasing.lease import Lease
from clmap.hardware.linux.meters import NO_PERMISSION, XU3_RAILS, candidates, problems
from clmap.hardware.linux.meters.command import CommandMeter
from clmap.hardware.linux.meters.sensors import Meter, VendorIna231
from clmap.hardware.linux.run_folders import keeper_sockets
from clmap.hardware.linux.sampler import MeanPower, MeterSampler

_RETRY_S = 1.0
_FIRST_READING_S = 1.0
_PASSED_SPAN_S = 0.1
# A reading that stands still through this much of launches, and this many periods, is no measurement.
_STUCK_S = 4.0
_STUCK_PERIODS = 10
# A coarse meter may rightly repeat itself under one load, so such time counts for less.
_STEADY_LOAD_WEIGHT = 0.1


def missing_rails(meters: list[Meter]) -> list[str]:
    """Of an XU3's four rails, those that have no sensor, where some do."""
    names = {meter.name for meter in meters if meter.kind == "ina231"}
    return [rail for rail in XU3_RAILS.values() if rail not in names] if names & {*XU3_RAILS.values()} else []


class ActiveMeters:
    """`setting` is the `meter` setting, which takes the place of all that the machine has."""

    def __init__(self, lease: Lease, setting: str | None = None, *, dry_run: bool) -> None:
        self.is_stuck = False
        """Whether the reading has stood still for too long under load. It ends when the reading changes."""
        self._named = candidates(lease.root, setting) if setting else None
        self._changed_s = -math.inf
        """The last change of reading that has been noticed."""
        self._new_load_s = 0.0
        """The first change of load after it. The start of the run is one."""
        self._still_s = self._priced_until_s = 0.0
        self._warned = False
        self._lease = lease
        self._dry_run = dry_run
        self._sampler: MeterSampler | None = None
        self._wanted = False
        self._retry_at = 0.0

    @cached_property
    def _choice(self) -> tuple[list[Meter], str]:
        if self._named == []:
            return [], f"the meter setting is `{NO_METER}`"
        reasons = []
        for meters in self._named or candidates(self._lease.root, None):
            found = problems(meters, is_named=bool(self._named))
            whys = [f"{meter.kind} {meter.name}: {why}" for meter, why in found.items()]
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
    def lacks_only_permission(self) -> bool:
        """Whether one of the machine's own meters would do for root."""
        return self._named is None and NO_PERMISSION in self.gap

    @property
    def period_s(self) -> float:
        return max((meter.period_s for meter in self.meters), default=0.0)

    @property
    def has_changed(self) -> bool:
        """Whether any two readings have differed."""
        return self._changed_s > -math.inf or bool(self._sampler and self._sampler.has_changed)

    def start(self) -> None:
        self._wanted = True
        if self._sampler:
            return
        if not self.meters:
            if self._named:
                self._warn(self.gap)
            return
        if not self._named and (rails := missing_rails(self.meters)):
            warn_once(f"measured energy leaves out the rails with no sensor: {', '.join(rails)}.")
        self._switch_on()
        for meter in self.meters:
            meter.start()
        if not _switched_off(self.meters):
            # The first reading of a meter that has just started comes one period later.
            sysfs.wait_until(
                lambda: all(meter.read() is not None or meter.fault for meter in self.meters),
                min(2 * self.period_s, _FIRST_READING_S),
            )
        self._sampler = MeterSampler(self.meters)
        self._sampler.start()

    def between(self, start_s: float, end_s: float, *, under_load: bool = True) -> MeanPower | None:
        """The power during a span."""
        if self._wanted:
            self.start()  # In a forked child.
        if self._sampler is None:
            return None
        reading = self._sampler.between(start_s, end_s)
        if reading is None and time.monotonic() >= self._retry_at:
            # Another run may have switched the sensors on, and off again as it ended.
            self._retry_at = time.monotonic() + _RETRY_S
            self._switch_on()
        self._notice_change(self._sampler)
        since_s = max(start_s, self._priced_until_s, self._changed_s)
        if reading and under_load and end_s > since_s:
            weight = 1.0 if self._changed_s < self._new_load_s <= since_s else _STEADY_LOAD_WEIGHT
            self._still_s += weight * reading.coverage * (end_s - since_s)
            self._priced_until_s = end_s
        self._review(self._sampler)
        return None if self.is_stuck else reading

    def pass_on(self) -> None:
        """A meter that the setting names stays in this process, and the keeper needs its watts for a cap."""
        if self._named and self._lease.caps.max_power is not None:
            self.start()
            now_s = time.perf_counter()
            if reading := self.between(now_s - _PASSED_SPAN_S, now_s, under_load=False):
                self._lease.tell(
                    "watts", {"watts": reading.watts, "period_s": self.period_s + _PASSED_SPAN_S}
                )

    def note_new_load(self, at_s: float) -> None:
        """The machine's draw should have changed then, and a working meter's reading with it."""
        if self._sampler and self._new_load_s <= self._sampler.changed_s < at_s:
            self._new_load_s = at_s

    def stop(self) -> None:
        if sampler := self._sampler:
            sampler.stop()
            for meter in self.meters:
                meter.stop()
            self._notice_change(sampler)
            self._review(sampler)
        self._sampler, self._wanted = None, False
        self._lease.ask(sensors=False)

    @property
    def command(self) -> CommandMeter | None:
        """For a caller that passes its readings on to another process."""
        return next((meter for meter in self.meters if isinstance(meter, CommandMeter)), None)

    def _notice_change(self, sampler: MeterSampler) -> None:
        if (changed_s := sampler.changed_s) > self._changed_s:
            self._changed_s, self._still_s = changed_s, 0.0

    def _review(self, sampler: MeterSampler) -> None:
        self.is_stuck = self._still_s > max(_STUCK_S, _STUCK_PERIODS * self.period_s)
        if self.is_stuck and self.has_changed:
            self._warn(f"the meter {self.meters[0].name!r} seems frozen: its reading has stopped changing")
        elif self.is_stuck:
            self._warn(
                f"{self.meters[0].name!r} is not a meter: "
                f"its reading has not changed in {self._still_s:.0f} s under load"
            )
        elif failed := next((meter for meter in self.meters if meter.fault), None):
            self._warn(f"the meter {failed.name!r} failed: {failed.fault}")
        elif sampler.silent:
            self._warn(f"the meter {sampler.silent.name!r} has stopped giving readings")

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warn_once(f"{problem}. Energy that it does not measure is estimated, or left out.")

    def after_fork(self) -> None:
        """The sampler's thread stayed in the parent."""
        self._sampler = None

    def _switch_on(self) -> None:
        # Sensors that are on may be so only for another lease, or until a killed keeper's record is found.
        have_switch = not self._dry_run and any(isinstance(meter, VendorIna231) for meter in self.meters)
        if have_switch and (_switched_off(self.meters) or keeper_sockets(self._lease.root)):
            self._lease.ask(sensors=True)


def _switched_off(meters: list[Meter]) -> list[VendorIna231]:
    return [meter for meter in meters if isinstance(meter, VendorIna231) and meter.is_off()]
