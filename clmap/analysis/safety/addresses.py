"""How a buffer's address, which differs between devices, may reach the results or come from outside."""

from collections.abc import Iterator

from clmap.analysis.ir.effects import touches
from clmap.analysis.ir.module import Function, Instruction, Module, Value
from clmap.analysis.safety.proofs import outside_calls
from clmap.analysis.summary import Tie, TieKind

_ORDERED = Tie(
    TieKind.LAYOUT, "orders pointers into different buffers", "Compare indices instead of pointers."
)


def _tie(reason: str) -> Tie:
    return Tie(TieKind.ADDRESS, reason, "Pass each buffer as an argument, and keep indices, not pointers.")


def declared_addresses(module: Module, functions: list[Function]) -> Iterator[Tie]:
    """What the IR from before optimisation shows."""
    steps = [step for function in functions for step in function.instructions()]
    if any(step.element.holds("pointer") and _space(step) in ("global", "constant") for step in steps):
        yield _tie("keeps pointers in a buffer")
    if any(struct.holds("pointer") for struct in functions[0].by_value.values()):
        yield _tie("takes a struct that holds a pointer")
    for call in outside_calls(module, functions):
        # The operands of assembly, and of a call through a pointer, are not read.
        shared = call.detail.startswith("%") or any(
            value.kind == "pointer" and value.space != "local"
            for value in (call.type, *(operand.type for operand in call.operands))
        )
        if shared and call.builtin[0] in ("unknown", "enqueue"):
            yield _tie("may hand a pointer to code that the analysis cannot see")


def _space(step: Instruction) -> str:
    return step.operands[0].type.space if step.operands else ""


def exposed_addresses(module: Module, functions: list[Function]) -> Iterator[Tie]:
    """This reads optimised IR, where the structs of pointers that helpers share are gone."""
    for function in functions:
        holders = _private_pointer_holders(function)
        for step in function.instructions():
            if reason := _address_use(module, function, step, holders):
                yield _tie(reason)
            if _orders_pointers(step) and not _in_one_buffer(function, *step.operands):
                yield _ORDERED
        if _addresses_become_numbers(function):
            yield _tie("turns a pointer into an integer")


def _orders_pointers(step: Instruction) -> bool:
    return (
        step.opcode == "icmp" and step.operands[0].type.kind == "pointer" and step.detail not in ("eq", "ne")
    )


def _private_pointer_holders(function: Function) -> set[str]:
    return {
        root
        for step in function.instructions()
        if step.opcode == "store" and step.operands[0].type.holds("pointer")
        for root in function.roots(step.operands[1].text)
    }


def _address_use(module: Module, function: Function, step: Instruction, holders: set[str]) -> str | None:
    if step.opcode == "inttoptr" or any("inttoptr" in operand.text.split() for operand in step.operands):
        return "turns an integer into a pointer"
    if step.opcode == "call" and step.detail in module.functions and holders:
        return "passes stored pointers to a function"
    for touch in touches(step):
        moved = step.operands[0].type if step.opcode == "store" else step.type
        if step.opcode != "call" and moved.holds("pointer"):
            private = module.space(function, touch.pointer) == "private"
            if not private or not function.roots(touch.pointer.text) <= holders:
                return "keeps pointers in memory"
        elif touch.kind != "store" and holders and function.roots(touch.pointer.text) & holders:
            return "reads a stored pointer as a number"
    return None


def _in_one_buffer(function: Function, first: Value, second: Value) -> bool:
    roots = function.roots(first.text) | function.roots(second.text)
    step = function.definitions.get(next(iter(roots), ""))
    return len(roots) == 1 and (step is None or step.opcode == "alloca")


def _addresses_become_numbers(function: Function) -> bool:
    """The distance between two pointers into one buffer is the only harmless use."""
    casts = {s.name: s.operands[0] for s in function.instructions() if s.opcode in ("ptrtoint", "ptrtoaddr")}
    for step in function.instructions():
        if any("ptrtoint (" in operand.text for operand in step.operands):
            return True
        pointers = [casts[operand.text] for operand in step.operands if operand.text in casts]
        if pointers and not (
            step.opcode == "sub" and len(pointers) == 2 and _in_one_buffer(function, *pointers)
        ):
            return True
    return False
