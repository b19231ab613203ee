"""The part of a driver's build options that changes what the source means."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_PIECE = r"""(?:"[^"]*"|'[^']*'|\S)+"""
_UNFOLLOWED = re.compile(
    r"@|-Wp,|-X|-x|-i(?:macros|quote|dirafter)|--(?:define|undefine|include)|-cl-ext|-f(?:un)?signed-char"
)
_WITH_PATH = ("-I", "-include", "-isystem")
_WITH_VALUE = ("-D", "-U", *_WITH_PATH)


@dataclass(frozen=True, slots=True)
class Options:
    macros: tuple[str, ...]
    """`-DNAME=VALUE` and `-UNAME`, in order."""
    folders: tuple[str, ...]
    forced_headers: tuple[str, ...]
    standard: str | None
    single_precision_constants: bool
    unfollowed: str | None
    """A flag that may change the meaning in a way that the analysis does not follow."""


def split_options(text: str) -> list[str]:
    """Words as drivers see them: quotes hold spaces together, and a backslash is an ordinary character."""
    return re.findall(_PIECE, text)


def with_absolute_paths(words: Sequence[str]) -> list[str]:
    """The same options, for a build that starts from another folder."""
    return [
        word
        for flag, value in _flags(words)
        for word in (flag, os.path.abspath(_unquoted(value)) if flag in _WITH_PATH else value)
        if word
    ]


def read_options(words: Sequence[str]) -> Options:
    """Flags that tune code, and vendors' flags, are left out."""
    macros, folders, headers = [], [], []
    standard, single, unfollowed = None, False, None
    for flag, value in _flags(words):
        if flag in ("-D", "-U"):
            name, equals, body = _unquoted(value).partition("=")
            macros.append(
                flag + name + equals + (_unquoted(body) if body.startswith('"') and " " in body else body)
            )
        elif flag in ("-I", "-isystem"):
            folders.append(_unquoted(value))
        elif flag == "-include":
            headers.append(_unquoted(value))
        elif flag.startswith("-cl-std="):
            standard = flag.partition("=")[2].upper()
        elif flag == "-cl-fast-relaxed-math":
            macros.append("-D__FAST_RELAXED_MATH__=1")
        elif flag == "-cl-single-precision-constant":
            single = True
        elif _UNFOLLOWED.match(flag):
            unfollowed = flag
    return Options(tuple(macros), tuple(folders), tuple(headers), standard, single, unfollowed)


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    # pyopencl joins a list with spaces, so one item may hold several flags.
    pieces = iter([piece for word in words for piece in _split_at_flags(word)])
    for piece in pieces:
        flag = next((flag for flag in _WITH_VALUE if piece.startswith(flag)), None)
        if flag is None:
            yield piece, ""
        elif value := piece[len(flag) :].strip() or next(pieces, ""):
            yield flag, value


def _split_at_flags(word: str) -> list[str]:
    starts = [piece.start() for piece in re.finditer(_PIECE, word) if re.match(r"-[A-Za-z-]", piece[0])]
    pieces = (word[start:end].strip() for start, end in zip([0, *starts], [*starts, len(word)], strict=True))
    return [piece for piece in pieces if piece]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
