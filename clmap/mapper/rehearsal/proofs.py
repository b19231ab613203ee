"""What rehearsals have shown of each kernel on each pair of drivers, kept across runs."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from clmap.analysis import cache
from clmap.core.errors import warn_once
from clmap.core.files import state_dir
from clmap.core.state_file import DAMAGE, StateFile

FORMAT = "clmap-proofs"
VERSION = 1
VALID_S = 14 * 24 * 3600.0
"""After this long a kernel is compared again, since its inputs may have changed."""

_MAX_KERNELS = 2000
_MAX_SIZES = 32
_MAX_BYTES = 16 << 20
_MAX_REASON = 400

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Proof:
    difference: str = ""
    """One that no setting allows."""
    looseness: str = ""
    """One that only `approximate` allows: a pixel that is one step off, or a difference that grows."""
    has_same_bits: bool | None = None
    """True only once they were the same on inputs that could have shown a difference in fusing."""
    passes: Mapping[str, tuple[float, bool]] = field(default_factory=dict)
    """By size class: when it was compared, and whether it may be repeated without a difference growing."""
    times: Mapping[str, tuple[float, bool]] = field(default_factory=dict)
    """By a route's sizes: the seconds for a work-item, and whether other work ran beside it."""

    def then(self, later: "Proof") -> "Proof":
        """A difference that was seen once stands: other inputs may merely not show it."""
        bits = {self.has_same_bits, later.has_same_bits} - {None}
        passes = {
            size: (at_s, repeats or self.passes.get(size, (0, False))[1])
            for size, (at_s, repeats) in later.passes.items()
        }
        times = {
            size: min(found, self.times.get(size, found)) if found[1] else found
            for size, found in later.times.items()
        }
        return Proof(
            self.difference or later.difference[:_MAX_REASON],
            self.looseness or later.looseness[:_MAX_REASON],
            all(bits) if bits else None,
            _newest(self.passes, passes, _MAX_SIZES),
            _newest(self.times, times, _MAX_SIZES),
        )

    def covers(self, size: str, *, repeats: bool) -> bool:
        at_s, may_repeat = self.passes.get(size, (-math.inf, False))
        # A board with no battery may have its clock set back.
        return abs(time.time() - at_s) < VALID_S and (may_repeat or not repeats)


class Proofs:
    """A file that is missing, damaged or out of reach costs only the rehearsals that it would have spared."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or state_dir() / "proofs.json"
        self._file = StateFile(self.path, FORMAT, VERSION, _MAX_BYTES)
        self._stored: dict[str, Any] = {}
        self._stamp: object = None
        self._noted: dict[str, Proof] = {}
        self._found: dict[str, Proof] = {}
        """Of both together. Each question asks several times."""

    def find(self, key: str) -> Proof:
        """The helper may add to the file at any time."""
        try:
            status = self.path.stat()
            stamp: object = status.st_ino, status.st_mtime_ns
        except OSError:
            stamp = None
        if stamp != self._stamp:
            self._stored, self._stamp, self._found = self._read() or {}, stamp, {}
        if key not in self._found:
            self._found[key] = _parse(self._stored.get(key)).then(self.noted(key))
        return self._found[key]

    def noted(self, key: str) -> Proof:
        """What this run has found."""
        return self._noted.get(key, Proof())

    def note(self, found: Mapping[str, Proof]) -> None:
        self._found = {}
        self._noted = _newest(
            self._noted, {key: self.noted(key).then(found[key]) for key in found}, _MAX_KERNELS
        )

    def inherit(self, verified: Mapping[str, Any]) -> None:
        """Keeps the differences in the `verified` table of a history of version 2, under `released_key`."""
        reason = "an earlier release of clmap found that its results differ"
        found = {key: Proof(reason) for key, is_same in verified.items() if is_same is False}
        if found := {key: proof for key, proof in found.items() if not self.find(key).difference}:
            self.note(found)
            self.store(found)

    def store(self, found: Mapping[str, Proof]) -> None:
        """Merges these into the file, which other processes may have written since it was read."""
        try:
            with self._file.locked():
                if (stored := self._read()) is None:
                    return
                for key, proof in found.items():
                    stored[key] = asdict(_parse(stored.pop(key, None)).then(proof))
                if len(stored) > _MAX_KERNELS:
                    # A pass is dropped first, since it can be had again.
                    order = sorted(stored.items(), key=lambda entry: _has_objection(_parse(entry[1])))
                    stored = dict(order[-_MAX_KERNELS:])
                self._file.write({"kernels": stored})
        except OSError as error:
            warn_once(f"{self.path}: {error.strerror}. What was compared in this run is not kept.")

    def _read(self) -> dict[str, Any] | None:
        return self._file.read(lambda data: dict(data["kernels"]), {})


def released_key(identity: str, options: bytes, home_id: str, device_id: str) -> str:
    return cache.digest(identity, options, home_id, device_id)[:20]


def _has_objection(proof: Proof) -> bool:
    return bool(proof.difference or proof.looseness)


def _newest(older: Mapping[str, _T], newer: Mapping[str, _T], most: int) -> dict[str, _T]:
    return dict([*((key, value) for key, value in older.items() if key not in newer), *newer.items()][-most:])


def _parse(data: Any) -> Proof:
    try:
        passes, times = (
            {
                size: (float(number), flag is True)
                for size, (number, flag) in data[name].items()
                if 0 < number < math.inf
            }
            for name in ("passes", "times")
        )
        bits = data["has_same_bits"] if type(data["has_same_bits"]) is bool else None
        return Proof(str(data["difference"]), str(data["looseness"]), bits, passes, times)
    except DAMAGE:
        return Proof()
