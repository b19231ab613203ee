"""What evidence of equal bits settles, and what it does not."""

from types import SimpleNamespace

import pytest

from clmap.analysis.summary import Freedom, Inexact
from clmap.mapper.program.same_bits import Pair, pair_of
from tests.analysis.helpers import kernels_of


@pytest.mark.parametrize(
    ("freedom", "pair", "left"),
    [
        (Freedom.FUSING, Pair("", True, None), Freedom.FUSING),
        (Freedom.FUSING, Pair("", True, False), Freedom.FUSING),
        (Freedom.FUSING, Pair("", True, True), None),
        (Freedom.FUSING, Pair("", False, True), Freedom.DENORMALS),
        (Freedom.FUSING, Pair("-cl-fast-relaxed-math", True, True), Freedom.ACCURACY),
        (Freedom.DENORMALS, Pair("", False, True), Freedom.DENORMALS),
        (Freedom.ACCURACY, Pair("", True, True), Freedom.ACCURACY),
    ],
)
def test_equal_bits_settle_fusing_alone(freedom, pair, left):
    found = pair.left_free(Inexact(freedom, "a sum", "floor"))
    assert (found and found.freedom) == left


@pytest.mark.parametrize(
    ("body", "is_held"),
    [
        ("idx[i] = convert_int_sat(idx[i] * 0.1);", True),
        ("idx[i] = a[i] > 0.1;", True),
        ("idx[i] = a[i] > 0.1f;", False),
        ("b[i] = a[i] * 0.1;", False),
    ],
)
@pytest.mark.parametrize("at_home", [set(), {"cl_khr_fp64"}], ids=["mali", "doubles"])
def test_a_double_constant_is_inexact_if_home_takes_it_for_a_float(body, is_held, at_home):
    kernel = kernels_of([body])[body]
    launch = SimpleNamespace(
        build=SimpleNamespace(recipe=None),
        kernel=SimpleNamespace(summary=kernel),
        home=SimpleNamespace(extensions=at_home, keeps_denormals=True),
    )
    pair = pair_of(launch, SimpleNamespace(found=SimpleNamespace(driver="pocl"), keeps_denormals=True), {})
    assert any(map(pair.left_free, kernel.discontinuities)) == (is_held and not at_home)
