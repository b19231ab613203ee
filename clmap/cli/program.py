"""Starting the user's program in a plain interpreter, with the hook that maps it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from clmap.core.errors import InputError

_HOOK_FOLDER = str(Path(__file__).absolute().with_name("startup"))
# These would keep the interpreter from finding the hook.
_HIDING_FLAGS = ("-E", "-I", "-S")


def python_command(program: Sequence[str], *, is_module: bool) -> list[str]:
    """The command line for `program`, a script or module and its arguments, with this interpreter's flags."""
    if not is_module and program[0] != "-" and not os.path.exists(program[0]):
        raise InputError(f"{program[0]}: no such file. Give a Python script, or -m and a module.")
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):
        flags.append("-u")
    kept = [flag for flag in flags if flag not in _HIDING_FLAGS]
    return [sys.executable, *kept, "-m" if is_module else "--", *program]


def hooked_environment() -> dict[str, str]:
    """This process's variables, plus those that make a Python process and its children map their launches."""
    environment = dict(os.environ, CLMAP_RUN_PREFIX=sys.prefix)
    search_path = environment.get("PYTHONPATH")
    environment["PYTHONPATH"] = _HOOK_FOLDER + (os.pathsep + search_path if search_path else "")
    for name in ("CLMAP_STATE_DIR", "CLMAP_SYSFS_ROOT"):
        # A child may start in another directory.
        if environment.get(name):
            environment[name] = os.path.abspath(environment[name])
    return environment
