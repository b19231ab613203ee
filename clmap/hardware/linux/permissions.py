"""The rule that lets an ordinary user set clocks and read sensors. It is printed, never installed."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from clmap.hardware.linux import cpufreq, devfreq
from clmap.hardware.linux.meters.sensors import Meter, Sensor, VendorIna231
from clmap.hardware.linux.policies import CpufreqPolicy

# tmpfiles runs once, early in the boot. A driver that loads later makes new files, which are root's.
_CLOCK_EVENTS = (
    'ACTION=="bind", DRIVER=="*cpufreq*"',
    'ACTION=="add", SUBSYSTEM=="module", KERNEL=="*cpufreq*|*pstate*"',
    'ACTION=="online", SUBSYSTEM=="cpu"',
    'ACTION=="add", SUBSYSTEM=="devfreq"',
)
_SENSOR_EVENTS = ('ACTION=="add", SUBSYSTEM=="hwmon|iio|powercap"', 'ACTION=="bind", SUBSYSTEM=="i2c"')

LOAD_USERSPACE = (
    "sudo modprobe cpufreq_userspace && echo cpufreq_userspace | sudo tee /etc/modules-load.d/clmap.conf"
)


def clock_rule(root: Path, policies: Iterable[CpufreqPolicy], nodes: Iterable[devfreq.Node] = ()) -> str:
    names = (cpufreq.GOVERNOR, cpufreq.SETSPEED, cpufreq.FLOOR, cpufreq.CEILING)
    files = [policy.folder / name for policy in policies for name in names]
    files += [node.folder / name for node in nodes for name in (devfreq.FLOOR, devfreq.CEILING)]
    return _commands("clocks", [_line(root, path, "0664") for path in files], _CLOCK_EVENTS)


def sensor_rule(root: Path, meters: Iterable[Meter]) -> str:
    lines = []
    for meter in meters:
        if isinstance(meter, Sensor):
            lines += [_line(root, path, "0440") for path in meter.files]
        if isinstance(meter, VendorIna231):
            lines.append(_line(root, meter.switch, "0664"))
            lines.append(_line(root, meter.path.with_name("update_period"), "0444"))
    return _commands("sensors", lines, _SENSOR_EVENTS)


def _line(root: Path, path: Path, mode: str) -> str:
    # tmpfiles does not follow links.
    real = Path(os.path.realpath(path))
    name = Path("/sys", real.relative_to(root)) if real.is_relative_to(root) else real
    pattern = re.sub(r"/(policy|cpu|hwmon|iio:device)[0-9]+/", r"/\1[0-9]*/", str(name))
    return f"z {pattern} {mode} root clmap -"


def _commands(subject: str, lines: list[str], events: Iterable[str]) -> str:
    file = f"/etc/tmpfiles.d/clmap-{subject}.conf"
    again = [f'{event}, RUN+="/bin/systemd-tmpfiles --create {file}"' for event in events]
    return "\n".join(
        [
            'sudo groupadd -f clmap && sudo usermod -aG clmap "$USER"',
            *_writing(file, lines),
            *_writing(f"/etc/udev/rules.d/90-clmap-{subject}.rules", again),
            f"sudo systemd-tmpfiles --create {file}",
        ]
    )


def _writing(file: str, lines: list[str]) -> list[str]:
    quoted = (f"  {shlex.quote(line)} \\" for line in dict.fromkeys(lines))
    return ["printf '%s\\n' \\", *quoted, f"  | sudo tee {file}"]
