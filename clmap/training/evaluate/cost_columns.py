"""What the name of a column in another's table says: whether it is a cost, on which device, in which unit.

A name is a list of words. Those that are no kind of cost, unit, statistic or filler name the device.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from clmap.core.errors import InputError
from clmap.core.tabular import Sheet

_PREFIXES = {"": 1, "kilo": 1e3, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9, "pico": 1e-12}
_PREFIXES |= {"k": 1e3, "m": 1e-3, "u": 1e-6, "\u03bc": 1e-6, "n": 1e-9, "p": 1e-12}


def _prefixed(**units: float) -> dict[str, float]:
    return {
        prefix + name: factor * size for prefix, factor in _PREFIXES.items() for name, size in units.items()
    }


_UNITS = {
    "time": _prefixed(s=1, sec=1, secs=1, second=1, seconds=1)
    | {"millis": 1e-3, "micros": 1e-6, "nanos": 1e-9, "mins": 60, "minute": 60, "minutes": 60}
    | dict.fromkeys(("hr", "hrs", "hour", "hours"), 3600),
    "energy": _prefixed(j=1, joule=1, joules=1, ws=1, wh=3600),
}
"""In seconds and in joules."""
_KINDS = {
    "time": re.compile(r"time|runtime|wall|duration|\w*seconds"),
    "energy": re.compile(r"energy|\w*joules"),
}
_SPREAD = {"std", "stddev", "stdev", "sd", "var", "err", "error", "ci", "min", "max"}
_FILLERS = {"mean", "median", "avg", "average", "total", "elapsed", "taken", "used", "clock", "in", "on"}
_MODEL_NUMBER = re.compile(r"[a-z-]*\d+")
_MULTIPLE = re.compile(r"[(\[]([\d.]+)_?[^\W\d_]+[)\]]")
"""As in `time (10 ms)`."""


class CostColumn(NamedTuple):
    name: str
    scale: float
    """What makes its cells seconds or joules."""


class _Name(NamedTuple):
    column: str
    kind: str
    device: str
    scales: set[float]
    """Of the units that it names."""
    spread: set[str]
    """Its words, such as `std`, which make it something other than the cost itself."""
    doubtful: str
    """A word that may be a unit that is not understood."""


def is_cost(column: str) -> bool:
    return ":" in column or bool(_kinds(_words(column)))


def cost_columns(sheet: Sheet, *, has_device_column: bool) -> dict[str, tuple[CostColumn, CostColumn | None]]:
    """Each device's time and energy. The device is empty where a column of its own names it."""
    groups: dict[str, dict[str, list[_Name]]] = defaultdict(lambda: defaultdict(list))
    for column in sheet.columns:
        if (name := _parse(column, has_device_column)) and (name.device or has_device_column):
            groups[name.device][name.kind].append(name)
    chosen = {
        device: (_choose(sheet, kinds["time"]), _choose(sheet, kinds["energy"]))
        for device, kinds in groups.items()
    }
    return {device: (time, energy) for device, (time, energy) in chosen.items() if time}


def _words(text: str) -> list[str]:
    return re.findall(r"[^_()\[\]/,]+", re.sub(r"(kilo|milli|micro|nano|pico)[_-]", r"\1", text))


def _kinds(words: Sequence[str]) -> list[str]:
    return [kind for kind, pattern in _KINDS.items() if any(map(pattern.fullmatch, words))]


def _parse(column: str, has_device_column: bool) -> _Name | None:
    words, device = (_words(part) for part in column.partition(":")[::2])
    if len(kinds := _kinds(words)) != 1:
        return None
    units, is_kind = _UNITS[kinds[0]], _KINDS[kinds[0]].fullmatch
    if device[1:] and device[-1] in units:  # As in `time:gpu (ms)`.
        words.append(device.pop())
    others = [word for word in words if not (word in units or word in _FILLERS | _SPREAD or is_kind(word))]
    scales = {units[word] for word in words if word in units}
    # Where no unit is known, any word after the kind of cost may be one, except a device's first word
    # and a model's number.
    after = [word for word in dropwhile(lambda word: not is_kind(word), words) if word in others] + device
    is_named = has_device_column or len(after) < len(others + device)
    doubtful = [] if scales else [x for x in after[not is_named :] if not _MODEL_NUMBER.fullmatch(x)]
    doubtful += _MULTIPLE.findall(column)
    name = "" if has_device_column else "_".join(device or others)
    return _Name(column, kinds[0], name, scales, _SPREAD.intersection(words), "".join(doubtful[-1:]))


def _choose(sheet: Sheet, group: Sequence[_Name]) -> CostColumn | None:
    """The cost among one device's columns of one kind."""
    where = f"{sheet.path}, line {sheet.header_line}"
    # A lone `time_min` is refused below, as it may be in minutes.
    found = [x for x in group if not x.spread] or [x for x in group if x.spread == {"min"} and not x.scales]
    found = [name for name in found if name.column.partition(":")[0] in ("time_s", "energy_j")] or found
    if not found:
        return None
    if len(found) > 1:
        raise InputError(
            f"{where}: any of {', '.join(name.column for name in found)} could be the cost. "
            "Name the right one time_s or energy_j."
        )
    (name,) = found
    if word := name.doubtful or "".join(name.spread):
        cause = f"{word!r} may be a unit, and is no unit of {name.kind} that clmap knows"
    elif len(name.scales) > 1:
        cause = "it names two units"
    else:
        return CostColumn(name.column, min(name.scales, default=1.0))
    example = {"time": "time_s or time_ms", "energy": "energy_j or energy_mj"}[name.kind]
    raise InputError(
        f"{where}, column {name.column!r}: {cause}. "
        f"Name it {example}{', with :DEVICE after that' * bool(name.device)}."
    )
