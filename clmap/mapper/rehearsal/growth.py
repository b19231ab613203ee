"""Whether a difference in the last bits grows as a chain repeats, as it does in a chaotic system.

The few rounds that are recorded cannot tell: such a system may be calm for a while. So the chain is run on
from where the recording ends, twice over, and once from floats that are nudged a little.
"""

import struct
import time
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from clmap.mapper.program.opencl import OpenDevice
from clmap.mapper.rehearsal.comparing import columns
from clmap.mapper.rehearsal.loops import Loop
from clmap.mapper.rehearsal.nudging import Nudge
from clmap.mapper.rehearsal.replica import Replica
from clmap.mapper.rehearsal.steps import RecordedBuffer, RecordedLaunch

_ROUNDS = 512
_WANTED_S = 0.25
"""Launches are cut down to their first work-groups until all rounds take about this long."""
_PATIENCE_S = 5.0
_LEAST_ROUNDS = 16
"""These are run whatever they take."""
_NUDGES = {"e": 2.0**-9, "f": 2.0**-19, "d": 2.0**-48}
"""A few of the last bits, so that rounding does not lose them."""
_LINEAR_MARGIN = 8
"""A stable system may gain a part of the difference in each round, as a position does from a speed."""
_SAMPLES = 1 << 15
_WORST_PERCENT = 99


class _Difference:
    """How far apart the two runs are in one of a round's results."""

    def __init__(self) -> None:
        self.early = 0.0
        self._last: NDArray[np.float64] | None = None
        self._sizes: Any = 0.0

    def measure(self, plain: NDArray[np.float64], nudged: NDArray[np.float64]) -> float:
        """Among the values that still change. Each is set against its own largest size, and a typical one."""
        is_finite = np.isfinite(plain) & np.isfinite(nudged)
        counts = is_finite if self._last is None else is_finite & (plain != self._last)
        self._last = plain
        self._sizes = np.maximum(self._sizes, np.where(is_finite, np.maximum(abs(plain), abs(nudged)), 0.0))
        if not (counts := counts & (self._sizes > 0)).any():
            return 0.0
        sizes = self._sizes[counts]
        differences = abs(plain[counts] - nudged[counts]) / (sizes + np.median(sizes))
        return float(np.percentile(differences, _WORST_PERCENT))


def growing(
    device: OpenDevice, file: IO[bytes], steps: Sequence[RecordedLaunch], round_s: float
) -> str | None:
    """Says where and how a difference grows, if one does. `round_s` is about what a whole round takes."""
    loop, spent_s = Loop(steps, file), 0.0
    loop.cuts = int(2 * round_s * _ROUNDS > _WANTED_S)
    differences: dict[tuple[int, int, str], _Difference] = {}
    with Replica(device, file) as plain, Replica(device, file) as nudged:
        loop.begin(plain)
        loop.begin(nudged)
        nudge = Nudge(_NUDGES, np.random.default_rng(0))
        for memory in {memory.view: memory for step in steps for memory in step.written()}.values():
            with nudged.opened(memory, writes=True) as contents:
                nudge.apply(contents, memory.layout)
        for number in range(1, _ROUNDS + 1):
            started_s = time.monotonic()
            is_last = number >= _LEAST_ROUNDS and spent_s > _PATIENCE_S
            is_measured, is_apart = number.bit_count() == 1 or number % 16 == 0 or is_last, False
            for at, step in enumerate(loop.run_round([plain, nudged])):
                for position, memory in enumerate(step.written()) if is_measured else ():
                    for letter in _NUDGES.keys() & set(memory.layout):
                        difference = differences.setdefault((at, position, letter), _Difference())
                        now = difference.measure(
                            _sample(plain, memory, letter), _sample(nudged, memory, letter)
                        )
                        is_apart |= now > 0
                        if number <= 2:
                            difference.early = max(difference.early, now, _NUDGES[letter])
                        elif now > difference.early * _LINEAR_MARGIN * number:
                            how = f"{now / difference.early:.0f}-fold in {number} rounds"
                            return f"a difference in the argument {memory.name} of {step.kernel} grows {how}"
            took_s = plain.finish() - started_s
            spent_s += took_s if number > _LEAST_ROUNDS else 0.0
            if is_last or (is_measured and not is_apart):
                break
            # Many rounds of a part show more than a few of the whole. These two have nothing else to do.
            loop.cuts += number in (3, 5) and took_s * _ROUNDS > _WANTED_S
    return None


def _sample(replica: Replica, memory: RecordedBuffer, letter: str) -> NDArray[np.float64]:
    # An odd stride meets every lane of a vector.
    stride = memory.view.size // struct.calcsize(letter) // _SAMPLES | 1
    own = (column for column in columns(memory.view.size, memory.layout) if column.letter == letter)
    with replica.opened(memory) as contents, np.errstate(all="ignore"):
        # What the first work-groups write usually lies at the start.
        parts = (column.read(contents)[:: stride if at else 1] for at, column in enumerate(own))
        return np.concatenate([np.zeros(0), *parts])
