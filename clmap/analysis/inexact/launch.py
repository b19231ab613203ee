"""What a launch adds to the analysis of inexact values: its images' formats, its samplers and its options."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clmap.analysis.summary import Freedom, Inexact, InexactFlow, KernelSummary, TieKind

_BYTE_PIXELS, _HALF_PIXELS, _FLOAT_PIXELS = 0x10D2, 0x10DD, 0x10DE
_NORMALISED, _LINEAR = 1, 2
_HIDING_TIES = (TieKind.ADDRESS, TieKind.STATE, TieKind.DEVICE_CODE, TieKind.BUILD)
_RELAXING = re.compile(r"fast-relaxed-math|unsafe-math|finite-math|no-signed-zeros|ffast-math|-Ofast")

UNSEEN = "code or memory that the analysis cannot follow"
CAST_OF_BITS = "a cast of bits"
ATOMIC = "an atomic operation"
SHOWING_BITS = (CAST_OF_BITS, UNSEEN, ATOMIC, "signbit", "copysign", "atan2", "atan2pi")
"""The discontinuities that tell 0 from -0, or one NaN from another. No operation is exact enough for them:
PoCL and Intel's driver differ on `fmax(-0.0f, 0.0f)`, and on the sign of `-(0 * INFINITY)`."""
FILTERED = Inexact(Freedom.ACCURACY, "a filtered read")
NORMALISED = Inexact(Freedom.ACCURACY, "a normalised coordinate", "the choice of a pixel")
RELAXED = Inexact(Freedom.ACCURACY, "relaxed maths")
DENORMAL = Inexact(Freedom.DENORMALS, "a denormal float")
DENORMAL_ARGUMENT = Inexact(Freedom.DENORMALS, "a denormal argument")
"""Relaxed maths changes nothing about a scalar that is only compared, as in `if (beta == 0)`."""
_PIXEL = Inexact(Freedom.ACCURACY, "the conversion of a pixel")


@dataclass(frozen=True, slots=True)
class Inexactness:
    flows: tuple[InexactFlow, ...]
    """For each argument."""
    discontinuities: tuple[Inexact, ...]
    """As in `KernelSummary`."""


def inexactness(kernel: KernelSummary, traits: Mapping[int, int]) -> Inexactness:
    """`traits` has, by position, each image's channel type and each sampler's modes, as `Binding.size` has.

    An image that is missing there holds floats, and a sampler is plain.
    """
    if any(tie.kind in _HIDING_TIES for tie in kernel.ties):
        return unknown(len(kernel.arguments))
    flows, found = [argument.flow for argument in kernel.arguments], list(kernel.discontinuities)

    def add_origin(position: int, origin: Inexact) -> None:
        if flows[position].discontinuity:
            found.append(replace(origin, discontinuity=flows[position].discontinuity))
        flows[:] = [replace(f, inexact=(origin, *f.inexact)) if position in f.sources else f for f in flows]

    for position, trait in traits.items():
        kind, flow = kernel.arguments[position].kind, flows[position]
        if kind == "sampler" and flow.is_read and trait & _LINEAR:
            add_origin(position, FILTERED)
        elif kind == "sampler" and flow.is_read and trait & _NORMALISED:
            found.append(NORMALISED)
        elif kind == "image" and flow.floats and trait == _HALF_PIXELS:
            flows[position] = replace(flow, floats="e", inexact=flow.inexact if flow.is_read else (_PIXEL,))
        elif kind == "image" and flow.floats and trait != _FLOAT_PIXELS and flow.is_read:
            add_origin(position, _PIXEL)
            flows[position] = InexactFlow(is_read=True)
        elif kind == "image" and flow.floats and trait != _FLOAT_PIXELS:
            found += [replace(cause, discontinuity="a pixel") for cause in (*flow.inexact, _PIXEL)]
            flows[position] = InexactFlow()
            for source in flow.sources:
                flows[source] = replace(flows[source], discontinuity=flows[source].discontinuity or "a pixel")
    return Inexactness(tuple(flows), tuple(sorted(found, key=lambda cause: -cause.freedom)))


def unknown(argument_count: int) -> Inexactness:
    """For a kernel that may do anything with its buffers, and so never moves."""
    return Inexactness((InexactFlow(discontinuity=UNSEEN, is_read=True),) * argument_count, ())


def has_discontinuity(kernel: KernelSummary) -> bool:
    """Whether the floats of some buffer can reach one in it, or could with an image of 8-bit pixels."""
    images = {
        at: _BYTE_PIXELS for at, a in enumerate(kernel.arguments) if a.kind == "image" and not a.read_only
    }
    return any(
        argument.flow.floats and flow.discontinuity
        for argument, flow in zip(kernel.arguments, inexactness(kernel, images).flows, strict=True)
    )


def reads_integers(kernel: KernelSummary) -> bool:
    """Given a buffer of floats, it would take their bits."""
    return any(
        argument.kind in ("global", "constant") and argument.flow.is_read and not argument.flow.floats
        for argument in kernel.arguments
    )


def told(cause: Inexact) -> str:
    return f"{cause.operation}, on which devices may differ, can reach {cause.discontinuity}"


def left_free(inexact: Inexact, options: str, *, keeps_denormals: bool) -> Inexact | None:
    """What two devices may really do differently with an operation. Both may be known to keep denormals."""
    if inexact.freedom != Freedom.ACCURACY and inexact.discontinuity in SHOWING_BITS:
        return Inexact(Freedom.ACCURACY, "the sign of a zero or a NaN", inexact.discontinuity)
    is_computed = inexact.operation != DENORMAL_ARGUMENT.operation
    if inexact.freedom != Freedom.ACCURACY and is_computed and _RELAXING.search(options):
        return replace(RELAXED, discontinuity=inexact.discontinuity)
    is_settled = (
        inexact.freedom == Freedom.DENORMALS and keeps_denormals and "denorms-are-zero" not in options
    )
    return None if is_settled else inexact
