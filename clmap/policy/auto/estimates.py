"""What a launch of a route would cost in each configuration that there is evidence for."""

from collections.abc import Callable, Mapping

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.prediction import Estimate, Prediction
from clmap.policy.route import Route

_MOVE_S = 1e-5
"""What a launch costs beyond its own time, if it is not on the program's own queue."""
_SVM_ADVANTAGE = 0.8
"""The SVMs give no figures, so their choice is taken to be at least this much better than the rest."""


def score(goal: Goal, estimate: Estimate) -> float:
    return float(goal.score(estimate.time_s, estimate.energy_j))


def measured(
    route: Route,
    watts: Callable[[Configuration], float | None],
    slowness: Callable[[Configuration], float],
    configs: Callable[[Configuration], bool],
) -> dict[Configuration, Estimate]:
    """From the history, for the `configs` that can be used now. Energy goals need the watts too."""
    assert route.record is not None
    found = {}
    for config, timings in route.record.timings.items():
        if configs(config):
            time_s = timings.typical * route.items + route.host_s * slowness(config)
            power = watts(config) if route.goal.needs_energy else None
            if power or not route.goal.needs_energy:
                found[config] = Estimate(time_s, power and power * time_s, measured=True)
    return found


def with_predictions(
    known: Mapping[Configuration, Estimate],
    predictions: list[Prediction],
    baseline: Configuration,
    goal: Goal,
) -> dict[Configuration, Estimate]:
    """Adds the model's choices."""
    model = predictions[0]
    guessed: dict[Configuration, Estimate] = {}
    for config in dict.fromkeys([baseline, *(prediction.config for prediction in reversed(predictions))]):
        if config not in known and model.estimate(config):
            estimate = scaled(model, config, known)
            if guessed:
                estimate = _ahead_of(
                    estimate, min(score(goal, e) for e in guessed.values()), goal, model.chooser
                )
            guessed[config] = estimate
    return {**dict(reversed(guessed.items())), **known}


def scaled(model: Prediction, config: Configuration, known: Mapping[Configuration, Estimate]) -> Estimate:
    """The model's figures, scaled by how far off it is for a configuration that was timed."""
    estimate = model.estimate(config)
    assert estimate is not None
    pairs = ((found, model.estimate(other)) for other, found in known.items() if found.measured)
    timed, expected = next(((a, b) for a, b in pairs if b), (None, None))
    time_scale = energy_scale = timed.time_s / expected.time_s if timed and expected else 1.0
    if timed and expected and timed.energy_j and expected.energy_j:
        energy_scale = timed.energy_j / expected.energy_j
    return Estimate(estimate.time_s * time_scale, estimate.energy_j and estimate.energy_j * energy_scale)


def _ahead_of(estimate: Estimate, rival: float, goal: Goal, chooser: str) -> Estimate:
    excess = score(goal, estimate) / (rival * _SVM_ADVANTAGE)
    if chooser != "svm" or excess <= 1:
        return estimate
    if goal is Goal.RUNTIME or estimate.energy_j is None:
        return estimate._replace(time_s=estimate.time_s / excess)
    return estimate._replace(energy_j=estimate.energy_j / excess)


def when_moved(estimate: Estimate) -> Estimate:
    time_s = estimate.time_s + _MOVE_S
    energy_j = estimate.energy_j and estimate.energy_j * time_s / estimate.time_s
    return Estimate(time_s, energy_j, estimate.measured)


def best_by_device(
    options: Mapping[Configuration, Estimate], goal: Goal
) -> dict[str, tuple[Configuration, Estimate]]:
    best: dict[str, tuple[Configuration, Estimate]] = {}
    for config in sorted(options, key=lambda c: score(goal, options[c])):
        best.setdefault(config.device, (config, options[config]))
    return best
