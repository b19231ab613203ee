"""Comparing the outcomes of someone else's test suite, without clmap and under `--policy rotate`."""

import os
import sys
from collections import Counter

from tests import drivers

HOMES = {"pocl": drivers.POCL, "intel": drivers.INTEL}
UNFINISHED = "UNFINISHED"


def own_environment(state):
    """Nothing of the user's settings, and an empty sysfs, so that no clock of this machine is touched."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("CLMAP_", "PYTEST_", "PYOPENCL_", "PIGLIT_")) or name == "CLMAP_CLANG"
    }
    (state / "sys").mkdir(parents=True, exist_ok=True)
    return {**kept, "CLMAP_STATE_DIR": str(state), "CLMAP_SYSFS_ROOT": str(state / "sys")}


def find_problems(plain, rotated, launches, least_moved):
    problems = []
    for test in {**plain, **rotated}:
        before, after = plain.get(test, "NOT RUN"), rotated.get(test, "NOT RUN")
        if before != after or before == UNFINISHED:
            problems.append(f"{test}: {before} without clmap, {after} under rotate")
    if "PASSED" not in plain.values():
        problems.append("no test passed without clmap")
    if launches.moved.total() < least_moved:
        problems.append(f"{launches.moved.total():,} launches moved; expected at least {least_moved:,}")
    return problems + launches.faults


def print_figures(plain, rotated, launches):
    for title, outcomes in ("Without clmap", plain), ("Under rotate", rotated):
        counts = Counter(outcomes.values()).most_common()
        print(f"{title}: " + ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts))
    print(f"Moved: {launches.moved.total():,} launches. Stayed home: {launches.stayed.total():,}")
    for reason, count in launches.stayed.most_common():
        print(f"{count:>9,}  {reason.splitlines()[0][:150]}")


def say(message):
    print(f"==> {message}", file=sys.stderr, flush=True)
