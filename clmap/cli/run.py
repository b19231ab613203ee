"""`clmap run`: check the settings, then become `python PROGRAM` with the mapping hook in place.

An exec keeps the pid, and leaves argv, `__main__`, tracebacks and exit to Python itself. It also unloads the
drivers that the check loaded: a program may set their variables, or fork, before it uses them.
"""

import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from clmap.cli.program import hooked_environment, python_command
from clmap.core.errors import ClmapWarning
from clmap.core.files import refuse_overwrite
from clmap.core.settings import Settings, disabled, variable


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--goal", metavar="GOAL", help="runtime (default), energy or edp.")
@click.option(
    "--platform",
    metavar="PLATFORM",
    help="host (default), host:FILE.toml, or a board to simulate: odroid-xu3 or a TOML file.",
)
@click.option("--policy", metavar="POLICY", help="auto (default), svm, cost, home, rotate or fixed:CONFIG.")
@click.option("--model", metavar="FILE", help="A model from `clmap train`, in place of the installed one.")
@click.option("--log", metavar="FILE", help="Write every decision and launch here, as JSON Lines.")
@click.option("--max-slowdown", metavar="FACTOR", help="Save energy only this near the best time, as in 1.1.")
@click.option("--exact", is_flag=True, help="Keep kernels that use floats on their own device.")
@click.option("--verify", is_flag=True, help="Run a kernel's first moved launch on both devices and compare.")
@click.option("--dry-run", is_flag=True, help="Log the decisions and change nothing.")
@click.option("--pin", metavar="KERNEL=CONFIG", multiple=True, help="Always give these kernels CONFIG.")
@click.option("--exclude", metavar="KERNEL", multiple=True, help="Never map these kernels; * is a wildcard.")
@click.option("--summary", is_flag=True, help="At exit, print a table by kernel on standard error.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with `python -m`.")
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED, metavar="PROGRAM [ARGS]...")
def command(program: tuple[str, ...], is_module: bool, summary: bool, **flags: Any) -> None:
    """Run an unmodified pyopencl program with its launches mapped.

    It behaves like `python PROGRAM ARGS`, and Python child processes are mapped too. Flags after PROGRAM are
    the program's. A flag beats its CLMAP_* variable, and `clmap.configure` in the program beats both.

    \b
    Examples:
      clmap run --platform odroid-xu3 --goal energy --summary app.py input.png
      clmap run --policy rotate --verify --log run.jsonl -m pytest -x
    """
    python = python_command(program, is_module=is_module)
    if disabled():
        _become(python, os.environ)
    given = {name: value for name, value in flags.items() if value not in (None, False, ())}
    settings = Settings.load(given)
    if settings.log is not None:
        refuse_overwrite(settings.log, _inputs(settings, None if is_module else program[0]))
    _export(settings, given)
    _check(temporary_log=summary and settings.log is None)
    if summary:
        os.environ["CLMAP_RUN_SUMMARY"] = f"{os.getpid()}:{'kept' if settings.log else 'temporary'}"
    _become(python, hooked_environment())


def _inputs(settings: Settings, script: str | None) -> list[Path]:
    return [Path(name) for name in (script, settings.model, settings.platform.removeprefix("host:")) if name]


def _export(settings: Settings, flags: Mapping[str, Any]) -> None:
    """Flags travel as variables, so that children inherit them and the program's code beats them."""
    # The checked paths are absolute, as a child in another directory needs.
    paths = {"platform": settings.platform, "model": settings.model, "log": settings.log}
    for name, value in {**flags, **paths}.items():
        if value is None:
            os.environ.pop(variable(name), None)
        else:
            os.environ[variable(name)] = ",".join(value) if isinstance(value, tuple) else str(value)


def _check(*, temporary_log: bool) -> None:
    from clmap.intercept import session

    # The program's process gives the same warnings.
    warnings.simplefilter("ignore", ClmapWarning)
    if temporary_log:
        descriptor, os.environ[variable("log")] = tempfile.mkstemp(prefix="clmap-", suffix=".jsonl")
        os.close(descriptor)
    try:
        session.check()
    except BaseException:
        if temporary_log:
            os.unlink(os.environ[variable("log")])
        raise


def _become(python: list[str], environment: Mapping[str, str]) -> NoReturn:
    for number in signal.valid_signals():
        # PoCL installs its own handlers, which exec would turn into defaults, undoing `nohup`.
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_IGN)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os.execve(python[0], python, environment)
