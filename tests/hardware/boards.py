"""Trees for whole boards, with devfreq nodes and a device tree. The figures are Linux's and Rockchip's."""

import os
import struct

from clmap.hardware.linux.devices import FoundDevice
from tests.hardware import trees
from tests.hardware.trees import CPU, put

BASE = "firmware/devicetree/base"
DEVICES = {
    "cpu": FoundDevice("cpu", "cpu", "pocl"),
    "gpu": FoundDevice("gpu", "Mali", "arm", compute_units=4),
}

A53 = {408: 0.825, 600: 0.825, 816: 0.85, 1008: 0.925, 1200: 1.0, 1416: 1.125}
A72 = {408: 0.825, 600: 0.825, 816: 0.825, 1008: 0.875, 1200: 0.95, 1416: 1.025, 1608: 1.1, 1800: 1.2}
T860 = {200: 0.825, 297: 0.825, 400: 0.825, 500: 0.875, 600: 0.925, 800: 1.1}
A55 = {408: 0.675, 1008: 0.675, 1200: 0.7125, 1416: 0.7625, 1608: 0.85, 1800: 0.95}
A76 = {408: 0.675, 1200: 0.675, 1416: 0.725, 1608: 0.7625, 1800: 0.85, 2016: 0.925, 2208: 0.9875, 2400: 1.0}
G610 = {300: 0.675, 400: 0.675, 500: 0.675, 600: 0.675, 700: 0.7, 800: 0.75, 900: 0.8, 1000: 0.85}


def devfreq(root, name, mhz, **files):
    """A node at its lowest step, with its steps listed in falling order as Rockchip's are."""
    hz = [round(step * 1e6) for step in mhz]
    standard = {
        "available_frequencies": " ".join(map(str, reversed(hz))),
        "available_governors": "rknpu_ondemand dmc_ondemand userspace simple_ondemand",
        "governor": "simple_ondemand",
        "cur_freq": hz[0],
        "min_freq": hz[0],
        "max_freq": hz[-1],
    }
    put(root / "class/devfreq" / name, **standard | files)
    return root / "class/devfreq" / name


def cooling(root, kind, state, number=0):
    put(root / f"class/thermal/cooling_device{number}", type=kind, cur_state=state)


def cells(node, **properties):
    node.mkdir(parents=True, exist_ok=True)
    for name, values in properties.items():
        (node / name.replace("_", "-")).write_bytes(struct.pack(f">{len(values)}I", *values))


def point(node, mhz, volts):
    cells(node, opp_hz=divmod(mhz * 10**6, 2**32), opp_microvolt=[round(volts * 1e6), 500_000, 1_300_000])


def rated(root, name, handle, points, coefficient, owner=None):
    """A node of the device tree with its table of points, and the link to it from its `owner`."""
    node, table = root / BASE / name, root / BASE / f"opp-table-{handle}"
    cells(
        node,
        operating_points_v2=[handle],
        **{"dynamic_power_coefficient": [coefficient]} if coefficient else {},
    )
    cells(table, phandle=[handle])
    for mhz, volts in points.items():
        point(table / f"opp-{mhz}000000", mhz, volts)
    if owner:
        owner.mkdir(exist_ok=True)
        (owner / "of_node").symlink_to(os.path.relpath(node, owner))


def board(root, clusters, node, gpu_points, gpu_coefficient):
    """`clusters` has each policy's CPUs, capacity, points and coefficient."""
    trees.cpus(root, clusters[-1][0][-1] + 1)
    for handle, (members, capacity, points, coefficient) in enumerate(clusters, 1):
        trees.policy(root, members, points, capacity=capacity, follows=True)
        for cpu in members:
            rated(root, f"cpus/cpu@{cpu}", handle, points, coefficient, root / CPU / f"cpu{cpu}")
    folder = devfreq(root, node, gpu_points)
    rated(root, f"gpu@{node[:8]}", 99, gpu_points, gpu_coefficient, folder / "device")
    return root


def rk3399(root, little=100, big=436, gpu=2640):
    return board(root, [(range(4), 381, A53, little), ((4, 5), 1024, A72, big)], "ff9a0000.gpu", T860, gpu)


def _rk3588(root, node, little, big):
    clusters = [(range(4), 397, A55, little), ((4, 5), 1024, A76, big), ((6, 7), 1024, A76, big)]
    return board(root, clusters, node, G610, 2982)


def rk3588_mainline(root):
    return _rk3588(root, "fb000000.gpu-panthor", 228, 416)


def rk3588_vendor(root):
    """With the memory's and the NPU's nodes, points for other grades of chip, and a USB-PD contract."""
    _rk3588(root, "fb000000.gpu", 100, 300)
    devfreq(root, "dmc", [528, 1068, 1560, 2112], governor="dmc_ondemand")
    devfreq(root, "fdab0000.npu", G610, governor="rknpu_ondemand")
    for handle in (1, 2):
        point(root / BASE / f"opp-table-{handle}/opp-j-m-1416000000", 1416, 0.9)
        point(root / BASE / f"opp-table-{handle}/opp-2256000000", 2256, 1.0)
    put(
        root / "class/power_supply/tcpm-source-psy-4-0022",
        type="USB",
        voltage_now=20000000,
        current_now=2250000,
    )
    put(root / "class/hwmon/hwmon0", name="tcpm_source_psy_4_0022", in1_input=20000, curr1_input=2250)
    return root


def ina3221(root, number, **rails):
    """`rails` has each channel's milliamperes, at 5 V."""
    folder = root / f"class/hwmon/hwmon{number}"
    put(folder, name="ina3221", update_interval=2, curr4_input=sum(rails.values()), in4_input=4000)
    for channel, (label, milliamperes) in enumerate(rails.items(), 1):
        files = {
            f"in{channel}_label": label,
            f"in{channel}_input": 5000,
            f"curr{channel}_input": milliamperes,
        }
        put(folder, **files)
    return folder


def jetson(root):
    """An Orin Nano, drawing 4.5 W."""
    trees.cpus(root, 6)
    for members in (range(4), (4, 5)):
        trees.policy(root, members, [115.2, 729.6, 1510.4], capacity=1024, follows=True)
    devfreq(root, "17000000.ga10b", [306, 408, 510, 624.75], governor="nvhost_podgov")
    ina3221(root, 1, VDD_IN=900, VDD_CPU_GPU_CV=200, VDD_SOC=300)
    return root
