"""Where a value lies. If a float may not fit the integer that it becomes, each device has its own answer."""

import math
from typing import NamedTuple

from clmap.analysis.inexact.constants import integer_lanes_of, lanes_of
from clmap.analysis.ir.module import Function, Instruction, Value

_MAX_DEPTH = 16
_SLACK = 2**-20
"""More than the relative error of one operation on floats."""
_WHOLE = ("floor", "ceil", "round", "rint", "trunc")
_UNSIGNED_LETTERS = ("h", "t", "j", "m")


class Interval(NamedTuple):
    """Where a value lies. For one that may be NaN, there is None in its place."""

    low: float
    high: float


class Bounds:
    def __init__(self, function: Function) -> None:
        self._definitions = function.definitions
        self._known: dict[Value, Interval | None] = {}

    def fits(self, conversion: Instruction) -> bool:
        """For `fptosi`, `fptoui`, or a `convert_` function that does not saturate."""
        name = conversion.builtin[1]
        span = self._of(conversion.operands[0], 0)
        if span is None:
            return False
        is_unsigned = conversion.opcode == "fptoui" or name.startswith("convert_u")
        least, greatest = _of_type(conversion.type.bits, is_unsigned=is_unsigned)
        if "_rt" in name:
            return least <= span.low and span.high <= greatest
        return least - 1 < span.low and span.high < greatest + 1

    def is_number(self, value: Value) -> bool:
        return self._of(value, 0) is not None

    def _of(self, value: Value, depth: int) -> Interval | None:
        if lanes := lanes_of(value):
            return None if any(map(math.isnan, lanes)) else Interval(min(lanes), max(lanes))
        step = self._definitions.get(value.text)
        if step is None or depth > _MAX_DEPTH:
            return None
        if value not in self._known:
            self._known[value] = None  # A value that a loop makes from itself has no bounds.
            self._known[value] = self._of_result(step, depth + 1)
        return self._known[value]

    def _of_result(self, step: Instruction, depth: int) -> Interval | None:
        name = step.builtin[1] if step.builtin[0] not in ("", "unknown") else step.opcode
        if name.startswith("convert_") and step.operands[0].type.kind == "int":
            name = "uitofp" if _is_unsigned(step) else "sitofp"
        if name in ("uitofp", "sitofp"):
            span = self.of_integer(step.operands[0])
            return _widened(*(_as_unsigned(span, step.operands[0].type.bits) if name == "uitofp" else span))
        spans = [self._of(value, depth) for value in step.operands if value.type.kind == "float"]
        if name in ("fmin", "fmax", "clamp"):
            # These give their limit for a NaN.
            return _limited(name, spans)
        known = [span for span in spans if span is not None]
        if not known or len(known) < len(spans):
            return None
        if (name := self._chooser(step) or name) in ("min", "max"):
            return _limited(f"f{name}", spans)
        if name in ("phi", "select", "fpext", "extractelement"):
            return Interval(min(span.low for span in known), max(span.high for span in known))
        return _computed(name, known) if all(math.isfinite(end) for span in known for end in span) else None

    def _chooser(self, step: Instruction) -> str | None:
        """`min` or `max`, for a select between the two values that it compares."""
        test = self._definitions.get(step.operands[0].text) if step.opcode == "select" else None
        if test is None or test.opcode != "fcmp" or set(test.operands) != set(step.operands[1:]):
            return None
        takes_first = test.operands == step.operands[1:]
        return {"l": "min" if takes_first else "max", "g": "max" if takes_first else "min"}.get(
            test.detail[1]
        )

    def of_integer(self, value: Value, depth: int = 0) -> Interval:
        """Taken as signed."""
        whole, step = _of_type(value.type.bits, is_unsigned=False), self._definitions.get(value.text)
        if lanes := integer_lanes_of(value):
            return Interval(min(lanes), max(lanes))
        if step is None or depth > _MAX_DEPTH or not step.operands or step.operands[-1].type.kind != "int":
            return whole
        if value not in self._known:
            self._known[value] = whole
            span = _of_integers(step, [self.of_integer(operand, depth + 1) for operand in step.operands])
            self._known[value] = span if span and whole.low <= span.low and span.high <= whole.high else whole
        return self._known[value] or whole


def _of_integers(step: Instruction, spans: list[Interval]) -> Interval | None:
    name, first, last, bits = step.builtin[1] or step.opcode, spans[0], spans[-1], step.operands[0].type.bits
    is_unsigned = name in ("zext", "umin", "umax") or bool(step.builtin[1] and _is_unsigned(step))
    if is_unsigned:
        spans = [_as_unsigned(span, bits) for span in spans]
    if name in ("zext", "sext", "trunc", "freeze") or (name.startswith("convert_") and "_sat" not in name):
        return spans[0]
    if name in ("min", "max", "clamp", "smin", "smax", "umin", "umax"):
        return _limited(name if name == "clamp" else f"f{name[-3:]}", [*spans])
    if name in ("and", "urem") and last.low >= 0:
        return Interval(0, last.high)
    if name == "lshr" and last.low > 0:
        return Interval(0, 2 ** max(bits - last.low, 0) - 1)
    if name == "add":
        return Interval(first.low + last.low, first.high + last.high)
    return Interval(first.low - last.high, first.high - last.low) if name == "sub" else None


def _is_unsigned(call: Instruction) -> bool:
    """A mangled name ends in the letter of its last parameter, or in a reference to an earlier one."""
    return call.detail.removesuffix("S_").removesuffix("S_").endswith(_UNSIGNED_LETTERS)


def _as_unsigned(span: Interval, bits: int) -> Interval:
    return span if span.low >= 0 else _of_type(bits, is_unsigned=True)


def _of_type(bits: int, *, is_unsigned: bool) -> Interval:
    return Interval(0, 2**bits - 1) if is_unsigned else Interval(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _widened(*ends: float) -> Interval:
    low, high = min(ends), max(ends)
    return Interval(low - abs(low) * _SLACK, high + abs(high) * _SLACK)


def _limited(name: str, spans: list[Interval | None]) -> Interval | None:
    if name == "clamp":
        return _limited("fmin", [_limited("fmax", spans[:2]), spans[2]])
    if not any(spans):
        return None
    lows, highs = zip(*(span or Interval(-math.inf, math.inf) for span in spans), strict=True)
    pick = min if name == "fmin" else max
    return Interval(pick(lows), pick(highs))


def _computed(name: str, spans: list[Interval]) -> Interval | None:
    first, last = spans[0], spans[-1]
    if name in ("fmuladd", "fma", "mad"):
        product = _computed("fmul", spans[:2])
        return product and _computed("fadd", [product, last])
    if name == "fmul":
        return _widened(*(one * other for one in first for other in last))
    if name == "fadd":
        return _widened(first.low + last.low, first.high + last.high)
    if name == "fsub":
        return _widened(first.low - last.high, first.high - last.low)
    if name == "fneg":
        return Interval(-first.high, -first.low)
    if name == "fabs":
        return Interval(0, max(map(abs, first)))
    return Interval(math.floor(first.low), math.ceil(first.high)) if name in _WHOLE else None
