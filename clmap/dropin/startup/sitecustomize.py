"""Runs `inheritance.py` as a Python process starts, and leaves no trace in `sys.modules` or `sys.path`."""

import os
import sys


def _install() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    path = os.path.join(os.path.dirname(folder), "inheritance.py")
    if sys.hexversion >= 0x030800F0 and "OPENCL_LAYERS" in os.environ:
        names = {"__name__": "clmap.dropin.inheritance"}
        with open(path, "rb") as stream:
            exec(compile(stream.read(), path, "exec"), names)
        layer_path = os.environ["OPENCL_LAYERS"].rpartition(":")[2]
        names["install"](layer_path, frozenset(os.sched_getaffinity(0)))  # type: ignore[operator]


if __name__ == "sitecustomize":
    _install()
    # Hand over to the sitecustomize that this one hides. If there is none, `site` expects the ImportError.
    del sys.modules[__name__]
    __import__(__name__)
