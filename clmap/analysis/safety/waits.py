"""Finds the loops that may spin until another work-item, or the host, changes memory."""

from collections.abc import Callable, Iterable, Iterator

from clmap.analysis.ir.flow import ControlFlow, Region, TooComplex
from clmap.analysis.ir.graphs import closure
from clmap.analysis.ir.module import Function, Instruction, Module

_RAISES, _LOWERS = ("inc", "add"), ("dec", "sub")


def may_wait(module: Module, function: Function) -> bool:
    """Whether a loop keeps asking memory the same question, and tests the answer."""
    polls = {step for step in function.instructions() if _polls(step) or _helper_polls(module, step)}
    polls |= _semaphores(function)
    if not polls:
        return False
    try:
        loops = list(_loops(ControlFlow(function).top))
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

    def inputs(step: Instruction) -> list[Instruction]:
        return [] if ends(step) else [inside[value.text] for value in step.operands if value.text in inside]

    return closure(steps, inputs)


def _atomic(step: Instruction) -> str:
    """The name of the atomic operation; empty for any other step."""
    if step.opcode in ("atomicrmw", "cmpxchg"):
        return step.opcode
    kind, name = step.builtin
    return name if kind == "atomic" else ""


def _polls(step: Instruction) -> bool:
    if step.opcode == "load":
        watched = "volatile" in step.detail or "atomic" in step.detail
        return watched and step.operands[0].type.space != "private"
    if _counts(step, _RAISES + _LOWERS):
        # Taking tickets from a counter always makes progress, unless it adds nothing.
        return any(operand.text == "0" for operand in step.operands[1:2])
    return bool(_atomic(step))


def _semaphores(function: Function) -> set[Instruction]:
    """The atomics on a counter that the function both raises and lowers. A try at it may make no progress."""
    raising, lowering = (
        {step: function.uncast(step.operands[0]) for step in function.instructions() if _counts(step, words)}
        for words in (_RAISES, _LOWERS)
    )
    both = set(raising.values()) & set(lowering.values())
    return {step for step, address in (raising | lowering).items() if address in both}


def _counts(step: Instruction, words: Iterable[str]) -> bool:
    return any(word in _atomic(step) for word in words)


def _helper_polls(module: Module, step: Instruction) -> bool:
    helper = module.functions.get(step.detail) if step.opcode == "call" else None
    called = module.reachable(helper) if helper else ()
    return any(_semaphores(function) or any(map(_polls, function.instructions())) for function in called)


def _is_retry(function: Function, test: Instruction) -> bool:
    """Whether this asks if a compare-and-swap found the value that was last read from the same address.

    That fails only when another work-item's has succeeded, so it waits for nobody.
    """
    if test.opcode not in ("icmp", "fcmp"):
        return False
    first, second = (function.uncast(operand) for operand in test.operands)
    for result, compared in ((first, second), (second, first)):
        swap = function.definitions.get(result)
        if swap and _atomic(swap).endswith("_cmpxchg") and function.uncast(swap.operands[1]) == compared:
            return _is_read_of(function, compared, function.uncast(swap.operands[0]))
    return False


def _is_read_of(function: Function, name: str, address: str) -> bool:
    step = function.definitions.get(name)
    sources = [function.uncast(value) for value in step.operands] if step and step.opcode == "phi" else [name]
    return all(
        read is not None
        and (read.opcode == "load" or _atomic(read))
        and function.uncast(read.operands[0]) == address
        for read in map(function.definitions.get, sources)
    )
