"""An analysis from nothing: clang, the headers that it read, then each kernel."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clmap.analysis import cache, llvm
from clmap.analysis.frontend import Compiled, Interrupted, compile_source, predefined_macros
from clmap.analysis.kernels import summarise_kernels
from clmap.analysis.macros import device_macros, included_names
from clmap.analysis.options import Options, read_options
from clmap.analysis.summary import AnalysisError, ProgramSummary
from clmap.analysis.toolchain import Clang

MAX_IR_LINES = 300_000
_NEWER_STANDARDS = ("CL3.0", "CL2.0")


def build(
    clang: Clang, source: bytes, words: Sequence[str], cwd: Path
) -> tuple[dict[str, Any], dict[str, str | None] | None]:
    """A summary or an error as plain data, and the files that it depends on: None if it must not be kept."""
    started_ns = time.time_ns()
    files: dict[str, str | None] = {}
    try:
        compiled, options = _compile(clang, source, read_options(words), cwd)
        paths = [path for path in compiled.headers if not path.endswith("/opencl-c-base.h")]
        contents = {os.path.join(cwd, path): cache.read_header(os.path.join(cwd, path)) for path in paths}
        texts = [source, *(content or b"" for content in contents.values())]
        headers = {path: cache.fingerprint(content) or "" for path, content in contents.items()}
        rivals = _rivals(paths, texts, compiled.error, options, cwd)
        files = {path: cache.fingerprint(cache.read_header(path)) for path in rivals} | headers
        if compiled.error is not None:
            raise AnalysisError(compiled.error)
        macros = device_macros(texts, options.macros)
        known = predefined_macros(clang, options, cwd) if macros else {}
        assumed = {name: known[name] for name in sorted(macros) if name in known}
        summary = _summarise(compiled, macros, assumed, {os.path.abspath(p): h for p, h in headers.items()})
        entry = cache.to_json(summary)
    except Interrupted:
        raise
    except AnalysisError as error:
        entry = {"error": str(error)}
    return entry, None if _edited_since(files, started_ns) else files


def _compile(clang: Clang, source: bytes, options: Options, cwd: Path) -> tuple[Compiled, Options]:
    """With no `-cl-std`, the standard says 1.2, but some drivers take their newest version."""
    first = compile_source(clang, source, options, cwd)
    if first.error is not None and options.standard is None and "file not found" not in first.error:
        for standard in _NEWER_STANDARDS:
            newer = replace(options, standard=standard)
            compiled = compile_source(clang, source, newer, cwd)
            if compiled.error is None:
                return compiled, newer
    return first, options


def _summarise(
    compiled: Compiled, macros: frozenset[str], assumed: dict[str, str], headers: dict[str, str]
) -> ProgramSummary:
    if max(compiled.unoptimised.count("\n"), compiled.optimised.count("\n")) > MAX_IR_LINES:
        raise AnalysisError(f"its IR has over {MAX_IR_LINES:,} lines, which is the limit")
    kernels = summarise_kernels(llvm.read(compiled.unoptimised, ["sroa"]), llvm.read(compiled.optimised))
    if asked := sorted(name for name in macros if name.startswith(("__has_", "__is_"))):
        # Drivers may agree that it is defined and still give different answers.
        reason = f"asks the compiler about itself with {asked[0]}"
        kernels = {name: replace(k, immovable=k.immovable or reason) for name, k in kernels.items()}
    version = re.search(r'^!\d+ = !\{!".*clang version (\d[\d.]*)', compiled.optimised, re.M)
    return ProgramSummary(kernels, f"clang {version[1]}" if version else "clang", macros, assumed, headers)


def _rivals(
    headers: list[str], texts: list[bytes], error: str | None, options: Options, cwd: Path
) -> set[str]:
    """Every path at which a file would be found before, or in place of, one that the source asks for."""
    folders = {".", *options.folders, *map(os.path.dirname, headers)}
    names = {*options.forced_headers, *re.findall(r"'(.*)' file not found", error or "")}
    names.update(name for text in texts for name in included_names(text))
    for folder in folders:
        # These cover the names that macros make.
        prefix = os.path.join(folder, "")
        names.update(path.removeprefix(prefix) for path in headers if path.startswith(prefix))
    return {os.path.join(cwd, folder, name) for folder in folders for name in names}


def _edited_since(files: dict[str, str | None], started_ns: int) -> bool:
    """clang may then have read something other than what was fingerprinted."""
    try:
        return any(
            known is not None and os.stat(path).st_ctime_ns > started_ns for path, known in files.items()
        )
    except OSError:
        return True
