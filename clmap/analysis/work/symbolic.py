"""Follows a kernel once, with symbols for ids and arguments: when each block runs and what it addresses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from clmap.analysis.ir.effects import PointerUse, touches
from clmap.analysis.ir.flow import ControlFlow, Region, TooComplex
from clmap.analysis.ir.library import GROUP_QUERIES
from clmap.analysis.ir.module import Function, Instruction, Value
from clmap.analysis.work.expressions import ONE, ZERO, Expressions
from clmap.analysis.work.images import Images
from clmap.analysis.work.induction import last_turn, solve_carried
from clmap.analysis.work.registers import redundant_loads
from clmap.analysis.work.semantics import Semantics, literal

MAX_INSTRUCTIONS = 50_000
MAX_BLOCKS = 2_000


@dataclass(slots=True)
class AccessPoint:
    """One access in the code."""

    block: str
    touch: PointerUse
    address: int
    """Bytes from the start of its buffer."""
    width: int
    """The bytes that it moves, which for a pixel only the launch knows."""
    repeats: int = ONE
    """How many times it executes each time that its block runs."""


@dataclass(slots=True)
class Body:
    """A loop, or the whole kernel."""

    turn: int | None
    """The variable that counts a loop's turns."""
    stays: int = ZERO
    """Whether another turn follows."""
    runs: dict[str, int] = field(default_factory=dict)
    """Whether each block runs in a turn, or each inner loop is entered."""
    inner: dict[str, "Body"] = field(default_factory=dict)
    access_points: list[AccessPoint] = field(default_factory=list)

    def nested(self) -> Iterator["Body"]:
        """This and every loop inside it."""
        yield self
        for inner in self.inner.values():
            yield from inner.nested()

    def rewrite(self, change: Callable[[int], int]) -> None:
        self.stays = change(self.stays)
        self.runs = {block: change(condition) for block, condition in self.runs.items()}
        for point in self.access_points:
            point.address, point.repeats = change(point.address), change(point.repeats)
        for body in self.inner.values():
            body.rewrite(change)


@dataclass(frozen=True, slots=True)
class _Edge:
    node: str
    """The block, or the loop's header, that it leaves."""
    source: str
    target: str
    taken: int


class _Paths:
    """Conditions for getting from one node of a region to another, through the tree of dominators."""

    def __init__(self, table: Expressions, header: str, inevitable: dict[str, set[str]]) -> None:
        self._table = table
        self._inevitable = inevitable
        self._above: dict[str, tuple[str, int]] = {}
        self._depth = {header: 0}

    def add(self, node: str, edges: list[_Edge]) -> tuple[str, int, list[int]]:
        """Its dominator; and whether, from there, it is reached at all and by each edge."""
        sources = {edge.node for edge in edges}
        while len(sources) > 1:
            deepest = max(sources, key=self._depth.__getitem__)
            sources = sources - {deepest} | {self._above[deepest][0]}
        dominator = sources.pop()
        ways = [self._table.all(self._between(dominator, edge.node), edge.taken) for edge in edges]
        reached = ONE if node in self._inevitable[dominator] else self._table.either(*ways)
        self._above[node] = dominator, reached
        self._depth[node] = self._depth[dominator] + 1
        return dominator, reached, ways

    def _between(self, dominator: str, node: str) -> int:
        conditions = []
        while node != dominator:
            node, condition = self._above[node]
            conditions.append(condition)
        return self._table.all(*conditions)


