"""Finds the macros through which a source can mean different things to different drivers.

The text is read without being preprocessed, so that branches that only another driver takes count too.
"""

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from clmap.analysis.ir.graphs import closure
from clmap.analysis.ir.library import builtin

_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S
)
_DIRECTIVE = re.compile(r"\s*(?:#|%:)\s*(\w*)(.*)")
_IDENTIFIER = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_HARMLESS = re.compile(r"\s*#\s*(?:error|warning|pragma\s+(?:OPENCL\s+EXTENSION|message)\b|$)")

_QUESTION = re.compile(r"\b(__has_(?:attribute|builtin|extension|feature))\s*\(\s*\w+\s*\)")
_FALLBACK = re.compile(r"#\s*ifndef\s+(__has_\w+)\s+#\s*define\s+\1\(\s*\w+\s*\)\s*0\s+#\s*endif")
"""This alone changes no code, and it is in the common header of some libraries."""
_CALL_ON_NAME = re.compile(r"\b(\w+)\s*\(\s*([A-Za-z_]\w*)\s*\)")
_WRAPPER = re.compile(r"#\s*define\s+(\w+)\(\s*(\w+)\s*\)[ \t(]*(__has_\w+)\s*\(\s*\2\s*\)")

_SET_BY_DRIVERS = re.compile(
    r"cl(?:es)?_(?:khr|ext|amd|arm|intel|nv|img|qcom|apple|APPLE|pocl|clang|altera|xilinx|viv)_\w+"
    r"|__opencl_c_\w+|__OPENCL_\w+|__(?:IMAGE_SUPPORT|EMBEDDED_PROFILE|ENDIAN_LITTLE|BYTE_ORDER)__"
    r"|FP_FAST_FMAF?|FP_FAST_FMA_HALF|FP_ILOGB(?:0|NAN)|CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE"
    r"|__(?:DATE|TIME|TIMESTAMP|FILE|FILE_NAME|VERSION)__|__SIZEOF_\w+__|__(?:SIZE|INTPTR|UINTPTR|PTRDIFF)_\w+__"
    r"|__(?:clang|GNUC|llvm|x86|i386|amd64|arm|ARM|aarch64|AVX|SSE|SPIR|NVPTX|NV_|CUDA|AMD|INTEL|riscv)\w*"
    r"|POCL_(?:DEVICE|VERSION)\w*|__has_(?:\w*attribute|\w*builtin|extension|feature|include\w*|warning)"
)
"""These matter wherever they appear."""
_RESERVED = re.compile(
    r"_[_A-Z]\w*|cl(?:es)?_\w+|CLK?_\w+|(?:POCL|LLVM|CLANG|MALI|AMD|ATI|NV|NVIDIA|INTEL|APPLE)_\w*"
    r"|(?:DBL|HALF)_[A-Z_0-9]+|M_(?:PI|E|LN|LOG|SQRT|[12]_)\w*|HUGE_VAL|NULL|linux|unix|i386|WAVEFRONT_SIZE"
)
"""These matter where a conditional tests them."""
_SAME_EVERYWHERE = re.compile(
    r"__(?:cplusplus|FAST_RELAXED_MATH__|LINE__|VA_ARGS__|attribute__)|CL_VERSION_1_[012]|CLK_(?:LOCAL|GLOBAL)_MEM_FENCE"
)
_ADDRESS_SIZED = r"(?:size_t|ptrdiff_t|u?intptr_t)\b"
_POINTER_WIDTH_MATTERS = re.compile(
    rf"sizeof\s*\(\s*(?:{_ADDRESS_SIZED}|get_|[\w\s]{{1,80}}\*\s*\))|\b{_ADDRESS_SIZED}[\w\s]{{0,40}}\*"
    rf"|\btypedef\s[\w\s]{{0,40}}\b{_ADDRESS_SIZED}|\b(?:struct|union)\b[\w\s()]{{0,80}}\{{[^}}]{{0,4000}}\b{_ADDRESS_SIZED}"
)


@dataclass(slots=True)
class _Conditional:
    tested: set[str]
    guard: str | None
    """The name in an `#ifndef`, until the next line shows whether this is an include guard."""
    matters: bool = False


