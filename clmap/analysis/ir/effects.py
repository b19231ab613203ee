"""What one instruction does: the memory that it touches and the operations that it costs."""

import re
from dataclasses import dataclass

from clmap.analysis.ir.module import FLOAT_BINARY, INT_BINARY, Function, Instruction, Module, Value
from clmap.analysis.ir.types import Type


@dataclass(frozen=True, slots=True)
class PointerUse:
    kind: str
    pointer: Value
    width_bytes: int
    index: Value | None = None
    """The offset of a `vload` or `vstore`, in units of the width."""
    shared_elements: Value | None = None
    """How many elements a whole work-group copies."""
    pixel: Value | None = None
    """The coordinates, where `pointer` is an image. The width is then that of a typical pixel."""

    def space(self, module: Module, function: Function) -> str:
        return "image" if self.pixel is not None else module.space(function, self.pointer)


def touches(step: Instruction) -> list[PointerUse]:
    operands = step.operands
    if step.opcode == "load":
        return [PointerUse("load", operands[0], step.type.size)]
    if step.opcode == "store":
        return [PointerUse("store", operands[1], operands[0].type.size)]
    if step.opcode in ("atomicrmw", "cmpxchg"):
        return [PointerUse("atomic", operands[0], operands[1].type.size)]
    if step.opcode != "call":
        return []
    kind, name = step.builtin
    if kind == "image" and not name.startswith("get_"):
        # A sampler may stand between the image and the coordinates.
        pixel = next((operand for operand in operands[1:] if operand.type.kind in ("int", "float")), None)
        way = "load" if name.startswith("read_") else "store"
        return [] if pixel is None else [PointerUse(way, operands[0], 4, pixel=pixel)]
    if not any(operand.type.kind == "pointer" for operand in operands):
        return []
    if kind == "vload":
        return [PointerUse("load", operands[1], _vector_bytes(name, step.type), operands[0])]
    if kind == "vstore":
        return [PointerUse("store", operands[2], _vector_bytes(name, operands[0].type), operands[1])]
    if kind == "atomic":
        return [PointerUse("atomic", operands[0], max(step.type.size, 4))]
    if kind in ("copy", "fill"):
        size = int(operands[2].text) if operands[2].text.isdigit() else 1
        read = [PointerUse("load", operands[1], size)] if kind == "copy" else []
        return [*read, PointerUse("store", operands[0], size)]
    if kind == "group_copy":
        size = _element_bytes(step.detail)
        return [
            PointerUse(way, operands[at], size, None, operands[2]) for way, at in (("load", 1), ("store", 0))
        ]
    if kind in ("transcendental", "arithmetic", "division") and operands[-1].type.kind == "pointer":
        return [PointerUse("store", operands[-1], step.type.size)]
    return []


def _vector_bytes(name: str, vector: Type) -> int:
    lanes = 4 if vector.lanes == 3 and "a_half" in name else vector.lanes
    return lanes * (2 if "_half" in name else vector.bits // 8)


def _element_bytes(symbol: str) -> int:
    """The size of what the first pointer of a mangled name points to."""
    found = re.search(r"PU3AS\d(?:Dv(\d+)_)?(Dh|[a-z])", symbol)
    if found is None:
        return 4
    scalar = {"c": 1, "h": 1, "s": 2, "t": 2, "Dh": 2, "l": 8, "m": 8, "d": 8}.get(found[2], 4)
    return scalar * int(found[1] or 1)


def arithmetic(step: Instruction) -> tuple[dict[str, int], int]:
    """The operations of an arithmetic instruction by kind, each lane counted, and its lanes."""
    if step.opcode in INT_BINARY or step.opcode in FLOAT_BINARY:
        kind = "division" if step.opcode.endswith(("div", "rem")) else "arithmetic"
        name = step.opcode
    elif step.opcode == "call" and step.operands:
        kind, name = step.builtin
    else:
        return {}, 0
    operand = step.operands[0].type
    lanes = max(operand.lanes, step.type.lanes)
    plain = "integer" if operand.kind != "float" else "double" if operand.bits == 64 else "float"
    if kind == "geometric":
        return _geometric(name, plain, lanes), lanes
    operations = {
        "arithmetic": {plain: lanes},
        "multiply_add": {plain: 2 * lanes},
        "division": {"integer_division" if plain == "integer" else "float_division": lanes},
        "transcendental": {"transcendental": lanes},
    }.get(kind, {})
    return operations, lanes if operations else 0


def _geometric(name: str, plain: str, lanes: int) -> dict[str, int]:
    if name in ("dot", "cross"):
        return {plain: 9 if name == "cross" else 2 * lanes - 1}
    return {plain: (2 if name == "length" else 3) * lanes - 1, "transcendental": 1}


def operations(step: Instruction) -> dict[str, int]:
    """All that an instruction adds to `Work.operations`."""
    if step.opcode in ("br", "switch"):
        return {"branch": 1} if step.operands else {}
    if step.opcode in ("icmp", "fcmp", "select"):
        return {"integer": step.operands[-1].type.lanes}
    if step.opcode in ("atomicrmw", "cmpxchg"):
        return {"atomic": 1}
    if (kind := step.builtin[0]) in ("atomic", "barrier"):
        return {kind: 1}
    if kind == "image":
        return {kind: 1} if touches(step) else {}
    return arithmetic(step)[0]
