"""Comparisons of floats that are no discontinuity, as those of a maximum, a clamp and a ReLU are not.

Such a comparison only chooses between two values, and the two are equal wherever the compared ones are. So
it does not matter on which side a value falls that is near the edge.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from clmap.analysis.inexact.constants import lanes_of
from clmap.analysis.ir.effects import touches
from clmap.analysis.ir.module import Function, Instruction, Value

_MAX_DEPTH = 6
_ROUNDING = 2**-22
_ORDERINGS = ("isgreater", "isgreaterequal", "isless", "islessequal")
_CARRYING = ("and", "or", "xor", "select", "freeze", "sext", "zext", "uitofp", "sitofp")
"""Each lane of their result depends on the answer in that lane, so their own uses are looked at in turn."""
_TESTS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_FOLDED: dict[str, Callable[..., float]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "fneg": operator.neg,
    "fabs": abs,
    "fmuladd": lambda a, b, c: a * b + c,
    **dict.fromkeys(("fpext", "fptrunc"), float),
    **dict.fromkeys(("fmin", "min"), min),
    **dict.fromkeys(("fmax", "max"), max),
    **{name: getattr(math, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh")},
}


class _Boundary(NamedTuple):
    """Where a comparison's answer changes: `old` has the value of `new`."""

    old: Value
    new: Value


class HarmlessComparisons:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._users: defaultdict[str, list[Instruction]] = defaultdict(list)
        self._block_of = {block[-1]: label for label, block in function.blocks.items()}
        for step in function.instructions():
            for operand in step.operands:
                self._users[operand.text].append(step)

    def is_harmless(self, test: Instruction) -> bool:
        """Whether all that the comparison's answer does is to make such choices."""
        if test.detail[1:] not in _TESTS and test.builtin[1] not in _ORDERINGS:
            return False
        first, second = test.operands
        # Either compared value may be made from the other, as in `x > x * slope`.
        edges = [_Boundary(old, new) for old, new in ((first, second), (second, first)) if not lanes_of(old)]
        answers = [test]
        for answer in answers:
            for user in self._users[answer.name]:
                if any(self._does_not_matter(answer.name, user, edge) for edge in edges):
                    continue
                if user.opcode not in _CARRYING:
                    return False
                answers += [] if user in answers else [user]
        return True

    def _does_not_matter(self, answer: str, user: Instruction, edge: _Boundary) -> bool:
        places = [at for at, operand in enumerate(user.operands) if operand.text == answer]
        if user.opcode == "select" and places == [0]:
            return self._meet(user.operands[1], user.operands[2], edge)
        if user.builtin == ("arithmetic", "select") and places == [2]:
            return self._meet(user.operands[0], user.operands[1], edge)
        if (user.opcode == "fmul" or user.builtin[0] == "multiply_add") and places in ([0], [1]):
            # As in `x * (x > 0)`.
            return self._term(user.operands[1 - places[0]], edge) == 0.0
        return user.opcode == "br" and self._sides_meet(user, edge)

    def _sides_meet(self, branch: Instruction, edge: _Boundary) -> bool:
        """Whether both ways on from a branch leave the same values, and the same memory, where they join."""
        blocks, start = self._function.blocks, self._block_of[branch]
        paths = [self._path(label, edge) for label in branch.labels]
        join = next((label for label in paths[0] if label in paths[1]), None)
        if join is None:
            return False
        sides = [[start, *path[: path.index(join)]] for path in paths]
        for phi in (step for step in blocks[join] if step.opcode == "phi"):
            first, second = (phi.operands[phi.labels.index(side[-1])] for side in sides)
            if not self._meet(first, second, edge):
                return False
        effects = [
            [step for label in side[1:] for step in blocks[label] if _has_effect(step)] for side in sides
        ]
        if any(len(steps) > 1 or steps[0].opcode != "store" for steps in effects if steps):
            return False
        stores = [steps[0].operands for steps in effects if steps]
        if len(stores) == 1 and (before := _held_at(stores[0][1], blocks[start])):
            return self._meet(stores[0][0], before, edge)
        is_one_place = len(stores) == 2 and self._address(stores[0][1]) == self._address(stores[1][1])
        return self._meet(stores[0][0], stores[1][0], edge) if is_one_place else not stores

    def _address(self, pointer: Value) -> Hashable:
        """Each side of a branch may work the same one out again."""
        step = self._function.definitions.get(pointer.text)
        return (step.element, step.operands) if step and step.opcode == "getelementptr" else pointer

    def _path(self, label: str, edge: _Boundary) -> list[str]:
        """The blocks that are sure to run from this one on, up to the first where values join."""
        path = [label]
        while len(path) < _MAX_DEPTH and (block := self._function.blocks[path[-1]])[0].opcode != "phi":
            answer = self._term(block[-1].operands[0], edge) if block[-1].operands else True
            if block[-1].opcode != "br" or not isinstance(answer, bool):
                break
            path.append(block[-1].labels[not answer])
        return path

    def _meet(self, first: Value, second: Value, edge: _Boundary) -> bool:
        return _are_equal(self._term(first, edge), self._term(second, edge))

    def _term(self, value: Value, edge: _Boundary, depth: int = 0) -> Hashable:
        """The value at the edge: a number if it can be worked out, or else an expression."""
        value = edge.new if value.text == edge.old.text else value
        if len(lanes := lanes_of(value)) == 1:
            return lanes[0]
        step = self._function.definitions.get(value.text)
        if step is None or step.opcode == "load":
            return value.text
        if value.text == edge.new.text or step.opcode == "phi" or depth > _MAX_DEPTH:
            return (value.text,)
        terms = [self._term(operand, edge, depth + 1) for operand in step.operands]
        folded = _folded(step, terms)
        return (value.text, *terms) if folded is None else folded


def _held_at(pointer: Value, block: list[Instruction]) -> Value | None:
    """What the pointer points to at the end of the block, if the block has loaded or stored that."""
    for step in reversed(block):
        if step.opcode == "load" and step.operands[0] == pointer:
            return Value(step.type, step.name)
        if _has_effect(step):
            return step.operands[0] if step.opcode == "store" and step.operands[1] == pointer else None
    return None


def _are_equal(first: Hashable, second: Hashable) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=_ROUNDING)
    return first == second


def _folded(step: Instruction, terms: list[Hashable]) -> Hashable | None:
    name = step.builtin[1] if step.builtin[0] not in ("", "unknown") else step.opcode
    numbers = [term for term in terms if isinstance(term, float)]
    if name == "select" and step.opcode == "select" and isinstance(terms[0], bool):
        return terms[1] if terms[0] else terms[2]
    if name == "fmul" and 0.0 in numbers and any(isinstance(term, str) for term in terms):
        # Zero times an argument or a loaded value. Any other factor might grow as the first one shrinks.
        return 0.0
    if len(numbers) < len(terms):
        return None
    if name == "fcmp" and step.detail[1:] in _TESTS:
        return bool(_TESTS[step.detail[1:]](*numbers))
    try:
        return _FOLDED[name](*numbers) if name in _FOLDED else None
    except (ValueError, ArithmeticError):
        return None


def _has_effect(step: Instruction) -> bool:
    if any(use.kind != "load" for use in touches(step)):
        return True
    return step.opcode == "call" and step.builtin[0] not in (
        *("query", "transcendental", "arithmetic", "multiply_add", "division", "geometric", "free", "vload"),
    )
