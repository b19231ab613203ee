from dataclasses import replace

import numpy as np
import pytest

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.models.cost_model import PredictedCosts
from clmap.training.dataset import Dataset
from clmap.training.fit.cost_model import fit_cost_model
from clmap.training.fit.rates import fit_rates, linear
from clmap.training.table import Sample
from tests.training.toy_board import BOARD, inputs_of, toy_table, true_cost


def test_rates_are_recovered_despite_holes_and_an_outlier():
    amounts = 10 ** np.random.default_rng(0).uniform(0, 6, (60, 3))
    rates = np.array([[1e-9, 4e-8], [3e-8, 1e-8], [2e-7, 1e-9]])
    costs = amounts @ rates
    costs[::4, 0], costs[1, 1] = np.nan, costs[1, 1] * 100
    assert fit_rates(linear(amounts), costs.T, np.full(3, 1e-8), 1e-4) == pytest.approx(rates.T, rel=0.03)


def assert_follows_the_law(model, inputs, tolerance):
    predicted = model.predict(inputs)
    true = [true_cost(inputs, config) for config in predicted.configs]
    assert predicted.time_s == pytest.approx([cost.time_s for cost in true], rel=tolerance)
    if predicted.energy_j is not None:
        assert predicted.energy_j == pytest.approx([cost.energy_j for cost in true], rel=tolerance)


@pytest.mark.parametrize(
    "inputs",
    [inputs_of(1e5), inputs_of(1e12), inputs_of(1e5, host_s=30.0)],
    ids=["no host work", "1000 times the work", "10000 times the host work"],
)
def test_it_holds_outside_the_table(inputs):
    assert_follows_the_law(fit_cost_model(Dataset.of(BOARD, toy_table().rows)), inputs, 0.1)


def test_a_table_with_holes_and_only_total_times():
    random = np.random.default_rng(1)
    rows = [
        replace(row, samples={c: Sample(s.time_s) for c, s in row.samples.items() if random.random() < 0.6})
        for row in toy_table().rows
    ]
    model = fit_cost_model(Dataset.of(BOARD, rows))
    assert model.predict(inputs_of(1.0)).energy_j is None
    for inputs in (inputs_of(1e5), inputs_of(1e8, host_s=0.01)):
        assert_follows_the_law(model, inputs, 0.25)


def test_one_row_is_enough_to_fit():
    row = toy_table().rows[-1]
    assert_follows_the_law(fit_cost_model(Dataset.of(BOARD, [row])), row.inputs, 0.1)


def test_ranking_by_goal_device_and_slowdown():
    configs = tuple(map(Configuration.parse, ["big:cpu", "big:gpu", "little:gpu", "little:cpu"]))
    costs = PredictedCosts(configs, np.array([1, 1.05, 1.12, 9]), np.array([9, 5, 3, 1.0]), np.ones(4))
    assert costs.ranked(Goal.RUNTIME) == [0, 1, 2, 3]
    assert costs.ranked(Goal.ENERGY) == [3, 2, 1, 0]
    assert costs.ranked(Goal.EDP, ["cpu", "npu"]) == [0, 3]
    assert costs.ranked(Goal.ENERGY, max_slowdown=1.1) == [1, 0]
    assert costs.ranked(Goal.ENERGY, ["gpu"], max_slowdown=1.1) == [2, 1]
    assert costs.ranked(Goal.ENERGY, ["npu"], max_slowdown=1.1) == []
