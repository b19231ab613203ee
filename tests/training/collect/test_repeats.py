import itertools

import numpy as np
import pytest
from scipy import stats

from clmap.training.collect.repeats import Effort, Times, repeat

EFFORT = Effort(min_runs=5, max_runs=400, max_s=600.0, timeout_s=600.0)


def gap_by_scipy(values):
    logs = np.log(values)
    low, high = np.exp(stats.t.interval(0.95, len(logs) - 1, logs.mean(), stats.sem(logs)))
    return (high - low) / stats.gmean(values)


@pytest.mark.parametrize("runs", [2, 3, 10, 500])
def test_the_mean_and_interval_are_students(runs):
    values = np.random.default_rng(runs).lognormal(-7, 0.02, runs)
    times = Times()
    for value in values:
        times.add(value)
    assert times.mean_s == pytest.approx(stats.gmean(values))
    assert times.gap == pytest.approx(gap_by_scipy(values))


def test_it_stops_at_the_first_run_that_brings_the_interval_under_five_percent():
    values = np.random.default_rng(1).lognormal(0, 0.1, 400)
    enough = next(runs for runs in range(5, 400) if gap_by_scipy(values[:runs]) < 0.05)
    assert enough > 5
    assert repeat(iter(values).__next__, EFFORT).runs == enough


def test_steady_times_still_get_the_least_number_of_runs():
    assert repeat(lambda: 1.0, EFFORT).runs == 5


def test_times_that_never_settle_stop_at_the_cap_with_a_wide_interval():
    times = repeat(itertools.cycle([1.0, 100.0]).__next__, EFFORT)
    assert times.runs == 400
    assert times.gap > 0.05


def test_a_slow_launch_stops_at_the_time_cap():
    assert repeat(itertools.cycle([1.0, 2.0]).__next__, Effort(5, 400, 0.0, 1.0)).runs == 2
