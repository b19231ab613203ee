"""How far the simulator is from measurements, in sample and on programs left out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from clmap.hardware.description import Description
from clmap.training.calibrate.evidence import ENERGY, KERNEL_TIME, TIME, Measurement, Resimulation
from clmap.training.calibrate.fit import fit_without

FIGURES = (TIME, ENERGY, KERNEL_TIME)
CLEAR_GAP = 1.3


@dataclass(frozen=True, slots=True)
class MeasuredAndSimulated:
    measurement: Measurement
    simulated: float


def compare(description: Description, measurements: Sequence[Measurement]) -> list[MeasuredAndSimulated]:
    """The scored measurements beside the simulator's figures."""
    scored = [measurement for measurement in measurements if measurement.scored]
    simulated = Resimulation(description, scored).simulate()
    return [
        MeasuredAndSimulated(measurement, float(figure))
        for measurement, figure in zip(scored, simulated, strict=True)
    ]


def folds(measurements: Iterable[Measurement], group_of: Callable[[str], str] = str) -> list[set[str]]:
    """The sets of programs to leave out: each alone, or those that `group_of` puts together."""
    groups = defaultdict(set)
    for program in sorted({m.program for m in measurements if m.program is not None}):
        groups[group_of(program)].add(program)
    return list(groups.values())


def left_out(
    start: Description, measurements: Sequence[Measurement], programs: set[str]
) -> list[MeasuredAndSimulated]:
    """`programs` on a simulator that was fitted to none of their measurements."""
    own = [measurement for measurement in measurements if measurement.program in programs]
    return compare(fit_without(start, measurements, programs), own)


def error_factors(comparisons: Sequence[MeasuredAndSimulated]) -> dict[str, float]:
    """For each figure, the geometric mean of the larger over the smaller of simulated and measured."""
    logs = defaultdict(list)
    for one in comparisons:
        logs[one.measurement.figure].append(abs(np.log(one.simulated / one.measurement.value)))
    return {figure: float(np.exp(np.mean(logs[figure]))) for figure in FIGURES if figure in logs}


def faster_device(comparisons: Sequence[MeasuredAndSimulated]) -> tuple[int, int]:
    """How many pairs of devices are put in the right order, of those measured over `CLEAR_GAP` apart."""
    verdicts = [in_order(one, other) for one, other in clear_pairs(comparisons)]
    return sum(verdicts), len(verdicts)


def in_order(one: MeasuredAndSimulated, other: MeasuredAndSimulated) -> bool:
    return (one.simulated < other.simulated) == (one.measurement.value < other.measurement.value)


def clear_pairs(
    comparisons: Sequence[MeasuredAndSimulated],
) -> Iterator[tuple[MeasuredAndSimulated, MeasuredAndSimulated]]:
    """Times of the same launches, from the same host setting, on two devices that clearly differ."""
    alike = defaultdict(list)
    for one in comparisons:
        if one.measurement.figure == TIME:
            alike[replace(one.measurement.run, device="")].append(one)
    for same in alike.values():
        for one, other in combinations(same, 2):
            if not 1 / CLEAR_GAP <= one.measurement.value / other.measurement.value <= CLEAR_GAP:
                yield one, other


def summary(comparisons: Sequence[MeasuredAndSimulated]) -> dict[str, Any]:
    right, pairs = faster_device(comparisons)
    programs = dict.fromkeys(one.measurement.program for one in comparisons)
    return {
        "error_factors": error_factors(comparisons),
        "faster_device": {"right": right, "of": pairs},
        "programs": {
            program: error_factors([one for one in comparisons if one.measurement.program == program])
            for program in programs
        },
    }
