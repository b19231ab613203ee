"""The file that keeps `auto`'s memory, for one machine with one set of drivers."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from clmap.core.config import Configuration
from clmap.core.errors import warn_once
from clmap.core.state_file import DAMAGE, StateFile
from clmap.core.statistics import lower_median
from clmap.core.trimming import trim
from clmap.policy.estimates.timings import NOISE, ROUGH, Timing, Timings
from clmap.policy.memory import WHOLE_FRAME, KernelRecord, ProgramRecord, Remembered, StoredSample

FORMAT = "clmap-history"
VERSION = 3
_MOST = {"routes": 2000, "programs": 200, "samples": 200}
"""Entries in each table. Those that were used longest ago go first."""
_MOST_SAMPLES = 512
_MAX_BYTES = 16 << 20

_T = TypeVar("_T")
_Tables = dict[str, dict[str, Any]]


class History(Remembered):
    """A file that is missing, damaged or out of reach costs only what it would have taught."""

    def __init__(self, path: Path, inherit_verified: Callable[[Mapping[str, bool]], None]) -> None:
        """`inherit_verified` gets the comparisons of results that a file of version 2 holds."""
        super().__init__()
        self._file, self._inherit_verified = StateFile(path, FORMAT, VERSION, _MAX_BYTES), inherit_verified

    @cached_property
    def _stored(self) -> _Tables:
        return self._read() or {name: {} for name in _MOST}

    def kernel(self, key: str) -> KernelRecord:
        if key not in self.kernels:
            self.kernels[key] = _parsed(_kernel, self._stored["routes"].get(key)) or KernelRecord()
        return self.kernels[key]

    def has_kernel(self, key: str) -> bool:
        return key in self._stored["routes"]

    def program(self, key: str) -> ProgramRecord:
        if key not in self.programs:
            self.programs[key] = _parsed(_program, self._stored["programs"].get(key)) or ProgramRecord()
        return self.programs[key]

    def samples(self, key: str) -> list[StoredSample]:
        if key not in self.measured:
            self.measured[key] = _parsed(_samples, self._stored["samples"].get(key)) or []
        return self.measured[key]

    def save(self) -> None:
        """Merge into the file, which other processes may have written since it was read."""
        kernels = {key: record for key, record in self.kernels.items() if record.timings.by_config}
        if not kernels:
            return
        try:
            with self._file.locked():
                if (stored := self._read()) is None:
                    return
                ours: _Tables = {
                    "routes": {
                        key: _kernel_json(record, stored["routes"].get(key))
                        for key, record in kernels.items()
                    },
                    "programs": {
                        key: _program_json(record) for key, record in self.programs.items() if record.runs
                    },
                    "samples": {
                        key: list(map(_sample_json, own)) for key, own in self.measured.items() if own
                    },
                }
                data = {}
                for name, most in _MOST.items():
                    others = [item for item in stored[name].items() if item[0] not in ours[name]]
                    data[name] = dict([*others, *ours[name].items()][-most:])
                self._file.write(data)
            # Each new version of a driver begins another history. Each has a lock file, which must stay too.
            self._file.path.with_suffix(".lock").touch()
            trim(self._file.path.parent, max_bytes=128 << 20, max_entries=64)
        except OSError as error:
            warn_once(f"{self._file.path}: {error.strerror}. What this run learned is not kept.")

    def _read(self) -> _Tables | None:
        empty: _Tables = {name: {} for name in _MOST}
        return self._file.read(self._tables, empty)

    def _tables(self, data: Any) -> _Tables:
        if data["version"] == VERSION:
            return {name: dict(data[name]) for name in _MOST}
        self._inherit_verified(
            {k: same for k, same in data.get("verified", {}).items() if type(same) is bool}
        )
        routes = {key: _parsed(_migrated, route) for key, route in data["routes"].items()}
        samples = {key: _parsed(_migrated_frames, frames) for key, frames in data.get("frames", {}).items()}
        return {"routes": routes, "programs": {}, "samples": samples}


def _parsed(parse: Callable[[Any], _T], data: Any) -> _T | None:
    """An entry that cannot be read is left out."""
    with suppress(*DAMAGE):
        return parse(data)
    return None


def _number(value: Any, least: float = 0.0) -> float:
    if not least <= (number := float(value)) <= 1e15:
        raise ValueError(value)
    return number


def _migrated(route: Any) -> dict[str, Any]:
    """Versions 1 and 2 kept the latest times in each configuration, with those of first launches apart."""
    timings = {}
    for config, found in route["timings"].items():
        if warm := found["warm"]:
            variance = ROUGH if found["outdated"] else NOISE / len(warm)
            timings[config] = [lower_median(warm), math.sqrt(variance), False, False]
        elif found["cold"]:
            timings[config] = [min(found["cold"]), math.sqrt(ROUGH), True, False]
    return _kernel_json(KernelRecord(), None) | {"timings": timings, "launches": route["launches"]}


def _kernel(data: Any) -> KernelRecord:
    timings = {
        Configuration.parse(config): Timing(
            math.log(_number(time_s, 1e-30)), min(_number(deviation, 1e-6), 10) ** 2, bool(rough), bool(guess)
        )
        for config, (time_s, deviation, rough, guess) in data["timings"].items()
    }
    found = Timings(timings)
    found.noise.variance = min(_number(data["noise"], 1e-3), 3.0) ** 2
    return KernelRecord(found, int(_number(data["launches"])), _number(data["prepare_s"]))


def _kernel_json(record: KernelRecord, stored: Any) -> dict[str, Any]:
    others = _parsed(_kernel, stored) or KernelRecord()
    timings = others.timings.by_config | record.timings.by_config
    figures = {
        str(config): [math.exp(t.log_s), math.sqrt(t.variance), bool(t.is_rough), t.is_guess]
        for config, t in timings.items()
    }
    return {
        "timings": figures,
        "noise": math.sqrt(record.timings.noise.variance),
        "launches": record.launches,
        "prepare_s": record.prepare_s,
    }


def _program(data: Any) -> ProgramRecord:
    return ProgramRecord(
        runs=int(_number(data["runs"])),
        run_s=_number(data["run_s"]),
        balance_s=_number(data["balance_s"], -1e15),
        host_s=_number(data["host_s"]),
        tail_s=_number(data["tail_s"]),
        start_s=_number(data["start_s"]),
        is_settled=bool(data["is_settled"]),
        runs_ahead=bool(data["runs_ahead"]),
        jitter=min(_number(data["jitter"], 1e-3), 1.0),
        plan={key: Configuration.parse(config) for key, config in data["plan"].items()},
        reserved={key: _number(price_s) for key, price_s in data["reserved"].items()},
        reserved_device=str(data["reserved_device"]),
        awaited=[str(key) for key in data["awaited"]],
        saving_s=_number(data["saving_s"]),
        fruitless_runs=min(int(_number(data["fruitless_runs"])), 99),
        is_failing=bool(data["is_failing"]),
        copy_s_per_byte=min(_number(data["copy_s_per_byte"]), 1e-6),
        open_s={device: _number(time_s) for device, time_s in data["open_s"].items()},
    )


def _program_json(record: ProgramRecord) -> dict[str, Any]:
    data = {name: getattr(record, name) for name in ProgramRecord.__slots__}
    # A comparison of NumPy's numbers gives its own kind of truth, which JSON does not take.
    flags = {field.name: bool(data[field.name]) for field in fields(record) if field.type is bool}
    plan = {key: str(config) for key, config in record.plan.items()}
    return data | flags | {"plan": plan}


def _samples(data: Any) -> list[StoredSample]:
    def sample(row: Any) -> StoredSample:
        stored, time_s, weight, drift, other_s, period_s, energy_j = row
        launches = [
            (str(key), Configuration.parse(config), _number(count), _number(items, 1e-9))
            for key, config, count, items in stored
        ]
        if not launches:
            raise ValueError(row)
        reading = [_number(figure, 1e-12) for figure in (period_s, energy_j) if period_s]
        positive = _number(time_s, 1e-12), min(_number(weight, 1e-3), 1e6)
        return StoredSample(launches, *positive, min(_number(drift), 100), _number(other_s), *reading)

    return list(filter(None, (_parsed(sample, row) for row in data[-_MOST_SAMPLES:])))


def _sample_json(sample: StoredSample) -> list[Any]:
    def short(figures: Iterable[float]) -> list[float]:
        return [float(f"{figure:.5g}") for figure in figures]

    return [[[key, str(config), *short(rest)] for key, config, *rest in sample.launches], *short(sample[1:])]


def _migrated_frames(frames: Any) -> list[Any]:
    """Version 2 kept, by configuration: frames, their mean time, and perhaps watts above idle and at idle."""

    def samples(item: Any) -> list[Any]:
        config, (count, time_s, *watts) = item
        launches = [[WHOLE_FRAME, config, 1, 1]]
        readings = [(1, sum(watts)), (1e-9, watts[1])] if len(watts) == 2 and min(watts) > 0 else []
        return [
            [launches, time_s, min(count, 6), 0, 0, 0, 0],
            *([launches, busy, 1, 0, 0, 1, watts] for busy, watts in readings),
        ]

    return [sample for item in frames.items() for sample in _parsed(samples, item) or ()]
