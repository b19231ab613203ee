from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.svm import SVC

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.core.topology import Device
from clmap.policy.models.svm import Svm
from clmap.training.dataset import Dataset
from clmap.training.fit.margins import CENTRE, KernelSpace, fit_plane
from clmap.training.fit.selection import PAPER, FeatureOptions
from clmap.training.fit.svm import fit_hierarchies, useful_labels
from clmap.training.table import Sample
from tests.training.toy_board import BOARD, CLOCKED, DESKTOP, inputs_of, toy_table, true_cost


def from_libsvm(machine):
    """As version 1 of the model file holds it."""
    ends = np.cumsum(machine.n_support_)
    spans = [slice(end - count, end) for end, count in zip(ends, machine.n_support_, strict=True)]
    pairs = list(combinations(range(len(spans)), 2))
    weights = np.zeros((len(pairs), ends[-1]))
    for row, (first, second) in enumerate(pairs):
        weights[row, spans[first]] = machine.dual_coef_[second - 1, spans[first]]
        weights[row, spans[second]] = machine.dual_coef_[first, spans[second]]
    # scikit-learn turns libsvm's signs round when there are only two classes.
    sign = -1.0 if len(pairs) == 1 else 1.0
    kernel = machine.degree, machine.gamma
    return Svm(machine.classes_, machine.support_vectors_, sign * weights, sign * machine.intercept_, *kernel)


@pytest.mark.parametrize(("classes", "degree"), [(2, 1), (2, 3), (3, 2), (7, 3)])
def test_votes_agree_with_libsvm(classes, degree):
    random = np.random.default_rng(classes)
    points, asked = random.random((200, 9)), random.random((3000, 9))
    centres = random.random((classes, 9))
    # Noisy labels, so that there are many support vectors and votes that tie.
    distances = np.linalg.norm(points[:, None] - centres, axis=2) + random.normal(0, 0.15, (200, classes))
    machine = SVC(kernel="poly", degree=degree, gamma=0.2, coef0=1, C=30).fit(
        points, distances.argmin(axis=1)
    )
    ours, expected = from_libsvm(machine), machine.predict(asked).tolist()
    assert len(set(expected)) == classes
    assert [ours.ranking(np.append(point, 1.0))[0] for point in asked] == expected


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_primal_solution_is_that_of_the_kernels_dual(degree):
    random = np.random.default_rng(degree)
    points, asked = random.random((60, 3)), random.random((500, 3))
    stakes = points[:, 0] - points[:, 1] ** 2 - 0.2 + random.normal(0, 0.1, 60)
    space = KernelSpace(points, degree)
    plane = fit_plane(space.coordinates, stakes, 5.0)
    ours = Svm("ab", space.vectors, space.vector_weights(plane[None]), plane[-1:], degree, 4 / 3, CENTRE)

    def kernel(left, right):
        """With 1,000 more for the intercept, whose ridge is a thousandth."""
        return (4 / 3 * (left - 0.5) @ (right - 0.5).T + 1) ** degree + 1000

    signs, roots = np.sign(stakes), np.sqrt(np.abs(stakes))
    square = np.outer(signs, signs) * kernel(points, points) + np.diag(1 / (5.0 * roots))
    dual = minimize(
        lambda a: (a @ square @ a / 2 - a @ roots, square @ a - roots),
        np.zeros(60),
        jac=True,
        bounds=[(0, None)] * 60,
        options={"ftol": 1e-15, "gtol": 1e-9},
    ).x
    assert space.coordinates @ plane == pytest.approx(kernel(points, points) @ (dual * signs), abs=0.01)
    margins = kernel(asked, points) @ (dual * signs)
    answers = np.array([ours.ranking(np.append(point, 1.0))[0] for point in asked])
    assert (answers == np.where(margins > 0, "a", "b"))[np.abs(margins) > 0.01].all()
    assert len(space.vectors) == {1: 4, 2: 10, 3: 20}[degree]


def test_labels_that_nearly_tie_are_merged():
    regret = np.array([[0.0, 0.001, 0.9], [0.002, 0.0, 0.9], [0.5, 0.6, 0.0]])
    assert useful_labels(regret) == [0, 2]


def fitted(table, goal=Goal.RUNTIME, options=None):
    return fit_hierarchies(Dataset.of(table.topology, table.rows), [goal], options or FeatureOptions())[goal]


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


def test_the_third_svm_chooses_the_devices_clock():
    table = toy_table(CLOCKED)
    for goal, device in ((Goal.RUNTIME, "gpu@800"), (Goal.ENERGY, "gpu@400")):
        choice = fitted(table, goal).choose(inputs_of(1e9))
        costs = {config: true_cost(inputs_of(1e9), config) for config in CLOCKED.configurations()}
        scores = {config: goal.score(cost.time_s, cost.energy_j) for config, cost in costs.items()}
        assert scores[choice.config] == min(scores.values())
        assert choice.path[1] == ("Accelerator Config", device)


def test_a_few_costly_rows_outweigh_many_cheap_ones_but_not_in_the_papers_variant():
    table = toy_table(DESKTOP, energy=False)
    pocl, intel = DESKTOP.configurations()
    rows = [
        replace(
            row, inputs=inputs_of(1e6), samples={pocl: Sample(1.0 if n % 4 else 5.0), intel: Sample(1.02)}
        )
        for n, row in enumerate(table.rows)
    ]
    ours, papers = (fitted(replace(table, rows=rows), options=options) for options in (None, PAPER))
    assert (ours.choose(inputs_of(1e6)).config, papers.choose(inputs_of(1e6)).config) == (intel, pocl)


def test_a_kernel_that_ran_on_one_side_only_says_nothing_about_the_other():
    table = toy_table()
    tied = [
        replace(row, family="tied", samples={c: s for c, s in row.samples.items() if c.device == "cpu"})
        for row in table.rows
    ]
    hierarchy = fitted(replace(table, rows=[*table.rows, *tied * 4]))
    assert hierarchy.choose(inputs_of(1e8)).config.device == "gpu"
