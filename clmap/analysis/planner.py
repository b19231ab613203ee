"""Turns the symbolic walk of a kernel into the plain data from which a launch's work is evaluated."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from clmap.analysis.effects import arithmetic, operations
from clmap.analysis.expressions import BINDERS, ONE, ZERO, Expressions
from clmap.analysis.flow import TooComplex
from clmap.analysis.induction import last_turn
from clmap.analysis.ir import Function, Module
from clmap.analysis.symbolic import Body, Site, Walk

_COMPARISONS = ("negative", "zero", "unsigned")
_LOGIC = ("all", "either", "not")
_MAX_CUTS = 8


@dataclass(frozen=True, slots=True)
class Planned:
    coalesced: int
    steering: tuple[int, ...]
    data: dict[str, Any] | None
    """None for a kernel beyond the limits."""


def plan_kernel(module: Module, kernel: Function) -> Planned:
    try:
        walk = Walk(kernel)
    except (TooComplex, RecursionError):
        return Planned(0, (), None)
    try:
        planner = _Planner(module, kernel, walk)
        return Planned(planner.coalesced(), *planner.plan())
    except (TooComplex, RecursionError):
        return Planned(0, (), None)


def _bodies(body: Body) -> Iterator[Body]:
    yield body
    for inner in body.inner.values():
        yield from _bodies(inner)


def slope(table: Expressions, expression: int, variable: int) -> int | None:
    """How much an expression grows when a variable grows by one. Clamping at an edge is overlooked."""
    if not table.depends(expression, variable):
        return ZERO
    operation, operands, _ = table.nodes[expression]
    if operation == "variable":
        return ONE
    if operation == "polynomial":
        total = ZERO
        for product, factor in table.terms(expression).items():
            varying = [atom for atom in product if table.depends(atom, variable)]
            inner = slope(table, varying[0], variable) if len(varying) == 1 else None if varying else ZERO
            if inner is None:
                return None
            others = table.polynomial({tuple(atom for atom in product if atom not in varying): factor})
            total = table.add(total, table.multiply(inner, others))
        return total
    if operation not in ("min", "max", "select"):
        return None
    if operation == "select" and table.opaque[operands[0]] and table.depends(operands[0], variable):
        return None
    sides = {slope(table, side, variable) for side in operands[-2:]}
    if len(sides) == 2 and (operation != "select" or table.depends(operands[0], variable)):
        sides.discard(ZERO)
    return sides.pop() if len(sides) == 1 else None


class _Planner:
    def __init__(self, module: Module, kernel: Function, walk: Walk) -> None:
        self._module, self._kernel, self._walk, self._table = module, kernel, walk, walk.table
        self._ids = {self._table.variable(kind, axis) for kind in ("item", "group") for axis in range(3)}
        self._guesses: dict[int, int] = {}
        self._numbers: dict[int, int] = {}
        self._nodes: list[list[Any]] = []
        self._control: set[int] = set()
        self._loops: list[tuple[int, dict[str, Any]]] = []

    def coalesced(self) -> int:
        table = self._table
        return sum(
            slope(table, site.address, table.variable("item", 0)) == table.constant(site.touch.width_bytes)
            for body in _bodies(self._walk.body)
            for site in body.sites
            if self._module.space(self._kernel, site.touch.pointer) in ("global", "constant")
        )

    def plan(self) -> tuple[tuple[int, ...], dict[str, Any]]:
        """The steering arguments and the plan."""
        table = self._table
        top = self._body(self._walk.body)
        used = self._subexpressions(self._control)
        for turn, loop in self._loops:
            loop["axis"] = self._axis(turn, used)
        order = [table.variable(kind, axis) for axis in (2, 1, 0) for kind in ("group", "item")]
        steering = table.mask(self._control)
        axes = [self._axis(variable, used) for variable in order if table.masks[variable] & steering]
        searches = [node for node in used if table.nodes[node][0] in BINDERS]
        data = {
            "grouped": self._walk.grouped,
            "axes": axes,
            "body": top,
            "guessed": bool(self._guesses),
            "searches_per_item": bool(table.mask(searches) & table.mask(self._ids)),
            "nodes": self._nodes,
        }
        names = [table.nodes[variable][2] for variable in table.variables(steering)]
        data["steering"] = sorted(which for kind, which in names if kind == "scalar")
        data["needs_local_size"] = any(
            kind in ("group", "num_groups", "local_size") or (kind == "item" and self._walk.grouped[which])
            for kind, which in names
        )
        return tuple(data["steering"]), data

    def _body(self, body: Body) -> dict[str, Any]:
        table = self._table
        data: dict[str, Any] = {}
        assumed: dict[int, int] = {}
        if body.turn is not None:
            # An exit that depends on data is never taken within a turn; it shortens the loop instead.
            assumed = {factor: ONE for factor in table.factors(body.stays) if table.opaque[factor]}
            known = [factor for factor in table.factors(body.stays) if factor not in assumed]
            data = {
                "last": self._steers(last_turn(table, body.turn, table.all(*known))),
                "open": bool(assumed),
            }
            self._loops.append((body.turn, data))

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
        for site in body.sites:
            by_name[site.block]["accesses"].append(self._access(site, body.turn))
        data["blocks"] = list(blocks.values())
        data["loops"] = [self._entered(inner, condition(name)) for name, inner in body.inner.items()]
        return data

    def _entered(self, loop: Body, when: int) -> dict[str, Any]:
        data = self._body(loop)
        data["when"] = when
        return data

    def _count(self, name: str, block: dict[str, Any]) -> None:
        for step in self._kernel.blocks[name]:
            block["operations"].update(operations(step))
            lanes = arithmetic(step)[1]
            block["instructions"] += bool(lanes)
            block["lanes"] += lanes

    def _access(self, site: Site, turn: int | None) -> dict[str, Any]:
        table, touch = self._table, site.touch
        terms = table.terms(site.address)
        known = {p: factor for p, factor in terms.items() if not any(table.opaque[atom] for atom in p)}
        hidden = table.mask(atom for product in terms if product not in known for atom in product)
        roots = self._kernel.roots(touch.pointer.text)
        positions = [at for at, parameter in enumerate(self._kernel.parameters) if parameter.text in roots]
        return {
            "space": self._module.space(self._kernel, touch.pointer),
            "kind": touch.kind,
            "argument": positions[0] if positions else None,
            "width": touch.width_bytes,
            "address": self._export(table.polynomial(known)),
            "repeats": self._steers(ONE if table.opaque[site.repeats] else site.repeats),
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
            operation, operands, _ = table.nodes[condition]
            if operation in _LOGIC:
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
        found, pending = set(roots), list(roots)
        while pending:
            fresh = set(self._table.nodes[pending.pop()][1]) - found
            found |= fresh
            pending += fresh
        return sorted(found)

    def _axis(self, variable: int, control: list[int]) -> dict[str, Any]:
        """How to sample a variable: where conditions on it flip, and how they vary between those places.

        It is `flat` if nothing changes between cuts, `smooth` if counts change steadily, else `rough`.
        """
        table = self._table
        cuts: dict[tuple[int, int], None] = {}
        shapes = {"flat"}
        later = self._later_axes(variable)
        for node in control:
            operation, operands, _ = table.nodes[node]
            if not table.depends(node, variable) or operation in (*_LOGIC, "variable", "polynomial"):
                continue
            line = table.linear(operands[0], variable) if operation in _COMPARISONS else None
            if line is not None:
                if table.masks[node] & table.mask(later):
                    shapes.add("smooth")
                slope_, offset = (table.substitute(part, dict.fromkeys(later, ZERO)) for part in line)
                cuts[slope_, offset] = None
            else:
                steady = operation.startswith("while_") or operation in ("min", "max", "select")
                shapes.add("smooth" if steady else "rough")
        if len(cuts) > _MAX_CUTS:
            shapes.add("smooth")
        return {
            "variable": self._export(variable),
            "cuts": [[self._export(part) for part in cut] for cut in list(cuts)[:_MAX_CUTS]],
            "shape": next(shape for shape in ("rough", "smooth", "flat") if shape in shapes),
        }

    def _later_axes(self, variable: int) -> list[int]:
        """The variables that are sampled after this one, and so have no value yet."""
        table = self._table
        order = [table.variable(kind, axis) for axis in (2, 1, 0) for kind in ("group", "item")]
        order += [turn for turn, _ in self._loops]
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
