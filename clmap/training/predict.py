"""One configuration for a whole workload."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.policy.models.cost_model import PredictedCosts
from clmap.policy.models.inputs import mean_inputs
from clmap.policy.models.model import Model
from clmap.policy.models.work_features import OperationTotals, effort_of, work_features
from clmap.training.collect.jobs import group_inputs
from clmap.workloads.profile import profile
from clmap.workloads.workload import STUDY

Launches = Sequence[tuple[Mapping[str, float], float]]
"""Inputs, each with the number of launches that it stands for."""


@dataclass(frozen=True, slots=True)
class WorkloadChoice:
    config: Configuration
    policy: str
    runners_up: tuple[Configuration, ...]


def workload_inputs(name: str, size: str) -> Launches:
    return [(group_inputs(group), group.count) for group in profile(name, size)]


def choose_for_workload(
    model: Model,
    name: str,
    size: str,
    goal: Goal,
    policy: str = "auto",
    devices: Collection[str] | None = None,
    max_slowdown: float | None = None,
) -> WorkloadChoice:
    """A workload at size `study` stands for a whole process, so the driver's start-up counts too."""
    model.check_goal(goal)
    if policy == "auto":
        policy = model.preferred(goal) if max_slowdown is None else "cost"
    launches = workload_inputs(name, size)
    once = model.contents.start_up * (size == STUDY)
    costs = [model.contents.costs.predict(inputs) for inputs, _ in launches]
    total = _total(costs, [count for _, count in launches], once)
    if policy == "cost":
        total = model.port.costs(total) if model.port else total
        ranked = [total.configs[index] for index in total.ranked(goal, devices, max_slowdown)]
    elif (ratios := model.contents.svms[goal].ratios).names:
        choice = model.svm_choice(goal, ratios.of(total.time_s), devices)
        ranked = [choice.config, *choice.runners_up]
    elif model.contents.svms[goal].uses_work_features:
        choice = model.svm_choice(goal, _mean_launch(model, launches, once[0]), devices)
        ranked = [choice.config, *choice.runners_up]
    else:
        # Static counts do not add up over kernels, so each launch votes, with its likely time.
        votes: dict[Configuration, float] = defaultdict(float)
        for (inputs, count), predicted in zip(launches, costs, strict=True):
            votes[model.svm_choice(goal, inputs, devices).config] += count * predicted.time_s.min()
        ranked = sorted(votes, key=votes.__getitem__, reverse=True)
    if not ranked:
        raise InputError(f"{model.path}: this model knows none of the devices {', '.join(devices or ())}.")
    return WorkloadChoice(ranked[0], policy, tuple(ranked[1:4]))


def _mean_launch(model: Model, launches: Launches, start_up_s: np.ndarray) -> dict[str, float]:
    """Its best configuration is the whole program's, for any goal. It has its share of the start-up."""
    counts = [count for _, count in launches]
    effort = OperationTotals(*np.average([effort_of(inputs) for inputs, _ in launches], 0, counts).tolist())
    on_host = np.array([model.topology.device(c.device).kind == "cpu" for c in model.contents.costs.configs])
    waits_s = (min(start_up_s[side], default=start_up_s.min()) / sum(counts) for side in (on_host, ~on_host))
    return mean_inputs(launches) | work_features(effort.after_waiting(*waits_s))


def _total(costs: Sequence[PredictedCosts], counts: Sequence[float], once: np.ndarray) -> PredictedCosts:
    energies = [part.energy_j for part in costs if part.energy_j is not None]
    return replace(
        costs[0],
        time_s=np.dot(counts, [part.time_s for part in costs]) + once[0],
        energy_j=np.dot(counts, energies) + once[1] if energies else None,
    )