class Walk:
    def __init__(self, kernel: Function) -> None:
        if len(kernel.blocks) > MAX_BLOCKS or sum(map(len, kernel.blocks.values())) > MAX_INSTRUCTIONS:
            raise TooComplex(f"it has over {MAX_BLOCKS:,} blocks or {MAX_INSTRUCTIONS:,} instructions")
        self.table = Expressions()
        self.grouped = _grouped_axes(kernel)
        self._kernel = kernel
        self._flow = ControlFlow(kernel)
        self._semantics = Semantics(self.table, self.grouped)
        self._images = Images(self.table, kernel)
        self._needed = _steering_and_addresses(kernel)
        self._redundant = redundant_loads(kernel, self._flow)
        self._values: dict[str, tuple[int, Region]] = {}
        self._leaving: dict[Region, Callable[[int], int]] = {}
        for position, parameter in enumerate(kernel.parameters):
            self._values[parameter.text] = self._parameter(position, parameter), self._flow.top
        self.body = Body(None)
        self._walk(self._flow.top, self.body)

    def _parameter(self, position: int, parameter: Value) -> int:
        if parameter.type.kind == "pointer":
            return ZERO
        return self.table.variable("scalar", position) if parameter.type.lanes == 1 else self.table.unknown()

    def _value(self, value: Value, block: str) -> int:
        """A value as `block` sees it: one from a loop that has ended is that of its last turn."""
        if value.text not in self._values:
            return literal(self.table, value)
        expression, region = self._values[value.text]
        while block not in region.blocks and region.parent is not None:
            expression, region = self._leaving[region](expression), region.parent
        return expression

    def _walk(self, region: Region, body: Body) -> list[_Edge]:
        """Returns the edges that end a turn, each with its condition from the start of the turn."""
        table = self.table
        paths = _Paths(table, region.header, self._flow.inevitable(region))
        arriving: dict[str, list[_Edge]] = {}
        ending = []
        for node in region.nodes:
            edges, ways = arriving.pop(node, []), list[int]()
            body.runs[node] = ONE
            if node != region.header:
                dominator, reached, ways = paths.add(node, edges)
                body.runs[node] = table.all(body.runs[dominator], reached)
            entering = {
                step.name: self._merged(step, node, edges, ways) for step in self._phis(node) if edges
            }
            if node in region.loops:
                leaving = self._loop(region.loops[node], body, entering)
            else:
                self._values.update({name: (value, region) for name, value in entering.items()})
                leaving = self._block(node, region, body)
            for edge in leaving:
                if edge.target == region.header or edge.target not in region.blocks:
                    ending.append(
                        _Edge(node, edge.source, edge.target, table.all(body.runs[node], edge.taken))
                    )
                else:
                    arriving.setdefault(edge.target, []).append(edge)
        return ending

    def _phis(self, block: str) -> list[Instruction]:
        return [s for s in self._kernel.blocks[block] if s.opcode == "phi" and s.name in self._needed]

    def _merged(self, phi: Instruction, block: str, edges: list[_Edge], ways: list[int]) -> int:
        incoming = dict(zip(phi.labels, phi.operands, strict=True))
        *values, merged = [self._value(incoming[edge.source], block) for edge in edges]
        for way, value in zip(ways, values, strict=False):
            merged = self._semantics.choose(phi, way, value, merged)
        return merged

    def _block(self, block: str, region: Region, body: Body) -> list[_Edge]:
        for step in self._kernel.blocks[block]:
            if step.name in self._needed and step.opcode != "phi":
                inputs = [self._value(operand, block) for operand in step.operands]
                side = self._images.query(step)
                self._values[step.name] = (
                    self._semantics.value(step, inputs) if side is None else side,
                    region,
                )
            for touch in touches(step):
                body.access_points.append(self._access_point(block, step, touch))
                if step in self._redundant:
                    body.access_points[-1].repeats = ZERO
        return [_Edge(block, block, target, taken) for target, taken in self._branch(block).items()]

    def _access_point(self, block: str, step: Instruction, touch: PointerUse) -> AccessPoint:
        table = self.table
        if touch.pixel is not None:
            return AccessPoint(
                block, touch, *self._images.locate(step, touch.pixel, self._value(touch.pixel, block))
            )
        address, width = self._value(touch.pointer, block), table.constant(touch.width_bytes)
        if touch.index is not None:
            address = table.add(address, self._value(touch.index, block), touch.width_bytes)
        if touch.shared_elements is None:
            return AccessPoint(block, touch, address, width)
        share = self._value(touch.shared_elements, block)
        for axis in range(3):
            share = table.node("ratio", share, table.variable("local_size", axis))
        return AccessPoint(
            block, touch, table.add(address, table.variable("item", 0), touch.width_bytes), width, share
        )

    def _branch(self, block: str) -> dict[str, int]:
        table, step = self.table, self._kernel.blocks[block][-1]
        if len(set(step.labels)) < 2:
            return dict.fromkeys(step.labels, ONE)
        tested, *cases = [self._value(operand, block) for operand in step.operands]
        if step.opcode == "br":
            return {step.labels[0]: tested, step.labels[1]: table.negate(tested)}
        # Each case is tried after the earlier ones, so that guessed probabilities still add up to 1.
        taken, unmatched = dict.fromkeys(step.labels, ZERO), ONE
        for case, target in zip(cases, step.labels[1:], strict=True):
            matches = table.apply("zero", table.subtract(tested, case))
            taken[target] = table.either(taken[target], table.all(unmatched, matches))
            unmatched = table.all(unmatched, table.negate(matches))
        taken[step.labels[0]] = table.either(taken[step.labels[0]], unmatched)
        return taken

    def _loop(self, loop: Region, outer: Body, first: dict[str, int]) -> list[_Edge]:
        table, header = self.table, loop.header
        turn = table.variable("turn", header)
        body = outer.inner[header] = Body(turn)
        carried = {name: table.variable("carried", name) for name in first}
        self._values.update({name: (variable, loop) for name, variable in carried.items()})
        ending = self._walk(loop, body)
        back = [edge for edge in ending if edge.target == header]
        ways = [edge.taken for edge in back]
        phis = {
            carried[p.name]: (first[p.name], self._merged(p, header, back, ways)) for p in self._phis(header)
        }
        solved, done = solve_carried(table, turn, phis), dict[int, int]()
        exits = [edge for edge in ending if edge.target != header]
        body.stays = (
            table.either(*ways) if len(back) == 1 else table.all(*(table.negate(e.taken) for e in exits))
        )
        body.rewrite(lambda expression: table.substitute(expression, solved, done))
        at_end, done_at_end = {turn: last_turn(table, turn, body.stays)}, dict[int, int]()

        def leaving(expression: int) -> int:
            return table.substitute(table.substitute(expression, solved, done), at_end, done_at_end)

        self._leaving[loop] = leaving
        chances = [leaving(edge.taken) for edge in exits[:-1]]
        chances.append(table.negate(table.either(*chances)))
        return [_Edge(header, e.source, e.target, chance) for e, chance in zip(exits, chances, strict=False)]


def _grouped_axes(kernel: Function) -> list[bool]:
    """The dimensions in which the kernel can tell where one work-group ends."""
    grouped = [False] * 3
    for step in kernel.instructions():
        kind, name = step.builtin
        if name in GROUP_QUERIES or kind == "group_copy":
            axis = step.operands[0].text if step.operands else ""
            grouped = [was or axis == str(at) or not axis.isdigit() for at, was in enumerate(grouped)]
    return grouped


def _steering_and_addresses(kernel: Function) -> set[str]:
    """The values worth following: most of a kernel's arithmetic only makes data."""
    pending: list[Value] = []
    for step in kernel.instructions():
        if step.opcode in ("br", "switch"):
            pending += step.operands
        for touch in touches(step):
            pending += filter(None, (touch.pointer, touch.index, touch.shared_elements, touch.pixel))
    needed = set()
    while pending:
        name = pending.pop().text
        if name in kernel.definitions and name not in needed:
            needed.add(name)
            pending += kernel.definitions[name].operands
    return needed
