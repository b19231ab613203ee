"""Proves that the work-items of a group all reach each barrier, or all pass it by."""

from collections import defaultdict, deque

from clmap.analysis.ir.module import Function, Instruction, Module, Value
from clmap.analysis.safety import uniformity
from clmap.analysis.safety.control import Branching
from clmap.analysis.safety.proofs import UNDEFINED, read_only_arguments, required_local_size
from clmap.analysis.safety.uniformity import UNIFORM, VARYING, Spread

MAX_BLOCKS = 5_000
_BUILT_FROM_UNDEFINED = ("phi", "insertelement", "insertvalue", "shufflevector")

_Name = tuple[str, str]
"""A function and a value in it. The empty name stands for what the function returns."""
_Place = tuple[Function, str, Instruction]


def barriers_are_uniform(unoptimised: Module, optimised: Module, kernel: str) -> bool:
    """Optimised IR has more values in registers, but is no proof once a barrier has gone from it.

    clang 14 makes one barrier of those in `if (id) barrier(); else barrier();`, which drivers need not do.
    """
    if _proves(unoptimised, kernel):
        return True
    after, before = (module.inlined_total(_is_barrier)(kernel) for module in (optimised, unoptimised))
    return after == before and _proves(optimised, kernel)


def _proves(module: Module, kernel: str) -> bool:
    functions = module.reachable(module.functions[kernel])
    if not any(_is_barrier(step) for function in functions for step in function.instructions()):
        return True
    if sum(len(function.blocks) for function in functions) > MAX_BLOCKS:
        return False
    split = _Divergence(module, functions).split
    steps = [step for name, block in split for step in module.functions[name].blocks[block]]
    for helper in {step.detail for step in steps if step.opcode == "call"} & module.functions.keys():
        steps += [
            step for called in module.reachable(module.functions[helper]) for step in called.instructions()
        ]
    return not any(map(_is_barrier, steps))


def _is_barrier(step: Instruction) -> bool:
    return step.builtin[0] in ("barrier", "group_copy")


class _Divergence:
    """Follows each value's `Spread` through a kernel and its helpers, until none widens any more."""

    def __init__(self, module: Module, functions: list[Function]) -> None:
        self.split: set[tuple[str, str]] = set()
        """The blocks, each with its function, that only part of a group may run."""
        self._module, kernel = module, functions[0]
        self._group = required_local_size(kernel)
        self._controls = {function.name: Branching(function) for function in functions}
        self._branches: set[Instruction] = set()
        self._spreads: dict[_Name, Spread] = {}
        self._users: defaultdict[_Name, list[_Place]] = defaultdict(list)
        self._pending: deque[_Place] = deque(
            (function, name, step)
            for function in functions
            for name, block in function.blocks.items()
            for step in block
        )
        for place in self._pending:
            function, _, step = place
            for operand in step.operands:
                self._users[function.name, operand.text].append(place)
            if step.opcode == "call":
                self._users[step.detail, ""].append(place)
        # Each work-item has its own copy of a struct that is passed by value, and may change it.
        changed = kernel.by_value.keys() - read_only_arguments(module, functions)
        for position, parameter in enumerate(kernel.parameters):
            self._widen((kernel.name, parameter.text), VARYING if position in changed else UNIFORM)
        self._settle()
        for name in self._users.keys() - self._spreads.keys():
            # Nothing is proved of a value whose origin was not found.
            if name[1].startswith("%"):
                self._widen(name, VARYING)
        self._settle()

    def _settle(self) -> None:
        while self._pending:
            self._visit(*self._pending.popleft())

    def _widen(self, name: _Name, spread: Spread) -> None:
        before = self._spreads.get(name)
        self._spreads[name] = after = spread if before is None else uniformity.either(before, spread)
        if after != before:
            self._pending += self._users[name]

    def _spread(self, function: Function, step: Instruction, value: Value) -> Spread | None:
        """None for a value that has not been reached yet."""
        if value.text.startswith("%"):
            return self._spreads.get((function.name, value.text))
        if value.text in UNDEFINED and step.opcode not in _BUILT_FROM_UNDEFINED:
            return VARYING
        return uniformity.of_number(uniformity.number(value))

    def _visit(self, function: Function, block: str, step: Instruction) -> None:
        found = [self._spread(function, step, operand) for operand in step.operands]
        inputs = [spread for spread in found if spread is not None]
        name = function.name, step.name
        if step.opcode in ("phi", "ret"):
            for spread in inputs:
                self._widen(name, spread)
        elif len(inputs) < len(found):
            return
        elif step.opcode in ("br", "switch"):
            if not all(map(uniformity.is_uniform, inputs)) and step not in self._branches:
                self._branches.add(step)
                self._split_at(function, block)
        elif step.opcode == "call" and (helper := self._module.functions.get(step.detail)):
            for position, (parameter, spread) in enumerate(zip(helper.parameters, inputs, strict=False)):
                self._widen((helper.name, parameter.text), VARYING if position in helper.by_value else spread)
            if step.name and (returned := self._spreads.get((helper.name, ""))):
                self._widen(name, returned)
        elif step.name:
            self._widen(name, uniformity.result(step, inputs, self._group))

    def _split_at(self, function: Function, block: str) -> None:
        """Work-items part ways here, so what they work out before they meet again is their own."""
        control = self._controls[function.name]
        apart = control.decided_by(block)
        for name in apart:
            if (function.name, name) not in self.split:
                self.split.add((function.name, name))
                for step in function.blocks[name]:
                    if step.name or step.opcode == "ret":
                        self._widen((function.name, step.name), VARYING)
        for step in function.blocks.get(control.join(block), ()):
            if step.opcode == "phi":
                ways = zip(step.operands, step.labels, strict=True)
                if len({value.text for value, source in ways if source == block or source in apart}) > 1:
                    self._widen((function.name, step.name), VARYING)
