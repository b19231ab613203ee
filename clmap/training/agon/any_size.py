"""Problems from 4 to 1,024 cores under the compiled profile, and the arbiter that handles them all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from clmap.agon.arbiter import NETWORK, AnySizeArbiter, Arbiter
from clmap.agon.goals import GOALS
from clmap.agon.matching import Mask, Matrix, total
from clmap.agon.network import Network, forward
from clmap.agon.schedulers import NAMES, SCHEDULERS
from clmap.agon.summary import SUMMARY, size_figure, summarise
from clmap.training.agon import fitting
from clmap.training.agon.designs import new_classifier
from clmap.training.agon.measurements import Measurements
from clmap.training.agon.overhead import overheads_s, timed_schedulers
from clmap.training.agon.problems import Indices, in_ipc, repays, upsample

_FEWEST_PROBLEMS = 12
_TIMED_PROBLEMS = 9
_LARGE = 128
_PREMIUM = 0.004
"""The share of typical problems' IPC that may be given up for the sake of varied ones."""


@dataclass(frozen=True, slots=True)
class SchedulerResults:
    """What every scheduler made of some problems of one size."""

    summaries: Matrix
    ipc: Matrix
    """Problems by schedulers."""


@dataclass(frozen=True, slots=True)
class Overheads:
    schedulers_s: Matrix
    shortcut_s: float
    """The look-up that says whether to ask the network."""
    network_s: float
    """That look-up, the summary and the classifier."""


def draw_problem(matrix: Matrix, size: int, rng: Generator, vary: bool = False) -> Matrix:
    """Cores of a few kinds, often numbered kind by kind as in a large machine; and workloads likewise."""
    problem = matrix[np.ix_(*(_draw_kinds(kinds, size, rng) for kinds in matrix.shape))]
    return _varied(problem, rng) if vary else problem


def _varied(problem: Matrix, rng: Generator) -> Matrix:
    """Users' matrices differ from this one: some are less regular, and some nearer an outer product."""
    logs, way = np.log(problem), rng.integers(3)
    if way == 1:
        logs += rng.normal(0, 10 ** rng.uniform(-2, -0.2), problem.shape)
    elif way == 2:
        regular = logs.mean(axis=0) + logs.mean(axis=1, keepdims=True) - logs.mean()
        logs = regular * rng.uniform(0.5, 2) + (logs - regular) * rng.random() ** 2
    return np.exp(logs)


def _draw_kinds(available: int, size: int, rng: Generator) -> Indices:
    count = round(math.exp(rng.uniform(math.log(2), math.log(available))))
    drawn = rng.choice(rng.choice(available, count, replace=False), size)
    return np.sort(drawn) if rng.random() < 0.5 else drawn


def problems_at(size: int, problems: int) -> int:
    """How many to draw. The largest cost the Hungarian method a second each, and vary least in who wins."""
    return max(round(problems * min(0.1, 1.5 * (16 / size) ** 1.5)), _FEWEST_PROBLEMS)


def run_schedulers(
    matrix: Matrix, size: int, count: int, rng: Generator, vary: bool = False
) -> SchedulerResults:
    summaries, ipc = [], []
    for _ in range(count):
        problem = draw_problem(matrix, size, rng, vary)
        summaries.append(summarise(problem))
        ipc.append([total(problem, run(problem, rng)) for run in SCHEDULERS.values()])
    return SchedulerResults(np.array(summaries), np.array(ipc))


def measure_overheads(matrix: Matrix, size: int, rng: Generator) -> Overheads:
    # An arbiter's time does not depend on its weights.
    goal = next(iter(GOALS))
    arbiter = AnySizeArbiter("", {goal: new_classifier("deep", len(SUMMARY), rng)}, {goal: {size: NETWORK}})
    functions = timed_schedulers("compiled")
    functions += [partial(arbiter.shortcut, goal), partial(_ask, arbiter, goal)]
    problems = [draw_problem(matrix, size, rng) for _ in range(_TIMED_PROBLEMS)]
    *schedulers_s, shortcut_s, network_s = overheads_s(functions, problems).tolist()
    return Overheads(np.array(schedulers_s), shortcut_s, network_s)


def _ask(arbiter: Arbiter, goal: str, matrix: Matrix) -> str:
    arbiter.shortcut(goal, matrix)
    return NAMES[arbiter.consult(goal, matrix)[0].argmax()]


def fixed_ipc(goal: str, scheduled: SchedulerResults, overheads: Overheads, extra_s: float = 0.0) -> Matrix:
    return GOALS[goal].effective_ipc(scheduled.ipc, overheads.schedulers_s + extra_s)


