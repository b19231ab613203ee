"""`auto` with no model against plain pyopencl, in wall time of whole processes. Needs PoCL and Intel.

    python -m benchmarks.auto mixed
    python -m benchmarks.auto workloads [NAME:SIZE...]

A first run starts with an empty state folder: no history, no analysis and no cached build. The drivers'
own caches are warm on both sides.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time

HOMES = {"PoCL": "portable", "Intel": "intel"}
WORKLOADS = (
    "gemm:large",
    "mri-q:medium",
    "spmv:large",
    "stream:large",
    "cg:medium",
    "lu:medium",
    "floyd:small",
)
RUN_S = 1.1

MIXED = """
import numpy as np, pyopencl as cl
context = cl.create_some_context(False)
queue = cl.CommandQueue(context)
program = cl.Program(context, '''
kernel void waves(global float *a) {
    float x = a[get_global_id(0)];
    for (int k = 0; k < 16; k++) x = sin(x) + pow(exp(-x * x), 0.3f);
    a[get_global_id(0)] = x;
}
kernel void update(global float *b, global const float *c) {
    int i = get_global_id(0);
    b[i] = b[i] * 0.5f + c[i];
}''').build()
waves, update, n = program.waves, program.update, 1 << 20
flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
a, b, c = (cl.Buffer(context, flags, hostbuf=np.ones(size, np.float32)) for size in (n // 32, n, n))
for _ in range(TURNS):
    for _ in range(WAVES):
        waves(queue, (n // 32,), None, a)
    for _ in range(UPDATES):
        update(queue, (n,), None, b, c)
    queue.finish()
"""


def wall_s(arguments: list[str], home: str, state: str | None = None) -> float:
    """Plain pyopencl without a state folder."""
    variables = {"CLMAP_STATE_DIR": state, "CLMAP_SYSFS_ROOT": state} if state else {"CLMAP_DISABLE": "1"}
    command = [sys.executable, "-W", "ignore", *arguments]
    started_s = time.perf_counter()
    environment = {**os.environ, "PYOPENCL_CTX": HOMES[home], **variables}
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started_s


def mixed() -> None:
    def program(turns: int = 300, waves: int = 1, updates: int = 40, first: str = "") -> list[str]:
        return ["-c", f"{first}\nTURNS, WAVES, UPDATES = {turns}, {waves}, {updates}\n{MIXED}"]

    start_s = min(wall_s(program(1), home) for home in [*HOMES, *HOMES])
    plain_s = {home: wall_s(program(), home) for home in HOMES}
    best_s = min(plain_s.values())
    ideal_s = wall_s(program(updates=0), "Intel") + wall_s(program(waves=0), "PoCL") - start_s
    print(*(f"{home} {time_s:.1f} s," for home, time_s in plain_s.items()), f"ideal {best_s / ideal_s:.2f}x")
    for home in HOMES:
        with tempfile.TemporaryDirectory() as state:
            first, second = (best_s / wall_s(program(first="import clmap"), home, state) for _ in range(2))
        print(f"auto from {home}, times as fast as the better driver: first {first:.2f}, second {second:.2f}")


def workloads(*names: str) -> None:
    for name in names or WORKLOADS:
        for home in HOMES:
            arguments = ["-m", "clmap.workloads", *name.split(":"), "--repeat"]
            repeats = 4
            while (took_s := wall_s([*arguments, str(repeats)], home)) < RUN_S:
                repeats = math.ceil(repeats * min(8, 1.3 * RUN_S / max(took_s - 0.3, 0.05)))
            arguments.append(str(repeats))
            with tempfile.TemporaryDirectory() as state:
                pairs_s = [(wall_s(arguments, home), wall_s(arguments, home, state)) for _ in range(5)]
            plain_s = statistics.median(plain for plain, _ in pairs_s)
            first, warm = (
                pairs_s[0][1] / plain_s,
                statistics.median(ours / plain for plain, ours in pairs_s[2:]),
            )
            print(
                f"{name} from {home}: {plain_s:.1f} s plain, first {first:.2f}x, warm {warm:.2f}x", flush=True
            )


if __name__ == "__main__":
    {"mixed": mixed, "workloads": workloads}[sys.argv[1]](*sys.argv[2:])
