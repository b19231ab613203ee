"""Checks the settings, starts a mapper, and runs a program with the layer in its way.

A Python program takes this process's place, so it keeps the pid, and its argv, `__main__`, tracebacks and
exit are Python's own. Any other runs as a child: it may be a script, or crash, and the log must still be
complete when the command ends. With a start record there is no log, and the settings have been checked
before, so any program takes this process's place. The program waits for this file's imports.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from clmap.cli.program import Command, become, find_command, own_environment, start_mapper
from clmap.cli.tuned_hold import TunedHold
from clmap.core import settings_file
from clmap.core.errors import InputError
from clmap.core.settings import PATH_SETTINGS, Settings, disabled, variable
from clmap.layer import loading, start_record
from clmap.layer.masks import guard_masks

_TEMPORARY_LOG_LIMIT = "200MB"
"""For the log behind `--summary`. The temporary folder is often in memory."""


def run(program: Sequence[str], flags: Mapping[str, Any], *, is_module: bool, summary: bool) -> NoReturn:
    found = find_command(program, is_module=is_module)
    if disabled():
        become(found, own_environment())
    settings, variables = checked_settings(flags, program, found, is_module=is_module)
    # Flags travel as variables, so that children inherit them and the program's code beats them.
    os.environ.update(variables)
    ending = "plain" if not summary else "kept" if settings.log else "temporary"
    if ending == "temporary":
        from clmap.cli.temporary_log import new_temporary_log

        settings = settings.updated({"log": new_temporary_log()})
        os.environ.setdefault(variable("log_limit"), _TEMPORARY_LOG_LIMIT)
    if summary:
        os.environ[variable("log")] = str(settings.log)
    loading.prepare(os.environ, own_mapper=True, command=[found.path, *found.words[1:]])
    how = start_record.begin(os.environ, found.words, [found.path, program[0]], settings)
    environment = own_environment() if how == "asleep" else start_mapper(ending=None if how else ending)
    if settings.is_real and not settings.dry_run:
        guard_masks(environment)
    if how:
        become(found, environment)
    _run_beside_mapper(found, settings, environment)


def checked_settings(
    flags: Mapping[str, Any],
    program: Sequence[str],
    found: Command,
    *,
    is_module: bool,
    is_tuning: bool = False,
) -> tuple[Settings, dict[str, str]]:
    """With the variables that stand for the flags. Paths are absolute, as a child in another folder needs."""
    given = {name: value for name, value in flags.items() if value not in (None, False, ())}
    os.environ[settings_file.LAUNCHED] = settings_file.program_name(found.words)
    settings = Settings.load(given, argv=found.words)
    if settings.log is not None:
        from pathlib import Path

        from clmap.core.files import refuse_overwrite

        inputs = [
            not is_module and found.path,
            program[0],
            settings.model,
            settings.platform.removeprefix("host:"),
        ]
        refuse_overwrite(settings.log, [Path(str(name)) for name in inputs if name])
    paths = [name for name in PATH_SETTINGS if variable(name) in os.environ]
    if not is_tuning and (tuned := TunedHold(found, settings).applied()) is not settings:
        settings, given["hold"] = tuned, tuned.hold
    return settings, {variable(name): text for name, text in settings.texts([*given, *paths]).items()}


def mappers_refusal(settings: Settings) -> str | None:
    """Most runs need not wait for the mapper here, so it starts up while the program does."""
    answer = loading.request({}, ask="check", quietly=True) if settings.depends_on_machine else None
    return answer.get("error") if answer else None


def _run_beside_mapper(program: Command, settings: Settings, environment: dict[str, str]) -> NoReturn:
    try:
        if problem := mappers_refusal(settings):
            raise InputError(problem)
        if settings.log is not None:
            from clmap.core import log

            log.begin(settings.log, environment)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        if program.is_python:
            become(program, environment)
        from clmap.cli.supervisor import end_as, supervise

        status, missed = supervise(program, environment)
    except (InputError, OSError):
        loading.request({}, ask="conclude", quietly=True)
        raise
    loading.request({}, ask="conclude", missed=sorted(missed))
    end_as(status)