def arbiter_ipc(
    goal: str, scheduled: SchedulerResults, overheads: Overheads, classifier: Network, choice: str
) -> Matrix:
    """Each problem's effective IPC when the arbiter does `choice`, with its own time charged."""
    if choice != NETWORK:
        return fixed_ipc(goal, scheduled, overheads, overheads.shortcut_s)[:, NAMES.index(choice)]
    picks = forward(classifier, scheduled.summaries).argmax(axis=1)
    return fixed_ipc(goal, scheduled, overheads, overheads.network_s)[np.arange(len(picks)), picks]


def train_any_size(
    measured: Measurements, sizes: Sequence[int], problems: int, seed: int, advance: Callable[[], None]
) -> tuple[AnySizeArbiter, dict[int, Overheads]]:
    """Calls `advance` once for each size and each goal."""
    matrix, rng = in_ipc(measured.values), np.random.default_rng(seed)
    overheads, to_learn, to_judge = {}, {}, {}
    for size in sizes:
        count = problems_at(size, problems)
        overheads[size] = measure_overheads(matrix, size, rng)
        to_learn[size] = run_schedulers(matrix, size, count, rng, vary=True)
        to_judge[size] = run_schedulers(matrix, size, count // 2, rng)
        advance()
    to_learn = {size: _with_borrowed(to_learn, size) for size in sizes}
    unlearnt = {
        size: SchedulerResults(t.summaries[_held_out(t)], t.ipc[_held_out(t)]) for size, t in to_learn.items()
    }
    classifiers, by_size = {}, {}
    for goal in GOALS:
        classifiers[goal] = train_classifier(goal, to_learn, overheads, rng)
        by_size[goal] = {
            size: gate(goal, classifiers[goal], to_judge[size], unlearnt[size], overheads[size])
            for size in sizes
        }
        advance()
    return AnySizeArbiter(measured.name, classifiers, by_size), overheads


def _with_borrowed(by_size: dict[int, SchedulerResults], size: int) -> SchedulerResults:
    """Large problems are costly, so each large size also learns from the others', scaled to it.

    At these sizes the schedulers' totals keep nearly the same ratios. What changes is their overhead.
    """
    if size < _LARGE:
        return by_size[size]
    large = [other for other in by_size if other >= _LARGE]
    summaries = np.concatenate([by_size[other].summaries for other in large])
    summaries[:, SUMMARY.index("size")] = size_figure(size)
    return SchedulerResults(summaries, np.concatenate([by_size[other].ipc * size / other for other in large]))


def _held_out(scheduled: SchedulerResults) -> Mask:
    """By position, so that a problem that several sizes borrow is held out of them all."""
    return np.arange(len(scheduled.ipc)) % 6 == 0


def train_classifier(
    goal: str, by_size: dict[int, SchedulerResults], overheads: dict[int, Overheads], rng: Generator
) -> Network:
    inputs = np.concatenate([scheduled.summaries for scheduled in by_size.values()])
    scores = np.concatenate([fixed_ipc(goal, by_size[size], overheads[size]) for size in by_size])
    counts = [len(scheduled.ipc) for scheduled in by_size.values()]
    size_of_row = np.repeat(list(by_size), counts)
    held_out = np.concatenate([_held_out(scheduled) for scheduled in by_size.values()])
    # Every size weighs the same, however few problems it has.
    train, validation = (upsample(np.flatnonzero(part), size_of_row, rng) for part in (~held_out, held_out))
    regimen = fitting.Regimen(steps=max(len(train) // fitting.BATCH, 20), checks=40)
    pair = ((), new_classifier("deep", len(SUMMARY), rng))
    return fitting.learn_stakes(pair, inputs, scores, (train, validation), regimen, rng)[1]


def gate(
    goal: str, classifier: Network, typical: SchedulerResults, varied: SchedulerResults, overheads: Overheads
) -> str:
    """`NETWORK` if asking pays on typical problems, or costs them little and pays on varied ones.

    Otherwise, the best fixed scheduler.
    """
    best = NAMES[fixed_ipc(goal, typical, overheads).mean(axis=0).argmax()]
    asked, skipped, asked_if_varied, skipped_if_varied = (
        arbiter_ipc(goal, scheduled, overheads, classifier, choice)
        for scheduled in (typical, varied)
        for choice in (NETWORK, best)
    )
    cheap = asked.mean() >= (1 - _PREMIUM) * skipped.mean()
    return (
        NETWORK if repays(asked, skipped) or (cheap and repays(asked_if_varied, skipped_if_varied)) else best
    )
