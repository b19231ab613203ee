"""`clmap calibrate`: fit a platform file to measurements."""

import json
from pathlib import Path
from typing import Any

import click

_HEADINGS = {"time_s": "time", "energy_j": "energy", "kernel_time_s": "kernel time"}


@click.command("calibrate")
@click.argument("paths", metavar="MEASUREMENTS...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--platform", required=True, help="The file to start from: a shipped board, or a .toml file.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The platform file to write.")
@click.option("--validate", is_flag=True, help="Also fit without each program in turn, and report its error.")
@click.option("--json", "as_json", is_flag=True, help="Print the errors as JSON.")
def command(paths: tuple[Path, ...], platform: str, out: Path, validate: bool, as_json: bool) -> None:
    """Fit a platform file to measurements of the board.

    MEASUREMENTS are tables of the built-in workloads from `clmap collect`, the Odroid-XU3's published
    tables, or folders of either. `clmap doctor` can write a file to start from.

    \b
    Example:
      clmap collect --out board.csv
      clmap calibrate board.csv --platform start.toml --out board.toml
    """
    from clmap.cli.outputs import check_output
    from clmap.cli.progress import progress
    from clmap.core.errors import InputError
    from clmap.core.files import write_text
    from clmap.hardware.description import load_description
    from clmap.hardware.description.writer import format_description
    from clmap.training.calibrate import accuracy
    from clmap.training.calibrate.fit import fit
    from clmap.training.calibrate.sources import SIMULATED_ORIGIN, files_in, read_measurements

    start = load_description(platform)
    check_output(out, [start.path, *files_in(paths)])
    with progress("Fitting", None):
        measurements = read_measurements(paths, start)
        folds = accuracy.folds(measurements) if validate else []
        if validate and len(folds) < 2:
            raise InputError(f"--validate needs measurements of 2 programs or more; found {len(folds)}.")
        fitted = fit(start, measurements)
    report = {"in_sample": accuracy.summary(accuracy.compare(fitted, measurements))}
    if validate:
        unseen = []
        with progress("Leaving out", len(folds)) as advance:
            for programs in folds:
                unseen += accuracy.left_out(start, measurements, programs)
                advance()
        report["left_out"] = accuracy.summary(unseen)
    write_text(out, format_description(fitted))
    origins = [constant.origin for own in fitted.constants.values() for constant in own.values()]
    counts = {origin: origins.count(origin) for origin in ("fitted", "source", "assumed")}
    source = "simulated" if any(m.origin.startswith(SIMULATED_ORIGIN) for m in measurements) else "measured"
    if as_json:
        click.echo(json.dumps({"out": str(out), "constants": counts, "source": source, **report}, indent=1))
        return
    click.echo(f"Wrote {out}: {counts['fitted']} constants fitted, {counts['assumed']} assumed.")
    for name, errors in report.items():
        _print_errors(f"{source}, {name.replace('_', ' ')}", errors)


def _print_errors(label: str, errors: dict[str, Any]) -> None:
    if not errors["programs"]:
        return
    click.echo(f"\nSimulated against {label} (geometric-mean error factor):")
    rows = {**errors["programs"], "all": errors["error_factors"]}
    width = max(map(len, rows))
    click.echo(" " * width + "".join(f"{heading:>13}" for heading in _HEADINGS.values()))
    for program, factors in rows.items():
        cells = (f"{factors[figure]:.2f}" if figure in factors else "-" for figure in _HEADINGS)
        click.echo(f"{program:<{width}}" + "".join(f"{cell:>13}" for cell in cells))
    if (order := errors["faster_device"])["of"]:
        click.echo(f"The faster device is right in {order['right']} of {order['of']} pairs over 1.3x apart.")
