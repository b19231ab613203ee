"""Whether the whole program is faster with its launches moved than with them at home.

A gain on a kernel may be lost again to copies, to waits between drivers, or to a second driver's threads. So
the program's own pace, in seconds for each launch that it completes, is measured both ways.
"""

from collections import deque
from statistics import median_low

_SPELL_S = 0.1
_SPELL_LAUNCHES = 8
_MAX_SPELLS = 3
_CLEAR = 1.25
"""A ratio of paces that one pair of spells is enough to show."""
_PLAIN = 2.5
"""One that needs no spell at home. A kernel that was timed while the host was held up may have taken twice
as long as it otherwise does."""
_WORTH_IT = 1.03


class Referee:
    """A spell is a stretch of the run in which nothing is tried and no launch changes its device."""

    def __init__(self) -> None:
        self.wants_home = False
        """Whether all launches are to stay home for a spell."""
        self._is_moved = False
        self._from_launch = 0
        self._start: tuple[int, float] | None = None
        self._paces: dict[bool, deque[float]] = {side: deque(maxlen=_MAX_SPELLS) for side in (False, True)}
        self._home_spells = 0
        """Those that were asked for. Earlier ones may come from another phase of the program."""

    def begin_spell(self, launch: int, is_moved: bool) -> None:
        """`launch` is the number of the first one that counts."""
        self._from_launch, self._is_moved, self._start = launch, is_moved, None

    def begin_contest(self) -> None:
        """Other launches are moved than before."""
        self._paces[True].clear()
        self.wants_home, self._home_spells = False, 0

    def completed(self, launch: int, at_s: float) -> bool:
        """Returns whether that ends a spell."""
        if launch < self._from_launch:
            return False
        if self._start is None:
            self._start = launch, at_s
        launches, time_s = launch - self._start[0], at_s - self._start[1]
        if launches < _SPELL_LAUNCHES or time_s < _SPELL_S:
            return False
        if self.wants_home and not self._home_spells:
            self._paces[False].clear()
        self._paces[self._is_moved].append(time_s / launches)
        self._home_spells += self.wants_home
        self._start = launch, at_s
        return True

    def verdict(self, kernels_at_home_s: float) -> bool | None:
        """Whether the moves win; None if it takes another spell to tell.

        `kernels_at_home_s` is what the kernel of an average launch takes at home. No pace there is better.
        """
        at_home, moved = self._paces[False], self._paces[True]
        if moved and kernels_at_home_s > _PLAIN * median_low(moved):
            return True
        if not at_home or not moved:
            return None
        if min(at_home) > _CLEAR * median_low(moved):
            return True
        if self._home_spells and min(moved) > _CLEAR * median_low(at_home):
            return False
        return (
            median_low(at_home) > _WORTH_IT * median_low(moved) if self._home_spells >= _MAX_SPELLS else None
        )

    def spell_at_home_s(self) -> float:
        """About how long one would take."""
        return max(_SPELL_S, _SPELL_LAUNCHES * max(self._paces[True], default=0.0))
