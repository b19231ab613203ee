"""pyopencl, with each launch mapped to a cluster, a clock and a device.

`import clmap as cl` gives all of pyopencl's names, and maps every OpenCL launch of the process. clmap's own
public names are `configure`, `goal`, `paused`, `batch`, `frame`, `decisions`, its exceptions and
`clmap.agon`.
"""

from typing import TYPE_CHECKING

from clmap.core.errors import ClmapError as ClmapError
from clmap.core.errors import ClmapWarning as ClmapWarning
from clmap.core.errors import InputError as InputError
from clmap.dropin import names as _names

if TYPE_CHECKING:
    from pyopencl import *  # noqa: F403

    from clmap.dropin.api import batch as batch
    from clmap.dropin.api import configure as configure
    from clmap.dropin.api import decisions as decisions
    from clmap.dropin.api import frame as frame
    from clmap.dropin.api import goal as goal
    from clmap.dropin.api import paused as paused

_names.mirror_pyopencl(globals())
