"""Code that one driver tolerates and another hangs on, crashes on or gets wrong."""

from collections.abc import Iterator

from clmap.analysis.ir.effects import touches
from clmap.analysis.ir.flow import Flow, TooComplex
from clmap.analysis.ir.library import builtin
from clmap.analysis.ir.module import Function, Instruction, Module
from clmap.analysis.summary import Tie, TieKind
from clmap.analysis.work.symbolic import Body, Walk

MAX_PRIVATE_BYTES = 1024
"""PoCL keeps those of a whole group, up to 4,096 work-items, on one 8 MiB stack."""
_WIDEST_ALIGNMENT = 64


def hazards(module: Module, kernel: Function, walk: Walk | None) -> Iterator[Tie]:
    """`walk` is None for a kernel too complex to follow."""
    functions = module.reachable(kernel)
    steps = [step for function in functions for step in function.instructions()]
    if sum(step.element.size for step in steps if step.opcode == "alloca") > MAX_PRIVATE_BYTES:
        yield Tie(
            TieKind.PRIVATE_MEMORY,
            f"has over {MAX_PRIVATE_BYTES} bytes of private arrays, which can overflow a driver's stack",
            "Make the arrays smaller, or keep them in local memory or a buffer.",
        )
    if any(map(_spins, functions)):
        yield Tie(
            TieKind.WAITS,
            "waits in a loop for other work-items",
            "End the kernel where it would wait, and do the rest in a second launch.",
        )
    if any(map(_is_barrier, steps)) and (walk is None or functions[1:] or _splits_at_barrier(kernel, walk)):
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


def _is_barrier(step: Instruction) -> bool:
    return step.opcode == "call" and builtin(step.detail)[0] in ("barrier", "group_copy")


def _splits_at_barrier(kernel: Function, walk: Walk) -> bool:
    table = walk.table
    items = table.mask(table.variable("item", axis) for axis in range(3))

    def splits(body: Body, outside: int) -> bool:
        for name, runs in body.runs.items():
            mask = outside | table.mask((body.stays, runs))
            if name in body.inner:
                if splits(body.inner[name], mask):
                    return True
            elif mask & items and any(map(_is_barrier, kernel.blocks[name])):
                return True
        return False

    return splits(walk.body, 0)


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
        table.terms(site.address).get(product, 0) % min(site.touch.width_bytes, _WIDEST_ALIGNMENT)
        for body in walk.body.nested()
        for site in body.sites
        if site.touch.pointer.text in vectors and site.touch.index is None
        for product in ((), (item,))
    )


def _spins(kernel: Function) -> bool:
    """Whether a loop keeps asking one address the same question, and compares the answer."""
    polls = [(name, step) for name, block in kernel.blocks.items() for step in block if _polls(step)]
    compared = {
        v.text for step in kernel.instructions() if step.opcode in ("icmp", "br") for v in step.operands
    }
    polls = [(name, step) for name, step in polls if step.name in compared]
    if not polls:
        return False
    try:
        flow = Flow(kernel)
    except TooComplex:
        return True
    for name, step in polls:
        loop = flow.region_of.get(name, flow.top)
        made_inside = {other.name for block in loop.blocks for other in kernel.blocks[block]}
        if loop is not flow.top and not any(operand.text in made_inside for operand in step.operands):
            return True
    return False


def _polls(step: Instruction) -> bool:
    if step.opcode == "load":
        return "volatile" in step.detail and step.operands[0].type.space != "private"
    kind, name = builtin(step.detail) if step.opcode == "call" else ("", "")
    if kind != "atomic":
        return False
    # Taking tickets from a counter always makes progress, unless it adds nothing.
    counts = any(word in name for word in ("inc", "dec", "add", "sub"))
    return not counts or any(operand.text == "0" for operand in step.operands[1:2])
