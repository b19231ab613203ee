"""When a paced program rests between its frames. The mapper does its own work then, and no frame waits."""

from collections import deque
from itertools import pairwise

_SPARE_S = 0.002
"""The mapper may wake this much later than it asked to."""
_POLL_S = 0.001
_SHORTEST_PERIOD_S = 0.004
"""Quicker frames are taken several at a time, or the mapper would never sleep."""


class Rests:
    """Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self._starts_s: deque[float] = deque(maxlen=5)
        self._end_s = self._planned_s = 0.0
        self._planning_s = 0.002
        self._is_busy = self._was_busy = self._has_unseen_launches = False

    def note_frame(self, start_s: float, end_s: float) -> None:
        if not self._starts_s or start_s > self._starts_s[-1]:
            self._starts_s.append(start_s)
            # The launch that came after the last frame may be about to come after this one.
            self._was_busy = self._is_busy
        self._end_s, self._is_busy = end_s, False

    def note_launch(self, *, is_seen: bool) -> None:
        """One that is in no frame. If it is not seen in the ring, any later rest may hide another."""
        self._is_busy = True
        self._has_unseen_launches |= not is_seen

    def is_resting(self, until_s: float) -> bool:
        """Whether no kernel is likely to run from the end of the last frame until then."""
        may_launch = self._is_busy or self._was_busy or self._has_unseen_launches
        return not may_launch and until_s < self.next_start_s

    def note_planning(self, start_s: float, end_s: float) -> None:
        # One long wait, as for a clock that a cap holds down, says little of the next.
        self._planning_s += (min(end_s - start_s, 2 * self._planning_s) - self._planning_s) / 4
        self._planned_s = start_s

    @property
    def next_start_s(self) -> float:
        """The earliest that the frame after the last one noted is likely to begin."""
        return self._starts_s[-1] + self._period_s

    @property
    def plan_at_s(self) -> float:
        """Late in the rest, so that the meter has seen most of the period."""
        return max(self.next_start_s - self._lead_s, self._planned_s + _SHORTEST_PERIOD_S)

    @property
    def has_room(self) -> bool:
        """Whether the latest rest is long enough to plan in."""
        return self.next_start_s - self._end_s > self._planning_s + _POLL_S

    def look_at_s(self, start_s: float, latency_s: float, now_s: float) -> float:
        """When to see whether a frame is over, given its start and how long it should take."""
        due_s = start_s + max(self._period_s - self._lead_s, latency_s)
        return due_s if now_s < due_s else now_s + max(_POLL_S, (now_s - due_s) / 4)

    @property
    def _period_s(self) -> float:
        return min((later - earlier for earlier, later in pairwise(self._starts_s)), default=0.0)

    @property
    def _lead_s(self) -> float:
        return 2 * self._planning_s + _SPARE_S
