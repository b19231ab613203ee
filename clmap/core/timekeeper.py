"""Which of a launch's two times to believe: its driver's, or that on the host's clock.

The driver's is the sharper, since the host's includes the delays of submitting and of calling back. But some
drivers give a constant, or count in other units. So each driver's times are checked against the host's.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

_SHORTEST_S = 2e-9
"""Debian 12's rusticl gives 1 ns for everything."""
_DELAYS_S = 2e-3
"""How far the two times may differ through delays alone, beside `_TOLERANCE` of the launch."""
_TOLERANCE = 0.1
_MAX_MISSES = 4
"""A kernel's first launches may include compiling it, and any may be delayed on a busy machine."""
_GROSS = 4
"""Until then, a driver's time is still taken unless it is this many times off."""
_TOGETHER_S = 1e-5
"""No driver runs a kernel this soon after a marker's end. It has reported the two together."""
_MAX_KERNELS = 4096


@dataclass(slots=True)
class LaunchTimes:
    """What is known of when one launch ran. Times are on the host's clock, and 0 or less if unknown."""

    enqueued_s: float = 0.0
    end_s: float = 0.0
    profiled_s: float = 0.0
    host_s: float = 0.0
    follows_marker: bool = False
    earlier: "LaunchTimes | None" = None
    """The launch just before it, if that was timed."""

    def end(self, end_s: float, profiled_s: float, host_s: float, follows_marker: bool) -> None:
        self.end_s, self.profiled_s, self.host_s = end_s, profiled_s, host_s
        self.follows_marker = follows_marker


def _agree(profiled_s: float, host_s: float) -> bool:
    return abs(profiled_s - host_s) <= _DELAYS_S + _TOLERANCE * host_s


def _may_agree(profiled_s: float, host_s: float) -> bool:
    return _agree(profiled_s, host_s) or host_s / _GROSS < profiled_s < host_s * _GROSS


class Timekeeper:
    """`note` hears of each device whose driver's times are given up."""

    def __init__(self, note: Callable[[str], None] = lambda message: None) -> None:
        self._note = note
        self._last: LaunchTimes | None = LaunchTimes(end_s=_SHORTEST_S)
        self._is_right: dict[str, bool] = {}
        self._misses: dict[tuple[str, Hashable], int | None] = {}
        """By device and kernel: how often the two times have differed, or None once they have agreed."""
        self._batches: dict[str, tuple[float, float]] = {}
        """By device: the driver's and the host's time for the launches that were last reported together."""

    def enqueued(self, span: LaunchTimes | None, at_s: float = 0.0) -> None:
        """For each launch in turn, with None for one that is not timed."""
        if span is not None:
            span.enqueued_s, span.earlier = at_s, self._last
        self._last = span

    def time_s(self, span: LaunchTimes, device: str, kernel: Hashable) -> float | None:
        """Once the launch has ended. `kernel` is the same for launches that take about as long."""
        earlier, span.earlier = span.earlier, None
        if span.end_s <= 0:
            return None
        if span.host_s > (_TOGETHER_S if span.follows_marker else 0):
            return self.checked_s(span.profiled_s, span.host_s, device, kernel)
        # Its start was not seen, but came after both of these.
        is_bounded = earlier is not None and earlier.end_s > 0
        host_s = span.end_s - max(span.enqueued_s, earlier.end_s if earlier else 0)
        if span.profiled_s < _SHORTEST_S or self._is_right.get(device) is False:
            return host_s if is_bounded and host_s > _TOGETHER_S else None
        if device not in self._is_right and is_bounded:
            self._check_batch(span.profiled_s, host_s, device, kernel)
        misses = self._misses.get((device, kernel), 0)
        is_checked = self._is_right.get(device) or misses is None
        return span.profiled_s if is_checked or (not misses and _may_agree(span.profiled_s, host_s)) else None

    def _check_batch(self, profiled_s: float, host_s: float, device: str, kernel: Hashable) -> None:
        """Launches whose ends are reported together can only be checked together, once another follows."""
        told_s, seen_s = self._batches.get(device, (0.0, 0.0))
        if host_s > _TOGETHER_S:
            # The host's time may include the program's copies, so a small difference shows nothing.
            if seen_s > 0 and (_agree(told_s, seen_s) or not _may_agree(told_s, seen_s)):
                self.checked_s(told_s, seen_s, device, kernel)
            told_s, seen_s = 0.0, host_s
        self._batches[device] = told_s + profiled_s, seen_s

    def checked_s(self, profiled_s: float, host_s: float, device: str, kernel: Hashable) -> float:
        if profiled_s < _SHORTEST_S:
            return host_s
        if len(self._misses) > _MAX_KERNELS:
            self._misses.clear()
        misses = self._misses.get((device, kernel), 0)
        if _agree(profiled_s, host_s):
            self._misses[device, kernel] = None
            # Only a launch that is long beside the delays can show a driver to be right.
            if host_s > 5 * _DELAYS_S:
                self._is_right[device] = True
        elif misses is not None and device not in self._is_right:
            self._misses[device, kernel] = misses + 1
            if misses + 1 == _MAX_MISSES:
                self._is_right[device] = False
                self._note(
                    f"{device}: its driver gives {profiled_s:.3g} s for a launch that took {host_s:.3g} s, "
                    "so its launches are timed on the host's clock"
                )
            if not _may_agree(profiled_s, host_s):
                return host_s
        return profiled_s if self._is_right.get(device, True) else host_s
