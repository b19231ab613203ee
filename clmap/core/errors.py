"""clmap's exceptions and its warning."""

import warnings
from collections.abc import Iterable


class ClmapError(Exception):
    """The root of every error that clmap raises on purpose."""


class InputError(ClmapError, ValueError):
    """A setting, argument or file is wrong. Commands print the message and exit 2."""


class ClmapWarning(UserWarning):
    """clmap carries on with less than it was asked to do."""


_warned: set[str] = set()


def warn_once(message: str) -> None:
    """Warn, but never raise: a program run with `-W error` must not fail on clmap's account."""
    if message in _warned:
        return
    _warned.add(message)
    try:
        warnings.warn(f"clmap: {message}", ClmapWarning, stacklevel=2)
    except ClmapWarning as warning:
        warnings.showwarning(warning, ClmapWarning, __file__, 0)


def pass_on_interruption(error: Exception) -> None:
    """Raise `error` again if the program's own signal handler raised it while clmap was at work."""
    link = error.__traceback__
    while link is not None and link.tb_next is not None:
        # A handler is given the frame that it interrupts.
        given = list(link.tb_next.tb_frame.f_locals.values())
        given += [item for value in given if type(value) is tuple for item in value]
        if any(value is link.tb_frame for value in given):
            raise error
        link = link.tb_next


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def unknown(kind: str, found: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with a suggestion on a near miss."""
    import difflib

    names = list(choices)
    typed = found.strip().lower()
    begun = [name for name in names if typed and name.startswith(typed)]
    near = begun or difflib.get_close_matches(typed, names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"unknown {kind} {found!r}.{hint} Choose from: {', '.join(names)}.")
