"""What moving a launch rests on. Every answer errs towards staying home.

These read the IR from before optimisation: an optimiser deletes writes that follow undefined behaviour, and
another driver's compiler may keep them.
"""

from collections import defaultdict
from collections.abc import Iterator

from clmap.analysis.ir.graphs import closure
from clmap.analysis.ir.library import GROUP_QUERIES, only_reads
from clmap.analysis.ir.module import GLOBAL_NAME, Function, Instruction, Module, Value
from clmap.analysis.safety.images import image_extensions

_Pointer = tuple[str, str]
"""A function and a name in it. The empty name stands for what the function returns."""

UNDEFINED = ("undef", "poison")
_GRID_QUERIES = ("get_global_size", "get_num_groups", "get_global_linear_id")


def read_only_arguments(module: Module, functions: list[Function]) -> set[int]:
    """The pointer parameters of `functions[0]` whose every use, followed through calls, is a read."""
    made_from: defaultdict[_Pointer, list[_Pointer]] = defaultdict(list)
    pending: list[_Pointer] = []
    for function in functions:
        for step in function.instructions():
            if step.opcode == "call" and step.detail.startswith("%"):
                return set()
            if step.opcode == "call" and step.detail in module.functions and step.name:
                made_from[function.name, step.name].append((step.detail, ""))
            for position, operand in enumerate(step.operands):
                if operand.type.kind != "pointer" or _only_reads(module, step, position):
                    continue
                if target := _passed_to(module, function, step, position):
                    made_from[target].append((function.name, operand.text))
                else:
                    pending.append((function.name, operand.text))
    written = closure(pending, made_from.__getitem__)
    if any(name in UNDEFINED for _, name in written):
        return set()
    kernel = functions[0]
    return {
        position
        for position, parameter in enumerate(kernel.parameters)
        if parameter.type.kind == "pointer" and (kernel.name, parameter.text) not in written
    }


def _only_reads(module: Module, step: Instruction, position: int) -> bool:
    if step.opcode == "call":
        return step.detail not in module.functions and only_reads(step.detail, position)
    return step.opcode in ("load", "icmp")


def _passed_to(module: Module, function: Function, step: Instruction, position: int) -> _Pointer | None:
    """Where a pointer operand goes on to; None if it is written through or lost from sight."""
    if step.operands[position] in step.pointer_sources():
        return function.name, step.name
    if step.opcode == "ret":
        return function.name, ""
    if step.opcode == "call" and (callee := module.functions.get(step.detail)):
        return (callee.name, callee.parameters[position].text) if position < len(callee.parameters) else None
    return None


def depends_on_groups(module: Module, functions: list[Function]) -> bool:
    if any(value.type.space == "local" for value in _values(functions)):
        return True
    if any(module.variables[name].space == "local" for name in variables_used(module, functions)):
        return True
    return any(
        name in GROUP_QUERIES or kind in ("barrier", "group_copy", "sub_group", "unknown")
        for kind, name in (call.builtin for call in outside_calls(module, functions))
    )


def required_local_size(kernel: Function) -> tuple[int, ...] | None:
    return tuple(map(int, kernel.metadata.get("reqd_work_group_size", ()))) or None


def reads_grid(module: Module, functions: list[Function]) -> bool:
    calls = [call.builtin for call in outside_calls(module, functions)]
    return any(kind == "unknown" or name in _GRID_QUERIES for kind, name in calls)


def float_widths(functions: list[Function]) -> set[int]:
    return {value.type.bits for value in _values(functions) if value.type.kind == "float"}


def extensions(module: Module, functions: list[Function]) -> frozenset[str]:
    needed = {f"cl_khr_fp{bits}" for bits in float_widths(functions) & {16, 64}}
    needed.update(image_extensions(functions[0]))
    for call in outside_calls(module, functions):
        kind, name = call.builtin
        if kind != "atomic":
            continue
        extended = any(word in name for word in ("min", "max", "_and", "_or", "xor"))
        level = "extended" if extended else "base"
        if any(t.bits == 64 and t.kind != "pointer" for t in (call.type, *(v.type for v in call.operands))):
            needed.add(f"cl_khr_int64_{level}_atomics")
        elif name.startswith("atom_"):
            space = "local" if call.operands[0].type.space == "local" else "global"
            needed.add(f"cl_khr_{space}_int32_{level}_atomics")
    return frozenset(needed)


def _values(functions: list[Function]) -> Iterator[Value]:
    for function in functions:
        yield from function.parameters
        for step in function.instructions():
            yield from step.operands


def outside_calls(module: Module, functions: list[Function]) -> Iterator[Instruction]:
    for function in functions:
        for step in function.instructions():
            if step.opcode == "call" and step.detail not in module.functions:
                yield step


def variables_used(module: Module, functions: list[Function]) -> list[str]:
    """The program's variables that the functions name, directly or through another's initial value."""
    found: dict[str, None] = {}
    texts = [function.text for function in functions]
    for text in texts:
        for name in GLOBAL_NAME.findall(text):
            if name in module.variables and name not in found:
                found[name] = None
                texts.append(module.variables[name].text)
    return list(found)
