"""Finds the loops that may spin until another work-item, or the host, changes memory."""

from collections.abc import Callable, Iterable, Iterator

from clmap.analysis.ir.flow import Flow, Region, TooComplex
from clmap.analysis.ir.library import builtin
from clmap.analysis.ir.module import Function, Instruction, Module, Value


def may_wait(module: Module, function: Function) -> bool:
    """Whether a loop keeps asking memory the same question, and tests the answer."""
    polls = {step for step in function.instructions() if _polls(step) or _helper_polls(module, step)}
    if not polls:
        return False
    try:
        loops = list(_loops(Flow(function).top))
    except TooComplex:
        return True
    return any(_waits_in(function, loop, polls) for loop in loops)


def _loops(region: Region) -> Iterator[Region]:
    for loop in region.loops.values():
        yield loop
        yield from _loops(loop)


def _waits_in(function: Function, loop: Region, polls: set[Instruction]) -> bool:
    steps = [step for block in loop.blocks for step in function.blocks[block]]
    inside = {step.name: step for step in steps}
    tests = [step for step in steps if step.opcode in ("br", "switch", "icmp", "fcmp")]
    tested = _made_from(tests, inside, lambda step: step in polls or _is_retry(function, step))
    changing = {step for step in function.blocks[loop.header] if step.opcode == "phi"}
    changing.update(step for step in steps if _atomic(step) and step not in polls)
    return any(not _made_from([poll], inside, lambda _: False) & changing for poll in tested & polls)


def _made_from(
    steps: Iterable[Instruction], inside: dict[str, Instruction], ends: Callable[[Instruction], bool]
) -> set[Instruction]:
    """The steps and all that goes into them, as far back as those at which the search `ends`."""
    found = set(steps)
    pending = list(found)
    while pending:
        if not ends(step := pending.pop()):
            fresh = {inside[value.text] for value in step.operands if value.text in inside} - found
            found |= fresh
            pending += fresh
    return found


def _atomic(step: Instruction) -> str:
    """The name of the atomic operation; empty for any other step."""
    if step.opcode in ("atomicrmw", "cmpxchg"):
        return step.opcode
    kind, name = builtin(step.detail) if step.opcode == "call" else ("", "")
    return name if kind == "atomic" else ""


def _polls(step: Instruction) -> bool:
    if step.opcode == "load":
        watched = "volatile" in step.detail or "atomic" in step.detail
        return watched and step.operands[0].type.space != "private"
    name = _atomic(step)
    # Taking tickets from a counter always makes progress, unless it adds nothing.
    counts = any(word in name for word in ("inc", "dec", "add", "sub"))
    return bool(name) and (not counts or any(operand.text == "0" for operand in step.operands[1:2]))


def _helper_polls(module: Module, step: Instruction) -> bool:
    helper = module.functions.get(step.detail) if step.opcode == "call" else None
    called = module.reachable(helper) if helper else ()
    return any(_polls(inner) for function in called for inner in function.instructions())


def _is_retry(function: Function, test: Instruction) -> bool:
    """Whether this asks if a compare-and-swap found the value that was last read from the same address.

    That fails only when another work-item's has succeeded, so it waits for nobody.
    """
    if test.opcode not in ("icmp", "fcmp"):
        return False
    first, second = (_uncast(function, operand) for operand in test.operands)
    for result, compared in ((first, second), (second, first)):
        swap = function.definitions.get(result)
        if swap and _atomic(swap).endswith("_cmpxchg") and _uncast(function, swap.operands[1]) == compared:
            return _is_read_of(function, compared, _uncast(function, swap.operands[0]))
    return False


def _is_read_of(function: Function, name: str, address: str) -> bool:
    step = function.definitions.get(name)
    sources = (
        [_uncast(function, value) for value in step.operands] if step and step.opcode == "phi" else [name]
    )
    return all(
        read is not None
        and (read.opcode == "load" or _atomic(read))
        and _uncast(function, read.operands[0]) == address
        for read in map(function.definitions.get, sources)
    )


def _uncast(function: Function, value: Value) -> str:
    while (step := function.definitions.get(value.text)) and step.opcode in ("bitcast", "addrspacecast"):
        value = step.operands[0]
    return value.text
