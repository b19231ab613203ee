"""Feeds the machine's readings to a governor for its caps, and to one for each program's own."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from clmap.core.errors import ClmapError
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.thermal import Thermometer
from clmap.hardware.protocol import Caps, Ceiling
from clmap.keeper.caps import PERIOD_S, CapGovernor
from clmap.keeper.custody import Custody, Loan
from clmap.keeper.leases import Client
from clmap.keeper.requests import Watts
from clmap.keeper.restore_record import SENSORS

if TYPE_CHECKING:
    from clmap.hardware.linux.meters.wattmeter import Wattmeter

_STALE_S = 5.0


class Sensors:
    def __init__(self, custody: Custody) -> None:
        self._custody = custody
        self._is_on = False

    @cached_property
    def thermometer(self) -> Thermometer:
        return Thermometer(self._custody.root)

    @cached_property
    def wattmeter(self) -> "Wattmeter":
        # A run waits for the keeper's imports, and few need a meter.
        from clmap.hardware.linux.meters.wattmeter import Wattmeter

        return Wattmeter(self._custody.root)

    def switch(self, is_on: bool) -> None:
        """Those that have a switch, as an XU3's do. Off is as their owner had them."""
        custody, was_on, self._is_on = self._custody, self._is_on, is_on
        if not is_on:
            custody.give_back(SENSORS)
        elif not was_on:
            from clmap.hardware.linux.meters import find_meters
            from clmap.hardware.linux.meters.sensors import VendorIna231

            meters = (meter for found in find_meters(custody.root) for meter in found)
            if switched := [meter for meter in meters if isinstance(meter, VendorIna231)]:
                with suppress(ClmapError, OSError):
                    custody.take(SENSORS)
                    loan = Loan(custody, SENSORS)
                    for path in [meter.switch for meter in switched if meter.is_off()]:
                        loan.record(path, sysfs.read_raw(path))
                        loan.write(path, 1)


class Capping:
    """The machine's caps are governed while any lease counts."""

    def __init__(self, caps: Caps, steps: Mapping[str, Sequence[int]], sensors: Sensors) -> None:
        self.caps = caps
        self.ceilings: Mapping[str, Ceiling] = {}
        """Of the machine's caps."""
        self._steps, self._sensors = steps, sensors
        self._governors: dict[tuple[int | None, Caps], CapGovernor] = {}
        """By the process whose own caps they are. A mapper may have several leases."""
        self._own_watts: dict[int | None, tuple[float, Watts]] = {}
        self._read_at_s = 0.0
        self.changes = 0
        """How often the readings have moved a ceiling, or begun or ended an overrun."""

    @property
    def period_s(self) -> float:
        return min(governor.period_s for governor in self._governors.values())

    @property
    def is_governing(self) -> bool:
        return bool(self._governors)

    def hear(self, client: Client, watts: Watts) -> None:
        if client.terms.caps.max_power is not None:
            self._own_watts[client.peer.pid] = time.monotonic(), watts

    def govern(self, clients: Sequence[Client]) -> None:
        """Sets `ceilings`, and those of each client. A new governor has a reading before it is asked."""
        common, each = self.caps, Caps()
        if clients and common.max_power and not self._sensors.wattmeter.meters:
            # Only the programs' own meters can keep it.
            common, each = Caps(max_temp=common.max_temp), Caps(max_power=common.max_power)
        machines = None, common
        capped = {x: x.terms.caps.tightest(each) for x in clients if any(x.terms.caps)}
        own = {x: (x.peer.pid, caps) for x, caps in capped.items() if caps.tightest(common) != common}
        keys = {*own.values(), *([machines] if clients and any(common) else [])}
        if keys != self._governors.keys():
            self._governors = {
                key: self._governors.get(key) or CapGovernor(key[1], self._steps) for key in keys
            }
            self._own_watts = {pid: self._own_watts[pid] for pid, _ in keys if pid in self._own_watts}
            self._read_at_s = 0.0
            self.observe()
        self.ceilings = self._governors[machines].ceilings if machines in keys else {}
        overrun = self._governors[machines].overrun if machines in keys else None
        for client in clients:
            governor = self._governors[own[client]] if client in own else None
            client.ceilings = governor.ceilings if governor else {}
            client.overrun = overrun or (governor.overrun if governor else None)

    def observe(self) -> None:
        """If a reading is due. `govern` then has the new ceilings."""
        now_s, caps = time.monotonic(), [key[1] for key in self._governors]
        if not caps or now_s < self._read_at_s:
            return
        self._read_at_s = now_s + PERIOD_S / 2
        temperature_c = self._sensors.thermometer.read_c() if any(x.max_temp for x in caps) else None
        board = None
        if any(x.max_power for x in caps) and (watts := self._sensors.wattmeter.watts()) is not None:
            board = Watts(watts, self._sensors.wattmeter.period_s)
        for (pid, _), governor in self._governors.items():
            before = governor.outline
            at_s, reading = self._own_watts.get(pid, (now_s, board))
            if reading is None or now_s > at_s + _STALE_S:
                governor.observe(now_s, temperature_c, None)
            else:
                governor.observe(now_s, temperature_c, *reading)
            self.changes += governor.outline != before
