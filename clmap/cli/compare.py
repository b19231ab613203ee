"""`clmap compare`."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from clmap.cli.program import Command, find_command, own_environment, setting_variables
from clmap.cli.run import checked_settings, setting_options
from clmap.core.settings import Settings, variable
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.custody import Custody
from clmap.hardware.linux.energy import is_measurement
from clmap.hardware.linux.metering import Metering
from clmap.report.launches import Facts
from clmap.report.sides import RunFigures, comparison, comparison_lines
from clmap.report.summary import summarise
from clmap.report.terminal import print_lines, print_summary

_MAX_RUNS = 1000
_MEASURING = ("platform", "meter", "base_w", "deadline", "frame")
"""The settings that say how to measure a run, and not how to map it."""


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--runs", type=click.IntRange(1, _MAX_RUNS), default=5, show_default=True, help="On each side.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and send the program's output to stderr.")
@setting_options
def command(
    program: tuple[str, ...], is_module: bool, summary: bool, runs: int, as_json: bool, **flags: Any
) -> None:
    """Compare whole runs of a program: mapped, and under the machine's own settings.

    The two take turns. The other flags are those of `clmap run`; a log is of the last mapped run.

    \b
    Example:
      clmap compare --deadline 30fps ./camera
    """
    found = find_command(program, is_module=is_module)
    settings, variables = checked_settings(flags, program, found, is_module=is_module)
    mapped = {name: os.environ[name] for name in setting_variables()} | variables
    outcomes: dict[bool, list[RunFigures]] = {True: [], False: []}
    with (
        tempfile.TemporaryDirectory(prefix="clmap-") as folder,
        _meters(settings, folder, mapped) as metering,
    ):
        runner = _Runner(found, ["-m"] * is_module + list(program), metering, settings.is_real, as_json)
        baseline = {name: mapped[name] for name in map(variable, _MEASURING) if name in mapped}
        baseline |= {"CLMAP_POLICY": "home", "CLMAP_GOAL": "runtime", "CLMAP_LOG": f"{folder}/baseline.jsonl"}
        if metering is None or settings.deadline or summary:
            mapped["CLMAP_LOG"] = str(settings.log or f"{folder}/mapped.jsonl")
        for turn in range(runs):
            # The order changes each time, so that a board that is warming up favours neither side.
            for is_mapped in (turn % 2 == 0, turn % 2 == 1):
                # The baseline needs the layer only to count late frames, or to have its launches priced.
                needs_layer = (
                    is_mapped or settings.deadline or not (metering or outcomes[True][0].energy_j is None)
                )
                outcomes[is_mapped].append(
                    runner.run((mapped if is_mapped else baseline) if needs_layer else None)
                )
        if summary:
            print_summary(mapped["CLMAP_LOG"], sys.stderr)
    result = comparison(outcomes[False], outcomes[True])
    print_lines(json.dumps(result, indent=2).splitlines() if as_json else comparison_lines(result))


@contextmanager
def _meters(settings: Settings, folder: str, variables: dict[str, str]) -> Iterator[Metering | None]:
    """None where there are none. A command may hold a port, so `variables` get its readings from a pipe."""
    custody = Custody(sysfs.sysfs_root())
    metering = Metering(custody, settings.meter, dry_run=settings.dry_run)
    with ExitStack() as stack:
        stack.callback(custody.close)
        if settings.is_real and metering.command is not None:
            os.mkfifo(relay := f"{folder}/watts")
            metering.command.relay = os.open(relay, os.O_RDWR | os.O_NONBLOCK)
            stack.callback(os.close, metering.command.relay)
            variables["CLMAP_METER"] = f"cmd:cat {shlex.quote(relay)}"
        if settings.is_real:
            stack.callback(metering.stop)
            metering.start()
        yield metering if settings.is_real and metering.meters else None


@dataclass(frozen=True, slots=True)
class _Runner:
    found: Command
    words: list[str]
    """PROGRAM and its arguments, as `clmap run` takes them."""
    metering: Metering | None
    is_real: bool
    is_quiet: bool
    """Whether standard output must be kept free."""

    def run(self, variables: dict[str, str] | None) -> RunFigures:
        """With None, without clmap. Else all of `clmap run` is timed and metered, so all its costs count."""
        environment = {
            name: text for name, text in own_environment().items() if name not in setting_variables()
        }
        words = (
            self.found.words
            if variables is None
            else [sys.executable, "-P", "-m", "clmap", "run", *self.words]
        )
        started_s = time.perf_counter()
        status = subprocess.call(
            words,
            executable=self.found.path if variables is None else None,
            env=environment | (variables or {"CLMAP_DISABLE": "1"}),
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr if self.is_quiet else None,
        )
        ended_s = time.perf_counter()
        if status:
            click.echo(
                f"clmap: nothing was compared, as a {'mapped' if variables else 'plain'} run failed.",
                err=True,
            )
            sys.exit(status if status > 0 else 128 - status)
        log = Path(variables["CLMAP_LOG"]) if variables and "CLMAP_LOG" in variables else None
        facts = summarise([log]).facts if log and log.is_file() else Facts()
        logged = facts.whole_runs[not self.is_real]
        wall_s, energy_j = ended_s - started_s if self.is_real else logged.time_s, logged.energy_j
        source = "simulated" if not self.is_real else "estimated" if energy_j else "measured"
        if self.metering and (reading := self.metering.between(started_s, ended_s)):
            energy_j = reading.watts * wall_s
            source = "measured" if is_measurement(reading, wall_s, self.metering.period_s) else "estimated"
        late_frames = logged.late_frames if logged.deadline_s else None
        return RunFigures(wall_s, energy_j, late_frames, logged.frames or None, source)
