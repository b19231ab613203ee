"""The symbolic value of one instruction. Integers are taken not to overflow."""

import struct
from collections.abc import Sequence

from clmap.analysis.ir.module import CASTS, Instruction, Value
from clmap.analysis.work.expressions import ONE, ZERO, Expressions
from clmap.analysis.work.vectors import constant_lanes, vector_value

_UNCHANGED = CASTS - {"bitcast", "inttoptr"} | {"freeze"}
_FUNCTIONS = {
    **dict.fromkeys(("min", "smin", "umin", "fmin", "minnum"), "min"),
    **dict.fromkeys(("max", "smax", "umax", "fmax", "maxnum"), "max"),
    **dict.fromkeys(("abs", "fabs"), "abs"),
    **dict.fromkeys(("pow", "pown", "powr"), "real_power"),
    **dict.fromkeys(("round", "rint"), "round"),
    **{name: name for name in ("sqrt", "floor", "ceil", "log", "log2", "exp2")},
    "trunc": "truncate",
    "divide": "ratio",
}


def literal(table: Expressions, value: Value) -> int:
    if value.type.lanes > 1:
        return table.node("vector", *(literal(table, lane) for lane in constant_lanes(value)))
    text = value.text
    if value.type.kind == "pointer" or text in ("false", "zeroinitializer", "undef", "poison"):
        return ZERO
    if text == "true":
        return ONE
    try:
        if text.startswith("0x"):
            return table.constant(struct.unpack(">d", int(text, 16).to_bytes(8, "big"))[0])
        return table.constant(int(text) if value.type.kind == "int" else float(text))
    except ValueError:
        return table.unknown()


