import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from clmap import agon
from clmap.agon.arbiter import SystemArbiter
from clmap.agon.goals import GOALS
from clmap.agon.store import load_arbiter, save_arbiter, shipped_arbiter
from clmap.agon.summary import SUMMARY, summarise
from clmap.core.errors import InputError
from clmap.core.files import shipped
from clmap.training.agon.designs import new_classifier, new_denoiser, with_bias

SIX = ["hungarian", "serial-hungarian", "greedy", "local", "random", "smart-random"]


def best_total(matrix):
    return matrix[linear_sum_assignment(matrix, maximize=True)].sum()


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (3, 7), (8, 8), (40, 17), (300, 300)])
@pytest.mark.parametrize("kind", ["positive", "signed", "zero", "huge", "tiny", "forbidden"])
def test_the_shipped_network_runs_on_any_matrix(shape, kind):
    values = np.random.default_rng(0).random(shape)
    matrix = {
        "positive": values,
        "signed": values - 0.5,
        "zero": values * 0,
        "huge": values * 1e149,
        "tiny": values * 1e-320,
        "forbidden": np.where(values < 0.7, -np.inf, values),
    }[kind]
    with np.errstate(all="raise", under="ignore"):
        result = agon.schedule(matrix, "agon")
    assert list(result.probabilities) == SIX
    assert sum(result.probabilities.values()) == pytest.approx(1)
    assert result.scheduler == max(SIX, key=result.probabilities.get)
    placed = [(row, column) for row, column in enumerate(result.assignment) if column is not None]
    assert result.total == pytest.approx(sum(matrix[pair] for pair in placed))


def test_the_shipped_network_pays_for_a_costly_scheduler_only_when_it_gains():
    rng = np.random.default_rng(0)
    assert agon.schedule(rng.random((8, 8)), "agon").scheduler == "hungarian"
    assert agon.schedule(rng.random((128, 128)), "agon").scheduler == "hungarian"
    # Greedy is optimal for an outer product.
    assert agon.schedule(np.outer(*rng.lognormal(0, 0.5, (2, 256))), "agon").scheduler == "greedy"
    assert agon.schedule(rng.random((1024, 1024)), "agon", goal="first100").scheduler == "random"


@pytest.mark.parametrize("size", [2, 4, 8, 16, 32])
def test_by_default_a_small_matrix_is_solved_exactly_without_the_network(size):
    matrix = np.random.default_rng(size).random((size, size))
    result = agon.schedule(matrix)
    assert (result.scheduler, result.probabilities) == ("hungarian", None)
    assert result.total == pytest.approx(best_total(matrix))


def test_the_shipped_arbiter_comes_from_the_simulator_and_covers_every_size():
    arbiter = shipped_arbiter()
    assert arbiter.trained_on == "odroid-xu3 (simulated)"
    assert all(list(arbiter.by_size[goal]) == [2**k for k in range(2, 11)] for goal in GOALS)


def test_the_summary_ignores_the_unit_and_sees_what_greedy_loses():
    matrix = np.array([[4.0, 1], [1, 2]])
    assert summarise(matrix * 1e6) == pytest.approx(summarise(matrix), abs=1e-5)
    assert summarise(matrix)[SUMMARY.index("best_over_greedy")] == 0
    # Greedy takes 5 + 1 where 4 + 4 is best, so it loses a quarter.
    assert summarise(np.array([[5.0, 4], [4, 1]]))[SUMMARY.index("best_over_greedy")] == 3 * 0.5


def test_names_are_read_loosely_and_near_misses_get_a_hint():
    assert agon.schedule([[1]], "Smart_Random").scheduler == "smart-random"
    assert agon.schedule([[1]], goal="MOST 50").total == 1
    with pytest.raises(InputError, match="Did you mean 'hungarian'"):
        agon.schedule([[1]], "hungarain")


