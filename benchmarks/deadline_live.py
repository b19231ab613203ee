"""A deadline end to end: clmap on a process whose speed and watts follow a sysfs tree's clocks.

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

from benchmarks.deadline import FACTORS, FRAMES, LEARNING, Cost, Network, Scene, read_networks, topology_of
from benchmarks.machine import CLMAP, POCL
from tests import paced
from tests.hardware import trees

FASTEST_S = 0.04
NETWORKS = 5
COMPARED_FRAMES = 100


def on_clusters(network: Network) -> Network:
    costs = {config: cost for config, cost in network.items() if config.device == "cpu"}
    scale = FASTEST_S / min(costs.values()).time_s
    return {config: Cost(cost.time_s * scale, cost.above_idle_j * scale) for config, cost in costs.items()}


def board(network: Network, folder: Path) -> dict[str, str]:
    """Writes the tree, and gives the environment."""
    root = trees.cpus(folder / "sys", 2)
    for cpu, (cluster, capacity) in enumerate(zip(topology_of(network).clusters, (381, 1024), strict=True)):
        trees.policy(root, [cpu], cluster.mhz, capacity=capacity, follows=True)
    costs = {f"{c.cluster}@{c.mhz}": (time_s, joules / time_s) for c, (time_s, joules) in network.items()}
    return os.environ | {
        "CLMAP_SYSFS_ROOT": str(paced.add_meter(root)),
        "CLMAP_STATE_DIR": str(folder / "state"),
        "PYOPENCL_CTX": POCL.lower(),
        "COSTS": json.dumps(costs),
        "DRAWN": str(folder / "drawn"),
    }


def run_paced(network: Network, deadline_s: float, frames: int, folder: Path, *command: str) -> bytes:
    program = paced.__file__, str(frames), str(deadline_s), "noisy"
    words = [*CLMAP, *command, "--deadline", str(deadline_s), *program]
    return subprocess.check_output(words, env=board(network, folder))


def drawn(folder: Path) -> list[list[float]]:
    return [[*map(float, line.split())] for line in (folder / "drawn").read_text().splitlines()]


def hold(network: Network, deadline_s: float, frames: int) -> tuple[float, float]:
    """The energy over the best fixed configuration's, and the share of late frames."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        log = (folder := Path(scratch)) / "log"
        run_paced(network, deadline_s, frames, folder, "run", "--log", str(log))
        summary, ((_, *joules),) = json.loads(log.read_text().splitlines()[-1]), drawn(folder)
    best_j = Scene().best_j(network, deadline_s)
    assert best_j is not None and summary["frames"] == frames
    return mean(joules[LEARNING:]) / best_j, summary["late_frames"] / frames


def compare_error(network: Network) -> float:
    """The larger of the two sides'."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        command = "compare", "--runs", "1", "--json"
        found = json.loads(run_paced(network, 1.5 * FASTEST_S, COMPARED_FRAMES, Path(scratch), *command))
        sides = zip(("mapped", "baseline"), drawn(Path(scratch)), strict=True)
    return max(
        abs(found[side]["energy_j"] / (sum(joules) + paced.IDLE_W * age_s) - 1)
        for side, (age_s, *joules) in sides
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames", type=int, default=FRAMES)
    asked = parser.parse_args()
    networks = [on_clusters(network) for network in itertools.islice(read_networks(asked.folder), NETWORKS)]
    print("| Deadline | Energy, mean (worst) | Late, mean (worst) |\n|---|---|---|")
    for factor in FACTORS:
        outcomes = (hold(network, factor * FASTEST_S, asked.frames) for network in networks)
        ratios, lates = zip(*outcomes, strict=True)
        cells = f"{mean(ratios):.3f}x ({max(ratios):.2f}x) | {mean(lates):.1%} ({max(lates):.1%})"
        print(f"| {factor}x | {cells} |", flush=True)
    print(f"\nThe largest error of `compare`'s energies: {max(map(compare_error, networks)):.1%}")
