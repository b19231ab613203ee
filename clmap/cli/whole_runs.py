"""Times and meters whole runs of a program, mapped and not, for `compare` and `tune`."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from clmap.cli.launcher import checked_settings, mappers_refusal
from clmap.cli.program import Command, find_command, mapping, own_environment, setting_variables
from clmap.core.errors import InputError, warn_once
from clmap.core.log import begin as begin_log
from clmap.core.settings import Settings, given_settings, variable
from clmap.core.settings_file import NO_FILES
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.energy import is_measurement
from clmap.hardware.linux.leasing.lease import Lease
from clmap.hardware.linux.metering import ActiveMeters
from clmap.layer.masks import guard_masks
from clmap.report.launches import Facts
from clmap.report.sides import RunFigures, comparison
from clmap.report.summary import summarise
from clmap.report.terminal import print_summary

_MEASURING = ("platform", "meter", "base_w", "deadline", "frame")
"""The settings that say how to measure a run, and not how to map it."""
_TIDYING_S = 5.0


class WholeRuns:
    """`mapped` are the variables of a mapped run, and `folder` is for files that need not last."""

    def __init__(self, settings: Settings, mapped: dict[str, str], runner: "_Runner", folder: str) -> None:
        self.settings, self.folder, self.command = settings, folder, runner.found
        self._mapped, self._runner = mapped, runner

    def run_mapped(self, variables: Mapping[str, str]) -> RunFigures:
        """With these variables too. The mapper says nothing at the end."""
        needs_log = not self.settings.is_real or self.settings.deadline
        log = {"CLMAP_LOG": f"{self.folder}/mapped.jsonl"} if needs_log else {}
        return self._runner.run({**self._mapped, **log, **variables}, ending="")

    def compare(
        self,
        runs: int,
        *,
        summary: bool,
        variables: Mapping[str, str] = {},
        before_run: Callable[[bool], object] = lambda is_mapped: None,
    ) -> dict[str, Any]:
        """So many runs on each side, in turns. The mapped ones get these variables too."""
        settings, folder, metering = self.settings, self.folder, self._runner.metering
        mapped = {**self._mapped, **variables}
        texts = {variable(name): text for name, text in settings.texts(_MEASURING).items() if text}
        baseline = {name: mapped.get(name, text) for name, text in texts.items()} | {NO_FILES: "1"}
        baseline |= {"CLMAP_POLICY": "home", "CLMAP_GOAL": "runtime", "CLMAP_LOG": f"{folder}/baseline.jsonl"}
        if metering is None or settings.deadline or settings.log or summary:
            mapped["CLMAP_LOG"] = str(settings.log or f"{folder}/mapped.jsonl")
        outcomes: dict[bool, list[RunFigures]] = {True: [], False: []}
        for turn in range(runs):
            # The order changes each time, so that a board that is warming up favours neither side.
            for is_mapped in (turn % 2 == 0, turn % 2 == 1):
                # The baseline needs the layer only to count late frames, or to have its launches priced.
                needs_layer = (
                    is_mapped or settings.deadline or not (metering or outcomes[True][0].energy_j is None)
                )
                before_run(is_mapped)
                outcomes[is_mapped].append(
                    self._runner.run((mapped if is_mapped else baseline) if needs_layer else None)
                )
        if metering and (metering.is_stuck or not metering.has_changed):
            # Its figures would only repeat the times, and so would the runs' own where they came from it.
            outcomes = {side: [run._replace(energy_j=None) for run in outcomes[side]] for side in outcomes}
        if summary:
            print_summary(mapped["CLMAP_LOG"], sys.stderr)
        return comparison(outcomes[False], outcomes[True])


@contextmanager
def whole_runs(
    program: tuple[str, ...],
    flags: dict[str, Any],
    *,
    is_module: bool,
    as_json: bool,
    is_tuning: bool = False,
) -> Iterator[WholeRuns]:
    """`flags` are those of `clmap run`. With `as_json`, the program's output goes to standard error."""
    found = find_command(program, is_module=is_module)
    settings, variables = checked_settings(flags, program, found, is_module=is_module, is_tuning=is_tuning)
    if settings.log and settings.log.exists() and not settings.log.is_file():
        raise InputError(f"{settings.log}: the log is read back, so it must be a regular file.")
    mapped = {name: os.environ[name] for name in setting_variables()} | variables
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    with (
        tempfile.TemporaryDirectory(prefix="clmap-") as folder,
        _meters(settings, folder, mapped) as metering,
    ):
        yield WholeRuns(
            settings, _accepted(settings, mapped), _Runner(found, metering, settings.is_real, as_json), folder
        )