class Semantics:
    def __init__(self, table: Expressions, grouped: Sequence[bool]) -> None:
        """In a dimension that is not `grouped`, the launch counts as one work-group."""
        self._table = table
        self._grouped = grouped

    def value(self, step: Instruction, inputs: list[int]) -> int:
        table, opcode = self._table, step.opcode
        found = None
        if step.type.lanes > 1 or any(operand.type.lanes > 1 for operand in step.operands):
            found = vector_value(table, step, inputs, self.value)
        elif opcode == "getelementptr":
            found = self._address(step, inputs)
        elif opcode == "call":
            found = self._call(step, inputs)
        elif opcode in ("icmp", "fcmp"):
            found = self._compare(step, *inputs)
        elif opcode == "select":
            found = self.choose(step, *inputs)
        elif opcode == "alloca":
            found = ZERO
        elif len(inputs) == 1:
            found = self._unary(step, inputs[0])
        elif len(inputs) == 2:
            found = self._logic(opcode, *inputs) if step.type.bits == 1 else self._binary(step, *inputs)
        return table.unknown(*inputs) if found is None else found

    def choose(self, step: Instruction, condition: int, chosen: int, otherwise: int) -> int:
        table = self._table
        if step.type.bits != 1 or chosen == otherwise:
            return table.select(condition, chosen, otherwise)
        if ONE in (chosen, otherwise):
            return (
                table.any(condition, otherwise)
                if chosen == ONE
                else table.any(table.negate(condition), chosen)
            )
        return table.either(table.all(condition, chosen), table.all(table.negate(condition), otherwise))

    def _address(self, step: Instruction, inputs: list[int]) -> int:
        table = self._table
        address, inner = inputs[0], step.element
        for position, index in enumerate(inputs[1:]):
            if position and inner.kind == "struct":
                member = table.number(index)
                address, inner = table.add(address, ONE, inner.offsets[member]), inner.members[member]
            else:
                inner = inner.members[0] if position else inner
                address = table.add(address, index, inner.size)
        return address

    def _unary(self, step: Instruction, value: int) -> int | None:
        table, opcode = self._table, step.opcode
        if opcode == "fneg" or (opcode == "sext" and step.operands[0].type.bits == 1):
            return table.subtract(ZERO, value)
        if opcode == "trunc" and step.type.bits == 1:
            return table.negate(table.apply("zero", self._masked(value, 1)))
        if opcode in ("fptosi", "fptoui"):
            return table.node("truncate", value)
        if opcode in _UNCHANGED or (opcode == "bitcast" and step.type.kind == "pointer"):
            return value
        return None

    def _logic(self, opcode: str, left: int, right: int) -> int | None:
        table = self._table
        if opcode == "xor":
            return table.either(table.all(left, table.negate(right)), table.all(table.negate(left), right))
        return (
            table.all(left, right) if opcode == "and" else table.any(left, right) if opcode == "or" else None
        )

    def _binary(self, step: Instruction, left: int, right: int) -> int | None:
        table, opcode = self._table, step.opcode
        constant = table.number(right)
        if opcode in ("add", "fadd") or (opcode == "or" and self._disjoint(step, left, constant)):
            return table.add(left, right)
        if opcode in ("sub", "fsub"):
            return table.subtract(left, right)
        if opcode in ("mul", "fmul"):
            return table.multiply(left, right)
        if opcode == "fdiv":
            return (
                table.multiply(left, table.constant(1 / constant))
                if constant
                else table.node("ratio", left, right)
            )
        if opcode in ("sdiv", "udiv", "srem", "urem"):
            quotient = self._exactly(left, constant) or table.node("divide", left, right)
            return quotient if "div" in opcode else table.subtract(left, table.multiply(quotient, right))
        if opcode == "shl":
            scale = (
                table.node("power", table.constant(2), right)
                if constant is None
                else table.constant(1 << constant % 64)
            )
            return table.multiply(left, scale)
        if opcode == "lshr" and constant == step.type.bits - 1:
            return table.apply("negative", left)
        if opcode in ("lshr", "ashr"):
            return (
                table.node("shift", left, right) if constant is None else self._shifted(left, constant % 64)
            )
        if opcode == "xor" and constant == -1:
            return table.subtract(right, left)
        if opcode == "and" and constant is not None:
            return self._masked(left, constant)
        return table.node(opcode, left, right) if opcode in ("and", "or", "xor") else None

    def _disjoint(self, step: Instruction, left: int, constant: int | None) -> bool:
        if "disjoint" in step.detail:
            return True
        return (
            constant is not None and constant >= 0 and bool(self._exactly(left, 1 << constant.bit_length()))
        )

    def _exactly(self, value: int, divisor: int | None) -> int | None:
        terms = self._table.terms(value)
        if not divisor or any(factor % divisor for factor in terms.values()):
            return None
        return self._table.polynomial({product: factor // divisor for product, factor in terms.items()})

    def _shifted(self, value: int, bits: int) -> int:
        return self._exactly(value, 1 << bits) or self._table.node("shift", value, self._table.constant(bits))

    def _masked(self, value: int, mask: int) -> int:
        """A run of bits as a difference of shifts, so that `(i & ~7) + (i & 7)` is seen to be `i`."""
        table = self._table
        low = (mask & -mask).bit_length() - 1
        above = mask + (mask & -mask)
        if mask == 0 or above & (above - 1):
            return table.node("and", value, table.constant(mask))
        kept = table.add(ZERO, self._shifted(value, low), 1 << low)
        # Masks of 31 bits and more are how LLVM writes casts.
        return (
            table.add(kept, self._shifted(value, above.bit_length() - 1), -above)
            if 0 < above < 2**31
            else kept
        )

    def _compare(self, step: Instruction, left: int, right: int) -> int | None:
        table, predicate = self._table, step.detail
        relation, bits = predicate[-2:], step.operands[0].type.bits
        if step.opcode == "icmp" and bits < 32 and predicate[0] != "s" and (table.number(right) or 0) < 0:
            # LLVM prints a uchar's 200 as -56.
            right = table.add(right, ONE, 1 << bits)
        if relation in ("eq", "ne"):
            null = any(operand.text == "null" for operand in step.operands)
            equal = ZERO if null else table.apply("zero", table.subtract(left, right))
            return equal if relation == "eq" else table.negate(equal)
        if relation not in ("lt", "le", "gt", "ge"):
            return {"ord": ONE, "uno": ZERO}.get(predicate)
        if relation in ("gt", "le"):
            left, right = right, left
        less = table.apply("negative", table.subtract(left, right))
        if step.opcode == "icmp" and predicate[0] == "u":
            less = self._unsigned_less(left, right, less)
        return less if relation in ("lt", "gt") else table.negate(less)

    def _unsigned_less(self, left: int, right: int, less: int) -> int:
        """LLVM folds `a <= i && i < b` into one unsigned comparison, in which negative numbers are large."""
        table = self._table
        left_small, right_small = table.apply("non_negative", left), table.apply("non_negative", right)
        if table.number(right) is not None:
            return table.all(left_small, less) if right_small == ONE else table.any(left_small, less)
        if table.number(left) is not None:
            right_large = table.negate(right_small)
            return table.any(right_large, less) if left_small == ONE else table.all(right_large, less)
        return table.all(left_small, less)

    def _call(self, step: Instruction, inputs: list[int]) -> int | None:
        table = self._table
        kind, name = step.builtin
        if kind == "query":
            return self._query(name, table.number(inputs[0]) if inputs else 0)
        if kind == "atomic":
            # An atomic returns a different value to each work-item, so its result depends on every id.
            return table.unknown(*inputs, *(table.variable("item", axis) for axis in range(3)))
        if name in _FUNCTIONS:
            return table.node(_FUNCTIONS[name], *inputs[: 1 if name == "abs" else 2])
        if name in ("mul24", "mad24", "mad", "fma", "fmuladd"):
            return table.add(table.multiply(*inputs[:2]), inputs[2] if inputs[2:] else ZERO)
        if name == "clamp":
            return table.node("min", table.node("max", *inputs[:2]), inputs[2])
        if name == "select":
            return table.select(table.apply("zero", inputs[2]), *inputs[:2])
        if name == "usub" and ".sat." in step.detail:
            return table.node("max", table.subtract(*inputs), ZERO)
        if name.startswith("convert_"):
            return (
                table.node("truncate", *inputs)
                if step.operands[0].type.kind == "float" and step.type.kind == "int"
                else inputs[0]
            )
        return None

    def _query(self, name: str, axis: int | None) -> int | None:
        table = self._table
        if name.endswith("linear_id"):
            scope = "local" if "local" in name else "global"
            total = ZERO
            for inner in (2, 1, 0):
                total = table.multiply(total, self._coordinate(f"get_{scope}_size", inner))
                total = table.add(total, self._coordinate(f"get_{scope}_id", inner))
            return total
        if name == "get_work_dim":
            return table.variable("dimensions", 0)
        if axis is None:
            return table.unknown(*(table.variable("item", axis) for axis in range(3)))
        return self._coordinate(name, axis) if axis in range(3) else int(name.endswith(("size", "groups")))

    def _coordinate(self, name: str, axis: int) -> int:
        table = self._table
        if name == "get_global_id":
            start = table.multiply(table.variable("group", axis), table.variable("local_size", axis))
            return table.add(table.variable("item", axis), start if self._grouped[axis] else ZERO)
        kinds = {"get_local_id": "item", "get_group_id": "group", "get_enqueued_local_size": "local_size"}
        return ZERO if name == "get_global_offset" else table.variable(kinds.get(name, name[4:]), axis)
