"""`auto` with no model against the plain program, in wall time of whole processes. Needs PoCL and Intel.

    python -m benchmarks.auto [--runs N] [--first-runs N] [--homes pocl,intel] CASE...

A case is `mixed`, `arrays`, `ffmpeg`, `opencv`, `tinygrad`, a workload's NAME:SIZE, `workloads` for twenty
of those, `handover` or `peak`. Each is repeated to last about 3 s. A first run starts with an empty state
folder: no history, no analysis and no cached build. The drivers' own caches are warm on both sides. "With
history" is the median of N mapped runs after the first two. Each mapped run is taken against the plain run
just before it, since a machine's speed drifts.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.machine import CLMAP, INTEL, POCL, isolated

HOMES = {"pocl": POCL, "intel": INTEL}
RUN_S = 3.0
WORKLOADS = (
    *("gemm:large", "mri-q:medium", "spmv:large", "stream:large", "cg:medium", "lu:medium", "floyd:small"),
    *(
        "bfs:medium",
        "blur:large",
        "cipher:large",
        "fft:large",
        "histogram:large",
        "kmeans:medium",
        "mlp:medium",
    ),
    *("nbody:medium", "options:large", "scan:large", "sort:medium", "srad:medium", "mandelbrot:medium"),
)

MIXED = """
import sys, numpy as np, pyopencl as cl
TURNS, WAVES, UPDATES = map(int, sys.argv[1:])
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


ARRAYS = """
import sys, numpy as np, pyopencl as cl, pyopencl.array as cla
queue = cl.CommandQueue(context := cl.create_some_context(False))
step = cla.to_device(queue, np.linspace(0, 1, 1 << 18, dtype=np.float32))
total = step.copy()
for _ in range(int(sys.argv[1])):
    total = total * np.float32(0.5) + step
    cla.dot(step, total).get()
"""

OPENCV = """
import sys, cv2, numpy as np
frame = cv2.UMat(np.random.default_rng(0).integers(0, 255, (720, 1280, 3), np.uint8))
for _ in range(int(sys.argv[1])):
    grey = cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (7, 7), 0)
    cv2.absdiff(grey, cv2.resize(cv2.resize(grey, (640, 360)), (1280, 720))).get()
"""

TINYGRAD = """
import sys
from tinygrad import Tensor
weights, values = Tensor.ones(384, 384).contiguous().realize(), Tensor.ones(384, 384).contiguous().realize()
for _ in range(int(sys.argv[1])):
    values = (values @ weights / 384).tanh().realize()
values.numpy()
"""

HANDOVER = """
import statistics, time, numpy as np, pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(False))
program = cl.Program(context, '''
kernel void here(global int *a) { a[0]++; }
kernel void there(global int *a) { a[0]++; }''').build()
ones = np.ones(16 << 20, np.int32)
a, b = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=ones) for _ in range(2))
here, there = program.here, program.there
def took_s(action):
    started_s = time.perf_counter()
    action().wait()
    return time.perf_counter() - started_s
turns = [
    [took_s(lambda: kernel(queue, (1,), None, a)) for kernel in (there, here)]
    + [took_s(lambda: cl.enqueue_copy(queue, b, a))] for _ in range(41)
]
away_s, back_s, copy_s = map(statistics.median, zip(*turns))
print(f"{away_s * 1e6:.0f} us there and {back_s * 1e6:.0f} us back, with a launch each:",
      f"{max(away_s, back_s) / copy_s:.1%} of a copy ({copy_s * 1e3:.1f} ms)")
"""

PEAK = """
import time, numpy as np, pyopencl as cl
queue, n = cl.CommandQueue(context := cl.create_some_context(False)), 64 << 20
kernel = cl.Program(context, '''
kernel void k(global const int *a, global const int *b, global int *c) {
    int i = get_global_id(0);
    c[i] += a[i] * b[i];
}''').build().k
buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * n) for _ in range(3)]
for buffer in buffers:
    cl.enqueue_fill_buffer(queue, buffer, np.int32(1), 0, 4 * n)
end_s = time.monotonic() + 6
while time.monotonic() < end_s:
    kernel(queue, (n,), None, *buffers).wait()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""

Command = Callable[[int, str], list[str]]
"""A program's words, from how often it repeats and its home."""


class Runs(NamedTuple):
    first: int
    later: int


class Result(NamedTuple):
    plain_s: float
    noise: float
    """The slowest plain run over the fastest."""
    first: float
    later: float
    """Both are mapped times over plain ones."""

    def __str__(self) -> str:
        plain = f"{self.plain_s:.1f} s plain (varying {self.noise:.2f}x)"
        return f"{plain}, first {self.first:.2f}x, with history {self.later:.2f}x"


def script(text: str) -> str:
    path = Path(os.environ["CLMAP_STATE_DIR"], f"script{abs(hash(text))}.py")
    path.write_text(text)
    return str(path)


def command_of(case: str) -> Command:
    if case == "ffmpeg":
        chain = "format=yuv420p,hwupload,unsharp_opencl,avgblur_opencl=3,hwdownload,format=yuv420p"
        return lambda turns, home: [
            *("ffmpeg", "-v", "error", "-init_hw_device", f"opencl=o:,platform_name={HOMES[home]}"),
            *("-filter_hw_device", "o", "-f", "lavfi", "-i", "testsrc=s=320x240", "-frames:v", str(turns)),
            *("-vf", chain, "-f", "null", "-"),
        ]
    if text := {"arrays": ARRAYS, "opencv": OPENCV, "tinygrad": TINYGRAD}.get(case):
        return lambda turns, home: [script(text), str(turns)]
    return lambda turns, home: ["-m", "clmap.workloads", *case.split(":"), "--repeat", str(turns)]


