"""What clmap costs, as ratios to plain pyopencl in the same run. Needs PoCL and Intel's CPU runtime.

    python -m benchmarks.overhead [CASE...]

A patched process cannot be plain again, so each side of a ratio is a child process. The children take
turns, and each figure is the median over the turns of the ratio between neighbouring ones.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TURNS = 41
POCL, INTEL = "Portable", "Intel"
SOURCE = """
kernel void advance(global float *out, global const float *in, float dt, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] += dt * in[i];
}
"""
SVM = {"CLMAP_PLATFORM": "odroid-xu3", "CLMAP_POLICY": "svm"}
LOG = {"CLMAP_LOG": "log.jsonl"}


def serve(driver: str, form: str) -> None:
    """In a child: time one burst of launches for each line of input."""
    import numpy as np

    import clmap as cl

    (device,) = next(found for found in cl.get_platforms() if driver in found.name).get_devices()[:1]
    context = cl.Context([device])
    queue, kernel = cl.CommandQueue(context), cl.Program(context, SOURCE).build().advance
    out, given = (cl.Buffer(context, cl.mem_flags.READ_WRITE, 256) for _ in range(2))
    for buffer in (out, given):
        cl.enqueue_copy(queue, buffer, np.zeros(64, np.float32))
    if form not in ("plain", "plain wait"):
        kernel.set_scalar_arg_dtypes([None, None, np.float32, np.int32])
    dt, n, counter = np.float32(0.5), np.int32(64), iter(range(1 << 20, 1 << 21))
    kernel.set_args(out, given, dt, n)
    launches: dict[str, Callable[[], Any]] = {
        "plain": lambda: kernel(queue, (64,), None, out, given, dt, n),
        "typed": lambda: kernel(queue, (64,), None, out, given, 0.5, 64),
        "changing": lambda: kernel(queue, (64,), None, out, given, time.monotonic(), next(counter)),
        "enqueue": lambda: cl.enqueue_nd_range_kernel(queue, kernel, (64,), None),
        "plain wait": lambda: kernel(queue, (64,), None, out, given, dt, n).wait(),
        "typed wait": lambda: kernel(queue, (64,), None, out, given, 0.5, 64).wait(),
    }
    launch, count = launches[form], 500 if "wait" in form else 5000
    log = sys.modules.get("clmap.intercept.session")
    for _ in sys.stdin:
        started_s = time.perf_counter()
        for _ in range(count):
            launch()
        if log and os.environ.get("CLMAP_LOG"):
            # Writing the records is part of the price, though a thread would otherwise do it later.
            log.current().journal.writer.flush()
        each_s = (time.perf_counter() - started_s) / count
        queue.finish()
        print(each_s, flush=True)


def child(*arguments: str, **options: Any) -> "subprocess.Popen[str]":
    command = [sys.executable, "-W", "ignore", __file__, "--child", *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)


def in_turns(form: str, variables: dict[str, str], home: str, plain_on: str) -> str:
    sides = [
        child("serve", plain_on, form, env={**os.environ, "CLMAP_DISABLE": "1"}),
        child("serve", home, form, env={**os.environ, **variables}),
    ]
    times_s = []
    for side in sides * (TURNS + 3):
        assert side.stdin and side.stdout
        print(file=side.stdin, flush=True)
        times_s.append(float(side.stdout.readline()))
    for side in sides:
        side.communicate()
    plain_s, ours_s = times_s[6::2], times_s[7::2]
    ratio = statistics.median(ours / plain for plain, ours in zip(plain_s, ours_s, strict=True))
    return f"{ratio:.2f}x  ({statistics.median(plain_s) * 1e6:.1f} us plain)"


def home() -> None:
    for name, variables in [("svm", SVM), ("svm, log on", SVM | LOG), ("auto", {}), ("auto, log on", LOG)]:
        for form in ("plain", "typed", "changing", "enqueue"):
            print(f"enqueue at home, {name}, {form}: {in_turns(form, variables, POCL, POCL)}", flush=True)


def wait() -> None:
    for name, variables in [("svm", SVM), ("auto", {})]:
        for form in ("plain wait", "typed wait"):
            print(f"tiny launch on PoCL, {name}, {form}: {in_turns(form, variables, POCL, POCL)}", flush=True)


def moved() -> None:
    for home_driver, target, device in [(POCL, INTEL, "cpu-intel"), (INTEL, POCL, "cpu-pocl")]:
        for form in ("plain wait", "typed wait"):
            ratio = in_turns(form, {"CLMAP_POLICY": f"fixed:all:{device}"}, home_driver, target)
            print(f"moved to {device}, {form}: {ratio}", flush=True)


def cold_builds(driver: str) -> None:
    """In a child: seconds to build some of the workloads' programs, made new to every cache."""
    import clmap as cl
    from clmap.workloads import registry

    (device,) = next(found for found in cl.get_platforms() if driver in found.name).get_devices()[:1]
    context, times_s = cl.Context([device]), []
    for name in registry.names()[::8]:
        source = f"{registry.get(name).source}\nconstant int salt = {time.time_ns() % 10**9};"
        started_s = time.perf_counter()
        cl.Program(context, source).build()
        times_s.append(time.perf_counter() - started_s)
    print(json.dumps([times_s[0], sum(times_s[1:])]))


