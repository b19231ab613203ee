"""A deadline end to end: `clmap compare` on a process whose speed and watts follow a sysfs tree's clocks.

    python -m benchmarks.deadline_live DATA/rk3399 [--frames N]

The program is `tests/paced.py`, with no marks. It costs what each of a real RK3399's networks does on its two
clusters, with 5% noise, scaled so that the fastest frame takes 40 ms. Needs CPUs 0 and 1, and PoCL.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks.deadline import FACTORS, LEARNING, Cost, Network, Scene, read_networks, topology_of
from benchmarks.machine import CLMAP, POCL
from tests import paced
from tests.hardware import trees

FASTEST_S = 0.04
NETWORKS = 5


class Outcome(NamedTuple):
    energy_over_best: float
    late_share: float
    compare_error: float


def on_clusters(network: Network) -> Network:
    costs = {config: cost for config, cost in network.items() if config.device == "cpu"}
    scale = FASTEST_S / min(costs.values()).time_s
    return {config: Cost(cost.time_s * scale, cost.above_idle_j * scale) for config, cost in costs.items()}


def run(network: Network, deadline_s: float, frames: int, folder: Path) -> Outcome:
    root = trees.cpus(folder / "sys", 2)
    for cpu, (cluster, capacity) in enumerate(zip(topology_of(network).clusters, (381, 1024), strict=True)):
        trees.policy(root, [cpu], cluster.mhz, capacity=capacity, follows=True)
    costs = {f"{c.cluster}@{c.mhz}": (time_s, joules / time_s) for c, (time_s, joules) in network.items()}
    variables = {
        "CLMAP_SYSFS_ROOT": str(paced.add_meter(root)),
        "CLMAP_STATE_DIR": str(folder / "state"),
        "PYOPENCL_CTX": POCL.lower(),
        "COSTS": json.dumps(costs),
        "DRAWN": str(folder / "drawn"),
    }
    flags = "--runs", "1", "--json", "--deadline", str(deadline_s)
    command = [*CLMAP, "compare", *flags, paced.__file__, str(frames), str(deadline_s), "noisy"]
    found = json.loads(subprocess.check_output(command, env=os.environ | variables))
    lines = (folder / "drawn").read_text().splitlines()
    drawn = dict(zip(("mapped", "baseline"), ([*map(float, line.split())] for line in lines), strict=True))
    errors = (
        abs(found[side]["energy_j"] / (sum(joules) + paced.IDLE_W * age_s) - 1)
        for side, (age_s, *joules) in drawn.items()
    )
    best_j = Scene().best_j(network, deadline_s)
    assert best_j is not None
    late_share = found["mapped"]["late_frames"] / found["mapped"]["frames"]
    return Outcome(mean(drawn["mapped"][1 + LEARNING :]) / best_j, late_share, max(errors))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames", type=int, default=150)
    asked = parser.parse_args()
    networks = [on_clusters(network) for network in itertools.islice(read_networks(asked.folder), NETWORKS)]
    print("| Deadline | Energy, mean (worst) | Late, mean (worst) | Error of `compare`, worst |")
    print("|---|---|---|---|")
    for factor in FACTORS:
        outcomes = []
        for network in networks:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                outcomes.append(run(network, factor * FASTEST_S, asked.frames, Path(scratch)))
        ratios, lates, errors = zip(*outcomes, strict=True)
        cells = f"{mean(ratios):.3f}x ({max(ratios):.2f}x) | {mean(lates):.1%} ({max(lates):.1%})"
        print(f"| {factor}x | {cells} | {max(errors):.1%} |", flush=True)
