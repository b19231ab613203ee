"""Hooks on launching. This is the hot path: every line here costs each launch."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from clmap.intercept import native, switch
from clmap.intercept.arguments import UNSET, Binding, Local
from clmap.intercept.hook_arguments import IMMUTABLE, NUMPY_SCALARS, record
from clmap.intercept.hook_events import is_plain, watch
from clmap.intercept.native import cl, raw
from clmap.intercept.patching import Patch, attributes, same_face
from clmap.intercept.switch import lock
from clmap.intercept.wrappers import BUFFERS, binding_of

_Kernel = raw.Kernel
_enqueue = native.enqueue_kernel
_set_packed_multi = native.set_args_packed
_call = _Kernel.__call__
_scope = switch.scope.get

_SET_PLAINLY: tuple[Any, ...] = (*BUFFERS, cl.LocalMemory, type(None))


def enqueue_nd_range_kernel(
    queue: Any,
    kernel: Any,
    global_work_size: Any,
    local_work_size: Any,
    global_work_offset: Any = None,
    wait_for: Any = None,
    g_times_l: bool = False,
    allow_empty_ndrange: bool = False,
) -> Any:
    with lock:
        try:
            binding = kernel._clmap
            seen = (switch.stamp, queue._clmap, _scope(), global_work_size, local_work_size, g_times_l)
            lane = binding.lane
            again = binding.seen == seen and lane.left
        except (AttributeError, ValueError):
            # A kernel that is new to us, a wrong type for pyopencl to report, or sizes in an array.
            again = seen = None
        if wait_for is not None and not (type(wait_for) is list and is_plain(map(type, wait_for))):
            wait_for = watch(wait_for)
            again = again and seen is not None and seen[0] == switch.stamp
        if not again:
            return _dispatch(
                queue,
                kernel,
                (global_work_size, local_work_size, global_work_offset, g_times_l, allow_empty_ndrange),
                wait_for,
                seen,
            )
        event = _enqueue(
            queue,
            kernel,
            global_work_size,
            local_work_size,
            global_work_offset,
            wait_for,
            g_times_l,
            allow_empty_ndrange,
        )
        lane.left = again - 1
        if binding.held:
            binding.held = {}
        lane.remember(lane.entry)
        if lane.log is not None:
            lane.log((lane.entry, perf_counter()))
        return event


def _dispatch(*launch: Any) -> Any:
    """Stands in until the first launch, which is when the rest of clmap is imported."""
    global _dispatch
    from clmap.intercept.dispatch import dispatch

    _dispatch = dispatch
    return dispatch(*launch)


def call(self: Any, queue: Any, global_size: Any, local_size: Any, *arguments: Any, **options: Any) -> Any:
    """Sets only the arguments that have changed, which pays for most of what the hooks cost."""
    # pyopencl shares its kernels between threads. Without the lock, one thread's wait for a move
    # would let another set its own arguments in between.
    with lock:
        binding = self._clmap
        if binding is not None and binding.direct == len(arguments) and (not options or _only_waits(options)):
            values = binding.values
            changed: tuple[Any, ...] = ()
            index = -1
            for value in arguments:
                index += 1
                old = values[index]
                if type(old) is tuple:
                    if value is not old[1]:
                        if type(value) not in IMMUTABLE:
                            break
                        changed += index, old[0], value
                        values[index] = old[0], value
                        if (bounds := binding.bounds[index]) and not bounds[0] <= float(value) <= bounds[1]:
                            binding.unsettle()
                elif (old is None or getattr(value, "_clmap", None) is not old) and not _set_alike(
                    self, index, value
                ):
                    break
            else:
                try:
                    if changed:
                        _set_packed_multi(self, changed)
                    seen = (switch.stamp, queue._clmap, _scope(), global_size, local_size, False)
                    lane = binding.lane
                    again = binding.seen == seen and lane.left
                except (AttributeError, cl.Error, OverflowError, RuntimeError, TypeError, ValueError):
                    pass  # pyopencl's invoker sets every argument again, and reports what is wrong.
                else:
                    if options or not again:
                        return enqueue_nd_range_kernel(queue, self, global_size, local_size, **options)
                    # As `enqueue_nd_range_kernel` does. Calling it would add a fifth to a launch's cost.
                    event = _enqueue(queue, self, global_size, local_size)
                    lane.left = again - 1
                    lane.remember(lane.entry)
                    if lane.log is not None:
                        lane.log((lane.entry, perf_counter()))
                    return event
            # Should the invoker fail too, the driver may lack scalars that we have recorded.
            for index in changed[::3]:
                values[index] = UNSET
            binding.direct = -1
            binding.unsettle()
        event = (self._clmap_invoker or _call)(self, queue, global_size, local_size, *arguments, **options)
        binding = self._clmap
        if binding is not None and _is_direct(binding, arguments, typed=self._clmap_invoker is not None):
            binding.direct = len(arguments)
        return event


def _only_waits(options: dict[str, Any]) -> bool:
    return len(options) == 1 and "wait_for" in options


def _is_direct(binding: Binding, arguments: tuple[Any, ...], typed: bool) -> bool:
    """Whether pyopencl's invoker has just set each argument as it was given, at its own position."""
    if binding.escaped or len(arguments) != len(binding.values):
        return False
    for given, value in zip(arguments, binding.values, strict=True):
        if type(value) is tuple:
            as_given = given is value[1]
        elif type(value) is bytes:
            as_given = not typed and type(given) in NUMPY_SCALARS
        else:
            as_given = isinstance(given, _SET_PLAINLY)
        if not as_given:
            return False
    return True


def _set_alike(kernel: Any, index: int, value: Any) -> bool:
    """Set an argument that is of the same sort as the last one. False leaves it to pyopencl."""
    binding = kernel._clmap
    try:
        if type(binding.values[index]) is bytes:
            if type(value) not in NUMPY_SCALARS:
                return False
            native.set_arg_bytes(kernel, index, value)
            binding.put_bytes(index, bytes(memoryview(value)))
        elif isinstance(value, _SET_PLAINLY):
            if not isinstance(value, raw.LocalMemory) or binding.values[index] != Local(value.size):
                native.set_arg(kernel, index, value)
                record(binding, index, value)
        else:
            return False
    except cl.Error:
        return False
    return True


def _invoker_patches() -> Iterator[Patch]:
    if store := getattr(_Kernel, "_set_enqueue_and_set_args", None):

        def set_invokers(self: Any, enqueue: Any, set_args: Any) -> None:
            store(self, enqueue, set_args)
            self._clmap_invoker, binding_of(self).direct = enqueue, -1

        yield _Kernel, "_set_enqueue_and_set_args", set_invokers
        return

    set_types = _Kernel.set_arg_types

    # pyopencl 2022 gives such a kernel a class of its own, with the invoker as `__call__`.
    def set_arg_types(self: Any, arg_types: Any) -> None:
        set_types(self, arg_types)
        binding_of(self).direct = -1
        if type(self) is not _Kernel:
            self._clmap_invoker, type(self).__call__ = type(self).__call__, call

    yield _Kernel, "set_arg_types", set_arg_types
    yield _Kernel, "set_scalar_arg_dtypes", set_arg_types


def patches() -> Iterator[Patch]:
    yield from attributes(_Kernel, "_clmap_invoker")
    yield _Kernel, "__call__", call
    yield from _invoker_patches()
    yield raw, "enqueue_nd_range_kernel", same_face(enqueue_nd_range_kernel, _enqueue)
