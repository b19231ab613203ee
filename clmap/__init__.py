"""pyopencl, with each launch mapped to a cluster, a clock and a device.

`import clmap as cl` gives all of pyopencl's names and patches pyopencl in place. clmap's own public
names are `configure`, `goal`, `paused`, `batch`, `decisions`, its exceptions and `clmap.agon`.
"""

from typing import TYPE_CHECKING

from clmap import _dropin
from clmap._api import batch, configure, decisions, goal, paused
from clmap.core.errors import ClmapError, ClmapWarning, InputError

if TYPE_CHECKING:
    from pyopencl import *  # noqa: F403

__all__ = ["ClmapError", "ClmapWarning", "InputError", "batch", "configure", "decisions", "goal", "paused"]

_dropin.stand_in(globals())
