"""Makes `clmap` stand in for `pyopencl`, submodules included. pyopencl is imported on first use."""

import importlib
import os
import sys
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_FUNCTIONS = ["batch", "configure", "decisions", "frame", "goal", "paused"]
_OWN = ["ClmapError", "ClmapWarning", "InputError", *_FUNCTIONS]


def _pyopencl() -> ModuleType:
    from clmap.dropin.link import link

    # The mapper starts up while pyopencl does.
    link.start_mapper()
    return importlib.import_module("pyopencl")


def _is_own_module(name: str) -> bool:
    return name == "__main__" or os.path.isdir(os.path.join(os.path.dirname(os.path.dirname(__file__)), name))


class _Submodules:
    """`import clmap.array` gives the very module `pyopencl.array`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        first = rest.partition(".")[0]
        theirs = find_spec("pyopencl") if package == "clmap" and first and not _is_own_module(first) else None
        if theirs is not None and PathFinder.find_spec(first, theirs.submodule_search_locations):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _pyopencl()
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.replace("clmap", "pyopencl", 1))


def _from_pyopencl(names: dict[str, Any], name: str) -> Any:
    if (name.startswith("__") and name not in ("__version__", "__all__")) or _is_own_module(name):
        raise AttributeError(f"module 'clmap' has no attribute {name!r}")
    if name in _FUNCTIONS:
        return getattr(importlib.import_module("clmap.dropin.api"), name)
    pyopencl = _pyopencl()
    if "__all__" not in names:
        theirs = getattr(pyopencl, "__all__", None) or [n for n in vars(pyopencl) if not n.startswith("_")]
        public = {n: getattr(pyopencl, n) for n in theirs if hasattr(pyopencl, n)}
        names.update(public, __all__=[*_OWN, *public])
    return names[name] if name in names else getattr(pyopencl, name)


def _is_the_command() -> bool:
    """The `clmap` command is not itself mapped, and its flags may override a variable that is wrong."""
    program = sys.argv[0] if sys.argv else ""
    words = sys.orig_argv
    module = words[words.index("-m") + 1] if program == "-m" and "-m" in words[:-1] else ""
    return os.path.basename(program) == "clmap" or module in ("clmap", "clmap.layer.build")


def mirror_pyopencl(names: dict[str, Any]) -> None:
    if not _is_the_command():
        from clmap.dropin import api, link

        link.link.attach()
        names.update({name: getattr(api, name) for name in _FUNCTIONS})
    names["__getattr__"] = partial(_from_pyopencl, names)
    names["__dir__"] = lambda: sorted({*_from_pyopencl(names, "__all__"), *names})
    sys.meta_path.insert(0, _Submodules())
