"""The machine's energy sensors, behind one protocol."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from clmap.hardware.linux import sysfs

XU3_RAILS = {0x40: "big", 0x41: "memory", 0x44: "gpu", 0x45: "little"}
NO_PERMISSION = "no permission"

_LONGEST_GAP_S = 0.5
_IMPOSSIBLE_W = 2000
_I2C_DEVICE = re.compile(r"[0-9]+-([0-9a-f]{4})")


class Meter(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path:
        """The file that gives the readings."""

    @property
    def period_s(self) -> float:
        """How often the sensor has a new reading."""

    def read(self) -> float | None:
        """None when there is no reading, which is never the same as 0."""

    def joules(self, before: float, after: float, elapsed_s: float) -> float | None:
        """The energy used between two readings."""


@dataclass(frozen=True, slots=True)
class _Sensor:
    name: str
    path: Path
    period_s: float

    def joules(self, before: float, after: float, elapsed_s: float) -> float | None:
        # Native code that holds the GIL stops the sampler, and two ends say little of a long middle.
        if elapsed_s > max(4 * self.period_s, _LONGEST_GAP_S):
            return None
        return (before + after) / 2 * elapsed_s


class VendorIna231(_Sensor):
    kind = "ina231"

    @property
    def switch(self) -> Path:
        return self.path.with_name("enable")

    def is_off(self) -> bool:
        return sysfs.read(self.switch) == "0"

    def read(self) -> float | None:
        # A disabled sensor goes on answering, with 0 or with its last value. A live rail is never at 0.
        return None if self.is_off() else _number(self.path) or None


class HwmonIna231(_Sensor):
    kind = "ina231"

    def read(self) -> float | None:
        microwatts = _number(self.path)
        return None if microwatts is None else microwatts * 1e-6


@dataclass(frozen=True, slots=True)
class Rapl(_Sensor):
    range_uj: int | None
    kind = "rapl"

    def read(self) -> float | None:
        return _number(self.path)

    def joules(self, before: float, after: float, elapsed_s: float) -> float | None:
        if after >= before:
            return (after - before) * 1e-6
        if self.range_uj is None or before > self.range_uj:
            return None
        wrapped_j = (self.range_uj - before + after) * 1e-6
        # More than any package draws: the counter was reset, as by a suspend, and did not wrap.
        return None if wrapped_j > _IMPOSSIBLE_W * max(elapsed_s, 1.0) else wrapped_j


class PowerSupply(_Sensor):
    kind = "power_supply"

    def is_feeding(self) -> bool:
        """A battery shows the machine's draw only while it supplies all of it."""
        folder = self.path.parent
        if sysfs.read(folder / "type") == "Battery":
            return sysfs.read(folder / "status") in ("Discharging", "")
        return sysfs.read(folder / "online") != "0"

    def read(self) -> float | None:
        if not self.is_feeding():
            return None
        folder = self.path.parent
        if microwatts := sysfs.read_int(folder / "power_now"):
            return abs(microwatts) * 1e-6
        microvolts, microamps = (sysfs.read_int(folder / name) for name in ("voltage_now", "current_now"))
        return abs(microvolts * microamps) * 1e-12 if microvolts and microamps else None


def find_meters(root: Path) -> list[list[Meter]]:
    """Sets of meters, the best first. Those of a set add up to the machine's power; two sets overlap."""
    sets = [_vendor_ina231(root), _hwmon_ina231(root), _rapl(root), *_power_supplies(root)]
    return [meters for meters in sets if meters]


def _number(path: Path) -> float | None:
    try:
        value = float(sysfs.read(path))
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _rail(device: Path, otherwise: str) -> str:
    match = _I2C_DEVICE.fullmatch(device.name)
    return XU3_RAILS.get(int(match[1], 16), device.name) if match else otherwise


def _vendor_ina231(root: Path) -> list[Meter]:
    meters: list[Meter] = []
    for device in sysfs.entries(root / sysfs.INA231_FOLDER):
        if _I2C_DEVICE.fullmatch(device.name):
            period_us = re.match(r"[0-9]{1,9}", sysfs.read(device / "update_period"))
            period_s = (int(period_us[0]) if period_us else 0) * 1e-6 or 0.263808
            meters.append(VendorIna231(_rail(device, device.name), device / "sensor_W", period_s))
    return meters


