"""The stages of `clmap learn`, each with its share of the budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from clmap.analysis.program import frontend_name
from clmap.core.config import Configuration
from clmap.core.cost import Goal, Source
from clmap.core.errors import ClmapError
from clmap.core.topology import Topology
from clmap.hardware.description import Description
from clmap.policy.models.model_file import Contents
from clmap.training.collect import jobs
from clmap.training.collect.jobs import SweepJob
from clmap.training.collect.simulated import mean_launches, simulate_table
from clmap.training.dataset import Dataset
from clmap.training.evaluate.folds import one_thread
from clmap.training.fit.selection import FeatureOptions
from clmap.training.learn.belief import FittedMachine
from clmap.training.learn.session import BudgetedSweep
from clmap.training.table import Row
from clmap.training.train import fit_dataset, trainable, validated
from clmap.workloads.generated import catalogue

# Shares of the budget: where each stage of measuring ends, and how much may go on waiting for the meter.
_MICRO_END, _DOUBTS_END, _SCORING_END = 0.3, 0.64, 0.95
_MICRO_METERING, _DOUBTS_METERING, _SCORING_METERING = 0.16, 0.03, 0.06
_ANALYSIS = 0.05
"""On generated kernels. Pricing and training on them takes about twice as long again, on any machine."""
_LONGEST_JOB = 0.015
_OVERRUN = 0.05
"""A job that has begun may pass its stage's end by this much."""

_FEWEST_KERNELS, _MOST_KERNELS = 50, 1500
_MOST_MEASURED, _ROUNDS = 600, 8
_MOST_BYTES = 64 << 20
_RUNS = 3
"""The least number of times that a measured launch runs, with its warm-up."""
_HOST_WORK = {"micro-host": {"host_s": 0.01}, "micro-copies": {"copy_bytes": float(4 << 20)}}
_COPIES = np.array([0, *(8.0**power for power in range(4, 9))])
"""A scored workload's copies are rounded to one of these, so that many share a measurement."""


@dataclass(frozen=True, slots=True)
class Learned:
    contents: Contents
    description: Description
    kernels: int
    """How many generated kernels it was trained on."""
    measured: int
    """How many launches the simulator was fitted to."""
    scored: Sequence[Row]
    """The launches of hand-written workloads that its shares come from."""


@one_thread()
def learn(
    session: BudgetedSweep, start: Description, machine: Topology, source: Source, *, has_power: bool
) -> Learned:
    """`has_power` says that `start` has this machine's watts. Otherwise energy goals need a meter."""
    measured = _measure_micro_benchmarks(session)
    has_energy = has_power or any(sample.energy_j for _, row in measured for sample in row.samples.values())
    belief = FittedMachine.fitted(start, measured)
    pool = _generate(session)
    data = belief.priced(trainable(simulate_table(belief.platform, pool)), pool)
    measured += _measure_doubts(
        session, belief, measured, pool, data, tuple(Goal) if has_energy else [Goal.RUNTIME]
    )
    belief = FittedMachine.fitted(belief.platform.description, measured)
    data = replace(belief.priced(data, pool), topology=machine)
    data = data if has_energy else replace(data, energy_j=None)
    contents = fit_dataset(data, source, frontend_name(), FeatureOptions())
    if scored := _measure_workloads(session, belief):
        test = _with_watts(belief, scored)
        contents = validated(
            contents, replace(test, topology=machine, energy_j=test.energy_j if has_energy else None)
        )
    kernels = len({job.program for job in pool})
    return Learned(contents, belief.platform.description, kernels, len(measured), [row for _, row in scored])


def _one_launch(job: SweepJob, host_s: float = 0.0, copy_bytes: float = 0.0) -> SweepJob:
    group = replace(job.groups[0], count=1.0, host_s=host_s, copy_bytes=copy_bytes)
    return replace(job, groups=(group,), gives_host_time=True)


def _measure_micro_benchmarks(session: BudgetedSweep) -> list[tuple[SweepJob, Row]]:
    measured: list[tuple[SweepJob, Row]] = []
    session.allow_metering(_MICRO_METERING)
    for name in catalogue.MICRO_BENCHMARKS:
        job = _one_launch(jobs.workload_job(name, "small"), **_HOST_WORK.get(name, {}))
        if session.has_measured(job) or not measured or session.spent() < _MICRO_END:
            until = _MICRO_END + _OVERRUN if measured else _SCORING_END
            measured += [(job, row) for row in session.measure(job, session.every, until)]
    tried = {
        config.device for job, row in measured if job.program not in _HOST_WORK for config in row.samples
    }
    if lacking := sorted({config.device for config in session.every} - tried):
        cause = session.failures[0] if session.failures else "the budget ran out first; give a larger one"
        raise ClmapError(f"nothing could be measured on {', '.join(lacking)}: {cause}.")
    return measured


