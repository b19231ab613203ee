"""A new decision by the four SVMs in NumPy, beside the very same SVMs through scikit-learn.

    python -m benchmarks.decision_speed

Both sides start from a launch's features and end with a configuration. It also times the shipped cost model.
"""

import time
import tracemalloc
from unittest import mock

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.files import shipped
from clmap.policy.models import svm
from clmap.policy.models.model import load_model
from clmap.training.fit import svm as fit_svm
from clmap.training.fit.selection import FeatureOptions
from clmap.training.table import read_tables
from clmap.training.train import trainable


def fit_both(data, goal):
    """The hierarchy, and a function that decides by the scikit-learn objects that it was made from."""
    originals, convert = {}, fit_svm.to_numpy

    def keep(machine, labels):
        node = convert(machine, labels)
        originals[node] = machine, labels
        return node

    with mock.patch.object(fit_svm, "to_numpy", keep):
        hierarchy = fit_svm.fit_hierarchy(data, goal, FeatureOptions())

    def ask(name, point):
        node = hierarchy.nodes[name]
        if node not in originals:
            return node.labels[0]
        machine, labels = originals[node]
        return labels[machine.predict(point)[0]]

    def through_scikit_learn(inputs):
        point = np.array([hierarchy.scaling.apply(inputs)])
        if ask(svm.INITIAL, point) == svm.STAY:
            return ask(svm.ON_HOST, point)
        return f"{ask(svm.HOST, point)}:{ask(svm.ACCELERATOR, point)}"

    return hierarchy, through_scikit_learn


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
    data = trainable(read_tables([shipped("features") / "odroid-xu3.csv"]))
    launches = list(data.launch_inputs())
    for goal in Goal:
        hierarchy, theirs = fit_both(data, goal)
        assert all(hierarchy.choose(row).config == Configuration.parse(theirs(row)) for row in launches)
        ours_us, theirs_us = best_us([hierarchy.choose, theirs], launches)
        print(
            f"{goal:<8} NumPy {ours_us:.1f} us, scikit-learn {theirs_us:.0f} us: {theirs_us / ours_us:.1f}x"
        )

    path = shipped("models") / "odroid-xu3.npz"
    (load_us,) = best_us([load_model], [path] * 5)
    tracemalloc.start()
    model = load_model(path)
    held_mb = tracemalloc.get_traced_memory()[0] / 1e6
    tracemalloc.stop()
    (cost_us,) = best_us([lambda row: model.predict_costs(row).ranked(Goal.EDP)], launches)
    print(f"cost model: {cost_us:.0f} us to predict and rank all configurations")
    print(f"loading {path.stat().st_size / 1e3:.0f} kB, {load_us / 1e3:.1f} ms, {held_mb:.1f} MB held")


if __name__ == "__main__":
    main()
