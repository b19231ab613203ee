"""What controlling the host costs: pinning, the keeper and the sampler.

    python -m benchmarks.host_control

It runs on a directory tree that calls CPU 0 little and CPU 1 big. Pinning and the keeper are real. Writes go
to plain files, so the figure for a clock switch leaves out the kernel's work and the regulator's.
"""

import itertools
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from clmap.hardware.linux.host import HostPlatform
from clmap.hardware.linux.leasing.lease import Lease
from clmap.hardware.protocol import Caps
from tests.hardware import trees
from tests.keeper.rig import keeper_pids

CLIENTS = 50


def median_s(function: Callable[[], object], number: int = 1) -> float:
    return statistics.median(timeit.repeat(function, number=number, repeat=201)) / number


def show_rest(root: Path, name: str) -> None:
    """What the keeper takes while nobody asks it anything."""
    (keeper,) = keeper_pids(root)
    folder = Path(f"/proc/{keeper}")

    def used_s() -> float:
        return int((folder / "schedstat").read_text().split()[0]) * 1e-9

    time.sleep(0.5)
    before_s = used_s()
    time.sleep(5)
    resident = int((folder / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    print(f"the keeper, {name:28} {(used_s() - before_s) / 5:7.2%} of a core {resident / 1e6:6.1f} MB")


def main(folder: Path) -> None:
    root = trees.hwmon_sensors(trees.two_clusters(folder / "sys"))
    trees.put(root / "class/thermal/thermal_zone0", type="soc-thermal", temp=40000)
    os.environ.update(CLMAP_SYSFS_ROOT=str(root), CLMAP_STATE_DIR=str(folder / "state"))
    mask = os.sched_getaffinity(0)
    system_call_s = median_s(lambda: os.sched_setaffinity(0, mask), 100)
    platform = HostPlatform(devices={})
    started_s = time.perf_counter()
    platform.apply("big", 2000)
    first_s = time.perf_counter() - started_s

    clocks, clusters = itertools.cycle((800, 2000)), itertools.cycle(("little", "big"))
    rows = {
        "sched_setaffinity, no change": system_call_s,
        "apply, no change": median_s(lambda: platform.apply("big", 2000), 100),
        "apply, another clock": median_s(lambda: platform.apply("big", next(clocks))),
        "apply, another cluster": median_s(lambda: platform.apply(next(clusters), None)),
        "apply, another cluster and clock": median_s(lambda: platform.apply(next(clusters), 600)),
        "first write (starts the keeper)": first_s,
    }
    show_rest(root, "with one client")
    others = [Lease(root) for _ in range(CLIENTS - 1)]
    for lease in others:
        lease.ask(clocks={"big": 200})
    rows[f"another clock, {CLIENTS} clients"] = median_s(lambda: platform.apply("big", next(clocks)))
    for lease in others:
        lease.follow()
    show_rest(root, f"with {CLIENTS} clients")
    for lease in others[1:]:
        lease.close()
    others[0].ask(caps=Caps(max_temp=70, max_power=10))
    show_rest(root, "watching two caps")
    others[0].ask(caps=Caps(max_temp=45, max_power=10))
    show_rest(root, "near a cap")
    others[0].close()
    for name, seconds in rows.items():
        print(f"{name:34} {1e6 * seconds:10.1f} us {seconds / system_call_s:10.1f} x")

    platform.start_metering()
    used_s = time.process_time()
    time.sleep(3)
    print(f"sampling four INA231 rails takes {(time.process_time() - used_s) / 3:.1%} of a core")
    platform.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        main(Path(name))
