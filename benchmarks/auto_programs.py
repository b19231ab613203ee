"""The programs that `benchmarks/auto.py` times."""

import os
import zlib
from pathlib import Path

from benchmarks.machine import INTEL, POCL, c_program

HOMES = {"pocl": POCL, "intel": INTEL}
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

WAVES = """
import sys, numpy as np, pyopencl as cl
LAUNCHES, STEPS = map(int, sys.argv[1:])
queue, n = cl.CommandQueue(context := cl.create_some_context(False)), 1 << 14
waves = cl.Program(context, '''
kernel void waves(global float *a, int steps) {
    float t = get_global_id(0) * 1e-4f, sum = 0;
    for (int k = 1; k <= steps; k++) sum += pow(1.5f + sin(t * k), exp(-t));
    a[get_global_id(0)] = sum;
}''').build().waves
a = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * n)
for _ in range(LAUNCHES):
    waves(queue, (n,), (64,), a, np.int32(STEPS))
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


def words(case: str, turns: int, home: str) -> list[str]:
    """What follows `clmap run`. Its time grows with `turns`."""
    if case == "ffmpeg":
        chain = "format=yuv420p,hwupload,unsharp_opencl,avgblur_opencl=3,hwdownload,format=yuv420p"
        return [
            *("ffmpeg", "-v", "error", "-init_hw_device", f"opencl=o:,platform_name={HOMES[home]}"),
            *("-filter_hw_device", "o", "-f", "lavfi", "-i", "testsrc=s=320x240", "-frames:v", str(turns)),
            *("-vf", chain, "-f", "null", "-"),
        ]
    if form := {"c-tiny": "once", "c-waves": "waves"}.get(case):
        return [c_program("launches"), HOMES[home], f"{form}={turns}"]
    if case.startswith("c:"):
        return [c_program("algorithms"), HOMES[home], *case.split(":")[1:]]
    scripts = {
        "mixed": (MIXED, turns, 1, 40),
        "ahead": (WAVES, turns, 32),
        "lone": (WAVES, 1, turns),
        "arrays": (ARRAYS, turns),
        "opencv": (OPENCV, turns),
        "tinygrad": (TINYGRAD, turns),
    }
    if case in scripts:
        return script(*scripts[case])
    return ["-m", "clmap.workloads", *case.split(":"), "--repeat", str(turns)]


def script(text: str, *arguments: int) -> list[str]:
    path = Path(os.environ["CLMAP_STATE_DIR"], f"script{zlib.crc32(text.encode())}.py")
    if not path.exists():
        path.write_text(text)
    return [str(path), *map(str, arguments)]
