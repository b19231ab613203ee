"""All the machine's clocks: what each is asked to do, what it has reached, and what stands in the way."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from clmap.core.errors import ClmapError
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.clusters import find_clusters
from clmap.hardware.linux.devfreq import find_nodes
from clmap.hardware.linux.thermal import Cooling, read_cooling
from clmap.hardware.protocol import Ceiling
from clmap.keeper.controls import Control, NodeClock, PolicyClock
from clmap.keeper.custody import Custody, Loan
from clmap.keeper.limits import HiddenError
from clmap.keeper.locks import BusyError
from clmap.keeper.restore_record import CLOCKS, DEVICE_CLOCKS

_SETTLE_S = 0.25
_SHORTEST_SETTLE_S = 0.004
# Long enough for another keeper that is ending to finish.
_FIRST_WAIT_S = 0.25
_RETRY_S = 2.0
_UNLISTED_STEP_MHZ = 100
_CARRY_ON = "Carrying on with affinity and device choice."


class ClockSetting(NamedTuple):
    """A clock is held at `mhz`. With none, it is left to its governor, up to any `ceiling_mhz`."""

    mhz: int | None = None
    ceiling_mhz: int | None = None


_FREE = ClockSetting()


@dataclass(slots=True)
class Clock:
    name: str
    scope: str
    title: str
    steps: tuple[int, ...]
    controls: Sequence[Control]
    computes: bool = True
    """A cap lowers such a clock even when nobody has asked for it. The memory's is not one."""
    takes_any: bool = False
    """Its driver lists no steps, and takes any clock between the first and the last."""
    is_permitted: bool = False
    asked: ClockSetting = _FREE
    is_held: bool = False
    """At one clock, as against under a ceiling or not at all."""
    reached_mhz: int | None = None
    problem: str = ""
    """Why it is not as asked."""
    retry_at_s: float = math.inf
    intruder: str | None = None
    """The governor that its owner has set meanwhile, which stays for as long as anyone asks for the clock."""
    kernels_ceiling: Ceiling | None = None
    cooling: Cooling | None = None
    """As it was when that ceiling was met. While it stays so, the ceiling does, even if less is asked for."""
    settle_s: float = _SETTLE_S
    has_timed_out: bool = False
    is_changing: bool = False
    """Its change is waiting for a file, and other clocks may be changed meanwhile."""

    @property
    def falls_short(self) -> bool:
        """Whether it stays below what it is held at."""
        held_mhz = self.asked.mhz or self.asked.ceiling_mhz or 0
        return self.is_held and (self.reached_mhz or held_mhz) < held_mhz

    def has_step(self, mhz: int) -> bool:
        return self.steps[0] <= mhz <= self.steps[-1] if self.takes_any else mhz in self.steps

    def astray(self, mhz: int) -> list[int | None]:
        """The clocks of those controls that are not at `mhz`."""
        return [reached for control in self.controls if (reached := control.reached_mhz(mhz)) != mhz]


def _find_clocks(custody: Custody) -> Iterator[Clock]:
    """The clusters, from the slowest, and then the devfreq nodes."""
    for found in find_clusters(custody.root):
        name, steps = found.cluster.name, found.cluster.mhz
        if found.policies:
            controls = [PolicyClock(policy, steps[-1], Loan(custody, CLOCKS)) for policy in found.policies]
            if takes_any := all(policy.continuous for policy in found.policies):
                steps = (*range(steps[0], steps[-1], _UNLISTED_STEP_MHZ), steps[-1])
            yield Clock(name, CLOCKS, f"the {name} cluster's clock", steps, controls, takes_any=takes_any)
    for node in find_nodes(custody.root):
        if node.hz:
            control, computes = NodeClock(node, Loan(custody, DEVICE_CLOCKS)), node.role in ("gpu", "npu")
            yield Clock(node.name, DEVICE_CLOCKS, f"the clock of {node.name}", node.mhz, [control], computes)


