"""A sample of `benchmarks/caps.py`."""

import pytest

from benchmarks.caps import excess
from clmap.hardware.protocol import Caps
from clmap.testbed import loops
from clmap.testbed.capped import COOLINGS, CappedCase


def case(*program, run_s=75):
    return CappedCase(loops.named(*program), COOLINGS["fan"], run_s)


@pytest.mark.parametrize(("caps", "most"), [(Caps(59), 2.0), (Caps(max_power=5.5), 0.01)])
def test_the_keeper_holds_a_cap_at_nearly_the_best_steady_speed(caps, most):
    heavy = case("long-haul", "rk3399", "gpu", run_s=75 if caps.max_temp else 200)
    plan, best = heavy.best_steady(caps)
    run = heavy.placed(plan, caps)
    assert excess(run, *caps) < most < excess(heavy.placed(plan, Caps(150)), *caps)
    assert run.launches_per_s >= 0.9 * best


def test_step_wise_holds_a_temperature_by_changing_the_clock_all_the_time():
    heavy, caps = case("long-haul", "rk3399", "gpu"), Caps(59)
    plan, _ = heavy.best_steady(caps)
    ours, linux = heavy.placed(plan, caps), heavy.placed(plan, caps, by_kernel=True)
    assert excess(linux, *caps) < 5 and linux.changes_per_minute > 10 * max(ours.changes_per_minute, 1)


def test_auto_leaves_a_gpu_that_no_cap_can_slow():
    """The XU3's has one clock, at which this program settles at 48 C."""
    heavy, caps = case("long-haul", "xu3", "cpu"), Caps(42)
    run = heavy.mapped(caps)
    assert run.hottest_c < 44 and run.launches_per_s >= 0.95 * heavy.best_steady(caps)[1]
