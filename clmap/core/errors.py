"""clmap's exceptions and its warning."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ClmapError(Exception):
    """The root of every error that clmap raises on purpose."""


class InputError(ClmapError, ValueError):
    """A setting, argument or file is wrong. Commands print the message and exit 2."""


class ClmapWarning(UserWarning):
    """clmap carries on with less than it was asked to do."""


_warned: set[str] = set()


def warn_once(message: str, *, is_new: bool = False) -> None:
    """Warn, but never raise: a program run with `-W error` must not fail on clmap's account.

    `is_new` is for a message from the mapper, which has made sure of that itself.
    """
    if message in _warned and not is_new:
        return
    _warned.add(message)
    try:
        warnings.warn(f"clmap: {message}", ClmapWarning, stacklevel=2)
    except ClmapWarning as warning:
        warnings.showwarning(warning, ClmapWarning, __file__, 0)


def forget_warnings() -> None:
    _warned.clear()


def described(error: Exception) -> str:
    """For an error that is clmap's own fault. With `_CLMAP_TRACEBACKS` set, it shows where that arose."""
    if os.environ.get("_CLMAP_TRACEBACKS"):
        import traceback

        return "".join(traceback.format_exception(error))
    return f"{type(error).__name__}: {error}"


@contextmanager
def about(files: Iterable[object]) -> Iterator[None]:
    """An `InputError` in the block is the fault of these files, and names them."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{' and '.join(map(str, files))}: {error}") from None


def unknown(kind: str, found: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with a suggestion on a near miss."""
    import difflib

    names = list(choices)
    typed = found.strip().lower()
    begun = [name for name in names if typed and name.startswith(typed)]
    near = begun or difflib.get_close_matches(typed, names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"unknown {kind} {found!r}.{hint} Choose from: {', '.join(names)}.")