def _hwmon_ina231(root: Path) -> list[Meter]:
    return [
        HwmonIna231(
            _rail(Path(os.path.realpath(folder / "device")), folder.name),
            folder / "power1_input",
            (_number(folder / "update_interval") or 35) * 1e-3,
        )
        for folder in sysfs.numbered(root / "class/hwmon", "hwmon").values()
        if sysfs.read(folder / "name").lower() == "ina231"
    ]


def _rapl(root: Path) -> list[Meter]:
    # Only top-level zones: a child is part of its parent, and the `-mmio` zones repeat the packages.
    zones = sysfs.numbered(root / "class/powercap", "intel-rapl:") or (
        sysfs.numbered(root / "class/powercap/intel-rapl", "intel-rapl:")
        or sysfs.numbered(root / "devices/virtual/powercap/intel-rapl", "intel-rapl:")
    )
    meters: list[Meter] = [
        Rapl(
            sysfs.read(zone / "name") or zone.name,
            zone / "energy_uj",
            0.001,
            sysfs.read_int(zone / "max_energy_range_uj"),
        )
        for zone in zones.values()
    ]
    return [meter for meter in meters if meter.name != "psys"] or meters  # psys includes the packages.


def _power_supplies(root: Path) -> list[list[Meter]]:
    batteries: list[Meter] = []
    inputs: list[list[Meter]] = []
    for folder in sysfs.entries(root / "class/power_supply"):
        # A mouse has a battery too, and a USB-C port reports its contract, not its draw.
        if sysfs.read(folder / "scope") == "Device" or folder.name.startswith(("ucsi-", "tcpm-")):
            continue
        files = [folder / name for name in ("power_now", "current_now") if os.path.exists(folder / name)]
        if not files:
            continue
        meter = PowerSupply(folder.name, files[0], 1.0)
        if sysfs.read(folder / "type") == "Battery":
            batteries.append(meter)
        else:
            inputs.append([meter])
    # Of a laptop's two batteries, one often rests.
    return [[meter for meter in batteries if meter.read()] or batteries, *inputs]


def problems(meters: list[Meter]) -> dict[Meter, str]:
    """Why a set cannot be used. One silent rail spoils it: the sum of the rest would count that as 0 W."""
    found = {meter: why for meter in meters if (why := _problem(meter))}
    if not found and all(isinstance(meter, HwmonIna231) and meter.read() == 0 for meter in meters):
        return {meters[0]: "it reads 0 W"}
    return found


def _problem(meter: Meter) -> str | None:
    if isinstance(meter, PowerSupply) and not meter.is_feeding():
        return "it is not supplying the machine"
    if not os.path.exists(meter.path):
        return f"{meter.path} is missing"
    if not os.access(meter.path, os.R_OK, effective_ids=True) or not meter.path.stat().st_mode & 0o444:
        return f"{NO_PERMISSION} to read {meter.path}"
    if isinstance(meter, VendorIna231) and meter.is_off():
        return (
            None
            if sysfs.writable(meter.switch)
            else f"it is off, with {NO_PERMISSION} to write {meter.switch}"
        )
    if not any(meter.read() is not None for _ in range(3)):
        return f"{meter.path} gives no reading"
    return None


def temperature_c(root: Path) -> float | None:
    """The hottest of the processor's thermal zones, or of all zones where none is named so."""
    zones = [
        (sysfs.read(zone / "type").lower(), millidegrees / 1000)
        for zone in sysfs.numbered(root / "class/thermal", "thermal_zone").values()
        if (millidegrees := sysfs.read_int(zone / "temp")) and -60_000 < millidegrees < 200_000
    ]
    processor = [degrees for kind, degrees in zones if re.search("cpu|soc|core|pkg|gpu|exynos", kind)]
    return max(processor or [degrees for _, degrees in zones], default=None)