def _generate(session: BudgetedSweep) -> list[SweepJob]:
    pool, until = [], session.spent() + _ANALYSIS
    for number in range(_MOST_KERNELS):
        if number >= _FEWEST_KERNELS and session.spent() > until:
            break
        pool += [jobs.workload_job(catalogue.generated_name(number), size) for size in catalogue.SIZES]
        # Worked out now, so that the time that this takes counts here.
        for group in (group for job in pool[-len(catalogue.SIZES) :] for group in job.groups):
            group.work  # noqa: B018
    return pool


def _measure_doubts(
    session: BudgetedSweep,
    belief: FittedMachine,
    known: Sequence[tuple[SweepJob, Row]],
    pool: Sequence[SweepJob],
    data: Dataset,
    goals: Sequence[Goal],
) -> list[tuple[SweepJob, Row]]:
    """Generated launches at the top clocks, in rounds, each of those whose choices are then in most doubt."""
    session.allow_metering(_DOUBTS_METERING)
    columns = [data.configs.index(config) for config in session.tops]
    price_s = _RUNS * data.kernel_time_s[:, columns].sum(axis=1)
    is_open = (price_s < _LONGEST_JOB * session.budget_s) & (
        data.columns(["transfer_size"])[:, 0] < _MOST_BYTES
    )
    measured: list[tuple[SweepJob, Row]] = []

    def measure(position: int) -> None:
        job, is_open[position] = _one_launch(pool[position]), False
        measured.extend((job, row) for row in session.measure(job, session.tops, _DOUBTS_END + _OVERRUN))

    for position in [at for at, job in enumerate(pool) if session.has_measured(job)]:
        measure(position)
    random = np.random.default_rng(0)
    for number, end in enumerate(np.linspace(session.spent(), _DOUBTS_END, _ROUNDS + 1)[1:], 1):
        if session.spent() >= end:
            continue
        doubts = FittedMachine.corrected(belief.platform, [*known, *measured]).doubts(data, goals)
        # Drawn by chance, and never with none: the trees may all agree and be wrong.
        chances = doubts + doubts.mean() + 1e-9
        for position in np.argsort(random.exponential(size=len(pool)) / chances):
            # A kernel's other sizes need no second build.
            for sibling in np.flatnonzero(
                is_open & (data.program == data.program[position]) & is_open[position]
            ):
                if session.spent() < end:
                    measure(int(sibling))
            if session.spent() >= end or len(measured) >= _MOST_MEASURED * number / _ROUNDS:
                break
    return measured


def _measure_workloads(session: BudgetedSweep, belief: FittedMachine) -> list[tuple[SweepJob, Row]]:
    """Each row with the job of its own kernel alone."""
    session.allow_metering(_SCORING_METERING)
    scored = []
    for job in _affordable_workloads(session, belief):
        for row in session.measure(job, session.every, _SCORING_END):
            groups = (replace(group, host_s=row.inputs["host_s"]) for group in job.by_kernel[row.kernel])
            scored.append((replace(job, groups=tuple(groups)), row))
    return scored


def _affordable_workloads(session: BudgetedSweep, belief: FittedMachine) -> Iterator[SweepJob]:
    pairs = jobs.choose_workloads([], jobs.MEASURED_SIZES[1:], simulated=False)
    configs: Sequence[Configuration] = belief.platform.topology.configurations()
    columns = [configs.index(config) for config in session.quick]
    for pair in Random(0).sample(pairs, len(pairs)):
        if session.spent() >= _SCORING_END:
            return
        job = jobs.workload_job(*pair)
        time_s = mean_launches(belief.platform, [[group] for group in job.groups]).time_s
        whole_s = np.dot([group.count for group in job.groups], time_s[:, columns].max(axis=1))
        fits = max(group.shape.transfer_bytes for group in job.groups) < _MOST_BYTES
        if fits and _RUNS * time_s[:, columns].sum() + whole_s < 2 * _LONGEST_JOB * session.budget_s:
            rounded = (
                _COPIES[np.abs(np.log1p(_COPIES) - np.log1p(x.copy_bytes)).argmin()] for x in job.groups
            )
            groups = (replace(x, copy_bytes=float(size)) for x, size in zip(job.groups, rounded, strict=True))
            yield replace(job, groups=tuple(groups))


def _with_watts(belief: FittedMachine, scored: Sequence[tuple[SweepJob, Row]]) -> Dataset:
    """A launch that was timed but not metered gets the watts that it is believed to draw."""
    topology = belief.platform.topology
    test = Dataset.of(topology, [row for _, row in scored], topology.configurations())
    believed = belief.priced(test, [job for job, _ in scored])
    assert believed.energy_j is not None and test.energy_j is not None
    estimated_j = believed.energy_j / believed.time_s * test.time_s
    return replace(test, energy_j=np.where(np.isnan(test.energy_j), estimated_j, test.energy_j))
