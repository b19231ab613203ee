"""`clmap tune`."""

import json
import time
from pathlib import Path
from typing import Any

import click

from clmap.cli.memory_trial import MemoryFinding, MemorySteps, memory_steps, try_memory
from clmap.cli.progress import progress
from clmap.cli.run import setting_options
from clmap.cli.tuned_hold import TunedHold, holding
from clmap.cli.whole_runs import WholeRuns, whole_runs
from clmap.core.errors import InputError
from clmap.core.setting_values import budget_s
from clmap.core.settings import variable
from clmap.layer import start_record
from clmap.layer.loading import OUTCOMES, TUNING
from clmap.report.sides import comparison_lines
from clmap.report.terminal import print_lines

_MOST_COMPARED, _SIMULATED_COMPARED = 5, 2
"""Runs on each side. Simulated ones repeat exactly."""
_MEMORY_SHARE = 0.4
"""Of the budget, what is kept for the memory's clock even if the plan does not settle."""
_SETTLED_RUNS = 2
"""In a row. A first run may end before its kernels have been analysed, and so before there is a question."""


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--budget", default="5m", show_default=True, metavar="TIME", help="Such as 90s, 5m or 1h.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and send the program's output to stderr.")
@setting_options
def command(
    program: tuple[str, ...], is_module: bool, summary: bool, budget: str, as_json: bool, **flags: Any
) -> None:
    """Find a program's best plan now, by running it many times.

    The program is run again and again, with no standard input, so it must be safe to repeat. Those runs try
    other devices, clusters and clocks whatever that costs, until the plan is settled or the budget is spent.
    The memory's clock is then tried, and held from then on if that is measured to help. The last few runs
    compare the plan with the machine's own settings. It always runs at least three times.

    `clmap run` then starts from the plan, given the same flags and the same command line.

    \b
    Example:
      clmap tune --goal energy ./app
    """
    limit_s = budget_s(budget)
    with whole_runs(program, flags, is_module=is_module, as_json=as_json, is_tuning=True) as whole:
        if whole.settings.policy != "auto" or whole.settings.dry_run:
            found = "dry_run" if whole.settings.dry_run else f"the policy {whole.settings.policy}"
            raise InputError(f"tune learns a plan for the policy auto, and cannot with {found}.")
        ends_s, path = time.monotonic() + limit_s, Path(whole.folder, "outcomes.jsonl")
        try:
            steps = memory_steps(whole.settings)
            reserved_s = _MEMORY_SHARE * limit_s if steps else 0.0
            runs, settled_runs, run_s = _try_freely(whole, path, ends_s - reserved_s)
            memory = _settle_memory(whole, steps, ends_s, run_s)
            affordable = int((ends_s - time.monotonic()) / (2 * run_s))
            result = _compare(whole, path, affordable, memory, summary=summary)
        finally:
            # A record could keep the mapper asleep, and so `clmap run` from what has been learned.
            if whole.settings.is_real:
                start_record.wake_all()
        # The runs that compare learn too, so the last of them has the plan that the next run starts from.
        outcomes = _outcomes(path)

    is_settled = settled_runs == _SETTLED_RUNS or (settled_runs > 0 and _are_settled(outcomes))
    if as_json:
        plan = [step for outcome in outcomes for step in outcome["plan"]]
        tuned = {**result, "plan": plan, "memory": memory.step, "settled": is_settled, "tuning_runs": runs}
        print_lines(json.dumps(tuned, indent=2).splitlines())
        return
    ending = "The plan was settled" if is_settled else "The budget was spent"
    lines = [f"{ending} after {runs} run{'s' * (runs > 1)}."]
    lines += dict.fromkeys(line for outcome in outcomes for line in outcome["lines"])
    lines += filter(None, [memory.line])
    if not whole.settings.is_real:
        lines.append("Nothing is saved: each simulated run comes to this plan by itself.")
    print_lines([*lines, "", *comparison_lines(result, "--budget")])


def _try_freely(whole: WholeRuns, path: Path, ends_s: float) -> tuple[int, int, float]:
    """How many runs there were, how many of the last were settled, and how long another would take."""
    runs = settled_runs = 0
    with progress("Tuning", ends_s - time.monotonic()) as advance:
        while True:
            path.write_text("")
            started_s = time.monotonic()
            figures = whole.run_mapped({TUNING: "1", OUTCOMES: str(path)})
            advance(took_s := time.monotonic() - started_s)
            runs, settled_runs = runs + 1, (settled_runs + 1) * _are_settled(_outcomes(path))
            # The wait for builds and rehearsals, after the program's end, seldom comes again.
            run_s = figures.wall_s if whole.settings.is_real else took_s
            # One run on each side is still to come.
            if settled_runs == _SETTLED_RUNS or time.monotonic() + 3 * run_s > ends_s:
                return runs, settled_runs, run_s


def _settle_memory(
    whole: WholeRuns, memory: MemorySteps | None, ends_s: float, run_s: float
) -> MemoryFinding:
    record = TunedHold(whole.command, whole.settings)
    record.forget()
    if memory is None:
        return MemoryFinding(None, "")
    # Two runs on each side are still to come.
    found = try_memory(whole, memory.steps, ends_s - 4 * run_s, run_s)
    if found.step:
        record.keep(found.step, memory.files)
    return found


def _compare(
    whole: WholeRuns, path: Path, affordable: int, memory: MemoryFinding, *, summary: bool
) -> dict[str, Any]:
    """`affordable` is how many runs on each side the budget has left."""
    runs = max(1, min(affordable, _MOST_COMPARED if whole.settings.is_real else _SIMULATED_COMPARED))
    variables = {OUTCOMES: str(path)}
    if memory.step:
        variables[variable("hold")] = holding(whole.settings, memory.step).texts(["hold"])["hold"]
    with progress("Comparing", 2 * runs) as advance:

        def before_run(is_mapped: bool) -> None:
            advance()
            if is_mapped:
                path.write_text("")

        return whole.compare(runs, summary=summary, variables=variables, before_run=before_run)


def _outcomes(path: Path) -> list[dict[str, Any]]:
    """Of the last mapped run, by process."""
    if not (outcomes := [json.loads(line) for line in path.read_text().splitlines()]):
        raise InputError(
            "the program launched no kernel that clmap may map, so there is nothing to tune. "
            "`clmap run --summary` says why."
        )
    return outcomes


def _are_settled(outcomes: list[dict[str, Any]]) -> bool:
    return all(outcome["settled"] for outcome in outcomes)
