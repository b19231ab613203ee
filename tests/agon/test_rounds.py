import itertools
import subprocess
import sys

import numpy as np
import pytest

from clmap.agon.rounds import plan_rounds
from clmap.core.cost import Goal
from clmap.core.errors import InputError

INF = np.inf


def costs(seed, launches, devices, forbidden=0.15):
    rng = np.random.default_rng(seed)
    time_s = rng.lognormal(0, 1, (launches, 1)) * rng.lognormal(0, 0.6, (launches, devices))
    energy_j = time_s * rng.lognormal(0, 0.5, devices)
    banned = rng.random(time_s.shape) < forbidden
    banned[np.arange(launches), rng.integers(devices, size=launches)] = False
    return np.where(banned, INF, time_s), np.where(banned, INF, energy_j)


def every_outcome(time_s, energy_j, left):
    """The makespan and energy of every way to group launches into rounds and give them devices."""
    if not left:
        yield 0.0, 0.0
        return
    devices = range(time_s.shape[1])
    for extra in range(len(devices)):
        for others in itertools.combinations(left[1:], extra):
            group = [left[0], *others]
            rest = list(every_outcome(time_s, energy_j, [i for i in left if i not in group]))
            for chosen in itertools.permutations(devices, len(group)):
                round_s, round_j = time_s[group, chosen].max(), energy_j[group, chosen].sum()
                yield from ((round_s + s, round_j + j) for s, j in rest if round_s < INF)


def checked_score(time_s, energy_j, goal):
    plan = plan_rounds(time_s, energy_j, goal)
    assert sorted(launch for pairs in plan.rounds for launch, _ in pairs) == list(range(len(time_s)))
    assert all(len({device for _, device in pairs}) == len(pairs) for pairs in plan.rounds)
    assert plan.time_s == pytest.approx(sum(max(time_s[pair] for pair in pairs) for pairs in plan.rounds))
    assert plan.energy_j == pytest.approx(sum(energy_j[pair] for pairs in plan.rounds for pair in pairs))
    assert plan.time_s < INF
    return goal.score(plan.time_s, plan.energy_j)


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize(("launches", "devices"), [(1, 3), (2, 1), (3, 3), (2, 4), (5, 2), (5, 3)])
def test_a_small_batch_gets_the_best_plan(goal, launches, devices):
    for seed in range(5):
        time_s, energy_j = costs(seed, launches, devices)
        best = min(goal.score(*cost) for cost in every_outcome(time_s, energy_j, list(range(launches))))
        assert checked_score(time_s, energy_j, goal) == pytest.approx(best)


@pytest.mark.parametrize("goal", [Goal.RUNTIME, Goal.EDP])
@pytest.mark.parametrize(("scale", "scheduler"), [(0.01, "greedy"), (100, "hungarian")])
def test_the_search_for_large_batches_comes_close_to_trying_every_plan(goal, scale, scheduler, monkeypatch):
    batches = [np.array(costs(seed, 8, 3)) * scale for seed in range(25)]
    best = np.array([checked_score(*batch, goal) for batch in batches])
    monkeypatch.setattr("clmap.agon.rounds._EXHAUSTIVE_LIMIT", 0)
    found = np.array([checked_score(*batch, goal) for batch in batches])
    assert plan_rounds(*batches[0], goal).scheduler == scheduler
    assert (found >= best * (1 - 1e-9)).all()
    assert np.mean(found / best) < 1.02


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize(("launches", "devices"), [(12, 3), (40, 2), (20, 20), (1500, 3)])
def test_no_plan_is_worse_than_one_launch_at_a_time(goal, launches, devices):
    time_s, energy_j = costs(1, launches, devices)
    alone = np.arange(launches), goal.score(time_s, energy_j).argmin(axis=1)
    one_at_a_time = goal.score(time_s[alone].sum(), energy_j[alone].sum())
    assert checked_score(time_s, energy_j, goal) <= one_at_a_time * (1 + 1e-9)


def test_the_makespan_is_minimised_and_not_the_sum_of_speeds():
    # Speeds sum to 10.1 on the diagonal, which takes 10 s, and to 1 off it, which takes 2 s.
    plan = plan_rounds([[0.1, 2.0], [2.0, 10.0]], None, Goal.RUNTIME)
    assert (plan.rounds, plan.time_s, plan.energy_j) == ((((0, 1), (1, 0)),), 2.0, None)


def test_many_equal_launches_share_the_fast_devices_and_leave_the_slow_one_idle():
    plan = plan_rounds(np.tile([1.0, 1.2, 5.0], (600, 1)), None, Goal.RUNTIME)
    assert plan.time_s == pytest.approx(300 * 1.2)


def test_launches_that_suit_different_devices_are_paired_however_far_apart():
    plan = plan_rounds([[10.0, 90.0]] * 100 + [[80.0, 9.0]] * 100, None, Goal.RUNTIME)
    assert plan.time_s == pytest.approx(100 * 10)


def test_equal_energy_is_settled_by_time():
    plan = plan_rounds(np.ones((30, 3)), np.ones((30, 3)), Goal.ENERGY)
    assert (plan.time_s, plan.energy_j) == (10, 30)


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize("launches", [0, 2, 30])
def test_free_launches_and_empty_batches(goal, launches):
    assert checked_score(np.zeros((launches, 3)), np.zeros((launches, 3)), goal) == 0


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
        plan_rounds(time_s, energy_j, goal)


def test_short_batches_load_no_heavy_library():
    code = """
import sys
from clmap.agon.rounds import Goal, plan_rounds
plan_rounds([[1, 2, 3]] * 8, None, Goal.RUNTIME)
plan_rounds([[0.01, 0.02, 0.03]] * 80, None, Goal.RUNTIME)
print(*{"scipy", "jax", "sklearn", "matplotlib"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.split() == []
