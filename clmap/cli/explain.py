"""`clmap explain`."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import click

from clmap.cli.progress import progress
from clmap.core.errors import InputError


@click.command()
@click.argument("log", required=False, envvar="CLMAP_LOG", type=click.Path(path_type=Path))
@click.option("--kernel", metavar="NAME", help="Each decision for this kernel. * matches any text.")
@click.option(
    "--launch",
    metavar="N",
    type=click.IntRange(min=1),
    help="The Nth launch in the log, counted from 1; with --kernel, that kernel's Nth.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the log's own records as JSON.")
def command(log: Path | None, kernel: str | None, launch: int | None, as_json: bool) -> None:
    """Show why a launch got its configuration.

    Gives its features, the way through the SVMs, the runners-up, and any guard that overrode them.
    With no option, explains each kernel's last launch. LOG defaults to CLMAP_LOG.

    \b
    Example:
      clmap run --log run.jsonl app.py
      clmap explain run.jsonl --kernel gemm
    """
    from clmap.report.explain import explain
    from clmap.report.explain_text import explanation_lines
    from clmap.report.terminal import print_lines

    if log is None:
        raise InputError("name a log, or set CLMAP_LOG. Write one with `clmap run --log FILE`.")
    log = Path(os.path.expanduser(log))
    with progress("Reading the log", 2 * log.stat().st_size) as advance:
        explanation = explain(log, kernel, launch, advance)
    if as_json:
        click.echo(json.dumps({"format": "clmap-explanation", "version": 1, **asdict(explanation)}, indent=2))
    else:
        print_lines(explanation_lines(explanation))
