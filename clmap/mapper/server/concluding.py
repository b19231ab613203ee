"""At a run's end: tells the log, `clmap tune` and the next run's start what `auto` has come to."""

import json
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.layer.loading import OUTCOMES
from clmap.mapper.execution.activity import Activity
from clmap.mapper.execution.setup import Setup
from clmap.mapper.log.decision_log import DecisionLog
from clmap.mapper.program.chains import InexactTie
from clmap.mapper.program.program import Program
from clmap.policy.memory import Remembered
from clmap.policy.outcome import Outcome
from clmap.policy.outcome_text import told
from clmap.policy.questions import Route


def conclude(
    program: Program,
    setup: Setup,
    outcomes: Sequence[Outcome],
    tied: Collection[str],
    batched: Mapping[tuple[Route, Configuration], int],
    activity: Activity,
    log: DecisionLog,
) -> None:
    """There is an outcome for each goal that the launches had. The log has told of the `tied` kernels."""
    is_simulated, outcomes = setup.platform.simulated, [outcome for outcome in outcomes if outcome.kernels]
    if not outcomes:
        return
    # A batch is planned afresh each time, so the learner's plan is only for launches outside one.
    by_route, by_config = Counter[Route](), Counter[Configuration]()
    for (route, config), launches in batched.items():
        by_route[route] += launches
        by_config[config] += launches
    loose = {route.name for route in activity if activity[route].launches > by_route[route]}
    planned = [replace(x, kernels=[k for k in x.kernels if k[0] in loose or not batched]) for x in outcomes]
    planned = [outcome for outcome in planned if outcome.kernels]
    spread = ", ".join(f"{launches:,} on {config}" for config, launches in by_config.most_common())
    of_batches = [f"Plan for batches: each is placed as it comes. Their launches: {spread}."] * bool(batched)
    if not is_simulated and not setup.settings.dry_run:
        log.add("outcome", lines=[*_lines(planned, but=tied), *of_batches])
        for outcome in outcomes:
            plan = {key: str(config) for key, config in outcome.plan.items()}
            program.next_start.advise(
                (program.process.pid, outcome.goal), outcome.start, outcome.sleep_runs, {setup.plan_key: plan}
            )
    if path := program.environment.get(OUTCOMES):
        kernels = [kernel for outcome in planned for kernel in outcome.kernels]
        kernels += [(route.name, config) for route, config in batched]
        found = {
            "settled": all(outcome.is_settled for outcome in outcomes),
            "plan": [{"kernel": name, "config": str(config)} for name, config in dict.fromkeys(kernels)],
            "lines": [*_lines(planned)[: 1 if is_simulated else None], *of_batches],
        }
        _append(path, found)


def tell_ties(
    program: Program,
    setup: Setup,
    memory: Remembered,
    routes: Iterable[Route],
    outcomes: Sequence[Outcome],
    log: DecisionLog,
) -> set[str]:
    """Tells the log, and `clmap check`, which kernels need `approximate`. Returns those in the log."""
    source = Source.SIMULATED if setup.platform.simulated else Source.ESTIMATED
    ties, logged = program.chains.inexact_ties(), set()
    forgone_s = _forgone_by_history(ties, routes, memory)
    forgone_s |= {name: time_s for outcome in outcomes for name, time_s in outcome.forgone_s.items()}
    for tie in ties:
        saving_s = forgone_s.get(tie.kernel)
        fields = {
            "kernel": tie.kernel,
            "operation": tie.cause.operation,
            "discontinuity": tie.cause.discontinuity,
            "later_kernel": tie.later_kernel,
            "reason": tie.reason,
            "saving_s": saving_s,
            "source": None if saving_s is None else source,
        }
        if saving_s is None or saving_s > 0:
            log.add("inexact", **fields)
            logged.add(tie.kernel)
        if findings := program.environment.get("_CLMAP_CHECK"):
            _append(findings, {"type": "inexact", **fields})
    return logged


def _append(path: str, record: Mapping[str, Any]) -> None:
    with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as stream:
        stream.write(json.dumps(record) + "\n")


def _forgone_by_history(
    ties: Iterable[InexactTie], routes: Iterable[Route], memory: Remembered
) -> dict[str, float]:
    """For the tied kernels that an earlier run has timed elsewhere, as one with `approximate` may."""
    closed = {tie.kernel: tie.devices for tie in ties}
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
