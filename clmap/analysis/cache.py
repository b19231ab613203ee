"""Analyses on disk. An entry that cannot be read or written is never an error: it is worked out again."""

import hashlib
import json
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from clmap.analysis.summary import (
    Argument,
    Freedom,
    Inexact,
    InexactFlow,
    KernelSummary,
    ProgramSummary,
    Tie,
    TieKind,
)
from clmap.core.files import cache_dir, write_text
from clmap.core.trimming import trim

MAX_BYTES = 128 * 2**20
_SHELVES = 16
"""Entries are spread over folders by their first hex digit, so that a write need only list one."""
_FORMAT = {"format": "clmap-analysis", "version": 1}


def digest(*parts: str | bytes) -> str:
    whole = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="backslashreplace")
        whole.update(b"%d:%b" % (len(data), data))
    return whole.hexdigest()


def read_header(path: str) -> bytes | None:
    """None for anything but a readable regular file: opening a pipe could wait for ever."""
    try:
        return Path(path).read_bytes() if stat.S_ISREG(os.stat(path).st_mode) else None
    except (OSError, ValueError):
        return None


def fingerprint(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def load(key: str) -> Any:
    """What was stored, if it is whole and every file that it depends on is as it was; otherwise None."""
    path = _path(key)
    try:
        head, _, body = path.read_bytes().partition(b"\n")
        if json.loads(head) != {**_FORMAT, "sha256": digest(key, body)}:
            return None
        entry = json.loads(body)
    except (OSError, ValueError, RecursionError):
        return None
    if any(fingerprint(read_header(name)) != known for name, known in entry["files"].items()):
        return None
    with suppress(OSError):
        os.utime(path)
    return entry["value"]


def store(key: str, value: Any, files: Mapping[str, str | None]) -> None:
    """`files` has the fingerprint of each file that was read, and None for each that must stay absent."""
    body = json.dumps({"files": files, "value": value}, separators=(",", ":"))
    with suppress(OSError):
        path = _path(key)
        write_text(path, f"{json.dumps({**_FORMAT, 'sha256': digest(key, body)})}\n{body}")
        trim(path.parent, max_bytes=MAX_BYTES // _SHELVES)


def _path(key: str) -> Path:
    return cache_dir() / "analysis" / key[0] / f"{key[:40]}.jsonl"


def to_json(value: Any) -> Any:
    """A summary as plain data. Work plans already are, and are not copied."""
    if isinstance(value, ProgramSummary | KernelSummary | Argument | Tie | InexactFlow | Inexact):
        data = {field.name: to_json(getattr(value, field.name)) for field in fields(value)}
        if isinstance(value, ProgramSummary):
            data["kernels"] = [to_json(kernel) for kernel in value.kernels.values()]
        return data
    if isinstance(value, frozenset):
        return sorted(value)
    return [to_json(item) for item in value] if isinstance(value, tuple) else value


def program_from_json(data: Mapping[str, Any]) -> ProgramSummary:
    kernels = {kernel["name"]: _kernel_from_json(kernel) for kernel in data["kernels"]}
    converted: dict[str, Any] = {"kernels": kernels, "device_macros": frozenset(data["device_macros"])}
    return ProgramSummary(**{**data, **converted})


def _kernel_from_json(data: Mapping[str, Any]) -> KernelSummary:
    converted: dict[str, Any] = {
        "arguments": tuple(
            Argument(**{**argument, "flow": _flow_from_json(argument["flow"])})
            for argument in data["arguments"]
        ),
        "discontinuities": _inexact_from_json(data["discontinuities"]),
        "ties": tuple(Tie(TieKind(tie["kind"]), tie["reason"], tie["advice"]) for tie in data["ties"]),
        "steering": tuple(data["steering"]),
        "extensions": frozenset(data["extensions"]),
        "required_local_size": tuple(data["required_local_size"] or ()) or None,
    }
    return KernelSummary(**{**data, **converted})


def _flow_from_json(data: Mapping[str, Any]) -> InexactFlow:
    converted: dict[str, Any] = {
        "inexact": _inexact_from_json(data["inexact"]),
        "sources": tuple(data["sources"]),
    }
    return InexactFlow(**{**data, **converted})


def _inexact_from_json(items: list[Mapping[str, Any]]) -> tuple[Inexact, ...]:
    return tuple(
        Inexact(Freedom(item["freedom"]), item["operation"], item["discontinuity"]) for item in items
    )
