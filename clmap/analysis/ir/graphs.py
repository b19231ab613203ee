"""Walks of a directed graph. None recurses, since a kernel may have thousands of blocks in a row."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def closure(starts: Iterable[_Node], neighbours: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """The starts, and all that can be reached from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def reverse_postorder(start: str, edges: Mapping[str, Sequence[str]]) -> list[str]:
    """All that `start` reaches. Each comes before those that it leads to, except by a loop's way back."""
    order, seen, stack = [], {start}, [(start, iter(edges[start]))]
    while stack:
        target = next((target for target in stack[-1][1] if target not in seen), None)
        if target is None:
            order.append(stack.pop()[0])
        else:
            seen.add(target)
            stack.append((target, iter(edges[target])))
    return order[::-1]
