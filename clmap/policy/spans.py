"""Cuts a run into spans, in each of which the whole program's time is measured under one plan.

A span lies between the ends of two timed launches, so it is right even where the program enqueues far ahead.
"""

from collections import Counter, deque
from dataclasses import dataclass, field

from clmap.policy.estimates.kernel import KernelEstimate

SHORTEST_S = 0.04
"""Long enough to average over a scheduler's turns and a governor's samples."""
GOVERNOR_S = 0.15
"""How long a governor takes to find its clock, after a pause or a held one."""
_LUMP_S, _LEAST_LUMP = SHORTEST_S / 2, 0.05
"""Host work that takes so long, and such a share of the time since the last, is a lump."""
_FEW_LAUNCHES, _LONG_LAUNCH_S = 4, 0.3
"""With so few launches, or such long ones, a single launch must do for a span."""
_MAX_IN_FLIGHT = 4096
_MOST_ROUNDS, _LONGEST_ROUND_S = 3, 2.0

Tally = Counter[tuple[KernelEstimate, int]]
"""Launches, by kernel and index of configuration."""


def is_rare(kernel: KernelEstimate) -> bool:
    return 0 < kernel.last_launches <= _FEW_LAUNCHES


@dataclass(slots=True)
class Span:
    start_s: float
    end_s: float
    tally: Tally = field(default_factory=Counter)
    has_host: bool = True
    """False for a single launch, taken without the host's work before it."""


@dataclass(slots=True)
class Leg:
    """The launches up to and including a timed one."""

    timing: int
    kernel: KernelEstimate
    config: int
    items: float
    is_first: bool
    """Whether the timed launch is its kernel's first on that device."""
    tally: Tally
    is_clean: bool
    """Whether each kernel ran as it did the time before, and clmap held nothing up."""


class Spans:
    def __init__(self) -> None:
        self.length_s = SHORTEST_S
        self.in_flight: deque[Leg] = deque(maxlen=_MAX_IN_FLIGHT)
        self.last_end_s = 0.0
        self._tally: Tally = Counter()
        self._is_clean = False
        self._configs: dict[KernelEstimate, int] = {}
        self._open: Span | None = None
        self._opener: KernelEstimate | None = None
        self._lump_s = self._lumps_apart_s = 0.0
        self._has_lumps, self._lumps = False, 0
        """Whether there has been one, and how many the open span has."""

    @property
    def has_launched(self) -> bool:
        return bool(self._configs)

    def disturb(self) -> None:
        """The time about now says nothing of the program's pace."""
        self._is_clean = False

    def launched(
        self, kernel: KernelEstimate, config: int, launches: int, timing: int, items: float, is_first: bool
    ) -> None:
        self._tally[kernel, config] += launches
        self._is_clean &= self._configs.get(kernel) == config
        self._configs[kernel] = config
        if timing:
            self.in_flight.append(Leg(timing, kernel, config, items, is_first, self._tally, self._is_clean))
            self._tally, self._is_clean = Counter(), True

    def backlog(self) -> Tally:
        """The launches that are not known to have ended."""
        return sum((leg.tally for leg in self.in_flight), self._tally)

    def take(self, timing: int) -> Leg | None:
        """Its timed launch has ended. So have those before it, unless they are on another queue."""
        if not any(leg.timing == timing for leg in self.in_flight):
            return None
        leg = self.in_flight.popleft()
        while leg.timing != timing:
            earlier, leg = leg, self.in_flight.popleft()
            leg.tally.update(earlier.tally)
            leg.is_clean &= earlier.is_clean
        return leg

    def ended(self, leg: Leg, end_s: float, time_s: float | None) -> Span | None:
        """Gives the span that this completes, if any. It ends at the kernel that opened it, if it can."""
        is_in_lumps = self._note_lump(leg, end_s, time_s or 0.0)
        span, self.last_end_s = self._open, end_s
        is_between_lumps = is_in_lumps and self._lump_s != end_s
        self._lumps += is_in_lumps and not is_between_lumps
        if span is not None and leg.is_clean:
            span.end_s = end_s
            span.tally.update(leg.tally)
            # Once another kernel has come round several times, that one is not coming back.
            is_whole = leg.kernel is self._opener or span.tally[leg.kernel, leg.config] > _MOST_ROUNDS
            if is_in_lumps:
                is_whole = not is_between_lumps and (leg.kernel is self._opener or self._lumps > _MOST_ROUNDS)
            if end_s - span.start_s < (self.length_s if is_whole else _LONGEST_ROUND_S):
                return None
        elif time_s and time_s >= (SHORTEST_S if is_rare(leg.kernel) else _LONG_LAUNCH_S):
            span = Span(end_s - time_s, end_s, Counter({(leg.kernel, leg.config): 1}), has_host=False)
        else:
            span = None
        self._open, self._opener = None if is_between_lumps else Span(end_s, end_s), leg.kernel
        self._lumps = 0
        return span

    def _note_lump(self, leg: Leg, end_s: float, launch_s: float) -> bool:
        """Returns whether the host's work has lately come in lumps. A span then runs from one to another."""
        time_s, is_in_lumps = end_s - self.last_end_s, end_s - self._lump_s < self._lumps_apart_s * 2
        was_in_lumps = self.last_end_s - self._lump_s < self._lumps_apart_s * 2
        if time_s > _LUMP_S and self.last_end_s and (leg.is_clean or was_in_lumps):
            kernels_s = sum(count * kernel.time_s[config] for (kernel, config), count in leg.tally.items())
            kernels_s += leg.tally[leg.kernel, leg.config] * max(
                launch_s - leg.kernel.time_s[leg.config], 0.0
            )
            is_lump = time_s > max(2 * kernels_s, kernels_s + _LUMP_S)
            if is_lump and all(k.record.timings.by_config for k, _ in leg.tally):
                self._open = self._open if was_in_lumps else None
                apart_s, self._lump_s = end_s - self._lump_s, end_s
                is_regular = apart_s < min(time_s / _LEAST_LUMP, _LONGEST_ROUND_S) and self._has_lumps
                self._lumps_apart_s, self._has_lumps = (
                    apart_s if is_regular else min(2 * time_s, _LONGEST_ROUND_S),
                    True,
                )
                return True
        return is_in_lumps
