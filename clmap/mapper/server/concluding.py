"""At a run's end: tells the log, `clmap tune` and the next run's start what `auto` has come to."""

import json
import math
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from clmap.core.cost import Source
from clmap.layer.loading import OUTCOMES
from clmap.mapper.execution.setup import Setup
from clmap.mapper.log.decision_log import DecisionLog
from clmap.mapper.log.holds import tell_holds
from clmap.mapper.program.chains import Hold
from clmap.mapper.program.program import Program
from clmap.policy.memory import Memory
from clmap.policy.outcome import Outcome
from clmap.policy.questions import Route
from clmap.policy.telling import told


def conclude(
    program: Program,
    setup: Setup,
    memory: Memory,
    routes: Iterable[Route],
    outcomes: Sequence[Outcome],
    log: DecisionLog,
) -> None:
    """There is an outcome for each goal that the launches had."""
    is_simulated = setup.platform.simulated
    source = Source.SIMULATED if is_simulated else Source.ESTIMATED
    holds = program.chains.holds()
    forgone_s = _forgone_by_history(holds, routes, memory)
    forgone_s |= {name: time_s for outcome in outcomes for name, time_s in outcome.forgone_s.items()}
    savings = {name: (time_s, source) for name, time_s in forgone_s.items()}
    held = tell_holds(holds, log, program.environment, savings)
    outcomes = [outcome for outcome in outcomes if outcome.kernels]
    if not outcomes:
        return
    if not is_simulated and not setup.settings.dry_run:
        # The log tells of those that are held in records of their own.
        log.add("outcome", lines=_lines(outcomes, but=held))
        for outcome in outcomes:
            plan = {key: str(config) for key, config in outcome.plan.items()}
            program.next_start.advise(
                (program.process.pid, outcome.goal), outcome.start, outcome.sleep_runs, {setup.plan_key: plan}
            )
    if path := program.environment.get(OUTCOMES):
        lines = _lines(outcomes)
        steps = dict.fromkeys((name, str(config)) for outcome in outcomes for name, config in outcome.kernels)
        found = {
            "settled": all(outcome.is_settled for outcome in outcomes),
            "plan": [{"kernel": name, "config": config} for name, config in steps],
            "lines": lines[:1] if is_simulated else lines,
        }
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as stream:
            stream.write(json.dumps(found) + "\n")


def _forgone_by_history(holds: Iterable[Hold], routes: Iterable[Route], memory: Memory) -> dict[str, float]:
    """For the held kernels that an earlier run has timed elsewhere, as one with `approximate` may."""
    closed = {hold.kernel: hold.devices for hold in holds}
    forgone_s: dict[str, float] = {}
    for route in {route.key: route for route in routes if route.key and route.name in closed}.values():
        time_s = memory.kernel(route.key).forgone_s(closed[route.name], math.prod(route.shape.global_size))
        if time_s is not None:
            forgone_s[route.name] = forgone_s.get(route.name, 0.0) + time_s
    return forgone_s


def _lines(outcomes: Sequence[Outcome], but: Collection[str] = ()) -> list[str]:
    """Without the obstacles of the kernels named."""
    return [
        line
        for outcome in outcomes
        for line in told(replace(outcome, obstacles=[x for x in outcome.obstacles if x[0] not in but]))
    ]
