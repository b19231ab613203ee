"""Checked launches from one or more logs, and what the other records say about their runs."""

import json
import shlex
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from clmap.core.cost import Source
from clmap.core.errors import InputError
from clmap.report.lines import LogFile, Record
from clmap.report.tally import Counts
from clmap.report.whole_run import Conditions, WholeRun

UNLABELLED = "source not logged"
_SOURCES = (None, *(source.value for source in Source))
_MAX_OPEN_RUNS = 2000
_LARGEST = 1e18
_MAX_OUTCOME_LINES = 20
_MAX_INEXACT = 1000
_COLDEST_C = -273


@dataclass(slots=True, eq=False)
class LoggedRun:
    """One process's share of a log."""

    number: int
    name: str = ""
    simulated: bool = False
    platform: str = ""
    started_s: float = 0.0
    """Since the start of the first run in the log."""
    end_s: float = 0.0
    """Where a launch with no start time of its own is put."""
    launches: int = 0
    frames: int = 0
    late_frames: int = 0
    """These three count its records. A bounded log has lost the earlier ones."""


class LoggedLaunch(NamedTuple):
    """A `launch` record, checked, with its start on the clock that all of the log's runs share."""

    run: LoggedRun
    simulated: bool
    kernel: str
    goal: str
    policy: str
    config: str
    device: str
    moved: bool
    reason: str
    bytes_moved: int
    time_s: float | None
    energy_j: float | None
    source: str
    start_s: float
    start_is_logged: bool
    duration_s: float | None
    """In a simulated batch this is not `time_s`, which is the launch's share of the batch."""
    decision: int | None
    baseline: str
    baseline_time_s: float | None
    baseline_energy_j: float | None
    wanted: str
    scheduler: str


class InexactKernel(NamedTuple):
    """A kernel that `approximate` would let move."""

    name: str
    simulated: bool
    reason: str
    saving_s: float | None
    source: str


@dataclass(slots=True)
class Facts:
    """What a log says beside its launches."""

    runs: int = 0
    headers: int = 0
    finished_runs: int = 0
    cut_launches: int = 0
    """Those that a summary counts, but the log no longer has."""
    is_cut: bool = False
    """Whether `log_limit` has taken a run's first records out of these files."""
    dry_run: bool = False
    wall_s: float | None = None
    overhead_s: float | None = None
    commands: Counts = field(default_factory=lambda: Counts(5))
    models: Counts = field(default_factory=lambda: Counts(5))
    notes: Counts = field(default_factory=lambda: Counts(20))
    outcome: list[str] = field(default_factory=list)
    """clmap's own account of the runs, in sentences."""
    inexact: dict[str, InexactKernel] = field(default_factory=dict)
    conditions: Conditions = field(default_factory=Conditions)
    damage: list[str] = field(default_factory=list)
    whole_runs: defaultdict[bool, WholeRun] = field(default_factory=lambda: defaultdict(WholeRun))
    """By whether they are simulated."""


