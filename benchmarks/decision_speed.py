"""What a new decision costs: working out a launch's inputs, then asking the SVMs or the cost model.

python -m benchmarks.decision_speed
"""

import time
import tracemalloc
from functools import partial

import numpy as np

from clmap.core.cost import Goal
from clmap.core.files import shipped
from clmap.policy.models.inputs import launch_inputs
from clmap.policy.models.model import load_model
from clmap.workloads import registry
from clmap.workloads.profile import profile


def best_us(functions, arguments):
    """The least CPU time a call for each function, over rounds in which they take turns."""
    rounds = []
    for function in list(functions) * 9:
        started_s = time.process_time()
        for argument in arguments:
            function(argument)
        rounds.append((time.process_time() - started_s) / len(arguments) * 1e6)
    return np.reshape(rounds, (9, -1)).min(axis=0)


def main():
    path = shipped("models") / "odroid-xu3.npz"
    (load_us,) = best_us([load_model], [path] * 5)
    tracemalloc.start()
    model = load_model(path)
    held_mb = tracemalloc.get_traced_memory()[0] / 1e6
    tracemalloc.stop()

    groups = {group.kernel.name: group for name in registry.names() for group in profile(name, "large")}
    launches = [launch_inputs(group.kernel, group.shape) for group in groups.values()]
    steps = {
        "a launch's inputs": lambda at: launch_inputs(*shapes[at]),
        **{f"four SVMs, {goal}": partial(_ask, model, goal, launches) for goal in Goal},
        "cost model, all ranked": lambda at: model.predict_costs(launches[at]).ranked(Goal.EDP),
    }
    shapes = [(group.kernel, group.shape) for group in groups.values()]
    times_us = best_us(steps.values(), range(len(launches)))
    for step, time_us in zip(steps, times_us, strict=True):
        print(f"{step:<24}{time_us:6.0f} us {time_us / times_us[0]:6.2f} of the first")
    print(f"loading {path.stat().st_size / 1e3:.0f} kB, {load_us / 1e3:.1f} ms, {held_mb:.1f} MB held")


def _ask(model, goal, launches, at):
    return model.svm_choice(goal, launches[at])


if __name__ == "__main__":
    main()
