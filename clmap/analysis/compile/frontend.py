"""Runs clang, once, for the IR both before and after optimisation."""

import os
import re
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from clmap.analysis.compile.inlining import too_large_to_inline
from clmap.analysis.compile.options import Options
from clmap.analysis.compile.toolchain import Clang
from clmap.analysis.summary import AnalysisError

MAX_CPU_S = 20
MAX_IR_BYTES = 64 * 2**20
_AT_LIMIT = ", which is the limit"
_MAX_WAIT_S = 120
_MAX_MEMORY_BYTES = 2**31 - 1
_DUMP = re.compile(r"^(?:; )?\*\*\* IR Dump Before .*\n", re.M)

# Nothing is unrolled or vectorised, so that counts follow the source.
_OPTIMISE = (
    *("-O1", "-fno-builtin", "-fno-jump-tables", "-fno-unroll-loops"),
    *("-Dnoinline=__unused__", "-D__noinline__=__unused__"),
    *("-mllvm", "-pragma-unroll-threshold=0", "-mllvm", "-unroll-threshold=0"),
    *("-mllvm", "-print-before=forceattrs"),
)
_INLINE_ALL = (
    *("-mllvm", "-inline-threshold=100000", "-mllvm", "-inlinecold-threshold=100000"),
    *("-mllvm", "-inlinehint-threshold=100000", "-mllvm", "-inline-cold-callsite-threshold=100000"),
)
_INLINE_SMALL = ("-Dalways_inline=__unused__", "-D__always_inline__=__unused__", "-Dflatten=__unused__")
_FIRST_LOOK_S = 0.1


class Interrupted(AnalysisError):
    """clang did not finish for a reason that says nothing about the source, so it is not remembered."""


@dataclass(frozen=True, slots=True)
class Compiled:
    unoptimised: str
    optimised: str
    headers: tuple[str, ...]
    """As clang spells them: the folder searched, then the name written."""
    error: str | None
    rejected: bool = False
    """Whether the error is clang's verdict on the source, and not a limit or a crash."""


def compile_source(
    clang: Clang, source: bytes, options: Options, cwd: Path, meanwhile: Callable[[], object] | None = None
) -> Compiled:
    """Helpers are inlined: all, or if that makes too much code, the small ones.

    `meanwhile` is called while clang works.
    """
    flags = [*_OPTIMISE, "-cl-kernel-arg-info", "-H", "-sys-header-deps", "-emit-llvm"]
    if b"restrict" not in source:
        # LLVM 16 and later would drop the load from `c[i] += ...` in a loop; the compilers of boards keep it.
        flags += ["-mllvm", "-disable-licm-promotion"]
    command, source = [*_language(clang, options), *flags], _restated(options) + source
    optimised, messages = _run([*command, *_INLINE_ALL], source, cwd, meanwhile, too_large_to_inline)
    if too_large_to_inline(messages):
        optimised, messages = _run([*command, *_INLINE_SMALL], source, cwd)
    messages, *dumps = _DUMP.split(messages, maxsplit=1)
    listed = re.findall(r"^\.+ (.*)", messages, re.M)
    headers = tuple(dict.fromkeys(re.sub(r"\\(.)", r"\1", path) for path in listed))
    if optimised and dumps:
        return Compiled(dumps[0], optimised, headers, None)
    return Compiled(
        "", "", headers, _first_error(messages), "error: " in messages and _AT_LIMIT not in messages
    )


def _restated(options: Options) -> bytes:
    """clang's own header is read after the options, and would bring back a macro that `-U` removed."""
    removed = {option[2:] for option in options.macros if option.startswith("-U")}
    lines = []
    for option in options.macros:
        name, equals, value = option[2:].partition("=")
        if name in removed:
            lines.append(f"#undef {name}" if option[1] == "U" else f"#define {name} {value if equals else 1}")
    return os.fsencode("\n".join([*lines, "#line 1\n"])) if lines else b""


def predefined_macros(clang: Clang, options: Options, cwd: Path) -> dict[str, str]:
    listing, messages = _run([*_language(clang, options), "-O1", "-E", "-dM"], b"", cwd)
    if not listing:
        raise Interrupted(_first_error(messages))
    return dict(re.findall(r"^#define (\w+)(?:\(.*?\))? ?(.*)", listing, re.M))


def version(clang: Clang) -> str:
    found = re.search(r"clang version (\d[\d.]*)", _run([*clang.command, "--version"], b"", Path("/"))[0])
    if found is None:
        raise Interrupted(f"{clang.command[0]} is not clang: it does not say so when given --version.")
    return f"clang {found[1]}"


