"""What OpenCL lets a device do with each operation, and which operations are discontinuities."""

import re

from clmap.analysis.inexact.bounds import Bounds
from clmap.analysis.inexact.constants import lanes_of
from clmap.analysis.inexact.launch import CAST_OF_BITS, DENORMAL, RELAXED, UNSEEN
from clmap.analysis.ir.module import FLOAT_BINARY, Instruction
from clmap.analysis.summary import Freedom, Inexact

COMPARISON = "a comparison"
TO_INTEGER = "a conversion to an integer"

FUSED = Inexact(Freedom.FUSING, "a product and sum that may be fused")
OUT_OF_RANGE = Inexact(Freedom.ACCURACY, "a conversion out of range", "an integer")
ORDER = Inexact(Freedom.ACCURACY, "the order of atomic operations")

_COPIES = ("phi", "freeze", "fneg", "shufflevector", "extractvalue", "insertvalue", "bitcast")
_RELAXING_FLAGS = re.compile(r"\b(fast|reassoc|arcp|afn|nnan|ninf|nsz)\b")
_CORRECTLY_ROUNDED = {
    *("fadd", "fsub", "fmul", "fptrunc", "fpext", "fma", "fabs", "fdim", "ldexp", "nextafter", "copysign"),
    *("fmin", "fmax", "min", "max", "clamp", "minnum", "maxnum", "minimum", "maximum"),
    *("work_group_broadcast", "work_group_reduce_min", "work_group_reduce_max"),
}
_SMOOTH = ("mix", "smoothstep", "degrees", "radians", "divide", "recip", "fdiv")
_SMOOTH_KINDS = ("transcendental", "geometric", "multiply_add", "barrier")
_WITH_JUMPS = ("atan2", "atan2pi", "lgamma_r")


def copied_operands(step: Instruction) -> range:
    """The positions of the operands that the result repeats, whole or in part."""
    name = _name(step)
    if name == "bitcast" and {step.type.kind, step.operands[0].type.kind} == {"float"}:
        return range(step.type.bits == step.operands[0].type.bits)
    if name in _COPIES:
        return range(len(step.operands))
    if step.opcode == "select":
        return range(1, 3)
    return range(
        {"extractelement": 1, "shuffle": 1, "insertelement": 2, "shuffle2": 2, "select": 2}.get(name, 0)
    )


def is_comparison(step: Instruction) -> bool:
    kind, name = step.builtin
    return step.opcode == "fcmp" or (kind == "arithmetic" and name.startswith("is"))


def _converts_to_integer(step: Instruction) -> bool:
    is_conversion = _name(step).startswith("convert_") and step.operands[0].type.kind == "float"
    return step.opcode in ("fptosi", "fptoui") or (is_conversion and step.type.kind == "int")


def own_integer(step: Instruction, bounds: Bounds) -> Inexact | None:
    """Why devices may make different integers of the very same float."""
    name = _name(step)
    if name == "ilogb":
        return Inexact(Freedom.ACCURACY, "ilogb of 0 or NaN", "an integer")
    if not _converts_to_integer(step):
        return None
    if "_sat" not in name:
        return None if bounds.fits(step) else OUT_OF_RANGE
    # OpenCL only advises 0 for a NaN, and here Intel's driver gives the greatest number.
    is_open = name.startswith(("convert_uint", "convert_ulong")) and not bounds.is_number(step.operands[0])
    return Inexact(Freedom.ACCURACY, "the conversion of a NaN", "an integer") if is_open else None


def discontinuity(step: Instruction, position: int) -> str | None:
    """What turns a small difference in this operand into a large one in the result, if anything does."""
    name = _name(step)
    if step.builtin[0] in ("unknown", "sub_group", "pipe", "enqueue"):
        return UNSEEN
    if step.operands[position].type.kind != "float" or name == "bitcast":
        # Only a cast of its bits puts an inexact float into an integer without a discontinuity before it.
        return CAST_OF_BITS
    if _converts_to_integer(step):
        return TO_INTEGER
    if is_comparison(step):
        return COMPARISON
    is_smooth = name in _CORRECTLY_ROUNDED or name in _SMOOTH or name.startswith("convert_")
    if (is_smooth or step.builtin[0] in _SMOOTH_KINDS) and name not in _WITH_JUMPS:
        return "copysign" if name == "copysign" and position == 1 else None
    return "fmod" if name == "frem" else name


def freedom(step: Instruction) -> Inexact | None:
    """For an operation that computes a float. Whether a sum may be fused is for the caller to find."""
    name = _name(step)
    if step.type.kind != "float" or not any(operand.type.kind == "float" for operand in step.operands):
        return None
    if step.opcode in FLOAT_BINARY and _RELAXING_FLAGS.search(step.detail):
        return RELAXED
    if step.type.bits == 16:
        # A device may round these towards zero.
        return Inexact(Freedom.ACCURACY, "arithmetic on halves")
    # Not `mad`, which may have any accuracy. Two drivers that fuse alike still differ on it.
    if name == "fmuladd":
        return FUSED
    # The first may store any number of its quotient's bits. Intel's CPU driver gets the second wrong for a
    # divisor near the least normal float.
    if name == "remquo" or (name == "fmod" and not lanes_of(step.operands[1])):
        return Inexact(Freedom.ACCURACY, name)
    is_exact = name in _CORRECTLY_ROUNDED or (name in ("fdiv", "sqrt") and step.type.bits == 64)
    if is_exact or not (name in _SMOOTH or step.builtin[0] in _SMOOTH_KINDS):
        return DENORMAL
    prefix = re.search(r"(native|half|fast)_", step.detail)
    return Inexact(Freedom.ACCURACY, "a division" if name == "fdiv" else (prefix[0] if prefix else "") + name)


def _name(step: Instruction) -> str:
    return step.opcode if step.builtin[0] in ("", "unknown") else step.builtin[1]
