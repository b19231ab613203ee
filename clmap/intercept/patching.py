"""Replacing pyopencl's functions in place."""

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

Patch = tuple[Any, str, Any]
"""A module or class, the name of an attribute, and its new value."""

_Hook = TypeVar("_Hook", bound=Callable[..., Any])


def same_face(hook: _Hook, original: Any) -> _Hook:
    hook.__doc__ = original.__doc__
    hook.__name__ = hook.__qualname__ = getattr(original, "__name__", hook.__name__)
    return hook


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