class Launches:
    """Iterates over the launches of some logs, once, each with the number that it stands for.

    Afterwards, `facts` is complete. With `folds` it is much faster, and loses the launches' starts.
    """

    def __init__(self, paths: Sequence[Path], advance: Callable[[float], None], *, folds: bool) -> None:
        self.facts = Facts()
        # A log's older half goes just before it.
        names = [str(path) for path in paths]
        newer = [name.removesuffix(".1") if name.removesuffix(".1") in names else name for name in names]
        order = sorted(range(len(paths)), key=lambda at: (names.index(newer[at]), newer[at] == names[at]))
        self._files = [LogFile(paths[at], advance) for at in order]
        self._folds = folds
        self._runs: OrderedDict[Hashable, LoggedRun] = OrderedDict()
        self._earlier_runs = self._runs
        self._first_started_s: float | None = None

    def __iter__(self) -> Iterator[tuple[LoggedLaunch, int]]:
        for file in self._files:
            self._earlier_runs, self._runs = self._runs, OrderedDict()
            for line, record, count in file.counted(folds=self._folds):
                try:
                    if record["type"] == "launch":
                        yield self._launch(record, count), count
                    else:
                        for _ in range(count):
                            self._note(record)
                except FieldError as error:
                    raise error.at(file.path, line) from None
            if file.damage:
                self.facts.damage.append(file.damage)

    def _launch(self, record: Record, count: int) -> LoggedLaunch:
        launch = parse_launch(record, run := self._run(record))
        run.launches += count
        if launch.simulated and launch.time_s and launch.energy_j and not self._folds:
            watts = launch.energy_j / launch.time_s
            self.facts.whole_runs[True].add_power(launch.start_s, launch.time_s, watts, "simulated")
        return launch

    def _run(self, record: Record, *, new: bool = False) -> LoggedRun:
        key = run_id(record)
        if new or key not in self._runs:
            self.facts.runs += 1
            self._runs[key] = LoggedRun(self.facts.runs)
            if len(self._runs) > _MAX_OPEN_RUNS:
                self._runs.popitem(last=False)
        self._runs.move_to_end(key)
        return self._runs[key]

    def _note(self, record: Record) -> None:
        if record["type"] == "header":
            self._note_header(record)
        elif record["type"] == "summary":
            self._note_summary(record)
        elif record["type"] in ("frame", "power"):
            self._note_span(record)
        elif record["type"] == "machine":
            self._note_machine(record)
        elif record["type"] == "outcome":
            self._note_outcome(record)
        elif record["type"] == "inexact" and len(self.facts.inexact) < _MAX_INEXACT:
            name, source = text(record, "kernel", 100), text(record, "source", 20) or UNLABELLED
            self.facts.inexact[name] = InexactKernel(
                name,
                self._run(record).simulated,
                text(record, "reason").rstrip("."),
                number(record, "saving_s"),
                source,
            )
        elif record["type"] == "note":
            self.facts.notes.add(text(record, "message", 1000))
        elif record["type"] == "kernel" and record.get("error"):
            name, error = text(record, "kernel"), text(record, "error")
            self.facts.notes.add(f"{name} was not analysed: {error}")

    def _note_header(self, record: Record) -> None:
        if record.get("continued") is True:
            if earlier := self._earlier_runs.get(run_id(record)):
                self._runs[run_id(record)] = earlier
            self.facts.is_cut |= earlier is None
        # A run writes another header when its program changes platform or model.
        run = self._run(record, new="run" not in record)
        self.facts.headers += not run.name
        run.simulated = record.get("simulated") is True
        run.platform = text(part(record, "platform"), "name")
        argv = record.get("argv")
        command = shlex.join(map(str, argv))[:200] if isinstance(argv, list) else ""
        run.name = f"{command or 'process'} (pid {record.get('pid', '?')})"[:250]
        if (started_s := number(record, "started")) is not None:
            self._first_started_s = started_s if self._first_started_s is None else self._first_started_s
            # A simulated clock has no relation to the time of day.
            run.started_s = 0.0 if run.simulated else started_s - self._first_started_s
        self.facts.dry_run |= record.get("dry_run") is True
        if command:
            self.facts.commands.add(command)
        if model := part(record, "model"):
            self.facts.models.add(describe_model(model))

    def _note_span(self, record: Record) -> None:
        run = self._run(record)
        whole, start_s = (
            self.facts.whole_runs[run.simulated],
            run.started_s + (number(record, "t_s", -_LARGEST) or 0.0),
        )
        if (latency_s := number(record, "latency_s")) is not None:
            run.frames += 1
            run.late_frames += whole.add_frame(start_s, latency_s, number(record, "deadline_s"))
        elif (watts := number(record, "watts")) is not None:
            whole.add_power(
                start_s, number(record, "span_s") or 0.0, watts, text(record, "source", 20) or UNLABELLED
            )

    def _note_machine(self, record: Record) -> None:
        conditions, capped = self.facts.conditions, part(record, "capped")
        caps = {clock: part(capped, clock) for clock in capped}
        conditions.add(
            self._run(record).started_s + (number(record, "t_s", -_LARGEST) or 0.0),
            number(record, "temperature_c", _COLDEST_C),
            number(record, "watts"),
            {(clock[:100], text(cap, "by", 100)): number(cap, "mhz") or 0.0 for clock, cap in caps.items()},
        )
        conditions.max_temp = number(record, "max_temp") or conditions.max_temp
        conditions.max_power = number(record, "max_power") or conditions.max_power

    def _note_outcome(self, record: Record) -> None:
        lines, outcome = record.get("lines"), self.facts.outcome
        if type(lines) is not list or not all(type(line) is str for line in lines):
            raise FieldError("lines", lines, "a list of sentences")
        for line in lines:
            if line[:1000] not in outcome and len(outcome) <= _MAX_OUTCOME_LINES:
                outcome.append(
                    line[:1000] if len(outcome) < _MAX_OUTCOME_LINES else "The log has more such lines."
                )

    def _note_summary(self, record: Record) -> None:
        facts = self.facts
        facts.finished_runs += 1
        run = self._run(record)

        def cut(name: str) -> int:
            return max(int(number(record, name) or 0) - getattr(run, name), 0)

        facts.cut_launches += cut("launches")
        facts.is_cut |= bool(cut("launches"))
        facts.whole_runs[run.simulated].frames += cut("frames")
        facts.whole_runs[run.simulated].late_frames += cut("late_frames")
        if (wall_s := number(record, "wall_s")) is not None:
            facts.wall_s = (facts.wall_s or 0.0) + wall_s
        if (overhead_s := number(record, "overhead_s")) is not None:
            facts.overhead_s = (facts.overhead_s or 0.0) + overhead_s
        if energy_j := number(record, "energy_j"):
            source = text(record, "source", 20) or UNLABELLED
            is_simulated = source == "simulated"
            start_s = None if is_simulated else run.started_s
            time_s = number(record, "simulated_s") if is_simulated else wall_s
            facts.whole_runs[is_simulated].add_run(start_s, time_s or 0.0, energy_j, source)


