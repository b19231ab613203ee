"""Where the frames of an unmodified program begin, from its launches and its waits.

A loop starts at the start of a frame, so of the kernels that repeat, the first to be launched opens each one.
How many of its launches make a frame is told by the program's rests, or by a kernel that is rarer.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from clmap.core.statistics import lower_median

_REPEATS, _PAUSES = 3, 4
_UNEVEN, _LEAST_REST = 1.5, 0.04
_LEAST_PAUSE_S = 1e-3
_WHOLE_FRAME = 0.6
"""What repeats in less than this share of the deadline may be only a part of a frame."""
_PACED = 0.04
"""A loop whose periods are all within this share of the deadline is taken to be paced by it."""


class Burst(NamedTuple):
    """The launches between two waits."""

    kernel: str
    """The first of them."""
    start_s: float
    pause_s: float
    """Since the wait before."""


class Boundary(NamedTuple):
    """A frame begins at every `every`th burst that `kernel` opens, and at any after a pause of `pause_s`."""

    kernel: str
    every: int = 1
    pause_s: float = math.inf


class _Rhythm(NamedTuple):
    boundary: Boundary
    period_s: float


def find_boundary(bursts: Sequence[Burst], deadline_s: float) -> Boundary | None:
    """None while nothing repeats."""
    counts = Counter(burst.kernel for burst in bursts)
    recent = {burst.kernel for burst in bursts[len(bursts) // 2 :]}
    repeating = [kernel for kernel in counts if counts[kernel] >= _REPEATS and kernel in recent]
    if not repeating:
        return None
    first, rested = repeating[0], _at_pauses(bursts)
    if rested and rested.boundary.kernel != first:
        # A set-up may have launched that kernel out of turn. Then the program rests before another.
        if _is_paced_at(bursts, rested.boundary, first, deadline_s):
            return rested.boundary
        rested = None
    rhythms = [
        _at_kernel(bursts, first, first),
        _at_kernel(bursts, first, min(repeating, key=counts.__getitem__)),
    ]
    # Of two rhythms with about one period, prefer that marked by a pause: it recovers from a miscount.
    ranked = sorted(
        filter(None, [rested, *rhythms]),
        key=lambda rhythm: round(math.log(max(rhythm.period_s, 1e-9), _UNEVEN)),
    )
    return next((r for r in ranked if r.period_s >= _WHOLE_FRAME * deadline_s), ranked[-1]).boundary


def _is_paced_at(bursts: Sequence[Burst], boundary: Boundary, first: str, deadline_s: float) -> bool:
    """The host's work inside a frame is a pause too. To take that for a rest would make every frame late."""
    pauses_s = [burst.pause_s for burst in bursts if burst.kernel == first][2:]
    starts_s = [burst.start_s for burst in bursts if burst.pause_s >= boundary.pause_s][1:_PAUSES]
    # Only the first frames tell, as later ones have been slowed to about the deadline.
    is_even = all(abs((end_s - start_s) / deadline_s - 1) < _PACED for start_s, end_s in pairwise(starts_s))
    return is_even and sum(pause_s >= _LEAST_PAUSE_S for pause_s in pauses_s) <= len(pauses_s) // 10


def _at_pauses(bursts: Sequence[Burst]) -> _Rhythm | None:
    """The latest of the longest pauses, if they all come before one kernel."""
    kernels = [burst.kernel for burst in bursts]
    # Before a kernel's first launch the program may have been building it.
    later = [at for at, kernel in enumerate(kernels) if kernels.index(kernel) < at]
    if len(later) < _PAUSES:
        return None
    least_s = max(sorted(bursts[at].pause_s for at in later)[-_PAUSES] / 2, _LEAST_PAUSE_S)
    pauses = [at for at in later if bursts[at].pause_s >= least_s][-_PAUSES:]
    if len(pauses) < _PAUSES or len({kernels[at] for at in pauses}) > 1:
        return None
    # A busy machine also makes a program pause, but not evenly, and not for much of the time.
    periods_s = [bursts[end].start_s - bursts[start].start_s for start, end in pairwise(pauses)]
    if max(periods_s) > min(_UNEVEN * min(periods_s), least_s / _LEAST_REST):
        return None
    counts = [kernels[start:end].count(kernels[end]) for start, end in pairwise(pauses)]
    # Where the count varies, as with a solver that runs until it converges, only the pause can tell.
    every = counts[0] if len(set(counts)) == 1 else 4 * max(counts)
    return _Rhythm(Boundary(kernels[pauses[0]], every, least_s), _period_s(bursts, pauses))


def _at_kernel(bursts: Sequence[Burst], first: str, marker: str) -> _Rhythm:
    """A frame for each burst of `marker`. It opens with `first` if that comes equally often in each."""
    kernels = [burst.kernel for burst in bursts]
    marks = [at for at, kernel in enumerate(kernels) if kernel == marker][-4 * _REPEATS :]
    counts = {kernels[start:end].count(first) for start, end in pairwise(marks)}
    boundary = Boundary(first, *counts) if len(counts) == 1 and all(counts) else Boundary(marker)
    return _Rhythm(boundary, _period_s(bursts, marks))


def _period_s(bursts: Sequence[Burst], marks: Sequence[int]) -> float:
    """A median, since a first frame also compiles."""
    return lower_median(bursts[end].start_s - bursts[start].start_s for start, end in pairwise(marks))
