"""Builders of real directory trees that stand for /sys. Each takes the root, and returns it."""

import os
from pathlib import Path

import pytest

CPU = "devices/system/cpu"
XU3_LITTLE_MHZ = range(200, 1401, 100)
XU3_BIG_MHZ = range(200, 2001, 100)
XU3_WATTS = {0x40: 2.0, 0x41: 0.25, 0x44: 0.5, 0x45: 0.25}


def root():
    """The empty tree that each test is given."""
    return Path(os.environ["CLMAP_SYSFS_ROOT"])


def put(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def snapshot(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def cpus(root, count, online=None):
    put(root / CPU, present=f"0-{count - 1}", possible=f"0-{count - 1}", online=online or f"0-{count - 1}")
    for cpu in range(count):
        put(root / CPU / f"cpu{cpu}")
    return root


def policy_folder(root, first_cpu):
    return root / CPU / f"cpu{first_cpu}/cpufreq"


def policy(root, members, mhz, *, capacity=None, userspace=True, legacy=False, listed=True, follows=False):
    """One cpufreq policy, at its top clock under `ondemand`.

    `legacy` keeps it in `cpuN/cpufreq` alone. With `follows`, `scaling_cur_freq` is a link to the file that
    sets the clock, so the clock asked for is reached with no emulator running.
    """
    members, khz = list(members), [round(1000 * step) for step in mhz]
    folder = policy_folder(root, members[0]) if legacy else root / CPU / f"cpufreq/policy{members[0]}"
    put(
        folder,
        related_cpus=" ".join(map(str, members)),
        affected_cpus=" ".join(map(str, members)),
        cpuinfo_min_freq=khz[0],
        cpuinfo_max_freq=khz[-1],
        cpuinfo_transition_latency=154000,
        scaling_available_governors=f"ondemand {'userspace ' * userspace}powersave performance ",
        scaling_governor="ondemand",
        scaling_setspeed="<unsupported>",
        scaling_min_freq=khz[0],
        scaling_max_freq=khz[-1],
    )
    if listed:
        put(folder, scaling_available_frequencies=" ".join(map(str, khz)) + " ")
    if follows:
        (folder / "scaling_cur_freq").symlink_to("scaling_setspeed" if userspace else "scaling_max_freq")
    else:
        put(folder, scaling_cur_freq=khz[-1])
    for cpu in members:
        put(root / CPU / f"cpu{cpu}", **({"cpu_capacity": capacity} if capacity else {}))
        if policy_folder(root, cpu) != folder:
            policy_folder(root, cpu).symlink_to(os.path.relpath(folder, root / CPU / f"cpu{cpu}"))
    return root


def set_mhz(root, first_cpu):
    """The clock that a policy's files hold it at, or None if it is left to its governor."""
    folder = policy_folder(root, first_cpu)
    if (folder / "scaling_governor").read_text().strip() == "userspace":
        return int((folder / "scaling_setspeed").read_text()) // 1000
    floor, ceiling = (int((folder / f"scaling_{end}_freq").read_text()) for end in ("min", "max"))
    return floor // 1000 if floor == ceiling else None


def two_clusters(root, *, userspace=True, follows=True):
    """This machine's CPU 0 as `little` (200-1400 MHz) and CPU 1 as `big` (200-2000), every 200 MHz."""
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    cpus(root, 2)
    policy(root, [0], range(200, 1401, 200), capacity=539, userspace=userspace, follows=follows)
    return policy(root, [1], range(200, 2001, 200), capacity=1024, userspace=userspace, follows=follows)


def vendor_sensor(root, address, bus=3):
    return root / f"bus/i2c/drivers/INA231/{bus}-{address:04x}"


def vendor_sensors(root, watts=XU3_WATTS, *, enabled=False, period_us=263808):
    for address, value in watts.items():
        files = {"enable": int(enabled), "sensor_W": f"{value:.6f}", "update_period": f"{period_us} usec"}
        put(vendor_sensor(root, address), **files)
    return root


def hwmon_sensors(root, watts=XU3_WATTS, *, interval_ms=35):
    put(root / "class/hwmon/hwmon0", name="pwmfan", pwm1=0)
    for number, (address, value) in enumerate(reversed(watts.items()), start=1):
        device, folder = root / f"devices/platform/i2c-0/0-{address:04x}", root / f"class/hwmon/hwmon{number}"
        put(device, name="ina231")
        put(folder, name="ina231", power1_input=round(value * 1e6), update_interval=interval_ms)
        (folder / "device").symlink_to(os.path.relpath(device, folder))
    return root


def rapl(root, *, range_uj=262143328850):
    for zone, name in (("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core"), ("intel-rapl:1", "psys")):
        put(root / "class/powercap" / zone, name=name, energy_uj=1000, max_energy_range_uj=range_uj)
    put(root / "class/powercap/intel-rapl-mmio:0", name="package-0", energy_uj=1000)
    return root


def battery(root, **files):
    standard = {"type": "Battery", "status": "Discharging", "voltage_now": 12000000, "current_now": -500000}
    put(root / "class/power_supply/BAT0", **{**standard, **files})
    return root


def xu3_vendor(root):
    """Hardkernel's 3.10 kernel: no policy folders, capacities or list of steps, and sensors that are off."""
    cpus(root, 8)
    for members, steps in ((range(4), XU3_LITTLE_MHZ), (range(4, 8), XU3_BIG_MHZ)):
        policy(root, members, steps, legacy=True, listed=False)
        times = "\n".join(f"{1000 * step} 7" for step in reversed(steps))
        put(policy_folder(root, members[0]) / "stats", time_in_state=times)
    return vendor_sensors(root)


def xu3_mainline(root):
    cpus(root, 8)
    policy(root, range(4), XU3_LITTLE_MHZ, capacity=539)
    policy(root, range(4, 8), XU3_BIG_MHZ, capacity=1024)
    put(root / "class/thermal/thermal_zone0", type="cpu0-thermal", temp=51000)
    return hwmon_sensors(root)


def rk3588(root, tops=(2400, 2400)):
    slow = [408, 600, 816, 1008, 1200, 1416, 1608, 1800]
    policy(cpus(root, 8), range(4), slow, capacity=414)
    for members, top in zip(((4, 5), (6, 7)), tops, strict=True):
        policy(root, members, [*slow, 2016, 2208, top], capacity=1024 * top // max(tops))
    for cpu in range(8):
        midr = "0x00000000412fd050" if cpu < 4 else "0x00000000414fd0b0"
        put(root / CPU / f"cpu{cpu}/regs/identification", midr_el1=midr)
    return root


def take_offline(root, members, still_online):
    """A whole policy goes offline. Reading a folder fails, as reading its files does with EBUSY."""
    put(root / CPU, online=still_online)
    for path in [path for path in policy_folder(root, members[0]).resolve().rglob("*") if path.is_file()]:
        path.unlink()
        path.mkdir()
    for cpu in members:
        put(root / CPU / f"cpu{cpu}", online=0)
        (root / CPU / f"cpu{cpu}/cpu_capacity").unlink(missing_ok=True)
    return root


def read_only(root):
    """As for a user with no permission. With no write bit, sysfs refuses even root."""
    for path in (root / CPU).rglob("*"):
        if path.is_file():
            path.chmod(0o444)
    return root
