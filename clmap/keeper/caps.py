"""Governs a cap on temperature or power: readings and their times go in, and ceilings on clocks come out.

The clocks are lowered together, along a ladder whose rungs keep each at about the same share of its top. A
reading over the cap steps down at once. A step up must fit under the cap at the worst moment of the last
seconds, so a program that works in bursts is not given a clock in its pauses. What each rung adds, in degrees
or watts, is learned from the steps that are taken, so a rung that does not fit is left for minutes.

Nothing here reads a clock or a file.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from clmap.hardware.protocol import Caps, Ceiling

PERIOD_S = 0.05
"""How often a governor wants readings."""

_CALM_PERIOD_S = 0.25
_CALM_C, _CALM_SHARE = 20.0, 0.5
"""Fewer readings do while all recent ones are so far under `max_temp`, and this share under `max_power`."""

_MEMORY_S = 8.0
"""How long a peak keeps the clocks from rising, and a step up is on trial."""
_RELEARN_S = 300.0
"""How long what a rung adds is believed. The load may have changed since, or during that very trial."""
_FULL_LOAD_C = 40.0
"""What the top clocks are taken to add to the temperature, until a rung's own share has been seen."""
_OVERRUN_S = 1.5
"""With three times what a step takes to show: how long the lowest rung may fail to bring a value down."""
_POWER_SLACK = 0.01
_POWER_SURGE = 1.1


class _Rung(NamedTuple):
    mhz: Mapping[str, int]
    drive: float
    """Its power as a share of the top rung's: the clock, times the square of a voltage that follows it."""


def _ladder(steps: Mapping[str, Sequence[int]]) -> list[_Rung]:
    """From the lowest rung up."""
    shares = sorted({mhz / own[-1] for own in steps.values() for mhz in own}) or [1.0]
    return [
        _Rung(
            {
                name: max((x for x in own if x / own[-1] <= share), default=own[0])
                for name, own in steps.items()
            },
            share**3,
        )
        for share in shares
    ]


class _Climber:
    """Finds the highest rung at which one quantity stays at or under `limit`.

    `margin` is the least difference that means anything, and `settle_s` what a step takes to show.
    """

    def __init__(self, ladder: Sequence[_Rung], limit: float, margin: float, settle_s: float) -> None:
        self.rung = len(ladder) - 1
        self.changed_s = -math.inf
        self.is_overrun = False
        self._stuck = 0.0, math.inf
        """Since when the value has been over the limit at the lowest rung, without falling; and it then."""
        self._ladder, self._limit, self._margin, self._settle_s = ladder, limit, margin, settle_s
        self._rises: dict[int, float] = {}
        """What the step up to each rung has been seen to add."""
        self._learned_s = 0.0
        self._peaks: deque[tuple[float, float]] = deque()
        """Recent values as they would be at this rung, each higher than all that follow it."""
        self._trials: dict[int, tuple[float, float]] = {}
        """By rung lately climbed to: when, and the peak before that."""
        self._stepped_down_at = -math.inf
        """The value that caused the last step down."""

    def has_room(self, room: float) -> bool:
        """Whether the top rung has lately stayed that far under the limit."""
        is_top = self.rung == len(self._ladder) - 1
        return is_top and bool(self._peaks) and self._peaks[0][1] + room <= self._limit

    def observe(self, time_s: float, value: float, per_drive: float) -> None:
        """`per_drive` is a guess at what one unit of drive adds, for rungs that have not been tried."""

        def rise(rung: int) -> float:
            guess = per_drive * (self._ladder[rung].drive - self._ladder[rung - 1].drive)
            return max(self._rises.get(rung, 0.0), guess)

        while self._peaks and self._peaks[-1][1] <= value:
            self._peaks.pop()
        self._peaks.append((time_s, value))
        while self._peaks[0][0] < time_s - _MEMORY_S:
            self._peaks.popleft()
        if time_s > self._learned_s + _RELEARN_S:
            self._rises, self._learned_s = {}, time_s
        if self.rung or value <= self._limit + self._margin or value <= self._stuck[1] - self._margin:
            self._stuck = time_s, value
        self.is_overrun = time_s > self._stuck[0] + _OVERRUN_S + 3 * self._settle_s
        has_settled = time_s >= self.changed_s + self._settle_s
        if value > self._limit:
            if has_settled or value > self._stepped_down_at:
                self._step_down(time_s, value, rise)
        elif has_settled:
            self._step_up(time_s, rise)

    def _step_down(self, time_s: float, value: float, rise: Callable[[int], float]) -> None:
        since_s, before = self._trials.get(self.rung, (-math.inf, 0.0))
        if time_s < since_s + _MEMORY_S:
            self._rises[self.rung] = value - before + self._margin
        rung, fall = self.rung, 0.0
        while rung > 0 and value - fall > self._limit:
            rung, fall = rung - 1, fall + rise(rung)
        self._stepped_down_at = value
        self._move(time_s, rung, -fall)

    def _step_up(self, time_s: float, rise: Callable[[int], float]) -> None:
        peak, top = self._peaks[0][1], len(self._ladder) - 1
        rung, gain = self.rung, 0.0
        # With room to spare, several at once.
        while rung < top and peak + 2 * (gain + rise(rung + 1)) <= self._limit:
            rung, gain = rung + 1, gain + rise(rung + 1)
        if rung == self.rung < top and peak + self._rises.get(rung + 1, self._margin) <= self._limit:
            rung, gain = rung + 1, self._rises.get(rung + 1, 0.0)
        if rung > self.rung:
            self._trials[rung] = time_s, peak
            self._stepped_down_at = -math.inf
            self._move(time_s, rung, gain)

    def _move(self, time_s: float, rung: int, change: float) -> None:
        if rung != self.rung:
            self.rung, self.changed_s = rung, time_s
            self._peaks = deque((at_s, value + change) for at_s, value in self._peaks)


