"""The comparison behind scripts/check-pyopencl must be able to fail."""

import os
from collections import Counter

from tests.compat.launches import Launches
from tests.compat.outcomes import find_problems
from tests.compat.pyopencl_suite import read_outcomes, run_suite

SUITE = """
import os, pytest

def test_passes(): pass
@pytest.mark.parametrize("device", ["<a [b] c> FAILED"])
def test_named(device): pass
def test_fails(): assert False
def test_skips(): pytest.skip("PASSED")
def test_crashes():
    if os.environ.get("CRASH"): os.abort()
def test_last(): pass
"""

MOVED = Launches(Counter(add=5), Counter({"its turn": 5}))


def outcomes(folder, **variables):
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_it.py").write_text(SUITE)
    run_suite(folder, [], ["test_it.py"], {**os.environ, **variables}, folder / "report.txt")
    found = read_outcomes(folder / "report.txt")
    return {test.removeprefix("test_it.py::test_"): outcome for test, outcome in found.items()}


def test_a_crash_is_a_difference(tmp_path):
    whole, crashed = outcomes(tmp_path), outcomes(tmp_path, CRASH="1")
    assert whole == {
        "passes": "PASSED",
        "named[<a [b] c> FAILED]": "PASSED",
        "fails": "FAILED",
        "skips": "SKIPPED",
        "crashes": "PASSED",
        "last": "PASSED",
    }
    assert find_problems(whole, whole, MOVED, 5) == []
    assert find_problems(whole, crashed, MOVED, 5) == [
        "crashes: PASSED without clmap, UNFINISHED under rotate",
        "last: PASSED without clmap, NOT RUN under rotate",
    ]
    assert find_problems(crashed, crashed, MOVED, 5) != []


def test_equal_outcomes_are_not_enough():
    passed = {"one": "PASSED"}
    assert find_problems(passed, passed, MOVED, 6) == ["5 launches moved; expected at least 6"]
    assert find_problems({}, {}, MOVED, 5) == ["no test passed without clmap"]
    fault = "mapping is off for this kernel, after an internal error (KeyError())"
    assert find_problems(passed, passed, Launches(MOVED.moved, Counter([fault])), 5) == [fault]
