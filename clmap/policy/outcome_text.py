"""An outcome in a few plain sentences, for the summary and the report."""

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.outcome import Outcome, Pending

_MOST_NAMED = 3
_COSTS = {Goal.RUNTIME: "time", Goal.ENERGY: "energy", Goal.EDP: "energy-delay product"}


def told(outcome: Outcome) -> list[str]:
    lines = [_chosen(outcome)]
    if not outcome.is_own and not outcome.has_deadline:
        lines.append(_saved(outcome))
    lines.append(_pending(outcome.pending) if outcome.pending else "Nothing else is worth trying.")
    lines += [f"{name} cannot move: {reason}." for name, reason in outcome.obstacles[:_MOST_NAMED]]
    if outcome.start == "asleep" and not outcome.is_own:
        lines.append(
            "That does not repay starting clmap, so runs with no log or summary are left alone for now."
        )
    return lines


def _chosen(outcome: Outcome) -> str:
    if outcome.is_own:
        return "Plan: leave the program on its own device, under the machine's own settings."
    names: dict[Configuration, dict[str, None]] = {}
    for name, config in outcome.kernels:
        names.setdefault(config, {})[name] = None
    parts = [
        f"{config} for {_listed(list(kernels))}" for config, kernels in list(names.items())[:_MOST_NAMED]
    ]
    return f"Plan: {'; '.join(parts)}{'; and others for lighter kernels' * (len(names) > _MOST_NAMED)}."


def _saved(outcome: Outcome) -> str:
    if outcome.verdict is False:
        return (
            f"It is estimated to cost more {_COSTS[outcome.goal]} than the machine's own settings, "
            "which a limit or another program rules out."
        )
    claim = f"It saves an estimated {outcome.saving:.0%} of the {_COSTS[outcome.goal]}"
    if outcome.verdict:
        return f"{claim}. Timing the program with and without it has shown a gain."
    return f"{claim}. That is not yet certain."


def _pending(pending: Pending) -> str:
    what = f"{pending.kernel} on {pending.where}" if pending.kernel else pending.where
    if not pending.runs:
        return f"Still to be tried, in the next run: {what}."
    runs = f"{pending.runs} more run{'s' * (pending.runs > 1)}"
    return f"Still to be tried, after about {runs}: {what}. `clmap tune` tries it now."


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
