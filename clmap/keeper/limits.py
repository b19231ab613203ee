"""Moves the floor and the ceiling of one clock, without losing their owner's.

A limit reads as the tightest of all requests: its owner's, any thermal cap, and any driver's. A floor also
reads no higher than the ceiling. Writing one replaces the owner's request, so it is written only once that
has been seen.
"""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from clmap.core.errors import ClmapError
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.limits import LimitFiles
from clmap.hardware.linux.thermal import Cooling, read_cooling
from clmap.keeper.custody import Loan

_QUIET_S = 0.25
"""Longer than a thermal governor's step (0.1 s), and than the kernel takes to show a new limit."""
_LOOK_EVERY_S = 0.01
_TIMEOUT_S = 1.0
_FLOOR_FALLS_S = 0.1
# The files cannot be read at one instant, so they are read until they agree this often.
_AGREEING_LOOKS = 3
_ROUNDING = 0.02
"""A driver with hidden steps shows a limit as the nearest of them."""


class HiddenError(ClmapError):
    """A setting cannot be read for now, so it could not be put back."""


@dataclass(frozen=True, slots=True)
class _Look:
    floor: int
    ceiling: int
    cooling: Cooling
    text: str | None
    """Of the file that is to be recorded."""


class Limits:
    """Writes raise `OSError` or `ClmapError`: a `HiddenError` if they may work later."""

    def __init__(self, files: LimitFiles, loan: Loan) -> None:
        self.files, self._loan = files, loan
        self.faster_at_lowest: Callable[[], AbstractContextManager[None]] | None = None
        """Holds the faster clusters down, where there are any. Their clocks may be raising this floor."""
        self._is_owners: dict[tuple[Path, str | None], bool] = {}
        """Of each narrowed limit that has been met, whether its owner had set it, or a driver."""

    def hold(self, value: int) -> None:
        """Set both limits to `value`."""
        files = self.files
        self._record_ceiling()
        self._record_floor()
        # Older kernels refuse a floor above the ceiling, so the one that moves away goes first.
        rising = value > self._asked(files.floor, files.lowest)
        for path in (files.ceiling, files.floor) if rising else (files.floor, files.ceiling):
            self._loan.write(path, value)

    def cap(self, value: int) -> None:
        """Lower the ceiling alone, and never to above its owner's."""
        files = self.files
        self._record_ceiling()
        self._loan.write(files.ceiling, min(value, sysfs.to_int(self._loan.original(files.ceiling)) or value))

    def adopt_changes(self) -> None:
        """A limit that its owner has set since it was recorded is the one to put back."""
        for path, record in ((self.files.ceiling, self._see_ceiling), (self.files.floor, self._see_floor)):
            if self._loan.has_original(path) and self._has_changed(path):
                with suppress(HiddenError, OSError):
                    record()

    def make_room(self, value: int) -> None:
        """Move a limit that is in the way of `value`. Thermal caps still hold."""
        files = self.files
        if value > self._asked(files.ceiling, files.highest):
            self._record_ceiling()
            self._loan.write(files.ceiling, files.highest)
        if value < self._asked(files.floor, files.lowest):
            self._record_ceiling()
            self._record_floor()
            if value < (sysfs.to_int(self._loan.original(files.floor)) or 0):
                self._loan.write(files.floor, files.lowest)

    def record_within(self, path: Path) -> None:
        """Record a clock that the kernel shows clamped to the limits, unless one of them may be hiding it."""
        if not self._loan.has_original(path):
            look = self._steady_look(path)
            value = sysfs.to_int(look.text) or 0
            if value == look.ceiling < self.files.highest or value == look.floor > self.files.lowest:
                raise HiddenError(f"a limit or a thermal cap hides {path}.")
            self._loan.record(path, look.text)

    def _asked(self, path: Path, otherwise: int) -> int:
        return sysfs.to_int(self._loan.written(path)) or sysfs.read_int(path) or otherwise

    def _has_changed(self, path: Path) -> bool:
        """Whether it reads as neither clmap nor a known driver has set it."""
        floor, ceiling = self.files.read()
        text = sysfs.read_raw(path)
        if not text or self._is_owners.get((path, text)) is False or self._loan.may_lag_at(path, text):
            return False
        ours = sysfs.to_int(self._loan.written(path) or self._loan.original(path))
        if path == self.files.ceiling:
            return not math.isclose(ceiling, ours or self.files.highest, rel_tol=_ROUNDING)
        return not math.isclose(floor, min(ours or self.files.lowest, ceiling), rel_tol=_ROUNDING)

    def _record_ceiling(self) -> None:
        if not self._loan.has_original(self.files.ceiling):
            self._see_ceiling()

    def _record_floor(self) -> None:
        if not self._loan.has_original(self.files.floor):
            self._see_floor()

    def _see_ceiling(self) -> None:
        path, highest = self.files.ceiling, self.files.highest
        look = self._steady_look(path)
        if look.ceiling < highest and (look.cooling.is_active or (path, look.text) not in self._is_owners):
            look = self._steady_look(path, _QUIET_S)
        self._record(path, look, highest, is_narrowed=look.ceiling < highest)

    def _see_floor(self) -> None:
        """With the ceiling recorded, and so out of the way unless a cap holds it."""
        files = self.files
        if files.read()[1] < files.highest:
            self._loan.write(files.ceiling, files.highest)
        look = self._steady_look(files.floor)
        if look.floor <= files.lowest or not self.faster_at_lowest:
            self._record_floor_from(look)
            return
        # An RK3588's big clusters keep the little one at 4/5 of their own clocks, or more.
        with self.faster_at_lowest():
            sysfs.wait_until(self._shows_known_floor, _FLOOR_FALLS_S)
            self._record_floor_from(self._steady_look(files.floor))

    def _shows_known_floor(self) -> bool:
        path = self.files.floor
        is_lowest = self.files.read()[0] <= self.files.lowest
        return is_lowest or self._is_owners.get((path, sysfs.read_raw(path)), False)

    def _record_floor_from(self, look: _Look) -> None:
        files = self.files
        if look.floor >= look.ceiling < files.highest:
            raise HiddenError(f"a thermal cap hides {files.floor}.")
        self._record(files.floor, look, files.lowest, is_narrowed=look.floor > files.lowest)

    def _record(self, path: Path, look: _Look, widest: int, *, is_narrowed: bool) -> None:
        """A narrowed limit is widened, to check that it was its owner's: a driver's request would stay."""
        earlier = self._loan.original(path)
        if earlier and not self._has_changed(path):
            return
        self._loan.record(path, look.text)
        if not is_narrowed:
            return
        self._loan.write(path, widest)
        timeout_s = _TIMEOUT_S if self._is_owners.get((path, look.text), True) else 0.0

        def has_moved() -> bool:
            if sysfs.read_raw(path) not in (look.text, None):
                return True
            self._loan.let_others_on()
            return False

        moved = sysfs.wait_until(has_moved, timeout_s) or has_moved()
        # If a cap has come since, at the very same clock, the limit cannot move.
        self._is_owners[path, look.text] = moved or self._look(path).cooling != look.cooling
        if not self._is_owners[path, look.text]:
            # Put back as a setting, the reading would outlast its cause.
            self._loan.record(path, earlier or f"{widest}\n")
            if not earlier:
                self._loan.warn(
                    f"{path}: a driver holds this at {sysfs.to_int(look.text)}, and no cooling device shows "
                    f"it. It will be put back as {widest}. If that hid a limit of your own, set it again."
                )

    def _steady_look(self, path: Path, quiet_s: float = 0.0) -> _Look:
        """One that has held for `quiet_s`. With a `quiet_s`, no cooling device may act meanwhile."""
        started_s = since_s = time.monotonic()
        first = look = self._look(path)
        agreeing = 1
        while time.monotonic() < started_s + _TIMEOUT_S + quiet_s or agreeing > 1:
            capped = look.cooling.is_active or look.cooling != first.cooling
            if quiet_s and capped and look.ceiling < self.files.highest:
                break
            calm = time.monotonic() >= since_s + quiet_s or look.ceiling >= self.files.highest
            if agreeing >= _AGREEING_LOOKS and calm:
                return look
            if not calm:
                self._loan.let_others_on()
                time.sleep(_LOOK_EVERY_S)
            last, look = look, self._look(path)
            agreeing, since_s = (agreeing + 1, since_s) if look == last else (1, time.monotonic())
        raise HiddenError(f"a thermal cap hides {path}.")

    def _look(self, path: Path) -> _Look:
        return _Look(
            *self.files.read(), read_cooling(self._loan.root, self.files.cooling), sysfs.read_raw(path)
        )
