"""Turns the symbolic walk of a kernel into the plain data from which a launch's work is evaluated.

A plan holds `nodes`, expressions that name each other by position; `axes`, how to sample the ids that steer
the code; and `body`, a tree of loops whose blocks each say `when` they run and what they do.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clmap.analysis.ir.effects import arithmetic, operations
from clmap.analysis.ir.flow import TooComplex
from clmap.analysis.ir.graphs import closure
from clmap.analysis.ir.module import Function, Instruction, Module
from clmap.analysis.work.expressions import BINDERS, LOGIC, ONE, ZERO
from clmap.analysis.work.induction import last_turn
from clmap.analysis.work.symbolic import AccessPoint, Body, Walk
from clmap.analysis.work.totals import MAIN_MEMORY
from clmap.analysis.work.variation import describe_axis, slope

_OF_GROUPS = ("item", "group", "num_groups", "local_size")


@dataclass(frozen=True, slots=True)
class Planned:
    coalesced: int
    steering: tuple[int, ...]
    data: dict[str, Any] | None
    walk: Walk | None
    """Both are None for a kernel beyond the limits."""


def plan_kernel(module: Module, kernel: Function) -> Planned:
    try:
        walk = Walk(kernel)
        planner = _WorkPlanner(module, kernel, walk)
        return Planned(planner.coalesced(), *planner.plan(), walk)
    except (TooComplex, RecursionError, ArithmeticError, LookupError, ValueError):
        # Code too odd to follow still has its static counts.
        return Planned(0, (), None, None)


class _WorkPlanner:
    def __init__(self, module: Module, kernel: Function, walk: Walk) -> None:
        self._module, self._kernel, self._walk, self._table = module, kernel, walk, walk.table
        self._ids = [self._table.variable(kind, axis) for axis in (2, 1, 0) for kind in ("group", "item")]
        self._guesses: dict[int, int] = {}
        self._has_guessed = False
        self._helpers: dict[str, Counter[str]] = {}
        self._numbers: dict[int, int] = {}
        self._nodes: list[list[Any]] = []
        self._control: set[int] = set()
        self._loops: list[tuple[int, dict[str, Any]]] = []

    def coalesced(self) -> int:
        table = self._table
        return sum(
            slope(table, point.address, table.variable("item", 0)) == point.width
            for body in self._walk.body.nested()
            for point in body.access_points
            if point.touch.space(self._module, self._kernel) in MAIN_MEMORY
        )

    def plan(self) -> tuple[tuple[int, ...], dict[str, Any]]:
        """The steering arguments and the plan."""
        table = self._table
        top = self._body(self._walk.body, self._export(ONE))
        used = self._subexpressions(self._control)
        for turn, loop in self._loops:
            loop["axis"] = self._axis(turn, used)
        steering = table.mask(self._control)
        axes = [self._axis(variable, used) for variable in self._ids if table.masks[variable] & steering]
        searches = [node for node in used if table.nodes[node][0] in BINDERS]
        names = [table.nodes[variable][2] for variable in table.variables(steering)]
        scalars = sorted(which for kind, which in names if kind == "scalar")
        grouped = self._walk.grouped
        return tuple(scalars), {
            "grouped": grouped,
            "axes": axes,
            "body": top,
            "guessed": self._has_guessed,
            "searches_per_item": bool(table.mask(searches) & table.mask(self._ids)),
            "needs_local_size": any(kind in _OF_GROUPS and grouped[which] for kind, which in names),
            "has_calls": len(self._module.reachable(self._kernel)) > 1,
            "nodes": self._nodes,
        }

    def _body(self, body: Body, entered: int) -> dict[str, Any]:
        table = self._table
        data: dict[str, Any] = {"when": entered}
        assumed: dict[int, int] = {}
        if body.turn is not None:
            # An exit that depends on data is never taken within a turn; it shortens the loop instead.
            assumed = {factor: ONE for factor in table.factors(body.stays) if table.opaque[factor]}
            known = [factor for factor in table.factors(body.stays) if factor not in assumed]
            data |= {
                "last": self._steers(last_turn(table, body.turn, table.all(*known))),
                "open": bool(assumed),
            }
            self._loops.append((body.turn, data))

        for name, inner in body.inner.items():
            self._assume_entered(inner, body.runs[name])

        def condition(block: str) -> int:
            runs = table.all(*(factor for factor in table.factors(body.runs[block]) if factor not in assumed))
            return self._steers(self._guessed(runs))

        blocks: dict[int, dict[str, Any]] = {}
        by_name = {}
        for name in body.runs:
            if name not in body.inner:
                when = condition(name)
                empty = {"when": when, "operations": Counter(), "instructions": 0, "lanes": 0, "accesses": []}
                by_name[name] = blocks.setdefault(when, empty)
                self._count(name, by_name[name])
        for point in body.access_points:
            if point.repeats != ZERO:
                by_name[point.block]["accesses"].append(self._access(point))
        data["blocks"] = list(blocks.values())
        data["loops"] = [self._body(inner, condition(name)) for name, inner in body.inner.items()]
        return data

    def _assume_entered(self, loop: Body, entered: int) -> None:
        """LLVM copies a loop's test in front of it. Guessing at that too would halve the default turns."""
        table = self._table
        guards = [factor for factor in table.factors(entered) if table.opaque[factor]]
        if guards and all(table.opaque[factor] for factor in table.factors(loop.stays)):
            operation, operands, _ = table.nodes[max(guards)]
            tested = operands[0] if operation == "not" else max(guards)
            self._guesses.setdefault(tested, int(operation != "not"))

    def _count(self, name: str, block: dict[str, Any]) -> None:
        for step in self._kernel.blocks[name]:
            block["operations"].update(self._operations(step))
            lanes = arithmetic(step)[1]
            block["instructions"] += bool(lanes)
            block["lanes"] += lanes

    def _operations(self, step: Instruction) -> Mapping[str, int]:
        """A helper that was not inlined counts each of its instructions once."""
        helper = self._module.functions.get(step.detail) if step.opcode == "call" else None
        if helper is None:
            return operations(step)
        if helper.name not in self._helpers:
            # The entry is there before it is filled, which ends a recursion.
            self._helpers[helper.name] = Counter()
            total = Counter[str]()
            for inner in helper.instructions():
                total.update(self._operations(inner))
            self._helpers[helper.name] = total
        return self._helpers[helper.name]

    def _access(self, point: AccessPoint) -> dict[str, Any]:
        table, touch = self._table, point.touch
        terms = table.terms(point.address)
        known = {p: factor for p, factor in terms.items() if not any(table.opaque[atom] for atom in p)}
        hidden = table.mask(atom for product in terms if product not in known for atom in product)
        roots = self._kernel.roots(touch.pointer.text)
        positions = [at for at, parameter in enumerate(self._kernel.parameters) if parameter.text in roots]
        return {
            "space": touch.space(self._module, self._kernel),
            "kind": touch.kind,
            "argument": positions[0] if positions else None,
            "width": touch.width_bytes,
            "address": self._export(table.polynomial(known)),
            "repeats": self._steers(ONE if table.opaque[point.repeats] else point.repeats),
            "irregular": [
                self._export(v)
                for v in table.variables(hidden)
                if v in self._ids or table.nodes[v][2][0] == "turn"
            ],
        }

    def _guessed(self, condition: int) -> int:
        """The condition with a probability in place of each part that depends on data."""
        table = self._table
        if not table.opaque[condition]:
            return condition
        if condition not in self._guesses:
            self._has_guessed |= table.nodes[condition][0] not in LOGIC
            operation, operands, _ = table.nodes[condition]
            if operation in LOGIC:
                self._guesses[condition] = table.apply(operation, *map(self._guessed, operands))
            elif operation == "negative" and (passes := self._bounds_check(operands[0])) is not None:
                self._guesses[condition] = passes
            else:
                self._guesses[condition] = table.node("chance", detail=condition)
        return self._guesses[condition]

    def _bounds_check(self, difference: int) -> int | None:
        """An id is taken to be below a bound that is the same for all, such as a field of a struct."""
        table = self._table
        ids = table.mask(self._ids)
        varying = {p: factor for p, factor in table.terms(difference).items() if table.mask(p) & ids}
        if any(table.opaque[atom] for product in varying for atom in product):
            return None
        signs = {factor > 0 for factor in varying.values()}
        return int(signs.pop()) if len(signs) == 1 else None

    def _steers(self, expression: int) -> int:
        self._control.add(expression)
        return self._export(expression)

    def _subexpressions(self, roots: set[int]) -> list[int]:
        return sorted(closure(roots, lambda node: self._table.nodes[node][1]))

    def _axis(self, variable: int, control: list[int]) -> dict[str, Any]:
        shape, cuts = describe_axis(self._table, variable, self._later_axes(variable), control)
        exported = [[self._export(part) for part in cut] for cut in cuts]
        return {"variable": self._export(variable), "shape": shape, "cuts": exported}

    def _later_axes(self, variable: int) -> list[int]:
        """The variables that are sampled after this one, and so have no value yet."""
        order = self._ids + [turn for turn, _ in self._loops]
        return order[order.index(variable) + 1 :]

    def _export(self, expression: int) -> int:
        if expression not in self._numbers:
            operation, operands, detail = self._table.nodes[expression]
            inputs = [self._export(operand) for operand in operands]
            if operation == "polynomial":
                detail = [[factor, [self._numbers[atom] for atom in product]] for product, factor in detail]
            self._numbers[expression] = len(self._nodes)
            self._nodes.append([operation, inputs, list(detail) if operation == "variable" else detail])
        return self._numbers[expression]
