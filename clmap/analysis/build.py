"""An analysis that is not in the cache: clang, the headers that it read, then each kernel."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from clmap.analysis import cache
from clmap.analysis.compile.frontend import Compiled, Interrupted, compile_source, predefined_macros
from clmap.analysis.compile.headers import edited_since, survey_headers
from clmap.analysis.compile.options import Options, read_options
from clmap.analysis.compile.toolchain import Clang, find_clang
from clmap.analysis.doubts import Compilation, tie_doubtful
from clmap.analysis.summary import AnalysisError, KernelSummary, ProgramSummary

MAX_IR_LINES = 300_000
_NEWER_STANDARDS = ("CL3.0", "CL2.0")


def build(
    clang: Clang, source: bytes, words: Sequence[str], cwd: Path
) -> tuple[dict[str, Any], dict[str, str | None] | None]:
    """A summary or an error as plain data, and the files that it depends on: None if it must not be kept."""
    started_ns = time.time_ns()
    compiled, options = _compile(clang, source, read_options(words), cwd)
    headers = survey_headers(source, compiled, options, cwd)
    try:
        asked = Compilation(clang, source, options, cwd)
        kernels, headers, macros = tie_doubtful(asked, _kernels(compiled), headers)
        known = predefined_macros(clang, options, cwd) if macros else {}
        assumed = {name: known[name] for name in sorted(macros) if name in known}
        entry = cache.to_json(ProgramSummary(kernels, _maker(compiled), macros, assumed, headers.read))
    except Interrupted:
        raise
    except AnalysisError as error:
        entry = {"error": str(error)}
    return entry, None if edited_since(headers.watched, started_ns) else headers.watched


def negates_a_product(unfused_source: bytes, words: Sequence[str], kernel: str) -> bool:
    """Whether it adds to one, as in `-(a * b) + c`. Newer clangs fuse that, and older ones do not."""
    from clmap.analysis.ir import llvm
    from clmap.analysis.ir.parser import source_name

    compiled, _ = _compile(find_clang(), unfused_source, read_options(words), Path("/"))
    if compiled.error is not None:
        raise AnalysisError(compiled.error)
    # With its variables left in memory, a value's uses are those in its own expression.
    module = llvm.read(compiled.unoptimised)
    start = next((f for f in module.functions.values() if source_name(f.name) == kernel), None)
    for function in module.reachable(start) if start else module.functions.values():
        found = {step.name for step in function.instructions() if step.opcode == "fmul"}
        for opcodes in (("fneg",), ("fadd", "fsub")):
            steps = (step for step in function.instructions() if step.opcode in opcodes)
            found = {step.name for step in steps if any(value.text in found for value in step.operands)}
        if found:
            return True
    return False


def _compile(clang: Clang, source: bytes, options: Options, cwd: Path) -> tuple[Compiled, Options]:
    """With no `-cl-std`, the standard says 1.2, but some drivers take their newest version."""
    first = compile_source(clang, source, options, cwd, meanwhile=_load_readers)
    if first.rejected and options.standard is None and "file not found" not in str(first.error):
        for standard in _NEWER_STANDARDS:
            newer = replace(options, standard=standard)
            compiled = compile_source(clang, source, newer, cwd)
            if compiled.error is None:
                return compiled, newer
    return first, options


def _load_readers() -> None:
    """Called while clang runs, because importing llvmlite takes about as long."""
    import_module("clmap.analysis.ir.llvm")
    import_module("clmap.analysis.kernels")


def _kernels(compiled: Compiled) -> dict[str, KernelSummary]:
    from clmap.analysis.ir import llvm
    from clmap.analysis.kernels import summarise_kernels

    if compiled.error is not None:
        raise AnalysisError(compiled.error)
    if max(compiled.unoptimised.count("\n"), compiled.optimised.count("\n")) > MAX_IR_LINES:
        raise AnalysisError(f"its IR has over {MAX_IR_LINES:,} lines, which is the limit")
    try:
        return summarise_kernels(llvm.read(compiled.unoptimised, ["sroa"]), llvm.read(compiled.optimised))
    except AnalysisError as error:
        raise AnalysisError(f"llvmlite cannot read the IR of {_maker(compiled)}: {error}") from None


def _maker(compiled: Compiled) -> str:
    version = re.search(r'^!\d+ = !\{!".*clang version (\d[\d.]*)', compiled.optimised, re.M)
    return f"clang {version[1]}" if version else "clang"
