"""Gets the layer into programs, and calls it in this one. A program's start waits for this file."""

import json
import os
import re
import sys
import zlib
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from clmap.core.errors import ClmapError
from clmap.layer import vendors

if TYPE_CHECKING:
    import ctypes

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_LIBRARIES = os.environ.get("_CLMAP_LIBRARIES") or os.path.join(_FOLDER, "lib")
LAYER = os.path.join(_LIBRARIES, "libclmap_layer.so")
STAND_IN = os.path.join(_LIBRARIES, "libclmap_stand_in.so")

ADDRESS = "_CLMAP_MAPPER"
"""The variable that names the mapper. Without it, the layer stands aside."""
RECORD, LATE = "_CLMAP_RECORD", "_CLMAP_LATE"
"""The variables that name the start record, and that let the mapper come late; see start_record.py."""
TUNING, OUTCOMES = "_CLMAP_TUNING", "_CLMAP_OUTCOMES"
"""`clmap tune` sets these: trying may cost whatever it does; each process adds its outcome to this file."""
HISTORY = "_CLMAP_HISTORY"
"""And this, for runs whose times must not be remembered: a folder in the place of the history's own."""
MAPPER_VARIABLES = ("CLMAP_STATE_DIR", "CLMAP_SYSFS_ROOT", "CLMAP_CLANG")
"""These hold for a whole mapper, and not for each of its processes."""
VENDORS = "_CLMAP_OPENCL"
"""The variable that lists the OpenCL libraries which need the stand-in."""
_VENDORS_MAPPING = r"(?m) (/(?:.*/)?(?:libOpenCL|lib(?:GLES_)?[mM]ali)[^/\n]*)$"


def prepare(environment: MutableMapping[str, str], *, own_mapper: bool, command: Sequence[str] = ()) -> None:
    """Sets the variables with which a process and its children load the layer, and find or start the mapper.

    Unless `own_mapper`, that of a parent is shared, if it has the same state folder and sysfs.
    `command` is the program's file and its words, which may name a vendor's library.
    """
    if not os.path.exists(LAYER):
        raise ClmapError(f"{LAYER} is missing. Install clmap with pip, which compiles it.")
    for name in MAPPER_VARIABLES:
        # A child may start in another directory. A bare name for clang is looked for on PATH.
        if environment.get(name) and (name != "CLMAP_CLANG" or os.sep in environment[name]):
            environment[name] = os.path.abspath(environment[name])
    kinship = f"{zlib.crc32(ascii([_FOLDER, *map(environment.get, MAPPER_VARIABLES)]).encode()):x}"
    if own_mapper or not environment.get(ADDRESS, "").endswith(f"-{kinship}"):
        environment[ADDRESS] = f"clmap-{os.getpid()}-{os.urandom(8).hex()}-{kinship}"
        for name in (RECORD, LATE):
            environment.pop(name, None)
        environment["_CLMAP_START"] = "\n".join(python_command("mapper", str(os.getpid())))
    others = environment.get("OPENCL_LAYERS", "").split(":")
    others = [path for path in others if path and os.path.basename(path) != os.path.basename(LAYER)]
    # The last is nearest to the program.
    environment["OPENCL_LAYERS"] = ":".join([*others, LAYER])
    _add_stand_in(environment, command)


def _add_stand_in(environment: MutableMapping[str, str], command: Sequence[str]) -> None:
    """Only where it may be needed: a child of another word size, or in a chroot, would complain of it."""
    drivers = vendors.drivers(environment)
    named = [*vendors.mentioned(command, [*environment.values(), *drivers])]
    paths = [*vendors.installed(environment).values(), *vendors.PATHS, *named]
    found = [os.path.abspath(path) for path in paths if vendors.needs_stand_in(path)]
    # A name alone may be found by the program's own search path.
    if found or any(os.sep not in name for name in named):
        environment.update(
            {VENDORS: ":".join(dict.fromkeys(found))}, _CLMAP_LAYER=LAYER, _CLMAP_DRIVERS=":".join(drivers)
        )
        preload(environment, STAND_IN)


def preload(environment: MutableMapping[str, str], path: str) -> None:
    folder, name = os.path.split(path)
    # The linker splits its list at spaces too, but not its search path.
    if " " in folder:
        _append(environment, "LD_LIBRARY_PATH", folder)
    _append(environment, "LD_PRELOAD", name if " " in folder else path)
    # A program that was built with AddressSanitizer would refuse to start behind any preloaded library.
    _append(environment, "ASAN_OPTIONS", "verify_asan_link_order=0")


def _append(environment: MutableMapping[str, str], name: str, item: str) -> None:
    given = environment.get(name)
    if item not in (given or "").split(":"):
        environment[name] = f"{given}:{item}" if given else item


def stand_in_here() -> bool:
    """For a process that has started without the stand-in. Returns False if it is too late."""
    with open("/proc/self/maps", "rb") as stream:
        loaded = os.fsdecode(stream.read())
    if VENDORS not in os.environ or os.path.basename(STAND_IN) in loaded:
        return True
    if any(map(vendors.needs_stand_in, set(re.findall(_VENDORS_MAPPING, loaded)))):
        return False
    import ctypes

    # Libraries that are loaded from now on announce themselves to it.
    with suppress(OSError):
        ctypes.CDLL(STAND_IN, ctypes.RTLD_GLOBAL)
    return True


def python_command(role: str, argument: str = "") -> list[str]:
    """For a process of clmap's own. It finds packages where this one does, but not the program's own."""
    paths = sys.path if sys.flags.safe_path else sys.path[1:]
    folders = [os.path.abspath(path) for path in paths if isinstance(path, str) and path]
    start = os.path.join(os.path.dirname(_FOLDER), "mapper", "start.py")
    return [sys.executable, "-I", "-S", start, role, argument, json.dumps(folders)]


@cache
def library() -> "ctypes.CDLL":
    """The very copy that a loader gets. intercept/exports.c has its functions."""
    import ctypes  # Neither the mapper nor a run without one needs it.

    layer = ctypes.CDLL(LAYER)
    layer.clmap_request.restype = layer.clmap_take_notice.restype = ctypes.c_void_p
    layer.clmap_free.argtypes = (ctypes.c_void_p,)
    return layer


def request(overrides: Mapping[str, Any], **question: Any) -> Any:
    """The mapper's answer, or None if there is no mapper. mapper/server/requests.py has the questions."""
    return _taken(library().clmap_request(json.dumps(overrides).encode(), json.dumps(question).encode()))


def take_notice() -> Any:
    """The next thing that the mapper has to tell the user, if any."""
    return _taken(library().clmap_take_notice())


def _taken(address: int | None) -> Any:
    if address is None:
        return None
    import ctypes

    try:
        return json.loads(ctypes.string_at(address))
    except ValueError:
        return None
    finally:
        library().clmap_free(address)
