"""The right to change the machine's settings, which comes with a lock and a restore record."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from clmap.core.errors import ClmapError
from clmap.hardware.linux import sysfs
from clmap.keeper.locks import ScopeLock, may_write
from clmap.keeper.restore_record import Originals, RefusedError, RestoreRecord, put_back

_TIDY_AFTER_S = 2.0
_LAG_S = 1.0
"""Longer than the kernel takes to show a write."""


@dataclass(slots=True)
class _Held:
    lock: ScopeLock
    record: RestoreRecord
    originals: Originals = field(default_factory=dict)
    """Of the files that are not yet back."""
    saved: Originals = field(default_factory=dict)
    """What the record holds. It keeps a file that is back for a while, in case that is taken again."""
    changed_s: float = 0.0


class Custody:
    """Every write to sysfs is preceded by `take` and `remember`.

    A scope is left alone while the record of another user, who may write it, says that it is not yet back.
    """

    def __init__(self, root: Path, state: Path) -> None:
        self.root = root
        self.warnings: list[str] = []
        """For whoever asked for the writes, who takes them out."""
        self.refusals: dict[str, RefusedError] = {}
        """By scope, why the last `give_back` was not complete."""
        self.ever_recorded: set[str] = set()
        self.meanwhile: Callable[[], None] = lambda: None
        """Called again and again during a long wait for a file."""
        self._state = state
        self._held: dict[str, _Held] = {}

    def holds(self, scope: str) -> bool:
        return scope in self._held

    def has_record(self, scope: str) -> bool:
        return RestoreRecord(self.root, scope, self._state).exists()

    def take(self, scope: str, wait_s: float = 0.0) -> Originals:
        """Lock `scope`, and put back what a killed keeper left, which is returned. Raises `ClmapError`.

        What cannot be put back yet, as on an offline cluster, becomes this custody's to put back.
        """
        self.refusals.pop(scope, None)
        if scope in self._held:
            return {}
        held = _Held(ScopeLock(self.root, scope, wait_s), RestoreRecord(self.root, scope, self._state))
        try:
            left = held.record.load()
            if not left and (other := _left_by_a_writer(held.record)):
                raise ClmapError(
                    f"{other}: a killed run of another user left the {scope} changed. "
                    "That file's owner must run `clmap restore`, with sudo if need be."
                )
        except ClmapError:
            held.lock.close()
            raise
        held.originals, held.saved, self._held[scope] = dict(left), left, held
        held.record.sweep_earlier_boots()
        self.put_back(scope, left)
        self._save(held)
        return {name: text for name, text in left.items() if name not in held.originals}

    def original(self, scope: str, name: str) -> str | None:
        return self._held[scope].originals.get(name) if scope in self._held else None

    def remember(self, scope: str, originals: Originals) -> None:
        """Returns only when `originals` will come back however this process ends. Raises `ClmapError`."""
        held = self._held[scope]
        if not originals.items() <= held.saved.items():
            try:
                held.record.save(held.saved | originals)
            except OSError as error:
                raise ClmapError(f"the old settings cannot be kept safe ({error}).") from None
            held.saved = held.saved | originals
        held.originals |= originals
        held.changed_s = time.monotonic()
        self.ever_recorded.update(originals)

    def put_back(self, scope: str, names: Iterable[str]) -> RefusedError | None:
        """Those that are back belong to their owner again, who may change them."""
        if (held := self._held.get(scope)) is None:
            return None
        due = {name: held.originals.pop(name) for name in list(names) if name in held.originals}
        held.changed_s = time.monotonic()
        try:
            put_back(self.root, due)
        except RefusedError as error:
            held.originals |= error.left
            self._save(held)
            return error
        return None

    def give_back(self, scope: str) -> RefusedError | None:
        """Put `scope`'s settings back, and unlock it. After a refusal, which is returned, it stays held."""
        if (held := self._held.get(scope)) is None:
            return None
        if refusal := self.put_back(scope, held.originals):
            self.refusals[scope] = refusal
            return refusal
        held.record.delete()
        self.refusals.pop(scope, None)
        self._held.pop(scope).lock.close()
        return None

    def tidy(self) -> None:
        for held in self._held.values():
            held.lock.renew()
            if time.monotonic() > held.changed_s + _TIDY_AFTER_S:
                self._save(held)

    def _save(self, held: _Held) -> None:
        if held.saved != held.originals:
            with suppress(OSError):
                held.record.save(held.originals) if held.originals else held.record.delete()
                held.saved = dict(held.originals)


