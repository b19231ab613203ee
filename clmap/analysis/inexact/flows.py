"""Follows inexact values from a kernel's operations and buffers, to its buffers and discontinuities.

This reads optimised IR, where helpers are inlined and most choices are selects. Each buffer, array and
variable is one place, whatever the index. Branches need no following: a branch on an inexact value is itself
a discontinuity, unless it is one of `choices`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from clmap.analysis.inexact import fields, operations
from clmap.analysis.inexact.bounds import Bounds
from clmap.analysis.inexact.choices import HarmlessComparisons
from clmap.analysis.inexact.constants import lanes_of
from clmap.analysis.inexact.launch import (
    ATOMIC,
    CAST_OF_BITS,
    DENORMAL,
    DENORMAL_ARGUMENT,
    FILTERED,
    NORMALISED,
    SHOWING_BITS,
    UNSEEN,
)
from clmap.analysis.inexact.operands import Operands
from clmap.analysis.inexact.retries import retries
from clmap.analysis.ir.effects import PointerUse, touches
from clmap.analysis.ir.graphs import closure
from clmap.analysis.ir.module import Function, Instruction, Module, Value
from clmap.analysis.safety import pixels
from clmap.analysis.summary import Argument, Freedom, Inexact, InexactFlow

_Node = tuple[str, str]
"""A function and a value's name in it. `*` before the name stands for the memory that it points to."""

_ANYWHERE = "", "*"
"""What a pointer of unknown origin points to."""
_MATHS = ("transcendental", "arithmetic", "division")
"""Some of these store a second result through a pointer."""
_PLAIN_ATOMICS = ("atomic_xchg", "atom_xchg", "atomic_load", "atomic_store", "atomic_exchange")


def follow_inexact(
    module: Module, kernel: Function, arguments: Sequence[Argument], layouts: Sequence[str]
) -> tuple[list[InexactFlow], tuple[Inexact, ...]]:
    """Each argument's flow, and the kernel's own operations that can reach a discontinuity in it."""
    return _Graph(module, kernel, arguments, layouts).solve()