def _accepted(settings: Settings, variables: dict[str, str]) -> dict[str, str]:
    """With no watts, a deadline goes without the goal that it implies."""
    with mapping(variables):
        problem = mappers_refusal(settings)
    if problem and settings.deadline and "goal" not in given_settings({}, {**os.environ, **variables})[0]:
        with mapping(variables := variables | {variable("goal"): "runtime"}):
            if not (problem := mappers_refusal(settings)):
                warn_once("there are no watts here, so the goal is runtime. See `clmap doctor`.")
    if problem:
        raise InputError(problem)
    return variables


@contextmanager
def _meters(settings: Settings, folder: str, variables: dict[str, str]) -> Iterator[ActiveMeters | None]:
    """None where there are none. A command may hold a port, so `variables` get its readings from a pipe."""
    lease = Lease(sysfs.sysfs_root())
    metering = ActiveMeters(lease, settings.meter, dry_run=settings.dry_run)
    with ExitStack() as stack:
        stack.callback(lease.close)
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
    metering: ActiveMeters | None
    is_real: bool
    output_to_stderr: bool

    def run(self, variables: dict[str, str] | None, ending: str = "plain") -> RunFigures:
        """With None, without clmap. The program is timed and metered from its start to its exit."""
        if variables is None:
            others = {k: text for k, text in own_environment().items() if k not in setting_variables()}
            started_s, ended_s = self._call(others | {"CLMAP_DISABLE": "1"}, "plain")
        else:
            # The mapper starts beside the program, so what the program waits for it counts. A build
            # that went on after the program's end would be charged to the next run.
            with mapping(variables, ending=ending, after_jobs=True) as environment:
                if self.is_real:
                    guard_masks(environment)
                if "CLMAP_LOG" in variables:
                    begin_log(Path(variables["CLMAP_LOG"]), environment)
                waited_s = self._take_lease()
                started_s, ended_s = self._call(environment, "mapped")
                started_s -= waited_s
        log = Path(variables["CLMAP_LOG"]) if variables and "CLMAP_LOG" in variables else None
        facts = summarise([log]).facts if log and log.is_file() else Facts()
        logged = facts.whole_runs[not self.is_real]
        if not self.is_real and not logged.time_s:
            raise InputError(f"{self.found.words[0]}: no launch was simulated, so nothing was compared.")
        wall_s, energy_j = ended_s - started_s if self.is_real else logged.time_s, logged.energy_j
        source = "simulated" if not self.is_real else "estimated" if energy_j else "measured"
        if self.metering and (reading := self.metering.between(started_s, ended_s)):
            energy_j = reading.watts * wall_s
            source = "measured" if is_measurement(reading, wall_s, self.metering.period_s) else "estimated"
        late_frames = logged.late_frames if logged.deadline_s else None
        return RunFigures(wall_s, energy_j, late_frames, logged.frames or None, source)

    def _take_lease(self) -> float:
        """As `clmap run` does before the program starts, which need not use OpenCL. Returns the wait."""
        settings, started_s = Settings.load({}), time.perf_counter()
        if self.is_real and (settings.hold or settings.max_temp or settings.max_power):
            mappers_refusal(settings)
        return time.perf_counter() - started_s

    def _call(self, environment: dict[str, str], side: str) -> tuple[float, float]:
        """When the program started and ended."""
        started_s = time.perf_counter()
        if self.metering:
            self.metering.note_new_load(started_s)
        with subprocess.Popen(
            self.found.words,
            executable=self.found.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr if self.output_to_stderr else None,
        ) as program:
            try:
                status = program.wait()
            except SystemExit:
                program.terminate()
                raise
            except KeyboardInterrupt:
                # The terminal has signalled it too, and it may have things to tidy.
                with suppress(subprocess.TimeoutExpired):
                    program.wait(_TIDYING_S)
                program.terminate()
                raise
        if status:
            click.echo(f"clmap: nothing was compared, as a {side} run failed.", err=True)
            sys.exit(status if status > 0 else 128 - status)
        return started_s, time.perf_counter()