def analysis() -> None:
    """What the first analysis adds to a build, beside which it runs."""

    def builds_s(driver: str, disable: str) -> Any:
        environment = {**os.environ, "CLMAP_DISABLE": disable}
        return json.loads(child("cold_builds", driver, env=environment).communicate()[0])

    for driver in (POCL, INTEL):
        pairs_s = [(builds_s(driver, "1"), builds_s(driver, "0")) for _ in range(5)]
        first, later = (statistics.median(ours[i] / plain[i] - 1 for plain, ours in pairs_s) for i in (0, 1))
        print(f"added to a cold build, {driver}: first program {first:.2f}x, later ones {later:.2f}x")


def peak_memory(form: str) -> None:
    """In a child: a short program, or 100,000 launches over 10,000 short-lived buffers."""
    import numpy as np

    cl: Any = __import__("pyopencl" if form == "plain" else "clmap")
    (device,) = next(found for found in cl.get_platforms() if POCL in found.name).get_devices()[:1]
    context = cl.Context([device])
    queue, kernel = cl.CommandQueue(context), cl.Program(context, SOURCE).build().advance
    peaks_mb = []
    for number in range(1, 10_001 if form == "long" else 11):
        size = 1024 + number % 1000
        values = np.ones(size, np.float32)
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        for _ in range(10):
            kernel(queue, (1024,), (64,), buffer, buffer, np.float32(1), np.int32(size))
        cl.enqueue_copy(queue, values, buffer)
        assert values[0] == 1024
        if number in (10, 2000, 10_000):
            peaks_mb.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(json.dumps(peaks_mb))


def memory() -> None:
    def peaks_mb(form: str, variables: dict[str, str]) -> Any:
        return json.loads(child("peak_memory", form, env={**os.environ, **variables}).communicate()[0])

    for name, variables in [("svm, log on", SVM | LOG), ("auto, log on", LOG)]:
        peaks_mb("short", variables)
        more_mb = peaks_mb("short", variables)[0] - peaks_mb("plain", {})[0]
        print(f"more memory with warm caches, {name}: {more_mb:.1f} MB")
    _, early_mb, late_mb = peaks_mb("long", {"CLMAP_POLICY": "rotate"} | LOG)
    print(f"growth from launch 20,000 to 100,000 under rotate, log on: {late_mb - early_mb:.1f} MB")


def importing() -> None:
    def import_s(module: str) -> float:
        code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    print(f"import: {statistics.median(import_s('clmap') / import_s('pyopencl') for _ in range(15)):.2f}x")


CASES = {case.__name__: case for case in (home, wait, moved, analysis, importing, memory)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            # An empty sysfs, so that no clock of this machine is touched.
            os.environ.update(CLMAP_STATE_DIR=folder, CLMAP_SYSFS_ROOT=folder)
            LOG["CLMAP_LOG"] = str(Path(folder, "log.jsonl"))
            for name in sys.argv[1:] or CASES:
                CASES[name]()
