"""Exact operations on which drivers differ for some operands, as on an integer's division by zero.

A rehearsal shows whether sizes and ids keep clear of those. What a buffer holds may change at any time.
"""

from collections import defaultdict
from collections.abc import Iterable

from clmap.analysis.inexact.bounds import Bounds
from clmap.analysis.inexact.constants import integer_lanes_of
from clmap.analysis.ir.effects import touches
from clmap.analysis.ir.graphs import closure
from clmap.analysis.ir.module import Function, Instruction, Value
from clmap.analysis.summary import Freedom, Inexact

BY_ZERO = Inexact(Freedom.ACCURACY, "an integer's division by zero", "an integer")

_DIVISIONS = ("sdiv", "udiv", "srem", "urem")
_SAME_NUMBER = ("zext", "sext", "trunc", "freeze")


class Operands:
    def __init__(self, function: Function, bounds: Bounds) -> None:
        self._function, self._bounds = function, bounds
        steps, users = list(function.instructions()), defaultdict(list)
        for step in (step for step in steps if step.name):
            for operand in step.operands:
                users[operand.text].append(step.name)

        def following(starts: Iterable[Instruction]) -> set[str]:
            return closure((step.name for step in starts), lambda name: users[name])

        varying = following(step for step in steps if step.opcode == "phi" or step.builtin[1].endswith("_id"))
        self._data = following(step for step in steps if step.name in varying and touches(step))
        self._tested = {self._core(v) for step in steps if step.opcode == "icmp" for v in step.operands}

    def cause(self, step: Instruction) -> Inexact | None:
        """Why devices may give different answers for the very same operands."""
        name, operands = step.builtin[1], step.operands
        if step.opcode in _DIVISIONS:
            return BY_ZERO if self._is_unchecked(operands[1]) and self._may_be_zero(operands[1]) else None
        if name in ("mul24", "mad24"):
            spans = (self._bounds.of_integer(v) for v in operands[:2] if self._is_unchecked(v))
            words = f"{name} beyond 24 bits" * any(s.low < -(2**23) or s.high >= 2**23 for s in spans)
        elif name == "clamp":
            words = "clamp with limits in no order" * any(map(self._is_unchecked, operands[1:]))
        elif name == "step":
            # Intel's CPU driver gets this and the next wrong.
            is_open = (v.text in self._data and not self._bounds.is_number(v) for v in operands)
            words = "the step of a NaN" * any(is_open)
        else:
            words = name * (name == "mad_sat")
        return Inexact(Freedom.ACCURACY, words, "its result") if words else None

    def divisors(self) -> set[str]:
        """The values that are divided by as they are, with no test."""
        divisions = (step for step in self._function.instructions() if step.opcode in _DIVISIONS)
        return {self._core(step.operands[1]) for step in divisions} - self._tested

    def _is_unchecked(self, value: Value) -> bool:
        """A kernel that compares it is taken to keep it in range."""
        return value.text in self._data and self._core(value) not in self._tested

    def _may_be_zero(self, value: Value) -> bool:
        span, step = self._bounds.of_integer(value), self._function.definitions.get(self._core(value))
        if step and step.opcode == "or" and all(integer_lanes_of(step.operands[1]) or [0]):
            return False
        return span.low <= 0 <= span.high and not (step and step.opcode == "select")

    def _core(self, value: Value) -> str:
        while (step := self._function.definitions.get(value.text)) and step.opcode in _SAME_NUMBER:
            value = step.operands[0]
        return value.text
