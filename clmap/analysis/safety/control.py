"""Which blocks of a function a branch decides about."""

from clmap.analysis.ir.graphs import closure, reverse_postorder
from clmap.analysis.ir.module import Function

_EXIT = ""


class Branching:
    def __init__(self, function: Function) -> None:
        # clang ends the switch that leaves a scope with a block that is never entered.
        dead = {name for name, block in function.blocks.items() if block[0].opcode == "unreachable"}
        self.successors = {
            name: [target for target in dict.fromkeys(block[-1].labels) if target not in dead] or [_EXIT]
            for name, block in function.blocks.items()
        }
        self._joins = self._post_dominators()

    def join(self, block: str) -> str:
        """The first block that every way on from this one reaches; empty if there is none."""
        return self._joins.get(block, _EXIT)

    def decided_by(self, block: str) -> set[str]:
        """Those that may run between the block's branch and its join. In a loop, the block may be one."""
        ends = (self.join(block), _EXIT)

        def onward(name: str) -> list[str]:
            return [target for target in self.successors[name] if target not in ends]

        return closure(onward(block), onward)

    def _post_dominators(self) -> dict[str, str]:
        """By the method of Cooper, Harvey and Kennedy, on the reversed graph."""
        order = self._from_the_exit()
        rank = {block: position for position, block in enumerate(order)}
        joins = {_EXIT: _EXIT}

        def common(first: str, second: str) -> str:
            while first != second:
                first, second = (
                    (joins[first], second) if rank[first] > rank[second] else (first, joins[second])
                )
            return first

        changed = True
        while changed:
            changed = False
            for block in order[1:]:
                join, *others = (target for target in self.successors[block] if target in joins)
                for other in others:
                    join = common(join, other)
                changed |= joins.get(block) != join
                joins[block] = join
        return joins

    def _from_the_exit(self) -> list[str]:
        sources: dict[str, list[str]] = {block: [] for block in (*self.successors, _EXIT)}
        for block, targets in self.successors.items():
            for target in targets:
                sources[target].append(block)
        return reverse_postorder(_EXIT, sources)
