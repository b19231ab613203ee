import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.agon import api
from clmap.agon.planner import plan_batch
from clmap.core.cost import Goal
from clmap.core.errors import InputError

INF = np.inf
A_LONG_RUN_S = 1e6


def costs(seed, launches, devices, forbidden=0.15):
    rng = np.random.default_rng(seed)
    time_s = rng.lognormal(0, 1, (launches, 1)) * rng.lognormal(0, 0.6, (launches, devices))
    energy_j = time_s * rng.lognormal(0, 0.5, devices)
    banned = rng.random(time_s.shape) < forbidden
    banned[np.arange(launches), rng.integers(devices, size=launches)] = False
    return np.where(banned, INF, time_s), np.where(banned, INF, energy_j)


def outcomes(time_s, energy_j, plans):
    """The makespan and energy of each plan, when every device works through its own launches."""
    plans = np.array(plans, int)
    pairs = np.arange(len(time_s)), plans
    loads_s = [np.where(plans == device, time_s[pairs], 0).sum(axis=1) for device in range(time_s.shape[1])]
    return np.max(loads_s, axis=0), energy_j[pairs].sum(axis=1)


def brute_force(time_s, energy_j, goal):
    plans = list(itertools.product(*(np.flatnonzero(row < INF) for row in time_s)))
    return goal.score(*outcomes(time_s, energy_j, plans)).min()


def checked_score(time_s, energy_j, goal, earlier_s=0.0):
    plan = plan_batch(time_s, energy_j, goal, earlier_s)
    (makespan_s,), (total_j,) = outcomes(time_s, energy_j, [plan.devices])
    assert (plan.time_s, plan.energy_j) == pytest.approx((makespan_s, total_j))
    assert plan.time_s < INF
    return goal.score(plan.time_s, plan.energy_j)


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize(("launches", "devices"), [(1, 3), (2, 1), (2, 4), (5, 2), (8, 3), (12, 2), (6, 4)])
def test_a_small_batch_gets_the_best_plan(goal, launches, devices):
    for seed in range(20):
        batch = costs(seed, launches, devices)
        assert plan_batch(*batch, goal).scheduler == "exhaustive"
        assert checked_score(*batch, goal) == pytest.approx(brute_force(*batch, goal))


@pytest.mark.parametrize("goal", [Goal.RUNTIME, Goal.EDP])
def test_the_search_comes_close_to_brute_force(goal, monkeypatch):
    monkeypatch.setattr("clmap.agon.planner._MOST_ENTRIES", 0)
    batches = [costs(seed, 9, 3) for seed in range(30)]
    ratios = np.array([checked_score(*batch, goal) / brute_force(*batch, goal) for batch in batches])
    assert plan_batch(*batches[0], goal).scheduler == "search"
    assert ratios.min() > 1 - 1e-9
    assert ratios.mean() < 1.01


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize(("launches", "devices"), [(14, 3), (40, 2), (20, 20), (1500, 3)])
def test_no_plan_is_worse_than_a_plain_one(goal, launches, devices):
    time_s, energy_j = costs(1, launches, devices, forbidden=0)
    plain = [goal.score(time_s, energy_j).argmin(axis=1), *([device] * launches for device in range(devices))]
    best_plain = goal.score(*outcomes(time_s, energy_j, plain)).min()
    assert checked_score(time_s, energy_j, goal) <= best_plain * (1 + 1e-9)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 4), st.sampled_from(Goal))
@pytest.mark.filterwarnings("error")
def test_free_equal_and_extreme_costs_get_an_allowed_plan(seed, launches, devices, goal):
    rng = np.random.default_rng(seed)
    values = rng.choice([0, 1e-9, 1, 2, 1e6], rng.integers(1, 5))
    time_s, energy_j = rng.choice(values, (2, launches, devices))
    time_s[costs(seed, launches, devices, forbidden=0.3)[0] == INF] = INF
    assert checked_score(time_s, energy_j, goal, A_LONG_RUN_S) < INF


