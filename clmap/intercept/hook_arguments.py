"""Hooks on setting a kernel's arguments, and on its handle."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clmap.intercept import native, switch
from clmap.intercept.arguments import Binding, Local, Opaque
from clmap.intercept.native import cl, raw
from clmap.intercept.patching import Patch, attributes, same_face
from clmap.intercept.switch import lock
from clmap.intercept.wrappers import BUFFERS, binding_of, region_of

_Kernel = raw.Kernel
_set_multi = _Kernel._set_arg_multi
_set_bytes_multi = _Kernel._set_arg_buf_multi
_set_packed_multi = native.set_args_packed

NUMPY_SCALARS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefd")
IMMUTABLE = NUMPY_SCALARS | {int, float, bool}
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


def set_arg_multi(self: Any, pairs: tuple[Any, ...]) -> None:
    binding = self._clmap or binding_of(self)
    binding.direct = -1
    items = iter(pairs)
    for index in items:
        value = next(items)
        binding.held[index] = value
        try:
            _set(self, index, value)
        except cl.Error:
            # For the message, which names the argument.
            _set_multi(self, (index, value))
        record(binding, index, value)


def _set(kernel: Any, index: int, value: Any) -> None:
    # `set_arg` reaches a scalar's setter too, but only by way of several C++ exceptions.
    (native.set_arg_bytes if type(value) in NUMPY_SCALARS else native.set_arg)(kernel, index, value)


def set_arg_buf_multi(self: Any, pairs: tuple[Any, ...]) -> None:
    try:
        _set_bytes_multi(self, pairs)
    except Exception:
        if len(pairs) > 2:
            _set_each(set_arg_buf, self, pairs, 2)
        raise
    binding = self._clmap or binding_of(self)
    binding.direct = -1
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
    values, binding.direct = binding.values, -1
    items = iter(triples)
    for index in items:
        letter = next(items)
        value = next(items)
        if type(value) not in IMMUTABLE:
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
    _set(self, arg_index, arg)
    binding = self._clmap or binding_of(self)
    binding.held[arg_index], binding.direct = arg, -1
    record(binding, arg_index, arg)


def set_arg_buf(self: Any, index: int, value: Any) -> None:
    set_arg_buf_multi(self, (index, value))


def record(binding: Binding, index: int, value: Any) -> None:
    if type(value) in NUMPY_SCALARS:
        binding.put_bytes(index, bytes(memoryview(value)))
    elif isinstance(value, BUFFERS):
        if value._clmap is binding.values[index] is not None:
            return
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
        self._clmap.direct = -1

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


def patches() -> Iterator[Patch]:
    yield from attributes(_Kernel, "_clmap")
    yield _Kernel, "set_arg", set_arg
    yield _Kernel, "_set_arg_buf", set_arg_buf
    yield _Kernel, "_set_arg_multi", set_arg_multi
    yield _Kernel, "_set_arg_buf_multi", set_arg_buf_multi
    yield _Kernel, "_set_arg_buf_pack_multi", set_arg_buf_pack_multi
    yield _Kernel, "_set_arg_null", _recording("_set_arg_null", None)
    if hasattr(_Kernel, "_set_arg_svm"):
        yield _Kernel, "_set_arg_svm", _recording("_set_arg_svm", dict(_OPAQUE)[raw.SVMPointer])
    yield from _handle_patches()
