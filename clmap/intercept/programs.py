"""The source and options of each program that has been built, and its analysis."""

import os
import shlex
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clmap.intercept import tally
from clmap.intercept.contexts import Home

if TYPE_CHECKING:
    from clmap.analysis.summary import ProgramSummary
    from clmap.intercept.builds import Build
    from clmap.intercept.lanes import Facts

_programs: "weakref.WeakValueDictionary[int, Program]" = weakref.WeakValueDictionary()


class Program:
    def __init__(self, home: Home, built: Any, source: bytes, options: bytes) -> None:
        self.home = home
        self.built = built
        """A reference of our own, so that no other program can get this one's handle."""
        self.source = source
        self.options = options
        self.directory = Path.cwd()
        self.facts: dict[str, Facts] = {}
        self.builds: dict[tuple[str, str], Build | str] = {}
        """By site and device: the same program built there, or why it cannot be."""
        self.differences: dict[tuple[int, int], dict[str, str]] = {}
        """By pair of devices: the kernels that their drivers would compile differently, and why."""
        _programs[built.int_ptr] = self
        # Headers may be edited or deleted by the time of the first launch.
        if any(word in text for word in (b"include", b"imacros") for text in (source, options)):
            self.summary  # noqa: B018

    @cached_property
    def words(self) -> list[str]:
        return shlex.split(os.fsdecode(self.options))

    @cached_property
    def summary(self) -> "ProgramSummary | str":
        """The analysis, or why there is none."""
        with tally.own_work():
            try:
                from clmap.analysis.program import analyse

                return analyse(self.source, self.words, self.directory)
            except Exception as error:
                return f"the source could not be analysed: {(str(error).strip() or repr(error))[:400]}"

    @cached_property
    def has_quotes(self) -> bool:
        """Drivers read quotes in options in different ways. Around an include path they can only fail."""
        words = os.fsdecode(self.options).replace('-I"', '-I "')
        parts = shlex.split(words, posix=False)
        return any(
            before != "-I" and any(mark in part for mark in "\"'\\")
            for before, part in zip(["", *parts], parts, strict=False)
        )


def find(handle: int) -> Program | None:
    return _programs.get(handle)


def forget(handle: int) -> None:
    if (program := _programs.pop(handle, None)) is not None:
        # A driver refuses to rebuild a program while kernels of it exist, ours included.
        program.builds.clear()
