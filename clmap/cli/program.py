"""What PROGRAM means on a command line, and the environment in which it is mapped."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, NoReturn

from clmap.core import settings_file
from clmap.core.errors import InputError
from clmap.layer import loading

# These would keep the interpreter from finding dropin/startup.
_HIDING_FLAGS = ("-E", "-I", "-S")


class Command(NamedTuple):
    path: str
    words: list[str]
    is_python: bool
    """Whether it runs under clmap's own interpreter."""


def find_command(program: Sequence[str], *, is_module: bool) -> Command:
    """`program` is PROGRAM and its arguments."""
    name = program[0]
    if not is_module and name != "-" and not os.path.isfile(name) and os.sep not in name:
        import shutil

        is_package = os.path.isfile(os.path.join(name, "__main__.py"))
        if not is_package and (found := shutil.which(name)):
            return Command(found, list(program), is_python=False)
    if not is_module and name != "-" and not os.path.exists(name):
        raise InputError(f"{name}: no such file, and no such program on PATH.")
    if not is_module and os.path.isfile(name) and _is_executable_kind(name):
        if not os.access(name, os.X_OK):
            raise InputError(f"{name}: it is not executable. See `chmod +x`.")
        return Command(name, list(program), is_python=False)
    words = [sys.executable, *_interpreter_flags(), "-m" if is_module else "--", *program]
    return Command(sys.executable, words, is_python=True)


def _is_executable_kind(path: str) -> bool:
    try:
        with open(path, "rb") as stream:
            line = stream.readline(256)
    except PermissionError:
        return os.access(path, os.X_OK)
    interpreters = (os.path.basename(word) for word in line[2:].split())
    is_python = any(word.startswith((b"python", b"pypy")) for word in interpreters)
    return line.startswith(b"\x7fELF") or (line.startswith(b"#!") and not is_python)


def _interpreter_flags() -> list[str]:
    flags = ["-u"] if getattr(sys.stdout, "write_through", False) else []
    # Loading subprocess would add a tenth to the time that `clmap run` takes to start.
    if any(word.startswith("-") for word in sys.orig_argv[1 : -len(sys.argv)]):
        import subprocess

        flags += subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [flag for flag in flags if flag not in _HIDING_FLAGS]


def become(command: Command, environment: Mapping[str, str]) -> NoReturn:
    if not command.is_python:
        # Python ignores these for itself.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
    os.execve(command.path, command.words, environment)


def setting_variables() -> list[str]:
    """Those that are set, and say how to map."""
    return [name for name in os.environ if name.startswith("CLMAP_") and name not in loading.MAPPER_VARIABLES]


def start_mapper(*, ending: str | None = "") -> dict[str, str]:
    """Starts the mapper that `loading.prepare` has named, and returns the environment for the program.

    `ending` is what the mapper says when the program has ended; see mapper/server/services.py. With None,
    it has no standard error.
    """
    os.environ.update({} if ending is None else {"_CLMAP_ENDING": ending})
    loading.library().clmap_start()
    os.environ.pop("_CLMAP_ENDING", None)
    return own_environment()


def own_environment() -> dict[str, str]:
    """Without the locale that Python sets where there is none, which would change other programs."""
    with open("/proc/self/environ", "rb") as stream:
        given = [os.fsdecode(entry).partition("=") for entry in stream.read().split(b"\0")]
    others = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}
    return others | {name: value for name, _, value in given if name == "LC_CTYPE"}


@contextmanager
def mapping(
    variables: Mapping[str, str], *, ending: str = "", after_jobs: bool = False
) -> Iterator[dict[str, str]]:
    """The environment for a child that is mapped by `variables` alone, whatever the user's own ask for.

    When the block ends, the mapper has written all that it has to, and has put the machine's settings back.
    With `after_jobs`, its background builds are over too. Each block has its own mapper, which then ends.
    """
    before = dict(os.environ)
    for name in setting_variables():
        del os.environ[name]
    os.environ.update(variables)
    try:
        loading.prepare(os.environ, own_mapper=True)
        yield start_mapper(ending=ending)
        loading.request({}, ask="conclude", after_jobs=after_jobs, leaves=True)
    finally:
        loading.library().clmap_forget_mapper()
        os.environ.clear()
        os.environ.update(before)


def observed(variables: Mapping[str, str]) -> AbstractContextManager[dict[str, str]]:
    """For a child that is to run at home. `variables` tell the mapper what to gather."""
    return mapping({**variables, "CLMAP_POLICY": "home", settings_file.NO_FILES: "1"})
