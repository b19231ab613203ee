"""Other people's tables of features and costs, which `clmap evaluate` takes beside clmap's own.

Rows are named by a program, and optionally a kernel and a size. Costs come one to a row, beside a `device`
or `config` column, or one to a column with a name like `time_s:gpu` or `runtime_gpu`. Features may be in a
file of their own.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from clmap.core import tabular
from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import InputError, warn_once
from clmap.core.numerals import is_number
from clmap.core.tabular import Sheet, read_sheet
from clmap.core.topology import Cluster, Device, Topology
from clmap.training.dataset import Dataset
from clmap.training.table import FORMAT, SPELLINGS, Row, Sample, input_value, merge, parse_table, positive
from clmap.workloads import registry

_Key = tuple[str, str, str]

_PROGRAM = ("program", "application", "app", "benchmark", "workload")
_SIZE = ("size", "dataset", "input")
_TARGET = ("config", "configuration", "device")
_TIME = re.compile(r"(?:^|_)(?:time|runtime|wall|duration|seconds)(?:_|$)")
_ENERGY = re.compile(r"(?:^|_)(?:energy|joules)(?:_|$)")
_SPREAD = re.compile(r"(?:^|_)(?:std|stddev|stdev|sd|var|err|error|ci|min|max)(?:_|$)")
_UNITS = {"ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9, "mj": 1e-3, "uj": 1e-6, "μj": 1e-6}
_CPU = re.compile(r"cpu|pocl|xeon|ryzen|epyc|cortex|^i[3579]-")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-")


def read_any(paths: Sequence[Path]) -> tuple[Dataset, Source | None]:
    """The source is None for a foreign table, which does not say how its costs were obtained."""
    sheets = [_sheet(path) for path in paths]
    if any(sheet.metadata.get("format", "").lower() == FORMAT for sheet in sheets):
        table = merge([(sheet.path, parse_table(sheet)) for sheet in sheets])
        try:
            return Dataset.of(table.topology, table.rows), table.source
        except InputError as error:
            raise InputError(f"{' and '.join(map(str, paths))}: {error}") from None
    rows = _rows(sheets)
    return Dataset.of(_topology({config for row in rows for config in row.samples}), rows), None


def _sheet(path: Path) -> Sheet:
    faults = []
    for name in _PROGRAM:
        try:
            return read_sheet(path, required=[name])
        except InputError as error:
            if "the header has no column" not in str(error):
                raise
            faults.append(error)
    raise faults[0]


def _first(sheet: Sheet, names: Sequence[str]) -> str | None:
    return next((name for name in names if sheet.has(name)), None)


def _key(sheet: Sheet, row: tabular.Line) -> _Key:
    column = _first(sheet, _PROGRAM) or "program"
    if not (program := sheet.text(row, column).lower()):
        raise sheet.error(row, column, "the program has no name.")
    columns = (_first(sheet, names) for names in (["kernel"], _SIZE))
    kernel, size = (sheet.text(row, column).lower() if column else "" for column in columns)
    return program, size, kernel


def _rows(sheets: Sequence[Sheet]) -> list[Row]:
    files = " and ".join(str(sheet.path) for sheet in sheets)
    inputs: dict[_Key, dict[str, float]] = defaultdict(dict)
    families = {name: registry.get(name).family for name in registry.names()}
    repeats: dict[_Key, dict[Configuration, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for sheet in sheets:
        for key, values in _features(sheet).items():
            inputs[key].update(values)
        for key, config, sample in _costs(sheet):
            repeats[key][config].append(sample)
        if sheet.has("family"):
            families.update({_key(sheet, row)[0]: sheet.text(row, "family").lower() for row in sheet.rows})
    if not repeats:
        raise InputError(
            f"{files}: no costs. Expected a `device` column beside a time such as `time_s`, "
            "or columns named `time_s:DEVICE`."
        )
    for key in repeats:
        if not inputs[key]:
            name = " ".join(filter(None, key))
            raise InputError(f"{files}: {name!r} has costs but no features. Is a file of features missing?")
    return [
        Row(key[0], families.get(key[0]) or key[0], key[1], key[2], 1.0, inputs[key], _means(samples))
        for key, samples in sorted(repeats.items())
    ]


def _means(repeats: Mapping[Configuration, Sequence[Sample]]) -> dict[Configuration, Sample]:
    means = {}
    for config, samples in repeats.items():
        energies = [sample.energy_j for sample in samples if sample.energy_j is not None]
        means[config] = Sample(fmean(s.time_s for s in samples), fmean(energies) if energies else None)
    return means


def _features(sheet: Sheet) -> dict[_Key, dict[str, float]]:
    """The numeric columns that are neither names nor costs, and that do not change with the device."""
    names = (*_PROGRAM, *_TARGET, *_SIZE, "kernel", "family", "launches", "runs", "n_rows", "n_runs")
    keys = [_key(sheet, row) for row in sheet.rows]
    found: dict[_Key, dict[str, float]] = defaultdict(dict)
    for column in sheet.columns:
        if column in names or ":" in column or _TIME.search(column) or _ENERGY.search(column):
            continue
        if 2 * sum(is_number(sheet.text(row, column)) for row in sheet.rows) <= len(sheet.rows):
            continue
        values = {(key, input_value(sheet, row, column)) for key, row in zip(keys, sheet.rows, strict=True)}
        if len(values) == len(set(keys)):
            for key, value in values:
                found[key][SPELLINGS.get(column, column)] = value
        elif not _first(sheet, _TARGET):
            raise InputError(
                f"{sheet.path}, column {column!r}: two rows of the same program, kernel and size disagree."
            )
    return found


def _costs(sheet: Sheet) -> Iterator[tuple[_Key, Configuration, Sample]]:
    target = _first(sheet, _TARGET)
    groups: dict[str, list[str]] = defaultdict(list)
    for column in sheet.columns:
        groups["" if target else _device_in(column)].append(column)
    for name, columns in groups.items():
        time, energy = _cost_column(sheet, columns, _TIME), _cost_column(sheet, columns, _ENERGY)
        if time is None or not (name or target):
            continue
        for column in filter(None, (time, energy)):
            _warn_of_gaps(sheet, column)
        for row in sheet.rows:
            if (time_s := _cost(sheet, row, time)) is not None:
                try:
                    config = _configuration(name or sheet.text(row, target or ""))
                except InputError as error:
                    raise sheet.error(row, time if name else target, str(error)) from None
                yield _key(sheet, row), config, Sample(time_s, _cost(sheet, row, energy) if energy else None)


def _warn_of_gaps(sheet: Sheet, column: str) -> None:
    if lines := [row.line for row in sheet.rows if _is_missing(sheet, row, column)]:
        warn_once(
            f"{sheet.path}, line {lines[0]}, column {column!r}: there is no cost, so it is left out "
            f"({len(lines)} of {len(sheet.rows)} rows)."
        )


def _is_missing(sheet: Sheet, row: tabular.Line, column: str) -> bool:
    return sheet.text(row, column).lower() in _MISSING


def _device_in(column: str) -> str:
    """`gpu` from `time_s:gpu`, `runtime_gpu` or `gpu_time_ms`."""
    if ":" in column:
        return column.partition(":")[2]
    words = [
        word for word in column.split("_") if word.strip("()[]") not in (*_UNITS, "s", "j", "mean", "median")
    ]
    return "_".join(word for word in words if not (_TIME.search(word) or _ENERGY.search(word)))


def _cost_column(sheet: Sheet, columns: Sequence[str], kind: re.Pattern[str]) -> str | None:
    figures = {column: re.sub(r"[()\[\]]", "", column.partition(":")[0]) for column in columns}
    found = [column for column, name in figures.items() if kind.search(name) and not _SPREAD.search(name)]
    found = [column for column in found if figures[column] in ("time_s", "energy_j")] or found
    if len(found) > 1:
        raise InputError(
            f"{sheet.path}, line {sheet.header_line}: any of {', '.join(found)} could be the cost. "
            "Name the right one time_s or energy_j."
        )
    return found[0] if found else None


def _cost(sheet: Sheet, row: tabular.Line, column: str) -> float | None:
    if _is_missing(sheet, row, column):
        return None
    words = (word.strip("()[]") for word in column.partition(":")[0].split("_"))
    return positive(sheet, row, column) * next((_UNITS[word] for word in words if word in _UNITS), 1.0)


def _configuration(text: str) -> Configuration:
    if not text:
        raise InputError("the device has no name.")
    return Configuration.parse(text) if ":" in text else Configuration("all", None, text.lower())


def _topology(configs: set[Configuration]) -> Topology:
    steps: dict[str, set[int]] = defaultdict(set)
    for config in configs:
        steps[config.cluster].update([] if config.mhz is None else [config.mhz])
    names = sorted(steps, key=lambda name: (name != "little", name == "big", name))
    clusters = tuple(Cluster(name, (), tuple(sorted(steps[name]))) for name in names)
    ids = sorted({config.device for config in configs})
    devices = tuple(Device(id_, "cpu" if _CPU.search(id_) else "gpu", id_) for id_ in ids)
    return Topology("the table's devices", clusters, devices)
