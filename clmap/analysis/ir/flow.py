"""The loops of a control-flow graph, each as an acyclic region in which inner loops are single nodes."""

from dataclasses import dataclass, field

from clmap.analysis.ir.graphs import reverse_postorder
from clmap.analysis.ir.module import Function

MAX_LOOP_DEPTH = 10


class TooComplex(Exception):
    """The kernel is beyond a limit of the symbolic analysis; its static counts stand in."""


@dataclass(slots=True, eq=False)
class Region:
    """A loop, or the whole kernel."""

    header: str
    blocks: set[str]
    parent: "Region | None" = None
    nodes: list[str] = field(default_factory=list)
    """Its own blocks and the headers of the loops directly inside, each after those that lead to it."""
    loops: dict[str, "Region"] = field(default_factory=dict)

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else self.parent.depth + 1


class ControlFlow:
    def __init__(self, function: Function) -> None:
        self.successors = {name: list(dict.fromkeys(b[-1].labels)) for name, b in function.blocks.items()}
        self.order = reverse_postorder(next(iter(function.blocks)), self.successors)
        self.top = Region(self.order[0], set(self.order))
        self.region_of = dict.fromkeys(self.order, self.top)
        self._find_loops()

    def inevitable(self, region: Region) -> dict[str, set[str]]:
        """For each node, those that are then sure to run in the same turn."""
        after: dict[str, set[str]] = {}
        for node in reversed(region.nodes):
            inside = region.loops[node].blocks if node in region.loops else {node}
            targets = {target for block in inside for target in self.successors[block]}
            if node in region.loops:
                targets -= inside
            # The way back to the header, and the ways out, lead to nodes not yet in `after`.
            reached = [after.get(target, set()) for target in targets]
            after[node] = {node} | (set.intersection(*reached) if reached else set())
        return after

    def _find_loops(self) -> None:
        rank = {block: position for position, block in enumerate(self.order)}
        sources: dict[str, list[str]] = {block: [] for block in self.order}
        for block in self.order:
            for target in self.successors[block]:
                sources[target].append(block)
        for block in self.order:
            outer = self.region_of[block]
            outer.nodes.append(block)
            pending = [source for source in sources[block] if rank[source] >= rank[block]]
            if not pending:
                continue
            loop = outer.loops[block] = Region(block, {block}, outer, [block])
            while pending:
                if (member := pending.pop()) not in loop.blocks:
                    loop.blocks.add(member)
                    pending += sources[member]
            if self.top.header in loop.blocks:
                raise TooComplex("a goto enters the middle of a loop")
            if loop.depth > MAX_LOOP_DEPTH:
                raise TooComplex(f"loops nest over {MAX_LOOP_DEPTH} deep")
            self.region_of.update(dict.fromkeys(loop.blocks, loop))
