import math

import pytest

from benchmarks import thermal_model
from clmap.hardware.simulator.thermal import ODROID_XU3, Chip, ThermalLag, ThermalModel


def test_a_step_of_power_settles_exponentially_however_time_is_cut():
    model = ThermalModel((ThermalLag(2.0, 1.0), ThermalLag(3.0, 10.0)), 20.0)
    whole, pieces = Chip(model, 1.0), Chip(model, 1.0)
    for _ in range(100):
        pieces.advance(5.0, 0.1)
    expected_c = 25 + 8 * (1 - math.exp(-10)) + 12 * (1 - math.exp(-1))
    assert (whole.advance(5.0, 10), pieces.temperature_c) == pytest.approx((expected_c, expected_c))
    assert (model.steady_c(5.0), model.sustainable_w(45.0)) == (45.0, 5.0)


def test_the_shipped_constants_are_the_fit_to_the_boards_traces(shared_data):
    fitted = thermal_model.fit(thermal_model.read_traces(shared_data / "xu3/thermal.csv"))
    shipped, found = (
        [model.ambient_c, *(x for stage in model.stages for x in (stage.c_per_w, stage.time_constant_s))]
        for model in (ODROID_XU3, fitted)
    )
    assert shipped == pytest.approx(found, rel=0.02)
