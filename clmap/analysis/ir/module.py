"""A module of LLVM IR as plain Python values."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from clmap.analysis.ir.types import OTHER, Type

INT_BINARY = {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"}
FLOAT_BINARY = {"fadd", "fsub", "fmul", "fdiv", "frem"}
CASTS = {
    *("trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"),
    *("ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"),
}
ASSEMBLY = "%%assembly"
"""In place of a called function's name. A call through a pointer also starts with `%`."""
GLOBAL_NAME = re.compile(r"@[\w.$-]+")


class Value(NamedTuple):
    type: Type
    text: str
    """`%name`, `@name` or a constant."""


@dataclass(slots=True, eq=False)
class Instruction:
    name: str
    opcode: str
    type: Type = OTHER
    operands: tuple[Value, ...] = ()
    labels: tuple[str, ...] = ()
    """A branch's targets (a switch's default first), or the block that each operand of a phi comes from."""
    detail: str = ""
    """A call's function, a comparison's predicate, or flags such as `volatile`."""
    element: Type = OTHER
    """What a `getelementptr` steps over."""
    builtin: tuple[str, str] = ("", "")
    """A call's kind and plain name, as `library.builtin` gives them. One of the program's own functions is
    `unknown`, whatever it is called."""

    def pointer_sources(self) -> tuple[Value, ...]:
        """The operands whose memory this result may point into."""
        if self.type.kind != "pointer":
            return ()
        if self.opcode in ("getelementptr", "bitcast", "addrspacecast", "freeze"):
            return self.operands[:1]
        return {"phi": self.operands, "select": self.operands[1:]}.get(self.opcode, ())


@dataclass(slots=True, eq=False)
class Function:
    name: str
    parameters: tuple[Value, ...]
    by_value: dict[int, Type]
    """The structs that are passed by value, which LLVM writes as pointers."""
    is_kernel: bool
    metadata: dict[str, list[str]]
    text: str
    blocks: dict[str, list[Instruction]] = field(default_factory=dict)
    definitions: dict[str, Instruction] = field(default_factory=dict)
    _roots: dict[str, set[str]] = field(default_factory=dict)

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks.values():
            yield from block

    def uncast(self, value: Value) -> str:
        """The name of what a value is a cast of, where the casts change no bit."""
        while (step := self.definitions.get(value.text)) and step.opcode in ("bitcast", "addrspacecast"):
            value = step.operands[0]
        return value.text

    def roots(self, pointer: str) -> set[str]:
        """Where a pointer may come from: parameters, variables, or instructions that hide its origin."""
        roots: set[str] = set()
        seen, pending = {pointer}, [pointer]
        while pending:
            name = pending.pop()
            if name in self._roots:
                roots |= self._roots[name]
                continue
            sources = self.definitions[name].pointer_sources() if name in self.definitions else ()
            if not sources:
                roots.update(GLOBAL_NAME.findall(name) or [name])
            fresh = {source.text for source in sources} - seen
            seen |= fresh
            pending += fresh
        self._roots[pointer] = roots
        return roots


@dataclass(frozen=True, slots=True)
class Variable:
    space: str
    constant: bool
    text: str


@dataclass(frozen=True, slots=True)
class Module:
    functions: dict[str, Function]
    """Those that have a body."""
    variables: dict[str, Variable]
    structs: dict[str, str]
    """The text of each named type."""

    def reachable(self, kernel: Function) -> list[Function]:
        """A kernel and all that it calls."""
        found = [kernel]
        names = {kernel.name}
        for function in found:
            for step in function.instructions():
                if step.opcode == "call" and step.detail in self.functions and step.detail not in names:
                    names.add(step.detail)
                    found.append(self.functions[step.detail])
        return found

    def inlined_total(self, weigh: Callable[[Instruction], int]) -> Callable[[str], int]:
        """For a function's name, the weight of the instructions that it has with its helpers inlined."""
        totals: dict[str, int] = {}

        def total(name: str) -> int:
            if name not in totals:
                totals[name] = 0  # This ends a recursion.
                totals[name] = sum(map(weight, self.functions[name].instructions()))
            return totals[name]

        def weight(step: Instruction) -> int:
            is_helper = step.opcode == "call" and step.detail in self.functions
            return total(step.detail) if is_helper else weigh(step)

        return total

    def space(self, function: Function, pointer: Value) -> str:
        """The memory that a pointer addresses. A generic one that cannot be traced counts as global."""
        if pointer.type.space != "generic":
            return pointer.type.space
        declared = {parameter.text: parameter.type.space for parameter in function.parameters}
        spaces = set()
        for root in function.roots(pointer.text):
            if step := function.definitions.get(root):
                spaces.add("private" if step.opcode == "alloca" else step.type.space)
            else:
                spaces.add(self.variables[root].space if root in self.variables else declared.get(root, ""))
        return spaces.pop() if spaces in ({"private"}, {"local"}, {"constant"}) else "global"
