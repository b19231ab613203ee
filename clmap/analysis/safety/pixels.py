"""Accesses to images whose result OpenCL leaves undefined, and on which drivers do differ.

Outside an image, with no addressing mode, PoCL reads 0 and Intel's CPU driver reads stray memory or crashes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from clmap.analysis.ir.effects import touches
from clmap.analysis.ir.module import Function, Instruction, Value
from clmap.analysis.safety.coordinates import Coordinates
from clmap.analysis.safety.uniformity import number
from clmap.analysis.summary import Tie, TieKind

NORMALISED, _ADDRESSING, _REPEAT, LINEAR = 0x1, 0xE, 0x6, 0x20
"""The bits of a sampler, as clang's header has them."""

_OUTSIDE = Tie(
    TieKind.IMAGE,
    "may go outside an image with no addressing mode, which drivers treat differently",
    "Read with CLK_ADDRESS_CLAMP or CLK_ADDRESS_CLAMP_TO_EDGE, or test or clamp the coordinates.",
)
_MISMATCHED = Tie(
    TieKind.IMAGE,
    "reads an image with a sampler for which OpenCL does not define that read",
    "Filter only with read_imagef and float coordinates, and repeat only with normalised ones.",
)


@dataclass(frozen=True, slots=True)
class PixelAccess:
    step: Instruction
    image: Value
    pixel: Value
    sampler: int | None
    """The sampler's bits: 0 for an access with none, and None for one that is an argument."""

    @property
    def is_unaddressed(self) -> bool:
        return self.sampler is not None and not self.sampler & _ADDRESSING


def pixel_ties(functions: list[Function]) -> Iterator[Tie]:
    """These read optimised IR, where a sampler's value and a coordinate's origin are at hand."""
    for function in functions:
        found = list(accesses(function))
        if not all(reach for _, reach in _unchecked(function)):
            yield _OUTSIDE
        if any(access.sampler and _is_mismatched(access, access.sampler) for access in found):
            yield _MISMATCHED


def reaches(kernel: Function) -> dict[str, str]:
    """By image: the pixels that nothing keeps inside it, of which the sizes of a launch can tell."""
    found: dict[str, set[str]] = {}
    for image, reach in _unchecked(kernel):
        found.setdefault(image, set()).add(reach or "")
    return {image: ";".join(sorted(filter(None, pixels))) for image, pixels in found.items()}


def _unchecked(function: Function) -> Iterator[tuple[str, str | None]]:
    """The image and the reach of each access that may go outside. Only a kernel's argument has a reach."""
    found = {(access.image.text, access.pixel) for access in accesses(function) if access.is_unaddressed}
    coordinates = Coordinates(function) if found else None
    arguments = {parameter.text for parameter in function.parameters if function.is_kernel}
    for image, pixel in found:
        if coordinates and coordinates.may_leave(pixel):
            yield image, coordinates.reach(pixel) if image in arguments else None


def needs_plain_samplers(functions: list[Function]) -> bool:
    """Whether a read through a sampler that the host gives is defined only if that one is plain."""
    found = (access for function in functions for access in accesses(function))
    return any(access.sampler is None and _is_mismatched(access, LINEAR) for access in found)


def images_at_own_id(kernel: Function) -> set[str]:
    """The images that are accessed at the work-item's id, with no addressing mode and one id never tested."""
    found = [access for access in accesses(kernel) if access.is_unaddressed]
    if not found:
        return set()
    coordinates = Coordinates(kernel)
    return {access.image.text for access in found if coordinates.is_untested_id(access.pixel)}


def accesses(function: Function) -> Iterator[PixelAccess]:
    for step in function.instructions():
        for touch in touches(step):
            if touch.pixel is not None:
                given = step.operands[1]
                samplers = [0] if given == touch.pixel else _sampler_values(function, given)
                yield from (PixelAccess(step, touch.pointer, touch.pixel, sampler) for sampler in samplers)


def _sampler_values(function: Function, sampler: Value) -> Iterator[int | None]:
    seen, pending = {sampler}, [sampler]
    while pending:
        step = function.definitions.get(pending.pop().text)
        if step and step.opcode in ("phi", "select"):
            fresh = set(step.operands[step.opcode == "select" :]) - seen
            seen |= fresh
            pending += fresh
        else:
            is_constant = step and step.detail == "__translate_sampler_initializer"
            yield number(step.operands[0]) if step and is_constant else None


def _is_mismatched(access: PixelAccess, sampler: int) -> bool:
    repeats = sampler & _ADDRESSING >= _REPEAT
    if access.pixel.type.kind == "int":
        return repeats or bool(sampler & (NORMALISED | LINEAR))
    filters_integers = access.step.type.kind == "int" and bool(sampler & LINEAR)
    return filters_integers or (repeats and not sampler & NORMALISED)