def _language(clang: Clang, options: Options) -> list[str]:
    standard = options.standard or "CL1.2"
    triple = "spir" if "-D__SIZEOF_POINTER__=4" in options.macros else "spir64"
    return [
        *clang.command,
        *("-cc1", "-triple", triple, "-x", "cl", f"-cl-std={standard}", "-Wno-everything"),
        *("-fdeclare-opencl-builtins", "-finclude-default-header", "-ferror-limit", "1"),
        *("-internal-isystem", clang.header_folder or _header_folder(clang.command)),
        # Every driver defines these two, and clang leaves them to the driver.
        *("-D__OPENCL_VERSION__=300", "-D__IMAGE_SUPPORT__=1"),
        *options.macros,
        *(word for folder in (*options.folders, ".") for word in ("-I", folder)),
        *(word for header in options.forced_headers for word in ("-include", header)),
        *(["-cl-single-precision-constant"] if options.single_precision_constants else []),
        *("-", "-o", "-"),
    ]


@cache
def _header_folder(command: tuple[str, ...]) -> str:
    return os.path.join(_run([*command, "-print-resource-dir"], b"", Path("/"))[0].strip(), "include")


def _run(
    command: Sequence[str],
    source: bytes,
    cwd: Path,
    meanwhile: Callable[[], object] | None = None,
    is_fatal: Callable[[str], bool] = lambda messages: False,
) -> tuple[str, str]:
    """Its output, which is empty if it failed, and its messages. It is stopped at the first fatal one."""
    # Files, not pipes: writing to a closed pipe raises SIGPIPE, and a forked child would hold one open.
    with _scratch_file() as stdin, _scratch_file() as stdout, _scratch_file() as stderr:
        stdin.write(source)
        stdin.seek(0)
        try:
            process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd)
        except (OSError, ValueError) as error:
            raise Interrupted(f"cannot run {command[0]}: {error}") from None

        def messages_so_far() -> str:
            return os.fsdecode(os.pread(stderr.fileno(), os.fstat(stderr.fileno()).st_size, 0))

        status = _finish(process, meanwhile, lambda: is_fatal(messages_so_far()))
        if status is None:
            return "", messages_so_far()
        if -status in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGHUP):
            raise Interrupted("clang was stopped")
        stdout.seek(0)
        limit = {
            -signal.SIGXCPU: f"clang needs over {MAX_CPU_S} s for it",
            -signal.SIGXFSZ: f"its IR is over {MAX_IR_BYTES // 2**20} MiB",
        }.get(status)
        messages = (f"error: {limit}{_AT_LIMIT}\n" if limit else "") + messages_so_far()
        return "" if status else stdout.read().decode(errors="replace"), messages


def _finish(
    process: subprocess.Popen[bytes], meanwhile: Callable[[], object] | None, give_up: Callable[[], bool]
) -> int | None:
    """The exit status, or None if `give_up`, which is asked at ever longer intervals, said so."""
    started, look_at_s = time.monotonic(), _FIRST_LOOK_S
    try:
        _limit(process.pid)
        if meanwhile is not None:
            meanwhile()
        # `wait` with a timeout sleeps for ever longer, which would double the time of a short run.
        while (status := process.poll()) is None:
            waited_s = time.monotonic() - started
            if waited_s > _MAX_WAIT_S:
                raise Interrupted(f"clang did not finish in {_MAX_WAIT_S} s")
            if waited_s > look_at_s:
                look_at_s = 2 * waited_s
                if give_up():
                    return None
            time.sleep(0.001)
        return status
    finally:
        process.kill()
        process.wait()


def _scratch_file() -> IO[bytes]:
    return open(os.memfd_create("clang"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _limit(pid: int) -> None:
    limits = (
        (resource.RLIMIT_CPU, MAX_CPU_S, MAX_CPU_S + 5),
        (resource.RLIMIT_DATA, _MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES),
        (resource.RLIMIT_FSIZE, MAX_IR_BYTES, MAX_IR_BYTES),
        (resource.RLIMIT_CORE, 0, 0),
    )
    for kind, soft, hard in limits:
        # clang may have ended, or be under a tighter limit already.
        with suppress(OSError, ValueError, AttributeError):
            resource.prlimit(pid, kind, (soft, hard))


def _first_error(messages: str) -> str:
    found = re.search(r"^(?:(.*):(\d+):\d+: )?(?:fatal )?error: (.*)", messages, re.M)
    if found is None:
        reason = f"clang failed: {(messages.strip() or 'it printed nothing').splitlines()[-1]}"
    elif found[1] in (None, "<stdin>"):
        reason = f"line {found[2]}: {found[3]}" if found[2] else found[3]
    elif found[1] in ("<command line>", "<built-in>"):
        reason = f"in the options: {found[3]}"
    else:
        reason = f"{found[1]}, line {found[2]}: {found[3]}"
    return os.fsencode(reason[:500]).decode(errors="replace")
