"""What a worker finds out from the drivers, so that the program neither waits for it nor risks a crash."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from clmap.analysis import cache
from clmap.analysis.compile.options import split_options
from clmap.analysis.program import analyse
from clmap.analysis.summary import AnalysisError, ProgramSummary
from clmap.mapper.program import binaries, opencl
from clmap.mapper.program.binaries import Code
from clmap.mapper.program.devices import DeviceName, Facts, is_whole, name_of
from clmap.mapper.program.foreign_caches import CACHE_BREAKER, BinaryDigest
from clmap.mapper.program.opencl import DriverError, OpenDevice
from clmap.mapper.program.sources import BuildInputs, remember

_VALUE_BYTES = 256
_MAX_MACROS = 200
_LOAN_BYTES = 1 << 20
_MAX_PROGRAMS = 16

_programs: dict[tuple[OpenDevice, Code], ctypes.c_void_p] = {}
"""Those that were used last, in order."""


def list_devices() -> list[list[Facts]]:
    return [[d.facts for d in devices if is_whole(d.facts)] for devices in opencl.devices_by_loader()]


def find_device(name: DeviceName) -> OpenDevice:
    for devices in opencl.devices_by_loader():
        for device in devices:
            # A sub-device compiles as the whole one does.
            if name_of(device.facts)[:2] == name[:2]:
                return device
    raise DriverError(f"{name.name} cannot be reached from another process")


def built(device: OpenDevice, code: Code) -> ctypes.c_void_p:
    """From the cached binary if there is one, as in the layer, so that the same code is compared."""
    program = _programs.pop((device, code), None)
    if program is None and code.path and (binary := binaries.read(code.path)):
        with suppress(DriverError):
            program = device.load(binary, code.options)
    if program is None:
        program = device.build(code.source, code.options)
        if code.path is not None:
            is_kept = not binaries.caches_itself(name_of(device.facts))
            binaries.write(code.path, device.binary(program) if is_kept else b"")
    _programs[device, code] = program
    if len(_programs) > _MAX_PROGRAMS:
        oldest = next(iter(_programs))
        oldest[0].call("clReleaseProgram", _programs.pop(oldest))
    return program


def build_ahead(name: DeviceName, code: Code) -> None:
    """Warms the caches. A failure is left for the program's own process to find."""
    if not (code.path and code.path.exists()):
        with suppress(DriverError):
            built(find_device(name), code)


def find_once(key: str, function: str, *arguments: Any) -> Any:
    """Another run's worker may have found it while this call waited its turn."""
    if (found := cache.load(key)) is None:
        cache.store(key, found := globals()[function](*arguments), {})
    return found


def runs_kernels(name: DeviceName) -> bool:
    """Some drivers abort their process when they cannot, as PoCL does if its cache is on a noexec mount."""
    device = find_device(name)
    program = device.build(b"kernel void one(global int *a) { *a = 1; }", b"")
    device.run(program, b"one", device.buffer(4))
    return True


def works_in_place(home: DeviceName, target: DeviceName) -> bool:
    """Whether a kernel on `target` reads and writes the very memory that `home` maps, with no copy."""
    lender, borrower = find_device(home), find_device(target)
    pointer = lender.map(lender.buffer(_LOAN_BYTES), _LOAN_BYTES)
    borrowed = borrower.buffer(_LOAN_BYTES, opencl.READ_WRITE | opencl.USE_HOST_PTR, pointer)
    program = borrower.build(b"kernel void twice(global int *a) { a[1] = 2 * a[0]; }", b"")
    words = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_int32))
    found = []
    for words[0] in (21, 1000):
        borrower.run(program, b"twice", borrowed)
        found.append(words[1])
    return found == [42, 2000]


