"""What a model that is already trained chooses for the rows of a table."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.policy.models.model import Model
from clmap.policy.models.reuse_inputs import STAND_INS
from clmap.policy.models.work_features import WORK_FEATURES
from clmap.training.dataset import Dataset
from clmap.training.evaluate import rivals
from clmap.training.evaluate.folds import MethodChoices, measured_choices, node_regrets
from clmap.training.fit.selection import with_ratios

MODEL_METHODS = ("default", "fixed", "svm", "cost")
_MAY_BE_ABSENT = (*WORK_FEATURES, "ops_image")
"""Those that are worked out from other columns, and one that older tables lack."""


def model_choices(
    model: Model, data: Dataset, goals: Sequence[Goal], methods: Collection[str]
) -> MethodChoices:
    """Each row is offered the devices that it has costs for, and scored at its nearest measured clocks.

    `fixed` is the best in hindsight.
    """
    data = _with_stand_ins(data)
    if ratios := [name for svms in model.contents.svms.values() for name in svms.ratios.names]:
        data = with_ratios(data, model.contents.costs, ratios)
    _check_columns(model, data)
    rows = list(data.launch_inputs())
    predictions = [model.predict_costs(inputs) for inputs in rows]
    known = {config.device for config in model.contents.costs.configs}
    positions: dict[tuple[Goal, str], np.ndarray] = {}
    node_regret: dict[tuple[Goal, str], np.ndarray] = {}
    for goal in goals:
        model.check_goal(goal)
        found: dict[str, list[int]] = {method: [] for method in MODEL_METHODS}
        default = data.configs[rivals.default_position(data)]
        for inputs, predicted, costs in zip(rows, predictions, data.costs(goal), strict=True):
            measured = {data.configs[at]: int(at) for at in np.flatnonzero(~np.isnan(costs))}
            devices = {config.device for config in measured} & known or None
            choices = {
                "default": default,
                "svm": model.svm_choice(goal, inputs, devices).config,
                "cost": predicted.configs[predicted.ranked(goal, devices)[0]],
            }
            for method, choice in choices.items():
                found[method].append(measured[nearest(choice, measured)] if measured else 0)
        regret = data.regret(goal).mean(axis=0)
        found["fixed"] = measured_choices(
            np.full(len(data), regret.argmin()), data.costs(goal), regret
        ).tolist()
        positions |= {(goal, method): np.array(found[method]) for method in methods}
        if "svm" in methods:
            node_regret |= node_regrets(model.contents.svms[goal], data, goal)
    time_s = (
        np.array([costs.time_s for costs in predictions])
        if predictions[0].configs == data.configs
        else np.nan
    )
    return MethodChoices(positions, node_regret, np.log(data.time_s / time_s))


def nearest(config: Configuration, measured: Collection[Configuration]) -> Configuration:
    """On the same device and cluster if there is one, at the nearest clocks: the lower on a tie.

    A clock that is left to the machine counts as the highest.
    """

    def gap(wanted: int | None, found: int | None) -> int:
        return abs((wanted or 10**6) - (found or 10**6))

    def distance(other: Configuration) -> tuple[int, ...]:
        gaps = gap(config.device_mhz, other.device_mhz), gap(config.mhz, other.mhz)
        unlike = other.device != config.device, other.cluster != config.cluster
        return *unlike, *gaps, other.mhz or 0, other.device_mhz or 0

    return config if config in measured else min(measured, key=distance)


def _with_stand_ins(data: Dataset) -> Dataset:
    absent = {
        name: other for name, other in STAND_INS.items() if name not in data.names and other in data.names
    }
    inputs = np.hstack([data.inputs, data.columns(list(absent.values()))])
    return replace(data, names=(*data.names, *absent), inputs=inputs)


def _check_columns(model: Model, data: Dataset) -> None:
    costs = model.contents.costs
    needed = [name for hierarchy in model.contents.svms.values() for name in hierarchy.scaling.features]
    for name in (*needed, *costs.terms, *costs.correction.names):
        if name not in data.names and name not in _MAY_BE_ABSENT:
            raise InputError(f"the table has no column {name}, which {model.path} needs.")
    if {config.device for config in costs.configs}.isdisjoint(config.device for config in data.configs):
        raise InputError(f"{model.path} knows none of the table's devices.")
