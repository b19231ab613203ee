"""Estimated loads and stores against those that Oclgrind executes, for every kernel of every workload.

python benchmarks/work_accuracy.py [--size tiny] [WORKLOAD...]
"""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict

from clmap.analysis.program import analyse
from clmap.analysis.work.estimate import estimate_work
from clmap.workloads import registry
from clmap.workloads.profile import launch_shape

TOLERANCE = 0.1
SPACES = {"global": "global", "constant": "global", "local": "local"}
RUN_ON_OCLGRIND = """
import sys
import pyopencl as cl
from clmap.workloads.runner import run_workload
driver = next(driver for driver in cl.get_platforms() if driver.name == "Oclgrind")
context = cl.Context(driver.get_devices())
for name in sys.argv[2:]:
    run_workload(cl.CommandQueue(context), name, sys.argv[1])
"""


def executed_counts(program, *arguments):
    """Runs a Python program on Oclgrind, and returns each kernel's loads and stores over all its launches."""
    environment = {**os.environ, "OCLGRIND_INST_COUNTS": "1", "CLMAP_DISABLE": "1", "LC_ALL": "C"}
    command = [sys.executable, "-c", program, *arguments]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    counts = defaultdict(Counter)
    for kernel, listing in re.findall(r"executed for kernel '(\w+)':\n((?: .*\n)*)", output):
        for count, kind, space in re.findall(r"(\d+) - (load|store) (global|constant|local)", listing):
            counts[kernel][kind, SPACES[space]] += int(count)
        # Oclgrind lists vload and vstore as calls, whose mangled names hold the address space.
        for count, kind, space in re.findall(r"(\d+) - call _Z\d+v(load|store)\w*?AS([123])", listing):
            counts[kernel][kind, "local" if space == "3" else "global"] += int(count)
    return counts


def loads_and_stores(work):
    counts = Counter()
    for access in work.accesses:
        if access.space in SPACES and access.kind != "atomic":
            counts[access.kind, SPACES[access.space]] += access.count
    return counts


def worst_error(estimated, executed):
    return max(
        (abs(estimated[key] - executed[key]) / max(executed[key], 1) for key in estimated | executed),
        default=0,
    )


def compare(names, size):
    """For each kernel: estimated counts, executed counts, and whether its control flow depends on data."""
    executed = executed_counts(RUN_ON_OCLGRIND, size, *names)
    estimated, data_dependent = defaultdict(Counter), set()
    for name in names:
        workload = registry.get(name)
        kernels, plan = analyse(workload.source).kernels, workload.plan(size)
        for launch in plan.launches:
            work = estimate_work(kernels[launch.kernel], launch_shape(plan, launch))
            estimated[launch.kernel].update(loads_and_stores(work))
            flow = kernels[launch.kernel].work_plan
            if flow and (flow["guessed"] or has_open_loop(flow["body"])):
                data_dependent.add(launch.kernel)
    return {kernel: (estimated[kernel], executed[kernel], kernel in data_dependent) for kernel in estimated}


def has_open_loop(body):
    return any(loop["open"] or has_open_loop(loop) for loop in body["loops"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=registry.names())
    parser.add_argument("--size", default="tiny")
    arguments = parser.parse_args()
    errors = {False: [], True: []}
    for kernel, (estimated, executed, data_dependent) in compare(arguments.workloads, arguments.size).items():
        error = worst_error(estimated, executed)
        errors[data_dependent].append(error)
        if error:
            pairs = [
                f"{' '.join(key)} {estimated[key]:.0f} / {executed[key]}" for key in estimated | executed
            ]
            print(f"{kernel:24}{error:6.1%} {'(data) ' if data_dependent else ''}{', '.join(pairs)}")
    for label, found in (("free of", errors[False]), ("with", errors[True])):
        close, exact = sum(error <= TOLERANCE for error in found), found.count(0)
        print(
            f"Kernels {label} data-dependent control flow: {len(found)}; {close} within 10%, {exact} exact."
        )


if __name__ == "__main__":
    main()
