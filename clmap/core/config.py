"""A configuration: the host's cluster and clock, and the kernel's device."""

import re
from dataclasses import dataclass

from clmap.core.errors import InputError

HOME = "home"
"""The place of the program's own context. Devices at one place share their buffers."""

_FORM = re.compile(r"([a-z][\w.-]*)\s*(?:@\s*([0-9]{1,6})\s*(?:mhz)?)?\s*:\s*(\w[\w.-]*)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Configuration:
    cluster: str
    mhz: int | None
    """None where the clock is not controlled."""
    device: str

    @classmethod
    def parse(cls, text: str) -> "Configuration":
        match = _FORM.fullmatch(text.strip().lower())
        if match is None:
            raise InputError(
                f"{text!r} is not a configuration. Write CLUSTER@MHZ:DEVICE, such as little@800:gpu-big, "
                "or CLUSTER:DEVICE to leave the clock alone."
            )
        cluster, mhz, device = match.groups()
        return cls(cluster, None if mhz is None else int(mhz), device)

    def __str__(self) -> str:
        clock = "" if self.mhz is None else f"@{self.mhz}"
        return f"{self.cluster}{clock}:{self.device}"
