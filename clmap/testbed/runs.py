"""Runs of one program under a policy, back to back, as a user would make them."""

from collections.abc import Callable
from typing import NamedTuple

from clmap.testbed import charges
from clmap.testbed.mapper import Mapper, Watcher
from clmap.testbed.meters import SENSORS, BedMeter
from clmap.testbed.models import BedModel
from clmap.testbed.policies import BedOutcome, Brief, Factory, following
from clmap.testbed.process import BedProcess, Cost, Plan, Unaided
from clmap.testbed.scenario import Scenario
from clmap.testbed.targets import BedTargets, Caches


class BedRun(NamedTuple):
    cost: Cost
    start: str
    outcome: BedOutcome | None = None
    """None for a run that had no learner."""
    questions: int = 0
    delayed_s: float = 0.0


class RunSeries:
    """It starts with no history and empty caches."""

    def __init__(self, scenario: Scenario, factory: Factory, watcher: Watcher | None = None) -> None:
        self._scenario, self._starter, self._watcher = scenario, factory(), watcher
        self._caches = Caches()
        self._start, self._sleep_runs, self._slept_runs = "wait", 0, 0
        self._plan: Plan = {}
        model = BedModel(scenario.setup, scenario.max_slowdown, is_wrong=scenario.model == "wrong")
        self._brief = Brief(
            scenario.machine,
            scenario.setup.program.name,
            scenario.goal,
            scenario.max_slowdown,
            scenario.setup.period_s if scenario.has_deadline else None,
            predict=None if scenario.model == "none" else model.predict,
        )

    def wake(self) -> None:
        """The next run has a learner, as it does where another program shares the keeper."""
        self._start, self._sleep_runs = "wait", 0

    def run(
        self, number: int, *, is_tuning: bool = False, attach: Callable[[BedProcess], None] | None = None
    ) -> BedRun:
        """Runs of one number have the same noise. `attach` is given the process before it starts."""
        scenario, seed = self._scenario, (self._scenario.name, number)
        process = BedProcess(scenario.setup, seed)
        if attach:
            attach(process)
        process.engine.stall(charges.COMMAND_S)
        targets = BedTargets(process, self._caches, is_approximate=scenario.is_approximate)
        is_settled = self._slept_runs < self._sleep_runs and not is_tuning
        holds = any(config.mhz or config.device_mhz for config in self._plan.values())
        waits = self._start == "wait" or is_tuning
        if is_settled and self._start == "asleep":
            self._slept_runs += 1
            run = BedRun(process.play(Unaided(process, {})), "asleep")
        elif is_settled and not scenario.has_deadline:
            self._slept_runs += 1
            follower = following(self._plan)()
            mapper = Mapper(
                process, targets, follower, self._brief, waits=waits, learns=False, holds_clocks=holds
            )
            run = BedRun(process.play(mapper), "following", None, mapper.questions, mapper.delayed_s)
        else:
            brief = self._brief._replace(is_tuning=is_tuning, slept_runs=self._slept_runs)
            meter = (
                BedMeter(SENSORS[scenario.meter], process.engine, seed) if scenario.meter in SENSORS else None
            )
            mapper = Mapper(
                process, targets, self._starter, brief, meter, self._watcher, waits=waits, holds_clocks=holds
            )
            latencies_s, outcome = process.play(mapper).latencies_s, mapper.finish()
            cost = Cost(process.engine.now_s, process.engine.energy_j, latencies_s)
            run = BedRun(cost, "wait" if waits else "background", outcome, mapper.questions, mapper.delayed_s)
            self._start, self._sleep_runs, self._slept_runs = outcome.start, outcome.sleep_runs, 0
            self._plan = dict(outcome.plan)
        targets.close(waits=is_tuning)
        return run
