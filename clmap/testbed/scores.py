"""A policy's scores on one scenario, against the best plan and the stock governors, on the same noise."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.testbed.governors import GOVERNORS
from clmap.testbed.mapper import Watcher
from clmap.testbed.noise import ROUGH
from clmap.testbed.policies import Factory
from clmap.testbed.process import Cost, Plan, follow
from clmap.testbed.runs import BedRun, RunSeries
from clmap.testbed.scenario import Scenario
from clmap.testbed.search import Search

RUNS, SCORED_RUN = 10, 3
TUNING_S = 300.0
_TIE = 0.01
"""Of a plan within this of the machine's own settings, neither verdict is wrong."""


class Reference(NamedTuple):
    """What a scenario's runs are held against. It does not depend on the policy."""

    plan: Plan
    best: Cost
    """That plan's, on the noise of the scored run."""
    limit_s: float
    """What `max_slowdown` allows that run."""
    own: Sequence[Cost]
    """Of each run without clmap."""
    governors: Mapping[str, Cost]
    """Of the scored run without clmap."""


def reference(scenario: Scenario) -> Reference:
    setup, search, seed = scenario.setup, Search(scenario), (scenario.name, SCORED_RUN)
    quiet_limit_s = limit_s = math.inf
    if scenario.max_slowdown:
        fastest = search.fastest()
        quiet_limit_s, limit_s = (
            scenario.max_slowdown * follow(setup, fastest, x).time_s for x in (None, seed)
        )
    plan = search.best(quiet_limit_s)
    best = follow(setup, plan, seed)
    own = [follow(setup, {}, (scenario.name, number)) for number in range(1, RUNS + 1)]
    governors = {name: follow(replace(setup, governor=name), {}, seed) for name in GOVERNORS}
    return Reference(plan, best, max(limit_s, best.time_s), own, governors)


@dataclass(frozen=True)
class Result:
    scenario: Scenario
    reference: Reference
    runs: Sequence[BedRun]
    tuned: BedRun | None
    """The run after `tune`, on the noise of the scored run."""
    tuning: Sequence[BedRun]
    verdicts: Sequence[bool]
    """Whether each was right. They are checked only where a single timing is off by 30%."""

    @property
    def tuning_s(self) -> float:
        return _time_s(self.tuning)

    @property
    def scored(self) -> BedRun:
        return self.runs[SCORED_RUN - 1]

    def share(self, cost: Cost) -> float:
        """Of the best plan. A run over `max_slowdown` gets at most the allowed share of its time."""
        share = self.scenario.score(self.reference.best) / self.scenario.score(cost)
        return (
            min(share, self.reference.limit_s / cost.time_s)
            if cost.time_s > self.reference.limit_s
            else share
        )

    @property
    def last_share(self) -> float:
        """The last run's, with its own noise taken out as far as the machine's settings show it."""
        score, own = self.scenario.score, self.reference.own
        return (
            score(self.reference.best)
            / score(self.runs[-1].cost)
            * score(own[-1])
            / score(own[SCORED_RUN - 1])
        )

    def plan_share(self, runs: Sequence[BedRun]) -> float:
        """What the last plan of these runs would get if clmap cost nothing."""
        plan = next(run.outcome.plan for run in reversed(runs) if run.outcome)
        return self.share(follow(self.scenario.setup, plan, (self.scenario.name, SCORED_RUN)))

    @property
    def over_own(self) -> float:
        """Over all runs. Where a constraint makes the best plan dearer than they are, over that plan."""
        score, reference = self.scenario.score, self.reference
        allowance = max(1.0, score(reference.best) / score(reference.own[SCORED_RUN - 1]))
        return sum(score(run.cost) for run in self.runs) / sum(map(score, reference.own)) / allowance

    @property
    def late_share(self) -> float:
        return sum(self.scenario.late_share(run.cost) for run in self.runs) / len(self.runs)


def judge(
    scenario: Scenario,
    factory: Factory,
    known: Reference | None = None,
    *,
    tunes: bool = True,
    watcher: Watcher | None = None,
    ended: Callable[[str, BedRun], None] = lambda name, run: None,
) -> Result:
    """Ten runs, and then `tune` from no history. `watcher` hears of each answer, and `ended` of each run.

    `known` is the scenario's reference, if that has been worked out before.
    """

    def run(series: RunSeries, name: str, number: int, *, is_tuning: bool = False) -> BedRun:
        ended(name, result := series.run(number, is_tuning=is_tuning))
        return result

    series = RunSeries(scenario, factory, watcher)
    runs = [run(series, f"run {number}", number) for number in range(1, RUNS + 1)]
    tuned = None
    tuning: list[BedRun] = []
    if tunes:
        series = RunSeries(scenario, factory, watcher)
        while _time_s(tuning) < TUNING_S and not _is_settled(tuning):
            tuning.append(run(series, f"tune {len(tuning) + 1}", RUNS + len(tuning) + 1, is_tuning=True))
        tuned = run(series, "after tune", SCORED_RUN)
    verdicts = _check(scenario, [*runs, *tuning[-1:]]) if scenario.setup.noise == ROUGH else []
    return Result(scenario, known or reference(scenario), runs, tuned, tuning, verdicts)


def _time_s(runs: Sequence[BedRun]) -> float:
    return sum(run.cost.time_s for run in runs)


def _is_settled(runs: Sequence[BedRun]) -> bool:
    """As `tune` has it: twice in a row."""
    return sum(bool(run.outcome and run.outcome.is_settled) for run in runs[-2:]) == 2


def _check(scenario: Scenario, runs: Sequence[BedRun]) -> list[bool]:
    @cache
    def truth(plan: frozenset[tuple[str, Configuration]]) -> float:
        return scenario.score(follow(scenario.setup, dict(plan)))

    right = []
    for outcome in (run.outcome for run in runs):
        if outcome and outcome.verdict is not None:
            ratio = truth(frozenset(outcome.plan.items())) / truth(frozenset())
            right.append(abs(ratio - 1) <= _TIE or outcome.verdict == (ratio < 1))
    return right