class _Graph:
    def __init__(
        self, module: Module, kernel: Function, arguments: Sequence[Argument], layouts: Sequence[str]
    ) -> None:
        self._module, self._kernel, self._arguments = module, kernel, arguments
        self._copies: defaultdict[_Node, list[_Node]] = defaultdict(list)
        self._computes: defaultdict[_Node, list[_Node]] = defaultdict(list)
        self._origins: list[tuple[_Node, Inexact]] = []
        self._ends: list[tuple[_Node, str]] = []
        self._found: list[Inexact] = []
        """The operations that are inexact and a discontinuity at once."""
        self._found_in_scalars: list[Inexact] = []
        self._read: set[_Node] = set()
        self._buffers = [(kernel.name, f"*{parameter.text}") for parameter in kernel.parameters]
        self._stored: defaultdict[_Node, list[_Node]] = defaultdict(list)
        steps = [
            (function, step) for function in module.reachable(kernel) for step in function.instructions()
        ]
        self._calls: defaultdict[str, list[tuple[Function, Instruction]]] = defaultdict(list)
        for function, step in steps:
            if step.opcode == "call" and step.detail in module.functions:
                self._calls[step.detail].append((function, step))
        self._floats = self._find_floats(steps, layouts)
        for function in module.reachable(kernel):
            self._add_function(function)
        products = closure(
            ((function.name, step.name) for function, step in steps if step.opcode == "fmul"),
            lambda node: self._copies.get(node, ()),
        )
        self._origins += [
            ((function.name, step.name), operations.FUSED)
            for function, step in steps
            if step.opcode in ("fadd", "fsub")
            and any((function.name, v.text) in products for v in step.operands)
        ]

    def solve(self) -> tuple[list[InexactFlow], tuple[Inexact, ...]]:
        """Each argument, and then each kind of operation, has a bit, which spreads along the edges."""
        count, kinds = len(self._buffers), list(dict.fromkeys(origin for _, origin in self._origins))
        reaching = defaultdict(int, {node: 1 << at for at, node in enumerate(self._buffers)})
        for node, origin in self._origins:
            reaching[node] |= 1 << count + kinds.index(origin)
        pending = list(reaching)[::-1]
        while pending:
            bits = reaching[node := pending.pop()]
            for target in (*self._copies.get(node, ()), *self._computes.get(node, ())):
                if bits & ~reaching[target]:
                    reaching[target] |= bits
                    pending.append(target)

        def among(bits: int) -> list[Inexact]:
            return [kind for at, kind in enumerate(kinds, count) if bits >> at & 1]

        ends: defaultdict[str, int] = defaultdict(int)
        for node, name in sorted(self._ends, key=lambda end: end[1] not in SHOWING_BITS):
            ends[name] |= reaching[node]
        flows = []
        for position, buffer in enumerate(self._buffers):
            stored = 0
            for node in self._stored[buffer]:
                stored |= reaching[node]
            is_read = buffer in self._read or _ANYWHERE in self._read
            flow = InexactFlow(
                self._floats.get(buffer, ""),
                _one_of_each(among(stored)),
                tuple(
                    at for at, node in enumerate(self._buffers) if stored >> at & 1 and node in self._floats
                ),
                next((name for name, bits in ends.items() if bits >> position & 1), ""),
                is_read,
            )
            flows.append(flow if buffer in self._floats else InexactFlow())
        found = [replace(kind, discontinuity=name) for name, bits in ends.items() for kind in among(bits)]
        return flows, _one_of_each([*found, *self._found, *self._found_in_scalars])

    def _find_floats(
        self, steps: list[tuple[Function, Instruction]], layouts: Sequence[str]
    ) -> dict[_Node, str]:
        """`InexactFlow.floats` of each buffer, image and sampler."""
        accessed: defaultdict[_Node, set[str]] = defaultdict(set)
        for function, step in steps:
            for use in touches(step):
                is_float = use.pixel is not None and step.builtin[1].endswith(("imagef", "imageh"))
                for place in self._places(function, use.pointer):
                    accessed[place].add("f" if is_float else fields.letter(step))
        floats = {}
        for node, argument, layout in zip(self._buffers, self._arguments, layouts, strict=True):
            if argument.kind in ("global", "constant"):
                floats[node] = fields.floats_in(argument, layout, accessed[node])
            elif argument.kind in ("image", "sampler"):
                floats[node] = "f" if "f" in accessed[node] else ""
        for place, letters in accessed.items():
            if place != _ANYWHERE:
                self._copies[place].append(_ANYWHERE)
            if len(view := floats.get(place, "")) <= 1 and len({*letters, *view} - {"B"}) > 1:
                self._ends.append((place, CAST_OF_BITS))
        for buffer in floats.keys() - accessed.keys():
            self._copies[buffer].append(_ANYWHERE)
        return floats

    def _places(self, function: Function, pointer: Value) -> set[_Node]:
        """The memory that a pointer may point into, followed back through the calls of its function."""
        places, pending = set(), [(function, pointer.text)]
        seen = set(pending)
        while pending:
            function, name = pending.pop()
            parameters = [parameter.text for parameter in function.parameters]
            for root in function.roots(name):
                step = function.definitions.get(root)
                if root in parameters and function is not self._kernel:
                    fresh = {
                        (caller, call.operands[parameters.index(root)].text)
                        for caller, call in self._calls[function.name]
                    }
                    pending += fresh - seen
                    seen |= fresh
                elif root in parameters or (step and step.opcode == "alloca"):
                    places.add((function.name, f"*{root}"))
                elif step or root.startswith("@"):
                    places.add(_ANYWHERE if step else ("", root))
        return places

    def _add_function(self, function: Function) -> None:
        choices, bounds, retried = HarmlessComparisons(function), Bounds(function), retries(function)
        operands = Operands(function, bounds)
        for step in function.instructions():
            result = function.name, step.name
            inputs = [(function.name, operand.text) for operand in step.operands]
            if step in retried:
                self._add_retry(function, step)
            elif step.opcode == "ret":
                for node in inputs:
                    self._copies[node].append((function.name, "returned"))
            elif step.opcode == "call" and (callee := self._module.functions.get(step.detail)):
                for node, parameter in zip(inputs, callee.parameters, strict=False):
                    self._copies[node].append((callee.name, parameter.text))
                self._copies[callee.name, "returned"].append(result)
            elif (uses := touches(step)) and step.builtin[0] not in _MATHS:
                self._add_access(function, step, uses)
            elif operations.is_comparison(step) and choices.is_harmless(step):
                self._origins += [(node, DENORMAL) for node in inputs if node[1].startswith("%")]
            elif step.builtin[0] != "printf":
                self._add_operation(function, step)
                for use in uses:
                    self._store(function, step, use, result)
                if found := operations.own_integer(step, bounds) or operands.cause(step):
                    self._found.append(found)
        self._add_samplers(function)

    def _add_operation(self, function: Function, step: Instruction) -> None:
        result, copied = (function.name, step.name), operations.copied_operands(step)
        for position, operand in enumerate(step.operands):
            node = function.name, operand.text
            if position in copied:
                self._copies[node].append(result)
            elif (name := operations.discontinuity(step, position)) is None:
                self._computes[node].append(result)
            else:
                self._ends.append((node, name))
                if operand.type.kind == "float" and name not in SHOWING_BITS and not lanes_of(operand):
                    is_given = function is self._kernel and operand in function.parameters
                    found = self._found_in_scalars if is_given else self._found
                    found.append(replace(DENORMAL_ARGUMENT if is_given else DENORMAL, discontinuity=name))
        if not copied and (origin := operations.freedom(step)):
            self._origins.append((result, origin))

    def _add_access(self, function: Function, step: Instruction, uses: list[PointerUse]) -> None:
        # A copy has no result, so its own name stands for what it carries.
        result = function.name, step.name or f"copy {id(step)}"
        value = None if step.opcode == "load" else self._stored_value(step)
        other_use = ATOMIC if uses[0].kind == "atomic" else "an address"
        for operand in step.operands:
            if operand != value and operand.type.kind != "pointer":
                self._ends.append(((function.name, operand.text), other_use))
        carried = (function.name, value.text) if value else result
        if "_half" in step.builtin[1]:
            self._origins.append((carried, DENORMAL))
        for use in uses:
            if use.kind != "store":
                self._load(function, step, use, result)
            if use.kind != "load":
                self._store(function, step, use, carried)
            if use.kind == "atomic" and not step.builtin[1].startswith(_PLAIN_ATOMICS):
                self._ends += [(node, ATOMIC) for node in (result, carried)]

    def _add_retry(self, function: Function, step: Instruction) -> None:
        for use in touches(step):
            stored = function.name, step.operands[2].text
            self._load(function, step, use, (function.name, step.name))
            self._store(function, step, use, stored)
            if any(self._floats.get(place) for place in self._places(function, use.pointer)):
                self._origins.append((stored, operations.ORDER))

    def _stored_value(self, step: Instruction) -> Value | None:
        kind, name = step.builtin
        if step.opcode == "store" or kind == "vstore":
            return step.operands[0]
        if name.startswith("write_image"):
            return step.operands[-1]
        is_atomic = kind == "atomic" or step.opcode in ("atomicrmw", "cmpxchg")
        return step.operands[1] if (is_atomic or kind == "fill") and len(step.operands) > 1 else None

    def _letters(self, function: Function, step: Instruction, use: PointerUse, place: _Node) -> set[str]:
        """What an access may touch in a buffer: `B` for what is no float."""
        floats = self._floats[place]
        if len(floats) <= 1:
            return {floats or "B"}
        is_plain = step.opcode in ("load", "store") or step.builtin[0] == "atomic"
        return fields.letters_touched(function, use.pointer, use.width_bytes if is_plain else None, floats)

    def _load(self, function: Function, step: Instruction, use: PointerUse, result: _Node) -> None:
        for place in self._places(function, use.pointer):
            self._read.add(place)
            letters = self._letters(function, step, use, place) if place in self._floats else {"f"}
            if letters - {"B"}:
                self._copies[place].append(result)
            if len(self._floats.get(place, "")) > 1 and fields.letter(step) not in ("B", *letters):
                self._ends.append((place, CAST_OF_BITS))

    def _store(self, function: Function, step: Instruction, use: PointerUse, value: _Node) -> None:
        for place in self._places(function, use.pointer):
            variable = self._module.variables.get(place[1])
            if place == _ANYWHERE or (variable and variable.space != "local"):
                self._ends.append((value, UNSEEN))
            elif place in self._floats and not self._suits(function, step, use, place):
                self._ends.append((value, CAST_OF_BITS))
            else:
                self._copies[value].append(place)
                self._stored[place].append(value)

    def _suits(self, function: Function, step: Instruction, use: PointerUse, place: _Node) -> bool:
        """Whether a float that is stored there is still a float."""
        letters, floats = self._letters(function, step, use, place), self._floats[place]
        if len(floats) > 1 and step.builtin[0] in ("copy", "group_copy"):
            return all(
                self._floats.get(source) == floats for source in self._places(function, step.operands[1])
            )
        return "B" not in letters and (len(floats) == 1 or fields.letter(step) in ("B", *letters))

    def _add_samplers(self, function: Function) -> None:
        samplers = [
            node for node, a in zip(self._buffers, self._arguments, strict=True) if a.kind == "sampler"
        ]
        for access in pixels.accesses(function):
            result = function.name, access.step.name
            if access.pixel.type.kind != "float":
                continue
            if access.sampler is None:
                self._read.update(samplers)
                for sampler in samplers:
                    self._computes[sampler].append(result)
            elif access.sampler & pixels.LINEAR:
                self._origins.append((result, FILTERED))
            elif access.sampler & pixels.NORMALISED:
                self._found.append(NORMALISED)


def _one_of_each(found: Iterable[Inexact]) -> tuple[Inexact, ...]:
    """The first for each freedom, with the widest freedom first."""
    first: dict[Freedom, Inexact] = {}
    for inexact in found:
        first.setdefault(inexact.freedom, inexact)
    return tuple(first[freedom] for freedom in sorted(first, reverse=True))