def run(words: list[str], home: str, state: str | None = None, *flags: str) -> tuple[float, str]:
    """Its wall time and its output. Without a state folder, it runs without clmap."""
    variables = {"CLMAP_STATE_DIR": state} if state else {"CLMAP_DISABLE": "1"}
    variables |= {
        "PYOPENCL_CTX": HOMES[home].lower(),
        "OPENCV_OPENCL_DEVICE": f"{HOMES[home]}:CPU:",
        "DEV": "CL",
    }
    # tinygrad takes the first driver.
    variables["OCL_ICD_PLATFORM_SORT"] = "none"
    variables["OCL_ICD_VENDORS"] = str(vendors_with_first(home))
    python = [] if words[0] == "ffmpeg" else [sys.executable, "-W", "ignore"]
    command = [*CLMAP, "run", *flags, *words] if state else [*python, *words]
    started_s = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE, text=True)
    time_s = time.perf_counter() - started_s
    while state and has_helpers():
        time.sleep(0.02)
    return time_s, done.stdout


def has_helpers() -> bool:
    """A build that outlives its run must not slow the next one."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if b"mapper/start.py\0worker" in path.read_bytes():
                return True
    return False


def vendors_with_first(home: str) -> Path:
    """The loader lists drivers in the order of the folder, which is not that of their names."""
    both, folder = Path(os.environ["OCL_ICD_VENDORS"]), Path(os.environ["CLMAP_STATE_DIR"], f"vendors-{home}")
    if not folder.exists():
        folder.mkdir()
        for name in "ab":
            (folder / f"{name}.icd").touch()
        wanted = sorted(both.iterdir(), key=lambda path: not path.name.startswith(home))
        for name, path in zip(os.listdir(folder), wanted, strict=True):
            (folder / name).write_bytes(path.read_bytes())
    return folder


def against_plain(words: list[str], home: str, runs: Runs) -> Result:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:

        def pair_s(folder: int) -> tuple[float, float]:
            return run(words, home)[0], run(words, home, f"{state}/{folder}")[0]

        firsts_s = [pair_s(turn) for turn in range(runs.first)]
        run(words, home, f"{state}/0")
        pairs_s = [pair_s(0) for _ in range(runs.later)]
    plains_s = [plain for plain, _ in firsts_s + pairs_s]
    return Result(
        statistics.median(plain for plain, _ in pairs_s),
        max(plains_s) / min(plains_s),
        statistics.median(ours / plain for plain, ours in firsts_s),
        statistics.median(ours / plain for plain, ours in pairs_s),
    )


def repeated(case: str, homes: list[str], runs: Runs) -> None:
    command = command_of(case)
    for home in homes:
        run(command(1, home), home)
        start_s, turns = run(command(1, home), home)[0], 2
        while (took_s := run(command(turns, home), home)[0]) < 0.9 * RUN_S:
            turns = math.ceil(turns * min(20, (1.1 * RUN_S - start_s) / max(took_s - start_s, 0.05)))
        found = against_plain(command(turns, home), home, runs)
        line = f"{case} from {home}: {found}"
        if case == "arrays" and home == "pocl":
            on_intel_s = statistics.median(
                [run(command(turns, "intel"), "intel")[0] for _ in range(runs.later + 1)][1:]
            )
            line += f", which is {found.later * found.plain_s / on_intel_s:.2f}x its plain time on Intel"
        print(line, flush=True)


def mixed(homes: list[str], runs: Runs) -> None:
    def least_s(home: str, *counts: int) -> float:
        return min(run([script(MIXED), *map(str, counts)], home)[0] for _ in range(3))

    turns = math.ceil(50 * RUN_S / (least_s("intel", 50, 1, 40) - least_s("intel", 1, 1, 40)))
    ideal_s = least_s("intel", turns, 1, 0) + least_s("pocl", turns, 0, 40) - least_s("pocl", 1, 0, 1)
    for home in homes:
        found = against_plain([script(MIXED), str(turns), "1", "40"], home, runs)
        share = ideal_s / (found.later * found.plain_s)
        print(f"mixed from {home}: {found}, which is {share:.2f} of the ideal", flush=True)


def handover(homes: list[str], runs: Runs) -> None:
    for home in homes:
        flags = "--policy", "home", "--pin", f"there=all:cpu-{'intel' if home == 'pocl' else 'pocl'}"
        print(
            f"64 MB from {home}: {run([script(HANDOVER)], home, os.environ['CLMAP_STATE_DIR'], *flags)[1]}",
            end="",
        )


def peak(homes: list[str], runs: Runs) -> None:
    for home in homes:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
            # The driver's compiler would add to the peak of a first plain run.
            _, plain, first, second = (
                int(run([script(PEAK)], home, given)[1]) for given in (None, None, state, state)
            )
        print(
            f"768 MB of buffers from {home}: peak {first / plain:.2f}x, and then {second / plain:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--first-runs", type=int, default=5)
    parser.add_argument("--homes", default="pocl,intel")
    parser.add_argument("cases", nargs="+")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(isolated(folder))
        for name in [name for case in asked.cases for name in (WORKLOADS if case == "workloads" else [case])]:
            if special := {"mixed": mixed, "handover": handover, "peak": peak}.get(name):
                special(asked.homes.split(","), Runs(asked.first_runs, asked.runs))
            else:
                repeated(name, asked.homes.split(","), Runs(asked.first_runs, asked.runs))
