"""Proves that a launch writes every byte of a buffer and reads none, so its old contents are not needed."""

from typing import NamedTuple

from clmap.analysis.ir.module import Function, Instruction, Value
from clmap.analysis.safety.control import Branching
from clmap.analysis.safety.proofs import UNDEFINED
from clmap.analysis.safety.uniformity import number

_MAX_DEPTH = 10
"""Of the casts, sums and products in an index."""


class _Line(NamedTuple):
    """`step * get_global_id(0) + start`. Neither is negative, so no part of a sum is above the whole."""

    step: int
    start: int

    def plus(self, other: "_Line", times: int = 1) -> "_Line":
        return _Line(self.step + times * other.step, self.start + times * other.start)


_NOTHING = _Line(0, 0)


def overwritten_bytes_per_item(kernel: Function, parameter: Value) -> int:
    """`n` if work-item `i` always writes bytes `i * n` up to `(i + 1) * n`, and does no more with it."""
    writes = _writes(kernel, parameter) if parameter.type.space == "global" else None
    if not writes:
        return 0
    item_bytes = writes[0][1].step
    if any(line.step != item_bytes or line.start + size > item_bytes for _, line, size in writes):
        return 0
    control, always, block = Branching(kernel), set(), next(iter(kernel.blocks))
    while block:
        always.add(block)
        block = control.join(block)
    covered = 0
    for start, size in sorted((line.start, size) for block, line, size in writes if block in always):
        if start <= covered:
            covered = max(covered, start + size)
    return item_bytes if covered == item_bytes else 0


def _writes(kernel: Function, parameter: Value) -> list[tuple[str, _Line, int]] | None:
    """The block, the address and the size of each. None if the pointer has a use that is not such a write."""
    writes = []
    for block, steps in kernel.blocks.items():
        for step in steps:
            for position, operand in enumerate(step.operands):
                if operand.type.kind != "pointer" or parameter.text not in kernel.roots(operand.text):
                    continue
                if operand in step.pointer_sources():
                    continue
                address, written = _address(kernel, operand), _written(kernel, step, position)
                if address is None or written is None:
                    return None
                writes.append((block, address.plus(written[0]), written[1]))
    return writes


def _written(kernel: Function, step: Instruction, position: int) -> tuple[_Line, int] | None:
    """How far past the pointer the step writes, and how many bytes."""
    stored = step.operands[0]
    size = stored.type.lanes * stored.type.bits // 8
    if stored.type.kind not in ("int", "float") or _has_undefined_part(kernel, stored):
        return None
    if step.opcode == "store" and position == 1:
        return _NOTHING, size
    kind, name = step.builtin
    if kind == "vstore" and "half" not in name and (index := _index(kernel, step.operands[1])):
        return _NOTHING.plus(index, size), size
    return None


def _has_undefined_part(kernel: Function, value: Value) -> bool:
    """As the fourth lane of a `float3` is, which a compiler need not store."""
    made = kernel.definitions.get(value.text)
    lanes = made.operands[2] if made and made.opcode == "shufflevector" else value
    return not lanes.text.startswith("%") and any(word in lanes.text for word in UNDEFINED)


def _address(kernel: Function, pointer: Value) -> _Line | None:
    """Bytes from the parameter."""
    address = _NOTHING
    while step := kernel.definitions.get(pointer.text):
        if step.opcode == "getelementptr" and (offset := _offset(kernel, step)):
            address = address.plus(offset)
        elif step.opcode not in ("bitcast", "addrspacecast"):
            return None
        pointer = step.operands[0]
    return address


def _offset(kernel: Function, step: Instruction) -> _Line | None:
    offset, element = _NOTHING, step.element
    for position, operand in enumerate(step.operands[1:]):
        if (index := _index(kernel, operand)) is None:
            return None
        if position and element.kind == "struct":
            offset, element = (
                offset.plus(_Line(0, element.offsets[index.start])),
                element.members[index.start],
            )
        else:
            element = element.members[0] if position else element
            offset = offset.plus(index, element.size)
    return offset


def _index(kernel: Function, value: Value, depth: int = 0) -> _Line | None:
    if (constant := number(value)) is not None:
        return _Line(0, constant) if constant >= 0 else None
    step = kernel.definitions.get(value.text)
    if step is None or step.type.kind != "int" or step.type.bits < 32 or depth > _MAX_DEPTH:
        return None
    if step.opcode == "call":
        is_id = step.builtin[1] == "get_global_id" and step.operands[0].text == "0"
        return _Line(1, 0) if is_id else None
    if step.opcode in ("trunc", "zext", "sext"):
        return _index(kernel, step.operands[0], depth + 1)
    if step.opcode not in ("add", "mul", "shl"):
        return None
    first, second = (_index(kernel, operand, depth + 1) for operand in step.operands)
    if first is None or second is None:
        return None
    if step.opcode == "add":
        return first.plus(second)
    if step.opcode == "shl":
        return _NOTHING.plus(first, 1 << second.start) if not second.step and second.start < 31 else None
    line, factor = (second, first) if second.step else (first, second)
    return None if factor.step else _NOTHING.plus(line, factor.start)
