"""A paced loop on a made-up board: its speed and its watts follow the clocks in a sysfs tree.

    python tests/paced.py FRAMES PERIOD_S [marked] [heavier] [noisy] [telling]

The tree is `trees.two_clusters` with `add_meter`. The program appends a line to `$DRAWN`: its age in seconds,
and the joules above idle that each frame drew. `$COSTS` may replace `cost` with a table, as JSON:
{"big@1800": [seconds, watts]}. If telling, it prints each frame's setting, before it and as it works.
"""

import json
import os
import random
import sys
import time
from contextlib import nullcontext
from pathlib import Path

IDLE_W, TOP_S = 2.0, 0.02
METER = "class/hwmon/hwmon0"


def cost(cluster, mhz):
    """A frame's seconds, and its watts above idle."""
    if cluster == "big":
        return TOP_S * (0.2 + 0.8 * 2000 / mhz), 0.3 + 5 * (mhz / 2000) ** 3
    return 2.5 * TOP_S * (0.2 + 0.8 * 1400 / mhz), 0.2 + 1 * (mhz / 1400) ** 3


def add_meter(root):
    (root / METER).mkdir(parents=True)
    for name, value in {"name": "ina226", "update_interval": 2, "power1_input": int(IDLE_W * 1e6)}.items():
        (root / METER / name).write_text(f"{value:>12}\n")
    return root


class Board:
    def __init__(self):
        self.root = Path(os.environ["CLMAP_SYSFS_ROOT"])
        self.meter = os.open(self.root / METER / "power1_input", os.O_WRONLY)
        self.costs = json.loads(os.environ.get("COSTS", "{}"))
        self.above_idle_j = []

    def setting(self):
        from tests.hardware import trees

        cpu, cluster = (0, "little") if os.sched_getaffinity(0) == {0} else (1, "big")
        top_khz = int((trees.policy_folder(self.root, cpu) / "cpuinfo_max_freq").read_text())
        return cluster, trees.set_mhz(self.root, cpu) or top_khz // 1000

    def work(self, amount):
        cluster, mhz = self.worked_at = self.setting()
        time_s, watts = self.costs[f"{cluster}@{mhz}"] if self.costs else cost(cluster, mhz)
        started_s = time.perf_counter()
        self.draw(IDLE_W + watts)
        time.sleep(amount * time_s)
        self.draw(IDLE_W)
        self.above_idle_j.append(watts * (time.perf_counter() - started_s))

    def draw(self, watts):
        os.pwrite(self.meter, f"{int(watts * 1e6):>12}\n".encode(), 0)


def main(frames, period_s, *options):
    import numpy as np

    import clmap as cl

    board, queue = Board(), cl.CommandQueue(context := cl.create_some_context(interactive=False))
    source = "kernel void first(global int *a) { a[0]++; } kernel void second(global int *a) { a[1] = a[0]; }"
    program, values = cl.Program(context, source).build(), np.zeros(2, np.int32)
    first, second, buffer = program.first, program.second, cl.Buffer(context, cl.mem_flags.READ_WRITE, 8)
    due_s, noise = time.perf_counter(), random.Random(0)
    for number in range(int(frames)):
        before = board.setting() if "telling" in options else None
        cl.enqueue_copy(queue, buffer, values)
        with cl.frame() if "marked" in options else nullcontext():
            first(queue, (1,), None, buffer).wait()
            amount = 1.5 if "heavier" in options and number >= int(frames) // 2 else 1
            board.work(amount * noise.lognormvariate(0, 0.05 * ("noisy" in options)))
            second(queue, (1,), None, buffer)
            cl.enqueue_copy(queue, values, buffer)
        if before:
            print("{}@{} {}@{}".format(*before, *board.worked_at))
        due_s = max(due_s + float(period_s), time.perf_counter())
        time.sleep(max(due_s - time.perf_counter(), 0))
    assert list(values) == [int(frames)] * 2
    with open(os.environ.get("DRAWN", os.devnull), "a") as stream:
        born_s = int(Path("/proc/self/stat").read_text().split()[21]) / os.sysconf("SC_CLK_TCK")
        print(time.clock_gettime(time.CLOCK_BOOTTIME) - born_s, *board.above_idle_j, file=stream)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    main(*sys.argv[1:])
