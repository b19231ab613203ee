"""This process's link to the layer, and through it to the mapper."""

import ctypes
import json
import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from clmap.core.errors import ClmapError, InputError, warn_once
from clmap.core.settings import PATH_SETTINGS, Settings, disabled, variable
from clmap.layer import loading, masks, start_record
from clmap.layer.missed import drivers_among, loaded_libraries

scope: ContextVar[int] = ContextVar("clmap", default=0)
"""As `messages.Scope` has it. The layer reads this at each launch."""

_INTERPRETER = (
    *("Py_IsInitialized", "PyGILState_GetThisThreadState", "PyGILState_Ensure", "PyGILState_Release"),
    *("PyContextVar_Get", "PyLong_AsLong", "Py_DecRef", "Py_AddPendingCall", "PyObject_IsTrue"),
)
_TOO_LATE = "OpenCL was in use before clmap was imported, so no launch will be mapped. Import clmap first."


class _Link:
    def __init__(self) -> None:
        self.is_attached = False
        self.overrides: dict[str, Any] = {}
        """What `configure` has been told."""
        self._checked_goals: set[str] = set()

    def attach(self) -> None:
        """Raises `InputError` for a variable that cannot be read."""
        if disabled():
            return
        settings = Settings.load({})
        # The mapper reads them later, when the program or a child may be in another folder.
        paths = settings.texts(name for name in PATH_SETTINGS if os.environ.get(variable(name)))
        os.environ.update({variable(name): text for name, text in paths.items()})
        parents_mapper = os.environ.get(loading.ADDRESS)
        try:
            loading.prepare(os.environ, own_mapper=False)
        except ClmapError as error:
            warn_once(f"{error} No launch will be mapped.")
            return
        # Nothing foretells what will be typed at a prompt.
        how = None
        if os.environ[loading.ADDRESS] != parents_mapper and sys.argv[:1] not in ([], [""], ["-"]):
            how = start_record.begin(os.environ, sys.orig_argv, [sys.executable, sys.argv[0]], settings)
        layer = loading.library()
        # A loader looks for layers once, when it loads its drivers.
        if not layer.clmap_loaders() and (_has_drivers() or not loading.stand_in_here()):
            warn_once(_TOO_LATE)
        addresses = [
            ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in _INTERPRETER
        ]
        self._interpreter = (ctypes.c_void_p * (len(addresses) + 2))(*addresses, id(scope), id(self))
        # The layer may use these while the interpreter is being torn down.
        for kept in (self._interpreter, scope, self):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
        layer.clmap_attach(self._interpreter)
        self.is_attached = True
        self.keep({})
        # A sysfs tree of the user's own may be filled later.
        if "CLMAP_SYSFS_ROOT" in os.environ or masks.may_have_clusters():
            from clmap.dropin import inheritance

            inheritance.install()
        # A record is for these very files, which have been checked.
        if (settings.model is not None or settings.platform != "host") and not (
            how or loading.LATE in os.environ
        ):
            self.ask({}, ask="files")

    def start_mapper(self) -> None:
        if self.is_attached:
            loading.library().clmap_start()

    def ask(self, overrides: Mapping[str, Any], **question: Any) -> Mapping[str, Any]:
        """Raises the mapper's `InputError`. The answer is empty if there is no mapper."""
        self.start_mapper()
        answer = loading.request(overrides, **question)
        self._show_notices()
        if isinstance(answer, dict) and "error" in answer:
            raise InputError(answer["error"])
        return answer if isinstance(answer, dict) else {}

    def check_goal(self, goal: str) -> None:
        """A loop may enter `goal` at each turn, so the mapper is asked once for each set of settings."""
        if goal not in self._checked_goals:
            self.ask(self.overrides, ask="check", goal=goal)
            self._checked_goals.add(goal)

    def keep(self, overrides: dict[str, Any]) -> None:
        """The layer repeats them to the mapper, also in a forked child."""
        self.overrides, self._checked_goals = overrides, set()
        loading.library().clmap_keep_overrides(json.dumps(overrides).encode())

    def __bool__(self) -> bool:
        """The layer has Python test this, between two bytecodes, when the mapper has something to say."""
        self._show_notices()
        return False

    def _show_notices(self) -> None:
        while isinstance(notice := loading.take_notice(), dict):
            if "error" in notice:
                raise InputError(notice["error"])
            if "warning" in notice:
                warn_once(str(notice["warning"]).removeprefix("clmap: "), is_new=True)


def _has_drivers() -> bool:
    """A Mali's library may be there for graphics alone. `stand_in_here` sees to that case."""
    return any("mali" not in os.path.basename(path).lower() for path in drivers_among(loaded_libraries()))


link = _Link()