class CapGovernor:
    """`steps` has each clock's MHz, in rising order."""

    def __init__(self, caps: Caps, steps: Mapping[str, Sequence[int]]) -> None:
        self.caps = caps
        self._ladder = _ladder(steps)
        self._watts: deque[tuple[float, float]] = deque()
        self._climbers: dict[str, _Climber] = {}
        if caps.max_temp is not None:
            self._climbers["max_temp"] = _Climber(self._ladder, caps.max_temp, 1.0, 1.0)
        if caps.max_power is not None:
            slack_w = _POWER_SLACK * caps.max_power
            self._climbers["max_power"] = _Climber(self._ladder, caps.max_power + slack_w, 2 * slack_w, 0.0)

    @property
    def period_s(self) -> float:
        """How soon it wants the next reading."""
        rooms = {"max_temp": _CALM_C, "max_power": _CALM_SHARE * (self.caps.max_power or 0.0)}
        is_calm = all(climber.has_room(rooms[by]) for by, climber in self._climbers.items())
        # The mean lags behind the latest reading.
        is_rising = bool(self._watts) and self._watts[-1][1] > (self.caps.max_power or 0) - rooms["max_power"]
        return _CALM_PERIOD_S if is_calm and not is_rising else PERIOD_S

    @property
    def overrun(self) -> str | None:
        """The cap that the lowest clocks do not keep to, if there is one."""
        return next((by for by, climber in self._climbers.items() if climber.is_overrun), None)

    @property
    def outline(self) -> object:
        """Changes whenever `ceilings` or `overrun` do."""
        return [(climber.rung, climber.is_overrun) for climber in self._climbers.values()]

    @property
    def ceilings(self) -> dict[str, Ceiling]:
        """Of those clocks that may not be at their top."""
        if not self._climbers:
            return {}
        by, climber = min(self._climbers.items(), key=lambda item: item[1].rung)
        rung, top = self._ladder[climber.rung], self._ladder[-1]
        return {name: Ceiling(mhz, by) for name, mhz in rung.mhz.items() if mhz < top.mhz[name]}

    def observe(
        self, time_s: float, temperature_c: float | None, watts: float | None, meter_s: float = 0.0
    ) -> None:
        """With no reading, a cap's ceilings stay. `meter_s` is how often the meter has a new one."""
        if temperature_c is not None and (heat := self._climbers.get("max_temp")):
            heat.observe(time_s, temperature_c, _FULL_LOAD_C)
        if watts is not None and (power := self._climbers.get("max_power")):
            self._observe_power(power, time_s, watts, meter_s)

    def _observe_power(self, power: _Climber, time_s: float, watts: float, meter_s: float) -> None:
        """By the mean over a second of the readings that show the present rung. A surge does not wait."""
        shown_s = power.changed_s + max(2 * meter_s, PERIOD_S)
        self._watts.append((time_s, watts))
        while self._watts and self._watts[0][0] < max(shown_s, time_s - 1.0):
            self._watts.popleft()
        if not self._watts:
            return
        mean_w = sum(watts for _, watts in self._watts) / len(self._watts)
        is_surge = mean_w > _POWER_SURGE * (self.caps.max_power or math.inf)
        if is_surge or time_s - self._watts[0][0] >= 0.5:
            power.observe(time_s, mean_w, mean_w / self._ladder[power.rung].drive / 2)
