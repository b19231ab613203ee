"""Running a launch on a kernel object of our own, on the program's buffers or on their shadows."""

from typing import Any

from clmap.core.config import HOME
from clmap.intercept import native, switch, tally
from clmap.intercept.arguments import Local, Value
from clmap.intercept.buffers import Region, Root
from clmap.intercept.builds import BuiltKernel
from clmap.intercept.lanes import read_only_arguments
from clmap.intercept.launch import Launch, Sizes
from clmap.intercept.native import cl
from clmap.intercept.targets import Target


class DataLost(Exception):
    """A kernel failed after it had begun to write buffers of which there is no other copy."""


class Move:
    """Holds no wrapper of the program's, so that a kernel can keep it for its next launch."""

    __slots__ = ("_before", "_parts", "kernel", "queue", "roots", "scalars", "sizes", "target", "token")

    def __init__(self, launch: Launch, target: Target, kernel: BuiltKernel) -> None:
        assert launch.facts.summary is not None
        self.target = target
        self.kernel = kernel
        self.queue = target.site.queue(target.device)
        self.sizes = launch.global_size, launch.local_size
        self.token = object()
        self.scalars = [index for index, value in enumerate(launch.values) if type(value) in (bytes, tuple)]
        # On another device the guards have shown that the code is the one analysed, so its proofs hold.
        at_home = target.device == launch.queue.device
        read_only = launch.facts.read_only if at_home else read_only_arguments(launch.facts.summary)
        self.roots: dict[Root, bool] = {}
        for index, region in launch.regions:
            self.roots[region.root] = self.roots.get(region.root, False) or index not in read_only
        self._before: dict[Root, frozenset[str]] = {}
        self._parts: list[Any] = []

    def prepare(self, launch: Launch, keep_home: bool = False) -> None:
        """Wait for what the launch follows, and bring its buffers to the target."""
        site = self.target.site
        with tally.waiting():
            for event in launch.wait_for:
                cl.Event.wait(event)
            launch.queue.finish()
        # Another queue may be at work on another part of a buffer, and we copy buffers whole.
        if any(
            HOME in root.valid and (writes or site.name not in root.valid)
            for root, writes in self.roots.items()
        ):
            launch.queue.home.drain()
        for root, writes in self.roots.items():
            # Until the kernel has once run to its end there, keep what it would destroy if it failed.
            if writes and (keep_home or not self.kernel.proven):
                root.access_at_home(writes=False)
            root.bring_to(site)

    def bind(self, values: list[Value]) -> None:
        kernel, self.kernel.bound = self.kernel.kernel, None
        self._parts = []
        for index, value in enumerate(values):
            if type(value) is Region:
                self._parts.append(value.mem_on(self.target.site))
                native.set_arg(kernel, index, self._parts[-1])
            elif type(value) is Local:
                native.set_arg(kernel, index, cl.LocalMemory(value.size_bytes))
            elif value is None:
                native.set_arg(kernel, index, None)
        self.bind_scalars(values)
        self.kernel.bound = self.token

    def bind_scalars(self, values: list[Value]) -> None:
        kernel = self.kernel.kernel
        for index in self.scalars:
            value = values[index]
            if type(value) is bytes:
                native.set_arg_bytes(kernel, index, value)
            else:
                native.set_args_packed(kernel, (index, *value))

    def start(self, offset: Sizes | None) -> Any:
        """Enqueue the launch. From here on, only the target holds what it writes."""
        self._before = {root: root.valid for root, writes in self.roots.items() if writes}
        event = native.enqueue_kernel(self.queue, self.kernel.kernel, *self.sizes, offset)
        only_there = frozenset([self.target.site.name])
        for root in self._before:
            root.set_valid(only_there)
        self._parts = []
        return event

    def finish(self, event: Any) -> None:
        """Raises pyopencl's error if the launch failed and the buffers are as before it."""
        try:
            event.wait()
        except cl.Error as error:
            if not self.undo():
                raise DataLost from error
            raise
        self.kernel.proven = True

    def undo(self) -> bool:
        """Go back to the copies from before `start`, if every written buffer has one."""
        others = {root: valid - {self.target.site.name} for root, valid in self._before.items()}
        if not all(others.values()):
            return False
        for root, valid in others.items():
            root.set_valid(valid)
        switch.unsettle()
        return True


def kernel_time_s(event: Any) -> float | None:
    """By the driver's own clock. None where it keeps no real times, as rusticl on llvmpipe."""
    try:
        time_ns = event.profile.end - event.profile.start
    except cl.Error:
        return None
    return time_ns * 1e-9 if time_ns > 1 else None
