"""Hooks on setting arguments and launching. These are the hot path: every line here costs each launch."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from clmap.intercept import native, switch
from clmap.intercept.arguments import Binding, Local, Opaque
from clmap.intercept.hook_events import is_plain, watch
from clmap.intercept.native import cl, raw
from clmap.intercept.patching import Patch, attributes, same_face
from clmap.intercept.switch import lock
from clmap.intercept.wrappers import BUFFERS, binding_of, region_of

_Kernel = raw.Kernel
_enqueue = native.enqueue_kernel
_set_multi = _Kernel._set_arg_multi
_set_bytes_multi = _Kernel._set_arg_buf_multi
_set_packed_multi = native.set_args_packed
_call = _Kernel.__call__
_scope = switch.scope.get

_IMMUTABLE = frozenset([int, float, bool, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")])
_OPAQUE = [
    (getattr(raw, name), Opaque(reason))
    for name, reason in [
        ("Image", "an argument is an image"),
        ("Sampler", "an argument is a sampler"),
        ("SVMPointer", "an argument is shared virtual memory (SVM)"),
        ("MemoryObjectHolder", "an argument is a pipe or belongs to OpenGL"),
        ("DevicePointerEXT", "an argument is a device address"),
        ("CommandQueue", "an argument is a queue"),
    ]
    if hasattr(raw, name)
]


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


def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
    # pyopencl shares its kernels between threads. Without the lock, one thread's wait for a move
    # would let another set its own arguments in between.
    with lock:
        return (self._clmap_invoker or _call)(self, *arguments, **options)


def set_arg_multi(self: Any, pairs: tuple[Any, ...]) -> None:
    try:
        _set_multi(self, pairs)
    except Exception:
        _set_each(set_arg, self, pairs, 2)
        raise
    if pairs:
        binding = self._clmap or binding_of(self)
        binding.held[pairs[0]] = pairs
        values = binding.values
        items = iter(pairs)
        for index in items:
            value = next(items)
            region = getattr(value, "_clmap", None)
            if region is None or region is not values[index]:
                _record(binding, index, value)


def set_arg_buf_multi(self: Any, pairs: tuple[Any, ...]) -> None:
    try:
        _set_bytes_multi(self, pairs)
    except Exception:
        _set_each(set_arg_buf, self, pairs, 2)
        raise
    binding = self._clmap or binding_of(self)
    items = iter(pairs)
    for index in items:
        value = next(items)
        binding.put_bytes(index, value if type(value) is bytes else _snapshot(value))


def set_arg_buf_pack_multi(self: Any, triples: tuple[Any, ...]) -> None:
    try:
        _set_packed_multi(self, triples)
    except Exception:
        if len(triples) > 3:
            _set_each(lambda kernel, *triple: set_arg_buf_pack_multi(kernel, triple), self, triples, 3)
        raise
    binding = self._clmap or binding_of(self)
    values = binding.values
    items = iter(triples)
    for index in items:
        letter = next(items)
        value = next(items)
        if type(value) not in _IMMUTABLE:
            value = float(value) if letter in b"fd" else int(value)
        old = values[index]
        values[index] = letter, value
        bounds = binding.bounds[index]
        if (
            type(old) is not tuple
            or old[0] != letter
            or (bounds and not bounds[0] <= float(value) <= bounds[1])
        ):
            binding.unsettle()


def set_arg(self: Any, arg_index: int, arg: Any) -> None:
    native.set_arg(self, arg_index, arg)
    binding = self._clmap or binding_of(self)
    binding.held[~arg_index] = arg
    _record(binding, arg_index, arg)


def set_arg_buf(self: Any, index: int, value: Any) -> None:
    native.set_arg_bytes(self, index, value)
    binding_of(self).put_bytes(index, _snapshot(value))


def _record(binding: Binding, index: int, value: Any) -> None:
    if type(value) in _IMMUTABLE:
        binding.put_bytes(index, bytes(memoryview(value)))
    elif isinstance(value, BUFFERS):
        if binding.escaped:
            with lock:
                binding.put_region(index, region_of(value))
        else:
            binding.put_region(index, value._clmap or _first_sight(value))
    elif value is None:
        binding.put(index, None)
    elif isinstance(value, cl.LocalMemory):
        binding.put(index, Local(value.size))
    else:
        for kind, opaque in _OPAQUE:
            if isinstance(value, kind):
                binding.put(index, opaque)
                return
        binding.put_bytes(index, _snapshot(value))


def _first_sight(buffer: Any) -> Any:
    # Two threads must not each make a record of one buffer.
    with lock:
        return region_of(buffer)


def _snapshot(value: Any) -> bytes:
    """The driver copies an argument when it is set, and the program may change it afterwards."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes("A")
    return memoryview(value).tobytes("A")


