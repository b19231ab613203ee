"""`--verify`: a kernel's first moved launch runs on both devices, and the results are compared."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clmap.analysis.summary import Argument
from clmap.intercept import native
from clmap.intercept.buffers import Region
from clmap.intercept.contexts import Site
from clmap.intercept.launch import Launch
from clmap.intercept.move import Move

_FLOATS = {"half": (np.float16, 1e-2), "float": (np.float32, 1e-4), "double": (np.float64, 1e-10)}
"""The tolerance is relative to each value, plus a tenth of it relative to the buffer's largest."""
_CHUNK_BYTES = 1 << 24


def run_on_both(launch: Launch, move: Move, at_home: Callable[[], Any]) -> tuple[Any, str | None]:
    """The target's event, and how its results differ. The home device's results are the ones kept."""
    assert launch.facts.summary is not None
    move.prepare(launch, keep_home=True)
    move.bind(launch.values)
    event = move.start(launch.offset)
    try:
        move.finish(event)
    finally:
        move.undo()
    for root, writes in launch.roots.items():
        root.access_at_home(writes)
    launch.event = at_home()
    launch.event.wait()
    for index, region in launch.regions:
        argument = launch.facts.summary.arguments[index]
        if not argument.read_only and (found := _compare(launch, move.target.site, region, argument)):
            return event, f"its argument {argument.name} differs on {move.target.id}: {found}"
    return event, None


def _compare(launch: Launch, site: Site, region: Region, argument: Argument) -> str | None:
    assert launch.facts.summary is not None
    # A struct or an untyped pointer in a float kernel most often holds floats.
    element = argument.element or ("float" if launch.facts.summary.uses_floats else "")
    for start in range(0, region.size, _CHUNK_BYTES):
        ours, theirs = (np.empty(min(_CHUNK_BYTES, region.size - start), np.uint8) for _ in range(2))
        native.read_buffer(launch.queue.home.queue(), region.root.mem, ours, region.offset + start)
        native.read_buffer(site.queue(), region.root.shadows[site.name].mem, theirs, region.offset + start)
        if found := first_difference(ours, theirs, element):
            return f"at byte {start + found[0]}, {found[1]}"
    return None


def first_difference(ours: np.ndarray, theirs: np.ndarray, element: str) -> tuple[int, str] | None:
    """The first place where two runs of bytes differ by more than `element`s may."""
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
