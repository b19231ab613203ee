"""One launch, with its sizes made plain and its arguments as they stand."""

import math
import operator
from functools import cached_property
from typing import Any

from clmap.analysis.summary import LaunchShape
from clmap.intercept.arguments import Binding, number
from clmap.intercept.buffers import Region, Root
from clmap.intercept.contexts import Queue
from clmap.intercept.lanes import facts_of

Sizes = tuple[int, ...]


class Launch:
    def __init__(
        self,
        queue: Queue,
        binding: Binding,
        sizes: tuple[Sizes, Sizes | None, Sizes | None],
        wait_for: list[Any] | None,
        wrappers: tuple[Any, Any],
    ) -> None:
        self.queue = queue
        self.binding = binding
        self.global_size, self.local_size, self.offset = sizes
        self.wait_for = list(wait_for or ())
        self.queue_wrapper, self.kernel_wrapper = wrappers
        self.facts = facts_of(binding)
        self.values = list(binding.values)
        self.held = binding.held
        self.regions = [(index, value) for index, value in enumerate(self.values) if type(value) is Region]
        self.items = math.prod(self.global_size)
        self.event: Any = None
        """Set once the launch has been taken care of away from the program's queue."""

    @cached_property
    def roots(self) -> dict[Root, bool]:
        """Each buffer behind the arguments, and whether the kernel may write it."""
        roots: dict[Root, bool] = {}
        for index, region in self.regions:
            roots[region.root] = roots.get(region.root, False) or index not in self.facts.read_only
        return roots

    @property
    def transfer_bytes(self) -> int:
        return sum(
            {(region.root, region.offset, region.size): region.size for _, region in self.regions}.values()
        )

    def scalars(self, positions: Any) -> dict[int, float | None]:
        return {index: number(self.values[index], self.facts.formats[index]) for index in positions}

    def shape(self) -> LaunchShape:
        scalars = self.scalars(range(len(self.values)))
        return LaunchShape(
            self.global_size,
            self.local_size,
            {index: value for index, value in scalars.items() if value is not None},
            {index: region.size for index, region in self.regions},
            self.transfer_bytes,
        )


def plain_sizes(
    global_size: Any, local_size: Any, offset: Any, g_times_l: Any
) -> tuple[Sizes, Sizes | None, Sizes | None] | None:
    """The sizes as the driver gets them. None for an empty launch, or one that pyopencl will refuse."""
    try:
        whole, local, start = _plain(global_size), _plain(local_size), _plain(offset)
    except TypeError:
        return None
    if whole is None:
        return None
    if g_times_l and local:
        rank = max(len(whole), len(local))
        whole, local = (sizes + (1,) * (rank - len(sizes)) for sizes in (whole, local))
        whole = tuple(map(operator.mul, whole, local))
        if start is not None and len(start) == rank:
            start = tuple(map(operator.mul, start, local))
    if not 1 <= len(whole) <= 3 or any(
        sizes is not None and len(sizes) != len(whole) for sizes in (local, start)
    ):
        return None
    if min(whole + (local or ())) < 1 or min(start or (0,)) < 0:
        return None
    return whole, local, start


def _plain(sizes: Any) -> Sizes | None:
    if sizes is None:
        return None
    len(sizes)  # An iterator must reach pyopencl unread.
    return tuple(map(operator.index, sizes))
