"""Loads that never execute, because every path to them has the value in a register already.

Drivers' compilers remove these, as in `c[i] = 0; for (...) c[i] += ...`. clang's -O1 does so only within a
stretch of code that has no loop or join.
"""

from clmap.analysis.ir.effects import touches
from clmap.analysis.ir.flow import ControlFlow
from clmap.analysis.ir.module import Function, Instruction

_Held = frozenset[tuple[str, int]]
"""The pointers whose values are at hand, each with its width."""


def redundant_loads(kernel: Function, flow: ControlFlow) -> set[Instruction]:
    relevant = {name: list(filter(_affects_memory, kernel.blocks[name])) for name in flow.order}
    arriving: dict[str, _Held] = {flow.order[0]: frozenset()}
    while True:
        before, found = dict(arriving), set[Instruction]()
        for name in flow.order:
            held = arriving[name]
            for step in relevant[name]:
                held = _after(step, held, found)
            for target in flow.successors[name]:
                arriving[target] = arriving.get(target, held) & held
        if arriving == before:
            return found


def _affects_memory(step: Instruction) -> bool:
    if step.builtin[0] in ("barrier", "fence", "unknown"):
        return True
    return any(touch.pointer.type.space != "private" for touch in touches(step))


def _after(step: Instruction, held: _Held, found: set[Instruction]) -> _Held:
    if step.opcode not in ("load", "store") or step.detail:
        return frozenset()
    touch = touches(step)[0]
    place = (touch.pointer.text, touch.width_bytes)
    if step.opcode == "store":
        # Any two buffers may overlap, so a store makes every other held value stale.
        return frozenset([place])
    if place in held:
        found.add(step)
    return held | {place}
