"""What a report says first: what happened against the goal, and what to do next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from clmap.report import captions, units
from clmap.report.launches import Facts, InexactKernel
from clmap.report.summary import Report, Section
from clmap.report.whole_run import Conditions, WholeRun

Tone = Literal["good", "bad", "neutral"]

_LATE_SHARE = 0.01
"""A deadline counts as met with up to this share of late frames."""
_NEGLIGIBLE = 0.02
"""A smaller change against the baseline is called neither good nor bad."""
_OVERSHOOT_C, _OVERSHOOT_POWER = 2.0, 1.05
"""What a cap may be passed by and still count as kept."""
_NAMED_KERNELS = 3
_GOAL_NAMES = {"runtime": "time", "energy": "energy", "edp": "the energy-delay product"}
_CAP_NAMES = {"kernel": "Linux's own thermal limit"}


@dataclass(frozen=True, slots=True)
class Verdict:
    tone: Tone
    headline: str
    findings: tuple[str, ...]
    """What clmap itself said at the end of the run, and then what else the log shows."""
    advice: tuple[str, ...]


class _Sentence(NamedTuple):
    text: str
    tone: Tone = "neutral"


def verdict(report: Report) -> Verdict:
    """Where a log has both kinds of launches, the real ones lead."""
    facts = report.facts
    sentences = [sentence for section in report.sections for sentence in _against_goal(report, section)]
    headline, *others = sentences or [_Sentence(captions.NO_LAUNCHES)]
    conditions = list(_conditions(facts.conditions))
    findings = [
        *facts.outcome,
        *(sentence.text for sentence in others + conditions),
        *_inexact_kernels(facts),
    ]
    is_cap_broken = any(sentence.tone == "bad" for sentence in conditions)
    return Verdict(
        "bad" if is_cap_broken else headline.tone,
        headline.text,
        tuple(findings),
        tuple(_advice(report, report.sections[0], headline.tone)) if report.sections else (),
    )


def _against_goal(report: Report, section: Section) -> list[_Sentence]:
    whole, source = (
        report.facts.whole_runs[section.simulated],
        "simulated" if section.simulated else "measured",
    )
    sentences = [_deadline(whole, source), _against_baseline(report, section)]
    return list(filter(None, sentences)) or [_without_baseline(report.facts, section)]


def _deadline(whole: WholeRun, source: str) -> _Sentence | None:
    if not (whole.frames and (whole.deadline_s or whole.late_frames)):
        return None
    deadline = "the deadline" + f" of {units.quantity(whole.deadline_s, 's')}" * bool(whole.deadline_s)
    frames, late = units.count(whole.frames, "frame"), whole.late_frames
    if late > _LATE_SHARE * whole.frames:
        share = units.share(late, whole.frames)
        return _Sentence(f"{late:,} of {frames} ({share}) missed {deadline} ({source}).", "bad")
    return _Sentence(f"{whole.frames - late:,} of {frames} met {deadline} ({source}).", "good")


def _against_baseline(report: Report, section: Section) -> _Sentence | None:
    scope, ratios, sources = _ratios(report, section)
    if not ratios:
        return None
    goal = next(iter(section.goals), "runtime")
    if goal == "edp" and len(ratios) == 2:
        ratios["edp"] = ratios["runtime"] * ratios["energy"]
    *earlier, last = (
        f"{_GOAL_NAMES[name]} {_movement(ratios[name])}"
        for name in sorted(ratios, key=lambda name: name != goal)
    )
    changes = " and ".join(filter(None, (", ".join(earlier), last)))
    ratio = ratios.get(goal, 1.0)
    tone: Tone = "good" if ratio < 1 - _NEGLIGIBLE else "bad" if ratio > 1 + _NEGLIGIBLE else "neutral"
    return _Sentence(f"Against the baseline, {changes} {scope} ({' and '.join(sorted(sources))}).", tone)


def _ratios(report: Report, section: Section) -> tuple[str, dict[str, float], set[str]]:
    """By goal. The whole run is the measure, where both runs have one and launched the same."""
    ours, theirs = (
        report.facts.whole_runs[section.simulated],
        report.baseline_whole_runs.get(section.simulated),
    )
    if theirs and not section.caveats:
        times = (
            (ours.time_s, theirs.time_s)
            if section.simulated
            else (report.facts.wall_s, report.baseline_wall_s)
        )
        pairs = {"runtime": times, "energy": (ours.energy_j, theirs.energy_j)}
        if ratios := {goal: own / other for goal, (own, other) in pairs.items() if own and other}:
            sources = ours.energy_sources | theirs.energy_sources if "energy" in ratios else set()
            return "over the whole run", ratios, sources | {"simulated" if section.simulated else "measured"}
    total = section.total
    changes = {"runtime": total.time_change, "energy": total.energy_change}
    known = {goal: change for goal, change in changes.items() if change and change.ratio is not None}
    launches = min((change.launches for change in known.values()), default=0)
    return (
        "in the launches"
        if launches == total.launches
        else f"in {launches:,} of {units.launches(total.launches)}",
        {goal: change.ratio or 0.0 for goal, change in known.items()},
        {source for change in known.values() for source in change.sources}
        | {"extrapolated" for change in known.values() if change.extrapolated},
    )


def _movement(ratio: float) -> str:
    change = units.relative(ratio)
    return {"+": f"rose by {change[1:]}", "-": f"fell by {change[1:]}"}.get(change[0], "stayed the same")


def _without_baseline(facts: Facts, section: Section) -> _Sentence:
    total, whole = section.total, facts.whole_runs[section.simulated]
    if facts.dry_run:
        return _Sentence(f"A dry run: clmap chose for {units.launches(total.launches)}, and changed nothing.")
    moved = (
        f"{total.moved:,} of {units.launches(total.launches)} moved to another device" if total.moved else ""
    )
    config, launches = next(iter(total.configs.items()))
    ran = moved or f"{launches:,} of {units.launches(total.launches)} ran at {config}"
    if whole.energy_j is not None:
        figures = f"{units.quantity(whole.time_s, 's')} and {units.quantity(whole.energy_j, 'J')}"
        return _Sentence(f"The run took {figures} ({' and '.join(sorted(whole.energy_sources))}), and {ran}.")
    if facts.wall_s is not None and facts.finished_runs == 1 and not section.simulated:
        return _Sentence(f"The run took {units.quantity(facts.wall_s, 's')} (measured), and {ran}.")
    return _Sentence(f"In this run, {ran}.")


def _conditions(conditions: Conditions) -> Iterator[_Sentence]:
    if (peak_c := conditions.temperatures_c.most) is not None:
        cap = f"; max_temp is {conditions.max_temp:g} C" if conditions.max_temp else ""
        is_over = peak_c > (conditions.max_temp or peak_c) + _OVERSHOOT_C
        yield _Sentence(f"The chip reached {peak_c:.0f} C (measured){cap}.", "bad" if is_over else "neutral")
    if conditions.max_power and conditions.peak_w is not None:
        yield _Sentence(
            f"The board drew up to {units.quantity(conditions.peak_w, 'W')}; max_power is "
            f"{conditions.max_power:g} W.",
            "bad" if conditions.peak_w > _OVERSHOOT_POWER * conditions.max_power else "neutral",
        )
    for (clock, cause), (readings, mhz) in conditions.capped.items():
        share = units.share(readings, conditions.readings)
        yield _Sentence(
            f"The clock of {clock} was capped by {_CAP_NAMES.get(cause, cause)} for {share} of the run, "
            f"down to {mhz:g} MHz."
        )


def _inexact_kernels(facts: Facts) -> Iterator[str]:
    kernels = sorted(facts.inexact.values(), key=lambda kernel: -(kernel.saving_s or 0.0))
    yield from map(_inexact_kernel, kernels[:_NAMED_KERNELS])
    if rest := len(kernels[_NAMED_KERNELS:]):
        yield f"The same goes for {units.count(rest, 'more kernel')}."


def _inexact_kernel(kernel: InexactKernel) -> str:
    if kernel.simulated:
        return f"On a board, {kernel.name} would need --approximate: {kernel.reason}."
    saving = f", and would have saved about {units.quantity(kernel.saving_s, 's')} ({kernel.source})"
    remedy = f"--approximate lets it move{saving * bool(kernel.saving_s)}"
    return f"{kernel.name} stayed home: {kernel.reason}. {remedy}."


def _advice(report: Report, section: Section, tone: Tone) -> Iterator[str]:
    facts, whole = report.facts, report.facts.whole_runs[section.simulated]
    if facts.dry_run:
        yield "To apply these choices, leave out --dry-run."
    elif tone == "bad" and whole.late_frames > _LATE_SHARE * whole.frames:
        yield from _advice_on_late_frames(facts, section, whole)
    elif section.simulated:
        yield "To see what a real board saves, run `clmap compare` on it, with no --platform."
    elif section.baseline is None:
        yield "To measure what clmap saves, use `clmap compare` in place of `clmap run`."
    else:
        yield "One pair of runs can differ by chance: `clmap compare` repeats them and gives intervals."
        if tone == "bad":
            yield "If the loss is real, let `clmap tune` search for a better plan."


def _advice_on_late_frames(facts: Facts, section: Section, whole: WholeRun) -> Iterator[str]:
    if "auto" not in section.policies:
        yield "Leave out --policy, so that clmap chooses for the deadline."
        return
    if not facts.is_cut and 2 * whole.last_late_frame <= whole.frames:
        yield (
            f"No frame after number {whole.last_late_frame:,} was late. Run the program again: "
            "clmap starts from what it has learned."
        )
        return
    if facts.conditions.capped:
        yield "A cap held the clocks down. Raise it, or cool the board better."
    elif section.total.wanted:
        where = "`clmap explain`" if section.simulated else "`clmap status` and `clmap doctor`"
        yield f"Some launches did not get the configuration chosen: see {where}."
    if (p99_s := whole.p99_latency_s) is not None:
        yield f"Make the frames lighter, or give them longer: 99% took up to {units.quantity(p99_s, 's')}."
