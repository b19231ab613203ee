"""Scores `clmap predict --devices cpu,gpu-big` against whole programs measured on a real Odroid-XU3.

    python -m benchmarks.real_table FOLDER

FOLDER holds the measurements that `clmap calibrate` reads. For each family of programs the simulator is
fitted again without it, a table is simulated without it, and a model is trained on that table.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

from clmap.analysis.work import locality
from clmap.core.cost import Goal
from clmap.hardware.description import load_description
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.policy.models.model import Model, find_model
from clmap.training.calibrate import fit, sources, study
from clmap.training.collect import jobs, simulated
from clmap.training.evaluate.trained import nearest
from clmap.training.fit.selection import FeatureOptions
from clmap.training.predict import choose_for_workload
from clmap.training.train import fit_contents
from clmap.workloads import registry
from clmap.workloads.simulation import simulate_workload

DEVICES = ("cpu", "gpu-big")


def share(samples, goal, config):
    costs = {other: goal.score(sample.time_s, sample.energy_j) for other, sample in samples.items()}
    return min(costs.values()) / costs[nearest(config, costs)]


def refitted(programs, board, folder):
    """For each program, a simulator and a model that owe nothing to its family."""
    measurements = sources.read_measurements([folder], board)
    every = [jobs.workload_job(name, size) for name, size in jobs.choose_workloads([], [], simulated=True)]
    found = {}
    for family in sorted({registry.get(program).family for program in programs}):
        twins = [name for name in registry.names() if registry.get(name).family == family]
        platform = SimulatedPlatform(fit.fit_without(board, measurements, twins))
        table = simulated.simulate_table(platform, [job for job in every if job.family != family])
        model = Model(Path(family), fit_contents(table, FeatureOptions()))
        found.update(dict.fromkeys(twins, (platform, model)))
    return found


def predicted(model, program, goal, policy):
    return choose_for_workload(model, program, "study", goal, policy, DEVICES).config


def simulated_best(platform, program, goal):
    costs = simulate_workload(program, "study", platform)
    allowed = [config for config in costs if config.device in DEVICES]
    return min(allowed, key=lambda config: goal.score(costs[config].time_s, costs[config].energy_j))


def best_fixed(real, goal):
    configs = next(iter(real.values()))
    return max(
        configs, key=lambda config: geometric_mean(share(each, goal, config) for each in real.values())
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    board = load_description("odroid-xu3")
    real = study.read_real_table(folder, board)
    without, shipped = refitted(real, board, folder), find_model(board.topology, simulated=True)
    # The rule that a GPU's work-items drift apart was drawn from corr, one of the programs scored here.
    no_drift = mock.patch.object(locality, "_drift", return_value=0.0)
    with no_drift:
        blind = refitted(real, board, folder)

    def predicted_without_drift(name, goal, policy):
        with no_drift:
            return predicted(blind[name][1], name, goal, policy)

    choosers = {
        "cost model, left out": lambda name, goal: predicted(without[name][1], name, goal, "cost"),
        "four SVMs, left out": lambda name, goal: predicted(without[name][1], name, goal, "svm"),
        "cost model, left out, no drift": lambda name, goal: predicted_without_drift(name, goal, "cost"),
        "four SVMs, left out, no drift": lambda name, goal: predicted_without_drift(name, goal, "svm"),
        "simulator's best, left out": lambda name, goal: simulated_best(without[name][0], name, goal),
        "shipped model, in-sample": lambda name, goal: predicted(shipped, name, goal, "auto"),
        "best fixed, in hindsight": lambda name, goal: best_fixed(real, goal),
    }
    for label, choose in choosers.items():
        print(f"\n{label:<30}" + "".join(f"{goal:>28}" for goal in Goal))
        shares = []
        for name, samples in real.items():
            choices = {goal: choose(name, goal) for goal in Goal}
            shares.append([share(samples, goal, config) for goal, config in choices.items()])
            cells = zip(choices.values(), shares[-1], strict=True)
            print(f"  {name:<28}" + "".join(f"{config!s:>22}{found:6.2f}" for config, found in cells))
        means = map(geometric_mean, zip(*shares, strict=True))
        print(f"  {'share of oracle, measured':<28}" + "".join(f"{mean:28.3f}" for mean in means))


if __name__ == "__main__":
    main()
