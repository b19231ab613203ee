"""Arbiters as JSON files."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any, cast

from clmap.agon.arbiter import NETWORK, AnySizeArbiter, Arbiter, SystemArbiter
from clmap.agon.goals import GOALS
from clmap.agon.network import network_from_json, network_to_json
from clmap.agon.schedulers import NAMES
from clmap.agon.summary import SUMMARY
from clmap.core.errors import InputError
from clmap.core.files import check_format, shipped, write_text
from clmap.core.text import read_text

_FORMAT, _VERSION = "clmap-agon", 1
_MAX_BYTES = 32 * 2**20


@cache
def shipped_arbiter() -> AnySizeArbiter:
    return cast(AnySizeArbiter, load_arbiter(shipped("models") / "agon.json"))


def save_arbiter(path: Path, arbiter: Arbiter) -> None:
    head = {"format": _FORMAT, "version": _VERSION, "trained_on": arbiter.trained_on, "schedulers": NAMES}
    body = _any_size_to_json(arbiter) if isinstance(arbiter, AnySizeArbiter) else _system_to_json(arbiter)
    write_text(path, json.dumps(head | body, separators=(",", ":"), allow_nan=False) + "\n")


def load_arbiter(path: Path) -> Arbiter:
    text = read_text(path, max_bytes=_MAX_BYTES)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a {_FORMAT} file, because it is not JSON: {error}.") from None
    check_format(path, data, _FORMAT, _VERSION)
    try:
        _expect(tuple(data["schedulers"]), [NAMES])
        kind = _expect(data["kind"], ["any-size", "system"])
        return _any_size_from_json(data) if kind == "any-size" else _system_from_json(data)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: this arbiter is damaged: {cause}. Run `clmap agon train` again.") from None


def _expect(found: Any, choices: list[Any]) -> Any:
    if found not in choices:
        raise ValueError(f"found {found!r:.80}; expected {' or '.join(map(repr, choices))}")
    return found


def _positive(number: Any) -> Any:
    if not 0 < number < math.inf:
        raise ValueError(f"found {number!r:.80}; expected a positive number")
    return number


def _any_size_to_json(arbiter: AnySizeArbiter) -> dict[str, Any]:
    return {
        "kind": "any-size",
        "summary": SUMMARY,
        "by_size": arbiter.by_size,
        "classifiers": {goal: network_to_json(network) for goal, network in arbiter.classifiers.items()},
    }


def _any_size_from_json(data: Any) -> AnySizeArbiter:
    _expect(tuple(data["summary"]), [SUMMARY])
    classifiers, by_size = {}, {}
    for goal in GOALS:
        classifiers[goal] = network_from_json(data["classifiers"][goal], len(SUMMARY), len(NAMES))
        entries = data["by_size"][goal].items()
        by_size[goal] = {_positive(int(size)): _expect(name, [*NAMES, NETWORK]) for size, name in entries}
        if not entries:
            raise ValueError(f"it has no sizes for {goal}")
    return AnySizeArbiter(str(data["trained_on"]), classifiers, by_size)


def _system_to_json(arbiter: SystemArbiter) -> dict[str, Any]:
    return {
        "kind": "system",
        "goal": arbiter.goal,
        "cores": arbiter.cores,
        "typical": arbiter.typical,
        "linked": arbiter.linked,
        "default": arbiter.default,
        "denoiser": network_to_json(arbiter.denoiser),
        "classifier": network_to_json(arbiter.classifier),
    }


def _system_from_json(data: Any) -> SystemArbiter:
    inputs = _expect(len(data["cores"]), [4, 8, 16]) ** 2
    return SystemArbiter(
        trained_on=str(data["trained_on"]),
        goal=_expect(data["goal"], list(GOALS)),
        cores=tuple(map(str, data["cores"])),
        typical=_positive(float(data["typical"])),
        denoiser=network_from_json(data["denoiser"], inputs, inputs),
        classifier=network_from_json(data["classifier"], inputs, len(NAMES)),
        linked=bool(data["linked"]),
        default=_expect(data["default"], [*NAMES, NETWORK]),
    )
