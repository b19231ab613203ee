"""Whether two drivers compile the same kernels from a source that tests their macros."""

from collections.abc import Collection
from typing import Any

import numpy as np

from clmap.analysis.summary import AnalysisError, ProgramSummary
from clmap.intercept import binaries, native, tally
from clmap.intercept.contexts import Site
from clmap.intercept.native import cl
from clmap.intercept.programs import Program
from clmap.intercept.targets import Target

_VALUE_BYTES = 256
_MAX_MACROS = 200

_probed: dict[tuple[int, bytes, str], str | None] = {}


def difference(program: Program, name: str, home_device: Any, target: Target) -> str | None:
    """Why the kernel may not be the same code on both, and in our analysis."""
    summary = program.recipe.summary
    assert isinstance(summary, ProgramSummary)
    if not summary.device_macros:
        return None
    pair = home_device.int_ptr, target.device.int_ptr
    if pair not in program.differences:
        with tally.own_work():
            views = (program.home, home_device), (target.site, target.device)
            program.differences[pair] = _differences(program, summary, views)
    return program.differences[pair].get(name)


def _differences(program: Program, summary: ProgramSummary, views: Any) -> dict[str, str]:
    from clmap.analysis.program import analyse

    found = {}
    for site, device in views:
        odd = sorted(summary.device_macros)
        try:
            defined = _definitions(site, device, program.recipe.options, odd)
            odd = [name for name in odd if defined[name] != summary.assumed_macros.get(name)]
            if not odd:
                continue
            overrides = [word for name in odd for word in _override(name, defined[name])]
            theirs = analyse(
                program.recipe.source, [*program.recipe.words, *overrides], program.recipe.directory
            )
            # Their branch may reach macros that we have not asked about.
            same = theirs.kernels if theirs.device_macros <= summary.device_macros else {}
        except (AnalysisError, cl.Error, ValueError):
            same = {}
        reason = f"the source depends on the device, through {', '.join(odd[:3])}"
        for name, kernel in summary.kernels.items():
            if name not in same or same[name].key != kernel.key:
                found[name] = reason
    return found


def _override(name: str, value: str | None) -> list[str]:
    return ["-U", name] if value is None else ["-U", name, "-D", f"{name}={value}"]


def _definitions(site: Site, device: Any, options: bytes, names: Collection[str]) -> dict[str, str | None]:
    missing = [name for name in names if (device.int_ptr, options, name) not in _probed]
    if len(missing) > _MAX_MACROS:
        raise ValueError("too many macros")
    if missing:
        for name, value in zip(missing, _ask(site, device, options, missing), strict=True):
            _probed[device.int_ptr, options, name] = value
    found = {name: _probed[device.int_ptr, options, name] for name in names}
    if "__SIZEOF_POINTER__" in found:
        found["__SIZEOF_POINTER__"] = str(device.address_bits // 8)
    return found


def _ask(site: Site, device: Any, options: bytes, names: list[str]) -> list[str | None]:
    """Run a kernel that spells out each macro: a driver has no query for them."""
    spell = "".join(
        f'#ifdef {name}\nclmap_put(clmap_out + {position * _VALUE_BYTES}, "=" CLMAP_TEXT({name}));\n'
        f"#else\nclmap_out[{position * _VALUE_BYTES}] = 0;\n#endif\n"
        for position, name in enumerate(names)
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
        __kernel void clmap_macros(__global char *clmap_out) {{\n{spell}}}
    """.encode()
    built = binaries.build(
        site.context, device, source, options, binaries.binary_path(device, source, options, {})
    )
    kernel, queue = cl.Kernel(built, "clmap_macros"), site.queue(device)
    texts = np.zeros(len(names), f"S{_VALUE_BYTES}")
    out = cl.Buffer(site.context, cl.mem_flags.READ_WRITE, texts.nbytes)
    native.set_arg(kernel, 0, out)
    native.enqueue_kernel(queue, kernel, (1,), (1,))
    native.read_buffer(queue, out, texts)
    values = (bytes(text).partition(b"\0")[0].decode() for text in texts)
    return [value[1:] if value else None for value in values]