def differences(
    recipe: BuildInputs, summary: ProgramSummary, views: Sequence[tuple[DeviceName, int, bytes]]
) -> dict[str, str]:
    """The kernels that some driver would compile to other code than the analysis did, and why.

    A view is a device, its pointers' bytes, and the options that its compiler would get.
    """
    found = {}
    for name, pointer_bytes, options in views:
        odd = sorted(summary.device_macros)
        try:
            defined = _definitions(name, options, odd) | {"__SIZEOF_POINTER__": str(pointer_bytes)}
            odd = [macro for macro in odd if defined[macro] != summary.assumed_macros.get(macro)]
            if not odd and options == recipe.options:
                continue
            words = split_options(os.fsdecode(options))
            for macro in odd:
                words += [
                    "-U",
                    macro,
                    *(() if defined[macro] is None else ("-D", f"{macro}={defined[macro]}")),
                ]
            theirs = analyse(recipe.source, words, recipe.folder)
            # Their branch may reach macros that have not been asked about.
            same = theirs.kernels if theirs.device_macros <= summary.device_macros else {}
        except (AnalysisError, ValueError):
            same = {}
        added = b" ".join(word for word in options.split() if word not in recipe.options.split())
        reason = f"the source depends on the device, through {', '.join(odd[:3]) or os.fsdecode(added)}"
        for kernel in summary.kernels.values():
            if kernel.name not in same or same[kernel.name].key != kernel.key:
                found[kernel.name] = reason
    return found


def _definitions(name: DeviceName, options: bytes, macros: list[str]) -> dict[str, str | None]:
    if len(macros) > _MAX_MACROS:
        raise ValueError("too many macros")
    # A program's own macros and folders change none of the driver's, and would make each probe a new build.
    words = split_options(os.fsdecode(options))
    flags = " ".join(word for word in words if word.startswith("-") and word[1:2] not in ("D", "I"))
    key = cache.digest("macros", repr(name), flags, *macros)
    if macros and (values := cache.load(key)) is None:
        cache.store(key, values := _ask(find_device(name), os.fsencode(flags), macros), {})
    return dict(zip(macros, values, strict=True)) if macros else {}


def _ask(device: OpenDevice, options: bytes, macros: list[str]) -> list[str | None]:
    """Run a kernel that spells out each macro: a driver has no query for them."""
    writes = "".join(
        f'#ifdef {macro}\nclmap_put(clmap_out + {position * _VALUE_BYTES}, "=" CLMAP_TEXT({macro}));\n'
        f"#else\nclmap_out[{position * _VALUE_BYTES}] = 0;\n#endif\n"
        for position, macro in enumerate(macros)
    )
    source = f"""
        #define CLMAP_QUOTE(x) #x
        #define CLMAP_TEXT(x) CLMAP_QUOTE(x)
        void clmap_put(__global char *clmap_to, __constant char *clmap_text) {{
            int clmap_i = 0;
            for (; clmap_i < {_VALUE_BYTES - 1} && clmap_text[clmap_i]; clmap_i++)
                clmap_to[clmap_i] = clmap_text[clmap_i];
            clmap_to[clmap_i] = 0;
        }}
        __kernel void clmap_macros(__global char *clmap_out) {{\n{writes}}}
    """.encode()
    size = len(macros) * _VALUE_BYTES
    buffer = device.buffer(size)
    device.run(device.build(source, options), b"clmap_macros", buffer)
    texts = ctypes.string_at(device.map(buffer, size), size)
    values = (texts[start:].partition(b"\0")[0].decode() for start in range(0, size, _VALUE_BYTES))
    return [value[1:] if value else None for value in values]


def analyse_if_built_so(name: DeviceName, recipe: BuildInputs, variables: Sequence[str]) -> ProgramSummary:
    """A recipe that is a guess must give the same code again, with none of the driver's `variables`."""
    for variable in variables:
        os.environ.pop(variable, None)
    device, binary = find_device(name), recipe.guessed_for
    program = device.build(recipe.source, recipe.options)
    found = BinaryDigest.of(device.binary(program))
    device.call("clReleaseProgram", program)
    if binary is None or found.code != binary.code:
        raise AnalysisError(
            f"its cached binary was built with other options, as from {variables[0]}: empty that cache once"
        )
    remember(binary, replace(recipe, guessed_for=None))
    return analyse(
        CACHE_BREAKER.sub(b"", recipe.source), split_options(os.fsdecode(recipe.options)), recipe.folder
    )
