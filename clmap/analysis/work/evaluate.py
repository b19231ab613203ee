"""Evaluates a plan's expressions at many points at once, with an array axis for each sampled variable."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from clmap.analysis.work.expressions import ENDLESS

MAX_STEPS = 50_000_000
"""For one launch: a value at one point is a step, and an operation costs as much as 1,000 more."""
whole_range = partial(np.arange, dtype=np.int64)
"""NumPy's default integer has 32 bits on a 32-bit machine, where products of sizes overflow it."""
_ZERO, _ONE = np.int64(0), np.int64(1)
_MAX_REPEATS = 64
_FIRST_TURNS = whole_range(34)
_FAR_TURNS = 2 ** whole_range(6, 34)
_SEARCH_WAYS = 16


def _integers(value: Any) -> Any:
    return np.asarray(value, dtype=np.int64)


def _whole(value: Any) -> Any:
    return _integers(np.clip(np.nan_to_num(value), -(2.0**62), 2.0**62))


def _divide(left: Any, right: Any) -> Any:
    """Rounds towards zero, as C does."""
    right = right + (right == 0)
    return (left - np.fmod(left, right)) // right


def _power(base: Any, exponent: Any) -> Any:
    result = np.float_power(base, exponent)
    return result if np.asarray(base).dtype.kind == "f" else _whole(result)


def _turns(ended: Any, ends: Any, turns: Any) -> Any:
    return _integers(np.where(ended, 0, np.where(ends, np.minimum(turns, ENDLESS), ENDLESS)))


def _while_nonzero(slope: Any, offset: Any) -> Any:
    turns = -offset // slope
    return _turns(offset == 0, (turns > 0) & (turns * slope == -offset), turns)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "chance": lambda: np.float64(0.5),
    "negative": lambda value: value < 0,
    "non_negative": lambda value: value >= 0,
    "zero": lambda value: value == 0,
    "not": lambda chance: ~chance if chance.dtype == bool else 1 - chance,
    "all": lambda *chances: reduce(operator.mul, chances),
    "either": lambda *chances: np.minimum(sum(chances, _ZERO), 1),
    "select": np.where,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "log": np.log,
    "log2": np.log2,
    "exp2": np.exp2,
    "truncate": _whole,
    "ratio": np.true_divide,
    "divide": _divide,
    "power": _power,
    "real_power": np.float_power,
    "shift": lambda value, bits: _integers(value) >> np.minimum(_integers(bits), 63),
    "and": lambda left, right: _integers(left) & _integers(right),
    "or": lambda left, right: _integers(left) | _integers(right),
    "xor": lambda left, right: _integers(left) ^ _integers(right),
    "while_negative": lambda slope, offset: _turns(offset >= 0, slope > 0, -(offset // slope)),
    "while_non_negative": lambda slope, offset: _turns(offset < 0, slope < 0, offset // -slope + 1),
    "while_nonzero": _while_nonzero,
}


class Formulas:
    """A plan's expressions, and the variables that each depends on."""

    def __init__(self, nodes: list[list[Any]]) -> None:
        self.nodes = nodes
        self.masks: list[int] = []
        self.variables: dict[tuple[str, Any], int] = {}
        for number, (operation, operands, detail) in enumerate(nodes):
            mask = reduce(operator.or_, (self.masks[operand] for operand in operands), 0)
            if operation == "variable":
                mask = 1 << len(self.variables)
                self.variables[tuple(detail)] = number
            elif operation in ("search", "repeat"):
                bound, body, *rest = (self.masks[operand] for operand in operands)
                mask = reduce(operator.or_, rest, body & ~bound)
            self.masks.append(mask)


class Bindings:
    """Values for some variables, on top of those of an outer scope. A variable with no value is 0."""

    def __init__(
        self, formulas: Formulas, values: dict[int, Any], rank: int = 0, outer: "Bindings | None" = None
    ) -> None:
        self.rank = rank
        self._formulas = formulas
        self._known = values
        self._outer = outer
        self._spent: list[int] = outer._spent if outer else [0]
        self._bound = sum(formulas.masks[variable] for variable in values)

    def inner(self, values: dict[int, Any], rank: int) -> "Bindings":
        return Bindings(self._formulas, values, rank, self)

    def column(self, values: Any) -> Any:
        """Values along a new axis, in front of the existing ones."""
        return values.reshape((-1,) + (1,) * self.rank)

    def __getitem__(self, number: int) -> Any:
        value = self._known.get(number)
        if value is None:
            if self._outer is not None and not self._formulas.masks[number] & self._bound:
                return self._outer[number]
            value = self._known[number] = self._evaluate(*self._formulas.nodes[number])
            self._spent[0] += 1000 + value.size
            if self._spent[0] > MAX_STEPS:
                raise OverflowError("the launch takes too many steps to evaluate")
        return value

    def _evaluate(self, operation: str, operands: list[int], detail: Any) -> Any:
        if operation == "polynomial":
            terms = [
                math.prod([self[atom] for atom in atoms], start=_ONE * factor) for factor, atoms in detail
            ]
            return sum(terms, _ZERO)
        if operation == "variable":
            return _ZERO
        if operation == "search":
            return self._search(*operands)
        if operation == "repeat":
            return self._repeat(*operands)
        return _OPERATIONS[operation](*[self[operand] for operand in operands])

    def _search(self, turn: int, stays: int, limit: int) -> Any:
        """The first turn that fails. Past the first few, a condition that fails is taken to fail for good."""

        def first_failure(turns: Any) -> Any:
            return np.where(self.inner({turn: turns}, self.rank + 1)[stays], ENDLESS, turns).min(axis=0)

        early = np.minimum(first_failure(self.column(_FIRST_TURNS)), self[limit])
        if (early < len(_FIRST_TURNS)).all():
            return early
        high = first_failure(self.column(_FAR_TURNS))
        low = np.where(high == ENDLESS, high, high // 2)
        while (high - low > 1).any():
            gap = -((low - high) // _SEARCH_WAYS)
            high = np.minimum(high, first_failure(low + gap * self.column(whole_range(1, _SEARCH_WAYS))))
            low = np.maximum(low, high - gap)
        return np.minimum(early, high)

    def _repeat(self, carried: int, later: int, first: int, turn: int) -> Any:
        turns = _integers(self[turn])
        value = result = self[first]
        for step in range(1, min(int(turns.max()), _MAX_REPEATS) + 1):
            previous, value = value, self.inner({carried: value}, self.rank)[later]
            if np.array_equal(previous, value):
                break
            result = np.where(turns >= step, value, result)
        return result
