"""What controlling the host costs: pinning, the guardian and the sampler.

    python -m benchmarks.host_control

It runs on a directory tree that calls CPU 0 little and CPU 1 big. Pinning is real. Writes go to plain files,
so the figure for a clock switch leaves out the kernel's work and the regulator's.
"""

import itertools
import os
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from clmap.hardware.linux.host import HostPlatform
from tests.hardware import trees


def best_s(function: Callable[[], object], number: int) -> float:
    return min(timeit.repeat(function, number=number, repeat=9)) / number


def main(folder: Path) -> None:
    root = trees.hwmon_sensors(trees.two_clusters(folder / "sys"))
    os.environ.update(CLMAP_SYSFS_ROOT=str(root), CLMAP_STATE_DIR=str(folder / "state"))
    mask = os.sched_getaffinity(0)
    system_call_s = best_s(lambda: os.sched_setaffinity(0, mask), 2000)
    platform = HostPlatform()
    started_s = time.perf_counter()
    platform.apply("big", 2000)
    first_s = time.perf_counter() - started_s

    clocks, clusters = itertools.cycle((800, 2000)), itertools.cycle(("little", "big"))
    rows = {
        "sched_setaffinity, no change": system_call_s,
        "apply, no change": best_s(lambda: platform.apply("big", 2000), 2000),
        "apply, another clock": best_s(lambda: platform.apply("big", next(clocks)), 20),
        "apply, another cluster": best_s(lambda: platform.apply(next(clusters), None), 20),
        "first write (guardian, record)": first_s,
    }
    for name, seconds in rows.items():
        print(f"{name:32} {1e6 * seconds:10.1f} us {seconds / system_call_s:10.1f} x")

    platform.start_metering()
    used_s = time.process_time()
    time.sleep(3)
    print(f"sampling four INA231 rails takes {(time.process_time() - used_s) / 3:.1%} of a core")
    platform.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        main(Path(name))
