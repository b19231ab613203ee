"""Code that one driver tolerates and another hangs on, crashes on or gets wrong."""

import math
from collections.abc import Iterator

from clmap.analysis.ir.effects import touches
from clmap.analysis.ir.module import Function, Module
from clmap.analysis.safety.barriers import barriers_are_uniform
from clmap.analysis.safety.proofs import required_local_size
from clmap.analysis.safety.waits import may_wait
from clmap.analysis.summary import Tie, TieKind
from clmap.analysis.work.symbolic import Walk

_GROUP_PRIVATE_BYTES = 4 * 2**20
_LARGEST_GROUP = 4096
"""PoCL keeps the private arrays of a whole group, up to this many work-items, on one 8 MiB stack."""
_SMALLEST_GROUP = 256
"""A smaller group earns no more, since a GPU sets the memory aside for all the groups that run at once."""
_WIDEST_ALIGNMENT = 64


def hazards(unoptimised: Module, optimised: Module, name: str, walk: Walk | None) -> Iterator[Tie]:
    """`walk` follows the optimised kernel, and is None for one too complex to follow."""
    kernel = optimised.functions[name]
    functions = optimised.reachable(kernel)
    steps = [step for function in functions for step in function.instructions()]
    items = math.prod(required_local_size(kernel) or (_LARGEST_GROUP,))
    limit_bytes = _GROUP_PRIVATE_BYTES // max(items, _SMALLEST_GROUP)
    if sum(step.element.size for step in steps if step.opcode == "alloca") > limit_bytes:
        yield Tie(
            TieKind.PRIVATE_MEMORY,
            f"has over {limit_bytes} bytes of private arrays, which can overflow a driver's stack",
            "Make the arrays smaller, or fix a small group with reqd_work_group_size.",
        )
    if any(may_wait(optimised, function) for function in functions):
        yield Tie(
            TieKind.WAITS,
            "waits in a loop for other work-items or for the host",
            "End the kernel where it would wait, and do the rest in a second launch.",
        )
    if not barriers_are_uniform(unoptimised, optimised, name):
        yield Tie(
            TieKind.BARRIER,
            "has a barrier that some work-items of a group may not reach",
            "Let every work-item reach the barrier, and put only the work under the condition.",
        )
    if walk is not None and _misaligns(kernel, walk):
        yield Tie(
            TieKind.ALIGNMENT,
            "accesses a vector at an address that is not a multiple of its size",
            "Use vload and vstore, which need only the alignment of one element.",
        )


def _misaligns(kernel: Function, walk: Walk) -> bool:
    """As `*(global int4 *)(a + 1)` does. Offsets that depend on arguments get the benefit of the doubt."""
    table = walk.table
    vectors = {
        touch.pointer.text
        for step in kernel.instructions()
        if step.opcode in ("load", "store") and max(step.type.lanes, step.operands[0].type.lanes) > 1
        for touch in touches(step)
    }
    item = table.variable("item", 0)
    return any(
        table.terms(point.address).get(product, 0) % min(point.touch.width_bytes, _WIDEST_ALIGNMENT)
        for body in walk.body.nested()
        for point in body.access_points
        if point.touch.pointer.text in vectors and point.touch.index is None
        for product in ((), (item,))
    )
