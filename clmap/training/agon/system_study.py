"""Trains and scores the paper's arbiters on one system."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from clmap.agon.arbiter import SystemArbiter
from clmap.agon.goals import GOALS
from clmap.agon.matching import Matrix
from clmap.agon.network import Network, decode, denoise, encode
from clmap.agon.schedulers import NAMES
from clmap.training.agon import fitting
from clmap.training.agon.datasets import Predictions
from clmap.training.agon.designs import DENOISERS, DESIGNS, Design, new_classifier, new_denoiser
from clmap.training.agon.fitting import Regimen
from clmap.training.agon.measurements import Measurements
from clmap.training.agon.overhead import overheads_s, timed_schedulers
from clmap.training.agon.problems import Indices, in_ipc, repays, sample_mixes, scheduled_ipc, split

_CHUNK = 500


@dataclass(frozen=True, slots=True)
class ArbiterScore:
    ipc: float
    """The mean effective IPC, with the arbiter's own time charged."""
    accuracy: float
    """How often it picked the scheduler that does best on the true matrix."""
    majority: float
    """The accuracy of always picking the commonest winner."""


class SystemStudy:
    """One system's problems, their split, and the overheads. What is costly is worked out once.

    A `scale` multiplies every IPC, which makes overheads weigh more. Results are divided by it again.
    """

    def __init__(
        self,
        predictions: Predictions,
        cores: Indices,
        goal: str,
        profile: str,
        problems: int,
        seed: int,
        designs: Sequence[Design] = DESIGNS,
    ) -> None:
        rng = np.random.default_rng([seed, *cores])
        self._predictions, self._cores, self._goal, self._rng = predictions, cores, goal, rng
        self._mixes = sample_mixes(len(predictions.truth), len(cores), problems, rng)
        self._known: dict[Any, Any] = {}
        self.split = split(self._mixes, rng)
        # An arbiter's time does not depend on its weights, so it is measured beside the schedulers'.
        arbiters = [partial(_pick, self._arbiter(design, *self._untrained(design))) for design in designs]
        denoisers = [partial(_denoised, new_denoiser(name, len(cores) ** 2, rng)) for name in DENOISERS[1:]]
        measured = overheads_s([*timed_schedulers(profile), *arbiters, *denoisers], self.truth)
        self.schedulers_s, arbiters_s, denoisers_s = np.split(measured, [len(NAMES), -len(denoisers)])
        self.arbiters_s = dict(zip(designs, arbiters_s.tolist(), strict=True))
        self.denoisers_s = dict(zip(DENOISERS[1:], denoisers_s.tolist(), strict=True))

    @property
    def truth(self) -> Matrix:
        return self.seen("oracular")

    def seen(self, dataset: str) -> Matrix:
        make = partial(self._predictions.problems, dataset, self._cores, self._mixes, self._rng)
        return self._once(("seen", dataset), make)

    def effective_ipc(
        self, dataset: str, rows: Indices, denoiser: str = "none", extra_s: float = 0.0, scale: float = 1.0
    ) -> Matrix:
        """Problems by schedulers, when the schedulers see `dataset` through `denoiser`."""
        ipc = self._once(("ipc", dataset, denoiser), lambda: np.full((len(self.truth), len(NAMES)), np.nan))
        new = rows[np.isnan(ipc[rows, 0])]
        if len(new):
            ipc[new] = scheduled_ipc(self.denoised(dataset, denoiser, new), self.truth[new], self._rng)
        return GOALS[self._goal].effective_ipc(scale * ipc[rows], self.schedulers_s + extra_s) / scale

    def denoised(self, dataset: str, denoiser: str, rows: Indices) -> Matrix:
        seen = self.seen(dataset)[rows]
        if denoiser == "none":
            return seen
        return _in_chunks(partial(_denoised, self._denoiser(dataset, denoiser)), seen)

    def on_new_workloads(self) -> "SystemStudy":
        """The same study, but its test problems draw on 40% of the workloads and the others on the rest."""
        workloads = self._rng.permutation(len(self._predictions.truth))
        known, new = np.split(workloads, [len(workloads) * 3 // 5])
        other = copy(self)
        other._known, other._mixes = {}, self._rng.choice(known, self._mixes.shape)
        other._mixes[self.split.test] = self._rng.choice(new, self._mixes[self.split.test].shape)
        return other

    def train(self, design: Design, dataset: str, scale: float = 1.0) -> SystemArbiter:
        """The classifier learns the winners on true inputs, as in the paper. Only `tuned` then goes on."""
        front = design.front
        if front == "none":
            denoiser, classifier = self._on_labels(design, dataset, scale)
        else:
            denoiser, classifier = self._on_labels(Design("none", design.classifier), "oracular", scale)
        if design.training == "tuned":
            stakes = self.effective_ipc(dataset, self._learning_rows, front, scale=scale)
            _, classifier = self._learn(fitting.learn_stakes, ((), classifier), dataset, front, stakes)
        arbiter = self._arbiter(design, denoiser or self._denoiser(dataset, front), classifier)
        ipc, _, _ = self._outcomes(arbiter, design, dataset, self.split.validation, scale)
        fixed = self.effective_ipc(dataset, self.split.validation, scale=scale)
        rival = int(fixed.mean(axis=0).argmax())
        return arbiter if repays(ipc, fixed[:, rival]) else replace(arbiter, default=NAMES[rival])

    def score(
        self, arbiter: SystemArbiter, design: Design, dataset: str, rows: Indices, scale: float = 1.0
    ) -> ArbiterScore:
        """With the network asked every time, whether or not that pays."""
        ipc, picks, winners = self._outcomes(arbiter, design, dataset, rows, scale)
        majority = float(np.bincount(winners).max() / len(rows))
        return ArbiterScore(float(ipc.mean()), float(np.mean(picks == winners)), majority)

    def _outcomes(
        self, arbiter: SystemArbiter, design: Design, dataset: str, rows: Indices, scale: float
    ) -> tuple[Matrix, Indices, Indices]:
        picks = _in_chunks(partial(_pick, arbiter), self.seen(dataset)[rows])
        ipc = self.effective_ipc(dataset, rows, design.front, self.arbiters_s[design], scale)
        winners = self.effective_ipc("oracular", rows, scale=scale).argmax(axis=1)
        return ipc[np.arange(len(rows)), picks], picks, winners

    def _denoiser(self, dataset: str, front: str) -> Network:
        if front == "none":
            return ()
        return self._once(("denoiser", dataset, front), partial(self._train_denoiser, dataset, front))

    def _train_denoiser(self, dataset: str, front: str) -> Network:
        name, _, tuned = front.partition(" ")
        data = self.seen(dataset), self.truth, (self.split.train, self.split.validation)
        regimen = self._regimen(0.5, 12) if name == "cnn" else self._regimen(4, 30)
        if tuned:
            start, faster = self._denoiser(dataset, name), replace(regimen, rate=4e-3)
            return fitting.train_denoiser(start, fitting.BEST_FOR_GREEDY, *data, faster, self._rng)
        start = new_denoiser(name, len(self._cores) ** 2, self._rng)
        return fitting.train_denoiser(start, fitting.LEAST_ERROR, *data, regimen, self._rng)

    def _on_labels(self, design: Design, dataset: str, scale: float) -> fitting.Pair:
        labels = self.effective_ipc("oracular", self._learning_rows, scale=scale)
        make = partial(self._learn, fitting.learn_labels, self._untrained(design), dataset, "none", labels)
        return self._once(("labels", design, dataset, scale), make)

    @property
    def _learning_rows(self) -> Indices:
        return np.concatenate([self.split.train, self.split.validation])

    def _learn(
        self, learn: Callable[..., fitting.Pair], pair: fitting.Pair, dataset: str, front: str, scores: Matrix
    ) -> fitting.Pair:
        parts = np.split(np.arange(len(scores)), [len(self.split.train)])
        inputs, _ = encode(self.denoised(dataset, front, self._learning_rows))
        convolutions = sum(layer.kind == "conv" for layer in pair[0] + pair[1])
        regimen = self._regimen(*{0: (1, 15), 1: (0.5, 8)}.get(convolutions, (0.2, 6)))
        return learn(pair, inputs, scores, parts, regimen, self._rng)

    def _regimen(self, epochs_per_check: float, checks: int) -> Regimen:
        return Regimen(max(round(epochs_per_check * len(self.split.train) / fitting.BATCH), 1), checks)

    def _untrained(self, design: Design) -> fitting.Pair:
        inputs = len(self._cores) ** 2
        denoiser = new_denoiser(design.denoiser, inputs, self._rng)
        return denoiser, new_classifier(design.classifier, inputs, self._rng)

    def _arbiter(self, design: Design, denoiser: Network, classifier: Network) -> SystemArbiter:
        cores = tuple(map(str, self._cores))
        return SystemArbiter("", self._goal, cores, 1.0, denoiser, classifier, design.front == "none")

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]


def train_for_system(
    measured: Measurements,
    cores: Indices,
    design: Design,
    *,
    dataset: str,
    goal: str,
    profile: str,
    problems: int,
    seed: int,
) -> tuple[SystemArbiter, ArbiterScore, dict[str, float]]:
    """The arbiter, with its score and each fixed scheduler's effective IPC on the test problems."""
    predictions = Predictions.of(in_ipc(measured.values), np.random.default_rng(seed))
    study = SystemStudy(predictions, cores, goal, profile, problems, seed, [design])
    arbiter = study.train(design, dataset)
    score = study.score(arbiter, design, dataset, study.split.test)
    fixed = dict(
        zip(NAMES, study.effective_ipc(dataset, study.split.test).mean(axis=0).tolist(), strict=True)
    )
    names, typical = tuple(measured.cores[core] for core in cores), float(np.median(measured.values))
    return replace(arbiter, trained_on=measured.name, cores=names, typical=typical), score, fixed


def _pick(arbiter: SystemArbiter, matrices: Matrix) -> Indices:
    return arbiter.consult(arbiter.goal, matrices)[0].argmax(axis=-1)


def _denoised(denoiser: Network, matrices: Matrix) -> Matrix:
    inputs, order = encode(matrices)
    return decode(denoise(denoiser, inputs), order)


def _in_chunks(function: Callable[[Matrix], Any], matrices: Matrix) -> Any:
    """A convolution's windows take some hundred times the memory of its input."""
    return np.concatenate([function(matrices[at : at + _CHUNK]) for at in range(0, len(matrices), _CHUNK)])
