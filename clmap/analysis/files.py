"""Analyses a file: OpenCL C, or LLVM IR that another compiler made."""

import codecs
import re
from pathlib import Path

from clmap.analysis.compile.options import split_options, with_absolute_paths
from clmap.analysis.compile.toolchain import find_clang, package_folder
from clmap.analysis.program import MAX_SOURCE_BYTES, analyse
from clmap.analysis.summary import AnalysisError, ProgramSummary
from clmap.core.errors import InputError
from clmap.core.text import read_text


def analyse_file(path: Path, options: str = "") -> ProgramSummary:
    """Headers are looked for beside the file, then along `-I`, then here, then among pyopencl's."""
    source = _read_source(path)
    is_ir = path.suffix.lower() == ".ll" or source.startswith(b"; ModuleID")
    if not is_ir:
        # A missing clang is no fault of the file's.
        find_clang()
    try:
        if is_ir:
            return _analyse_ir(source.decode(errors="replace").replace("\r\n", "\n"))
        return analyse(
            source, with_absolute_paths([*split_options(options), *_default_includes()]), path.parent
        )
    except AnalysisError as error:
        place = ", " if str(error).startswith("line ") else ": "
        raise AnalysisError(f"{path}{place}{str(error).rstrip('.')}.") from None


def _read_source(path: Path) -> bytes:
    """The file's own bytes, as a driver would get them, unless no compiler could read them."""
    try:
        with path.open("rb") as stream:
            source = stream.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    plain = source.removeprefix(codecs.BOM_UTF8).rstrip(b"\0")
    # UTF-16 and UTF-32 are full of NULs, and code that was pasted from a page may still be in its fence.
    if len(source) > MAX_SOURCE_BYTES or b"\0" in plain or plain.lstrip().startswith(b"```"):
        return read_text(path, max_bytes=MAX_SOURCE_BYTES).encode()
    return plain


def _default_includes() -> list[str]:
    pyopencl = package_folder("pyopencl")
    return ["-I", ".", *(["-I", str(pyopencl / "cl")] if pyopencl else [])]


def _analyse_ir(text: str) -> ProgramSummary:
    from clmap.analysis.ir.llvm import read_simplified
    from clmap.analysis.kernels import summarise_kernels

    try:
        module = read_simplified(text)
        functions = module.functions.values()
        if "addrspace(" not in text and any(
            p.type.kind == "pointer" for f in functions for p in f.parameters
        ):
            raise AnalysisError(
                "this IR has no address spaces, so global memory cannot be told from private. "
                "Compile it with `-target spir64`"
            )
        if not any(function.is_kernel for function in functions):
            for function in functions:
                function.is_kernel = True
        kernels = summarise_kernels(module, module)
    except AnalysisError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise AnalysisError(f"it holds IR that no OpenCL C kernel gives ({error})") from error
    maker = re.search(r"clang version (\d[\d.]*)", text)
    return ProgramSummary(kernels, f"clang {maker[1]}" if maker else "unknown", frozenset(), {}, {})