def test_a_device_does_not_wait_for_the_others():
    # In rounds with a barrier between them, the best plan would take 4 s.
    plan = plan_batch([[3.0, 9.0], [2.0, 1.0], [2.0, 1.0], [2.0, 1.0]], None, Goal.RUNTIME)
    assert (plan.devices, plan.rounds, plan.time_s, plan.energy_j) == ((0, 1, 1, 1), (0, 0, 1, 2), 3.0, None)


def test_equal_launches_are_shared_in_proportion_to_speed():
    plan = plan_batch(np.tile([1.0, 2.0, 6.0], (600, 1)), None, Goal.RUNTIME)
    assert np.bincount(plan.devices).tolist() == [360, 180, 60]


def test_equal_energy_is_settled_by_time_and_equal_time_by_energy():
    plan = plan_batch(np.ones((30, 3)), np.ones((30, 3)), Goal.ENERGY)
    assert (plan.time_s, plan.energy_j) == (10, 30)
    assert plan_batch([[9, INF, INF], [INF, 1, 2]], [[1, 1, 1], [1, 5, 3]], Goal.RUNTIME).devices == (0, 2)


def test_an_empty_batch():
    plan = plan_batch(np.zeros((0, 3)), None, Goal.RUNTIME)
    assert (plan.devices, plan.rounds, plan.time_s) == ((), (), 0)


@pytest.fixture
def picks(monkeypatch):
    """The schedulers that the real arbiter has picked."""
    picked, schedule = [], api.schedule

    def recording(matrix):
        result = schedule(matrix)
        picked.append(result.scheduler)
        return result

    monkeypatch.setattr(api, "schedule", recording)
    return picked


@pytest.mark.parametrize("goal", [Goal.RUNTIME, Goal.EDP])
def test_agon_is_named_only_where_the_arbiter_led_to_a_better_plan(goal, picks):
    choosers = set()
    for seed in range(20):
        batch = np.array(costs(seed, 40, 3)) * [0.5, 1, 3]
        alone, asked = plan_batch(*batch, goal), plan_batch(*batch, goal, A_LONG_RUN_S)
        assert (alone.scheduler, alone.chooser, len(picks)) == ("search", "planner", seed + 1)
        if asked != alone:
            assert (asked.scheduler, asked.chooser) == (picks[-1], "agon")
            assert goal.score(asked.time_s, asked.energy_j) < goal.score(alone.time_s, alone.energy_j)
        choosers.add(asked.chooser)
    assert choosers == {"agon", "planner"}


def test_the_arbiter_is_asked_for_a_long_batch_and_never_for_a_short_one(picks):
    time_s, _ = costs(0, 300, 3)
    plan_batch(time_s / 1000, None, Goal.RUNTIME, A_LONG_RUN_S)
    assert not picks
    plan_batch(time_s * 10, None, Goal.RUNTIME)
    assert len(picks) == 1


@pytest.mark.parametrize(
    ("time_s", "energy_j", "goal", "message"),
    [
        ([[1, 2], [INF, INF]], None, Goal.RUNTIME, "launch 1 is forbidden"),
        ([[1, np.nan]], None, Goal.RUNTIME, "NaN"),
        ([[1, 2]], None, Goal.EDP, "needs energy"),
        ([[1, 2]], [[1]], Goal.ENERGY, "one shape"),
    ],
)
def test_impossible_batches_are_refused(time_s, energy_j, goal, message):
    with pytest.raises(InputError, match=message):
        plan_batch(time_s, energy_j, goal)


def test_short_batches_load_no_heavy_library():
    code = """
import sys
from clmap.agon.planner import Goal, plan_batch
plan_batch([[1, 2, 3]] * 8, None, Goal.RUNTIME)
plan_batch([[0.01, 0.02, 0.03]] * 80, None, Goal.RUNTIME)
print(*{"scipy", "jax", "sklearn", "matplotlib"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.split() == []
