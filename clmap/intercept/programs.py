"""The source and options of each program that has been built, and its analysis."""

import os
import shlex
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clmap.core.errors import pass_on_interruption
from clmap.intercept import switch, tally
from clmap.intercept.contexts import Home

if TYPE_CHECKING:
    from clmap.analysis.summary import ProgramSummary
    from clmap.intercept.builds import Build
    from clmap.intercept.lanes import Facts

_programs: "weakref.WeakValueDictionary[int, Program]" = weakref.WeakValueDictionary()


class Recipe:
    """What a program was built from."""

    def __init__(self, source: bytes, options: bytes, directory: Path) -> None:
        self.source = source
        self.options = options
        self.directory = directory
        self._summary: ProgramSummary | str | None = None

    @cached_property
    def words(self) -> list[str]:
        return shlex.split(os.fsdecode(self.options))

    @property
    def summary(self) -> "ProgramSummary | str":
        """The analysis, or why there is none."""
        if self._summary is None:
            with tally.own_work():
                return self._analyse()
        return self._summary

    @contextmanager
    def analysed_meanwhile(self) -> Iterator[None]:
        """Around the driver's build, which leaves another core free, and sees the same headers."""
        includes = any(word in self.source + self.options for word in (b"include", b"imacros"))
        if switch.current_scope().paused and not includes:
            yield
            return
        thread = threading.Thread(target=self._analyse, name="clmap-analysis", daemon=True)
        with suppress(RuntimeError):  # No thread starts once the interpreter is ending.
            thread.start()
        try:
            yield
        finally:
            if thread.ident is not None:
                with tally.own_work():
                    thread.join()

    def _analyse(self) -> "ProgramSummary | str":
        try:
            from clmap.analysis.program import analyse

            self._summary = analyse(self.source, self.words, self.directory)
        except Exception as error:
            pass_on_interruption(error)
            self._summary = f"the source could not be analysed: {(str(error).strip() or repr(error))[:400]}"
        return self._summary

    @cached_property
    def has_quotes(self) -> bool:
        """Drivers read quotes in options in different ways. Around an include path they can only fail."""
        words = os.fsdecode(self.options).replace('-I"', '-I "')
        try:
            parts = shlex.split(words, posix=False)
        except ValueError:
            return True
        return any(
            before != "-I" and any(mark in part for mark in "\"'\\")
            for before, part in zip(["", *parts], parts, strict=False)
        )


class Program:
    def __init__(self, home: Home, built: Any, recipe: Recipe) -> None:
        self.home = home
        self.built = built
        """A reference of our own, so that no other program can get this one's handle."""
        self.recipe = recipe
        self.facts: dict[str, Facts] = {}
        self.builds: dict[tuple[str, str], Build | str] = {}
        """By site and device: the same program built there, or why it cannot be."""
        self.differences: dict[tuple[int, int], dict[str, str]] = {}
        """By pair of devices: the kernels that their drivers would compile differently, and why."""
        _programs[built.int_ptr] = self


def find(handle: int) -> Program | None:
    return _programs.get(handle)


def forget(handle: int) -> None:
    if (program := _programs.pop(handle, None)) is not None:
        # A driver refuses to rebuild a program while kernels of it exist, ours included.
        program.builds.clear()
