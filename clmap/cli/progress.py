"""Progress of long work, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

_PLAIN_EVERY_S = 10.0


class Advance(Protocol):
    def __call__(self, n: float = 1) -> None: ...


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Advance]:
    """Gives `advance(n=1)`. A terminal shows a bar; a file or a pipe gets a line every ten seconds."""
    with (_bar if sys.stderr.isatty() else _lines)(description, total) as advance:
        yield advance


@contextmanager
def _bar(description: str, total: float | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    # Redirected output would land on standard error, and `--json` would lose it.
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=2
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda n=1: bar.advance(task, n)


@contextmanager
def _lines(description: str, total: float | None) -> Iterator[Advance]:
    started_s = shown_s = time.monotonic()
    done = 0.0

    def advance(n: float = 1) -> None:
        nonlocal done, shown_s
        done += n
        now_s = time.monotonic()
        if now_s - shown_s >= _PLAIN_EVERY_S:
            shown_s = now_s
            print(f"{description}: {_status(done, total, now_s - started_s)}", file=sys.stderr, flush=True)

    yield advance


def _status(done: float, total: float | None, elapsed_s: float) -> str:
    if not total or not done:
        return f"{done:,.0f} done"
    left = timedelta(seconds=round(elapsed_s * max(total - done, 0) / done))
    return f"{min(done / total, 1):.0%}, about {left} left"