def _set_each(setter: Callable[..., None], kernel: Any, items: tuple[Any, ...], width: int) -> None:
    """After a failure, record the arguments before the bad one: the driver has taken those."""
    try:
        for start in range(0, len(items), width):
            setter(kernel, *items[start : start + width])
    except Exception:
        return


def _recording(name: str, value: Opaque | None) -> Callable[..., None]:
    original = getattr(_Kernel, name)

    def hook(self: Any, index: int, *rest: Any) -> None:
        original(self, index, *rest)
        binding_of(self).put(index, value)

    return hook


def _handle_patches() -> Iterator[Patch]:
    handle, from_handle = _Kernel.int_ptr.fget, _Kernel.from_int_ptr

    def int_ptr(self: Any) -> int:
        with lock:
            switch.flush()
            binding_of(self).escape()
        return handle(self)

    def from_int_ptr(*arguments: Any, **options: Any) -> Any:
        kernel = from_handle(*arguments, **options)
        with lock:
            binding_of(kernel).escape()
        return kernel

    yield _Kernel, "int_ptr", property(int_ptr, doc=_Kernel.int_ptr.__doc__)
    yield _Kernel, "from_int_ptr", staticmethod(same_face(from_int_ptr, from_handle))

    if clone_natively := getattr(_Kernel, "clone", None):

        def clone(self: Any) -> Any:
            kernel = clone_natively(self)
            with lock:
                old, new = binding_of(self), binding_of(kernel)
                new.values, new.held, new.escaped = list(old.values), dict(old.held), old.escaped
            return kernel

        yield _Kernel, "clone", clone


def _invoker_patches() -> Iterator[Patch]:
    if store := getattr(_Kernel, "_set_enqueue_and_set_args", None):
        # Calling the invoker ourselves saves a trip through C++, which pays for much of the hooks.
        def set_invokers(self: Any, enqueue: Any, set_args: Any) -> None:
            store(self, enqueue, set_args)
            self._clmap_invoker = enqueue

        yield _Kernel, "_set_enqueue_and_set_args", set_invokers
        return

    set_types = _Kernel.set_arg_types

    # pyopencl 2022 gives such a kernel a class of its own, with the invoker as `__call__`.
    def set_arg_types(self: Any, arg_types: Any) -> None:
        set_types(self, arg_types)
        if type(self) is not _Kernel:
            self._clmap_invoker, type(self).__call__ = type(self).__call__, call

    yield _Kernel, "set_arg_types", set_arg_types
    yield _Kernel, "set_scalar_arg_dtypes", set_arg_types


def patches() -> Iterator[Patch]:
    yield from attributes(_Kernel, "_clmap", "_clmap_invoker")
    yield _Kernel, "__call__", call
    yield _Kernel, "set_arg", set_arg
    yield _Kernel, "_set_arg_buf", set_arg_buf
    yield _Kernel, "_set_arg_multi", set_arg_multi
    yield _Kernel, "_set_arg_buf_multi", set_arg_buf_multi
    yield _Kernel, "_set_arg_buf_pack_multi", set_arg_buf_pack_multi
    yield _Kernel, "_set_arg_null", _recording("_set_arg_null", None)
    if hasattr(_Kernel, "_set_arg_svm"):
        yield _Kernel, "_set_arg_svm", _recording("_set_arg_svm", dict(_OPAQUE)[raw.SVMPointer])
    yield from _handle_patches()
    yield from _invoker_patches()
    yield raw, "enqueue_nd_range_kernel", same_face(enqueue_nd_range_kernel, _enqueue)
