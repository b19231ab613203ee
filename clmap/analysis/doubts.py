"""Why a driver may have compiled other code than we did, in a way that no probe of its macros shows.

Where it can, this builds the program in each way that a driver might, and ties only the kernels that change.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from clmap.analysis.cache import digest
from clmap.analysis.compile.frontend import Compiled, compile_source
from clmap.analysis.compile.headers import Headers, survey_headers
from clmap.analysis.compile.options import Options
from clmap.analysis.compile.toolchain import Clang
from clmap.analysis.safety.macros import compiler_questions, device_macros, is_question
from clmap.analysis.summary import AnalysisError, KernelSummary, Tie, TieKind

MAX_BUILDS = 18
_YES_OR_NO = ("__has_attribute", "__has_builtin", "__has_extension", "__has_feature")
_HINTS = {"__builtin_assume": "(fact)=((void)0)", "__builtin_expect": "(value,likely)=((long)(value))"}
"""What each means, without its advice to the optimiser."""
_FOREIGN_BUILTIN = '(...)=({__asm__ volatile("foreign");0;})'


@dataclass(frozen=True, slots=True)
class Compilation:
    clang: Clang
    source: bytes
    options: Options
    cwd: Path


def tie_doubtful(
    build: Compilation, kernels: Mapping[str, KernelSummary], headers: Headers
) -> tuple[dict[str, KernelSummary], Headers, frozenset[str]]:
    """The kernels with their new ties; the headers of every build tried; the macros to ask drivers for."""
    macros = device_macros([build.source, *headers.texts], build.options.macros)
    askers = sorted(filter(is_question, macros))
    ties = tuple(_ties(askers, build.options, headers))
    if not ties:
        return dict(kernels), headers, macros
    variants = [] if build.options.unfollowed else _variants(build, headers, askers, macros)
    keys, headers = _keys(variants, headers)
    macros = device_macros([build.source, *headers.texts], build.options.macros)
    if any(is_question(name) and name not in askers for name in macros):
        keys = []

    def judged(name: str, kernel: KernelSummary) -> KernelSummary:
        versions = {found.get(name) for found in keys}
        if len(versions) == 1 and None not in versions:
            return kernel
        # A doubt that only one driver's macros bring up must show when the keys of two analyses are compared.
        return replace(kernel, ties=kernel.ties + ties, key=digest(kernel.key, "in doubt")[:32])

    judged_kernels = {name: judged(name, kernel) for name, kernel in kernels.items()}
    return judged_kernels, headers, frozenset(name for name in macros if not is_question(name))


def _ties(askers: list[str], options: Options, headers: Headers) -> Iterator[Tie]:
    if askers:
        yield Tie(
            TieKind.BUILD,
            f"may be other code for another compiler, through {' and '.join(askers[:3])}",
            "Make the choice with a -D option.",
        )
    if options.unfollowed:
        yield Tie(
            TieKind.BUILD,
            f"is built with {options.unfollowed}, which the analysis does not follow",
            "Build it with -D, -I and OpenCL's own options only.",
        )
    if headers.ambiguous:
        yield Tie(
            TieKind.BUILD,
            f"includes {headers.ambiguous}, which drivers may find in either of two folders",
            "Rename or remove one of the two headers.",
        )


def _variants(
    build: Compilation, headers: Headers, askers: list[str], macros: frozenset[str]
) -> list[Compilation]:
    """Every way in which a driver might read the source; none if they cannot all be tried."""
    questions = compiler_questions([build.source, *headers.texts])
    places = [build, *_search_orders(build)] if headers.ambiguous else [build]
    builds = len(places) * math.prod(2 ** len(questions[asker]) + 1 for asker in askers)
    if builds > MAX_BUILDS or not set(askers) <= set(_YES_OR_NO):
        return []
    hints = [f"-D{name}{meaning}" for name, meaning in _HINTS.items() if askers and name not in macros]
    return [
        _with_macros(place, *hints, *(flag for flags in answers for flag in flags))
        for place in places
        for answers in product(*(_answers(asker, sorted(questions[asker])) for asker in askers))
    ]


def _answers(asker: str, names: list[str]) -> Iterator[list[str]]:
    """A compiler may lack `asker`, or say yes to any of the names. Any other name fails the build."""
    yield [f"-U{asker}"]
    for answers in product((0, 1), repeat=len(names)):
        given = (f"-D{asker}_{name}()={answer}" for name, answer in zip(names, answers, strict=True))
        yield [f"-D{asker}(name)={asker}_##name()", *given]


def _search_orders(build: Compilation) -> list[Compilation]:
    """With the current folder first, and last. Both start from the root, which holds no headers."""
    folders = [os.path.join(build.cwd, folder) for folder in build.options.folders]
    here = str(build.cwd)
    return [
        replace(build, options=replace(build.options, folders=order), cwd=Path("/"))
        for order in ((here, *folders), (*folders, here))
    ]


def _with_macros(build: Compilation, *flags: str) -> Compilation:
    return replace(build, options=replace(build.options, macros=(*build.options.macros, *flags)))


def _keys(variants: list[Compilation], headers: Headers) -> tuple[list[dict[str, str]], Headers]:
    """The key of each kernel in each variant. There are none if one cannot be followed."""
    from clmap.analysis.ir import llvm
    from clmap.analysis.kernels import kernel_keys

    keys = []
    for variant in variants:
        compiled = _compile(variant)
        more = survey_headers(variant.source, compiled, variant.options, variant.cwd)
        headers = Headers(
            list(dict.fromkeys(headers.texts + more.texts)),
            headers.read | more.read,
            headers.watched | more.watched,
            headers.ambiguous,
        )
        lacking = re.search(r"function-like macro '(\w+)' is not defined", compiled.error or "")
        if lacking and f"-U{lacking[1]}" in variant.options.macros:
            # No driver that lacks it can build the program.
            continue
        if compiled.error is not None or (more.ambiguous and not headers.ambiguous):
            return [], headers
        try:
            keys.append(kernel_keys(llvm.read(compiled.unoptimised, ["sroa"])))
        except AnalysisError:
            return [], headers
    return keys, headers


def _compile(build: Compilation) -> Compiled:
    """Our clang may lack a built-in that another has. A stand-in then marks the kernels that call it."""
    compiled = compile_source(build.clang, build.source, build.options, build.cwd)
    offered = re.findall(r"-D__has_builtin_(\w+)\(\)=1", " ".join(build.options.macros))
    stand_ins = [f"-D{name}{_FOREIGN_BUILTIN}" for name in offered if name not in _HINTS]
    if compiled.rejected and stand_ins:
        return compile_source(build.clang, build.source, _with_macros(build, *stand_ins).options, build.cwd)
    return compiled
