"""Follows short vectors lane by lane, for kernels that keep their coordinates in an `int2`."""

import re
from collections.abc import Callable
from dataclasses import replace

from clmap.analysis.ir.module import Instruction, Value
from clmap.analysis.ir.types import Type
from clmap.analysis.work.expressions import Expressions

_MAX_LANES = 4
_ELEMENT = re.compile(r"(?:i\d+|float|double) ([^,>)]+)")


def constant_lanes(value: Value) -> list[Value]:
    """The lanes of a vector that is written out, splatted or zero."""
    texts = _ELEMENT.findall(value.text)[-value.type.lanes :] or [value.text]
    return [Value(_scalar(value.type), texts[at % len(texts)]) for at in range(value.type.lanes)]


def vector_value(
    table: Expressions,
    step: Instruction,
    inputs: list[int],
    scalar_value: Callable[[Instruction, list[int]], int],
) -> int | None:
    kinds = [step.type, *(operand.type for operand in step.operands)]
    width = max(kind.lanes for kind in kinds)
    if width > _MAX_LANES or any(kind.kind == "pointer" for kind in kinds) or step.opcode == "bitcast":
        return None
    lanes = [lanes_of(table, value, kind, width) for value, kind in zip(inputs, kinds[1:], strict=True)]
    name = step.builtin[1] if step.opcode == "call" else step.opcode
    if name in ("extractelement", "insertelement"):
        at = table.number(inputs[-1])
        if at not in range(width):
            return None
        return (
            lanes[0][at]
            if name == "extractelement"
            else table.node("vector", *lanes[0][:at], inputs[1], *lanes[0][at + 1 :])
        )
    if name == "shufflevector":
        sources = lanes[0][: kinds[1].lanes] + lanes[1]
        return table.node("vector", *(sources[table.number(at)] for at in lanes[2][: step.type.lanes]))
    if name in ("any", "all"):
        signs = [table.apply("negative", lane) for lane in lanes[0]]
        return table.any(*signs) if name == "any" else table.all(*signs)
    if step.type.lanes == 1 and step.opcode not in ("icmp", "fcmp"):
        return None
    operands = tuple(Value(_scalar(operand.type), operand.text) for operand in step.operands)
    one_lane = replace(step, type=_scalar(step.type), operands=operands)
    return table.node(
        "vector", *(scalar_value(one_lane, list(values)) for values in zip(*lanes, strict=True))
    )


def _scalar(kind: Type) -> Type:
    return kind.members[0] if kind.lanes > 1 else kind


def lanes_of(table: Expressions, value: int, kind: Type, width: int) -> list[int]:
    """A scalar stands for itself in every lane."""
    operation, operands, _ = table.nodes[value]
    if operation == "vector":
        return [operands[at % len(operands)] for at in range(width)]
    return [table.unknown(value, identity=(value, at)) if kind.lanes > 1 else value for at in range(width)]
