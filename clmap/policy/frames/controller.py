"""The configuration for the next frame: the one that takes the least energy and is still on time.

A *unit* is a cluster and a device, at any clocks.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clmap.core.config import Configuration
from clmap.policy.frames import priors
from clmap.policy.frames.belief import Array
from clmap.policy.frames.latency import Latencies
from clmap.policy.frames.power import Power

_LATE_SHARE = 0.012
"""Each frame earns this much credit, and a late one costs 1."""
_MAX_CREDIT, _MAX_DEBT = 2.0, 3.0
_RISK, _TRIAL_RISK = 0.03, 0.3
_SCOUTING_RISK = 0.75
"""What is expected of a unit that has never run is a guess: the small cluster may even be the faster."""
_LATE_PRICE, _DEBT_PRICE = 1.0, 6.0
"""A late frame counts as this many frames' energy on top of its own, so a margin that is cheap is kept.
Each unit of debt adds to that."""
_TRIAL_GAIN, _TRIAL_PRICE = 0.015, 0.1
_TIME_HOPE, _TIME_HOPE_IN_DEBT, _TIME_HOPE_IN_CREDIT = 1.0, 2.0, 2.5
_ENERGY_HOPE, _ENERGY_HOPE_UNTRIED = 0.8, 1.8
"""Deviations by which a configuration is taken to be better than believed, so that it gets tried."""
_NEGLECT = 1.5
_MAX_TRIALS, _TRIAL_SHARE, _TRIALS_AFTER_JUMP = 40.0, 0.05, 5.0
"""Frames away from the best choice come out of a store, which each frame adds a little to."""
_SWITCH_GAIN, _MOVE_GAIN = 0.005, 0.02
_CAP_FRAMES = 30
"""After so many, a clock that a thermal cap held down may be asked for again."""

_SCOUTING = "timing another cluster or device"
_FASTEST = "the fastest configuration, as none is known to meet the deadline"

Flags = NDArray[np.bool_]


class FrameChoice(NamedTuple):
    config: Configuration
    reason: str


class Controller:
    def __init__(
        self,
        deadline_s: float,
        space: priors.Space,
        latencies: Latencies,
        power: Power,
        start: Configuration,
    ) -> None:
        self.space, self.latencies, self.power = space, latencies, power
        self.runs = np.zeros(len(space.configs))
        """How many frames each configuration has run."""
        self._deadline_s = deadline_s
        self._indices = {config: index for index, config in enumerate(space.configs)}
        self._current = self._indices[start]
        self._capped_until = np.zeros(len(space.configs))
        self._credit = 0.0
        self._best = self._current
        self._trials_left = _MAX_TRIALS

    @property
    def is_hopeless(self) -> bool:
        """Whether all configurations that have been tried, and are not capped, are mostly late."""
        tried = self.latencies.belief.mean[(self.runs > 0) & (self._capped_until <= self.latencies.frames)]
        return bool(tried.size) and tried.min() > math.log(self._deadline_s)

    @property
    def tried_devices(self) -> set[str]:
        return {self.space.configs[index].device for index in self.runs.nonzero()[0]}

    def expected_s(self, config: Configuration) -> tuple[float, float]:
        """A frame's usual time, and the longest that jitter alone would explain."""
        usual_s = math.exp(self.latencies.belief.mean[self._indices[config]])
        return usual_s, usual_s * self.latencies.longest_factor

    def timed(
        self, config: Configuration | None, time_s: float, *, is_late: bool, doubt: float = 0.0
    ) -> None:
        """`time_s` leaves out the switch before the frame. `doubt` is as for `Latencies.add`.

        With no `config`, the frame says nothing of any.
        """
        self._credit = min(max(self._credit + _LATE_SHARE - is_late, -_MAX_DEBT), _MAX_CREDIT)
        if config in self._indices:
            self._current = self._indices[config]
            self.runs[self._current] += 1
            self.latencies.add(self._current, time_s, doubt)
            earned = _TRIALS_AFTER_JUMP if self.latencies.has_just_jumped else _TRIAL_SHARE
            spent = self._current != self._best
            self._trials_left = min(max(self._trials_left + earned - spent, 0.0), _MAX_TRIALS)

    def metered(self, config: Configuration, busy_share: float, watts: float) -> None:
        if config in self._indices:
            self.power.add(self._indices[config], busy_share, watts)

    def capped(self, asked: Configuration, reached: Configuration) -> None:
        """A clock has stayed below the one that was asked for."""
        for index, config in enumerate(self.space.configs):
            host = config.cluster == asked.cluster and _is_above(config.mhz, reached.mhz, asked.mhz)
            own = config.device == asked.device and _is_above(
                config.device_mhz, reached.device_mhz, asked.device_mhz
            )
            if host or own:
                self._capped_until[index] = self.latencies.frames + _CAP_FRAMES

    def choose(
        self, devices: Collection[str], switch_s: Callable[[Configuration], float], *, may_change: bool = True
    ) -> FrameChoice:
        """`switch_s` is what a change adds to the frame. Without `may_change`, only lateness makes one."""
        configs, current = self.space.configs, self._current
        able = np.array([config.device in devices for config in configs])
        uncapped = able & (self._capped_until <= self.latencies.frames)
        able = uncapped if uncapped.any() else able
        if not self.latencies.frames:
            # Stay on the current cluster and device, if they can be used.
            alike = self.space.same_unit[current] > 0
            start = _least(self.latencies.belief.mean - 99 * alike, able)
            return FrameChoice(configs[start], "the top clocks, until a frame has been timed")
        allowed_s = self._deadline_s - np.array([switch_s(config) for config in configs])
        risk, times_s = self.latencies.risk(allowed_s), np.exp(self.latencies.belief.mean)
        is_safe = able & (risk <= max(_RISK, min(1.5 * risk[able].min(), _TRIAL_RISK)))
        if is_safe[current] and not may_change:
            return FrameChoice(configs[current], "its power is still being measured")
        if not is_safe.any():
            return self._fastest(able, times_s)
        if risk[able].min() > _RISK and (faster := self._maybe_faster(able, risk)) is not None:
            return FrameChoice(configs[faster], "it may be faster, as none is sure to meet the deadline")
        energy_j = self.power.costs(times_s, self._deadline_s)
        steadiness = 1 + _MOVE_GAIN * (1 - self.space.same_device[current]) + _SWITCH_GAIN
        steadiness[current] = 1.0
        price = _LATE_PRICE + _DEBT_PRICE * max(-self._credit, 0.0)
        best = _least(energy_j * steadiness * (1 + price * risk), is_safe)
        hope = _TIME_HOPE_IN_CREDIT if self._credit >= 0 else _TIME_HOPE_IN_DEBT
        hoped_risk = self.latencies.risk(allowed_s, hope * self.latencies.belief.apart(best))
        is_hopeful = able & (times_s < allowed_s) & (hoped_risk <= _RISK)
        unsure_j = self.power.doubts(times_s, self._deadline_s, best)
        # A unit that one unlucky reading has ruled out gets another chance as the run goes on.
        neglect = np.sqrt(_NEGLECT * np.log((self.runs.sum() + 1) / (self.space.same_unit @ self.runs + 1)))
        hopes = np.maximum(np.where(self.runs > 0, _ENERGY_HOPE, _ENERGY_HOPE_UNTRIED), neglect)
        hoped_j = energy_j - hopes * unsure_j
        hoped_j *= steadiness * (1 + _TRIAL_PRICE * risk + price * hoped_risk)
        gain = 1 - _TRIAL_GAIN - hoped_j / (energy_j[best] * (1 + price * hoped_risk[best]))
        gain[best], self._best = 0.0, best
        # Just after latencies jump, a trial's result could not be told from the change in the scene.
        gain *= not self.latencies.has_just_jumped and self._trials_left >= 1
        is_possible = able & (risk <= _SCOUTING_RISK) & (self._credit > 1 - _MAX_DEBT)
        if (first := self._untried_unit(able, (is_hopeful | is_possible) & (gain > 0), times_s)) is not None:
            return FrameChoice(configs[first], _SCOUTING)
        # Another frame would teach little of a configuration that has run more often than the best.
        promising = (is_safe | is_hopeful) & (gain > 0) & (self.runs <= self.runs[best])
        if (trial := self._trial(is_safe, promising, gain, risk)) is not None:
            return FrameChoice(configs[trial], "it may take less energy, and is expected to be on time")
        return FrameChoice(configs[best], "the least energy that meets the deadline")

    def _trial(self, is_safe: Flags, promising: Flags, gain: Array, risk: Array) -> int | None:
        """Late frames are scarce, so it is the one that promises the most for its risk."""
        slowest = -self.latencies.belief.mean
        for index in sorted(promising.nonzero()[0], key=lambda i: -gain[i] / (risk[i] + _RISK)):
            if is_safe[index]:
                return int(index)
            # First try its unit's slowest safe clocks: they say much about it, and risk no late frame.
            kin = is_safe & (self.space.same_unit[index] > 0)
            if kin.any() and not self.runs[stone := _least(slowest, kin)]:
                return stone
            is_affordable = self._credit > 1 - _MAX_DEBT or gain[index] > risk[index]
            if self._credit >= 0 or (risk[index] <= _TRIAL_RISK and is_affordable):
                return int(index)
        return None

    def _maybe_faster(self, able: Flags, risk: Array) -> int | None:
        """One that a few unlucky frames have made to look no safer than the safest."""
        belief, safest = self.latencies.belief, _least(risk, able)
        hoped = belief.mean - _TIME_HOPE_IN_CREDIT * belief.apart(safest)
        among = (
            able & (self.runs > 0) & (self.runs < self.runs[safest]) & (hoped < belief.mean[safest] - 0.02)
        )
        return _least(hoped, among) if among.any() else None

    def _fastest(self, able: Flags, times_s: Array) -> FrameChoice:
        hoped_s = times_s * np.exp(-_TIME_HOPE * np.sqrt(self.latencies.belief.variance))
        fastest = (
            _least(times_s, able & self._tried_units) if (able & self._tried_units).any() else self._current
        )
        first = self._untried_unit(able, able & (hoped_s < times_s[fastest]), times_s)
        if first is not None:
            return FrameChoice(self.space.configs[first], _SCOUTING)
        return FrameChoice(self.space.configs[fastest], _FASTEST)

    @property
    def _tried_units(self) -> Flags:
        return self.space.same_unit @ self.runs > 0

    def _untried_unit(self, able: Flags, promising: Flags, times_s: Array) -> int | None:
        """Nothing but a frame can tell how fast a unit is, and its top clocks are the safest to try."""
        untried = able & ~self._tried_units & (self.space.same_unit @ promising > 0)
        return _least(times_s, untried) if untried.any() else None


def _least(values: Array, among: Flags) -> int:
    return int(np.where(among, values, np.inf).argmin())


def _is_above(mhz: int | None, reached: int | None, asked: int | None) -> bool:
    return mhz is not None and reached is not None and asked is not None and reached < min(mhz, asked)
