"""The scores of many scenarios together, as numbers and as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean

from clmap.testbed.governors import GOVERNORS
from clmap.testbed.scores import SCORED_RUN, Result

AIMS = ("runtime", "energy", "edp", "max_slowdown")
OVER_OWN = 1.03


def figures(results: Sequence[Result]) -> dict[str, float]:
    """The headline scores, by name. One that these results cannot give is left out. Means are geometric."""
    found: dict[str, float] = {}
    unpaced = [x for x in results if not x.scenario.has_deadline]
    paced = [x for x in results if x.scenario.has_deadline]
    if third := [x.share(x.scored.cost) for x in unpaced]:
        found |= {"third run, mean": geometric_mean(third), "third run, worst": min(third)}
    if tuned := [x.share(x.tuned.cost) for x in unpaced if x.tuned]:
        found |= {"after tune, mean": geometric_mean(tuned), "after tune, worst": min(tuned)}
    if results:
        found["over own settings, worst"] = max(x.over_own for x in results)
    if verdicts := [is_right for x in results for is_right in x.verdicts]:
        found["wrong verdicts"] = verdicts.count(False) / len(verdicts)
    if energies := [1 / x.share(x.scored.cost) for x in paced]:
        found |= {"deadline energy, mean": geometric_mean(energies), "deadline energy, worst": max(energies)}
        found["late frames, worst"] = max(x.late_share for x in paced)
    return found


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def report(results: Sequence[Result]) -> str:
    shares = (
        "Share of the best plan: mean (worst)",
        "Scenarios",
        "Third run",
        "Its plan",
        "After tune",
        "Its plan",
    )
    costs = (
        "Cost over the machine's own settings, ten runs",
        "Scenarios",
        "Mean (worst)",
        f"Over {OVER_OWN}x",
    )
    governors = ("Energy / time of the third run, over", "Goal", *(f"`{name}`" for name in GOVERNORS))
    verdicts = [is_right for x in results for is_right in x.verdicts]
    parts = [
        table(shares, _shares(results)),
        table(costs, _costs(results)),
        f"Wrong verdicts, where a single timing is off by 30%: {verdicts.count(False)} of {len(verdicts)}.",
        table(
            ("Deadlines: mean (worst)", "Scenarios", "Energy over the best on time", "Late"),
            _deadlines(results),
        ),
        table(governors, _governors(results)),
    ]
    return "\n\n".join(parts)


def _spread(values: Sequence[float], *, is_share: bool = True) -> str:
    return f"{geometric_mean(values):.3f} ({(min if is_share else max)(values):.2f})" if values else ""


def _shares(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    for label, aims in (*((aim, (aim,)) for aim in AIMS), ("All", AIMS)):
        if group := [x for x in results if x.scenario.aim in aims]:
            yield (
                label,
                len(group),
                _spread([x.share(x.scored.cost) for x in group]),
                _spread([x.plan_share(x.runs[:SCORED_RUN]) for x in group]),
                _spread([x.share(x.tuned.cost) for x in group if x.tuned]),
                _spread([x.plan_share([*x.tuning, x.tuned]) for x in group if x.tuned]),
            )


def _costs(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    for model, label in (("good", "A good model"), ("wrong", "A wrong model"), ("none", "No model")):
        if ratios := [x.over_own for x in results if x.scenario.model == model]:
            yield label, len(ratios), _spread(ratios, is_share=False), sum(x > OVER_OWN for x in ratios)


def _deadlines(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    paced = [x for x in results if x.scenario.has_deadline]
    for label, runs in (
        ("First run", [x.runs[:1] for x in paced]),
        ("Third run", [[x.scored] for x in paced]),
        ("Ten runs", [x.runs for x in paced]),
        ("After tune", [[x.tuned] for x in paced if x.tuned]),
    ):
        if runs:
            pairs = list(zip(paced, runs, strict=True))
            energies = [geometric_mean(1 / x.share(run.cost) for run in own) for x, own in pairs]
            late = [sum(x.scenario.late_share(run.cost) for run in own) / len(own) for x, own in pairs]
            yield (
                label,
                len(runs),
                _spread(energies, is_share=False),
                f"{sum(late) / len(late):.1%} ({max(late):.1%})",
            )


def _governors(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    for board in sorted({x.scenario.setup.board.name for x in results}):
        for aim in (*AIMS, "deadline"):
            if group := [x for x in results if (x.scenario.setup.board.name, x.scenario.aim) == (board, aim)]:
                yield board, aim, *(_against(group, name) for name in GOVERNORS)


def _against(results: Sequence[Result], governor: str) -> str:
    pairs = [(x.scored.cost, x.reference.governors[governor]) for x in results]
    energy = geometric_mean(cost.energy_j / stock.energy_j for cost, stock in pairs)
    return f"{energy:.2f} / {geometric_mean(cost.time_s / stock.time_s for cost, stock in pairs):.2f}"
