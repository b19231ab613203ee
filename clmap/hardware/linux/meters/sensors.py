"""The `Meter` protocol, and the kinds of sysfs file that give power or energy."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from clmap.hardware.linux import sysfs

IMPOSSIBLE_W = 2000
"""More than any machine that clmap is for."""

_LONGEST_GAP_S = 0.5


class Meter(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path:
        """The file, or the program, that gives the readings."""

    @property
    def period_s(self) -> float:
        """How often it has a new reading."""

    @property
    def knows_period(self) -> bool:
        """False while `period_s` is a guess that more readings will correct."""

    @property
    def fault(self) -> str:
        """The first thing that has gone wrong since `start`, or nothing."""

    def start(self) -> None:
        """Comes before `read`. It neither waits nor raises: a failure is a `fault`."""

    def stop(self) -> None:
        """Ends whatever `start` began."""

    def read(self) -> float | None:
        """None when there is no reading, which is never the same as 0."""

    def joules(self, before: float, after: float, elapsed_s: float) -> float | None:
        """The energy used between two readings."""


def trapezoid_j(before_w: float, after_w: float, elapsed_s: float, period_s: float) -> float | None:
    # The sampler may have been held up, and two ends say little of a long middle.
    if elapsed_s > max(4 * period_s, _LONGEST_GAP_S):
        return None
    return (before_w + after_w) / 2 * elapsed_s


def read_number(path: Path) -> float | None:
    try:
        value = float(sysfs.read(path))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


@dataclass(frozen=True, slots=True)
class Sensor:
    """A file that holds power, as (its number + `offset`) x `scale` watts."""

    kind: str
    name: str
    path: Path
    period_s: float
    scale: float = 1.0
    offset: float = 0.0
    times: Path | None = None
    """A second file, whose number multiplies the first: a current's voltage."""

    @property
    def knows_period(self) -> bool:
        return True

    @property
    def fault(self) -> str:
        return ""

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    @property
    def files(self) -> list[Path]:
        return [self.path, self.times] if self.times else [self.path]

    def read(self) -> float | None:
        number, factor = read_number(self.path), read_number(self.times) if self.times else 1.0
        if number is None or factor is None:
            return None
        watts = (number + self.offset) * self.scale * factor
        # A rail that is switched off can read a step or two below 0.
        return max(watts, 0.0) if -1 < watts < IMPOSSIBLE_W else None

    def joules(self, before: float, after: float, elapsed_s: float) -> float | None:
        return trapezoid_j(before, after, elapsed_s, self.period_s)


class VendorIna231(Sensor):
    """Hardkernel's driver, whose sensors have a switch."""

    @property
    def switch(self) -> Path:
        return self.path.with_name("enable")

    def is_off(self) -> bool:
        return sysfs.read(self.switch) == "0"

    def read(self) -> float | None:
        # A disabled sensor goes on answering, with 0 or with its last value. A live rail is never at 0.
        return None if self.is_off() else super().read() or None


@dataclass(frozen=True, slots=True)
class Counter(Sensor):
    """A file that counts microjoules, such as RAPL's."""

    range_uj: int | None = None

    def read(self) -> float | None:
        return read_number(self.path)

    def joules(self, before: float, after: float, elapsed_s: float) -> float | None:
        if after >= before:
            return (after - before) * 1e-6
        if self.range_uj is None or before > self.range_uj:
            return None
        wrapped_j = (self.range_uj - before + after) * 1e-6
        # More than any package draws: the counter was reset, as by a suspend, and did not wrap.
        return None if wrapped_j > IMPOSSIBLE_W * max(elapsed_s, 1.0) else wrapped_j


class PowerSupply(Sensor):
    """A battery, or an input that reports its current."""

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
