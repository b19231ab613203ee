"""Reads a platform file. Whatever it refuses, it names by key."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from clmap.core.errors import InputError
from clmap.core.files import check_format
from clmap.core.toml_file import place_of, read_toml
from clmap.core.topology import Cluster, Device, Topology
from clmap.hardware import constants
from clmap.hardware.constants import ORIGINS, Constant, Spec
from clmap.hardware.description.board import FORMAT, VERSION, Description

MAX_BYTES = 1 << 20
MAX_PARTS = 32
"""Of clusters, and of devices."""
MAX_STEPS = 4096

_TOP_KEYS = ("format", "version", "name", "title", "sources", "host", "memory", "clusters", "devices")
_LISTS = {
    "cpus": Spec(0, 0, 65_535, whole=True),
    "mhz": Spec(0, 10, 20_000, whole=True),
    "volts": Spec(0, 0.2, 3),
}
_UNITS = {
    "_ns_per_byte": "nanoseconds per byte",
    "_gb_s": "GB/s",
    "_ns": "nanoseconds",
    "_s": "seconds",
    "c_per_w": "degrees a watt",
    "_w": "watts",
    "_nj": "nanojoules",
    "_kib": "KiB",
    "_bytes": "bytes",
    "_cycles": "cycles",
    "mhz": "MHz",
    "volts": "volts",
}
_OTHER_UNITS = {"ghz": "mhz", "khz": "mhz", "hz": "mhz", "mv": "volts", "millivolts": "volts"}
_RESERVED_NAMES = ("any", "gpu", "memory")
"""An unpinned thread's cluster, and the rails that are not a cluster's."""
_CLUSTER_NAME = re.compile(r"[a-z][\w.-]*", re.ASCII)
_NODE = re.compile(r"\w[\w.:,@+-]*", re.ASCII)
_DEVICE_KEYS = ("kind", "name", "like", "mhz", "volts", "devfreq")
_DEVICE_ID = re.compile(r"\w[\w.-]*", re.ASCII)


_Notes = dict[str, dict[str, tuple[str, str]]]


class _BadKey(Exception):
    def __init__(self, where: str, key: str, cause: str) -> None:
        super().__init__(f"{where}{'.' if where and key else ''}{key}: {cause}")
        self.where, self.key = where, key


def read_description(path: Path) -> Description:
    data, text = read_toml(path, max_bytes=MAX_BYTES)
    check_format(path, data, FORMAT, VERSION)
    try:
        return _description(path, data)
    except _BadKey as error:
        place = place_of(path, text, [key for key in (error.where, error.key) if key])
        raise InputError(f"{place}: {error}") from None


def _description(path: Path, data: dict[str, Any]) -> Description:
    _refuse_unknown("", data, _TOP_KEYS)
    stated = {}
    for section, specs in (("host", constants.HOST), ("memory", constants.MEMORY)):
        stated[section] = _constants(section, _table("", section, data.get(section, {})), specs, ())
    clusters: list[Cluster] = []
    volts = {}
    notes: _Notes = {}
    for name, table in _parts("clusters", data, _CLUSTER_NAME).items():
        where = f"clusters.{name}"
        stated[where] = _constants(where, table, constants.CLUSTER, _LISTS)
        cpus = _list(where, "cpus", table, notes)
        if not cpus or len(set(cpus)) < len(cpus):
            raise _BadKey(where, "cpus", "expected a list of one or more different CPU numbers.")
        mhz, steps_v = _steps(where, table, notes)
        cluster = Cluster(name, tuple(map(int, cpus)), mhz)
        _check_cluster(cluster, stated[where], clusters)
        clusters.append(cluster)
        if steps_v:
            volts[name] = steps_v
    devices, like, device_volts, devfreq = [], {}, {}, {}
    tables = _parts("devices", data, _DEVICE_ID)
    for name, table in tables.items():
        where, device = f"devices.{name}", _device(name, table)
        stated[where] = _constants(where, table, constants.DEVICE_KINDS[device.kind], _DEVICE_KEYS)
        mhz, steps_v = _steps(where, table, notes)
        devices.append(replace(device, mhz=mhz))
        if steps_v:
            device_volts[name] = steps_v
        if "like" in table:
            like[where] = _pattern_device(device, tables)
        if "devfreq" in table:
            devfreq[name] = _node(where, table["devfreq"])
    sources = _table("", "sources", data.get("sources", {}))
    return Description(
        path,
        Topology(_text("", "name", data.get("name", path.stem)), tuple(clusters), tuple(devices)),
        stated,
        volts,
        like,
        notes,
        _text("", "title", data.get("title", "")),
        {key: _text("sources", key, value) for key, value in sources.items()},
        device_volts,
        devfreq,
    )


def _parts(kind: str, data: Mapping[str, Any], form: re.Pattern[str]) -> dict[str, dict[str, Any]]:
    tables = _table("", kind, data.get(kind, {}))
    if not 1 <= len(tables) <= MAX_PARTS:
        raise _BadKey("", kind, f"found {len(tables)}; expected 1 to {MAX_PARTS} [{kind}.NAME] sections.")
    parts = {}
    for name, table in tables.items():
        parts[name.lower()] = _table(kind, name, table)
        if not form.fullmatch(name.lower()):
            first = "a letter" if form is _CLUSTER_NAME else "a letter or digit"
            raise _BadKey(kind, name, f"a name is {first}, then letters, digits, '-', '_' or '.'.")
    if len(parts) < len(tables):
        raise _BadKey("", kind, "two names differ only in letter case.")
    return parts


def _list(where: str, key: str, table: Mapping[str, Any], notes: _Notes) -> tuple[float, ...]:
    items, origin, note = _marked(where, key, table.get(key, []), ())
    if not isinstance(items, list) or len(items) > MAX_STEPS:
        raise _BadKey(where, key, f"found {_shown(items)}; expected a list of {MAX_STEPS} numbers at most.")
    if origin:
        notes.setdefault(where, {})[key] = (origin, note)
    return tuple(_number(where, key, item, _LISTS[key]) for item in items)


def _steps(where: str, table: Mapping[str, Any], notes: _Notes) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """A cluster's or a device's clocks, and the voltage at each."""
    mhz, volts = _list(where, "mhz", table, notes), _list(where, "volts", table, notes)
    if any(low >= high for low, high in pairwise(mhz)):
        raise _BadKey(where, "mhz", "the clock steps must rise.")
    if volts and len(volts) != len(mhz):
        raise _BadKey(where, "volts", f"{len(volts)} voltages for the {len(mhz)} steps of mhz.")
    if any(low > high for low, high in pairwise(volts)):
        raise _BadKey(where, "volts", "the voltage cannot fall as the clock rises.")
    return tuple(map(int, mhz)), volts


def _node(where: str, value: Any) -> str:
    if not _NODE.fullmatch(name := _text(where, "devfreq", value).strip()):
        expected = 'the name of a folder in /sys/class/devfreq, such as "fb000000.gpu"'
        raise _BadKey(where, "devfreq", f"found {_shown(value)}; expected {expected}.")
    return name


def _check_cluster(cluster: Cluster, stated: Mapping[str, Constant], others: Collection[Cluster]) -> None:
    where = f"clusters.{cluster.name}"
    if cluster.name in _RESERVED_NAMES:
        raise _BadKey("clusters", cluster.name, "this name is reserved. Use little, mid, big or all.")
    if shared := {cpu for other in others for cpu in other.cpus} & set(cluster.cpus):
        raise _BadKey(where, "cpus", f"CPU {min(shared)} is in another cluster too.")
    if cluster.mhz and "resting_mhz" in stated and stated["resting_mhz"].value > cluster.mhz[-1]:
        raise _BadKey(where, "resting_mhz", f"it is above the top step, {cluster.mhz[-1]} MHz.")


def _device(name: str, table: Mapping[str, Any]) -> Device:
    where = f"devices.{name}"
    kind = table.get("kind")
    if not isinstance(kind, str) or kind.lower() not in constants.DEVICE_KINDS:
        found = "missing" if kind is None else f"found {_shown(kind)}"
        raise _BadKey(where, "kind", f"{found}; expected one of {', '.join(constants.DEVICE_KINDS)}.")
    return Device(name, kind.lower(), _text(where, "name", table.get("name", name)))


def _pattern_device(device: Device, tables: Mapping[str, Mapping[str, Any]]) -> str:
    where = f"devices.{device.id}"
    name = _text(where, "like", tables[device.id]["like"]).lower()
    if name not in tables or "like" in tables[name] or _device(name, tables[name]).kind != device.kind:
        raise _BadKey(
            where, "like", f"{name!r} is not another {device.kind} device with constants of its own."
        )
    return f"devices.{name}"


def _constants(
    where: str, table: Mapping[str, Any], specs: Mapping[str, Spec], other_keys: Collection[str]
) -> dict[str, Constant]:
    _refuse_unknown(where, table, (*specs, *other_keys))
    found = {}
    for key, entry in table.items():
        if key in specs:
            value, origin, note = _marked(where, key, entry, ("prior",))
            prior = entry.get("prior") if isinstance(entry, dict) else None
            if prior is not None:
                prior = _number(where, key, prior, specs[key])
            found[key] = Constant(_number(where, key, value, specs[key]), origin, note, prior)
    return found


def _marked(where: str, key: str, entry: Any, other_keys: Collection[str]) -> tuple[Any, str | None, str]:
    """The value, origin and note of `{ value = 1, source = "..." }`, or of a bare value."""
    if not isinstance(entry, dict):
        return entry, None, ""
    allowed = ("value", *ORIGINS, *other_keys)
    if extra := [name for name in entry if name not in allowed]:
        raise _BadKey(where, key, f"unknown key {extra[0]!r} inside it. Choose from: {', '.join(allowed)}.")
    origins = [origin for origin in ORIGINS if origin in entry]
    if "value" not in entry or len(origins) > 1:
        raise _BadKey(where, key, f"expected a value, and at most one of {', '.join(ORIGINS)}.")
    if not origins:
        return entry["value"], None, ""
    return entry["value"], origins[0], _text(where, key, entry[origins[0]])


def _number(where: str, key: str, value: Any, spec: Spec) -> float:
    if type(value) in (int, float) and spec.low <= value <= spec.high and not (spec.whole and value % 1):
        return float(value)
    unit = next((f" {unit}" for suffix, unit in _UNITS.items() if key.endswith(suffix)), "")
    kind = "a whole number" if spec.whole else "a number"
    hint = " Write it without quotes or a unit." if isinstance(value, str) else ""
    raise _BadKey(
        where, key, f"found {_shown(value)}; expected {kind} from {spec.low:g} to {spec.high:g}{unit}.{hint}"
    )


def _text(where: str, key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _BadKey(where, key, f"found {_shown(value)}; expected text in quotes.")
    return value


def _table(where: str, key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        name = f"{where}.{key}".strip(".")
        raise _BadKey(where, key, f"found {_shown(value)}; expected a [{name}] section.")
    return value


def _shown(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    text = "a list" if isinstance(value, list) else "a table" if isinstance(value, dict) else repr(value)
    return text if len(text) <= 40 else f"{text[:40]}..."


def _refuse_unknown(where: str, table: Mapping[str, Any], known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            raise _BadKey(where, key, f"unknown key. {_advice(key.lower(), known)}")


def _advice(key: str, known: Collection[str]) -> str:
    for name in known:
        for suffix, unit in _UNITS.items():
            stem = name.removesuffix(suffix)
            same_stem = stem not in ("", name) and key.rpartition("_")[0] == stem.rstrip("_")
            if key != name and name.endswith(suffix) and (same_stem or _OTHER_UNITS.get(key) == name):
                return f"If that is a unit, it is the wrong one: give {name}, in {unit}."
    if near := difflib.get_close_matches(key, known, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(known)}."
