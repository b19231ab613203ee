"""Keeps a pinned thread's CPU mask from passing to the threads and processes that Python starts from it.

The layer sees to `fork`, and the mapper to threads that native code starts. This file also runs on its own,
as any Python starts under `clmap run`, so it loads no module but the small one that it must patch.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Starter:
    """Stands in for a built-in function: it pickles by name, and does not bind as a method."""

    is_clmaps = True

    def __init__(self, function: "Callable[..., Any]", layer_path: str, own: "frozenset[int]") -> None:
        self.__wrapped__, self._layer_path, self._own = function, layer_path, own
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(self, name, getattr(function, name))

    def __call__(self, /, *args: "Any", **kwargs: "Any") -> "Any":
        layer = None if os.sched_getaffinity(0) == self._own else self._layer()
        if layer is None or not layer.clmap_unpin():
            return self.__wrapped__(*args, **kwargs)
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            layer.clmap_repin()

    def __reduce__(self) -> str:
        return self.__wrapped__.__name__

    def _layer(self) -> "Any":
        try:
            import ctypes

            return ctypes.PyDLL(self._layer_path, os.RTLD_NOLOAD)
        except (ImportError, OSError):
            return None


def install(layer_path: str, own: "frozenset[int]") -> None:
    """`own` is the program's usual mask. A thread that has it is not pinned, so the layer is not asked."""
    import _posixsubprocess
    import _thread

    starters = [
        _posixsubprocess.fork_exec,  # Under subprocess and multiprocessing.
        _thread.start_new_thread,
        getattr(_thread, "start_joinable_thread", None),
        *(getattr(os, name, None) for name in ("system", "posix_spawn", "posix_spawnp", "execv", "execve")),
    ]
    if hasattr(starters[0], "is_clmaps"):
        return
    wrappers = {id(function): _Starter(function, layer_path, own) for function in starters if function}
    if os.execve in os.supports_fd:
        os.supports_fd.add(wrappers[id(os.execve)])
    # Under every name, since `threading` and the program have bound theirs with `from ... import`.
    for module in list(sys.modules.values()):
        if issubclass(type(module), type(sys)):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            for name, value in list(names.items()):
                if id(value) in wrappers:
                    names[name] = wrappers[id(value)]
