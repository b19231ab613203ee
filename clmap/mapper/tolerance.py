"""When two devices have given the same results."""

from typing import Any

import numpy as np

from clmap.analysis.summary import Argument, KernelSummary

_FLOATS = {"half": (np.float16, 1e-2), "float": (np.float32, 1e-4), "double": (np.float64, 1e-10)}
"""The tolerance is relative to each value, plus a tenth of it relative to the largest."""


def element_of(kernel: KernelSummary, argument: Argument) -> str:
    """A struct or an untyped pointer in a float kernel most often holds floats."""
    return argument.element or ("float" if kernel.uses_floats else "")


def first_difference(at_home: Any, there: Any, element: str) -> tuple[int, str] | None:
    """The first place where two runs of bytes differ by more than `element`s may."""
    ours: np.ndarray
    theirs: np.ndarray
    ours, theirs = (np.frombuffer(data, np.uint8) for data in (at_home, there))
    differs, width = ours != theirs, 1
    if differs.any() and element in _FLOATS and ours.size % np.dtype(_FLOATS[element][0]).itemsize == 0:
        dtype, tolerance = _FLOATS[element]
        width = np.dtype(dtype).itemsize
        with np.errstate(all="ignore"):
            ours, theirs = (data.view(dtype).astype(np.float64) for data in (ours, theirs))
            # What the kernel left alone may be anything, so it must not set the scale.
            changed = ours[differs.reshape(-1, width).any(axis=1)]
            scale = np.abs(changed[np.isfinite(changed)]).max(initial=0.0)
            differs = ~np.isclose(theirs, ours, tolerance, tolerance / 10 * scale, equal_nan=True)
    if not differs.any():
        return None
    first = int(differs.argmax())
    return first * width, f"{theirs[first]} against {ours[first]} at home"