def describe_model(model: Record) -> str:
    source = text(model, "source")
    return Path(text(model, "path", 4096)).name[:200] + (f", trained on {source} costs" if source else "")


def parse_launch(record: Record, run: LoggedRun) -> LoggedLaunch:
    source, moved, decision = record.get("source"), record.get("moved"), record.get("decision")
    if source not in _SOURCES:
        raise FieldError("source", source, "measured, estimated, simulated or null")
    if moved is not None and type(moved) is not bool:
        raise FieldError("moved", moved, "true or false")
    if not (kernel := text(record, "kernel", 1000)):
        raise FieldError("kernel", record.get("kernel"), "a name")
    if source is not None:
        run.simulated = source == "simulated"
    time_s, start_s = number(record, "time_s"), number(record, "t_s", least=-_LARGEST)
    placed_s = run.end_s if start_s is None else start_s
    run.end_s = placed_s + (time_s or 0.0)
    config = text(record, "config", 100)
    copied = number(record, "simulated_copy_bytes") if run.simulated else None
    return LoggedLaunch(
        run,
        run.simulated,
        kernel,
        text(record, "goal", 100),
        text(record, "policy", 100),
        config or "unknown",
        text(record, "device", 100) or config.partition(":")[2].partition("@")[0] or "unknown",
        moved is True,
        text(record, "reason"),
        int(copied or number(record, "bytes_moved") or 0),
        time_s,
        number(record, "energy_j"),
        source or ("simulated" if run.simulated else UNLABELLED),
        run.started_s + placed_s,
        start_s is not None,
        number(record, "own_time_s") or time_s,
        decision if type(decision) is int else None,
        text(record, "baseline", 100),
        number(record, "baseline_time_s"),
        number(record, "baseline_energy_j"),
        text(record, "wanted", 100),
        text(record, "scheduler", 100),
    )


class FieldError(Exception):
    def __init__(self, name: str, found: Any, expected: str) -> None:
        super().__init__(f'"{name}" is {json.dumps(found)[:60]}; expected {expected}.')

    def at(self, path: Path, line: int) -> InputError:
        return InputError(f"{path}, line {line}: {self}")


def run_id(record: Record) -> str:
    return str(record.get("run", record.get("pid")))[:100]


def text(record: Record, name: str, max_chars: int = 400) -> str:
    value = record.get(name)
    if type(value) is str:
        return value if len(value) <= max_chars else value[:max_chars] + "..."
    if value is None:
        return ""
    raise FieldError(name, value, "text")


def number(record: Record, name: str, least: float = 0) -> float | None:
    value = record.get(name)
    if value is None or (type(value) in (float, int) and least <= value < _LARGEST):
        return value
    raise FieldError(name, value, "a finite number or null" if least else "a number of 0 or more, or null")


def part(record: Record, name: str) -> Record:
    value = record.get(name)
    return value if isinstance(value, dict) else {}
