"""A launch's locality as columns: how many uses of memory lie beyond each of a few distances."""

import math
from collections.abc import Sequence

from clmap.analysis.work.locality import Layout, Locality, Reuse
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
    locality = Locality(work)
    serial = _beyond(locality.serial(_LINES), _LINE_DISTANCES_KIB)
    lockstep = _beyond(locality.lockstep(_LINES, group_items), _LINE_DISTANCES_KIB)
    steps, jumps, _ = _beyond(locality.serial(_PAGES), _PAGE_DISTANCES_KIB)
    pages = [step + jump for step, jump in zip(steps, jumps, strict=True)]
    counts = [count for column in (*serial, *lockstep, pages) for count in column]
    return dict(zip(REUSE_INPUTS, counts, strict=True))


def _beyond(reuses: Sequence[Reuse], distances_kib: Sequence[int]) -> list[list[float]]:
    """Steps, jumps and writes beyond each distance. The distances grow fourfold."""
    count, nearest_bytes = len(distances_kib), 512 * distances_kib[0]
    steps, jumps, writes = [0.0] * count, [0.0] * count, [0.0] * count
    for distance_bytes, _, streamed, scattered, written in reuses:
        if distance_bytes > nearest_bytes:
            # A ramp from half of each distance to twice it, so that the columns change smoothly with sizes.
            reach = min(math.log(distance_bytes / nearest_bytes, 4), count)
            for at in range(math.ceil(reach)):
                share = 1.0 if reach > at + 1 else reach - at
                steps[at] += share * streamed
                jumps[at] += share * scattered
                writes[at] += share * written
    return [steps, jumps, writes]
