"""How a value differs between the work-items of one group.

A `Spread` says that the value is a part that the whole group shares, plus a multiple of each local id. That
holds modulo the value's width, so nothing here assumes that integers do not overflow.
"""

from collections.abc import Sequence
from typing import NamedTuple

from clmap.analysis.ir.module import Instruction, Value

_ALL_BITS = 64
_PURE = ("arithmetic", "transcendental", "multiply_add", "division", "geometric", "free", "vload", "image")
_GROUP_WIDE = ("work_group_all", "work_group_any", "work_group_broadcast", "work_group_reduce")
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


class Spread(NamedTuple):
    zeros: int = 0
    """How many low bits of the shared part are 0."""
    steps: tuple[int, ...] = (0, 0, 0)
    """What the value gains from one local id to the next, in each dimension."""
    known: bool = True


UNIFORM = Spread()
VARYING = Spread(known=False)


def is_uniform(spread: Spread) -> bool:
    return spread.known and not any(spread.steps)


def either(first: Spread, second: Spread) -> Spread:
    """One of two values, where the whole group makes the same choice."""
    if first.known and second.known and first.steps == second.steps:
        return Spread(min(first.zeros, second.zeros), first.steps)
    return VARYING


def number(value: Value) -> int | None:
    return int(value.text) if value.type.kind == "int" and value.text.lstrip("-").isdigit() else None


def of_number(value: int | None) -> Spread:
    if value is None:
        return UNIFORM
    return Spread((value & -value).bit_length() - 1 if value else _ALL_BITS)


def result(step: Instruction, inputs: Sequence[Spread], group: Sequence[int] | None) -> Spread:
    """Of any instruction but a phi or a call to a helper. `group` is the local size, if the kernel fixes it.

    Work-items that read one address are taken to see one value, as they do in a kernel with no data race.
    """
    if step.opcode == "call":
        return _call(step, inputs, group)
    if step.opcode in ("alloca", "atomicrmw", "cmpxchg") or (step.opcode == "load" and step.detail):
        return VARYING
    if step.type.kind == "int" and all(spread.known for spread in inputs):
        scalars = all(value.type.kind == "int" and value.type.lanes == 1 for value in step.operands)
        if scalars and (found := _integer(step, inputs, group)) is not None:
            return found
    return UNIFORM if all(map(is_uniform, inputs)) else VARYING


def _call(step: Instruction, inputs: Sequence[Spread], group: Sequence[int] | None) -> Spread:
    kind, name = step.builtin
    if name in ("get_local_id", "get_global_id"):
        axis = number(step.operands[0])
        if axis is None or axis not in range(3):
            return VARYING
        steps = tuple(int(at == axis and (group is None or group[at] > 1)) for at in range(3))
        return Spread(_ALL_BITS if name == "get_local_id" else 0, steps)
    if name.startswith(_GROUP_WIDE) and kind == "barrier":
        return UNIFORM
    pure = kind in _PURE or (kind == "query" and "linear_id" not in name)
    return UNIFORM if pure and all(map(is_uniform, inputs)) else VARYING


def _integer(step: Instruction, inputs: Sequence[Spread], group: Sequence[int] | None) -> Spread | None:
    """None where nothing is known beyond whether the operands are uniform."""
    opcode, first, second = step.opcode, inputs[0], inputs[-1]
    constant = number(step.operands[-1])
    if opcode == "trunc":
        return first
    if opcode in ("zext", "sext"):
        return first if _varying_bits(first, step.operands[0], group) is not None else None
    if opcode in ("add", "sub") or (opcode == "or" and "disjoint" in step.detail):
        sign = -1 if opcode == "sub" else 1
        steps = tuple(a + sign * b for a, b in zip(first.steps, second.steps, strict=True))
        return Spread(min(first.zeros, second.zeros), steps)
    if opcode == "shl" and constant is not None and 0 <= constant < step.type.bits:
        return _times(first, 1 << constant)
    if opcode == "mul" and constant is not None:
        return _times(first, constant)
    if opcode == "mul" and (constant := number(step.operands[0])) is not None:
        return _times(second, constant)
    if opcode == "icmp" and step.detail not in ("eq", "ne"):
        order, (left, right) = step.detail[1:], step.operands
        if _falls_on_one_side(first, order, second, right, group):
            return UNIFORM
        return UNIFORM if _falls_on_one_side(second, _MIRRORED[order], first, left, group) else None
    low = _varying_bits(first, step.operands[0], group)
    if low is None or constant is None:
        return None
    if opcode == "and" and of_number(constant).zeros >= low:
        return of_number(constant)
    drops_low_bits = (opcode in ("lshr", "ashr") and constant >= low) or (
        opcode == "udiv" and of_number(constant).zeros >= low
    )
    return UNIFORM if drops_low_bits else None


def _times(spread: Spread, factor: int) -> Spread:
    zeros = min(spread.zeros + of_number(factor).zeros, _ALL_BITS)
    return Spread(zeros, tuple(step * factor for step in spread.steps))


def _varying_bits(spread: Spread, value: Value, group: Sequence[int] | None) -> int | None:
    """How many low bits hold the ids' part. None if that part may carry into the rest, or reach the sign."""
    if not any(spread.steps):
        return 0
    if min(spread.steps) < 0:
        return None
    sizes = group or (1 << 16,) * 3  # No device has a group this long.
    bits = sum(step * (size - 1) for step, size in zip(spread.steps, sizes, strict=True)).bit_length()
    return bits if bits <= spread.zeros and bits < value.type.bits else None


def _falls_on_one_side(
    spread: Spread, order: str, bound: Spread, bound_value: Value, group: Sequence[int] | None
) -> bool:
    """As `32 * group + id < 32 * n` does for every id below 32: the bound lies between two tiles."""
    bits = _varying_bits(spread, bound_value, group)
    if bits is None or not is_uniform(bound):
        return False
    if order in ("le", "gt"):
        last = number(bound_value)
        bound = of_number(None if last is None else last + 1)
    return bound.zeros >= bits
