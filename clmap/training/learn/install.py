"""Runs the stages of `clmap learn` on a platform, and installs what they give."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from clmap.analysis.program import frontend_name
from clmap.core.cost import Source
from clmap.core.errors import InputError
from clmap.core.files import write_text
from clmap.core.settings import Settings
from clmap.hardware.description import format_description
from clmap.hardware.protocol import ModelledPlatform, RealPlatform
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.policy.models.model import Model
from clmap.policy.models.model_file import write_contents
from clmap.training.collect.checkpoint import open_checkpoint
from clmap.training.collect.repeats import QUICK
from clmap.training.collect.sweep import configurations, describe_sweep
from clmap.training.collect.worker import SweepProcess
from clmap.training.learn.rigs import Rig, SimulatedRig
from clmap.training.learn.session import BudgetedSweep
from clmap.training.learn.stages import Learned, learn
from clmap.training.learn.start import starting_description
from clmap.training.table import convergence_note


def learn_and_install(
    platform: RealPlatform | ModelledPlatform,
    settings: Settings,
    path: Path,
    budget_s: float,
    started_s: float,
    advance: Callable[[float], None],
    say: Callable[[str], None],
) -> dict[str, Any]:
    """What `--json` prints. The budget runs from `started_s`, and `advance` is given shares of it."""
    if len(configs := configurations(platform)) < 2:
        raise InputError(
            f"there is nothing to learn: {configs[0]} is the only configuration. See `clmap doctor`."
        )
    start = starting_description(platform)
    with ExitStack() as stack:
        rig: Rig
        if platform.simulated:
            assert isinstance(platform, SimulatedPlatform)
            rig, window_s, has_power = SimulatedRig(platform), SimulatedRig.WINDOW_S, False
            started_s = rig.now_s()
            described = {"platform": format_description(platform.description), "front end": frontend_name()}
        else:
            rig, window_s = stack.enter_context(SweepProcess(settings, QUICK)), platform.shortest_measurable_s
            has_power = platform.description is not None and platform.description.has_power
            described = describe_sweep(platform, settings, (), quick=True)
        checkpoint = stack.enter_context(open_checkpoint(path, described, or_afresh=True))
        if checkpoint.readings:
            say(f"Resuming, with {len(checkpoint.readings):,} measurements kept in {checkpoint.folder}.")
        session = BudgetedSweep(
            rig, SimulatedPlatform(start), checkpoint, budget_s, started_s, window_s, advance
        )
        source = Source.SIMULATED if platform.simulated else Source.ESTIMATED
        learned = learn(session, start, platform.topology, source, has_power=has_power)
        _install(learned, path, say)
        checkpoint.discard()
    for failure in session.failures[:3]:
        say(f"Left out {failure}.")
    if len(session.failures) > 3:
        say(f"Left out {len(session.failures) - 3} more.")
    if len(learned.contents.svms) == 1:
        gap = platform.energy_gap or "the meter is too slow for this budget"
        say(f"Learned runtime only: {gap}.")
    if not learned.contents.shares:
        say("The budget ran out before the model could be scored, so `auto` will hardly trust it.")
    return _result(learned, path, source)


def _install(learned: Learned, path: Path, say: Callable[[str], None]) -> None:
    if path.exists():
        # It may have come from days of measuring.
        kept = path.with_suffix(".previous.npz")
        shutil.copyfile(path, kept)
        say(f"The model that it replaces is kept as {kept}.")
    write_text(path.with_suffix(".toml"), format_description(learned.description))
    write_contents(path, learned.contents)


def _result(learned: Learned, path: Path, source: Source) -> dict[str, Any]:
    contents = learned.contents
    # Otherwise some of the scored costs have modelled watts, or are filled in between clocks.
    is_plain = (
        len(contents.svms) == 1
        and len({(x.cluster, x.mhz, x.device_mhz) for x in contents.costs.configs}) == 1
    )
    return {
        "model": str(path),
        "shares": {
            goal: {"svm": own["svm"], "cost": own["cost"], "best_fixed": own["fixed"]}
            for goal, own in contents.shares.items()
        },
        "source": Source.MEASURED if is_plain and source is not Source.SIMULATED else source,
        "log_error": Model(path, contents).log_error,
        "platform_file": str(path.with_suffix(".toml")),
        "kernels": learned.kernels,
        "launches_measured": learned.measured,
        "launches_scored": len(learned.scored),
        "workloads_scored": len({row.program for row in learned.scored}),
        "convergence": convergence_note(learned.scored),
    }