def _left_by_a_writer(record: RestoreRecord) -> Path | None:
    left = record.left_by_other_users()
    return next((path for path, user in left if may_write(record.root, record.scope, user)), None)


def is_abandoned(root: Path, scope: str, state: Path) -> bool:
    """Whether there is a record that no process answers for."""
    record = RestoreRecord(root, scope, state)
    if not record.exists() and not _left_by_a_writer(record):
        return False
    try:
        ScopeLock(root, scope, 0.0).close()
    except ClmapError:
        return False
    return True


class Loan:
    """The files of one clock that are in use, so that it can be handed back while others stay held."""

    def __init__(self, custody: Custody, scope: str) -> None:
        self.root = custody.root
        self._custody, self._scope = custody, scope
        self._names: dict[Path, str] = {}
        self._borrowed: set[str] = set()
        self._written: dict[Path, str] = {}
        self._replaced: dict[Path, tuple[str, float]] = {}
        """What each file had before the last write, and when that was."""

    @property
    def is_in_use(self) -> bool:
        return bool(self._written)

    def warn(self, message: str) -> None:
        self._custody.warnings.append(message)

    def let_others_on(self) -> None:
        self._custody.meanwhile()

    def original(self, path: Path) -> str | None:
        return self._custody.original(self._scope, self._name(path))

    def has_original(self, path: Path) -> bool:
        return self.original(path) is not None

    def record(self, path: Path, text: str | None) -> None:
        """What the file holds now, and is to get back."""
        self._remember({path: text})
        self._written.pop(path, None)

    def record_as_read(self, paths: list[Path]) -> None:
        """For files that no cap can hide, and that a write to one of them may change."""
        self._remember({path: self.original(path) or sysfs.read_raw(path) for path in paths})

    def written(self, path: Path) -> str | None:
        return self._written.get(path)

    def may_lag_at(self, path: Path, text: str) -> bool:
        """Whether a file that reads `text` may just not show the last write yet."""
        before, at_s = self._replaced.get(path, ("", -math.inf))
        return text.strip() == before and time.monotonic() < at_s + _LAG_S

    def write(self, path: Path, value: int | str) -> None:
        """Only on a change, and only to a file that has its original."""
        original = self.original(path)
        assert original, path
        if self._written.get(path) != str(value):
            self._borrowed.add(self._name(path))
            sysfs.write(path, f"{value}\n")
            self._replaced[path] = self._written.get(path, original.strip()), time.monotonic()
            self._written[path] = str(value)

    def hand_back(self) -> None:
        """Leave this clock to its own governor again. The next call tries again what is refused."""
        self._written = {}
        refusal = self._custody.put_back(self._scope, self._borrowed) if self._borrowed else None
        self._borrowed = set(refusal.left if refusal else ())
        if refusal:
            self.warn(str(refusal))

    def _name(self, path: Path) -> str:
        if path not in self._names:
            self._names[path] = str(path.relative_to(self.root))
        return self._names[path]

    def _remember(self, originals: Mapping[Path, str | None]) -> None:
        for path, text in originals.items():
            if not text:
                raise OSError(0, "it cannot be read, so it could not be put back", str(path))
        named = {self._name(path): text for path, text in originals.items() if text}
        self._custody.remember(self._scope, named)
        self._borrowed.update(named)
