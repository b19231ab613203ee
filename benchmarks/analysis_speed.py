"""A cold analysis against the driver's cold build of the same program, and the cost of the warm paths.

python benchmarks/analysis_speed.py [--repeats 3]

Each repeat is a new process with empty caches. Its first program also pays for loading llvmlite, as the
driver's first pays for loading its compiler, so the two are shown apart.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from statistics import median

import numpy as np
import pyopencl as cl

from clmap.analysis.program import analyse
from clmap.analysis.work.estimate import estimate_work
from clmap.workloads import registry
from clmap.workloads.profile import profile

PROGRAMS = ("gemm", "corr", "cg", "fft", "bfs", "cfd", "2dconv")


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def cold_times(driver):
    context = cl.Context(cl.get_platforms()[driver].get_devices()[:1])
    sources = [registry.get(name).source for name in PROGRAMS]
    return [(seconds(cl.Program(context, source).build), seconds(analyse, source)) for source in sources]


def in_a_new_process(driver):
    with tempfile.TemporaryDirectory() as folder:
        caches = {"CLMAP_STATE_DIR": folder, "POCL_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
        environment = {**os.environ, **caches, "CLMAP_DISABLE": "1"}
        command = [sys.executable, __file__, "--child", str(driver)]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def show(label, pairs):
    build_s, analysis_s = (median(times) for times in zip(*pairs, strict=True))
    ratio = median(analysis / build for build, analysis in pairs)
    print(f"{label}: build {build_s * 1e3:.0f} ms, analysis {analysis_s * 1e3:.0f} ms, {ratio:.2f}x")


def best_ms(action, *arguments):
    return 1e3 * min(timeit.repeat(lambda: action(*arguments), number=1, repeat=5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child is not None:
        print(json.dumps(cold_times(arguments.child)))
        return
    for number, driver in enumerate(cl.get_platforms()):
        if driver.name != "Oclgrind":
            runs = [in_a_new_process(number) for _ in range(arguments.repeats)]
            show(f"{driver.name}, first program", [run[0] for run in runs])
            show(f"{driver.name}, later programs", [pair for run in runs for pair in run[1:]])
    hits = [best_ms(analyse, registry.get(name).source) for name in PROGRAMS]
    print(f"Cache hit: median {median(hits):.2f} ms")
    launches = {group.kernel.name: group for name in registry.names() for group in profile(name, "large")}
    times = [best_ms(estimate_work, group.kernel, group.shape) for group in launches.values()]
    middle, high, most = np.percentile(times, [50, 90, 100])
    print(f"Work of {len(times)} launches: median {middle:.2f} ms, 90% {high:.2f} ms, most {most:.2f} ms")


if __name__ == "__main__":
    main()