@dataclass(slots=True)
class _Scan:
    tested: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    bodies: dict[str, set[str]] = field(default_factory=dict)
    """The names in each definition of the program's own macros."""
    settled: set[str] = field(default_factory=set)
    """Those that the program defines, unconditionally, before it tests them."""
    has_included: bool = False
    """Headers are read after the source. From its first `#include` on, any name may have been tested."""


def device_macros(texts: Iterable[bytes], option_macros: Iterable[str]) -> frozenset[str]:
    scan = _Scan()
    given = set()
    found = set()
    for option in option_macros:
        name, *body = _IDENTIFIER.findall(option[2:]) or [""]
        given.add(name)
        scan.bodies.setdefault(name, set()).update(body)
    for text in texts:
        code = _code(text)
        _scan(_QUESTION.sub(r"\1", code), scan)
        if _POINTER_WIDTH_MATTERS.search(code):
            found.add("__SIZEOF_POINTER__")
    tested, used = (
        closure(names, lambda name: scan.bodies.get(name, ())) for names in (scan.tested, scan.used)
    )
    found.update(name for name in tested | used if _SET_BY_DRIVERS.fullmatch(name))
    found.update(name for name in tested if _RESERVED.fullmatch(name) and name not in scan.settled)
    # PoCL, for one, defines built-in functions as macros.
    found.update(name for name in scan.tested if builtin(name)[0] != "unknown")
    return frozenset(name for name in found - given if not _SAME_EVERYWHERE.fullmatch(name))


def is_question(macro: str) -> bool:
    """Whether it asks the compiler about itself, as `__has_builtin` does. Such a macro has no one value."""
    return macro.startswith(("__has_", "__is_"))


def compiler_questions(texts: Iterable[bytes]) -> defaultdict[str, set[str]]:
    """The names that each such macro is seen to be asked about, directly or through a plain wrapper."""
    code = "\n".join(map(_code, texts))
    wrappers = {wrapper: asker for wrapper, _, asker in _WRAPPER.findall(code)}
    questions = defaultdict(set)
    for called, name in _CALL_ON_NAME.findall(re.sub(r"#\s*define\s+\w+", "", _WRAPPER.sub("", code))):
        if is_question(asker := wrappers.get(called, called)):
            questions[asker].add(name)
    return questions


def _code(text: bytes) -> str:
    return _FALLBACK.sub("", _COMMENT_OR_STRING.sub(" ", _joined(text)))


def included_names(text: bytes) -> Iterator[str]:
    for name in re.findall(r'include\w*\s*\(?\s*["<]([^">\n]+)[">]', _joined(text)):
        yield os.fsdecode(name.encode("latin-1"))


def _joined(text: bytes) -> str:
    """Whole logical lines, as the first phases of C make them."""
    code = text.removeprefix(codecs.BOM_UTF8).decode("latin-1").replace("??=", "#").replace("??/", "\\")
    return re.sub(r"\\[ \t]*\n", "", re.sub(r"\r\n?", "\n", code))


def _scan(code: str, scan: _Scan) -> None:
    open_conditionals = [_Conditional(set(), None)]
    for line in code.split("\n"):
        if not line.strip() or _HARMLESS.match(line):
            continue
        directive = _DIRECTIVE.match(line)
        word, rest = directive.groups() if directive else ("", line)
        names = _IDENTIFIER.findall(rest)
        current = open_conditionals[-1]
        guard, current.guard = current.guard, None
        if word in ("if", "ifdef", "ifndef"):
            negated = word == "ifndef" or re.fullmatch(r"\s*!\s*defined[\s(]*\w+[\s)]*", rest)
            open_conditionals.append(_Conditional(set(names), names[-1] if negated and names else None))
        elif word.startswith("el"):
            current.tested.update(names)
        elif word == "endif" and len(open_conditionals) > 1:
            open_conditionals.pop()
            if current.matters:
                scan.tested |= current.tested
                open_conditionals[-1].matters = True
        else:
            current.matters = True
            scan.has_included |= word.startswith("include")
            if word == "define" and names:
                scan.bodies.setdefault(names[0], set()).update(names[1:])
                if len(open_conditionals) == 1 and names[0] not in scan.tested and not scan.has_included:
                    scan.settled.add(names[0])
                if rest.strip() == guard and not _SET_BY_DRIVERS.fullmatch(names[0]):
                    current.tested.discard(names[0])
            else:
                scan.used.update(names)
