"""Makes `clmap` stand in for `pyopencl`, submodules included."""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pyopencl

from clmap.core.settings import disabled


class _Submodules:
    """`import clmap.array` gives the very module `pyopencl.array`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        first = rest.partition(".")[0]
        if (
            package == "clmap"
            and first
            and first != "__main__"
            and PathFinder.find_spec(first, pyopencl.__path__)
        ):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.replace("clmap", "pyopencl", 1))


def _from_pyopencl(name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        raise AttributeError(f"module 'clmap' has no attribute {name!r}")
    return getattr(pyopencl, name)


def _is_the_command() -> bool:
    """The `clmap` command reports bad variables itself, and its flags may override them."""
    program = sys.argv[0] if sys.argv else ""
    return os.path.basename(program) == "clmap" or (program == "-m" and "clmap" in sys.orig_argv)


def stand_in(names: dict[str, Any]) -> None:
    if not disabled():
        from clmap.intercept import install, session

        if not _is_the_command():
            session.check_files()
        install.install()
    theirs = getattr(pyopencl, "__all__", None) or [
        name for name in vars(pyopencl) if not name.startswith("_")
    ]
    theirs = [name for name in theirs if hasattr(pyopencl, name)]
    names.update({name: getattr(pyopencl, name) for name in theirs})
    names["__all__"] += theirs
    names["__getattr__"] = _from_pyopencl
    sys.meta_path.insert(0, _Submodules())
