"""A launch's locality as columns: how many uses of memory lie beyond each of a few distances."""

import math
from collections.abc import Sequence

from clmap.analysis.work.locality import Layout, Reuse, lockstep_reuses, serial_reuses, streams_of
from clmap.analysis.work.totals import Work

LINE_BYTES = 64
_PAGE_BYTES = 4096
_LINES, _PAGES = Layout(LINE_BYTES, _PAGE_BYTES), Layout(_PAGE_BYTES, 0)
_LINE_DISTANCES_KIB = (4, 16, 64, 256, 1024, 4096)
_PAGE_DISTANCES_KIB = (256, 1024, 4096)

REUSE_INPUTS = (
    *(
        f"{order}_{kind}_beyond_{kib}k"
        for order in ("serial", "lockstep")
        for kind in ("steps", "jumps", "writes")
        for kib in _LINE_DISTANCES_KIB
    ),
    *(f"pages_beyond_{kib}k" for kib in _PAGE_DISTANCES_KIB),
)
"""Uses further than a distance from the last: of a line by a step or a jump, of a written line, of a page."""


def reuse_inputs(work: Work, group_items: float) -> dict[str, float]:
    streams = streams_of(work)
    serial = _beyond(serial_reuses(work, streams, _LINES), _LINE_DISTANCES_KIB)
    lockstep = _beyond(lockstep_reuses(work, streams, _LINES, group_items), _LINE_DISTANCES_KIB)
    steps, jumps, _ = _beyond(serial_reuses(work, streams, _PAGES), _PAGE_DISTANCES_KIB)
    pages = [step + jump for step, jump in zip(steps, jumps, strict=True)]
    counts = [count for column in (*serial, *lockstep, pages) for count in column]
    return dict(zip(REUSE_INPUTS, counts, strict=True))


def _beyond(reuses: Sequence[Reuse], distances_kib: Sequence[int]) -> list[list[float]]:
    """Steps, jumps and writes beyond each distance. The distances grow fourfold."""
    steps, jumps, writes = ([0.0] * len(distances_kib) for _ in range(3))
    for reuse in reuses:
        # A ramp from half of each distance to twice it, so that the columns change smoothly with the sizes.
        reach = math.log(max(reuse.distance_bytes / (512 * distances_kib[0]), 1.0), 4)
        for at in range(math.ceil(min(reach, len(distances_kib)))):
            share = min(1.0, reach - at)
            steps[at] += share * reuse.streamed
            jumps[at] += share * reuse.scattered
            writes[at] += share * reuse.written
    return [steps, jumps, writes]
