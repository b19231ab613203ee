"""Whether a float is sure to fit the integer that it becomes. If not, each device has its own answer."""

import math
from typing import NamedTuple

from clmap.analysis.inexact.constants import lanes_of
from clmap.analysis.ir.module import Function, Instruction, Value
from clmap.analysis.safety.uniformity import number

_MAX_DEPTH = 16
_SLACK = 2**-20
"""More than the relative error of one operation on floats."""
_WHOLE = ("floor", "ceil", "round", "rint", "trunc")
_UNSIGNED_LETTERS = ("h", "t", "j", "m")
"""How a mangled name ends if its last parameter is unsigned."""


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
            name = "uitofp" if step.detail.endswith(_UNSIGNED_LETTERS) else "sitofp"
        if name in ("uitofp", "sitofp"):
            return _widened(*self._of_integer(step.operands[0], is_unsigned=name == "uitofp"))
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

    def _of_integer(self, value: Value, *, is_unsigned: bool) -> Interval:
        whole = _of_type(value.type.bits, is_unsigned=is_unsigned)
        step = self._definitions.get(value.text)
        if step is None or not step.operands:
            return whole
        if step.opcode == "zext":
            return _of_type(step.operands[0].type.bits, is_unsigned=True)
        if (constant := number(step.operands[-1]) or 0) > 0:
            if step.opcode in ("and", "urem"):
                return Interval(0, constant)
            if step.opcode == "lshr":
                return Interval(0, 2 ** max(value.type.bits - constant, 0) - 1)
        return whole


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