class Clocks:
    def __init__(self, custody: Custody) -> None:
        self.by_name = {clock.name: clock for clock in _find_clocks(custody)}
        self._custody = custody
        self._long_waits = 0
        self._settings: Mapping[str, ClockSetting] = {}
        clusters = [clock for clock in self.by_name.values() if clock.scope == CLOCKS]
        for rank, clock in enumerate(clusters[:-1]):
            for control in clock.controls:
                control.limits.faster_at_lowest = partial(_at_lowest, clusters[rank + 1 :])

    @property
    def one_off_costs(self) -> int:
        """A count of the delays so far that the next switch will not have."""
        return self._long_waits + len(self._custody.ever_recorded)

    @property
    def has_retries(self) -> bool:
        return any(clock.retry_at_s < math.inf for clock in self.by_name.values())

    @property
    def is_changing(self) -> bool:
        return any(clock.is_changing for clock in self.by_name.values())

    def apply(self, settings: Mapping[str, ClockSetting]) -> None:
        """Any other clock is handed back. Writes only what has changed, or is due to be tried again.

        It may be called again while a change waits. That clock then follows as soon as the wait is over, and
        so do the faster clusters, whose clocks show in its floor.
        """
        self._settings, now_s, waiting = settings, time.monotonic(), None
        free = []
        for clock in self.by_name.values():
            waiting = clock if clock.is_changing else waiting
            if not (waiting is clock or (waiting and waiting.scope == clock.scope == CLOCKS)):
                free.append(clock)
        # A faster cluster goes first, since its clock may be keeping a slower one up.
        for clock in reversed(free):
            setting = self._settings.get(clock.name, _FREE)
            if setting != clock.asked or now_s >= clock.retry_at_s:
                self._change(clock, setting)
        if waiting:
            return
        for scope in (CLOCKS, DEVICE_CLOCKS):
            is_wanted = any(x.asked != _FREE for x in self.by_name.values() if x.scope == scope)
            if not is_wanted and (refusal := self._custody.give_back(scope)):
                self._custody.warnings.append(str(refusal))

    def check(self) -> None:
        """A thermal cap or another governor may come at any time, and an offline cluster may come back."""
        for clock in self.by_name.values():
            if clock.is_held and any(control.intruder() for control in clock.controls):
                self._change(clock, clock.asked)
            elif clock.asked != _FREE:
                self._read_back(clock)
            for control in clock.controls:
                if not control.loan.is_in_use:
                    control.loan.hand_back()

    def _change(self, clock: Clock, setting: ClockSetting) -> None:
        clock.is_changing = True
        try:
            self._carry_out(clock, setting)
        finally:
            clock.is_changing = False

    def _carry_out(self, clock: Clock, setting: ClockSetting) -> None:
        for control in clock.controls:
            control.limits.adopt_changes()
            clock.intruder = clock.intruder or control.intruder()
        clock.intruder = clock.intruder if setting.mhz else None
        mhz = None if clock.intruder else setting.mhz
        if not (mhz and clock.is_held) and (clock.is_held or mhz or not setting.ceiling_mhz):
            _hand_back(clock)
        was_waiting = clock.retry_at_s < math.inf
        clock.asked, clock.problem, clock.retry_at_s = setting, "", math.inf
        try:
            if mhz or setting.ceiling_mhz:
                self._take(clock, 0.0 if was_waiting else _FIRST_WAIT_S)
                self._write(clock, mhz, setting.ceiling_mhz or 0)
        except (OSError, ClmapError) as error:
            _hand_back(clock)
            clock.problem = _problem(clock, error)
            # A refused value says nothing of the next one, and is not tried again.
            if isinstance(error, ClmapError):
                clock.retry_at_s = time.monotonic() + _RETRY_S
                self._long_waits += 1
        if clock.intruder:
            clock.problem = (
                f"something else, such as a power daemon, has given {clock.title} to the {clock.intruder} "
                "governor. clmap leaves it so, and logs the clock that is in force."
            )
        self._read_back(clock)

    def _take(self, clock: Clock, wait_s: float) -> None:
        """A keeper that may not write must not keep the lock from one that may."""
        clock.is_permitted = clock.is_permitted or all(control.is_permitted() for control in clock.controls)
        if not clock.is_permitted:
            raise PermissionError
        self._custody.take(clock.scope, wait_s)

    def _write(self, clock: Clock, mhz: int | None, ceiling_mhz: int) -> None:
        if mhz is None:
            try:
                for control in clock.controls:
                    control.cap(ceiling_mhz)
                return
            except (HiddenError, OSError):
                if clock.intruder or clock.scope != CLOCKS:
                    raise
                # The userspace governor needs no limit.
                _hand_back(clock)
        held_mhz = mhz or ceiling_mhz
        for control in clock.controls:
            control.set(held_mhz)
        clock.is_held = True
        clock.has_timed_out = not sysfs.wait_until(lambda: not clock.astray(held_mhz), clock.settle_s)
        if clock.has_timed_out and clock.settle_s > _SHORTEST_SETTLE_S:
            # Where the reading never follows, the full wait would be paid at every switch.
            clock.settle_s /= 8
            self._long_waits += 1

    def _read_back(self, clock: Clock) -> None:
        control, (mhz, ceiling_mhz) = clock.controls[0], clock.asked
        if clock.is_held and (held_mhz := mhz or ceiling_mhz):
            astray = clock.astray(held_mhz)
            if clock.has_timed_out and not astray:
                clock.has_timed_out, clock.settle_s = False, _SETTLE_S  # It does follow, if late.
            clock.reached_mhz = astray[0] if astray else held_mhz
        elif control.loan.is_in_use and ceiling_mhz:
            # A busy clock runs at its ceiling.
            clock.reached_mhz = min(control.standing_mhz() or control.ceiling_mhz(), ceiling_mhz)
        elif clock.intruder or (clock.asked != _FREE and not self._custody.holds(clock.scope)):
            clock.reached_mhz = control.standing_mhz()
        else:
            clock.reached_mhz = None
        if clock.falls_short or clock.kernels_ceiling:
            cooling = read_cooling(self._custody.root, control.limits.files.cooling)
            if clock.falls_short:
                clock.kernels_ceiling, clock.cooling = Ceiling(clock.reached_mhz or 0, "kernel"), cooling
            elif not (clock.is_held and cooling.is_active and cooling == clock.cooling):
                clock.kernels_ceiling = None


