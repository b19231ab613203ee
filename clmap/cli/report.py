"""`clmap report`."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from clmap.cli.outputs import check_output
from clmap.cli.progress import progress
from clmap.core.errors import InputError
from clmap.core.files import atomic_write

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=_FILE)
@click.option("--baseline", metavar="LOG", type=_FILE, help="Compare with the log of another run.")
@click.option("--html", metavar="FILE", type=_FILE, help="Write one self-contained page, with charts.")
@click.option("--trace", metavar="FILE", type=_FILE, help="Write Chrome trace JSON, for Perfetto.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
def command(
    logs: tuple[Path, ...], baseline: Path | None, html: Path | None, trace: Path | None, as_json: bool
) -> None:
    """Show each kernel's configuration, cost and saving.

    \b
    Example:
      clmap run --policy home --log home.jsonl app.py
      clmap run --log auto.jsonl app.py
      clmap report auto.jsonl --baseline home.jsonl --html report.html
    """
    from clmap.report.compare import compare
    from clmap.report.data import report_json
    from clmap.report.page import report_page
    from clmap.report.summary import summarise
    from clmap.report.terminal import print_lines, report_lines
    from clmap.report.timeline import Timelines
    from clmap.report.trace import writing_trace

    inputs = [*logs, *([baseline] if baseline else [])]
    _check_paths(logs, inputs, [path for path in (html, trace) if path])
    size_bytes = sum(path.stat().st_size for path in inputs)
    with ExitStack() as outputs, progress("Reading the log", size_bytes or None) as advance:
        timelines = Timelines()
        page = outputs.enter_context(atomic_write(html)) if html else None
        watchers = [outputs.enter_context(writing_trace(trace))] if trace else []
        report = summarise(logs, watchers + [timelines.add] * bool(html), advance)
        if baseline:
            report = compare(report, summarise([baseline], advance=advance))
        if page:
            page.write(report_page(report, timelines).encode())
    if as_json:
        click.echo(json.dumps(report_json(report), indent=2))
    else:
        print_lines(report_lines(report))


def _check_paths(logs: Sequence[Path], inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    for output in outputs:
        check_output(output, inputs)
    for paths, cause in (
        (logs, "its launches would count twice"),
        (outputs, "each output needs its own file"),
    ):
        seen = set()
        for path in paths:
            if (real := os.path.realpath(path)) in seen:
                raise InputError(f"{path}: named twice; {cause}.")
            seen.add(real)