def test_the_seed_fixes_a_random_schedule():
    first, again, other = (agon.schedule(np.ones((9, 9)), "random", seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_smart_random_follows_the_callers_mask():
    result = agon.schedule(np.ones((5, 5)), "smart-random", unsuitable=~np.eye(5, dtype=bool))
    assert result.assignment == (0, 1, 2, 3, 4)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 2], [3]], "one length"),
        ([[1, "x"]], "must hold numbers"),
        ([[1, 2], [np.nan, 4]], "workload 1 and core 0"),
        ([[-np.inf, np.inf]], "workload 0 and core 1"),
        ([[]], "shape"),
        ([1, 2], "shape"),
        (np.ones((1, 9000)), "8,192"),
    ],
)
def test_bad_matrices_are_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        agon.schedule(matrix)


def test_a_masked_entry_is_a_forbidden_pair():
    assert agon.schedule(np.ma.masked_equal([[1, 9], [8, 7]], 9)).assignment == (0, 1)


@pytest.mark.parametrize("options", [{"seed": -1}, {"seed": "x"}, {"unsuitable": [[True], [True, False]]}])
def test_a_bad_seed_or_mask_is_refused(options):
    with pytest.raises(InputError, match=r"seed|mask"):
        agon.schedule(np.ones((2, 2)), "smart-random", **options)


def system_arbiter(tmp_path, linked):
    """Always picks Hungarian, and its front end holds that the diagonal is 20 times better than it looks."""
    rng = np.random.default_rng(0)
    denoiser = with_bias(new_denoiser("simple", 16, rng), 3 * np.eye(4).ravel())
    classifier = with_bias(new_classifier("deep", 16, rng), np.eye(6)[0])
    save_arbiter(
        tmp_path / "a.json", SystemArbiter("test", "most50", tuple("abcd"), 5.0, denoiser, classifier, linked)
    )
    return tmp_path / "a.json"


@pytest.mark.parametrize(
    ("linked", "assignment", "total"), [(False, (0, 1, 2, 3), 10), (True, (3, 2, 1, 0), 20)]
)
def test_only_a_denoiser_trained_apart_feeds_the_scheduler(linked, assignment, total, tmp_path):
    matrix = (1 + np.eye(4)[::-1]) * [[1], [2], [3], [4]]
    result = agon.schedule(matrix, model=system_arbiter(tmp_path, linked))
    assert (result.assignment, result.total) == (assignment, total)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.ones((5, 5)), {}, "needs 4 workloads by 4 cores"),
        (np.zeros((4, 4)), {}, "positive entries"),
        (np.ones((4, 4)), {"goal": "first100"}, "trained for most50"),
        (np.ones((4, 4)), {"scheduler": "greedy"}, "uses no model"),
    ],
)
def test_a_systems_arbiter_refuses_what_it_was_not_trained_for(matrix, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        agon.schedule(matrix, model=system_arbiter(tmp_path, False), **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.update(version=2), "newer"),
        (lambda data: data.update(format="other"), "not a clmap-agon file"),
        (lambda data: data.pop("by_size"), "'by_size' is missing"),
        (lambda data: data["by_size"].update(most50={}), "no sizes"),
        (lambda data: data["by_size"]["most50"].update({"8": "psychic"}), "psychic"),
        (lambda data: data["classifiers"]["most50"].pop(), "6 outputs"),
        (lambda data: data["classifiers"]["most50"][2].update(bias=[float("nan")] * 6), "finite"),
        (lambda data: data["classifiers"]["most50"][0].update(kind="lstm"), "lstm"),
        (lambda data: data.update(classifiers=3), "damaged"),
    ],
)
def test_a_damaged_arbiter_is_refused(damage, message, tmp_path):
    data = json.loads((shipped("models") / "agon.json").read_text())
    damage(data)
    (tmp_path / "a.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=rf"a\.json: .*{message}"):
        load_arbiter(tmp_path / "a.json")


def test_inference_needs_no_training_library():
    code = """
import sys, clmap.agon
clmap.agon.schedule([[1, 2], [3, 5]], "agon")
print(*{"jax", "optax", "munkres", "sklearn", "matplotlib"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.split() == []
