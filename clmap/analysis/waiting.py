"""Spots spin locks, which end on one device and hang on another that schedules work-items differently."""

from clmap.analysis.flow import Flow, TooComplex
from clmap.analysis.ir import Function, Instruction
from clmap.analysis.library import builtin


def spins(kernel: Function) -> bool:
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
