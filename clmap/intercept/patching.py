"""Replacing pyopencl's functions in place."""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, TypeVar

Patch = tuple[Any, str, Any]
"""A module or class, the name of an attribute, and its new value."""

_Hook = TypeVar("_Hook", bound=Callable[..., Any])


def same_face(hook: _Hook, original: Any) -> _Hook:
    hook.__doc__ = original.__doc__
    hook.__name__ = hook.__qualname__ = getattr(original, "__name__", hook.__name__)
    return hook


def attributes(owner: type, *names: str) -> Iterator[Patch]:
    """Lets the class's objects keep values under `names`, which are None until set."""
    for name in names:
        yield owner, name, None if owner.__dictoffset__ else _kept_aside(owner)


def _kept_aside(owner: type) -> property:
    """Most wrappers of pyopencl 2022 take no attributes, but they do take weak references."""
    if not owner.__weakrefoffset__:
        raise TypeError(f"{owner.__name__} takes neither attributes nor weak references")
    values: dict[int, tuple[Any, Any]] = {}

    def get(self: Any) -> Any:
        return values.get(id(self), (None,))[0]

    def put(self: Any, value: Any) -> None:
        key = id(self)
        values[key] = value, weakref.ref(self, lambda _: values.pop(key, None))

    return property(get, put)


def apply(patches: Iterable[Patch]) -> None:
    """Also replaces the names that modules have already imported, which would bypass the hooks."""
    replaced: dict[int, tuple[Any, Any]] = {}
    for owner, name, value in list(patches):
        if isinstance(owner, ModuleType):
            original = getattr(owner, name)
            replaced[id(original)] = original, value
        setattr(owner, name, value)
    for module_name, module in list(sys.modules.items()):
        if type(module) is ModuleType and module_name.partition(".")[0] != "clmap":
            names = vars(module)
            if not replaced.keys().isdisjoint(map(id, list(names.values()))):
                for name, value in list(names.items()):
                    if id(value) in replaced:
                        names[name] = replaced[id(value)][1]
