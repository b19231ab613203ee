"""What one launch executes. Counts are totals over all work-items."""

from collections.abc import Mapping
from dataclasses import dataclass

_FLOAT_KINDS = ("float", "double", "float_division", "transcendental")
OPERATION_KINDS = (*_FLOAT_KINDS, "integer", "integer_division", "atomic", "barrier", "branch", "image")
MAIN_MEMORY = ("global", "constant", "image")
"""The spaces that lie behind a device's caches."""


@dataclass(frozen=True, slots=True)
class MemoryAccess:
    """One load, store or atomic in the kernel's code."""

    space: str
    """`global`, `constant`, `image`, `local` or `private`."""
    kind: str
    """`load`, `store` or `atomic`."""
    argument: int | None
    """Position of the buffer or image argument, where the address leads back to one."""
    count: float
    width_bytes: int
    item_strides: tuple[float | None, float | None, float | None]
    """Bytes between neighbouring work-items in each dimension; None where the address is irregular."""
    loop_stride: float | None
    """Bytes between turns of the innermost loop: 0 outside loops, None where irregular."""
    loop_trips: float
    """Mean turns of that loop each time that it is entered: 1 outside loops."""
    footprint_bytes: float
    """Distinct bytes that it touches over the launch."""


@dataclass(frozen=True, slots=True)
class Work:
    items: int
    group_items: int | None
    """The local size's product, where the launch gives one."""
    active_items: float
    """Work-items that get past the guards."""
    imbalance: float
    """The busiest work-item's operations over the mean of the active ones; at least 1."""
    operations: Mapping[str, float]
    """By kind, each vector lane counted: `float`, `double` (a multiply-add is 2), `integer`,
    `float_division`, `integer_division`, `transcendental`, `atomic`, `barrier`, `branch`, `image`."""
    vector_width: float
    """Mean lanes per arithmetic instruction."""
    accesses: tuple[MemoryAccess, ...]
    touched_bytes: float
    """Distinct bytes of global and constant memory, and of images."""
    uncertain: bool
    """Whether a default stood in for a data-dependent loop, a missing argument or size, or recursion."""
    guessed_branches: bool = False
    """Whether a branch depends on data, so that how many work-items take it is a guess."""
    from_static_counts: bool = False
    """Whether the kernel is beyond the limits of the analysis, so that each instruction counted once."""

    @property
    def flops(self) -> float:
        return sum(self.operations[kind] for kind in _FLOAT_KINDS)

    def count(self, kind: str, *spaces: str) -> float:
        return sum(access.count for access in self.accesses if access.kind == kind and access.space in spaces)
