"""Finds launches in a log, and the decisions behind them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from clmap.core.errors import InputError, unknown
from clmap.report import units
from clmap.report.launches import FieldError, LoggedRun, parse_launch, run_id
from clmap.report.lines import LogFile, Record
from clmap.report.tally import OTHERS, Counts

MAX_EXPLAINED = 20


@dataclass(slots=True)
class Explained:
    """One launch's record, with the records that it rests on where the log has them."""

    number: int
    """Its place among all the log's launches, from 1."""
    line: int
    launch: Record
    stands_for: int = 1
    decision: Record | None = None
    kernel: Record | None = None
    header: Record | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    launches: tuple[Explained, ...]
    left_out: int
    """Launches that matched, and that none of `launches` stands for."""
    damage: str | None


def explain(
    path: Path,
    kernel: str | None = None,
    number: int | None = None,
    advance: Callable[[float], None] = lambda size_bytes: None,
) -> Explanation:
    """Launch `number` (of `kernel`, if given); else each decision for `kernel`; else each kernel's last.

    The log is read twice, since keeping every decision until its launch appears would take unbounded memory.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file. Save the log to one first.")
    log = LogFile(path, advance)
    found, left_out = _pick(log, kernel, number)
    damage = log.damage
    _attach_records(log, found)
    return Explanation(tuple(found), left_out, damage)


def _pick(log: LogFile, kernel: str | None, wanted: int | None) -> tuple[list[Explained], int]:
    found: dict[Hashable, Explained] = {}
    names, run = Counts(50), LoggedRun(0)
    number = matches = 0
    for line, record in log:
        if record["type"] != "launch":
            continue
        try:
            launch = parse_launch(record, run)
        except FieldError as error:
            raise error.at(log.path, line) from None
        number += 1
        names.add(launch.kernel)
        if kernel is not None and not _matches(launch.kernel, kernel):
            continue
        matches += 1
        if matches == wanted:
            return [Explained(number, line, record)], 0
        key = (
            launch.kernel
            if kernel is None
            else (run_id(record), launch.kernel, launch.decision, launch.config)
        )
        if wanted is None and (key in found or len(found) < MAX_EXPLAINED):
            found[key] = Explained(number, line, record, found[key].stands_for + 1 if key in found else 1)
    if kernel is not None and number and not matches:
        choices = (units.printable(name) for name in names.ranked() if name != OTHERS)
        raise InputError(f"{log.path}: {unknown('kernel', kernel, choices)}")
    if wanted is not None:
        whose = "the log" if kernel is None else repr(kernel)
        raise InputError(f"{log.path}: there is no launch {wanted}: {whose} has {units.launches(matches)}.")
    return list(found.values()), matches - sum(item.stands_for for item in found.values())


def _matches(name: str, pattern: str) -> bool:
    name, pattern = name.casefold(), pattern.strip().casefold()
    return name == pattern or fnmatchcase(name, pattern)


def _attach_records(log: LogFile, found: list[Explained]) -> None:
    last_line = max((item.line for item in found), default=0)
    by_run: dict[str, list[Explained]] = {}
    for item in found:
        by_run.setdefault(run_id(item.launch), []).append(item)
    # Two programs may each have a kernel of one name, and the decision's key tells them apart.
    kernels: dict[int, list[Record]] = {item.line: [] for item in found}
    for line, record in takewhile(lambda entry: entry[0] <= last_line, log):
        for item in by_run.get(run_id(record), ()) if record["type"] != "launch" else ():
            if line <= item.line:
                _attach(item, record, kernels[item.line])
    for item in found:
        named, key = kernels[item.line][::-1], (item.decision or {}).get("key")
        item.kernel = next((record for record in named if record.get("key") == key), next(iter(named), None))


def _attach(item: Explained, record: Record, kernels: list[Record]) -> None:
    launch = item.launch
    if record["type"] == "header":
        item.header = record
    elif record["type"] == "decision" and record.get("decision") == launch.get("decision", object()):
        item.decision = record
    elif record["type"] == "kernel" and record.get("kernel") == launch["kernel"]:
        kernels.append(record)
