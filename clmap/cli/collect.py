"""`clmap collect`: a training table, from the built-in workloads or from the user's program."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from clmap.cli import measuring_flags
from clmap.cli.outputs import check_output
from clmap.cli.program import find_command, observed
from clmap.cli.progress import progress
from clmap.core.errors import ClmapError, InputError
from clmap.core.settings import Settings

if TYPE_CHECKING:
    from clmap.hardware.protocol import RealPlatform
    from clmap.hardware.simulator.platform import SimulatedPlatform
    from clmap.training.collect.jobs import SweepJob
    from clmap.training.table import Table

_MAX_TIMEOUT_S = 86_400
_MAX_GENERATED = 10_000


@dataclass(frozen=True, slots=True)
class _Request:
    settings: Settings
    out: Path
    quick: bool
    shard: str
    workloads: tuple[str, ...]
    sizes: tuple[str, ...]
    generated: int | None
    timeout_s: float | None
    name: str | None
    family: str | None
    is_module: bool
    program: tuple[str, ...]


@click.command(context_settings={"allow_interspersed_args": False})
@measuring_flags.PLATFORM
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The CSV to write."
)
@click.option(
    "--quick", is_flag=True, help="Smaller sizes and fewer repeats, at a few clocks; fills in the rest."
)
@click.option("--shard", metavar="I/N", default="1/1", help="Do the Ith of N parts, on one of N like boards.")
@click.option("--workload", "workloads", metavar="NAME", multiple=True, help="Only this built-in workload.")
@click.option("--size", "sizes", metavar="SIZE", multiple=True, help="Only this size of the workloads.")
@click.option(
    "--generated",
    metavar="N",
    type=click.IntRange(1, _MAX_GENERATED),
    help="N generated kernels, in place of the workloads.",
)
@click.option(
    "--timeout",
    "timeout_s",
    metavar="SECONDS",
    type=float,
    help="Give up on a build or launch that takes this long.  [default: 600, or 60 with --quick]",
)
@click.option("--name", metavar="NAME", help="What PROGRAM's rows are called.  [default: its file's name]")
@click.option(
    "--family", metavar="NAME", help="Programs that evaluation leaves out together.  [default: --name]"
)
@measuring_flags.METER
@measuring_flags.BASE_W
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with `python -m`.")
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="[-- PROGRAM [ARGS]...]")
def command(**options: Any) -> None:
    """Measure or simulate kernels, for `clmap train`.

    Each runs in every configuration. They are the built-in workloads' or, if it is given, PROGRAM's, which is
    run once to capture them. After an interruption, the same command goes on where it stopped.

    \b
    Examples:
      clmap collect --quick --out board.csv
      clmap collect --out mine.csv -- app.py input.png
      clmap collect --platform odroid-xu3 --out simulated.csv
    """
    from clmap.hardware.platforms import open_platform
    from clmap.hardware.simulator.platform import SimulatedPlatform

    flags = {name: options.pop(name) for name in ("platform", "meter", "base_w")}
    settings = Settings.load({name: value for name, value in flags.items() if value})
    request = _Request(settings, **options)
    _check(request)
    opened = open_platform(settings.platform, meter=settings.meter, base_w=settings.base_w)
    if isinstance(opened, SimulatedPlatform):
        _simulate(request, opened)
    elif not opened.simulated:
        _measure(request, opened)


def _check(request: _Request) -> None:
    """Refuses now what would otherwise fail hours later."""
    from clmap.training.collect.jobs import Shard

    Shard.parse(request.shard)
    if request.timeout_s is not None and not 0 < request.timeout_s <= _MAX_TIMEOUT_S:
        raise InputError(f"--timeout is {request.timeout_s:g}; expected seconds, up to {_MAX_TIMEOUT_S}.")
    if request.program and (request.workloads or request.sizes):
        raise InputError(
            "--workload and --size choose among the built-in workloads. Leave them out with a program."
        )
    if request.generated and (request.program or request.workloads):
        raise InputError("--generated stands in place of --workload or a program. Give only one of them.")
    for flag, label in (("--name", request.name), ("--family", request.family)):
        if label is not None and not request.program:
            raise InputError(f"{flag} labels the rows of your own program. Name one, after `--`.")
        if label is not None and not (label.strip() and label.isprintable()):
            raise InputError(f"{flag} is {label!r}; expected a name on one line.")
    if request.program:
        find_command(request.program, is_module=request.is_module)
    elif request.is_module:
        raise InputError("-m needs the name of a module.")
    inputs = (*request.program, request.settings.platform.removeprefix("host:"))
    check_output(request.out, [Path(name) for name in inputs if os.path.isfile(name)])


def _simulate(request: _Request, platform: "SimulatedPlatform") -> None:
    import tempfile

    from clmap.training.collect.simulated import simulate_table

    with tempfile.TemporaryDirectory(prefix="clmap-") as folder:
        jobs = _jobs(request, Path(folder), simulated=True)
    with progress("Simulating", len(jobs)) as advance:
        table = simulate_table(platform, jobs, advance)
    _write(request.out, table)


def _measure(request: _Request, platform: "RealPlatform") -> None:
    from clmap.training.collect.checkpoint import open_checkpoint
    from clmap.training.collect.repeats import FULL, QUICK
    from clmap.training.collect.sweep import Sweep, describe_sweep
    from clmap.training.collect.worker import SweepProcess

    effort = QUICK if request.quick else FULL
    effort = replace(effort, timeout_s=request.timeout_s or effort.timeout_s)
    described = describe_sweep(platform, request.settings, request.program, quick=request.quick)
    with open_checkpoint(request.out, described) as checkpoint:
        sweep = Sweep(
            _jobs(request, checkpoint.folder, simulated=False), platform, checkpoint, quick=request.quick
        )
        if not platform.can_price_energy:
            _say(f"Measuring time only: {platform.energy_gap}.")
        if checkpoint.readings:
            _say(f"Resuming, with {len(checkpoint.readings):,} measurements kept in {checkpoint.folder}.")
        with (
            SweepProcess(request.settings, effort) as worker,
            progress("Measuring", len(sweep.remaining())) as advance,
        ):
            sweep.measure(worker, advance)
        for failure in sweep.failures():
            _say(f"Left out {failure}.")
        if capped := sweep.capped_readings():
            _say(f"A cap held a device below its column's clock in {capped:,} measurements. Cool the board.")
        table = sweep.table()
        if table.rows:
            _write(request.out, table)
        if others := sweep.other_jobs():
            _say(f"{checkpoint.folder} is kept: it also has {min(others)}, which this command leaves out.")
        else:
            checkpoint.discard()
    if not table.rows:
        raise ClmapError("no kernel ran rightly on any device, so there is no table.")


def _jobs(request: _Request, folder: Path, *, simulated: bool) -> list["SweepJob"]:
    from clmap.training.collect import jobs

    if request.program:
        captured = jobs.Shard.parse(request.shard).select(_capture(request, folder / "launches"))
        for kernel, reason in sorted(
            {(job.groups[0].kernel.name, job.stays) for job in captured if job.stays}
        ):
            _say(f"{kernel} is swept on its own device only: {reason.rstrip('.')}.")
        name = (request.name or captured[0].program).strip()
        return [replace(job, program=name, family=(request.family or name).strip()) for job in captured]
    if request.generated:
        chosen = jobs.generated_workloads(request.generated, request.sizes, simulated=simulated)
    else:
        chosen = jobs.choose_workloads(request.workloads, request.sizes, simulated=simulated)
    found = []
    with progress("Analysing", len(chosen)) as advance:
        for name, size in chosen:
            found.append(jobs.workload_job(name, size))
            advance()
    if request.quick and not request.sizes:
        found = jobs.quick_selection(found)
    return jobs.Shard.parse(request.shard).select(found)


def _capture(request: _Request, folder: Path) -> Sequence["SweepJob"]:
    from clmap.training.collect import captured

    name = request.program[0] if request.is_module else Path(request.program[0]).stem
    if not captured.is_complete(folder):
        captured.begin(folder)
        command = find_command(request.program, is_module=request.is_module)
        with observed({"_CLMAP_CAPTURE": str(folder.absolute())}) as environment:
            status = subprocess.run(command.words, executable=command.path, env=environment).returncode
        if status:
            _say(f"{request.program[0]} ended with status {status}. Going on with the launches that it made.")
        captured.complete(folder)
    found, skipped = captured.load_jobs(folder, name)
    for reason in skipped:
        _say(f"Left out {reason}.")
    if not found:
        raise InputError(f"{request.program[0]}: it launched no kernel that can be measured.")
    return found


def _write(path: Path, table: "Table") -> None:
    from clmap.report.units import count
    from clmap.training.table import write_table

    write_table(path, table)
    samples = [sample for row in table.rows for sample in row.samples.values()]
    configs = {config for row in table.rows for config in row.samples}
    rows = count(len(table.rows), "row")
    _say(f"Wrote {path}: {rows} in {count(len(configs), 'configuration')}, {table.source}.")
    if filled := sum(bool(sample.filled) for sample in samples):
        _say(f"{filled:,} of {len(samples):,} costs are filled in from clock and voltage; see `filled`.")
    if unsure := sum(sample.converged is False for sample in samples):
        _say(f"{unsure:,} of {len(samples):,} costs have a confidence interval over 5%; see `converged`.")


def _say(message: str) -> None:
    click.echo(message, err=True)
