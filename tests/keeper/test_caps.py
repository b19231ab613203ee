"""The governor of caps, on given readings. tests/testbed/test_capped.py has it on boards."""

import pytest

from clmap.hardware.protocol import Caps, Ceiling
from clmap.keeper.caps import PERIOD_S, CapGovernor

STEPS = {"big": (500, 1000, 1500, 2000), "gpu": (200, 400, 800)}


@pytest.mark.parametrize(
    ("caps", "hot", "cool"), [(Caps(70), (95, None), (40, None)), (Caps(None, 4), (None, 40), (None, 1))]
)
def test_the_clocks_fall_stay_with_no_reading_and_come_back(caps, hot, cool):
    governor, by = CapGovernor(caps, STEPS), "max_temp" if caps.max_temp else "max_power"
    lowest, seen = {"big": Ceiling(500, by), "gpu": Ceiling(200, by)}, []
    for phase, readings in enumerate([hot, (None, None), cool]):
        for tick in range(600):
            governor.observe((600 * phase + tick) * PERIOD_S, *readings)
        seen.append(governor.ceilings)
    assert seen == [lowest, lowest, {}]


def test_a_rung_that_failed_under_a_passing_load_is_tried_again():
    """The program draws 1 W for each 500 MHz. For a minute, each trial of 1500 MHz meets 4 W more."""
    governor, mhz_by_minute = CapGovernor(Caps(max_power=3.5), {"big": STEPS["big"]}), {}
    for tick in range(round(420 / PERIOD_S)):
        time_s, mhz = tick * PERIOD_S, governor.ceilings.get("big", (2000,))[0]
        governor.observe(time_s, None, mhz / 500 + 4 * (time_s < 60 and mhz >= 1500))
        mhz_by_minute[time_s // 60] = mhz
    assert (mhz_by_minute[1], mhz_by_minute[6]) == (1000, 1500)


@pytest.mark.parametrize(("cooling_c_per_s", "overrun"), [(0.0, "max_temp"), (0.5, None)])
def test_the_lowest_clocks_have_failed_only_if_the_chip_does_not_cool(cooling_c_per_s, overrun):
    governor = CapGovernor(Caps(60), STEPS)
    for tick in range(round(20 / PERIOD_S)):
        governor.observe(tick * PERIOD_S, 90 - cooling_c_per_s * tick * PERIOD_S, None)
    assert governor.overrun == overrun


@pytest.mark.parametrize(
    ("caps", "calm", "near"), [(Caps(80), (50, 9), (65, 9)), (Caps(None, 8), (90, 3), (90, 5))]
)
def test_readings_are_fewer_only_while_all_are_far_under_the_cap(caps, calm, near):
    governor, time_s = CapGovernor(caps, STEPS), 0.0
    while time_s < 3:
        governor.observe(time_s := time_s + governor.period_s, *calm)
    assert governor.period_s > PERIOD_S
    governor.observe(time_s + governor.period_s, *near)
    assert governor.period_s == PERIOD_S
