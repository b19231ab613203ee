import numpy as np
import pytest

pytest.importorskip("jax")
pytest.importorskip("optax")

from clmap.agon.arbiter import NETWORK
from clmap.agon.matching import total
from clmap.agon.network import decode, denoise, encode, forward
from clmap.agon.schedulers import NAMES, greedy
from clmap.training.agon import any_size, fitting
from clmap.training.agon.datasets import Predictions
from clmap.training.agon.designs import CLASSIFIERS, DENOISERS, Design, new_classifier, new_denoiser
from clmap.training.agon.fitting import Regimen
from clmap.training.agon.system_study import SystemStudy

PARTS = np.arange(600), np.arange(600, 700)
TEST = slice(700, None)


@pytest.fixture(scope="module")
def labelled():
    """Scheduler 0 wins on slow matrices, and scheduler 2 on the fifth of them that are fast."""
    rng = np.random.default_rng(0)
    fast = rng.random(900) < 0.2
    inputs, _ = encode(rng.lognormal(0, 0.3, (900, 4, 4)) * np.where(fast, 2, 1)[:, None, None])
    scores = np.full((900, 6), 0.5)
    scores[np.arange(900), 2 * fast] = 1
    return inputs, scores


def untrained(front, back, rng):
    return new_denoiser(front, 16, rng), new_classifier(back, 16, rng)


@pytest.mark.parametrize("front", DENOISERS)
@pytest.mark.parametrize("back", CLASSIFIERS)
def test_every_architecture_learns_and_numpy_agrees_with_jax(front, back, labelled):
    rng, (inputs, scores) = np.random.default_rng(0), labelled
    pair = fitting.learn_labels(untrained(front, back, rng), inputs, scores, PARTS, Regimen(25, 3), rng)
    logits = forward(pair[1], denoise(pair[0], inputs[TEST]))
    assert np.mean(logits.argmax(axis=1) == scores[TEST].argmax(axis=1)) > 0.97
    by_jax = fitting._outputs(fitting._shapes(pair), fitting._weights(pair), inputs[TEST].astype(np.float32))
    assert logits == pytest.approx(np.asarray(by_jax), abs=1e-3)
    assert front == "none" or not np.allclose(denoise(pair[0], inputs), inputs)


@pytest.mark.parametrize("name", DENOISERS[1:])
def test_a_denoiser_removes_a_consistent_error(name):
    rng = np.random.default_rng(0)
    truth = rng.lognormal(0, 0.3, (900, 4, 4))
    seen = truth * [1.5, 1, 1, 0.6]
    denoiser = fitting.train_denoiser(
        new_denoiser(name, 16, rng), fitting.LEAST_ERROR, seen, truth, PARTS, Regimen(50, 6), rng
    )
    inputs, order = encode(seen[TEST])
    assert (
        np.abs(decode(denoise(denoiser, inputs), order) - truth[TEST]).mean()
        < np.abs(seen - truth).mean() / 3
    )


def test_tuning_a_denoiser_mends_greedys_schedules():
    # The steady workload has the higher mean, so greedy gives it the fast core, where it gains nothing.
    rng = np.random.default_rng(0)
    truth = np.array([[3, 3, 3, 3], [3, 3, 3, 3], [1, 1, 3, 3], [1, 1, 3, 3]]) * rng.lognormal(
        0, 0.02, (900, 4, 4)
    )
    assert total(truth[-1], greedy(truth[-1])) == pytest.approx(8, rel=0.05)
    denoiser = fitting.train_denoiser(
        new_denoiser("simple", 16, rng), fitting.BEST_FOR_GREEDY, truth, truth, PARTS, Regimen(50, 6), rng
    )
    inputs, order = encode(truth[-1])
    assert total(truth[-1], greedy(decode(denoise(denoiser, inputs), order))) == pytest.approx(12, rel=0.05)


def test_the_likeliest_winner_is_passed_over_when_it_is_a_bad_bet():
    rng = np.random.default_rng(0)
    scores = np.where(rng.random((700, 1)) < 0.7, [1, 0.99, 0, 0, 0, 0], [0.1, 1, 0, 0, 0, 0])
    inputs = np.ones((700, 16), np.float32)
    for learn, expected in ((fitting.learn_labels, 0), (fitting.learn_stakes, 1)):
        _, classifier = learn(untrained("none", "deep", rng), inputs, scores, PARTS, Regimen(25, 4), rng)
        assert forward(classifier, inputs[0]).argmax() == expected


@pytest.mark.parametrize("rate", [1e30, np.nan])
def test_a_run_that_diverges_still_ends_with_finite_weights(rate, labelled):
    rng, (inputs, scores) = np.random.default_rng(0), labelled
    pair = fitting.learn_labels(untrained("cnn", "cnn", rng), inputs, scores, PARTS, Regimen(5, 3, rate), rng)
    assert all(np.isfinite(layer.weights).all() for layer in pair[0] + pair[1] if layer.weights is not None)
    assert np.isfinite(forward(pair[1], denoise(pair[0], inputs))).all()


def test_training_stops_early_and_keeps_the_best_when_validation_only_gets_worse(labelled):
    rng, (inputs, scores) = np.random.default_rng(0), labelled
    contrary = scores.copy()
    contrary[PARTS[1]] = [0, 0, 0, 0, 0, 1]
    start = untrained("none", "deep", rng)
    assert fitting.learn_stakes(start, inputs, contrary, PARTS, Regimen(5, 10**9), rng) is start


@pytest.mark.parametrize(("network_s", "expected"), [(1e-5, NETWORK), (5e-3, "greedy")])
def test_the_network_is_asked_only_where_it_repays_its_time(network_s, expected):
    # Hungarian takes a fifth of MOST50's interval. It is worth that in every fourth problem.
    hard = np.arange(100) % 4 == 0
    ipc = np.full((100, 6), 1.0)
    ipc[:, 0], ipc[:, 2] = 10, np.where(hard, 5, 10)
    trials = {64: any_size.SchedulerResults(np.outer(hard, np.ones(8)).astype(np.float32), ipc)}
    overheads = {64: any_size.Overheads(np.array([1 / 300, 0, 0, 0, 0, 0]), 0.0, network_s)}
    classifier = any_size.train_classifier("most50", trials, overheads, np.random.default_rng(0))
    assert any_size.gate("most50", classifier, trials[64], trials[64], overheads[64]) == expected


@pytest.mark.parametrize(("training", "expected"), [("linked", "hungarian"), ("tuned", "greedy")])
def test_the_papers_labels_are_the_winners_on_true_inputs(training, expected, matrix):
    # The predictions mislead Hungarian, which wins on the truth, and leave greedy's means as they are.
    truth = matrix[:, :4] * [1, 1, 3, 3]
    misleading = truth[:, [1, 0, 3, 2]] * truth.mean(axis=0) / truth.mean(axis=0)[[1, 0, 3, 2]]
    design, predictions = Design("none", "deep", training), Predictions(truth, misleading, misleading)
    study = SystemStudy(predictions, np.arange(4), "most200", "compiled", 1500, 0, [design])
    study.schedulers_s = np.array([0, 1, 1e-4, 1, 1, 1])
    logits, _ = study.train(design, "multi-logo").consult(
        "most200", study.seen("multi-logo")[study.split.test]
    )
    assert NAMES[np.bincount(logits.argmax(axis=1)).argmax()] == expected