def _hand_back(clock: Clock) -> None:
    clock.is_held, clock.reached_mhz = False, None
    for control in clock.controls:
        control.loan.hand_back()


@contextmanager
def _at_lowest(clocks: Sequence[Clock]) -> Iterator[None]:
    """Afterwards, each is as it was asked to be."""
    if changing := next((clock for clock in clocks if clock.is_changing), None):
        raise HiddenError(f"{changing.title} may be raising a slower cluster's floor.")
    try:
        for clock in clocks:
            if clock.intruder:
                raise HiddenError(f"{clock.title} may be raising a slower cluster's floor.")
            for control in clock.controls:
                control.set(clock.steps[0])
        yield
    finally:
        for clock in clocks:
            mhz, ceiling_mhz = clock.asked
            for control in clock.controls:
                if clock.is_held:
                    control.set(mhz or ceiling_mhz or 0)
                    continue
                control.loan.hand_back()
                if ceiling_mhz and clock.reached_mhz:
                    control.cap(ceiling_mhz)


def _problem(clock: Clock, error: OSError | ClmapError) -> str:
    if isinstance(error, PermissionError):
        return f"no permission to set {clock.scope.replace('-', ' ')}. {_CARRY_ON} See `clmap doctor`."
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}."
        return f"{clock.title} cannot be set: {cause} {_CARRY_ON} See `clmap doctor`."
    if isinstance(error, HiddenError):
        cause = f"{error} It could not be put back exactly."
        return f"{clock.title} is left alone for now: {cause} See `clmap doctor`."
    return f"clocks are not set{' for now' if isinstance(error, BusyError) else ''}: {error} {_CARRY_ON}"
