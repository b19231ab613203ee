"""Symbolic values: polynomials over variables and opaque operations, numbered so that equal ones are one.

A condition is a value from 0 to 1, so that one which depends on data can be a probability.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from clmap.analysis.ir.flow import TooComplex

Terms = dict[tuple[int, ...], float]
"""The coefficient of each product of expressions. The empty product is the constant."""

ZERO, ONE = 0, 1
"""The first two expressions of every table. They are false and true as well."""

ENDLESS = 2**40
"""The turns of a loop that no known condition ends."""

MAX_EXPRESSIONS = 100_000
_MAX_DEPTH = 48
_MAX_TERMS = 64
_MAX_DEGREE = 8
_MAX_FLAT_FACTORS = 32
COMPARISONS = ("negative", "zero", "non_negative")
"""Each tests one operand against 0."""
LOGIC = ("all", "either", "not")
BINDERS = ("search", "repeat")
"""Operations whose first operand is a variable that only they give values to."""


class Expressions:
    def __init__(self) -> None:
        self.nodes: list[tuple[str, tuple[int, ...], Any]] = []
        """Operation, operands and a detail of each expression."""
        self.masks: list[int] = []
        """A bit for each variable that it depends on."""
        self.opaque: list[bool] = []
        """Whether it depends on data."""
        self._depths: list[int] = []
        self._numbers: dict[tuple[str, tuple[int, ...], Any], int] = {}
        self._variables: list[int] = []
        self.constant(0)
        self.constant(1)

    def node(self, operation: str, *operands: int, detail: Any = None) -> int:
        """The expression as given, with no simplifying."""
        key = (operation, operands, detail)
        if key in self._numbers:
            return self._numbers[key]
        if len(self.nodes) >= MAX_EXPRESSIONS:
            raise TooComplex(f"its addresses and conditions need over {MAX_EXPRESSIONS:,} expressions")
        depth = 1 + max((self._depths[operand] for operand in operands), default=0)
        if depth > _MAX_DEPTH:
            return self.unknown(*operands)
        mask = self.mask(operands)
        if operation in BINDERS:
            mask = self.masks[operands[1]] & ~self.masks[operands[0]] | self.mask(operands[2:])
        elif operation == "variable":
            mask = 1 << len(self._variables)
            self._variables.append(len(self.nodes))
        self._numbers[key] = len(self.nodes)
        self.nodes.append(key)
        self.masks.append(mask)
        self.opaque.append(operation == "unknown" or any(self.opaque[operand] for operand in operands))
        self._depths.append(depth)
        return self._numbers[key]

    def variable(self, kind: str, which: int | str) -> int:
        return self.node("variable", detail=(kind, which))

    def unknown(self, *inputs: int, identity: Any = None) -> int:
        """A value that is not known, beyond that it changes only when `inputs` do."""
        variables = self.variables(self.mask(inputs))
        return self.node("unknown", *variables, detail=len(self.nodes) if identity is None else identity)

    def mask(self, expressions: Iterable[int]) -> int:
        mask = 0
        for expression in expressions:
            mask |= self.masks[expression]
        return mask

    def variables(self, mask: int) -> list[int]:
        found = []
        while mask:
            found.append(self._variables[mask.bit_length() - 1])
            mask ^= self.masks[found[-1]]
        return found

    def depends(self, expression: int, variable: int) -> bool:
        return bool(self.masks[expression] & self.masks[variable])

    def constant(self, value: float) -> int:
        return self.polynomial({(): value})

    def number(self, expression: int) -> Any:
        """A constant's value; None for anything else."""
        terms = self.terms(expression)
        return None if any(terms) else terms.get((), 0)

    def terms(self, expression: int) -> Terms:
        operation, _, detail = self.nodes[expression]
        return dict(detail) if operation == "polynomial" else {(expression,): 1}

    def polynomial(self, terms: Terms) -> int:
        kept = sorted([(product, tidied) for product, factor in terms.items() if (tidied := _tidy(factor))])
        if len(kept) == 1 and len(kept[0][0]) == 1 and kept[0][1] == 1:
            return kept[0][0][0]
        atoms = sorted({atom for product, _ in kept for atom in product})
        if len(kept) > _MAX_TERMS or any(len(product) > _MAX_DEGREE for product, _ in kept):
            return self.unknown(*atoms)
        return self.node("polynomial", *atoms, detail=tuple(kept))

    def add(self, left: int, right: int, times: float = 1) -> int:
        if right == ZERO or (left == ZERO and times == 1):
            return left or right
        terms = self.terms(left)
        for product, factor in self.terms(right).items():
            terms[product] = terms.get(product, 0) + factor * times
        return self.polynomial(terms)

    def subtract(self, left: int, right: int) -> int:
        return self.add(left, right, -1)

    def multiply(self, left: int, right: int) -> int:
        if ONE in (left, right):
            return right if left == ONE else left
        terms: Terms = {}
        for first, a in self.terms(left).items():
            for second, b in self.terms(right).items():
                product = tuple(sorted(first + second))
                terms[product] = terms.get(product, 0) + a * b
        return self.polynomial(terms)

    def linear(self, expression: int, variable: int) -> tuple[int, int] | None:
        """(a, b) such that it is a * variable + b, with the variable in neither."""
        slope: Terms = {}
        rest: Terms = {}
        for product, factor in self.terms(expression).items():
            varying = [atom for atom in product if self.depends(atom, variable)]
            if varying not in ([], [variable]):
                return None
            (slope if varying else rest)[tuple(atom for atom in product if atom != variable)] = factor
        return self.polynomial(slope), self.polynomial(rest)

    def negate(self, condition: int) -> int:
        if condition in (ZERO, ONE):
            return ONE - condition
        operation, operands, _ = self.nodes[condition]
        return operands[0] if operation == "not" else self.node("not", condition)

    def factors(self, condition: int) -> tuple[int, ...]:
        operation, operands, _ = self.nodes[condition]
        return operands if operation == "all" else () if condition == ONE else (condition,)

    def all(self, *conditions: int) -> int:
        factors = {factor for condition in conditions for factor in self.factors(condition)}
        if ZERO in factors:
            return ZERO
        if len(factors) > _MAX_FLAT_FACTORS:
            factors = set(conditions) - {ONE}
        return self.node("all", *sorted(factors)) if len(factors) > 1 else next(iter(factors), ONE)

    def any(self, *conditions: int) -> int:
        return self.negate(self.all(*map(self.negate, conditions)))

    def either(self, *exclusive: int) -> int:
        """For conditions of which at most one holds, so that their probabilities add."""
        kept = [condition for condition in exclusive if condition != ZERO]
        return self.node("either", *kept) if len(kept) > 1 else next(iter(kept), ZERO)

    def select(self, condition: int, chosen: int, otherwise: int) -> int:
        """What both sides share is kept outside, where its stride can be seen."""
        if condition in (ZERO, ONE) or chosen == otherwise:
            return otherwise if condition == ZERO else chosen
        other_terms = self.terms(otherwise)
        shared = self.polynomial({p: f for p, f in self.terms(chosen).items() if other_terms.get(p) == f})
        sides = self.subtract(chosen, shared), self.subtract(otherwise, shared)
        return self.add(shared, self.node("select", condition, *sides))

    def apply(self, operation: str, *operands: int, detail: Any = None) -> int:
        """An operation, simplified where a rule is known."""
        if operation in ("all", "either", "select"):
            return int(getattr(self, operation)(*operands))
        if operation == "not":
            return self.negate(*operands)
        if operation == "unknown":
            return self.unknown(*operands, identity=detail)
        if operation in COMPARISONS and (value := self.number(operands[0])) is not None:
            return int({"negative": value < 0, "zero": value == 0, "non_negative": value >= 0}[operation])
        if operation == "non_negative" and (self.opaque[operands[0]] or self._never_negative(operands[0])):
            return ONE
        return self.node(operation, *operands, detail=detail)

    def _never_negative(self, expression: int) -> bool:
        operation, operands, detail = self.nodes[expression]
        if operation == "polynomial":
            return all(factor > 0 for _, factor in detail) and all(map(self._never_negative, operands))
        return operation == "variable" and detail[0] not in ("scalar", "carried")

    def substitute(
        self, expression: int, values: Mapping[int, int], done: dict[int, int] | None = None
    ) -> int:
        """Replace variables, or other expressions. Calls with the same `values` may share `done`."""
        mask = self.mask(values) if all(self.masks[replaced] for replaced in values) else None
        done = {} if done is None else done

        def rebuilt(old: int) -> int:
            if old in values:
                return values[old]
            operation, operands, detail = self.nodes[old]
            if not operands or (mask is not None and not self.masks[old] & mask):
                return old
            if old not in done:
                if operation == "polynomial":
                    done[old] = self._expand(detail, {atom: rebuilt(atom) for atom in operands})
                elif operation in BINDERS and operands[0] in values:
                    free = {key: value for key, value in values.items() if key != operands[0]}
                    body = self.substitute(operands[1], free)
                    done[old] = self.node(operation, operands[0], body, *map(rebuilt, operands[2:]))
                else:
                    done[old] = self.apply(operation, *map(rebuilt, operands), detail=detail)
            return done[old]

        return rebuilt(expression)

    def _expand(self, terms: Iterable[tuple[tuple[int, ...], float]], atoms: Mapping[int, int]) -> int:
        total: Terms = {}
        for product, factor in terms:
            term = atoms[product[0]] if product else ONE
            for atom in product[1:]:
                term = self.multiply(term, atoms[atom])
            for part, weight in self.terms(term).items():
                total[part] = total.get(part, 0) + weight * factor
        return self.polynomial(total)


def _tidy(factor: float) -> float:
    """Integers wrap as 64-bit ones do, and a whole float is the integer that it equals."""
    if isinstance(factor, float) and not (factor.is_integer() and abs(factor) < 2**62):
        return factor
    return (int(factor) + 2**63) % 2**64 - 2**63
