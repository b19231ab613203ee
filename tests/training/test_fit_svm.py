from dataclasses import replace

import numpy as np
import pytest

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.core.topology import Device
from clmap.training.dataset import Dataset
from clmap.training.fit.selection import FeatureOptions
from clmap.training.fit.svm import fit_hierarchy, fit_svc, to_numpy, useful_labels
from clmap.training.table import Sample
from tests.training.toy_board import BOARD, DESKTOP, inputs_of, toy_table


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_numpy_agrees_with_scikit_learn_on_10000_inputs(classes, degree):
    random = np.random.default_rng(classes)
    points, asked = random.random((200, 9)), random.random((10_000, 9))
    centres = random.random((classes, 9))
    # Noisy labels, so that there are many support vectors and votes that tie.
    distances = np.linalg.norm(points[:, None] - centres, axis=2) + random.normal(0, 0.15, (200, classes))
    machine = fit_svc(points, 2 * distances.argmin(axis=1), random.uniform(0.2, 2, 200), degree, 30.0)
    labels = [f"label {number}" for number in range(2 * classes)]
    ours = to_numpy(machine, labels)

    expected = [labels[number] for number in machine.predict(asked)]
    assert len(set(expected)) == classes
    assert [ours.ranking(np.append(point, 1.0))[0] for point in asked] == expected


def test_labels_that_nearly_tie_are_merged():
    regret = np.array([[0.0, 0.001, 0.9], [0.002, 0.0, 0.9], [0.5, 0.6, 0.0]])
    assert useful_labels(regret) == [0, 2]


def fitted(table, goal=Goal.RUNTIME):
    return fit_hierarchy(Dataset.of(table.topology, table.rows), goal, FeatureOptions())


@pytest.fixture(scope="module")
def for_runtime():
    return fitted(toy_table())


def test_each_branch_gives_its_path(for_runtime):
    small, large = for_runtime.choose(inputs_of(1e3)), for_runtime.choose(inputs_of(1e9))
    assert str(small.config) == "big@2000:cpu"
    assert small.path == (("Initial", "on-host"), ("Accelerator and Host Config", "big@2000:cpu"))
    assert str(large.config) == "big@2000:gpu"
    assert large.path == (("Initial", "off-host"), ("Accelerator Config", "gpu"), ("Host Config", "big@2000"))


def test_the_goal_changes_the_choice():
    assert fitted(toy_table(), Goal.ENERGY).choose(inputs_of(1e3)).config.mhz == 1000


def test_the_choice_keeps_to_the_devices_allowed(for_runtime):
    assert str(for_runtime.choose(inputs_of(1e9), ["cpu"]).config) == "big@2000:cpu"
    assert str(for_runtime.choose(inputs_of(1e3), ["gpu"]).config) == "big@2000:gpu"
    with pytest.raises(InputError, match="none of the devices npu"):
        for_runtime.choose(inputs_of(1e3), ["npu"])


@pytest.mark.parametrize("wild", [1e300, float("inf")])
def test_inputs_beyond_the_training_range_are_clipped(for_runtime, wild):
    assert for_runtime.choose(inputs_of(wild)) == for_runtime.choose(inputs_of(1e12))


def test_a_platform_without_accelerators_has_one_branch():
    hierarchy = fitted(toy_table(DESKTOP))
    assert set(hierarchy.nodes) == {"Initial", "Accelerator and Host Config"}
    assert [hierarchy.choose(inputs_of(flops)).config.device for flops in (1e3, 1e9)] == ["pocl", "intel"]


def test_a_device_is_never_paired_with_a_host_setting_that_it_was_not_measured_with():
    table = toy_table()
    npu = Configuration("little", 500, "npu")
    rows = [replace(row, samples={**row.samples, npu: Sample(1e-2, 1.0)}) for row in table.rows]
    hierarchy = fitted(
        replace(table, topology=replace(BOARD, devices=(*BOARD.devices, Device("npu", "gpu", ""))), rows=rows)
    )
    for flops in (1e3, 1e7, 1e9):
        choice = hierarchy.choose(inputs_of(flops))
        assert {choice.config, *choice.runners_up} <= set(rows[0].samples)
    assert hierarchy.choose(inputs_of(1e3), ["npu"]).config == npu
