"""Finds whether a settled plan gains with the memory's clock held, by whole runs.

One run at each of a few steps picks a candidate. Fresh runs then decide between it and the governor, so that
the luck that picked it cannot also confirm it.
"""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from clmap.cli.progress import progress
from clmap.cli.tuned_hold import holding
from clmap.cli.whole_runs import WholeRuns
from clmap.core.files import state_dir
from clmap.core.settings import Settings, variable
from clmap.core.statistics import student_t
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.holds import held_clocks
from clmap.hardware.linux.machine import find_machine
from clmap.hardware.linux.run_folders import has_service
from clmap.layer.loading import HISTORY
from clmap.report.sides import RunFigures

Step = int | str
"""As `hold` has it."""

_MOST_STEPS = 4
_LEAST_PAIRS, _MOST_PAIRS = 3, 8
_WORTH_HOLDING = 0.01
"""As a share of the cost. By no more than this may a hold also slow a program that has `max_slowdown`."""
_START_S = 0.15
"""A hold needs a mapper, which a run could otherwise go without. In these runs both sides have one."""


class MemorySteps(NamedTuple):
    steps: Sequence[Step]
    files: dict[str, str]
    """Those that list the steps, with their text."""


class MemoryFinding(NamedTuple):
    step: Step | None
    line: str


def memory_steps(settings: Settings) -> MemorySteps | None:
    """None where there is no such clock, or it may not be set, or the user holds it."""
    if not settings.is_real:
        return None
    machine = find_machine(devices={})
    nodes = [node for node in machine.nodes if node.role == "memory" and len(node.mhz) > 1]
    names, own = {node.name for node in nodes}, {name for name, _ in settings.hold}
    may_set = names <= machine.writable_clocks() or has_service(machine.root)
    if not nodes or not may_set or own & {"memory", *(name.lower() for name in names)}:
        return None
    mhz, last = nodes[0].mhz, _MOST_STEPS - 1
    steps: Sequence[Step] = sorted({mhz[round(at * (len(mhz) - 1) / last)] for at in range(_MOST_STEPS)})
    if len(held_clocks(machine, [("memory", "max")])) > 1:
        steps = ("min", "max")
    paths = (node.folder / "available_frequencies" for node in nodes)
    return MemorySteps(steps, {str(path): sysfs.read_raw(path) or "" for path in paths})


def try_memory(whole: WholeRuns, steps: Sequence[Step], ends_s: float, run_s: float) -> MemoryFinding:
    """`run_s` is about how long a run takes."""
    settings, history = whole.settings, Path(whole.folder, "history")

    def run(step: Step | None) -> RunFigures:
        # Each starts from the settled plan, and times taken at another clock do not reach the real history.
        shutil.rmtree(history, ignore_errors=True)
        with suppress(FileNotFoundError):
            shutil.copytree(state_dir() / "history", history)
        hold = (holding(settings, step) if step else settings).texts(["hold"])["hold"]
        return whole.run_mapped({HISTORY: str(history), variable("hold"): hold})

    if time.monotonic() + (len(steps) + 2 * _LEAST_PAIRS) * run_s > ends_s:
        return MemoryFinding(None, "The memory's clock was not tried, for lack of time. See `--budget`.")
    with progress("Trying the memory's clock", ends_s - time.monotonic()) as advance:

        def shown(step: Step | None) -> RunFigures:
            figures = run(step)
            advance(figures.wall_s)
            return figures

        return choose_step(settings, steps, shown, lambda: ends_s - time.monotonic())


def choose_step(
    settings: Settings,
    steps: Sequence[Step],
    run: Callable[[Step | None], RunFigures],
    left_s: Callable[[], float],
) -> MemoryFinding:
    """A step that gains nothing is kept less than once in 40 times."""
    top = run(steps[-1])
    if settings.goal.needs_energy and not _is_metered(top):
        return MemoryFinding(None, "The memory's clock was not tried, as no meter measures these runs.")
    tried = {steps[-1]: top}
    for step in reversed(steps[:-1]):
        # Lower steps are slower still, and may take far longer than the budget allows for.
        if left_s() > (2 * _LEAST_PAIRS + 2) * top.wall_s:
            tried[step] = run(step)
    fitting = (step for step in tried if not _breaks(settings, [top], [tried[step]]))
    best = min(fitting, key=lambda step: _cost(settings, tried[step]))
    pairs = min(max(int(left_s() / (top.wall_s + tried[best].wall_s)), _LEAST_PAIRS), _MOST_PAIRS)
    sides: dict[Step | None, list[RunFigures]] = {None: [], best: []}
    for pair in range(pairs):
        # The order changes each time, so that a board that is warming up favours neither side.
        for side in list(sides)[:: -1 if pair % 2 else 1]:
            sides[side].append(run(side))
    free, held = sides.values()
    gains = [_cost(settings, x) - _cost(settings, y, _START_S) for x, y in zip(free, held, strict=True)]
    least_gain = fmean(gains) - student_t(pairs - 1) * stdev(gains) / math.sqrt(pairs)
    is_sound = not settings.goal.needs_energy or all(map(_is_metered, (*free, *held)))
    if least_gain < _WORTH_HOLDING or not is_sound or _breaks(settings, free, held):
        return MemoryFinding(None, "The memory's clock is left to its governor: no step was shown to help.")
    at = f"{best} MHz" if isinstance(best, int) else f"its {best}"
    saving = f"{-math.expm1(-fmean(gains)):.0%} better for {settings.goal}"
    return MemoryFinding(
        best, f"The memory's clock is held at {at}: {saving}, measured in {pairs} pairs of runs."
    )


def _is_metered(run: RunFigures) -> bool:
    """A power model knows nothing of the memory's clock."""
    return bool(run.energy_j) and run.source == "measured"


def _cost(settings: Settings, run: RunFigures, more_s: float = 0.0) -> float:
    """Its logarithm, had it gone on for `more_s`."""
    longer = 1 + more_s / run.wall_s
    return math.log(settings.goal.score(longer * run.wall_s, longer * (run.energy_j or 1.0)))


def _breaks(settings: Settings, free: Sequence[RunFigures], held: Sequence[RunFigures]) -> bool:
    """The plan may already have used all that a constraint allows."""
    free_s, held_s = (fmean(run.wall_s for run in runs) for runs in (free, held))
    free_late, held_late = (sum(run.late_frames or 0 for run in runs) for runs in (free, held))
    return held_late > free_late or bool(settings.max_slowdown and held_s > (1 + _WORTH_HOLDING) * free_s)
