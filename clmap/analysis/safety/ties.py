"""Every reason why a kernel means something else, or nothing, on another device."""

from collections.abc import Iterator
from itertools import chain

from clmap.analysis.ir.module import ASSEMBLY, Function, Instruction, Module
from clmap.analysis.ir.parser import source_name
from clmap.analysis.safety.addresses import declared_addresses, exposed_addresses
from clmap.analysis.safety.hazards import hazards
from clmap.analysis.safety.images import image_ties
from clmap.analysis.safety.pixels import pixel_ties
from clmap.analysis.safety.proofs import outside_calls, variables_used
from clmap.analysis.summary import Tie, TieKind
from clmap.analysis.work.symbolic import Walk

_BY_CALL = {
    "printf": Tie(TieKind.PRINTF, "calls printf", "Remove the call, or put it under an #ifdef."),
    "sub_group": Tie(
        TieKind.DEVICE_CODE, "uses sub-groups", "Share values through local memory, with barriers."
    ),
    "pipe": Tie(TieKind.STATE, "uses pipes", "Pass the data in a buffer."),
    "enqueue": Tie(TieKind.STATE, "enqueues kernels itself", "Enqueue them from the host."),
}
_STANDARD_ONLY = "Write it with OpenCL's standard functions, or define the function in the source."


def find_ties(unoptimised: Module, optimised: Module, name: str, walk: Walk | None) -> tuple[Tie, ...]:
    """`walk` follows the optimised kernel, and is None for one too complex to follow."""
    functions = unoptimised.reachable(unoptimised.functions[name])
    kernel = optimised.functions[name]
    found = chain(
        _call_ties(unoptimised, functions),
        _memory_ties(unoptimised, functions),
        image_ties(functions),
        pixel_ties(optimised.reachable(kernel)),
        declared_addresses(unoptimised, functions),
        exposed_addresses(optimised, optimised.reachable(kernel)),
        hazards(unoptimised, optimised, name, walk),
    )
    return tuple(dict.fromkeys(found))


def _call_ties(module: Module, functions: list[Function]) -> Iterator[Tie]:
    for call in outside_calls(module, functions):
        kind, name = call.builtin
        if call.detail == ASSEMBLY:
            yield Tie(TieKind.DEVICE_CODE, "contains inline assembly", "Write that part in OpenCL C.")
        elif kind == "unknown":
            called = "a function pointer" if name.startswith("%") else source_name(name)
            yield Tie(TieKind.DEVICE_CODE, f"calls {called}, which is not standard OpenCL", _STANDARD_ONLY)
        elif kind in _BY_CALL:
            yield _BY_CALL[kind]


def _memory_ties(module: Module, functions: list[Function]) -> Iterator[Tie]:
    for name in variables_used(module, functions):
        variable = module.variables[name]
        if variable.space not in ("local", "constant") and not variable.constant:
            yield Tie(
                TieKind.STATE,
                f"uses the program-scope variable {source_name(name[1:])}",
                "Keep the value in a buffer, or declare it constant.",
            )
    if any(_is_volatile_local(step) for function in functions for step in function.instructions()):
        yield Tie(
            TieKind.LOCKSTEP,
            "uses volatile local memory, as code that relies on work-items running in step does",
            "Drop volatile, and put a barrier between a write and another work-item's read.",
        )


def _is_volatile_local(step: Instruction) -> bool:
    volatile = step.opcode in ("load", "store") and "volatile" in step.detail
    return volatile and step.operands[-1].type.space in ("local", "generic")
