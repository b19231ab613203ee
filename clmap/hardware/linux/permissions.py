"""The rule that lets an ordinary user set clocks and read sensors. It is printed, never installed."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from clmap.hardware.linux import cpufreq
from clmap.hardware.linux.meters import Meter, VendorIna231
from clmap.hardware.linux.policies import Policy


def clock_rule(root: Path, policies: Iterable[Policy]) -> str:
    names = (cpufreq.GOVERNOR, cpufreq.SETSPEED, cpufreq.FLOOR, cpufreq.CEILING)
    return _commands(
        "clocks", [_line(root, policy.folder / name, "0664") for policy in policies for name in names]
    )


def sensor_rule(root: Path, meters: Iterable[Meter]) -> str:
    lines = []
    for meter in meters:
        lines.append(_line(root, meter.path, "0440"))
        if isinstance(meter, VendorIna231):
            lines.append(_line(root, meter.switch, "0664"))
            lines.append(_line(root, meter.path.with_name("update_period"), "0444"))
    return _commands("sensors", lines)


def _line(root: Path, path: Path, mode: str) -> str:
    real = Path(os.path.realpath(path))
    name = str((real if real.is_relative_to(root) else path).relative_to(root))
    pattern = re.sub(r"/(policy|cpu|hwmon)[0-9]+/", r"/\1[0-9]*/", name)
    return f"z /sys/{pattern} {mode} root clmap -"


def _commands(subject: str, lines: list[str]) -> str:
    file = f"/etc/tmpfiles.d/clmap-{subject}.conf"
    return "\n".join(
        [
            'sudo groupadd -f clmap && sudo usermod -aG clmap "$USER"',
            "printf '%s\\n' \\",
            *(f"  {shlex.quote(line)} \\" for line in dict.fromkeys(lines)),
            f"  | sudo tee {file}",
            f"sudo systemd-tmpfiles --create {file}",
        ]
    )
