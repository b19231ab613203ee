"""Hooks on every other command, and on every way of getting at a buffer."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from clmap.core.config import HOME
from clmap.intercept import contexts, native, switch, watching
from clmap.intercept.buffers import Region, Root, Use
from clmap.intercept.hook_events import watch
from clmap.intercept.native import cl, raw
from clmap.intercept.patching import Patch, attributes, same_face
from clmap.intercept.switch import lock
from clmap.intercept.wrappers import BUFFERS, attach, queue_of, region_of

_HANDLE_ESCAPED = "outside code holds a buffer's handle (int_ptr)"


class _Command(NamedTuple):
    wait_for: int
    """The position of the wait list."""
    reads: int | None = None
    """The position of a buffer that is only read. Any other buffer passed counts as written."""
    overwrites: Callable[..., int] | None = None
    """From the arguments, how many bytes are written from the start of the other buffer."""


def _written(queue: Any, mem: Any, hostbuf: Any, *rest: Any, **options: Any) -> int:
    offset = rest[0] if rest else options.get("dst_offset", options.get("device_offset", 0))
    return 0 if offset else memoryview(hostbuf).nbytes


def _filled(queue: Any, mem: Any, pattern: Any, offset: int, size: int, *rest: Any, **options: Any) -> int:
    return 0 if offset else size


_COMMANDS = {
    "_enqueue_read_buffer": _Command(4, reads=1),
    "_enqueue_read_buffer_rect": _Command(8, reads=1),
    "_enqueue_write_buffer": _Command(4, overwrites=_written),
    "_enqueue_write_buffer_rect": _Command(8),
    "_enqueue_copy_buffer": _Command(6, reads=1),
    "_enqueue_copy_buffer_rect": _Command(8, reads=1),
    "_enqueue_fill_buffer": _Command(5, overwrites=_filled),
    "_enqueue_copy_buffer_to_image": _Command(6, reads=1),
    "_enqueue_copy_image_to_buffer": _Command(6),
    "enqueue_copy_buffer_p2p_amd": _Command(5, reads=2),
    # Even a map for reading counts as a write: on a CPU driver, a write through it takes effect.
    "enqueue_map_buffer": _Command(8),
    "enqueue_migrate_mem_objects": _Command(3),
    "_enqueue_read_image": _Command(7),
    "_enqueue_write_image": _Command(7),
    "_enqueue_copy_image": _Command(6),
    "enqueue_fill_image": _Command(5),
    "enqueue_map_image": _Command(9),
    "_enqueue_svm_map": _Command(4),
    "_enqueue_svm_unmap": _Command(2),
    "_enqueue_svm_memcpy": _Command(4),
    "_enqueue_svm_memfill": _Command(4),
    "_enqueue_svm_migrate_mem": _Command(3),
    "_enqueue_svm_migratemem": _Command(3),
    "_enqueue_marker": _Command(1),
    "_enqueue_barrier": _Command(1),
    "_enqueue_marker_with_wait_list": _Command(1),
    "_enqueue_barrier_with_wait_list": _Command(1),
    "_enqueue_wait_for_events": _Command(1),
    "enqueue_acquire_gl_objects": _Command(2),
    "enqueue_release_gl_objects": _Command(2),
}


def _hook(original: Callable[..., Any], command: _Command) -> Callable[..., Any]:
    def hook(*given: Any, **options: Any) -> Any:
        arguments = list(given)
        with lock:
            switch.flush()
            if options.get("wait_for") is not None:
                options["wait_for"] = watch(options["wait_for"])
            elif len(arguments) > command.wait_for and arguments[command.wait_for] is not None:
                arguments[command.wait_for] = watch(arguments[command.wait_for])
            touched = list(_touched(command, [*arguments, *options.values()]))
            if touched and HOME not in touched[0][0].valid and _overwrites(command, touched, given, options):
                # Its old contents need not come home, but they are kept until the command is accepted.
                result = original(*arguments, **options)
                touched[0][0].set_valid(frozenset([HOME]))
                watching.host_access(touched[0][0], reads=False, writes=True)
                return result
            for root, writes in touched:
                root.access_at_home(writes)
                watching.host_access(root, reads=True, writes=writes)
            uses = [Use(root) for root, _ in touched]
        # Not under the lock: it may block on a user event that another thread is about to end.
        try:
            return original(*arguments, **options)
        finally:
            for use in uses:
                use.end()

    return same_face(hook, original)


def _touched(command: _Command, arguments: list[Any]) -> Iterator[tuple[Root, bool]]:
    for position, argument in enumerate(arguments):
        if isinstance(argument, BUFFERS):
            with suppress(cl.Error):  # A released buffer is for the command itself to report.
                yield region_of(argument).root, position != command.reads
        elif isinstance(argument, raw.CommandQueue):
            queue_of(argument)


def _overwrites(command: _Command, touched: list[tuple[Root, bool]], given: Any, options: Any) -> bool:
    if command.overwrites is None or not contexts.may_wait():
        return False
    try:
        return bool(command.overwrites(*given, **options) == touched[0][0].size == given[1]._clmap.size)
    except (TypeError, ValueError):
        return False


def _mapping(hook: Callable[..., Any]) -> Callable[..., Any]:
    def enqueue_map_buffer(queue: Any, buf: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(buf, BUFFERS):
            return hook(queue, buf, *arguments, **options)
        with lock:
            switch.flush()
            use = Use(region_of(buf).root)
        try:
            array, event = hook(queue, buf, *arguments, **options)
        except BaseException:
            use.end()
            raise
        array.base._clmap_use = use
        return array, event

    return same_face(enqueue_map_buffer, hook)


def _migrating(hook: Callable[..., Any]) -> Callable[..., Any]:
    def enqueue_migrate_mem_objects(queue: Any, mem_objects: Any, *arguments: Any, **options: Any) -> Any:
        mem_objects = list(mem_objects)
        with lock:
            switch.flush()
            for root, writes in _touched(_COMMANDS["enqueue_migrate_mem_objects"], mem_objects):
                root.access_at_home(writes)
            return hook(queue, mem_objects, *arguments, **options)

    return same_face(enqueue_migrate_mem_objects, hook)


def _command_patches() -> Iterator[Patch]:
    wrappers = {"enqueue_map_buffer": _mapping, "enqueue_migrate_mem_objects": _migrating}
    for name, command in _COMMANDS.items():
        if hasattr(raw, name):
            hook = _hook(getattr(raw, name), command)
            yield raw, name, wrappers[name](hook) if name in wrappers else hook

    unmap = _hook(native.unmap, _Command(2))

    def release(self: Any, *arguments: Any, **options: Any) -> Any:
        event = unmap(self, *arguments, **options)
        self._clmap_use = None
        return event

    yield raw.MemoryMap, "release", same_face(release, unmap)
    for name in ("SVMAllocation", "PooledSVM"):
        if original := getattr(getattr(raw, name, None), "enqueue_release", None):
            yield getattr(raw, name), "enqueue_release", _hook(original, _Command(2))


def _pin(buffer: Any, reason: str) -> None:
    if isinstance(buffer, BUFFERS):
        with lock:
            switch.flush()
            region_of(buffer).root.pin(reason)


def _slicing(original: Callable[..., Any]) -> Callable[..., Any]:
    def hook(self: Any, *arguments: Any, **options: Any) -> Any:
        part = original(self, *arguments, **options)
        with lock:
            whole = region_of(self)
            # Take our reference now: the part may outlive the program's reference to the whole.
            whole.root.inspect()
            offset, size = (native.mem_info(part, item) for item in (cl.mem_info.OFFSET, cl.mem_info.SIZE))
            attach(part, Region(whole.root, offset, size))
            if part.flags & ~self.flags & _HOST_LIMITS:
                whole.root.pin("a sub-buffer is closed to the host")
        return part

    return same_face(hook, original)


_HOST_LIMITS = sum(
    getattr(cl.mem_flags, f"HOST_{name}", 0) for name in ("NO_ACCESS", "READ_ONLY", "WRITE_ONLY")
)


def _releasing(original: Callable[[Any], None]) -> Callable[[Any], None]:
    def release(self: Any) -> None:
        with lock:
            switch.flush()
            if self._clmap is not None:
                self._clmap_owner.release()
                self._clmap = None
                switch.unsettle()
            original(self)

    return same_face(release, original)


def _get_info(self: Any, param: int) -> Any:
    if param == getattr(cl.mem_info, "DEVICE_ADDRESS_EXT", None):
        _pin(self, "the program holds a buffer's device address")
    found = native.mem_info(self, param)
    if isinstance(found, BUFFERS):
        # The parent of a sub-buffer or of an image, in a wrapper of its own.
        with lock:
            if isinstance(self, BUFFERS):
                root = region_of(self).root
                attach(found, Region(root, 0, root.size))
            else:
                _pin(found, _UNDER_IMAGE)
    return found


_UNDER_IMAGE = "an image shares a buffer's memory"


def _handle_patches() -> Iterator[Patch]:
    holder = raw.MemoryObjectHolder
    set_buffer, image_info = raw.ImageDescriptor.buffer.fset, raw.Image.get_image_info

    def int_ptr(self: Any) -> int:
        if self._clmap is not None or self._clmap_owner is None:  # Unless it has been released.
            _pin(self, _HANDLE_ESCAPED)
        return native.mem_handle(self)

    def from_int_ptr(*arguments: Any, **options: Any) -> Any:
        found = native.mem_from_handle(*arguments, **options)
        _pin(found, _HANDLE_ESCAPED)
        return found

    def describe_buffer(self: Any, buffer: Any) -> None:
        _pin(buffer, _UNDER_IMAGE)
        set_buffer(self, buffer)

    def get_image_info(self: Any, param: int) -> Any:
        found = image_info(self, param)
        _pin(found, _UNDER_IMAGE)
        return found

    yield holder, "int_ptr", property(int_ptr, doc=holder.int_ptr.__doc__)
    yield raw.MemoryObject, "from_int_ptr", staticmethod(same_face(from_int_ptr, native.mem_from_handle))
    yield raw.ImageDescriptor, "buffer", property(raw.ImageDescriptor.buffer.fget, describe_buffer)
    yield raw.Image, "get_image_info", get_image_info
    yield raw.Image, "buffer", property(lambda self: get_image_info(self, cl.image_info.BUFFER))
    yield holder, "get_info", _get_info
    for name in ("ASSOCIATED_MEMOBJECT", "DEVICE_ADDRESS_EXT"):
        if (param := getattr(cl.mem_info, name, None)) is not None:
            yield holder, name.lower(), property(partial(_get_info, param=param))


def patches() -> Iterator[Patch]:
    yield from attributes(raw.MemoryObjectHolder, "_clmap", "_clmap_owner")
    yield from attributes(raw.MemoryMap, "_clmap_use")
    yield raw.Buffer, "get_sub_region", _slicing(native.sub_region)
    yield raw.Buffer, "__getitem__", _slicing(raw.Buffer.__getitem__)
    yield raw.MemoryObject, "release", _releasing(raw.MemoryObject.release)
    yield raw.PooledBuffer, "release", _releasing(raw.PooledBuffer.release)
    yield from _command_patches()
    yield from _handle_patches()
