"""A configuration: the host's cluster and clock, and the kernel's device and its clock."""

import re
from dataclasses import dataclass

from clmap.core.errors import InputError

HOME = "home"
"""The place of the program's own context. Devices at one place share their buffers."""

_CLOCK = r"\s*(?:@\s*([0-9]{1,6})\s*(?:mhz)?)?"
_FORM = re.compile(rf"([a-z][\w.-]*){_CLOCK}\s*:\s*(\w[\w.-]*){_CLOCK}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Configuration:
    cluster: str
    mhz: int | None
    """None where the clock is not controlled."""
    device: str
    device_mhz: int | None = None
    """None where the device's own clock is left to the machine."""

    @classmethod
    def parse(cls, text: str) -> "Configuration":
        match = _FORM.fullmatch(text.strip().lower())
        if match is None:
            raise InputError(
                f"{text!r} is not a configuration. Write CLUSTER@MHZ:DEVICE@MHZ, such as little@816:gpu@400. "
                "Leave out either @MHZ to leave that clock alone."
            )
        cluster, mhz, device, device_mhz = match.groups()
        return cls(cluster, int(mhz) if mhz else None, device, int(device_mhz) if device_mhz else None)

    def __str__(self) -> str:
        clock = "" if self.mhz is None else f"@{self.mhz}"
        device_clock = "" if self.device_mhz is None else f"@{self.device_mhz}"
        return f"{self.cluster}{clock}:{self.device}{device_clock}"
