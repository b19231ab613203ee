"""Runs as each Python process under `clmap run` starts, and imports clmap once pyopencl is imported.

Any Python 3 may run this, with or without clmap, and most such processes never use OpenCL. So it imports
nothing that the interpreter has not loaded already, and its annotations are quoted.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER)))


class _Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name == "pyopencl":
            return _followed_by(self._find_elsewhere(name), _start_mapping)
        if name != "clmap":
            return None
        if os.environ.get("CLMAP_RUN_PREFIX") == sys.prefix:
            # The clmap that began the run, even if it was found only through the working directory.
            from importlib.machinery import PathFinder

            return _followed_by(PathFinder.find_spec(name, [_PACKAGE_PARENT]), _start_capturing)
        return _followed_by(self._find_elsewhere(name), _start_capturing)

    def _find_elsewhere(self, name: str) -> "ModuleSpec | None":
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
            if spec is not None:
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs, and calls `after` once it has."""

    def __init__(self, spec: "Any", after: "Callable[[], None]") -> None:
        self._spec = spec
        self._loader = spec.loader
        self._after = after

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._after()


def _followed_by(spec: "Any", after: "Callable[[], None]") -> "ModuleSpec | None":
    if spec is not None and spec.loader is not None:
        spec.loader = _Loader(spec, after)
    return spec


def _start_mapping() -> None:
    try:
        __import__("clmap")
    except ImportError as error:
        print(f"clmap: {sys.executable} runs unmapped, as it cannot import clmap ({error}).", file=sys.stderr)


def _start_capturing() -> None:
    folder = os.environ.get("CLMAP_RUN_CAPTURE")
    if folder:
        from clmap.training.collect.capture import start_capturing

        start_capturing(folder)


def _print_summary(pid: int, log: str, temporary: bool) -> None:
    if os.getpid() != pid:
        return
    try:
        session = sys.modules.get("clmap.intercept.session")
        if session is not None:
            session.close()
        _report(str(session.log_path() or log) if session is not None else log)
    finally:
        if temporary and os.path.exists(log):
            os.unlink(log)


def _report(log: str) -> None:
    if not os.path.isfile(log) or not os.path.getsize(log):
        print("clmap: no launch was logged, so there is no summary.", file=sys.__stderr__)
        return
    # Where only children launched kernels, this is the first import of clmap, and must start nothing.
    os.environ["CLMAP_DISABLE"] = "1"
    from contextlib import suppress

    from clmap.report.terminal import print_summary

    # The program may have closed either stream.
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print_summary(log, sys.__stderr__)


def _install() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    pid, _, kind = os.environ.get("CLMAP_RUN_SUMMARY", "").partition(":")
    if pid == str(os.getpid()):
        import atexit

        # Registered first, so it runs after the program's own exit handlers.
        atexit.register(_print_summary, os.getpid(), os.environ["CLMAP_LOG"], kind == "temporary")
    sys.meta_path.insert(0, _Finder())
    if "pyopencl" in sys.modules:
        _start_mapping()


if __name__ == "sitecustomize":
    _install()
    # Hand over to the sitecustomize that this one hides. If there is none, `site` expects the ImportError.
    del sys.modules[__name__]
    __import__(__name__)
