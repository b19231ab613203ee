"""The guards on correctness. A launch moves only if none of these finds an obstacle.

A grant covers later launches too. What can differ between them is either checked by the layer each time, as
a `Hindrance`, or kept within bounds by `move_ranges`. A change in an argument's kind, a sampler's modes or
the bytes of local memory changes the kernel's signature, which the grant must match.
"""

import math
import struct
from typing import NamedTuple

from clmap.analysis.reach import stays_inside
from clmap.analysis.summary import Argument, TieKind
from clmap.layer import messages
from clmap.layer.messages import ArgumentKind, Hindrance, Measure, Permit
from clmap.mapper.channel import wire
from clmap.mapper.program.builds import UNFINISHED
from clmap.mapper.program.devices import VisibleDevice
from clmap.mapper.program.launches import SMALL_OFFSET, USE_HOST_PTR, Launch, Range

EXACT = "exact=True keeps kernels that use floats at home"

_HINDRANCES: dict[int, str] = {
    Hindrance.WAITS_FOR_HOST: "a user event or a kernel waits for the program, and a move would too",
    Hindrance.IN_USE: "a buffer is mapped, or in use by another thread",
    Hindrance.TIED: "a kernel may have stored a pointer to one of its buffers",
    Hindrance.RELEASED: "a buffer has been released",
    Hindrance.FOREIGN: "the kernel or a buffer belongs to another context",
    Hindrance.UNEVEN: "the local size does not divide the global size",
    Hindrance.BAD_WAIT_LIST: "its wait list holds an event that is invalid or has failed",
    Hindrance.NO_ROOM: "copies of its buffers would take memory that the program may need",
    Hindrance.WRITE_PROTECTED: "it may write to a buffer whose host memory is write-protected",
    Hindrance.NO_PROFILING: "the program may ask for the launch's times, and the other device keeps none",
    Hindrance.OVERLAP: "it writes an image over a buffer, and the same bytes through another argument",
    Hindrance.FORKED: "the process was forked from one that had used a driver",
    Hindrance.LOADING: "it comes from a library that is being loaded, and a move may have to load another",
    Hindrance.TRAPS: "the program traps floating-point exceptions, and a moved kernel would too",
    Hindrance.CHILDREN: "the program handles or ignores SIGCHLD, and the other driver starts a linker",
    Hindrance.EXITING: "the process is ending",
    Hindrance.UNSEEN_CALLS: "the program uses an extension through which clmap cannot follow its buffers",
}
_NO_ADDRESSING, _REPEATING = 0, (3, 4)
_KINDS = {"image": ArgumentKind.IMAGE, "sampler": ArgumentKind.SAMPLER, "local": ArgumentKind.SIZE_ONLY}


class Obstacle(NamedTuple):
    """Why a launch cannot safely run on a device."""

    reason: str
    lasting: bool
    """Whether the device is to be barred for all of the route's launches."""


def hindered(hindrance: int, device: str = "", error: int = 0) -> Obstacle:
    reason = _HINDRANCES.get(hindrance) or f"the launch failed on {device}: OpenCL error {error}"
    return Obstacle(reason, lasting=hindrance in (Hindrance.FAILED, Hindrance.NO_ROOM))


def permits(launch: Launch) -> Permit:
    """What the layer must know of the kernel wherever it runs."""
    summary = launch.kernel.summary
    ties = {tie.kind for tie in summary.ties} if summary else {TieKind.WAITS}
    sees_host = launch.head.has_exec_info or any(
        binding.kind == ArgumentKind.SVM or binding.flags & USE_HOST_PTR for binding in launch.bindings
    )
    flags = Permit.TIE if TieKind.ADDRESS in ties else Permit(0)
    return flags | Permit.WAITS_FOR_HOST if TieKind.WAITS in ties and sees_host else flags


def replay_obstacle(launch: Launch) -> Obstacle | None:
    """Why the launch cannot be run from its source and arguments, on any device."""
    # First, because this says more than what the analysis makes of such a kernel.
    kinds = {binding.kind for binding in launch.bindings}
    if ArgumentKind.SVM in kinds or launch.head.has_exec_info:
        return Obstacle("an argument is an SVM pointer", lasting=False)
    if ArgumentKind.OTHER_MEMORY in kinds:
        return Obstacle(
            "an argument is an image over imported memory, or of a kind that cannot be copied", lasting=False
        )
    if launch.kernel.summary is None:
        return Obstacle(launch.kernel.problem or "", lasting=launch.kernel.problem != UNFINISHED)
    for argument, binding in zip(launch.kernel.summary.arguments, launch.bindings, strict=True):
        if not _suits(argument, binding):
            reason = f"the argument {argument.name} is not set, or is imported memory or unknown to clmap"
            return Obstacle(reason, lasting=False)
    if fault := _home_would_refuse(launch):
        return Obstacle(f"the home device would refuse the launch: {fault}", lasting=False)
    return None


def kernel_obstacle(launch: Launch, *, exact: bool) -> Obstacle | None:
    """Why no other device, real or simulated, can take the launch."""
    summary, hindrance = launch.kernel.summary, launch.head.hindrance
    if hindrance == Hindrance.FORKED:
        return hindered(hindrance)._replace(lasting=True)
    obstacle = replay_obstacle(launch)
    if obstacle is not None or summary is None:
        return obstacle
    if exact and summary.uses_floats:
        reason = EXACT
    elif summary.ties:
        reason = f"the kernel {summary.ties[0].reason}"
    elif launch.build.has_quotes:
        reason = "the build options hold quotes, which drivers read in different ways"
    elif summary.depends_on_groups and launch.local_size is None:
        reason = "the kernel depends on a local size that the launch leaves to the driver"
    else:
        passing = _image_fault(launch, exact=exact) or (hindered(hindrance).reason if hindrance else None)
        return Obstacle(passing, lasting=False) if passing else None
    return Obstacle(reason, lasting=True)


def device_obstacle(launch: Launch, device: VisibleDevice) -> Obstacle | None:
    """Why this device cannot stand in for home. Follows `kernel_obstacle`, and needs no build."""
    summary, home = launch.kernel.summary, launch.home
    assert summary is not None
    reason = launch.build.refusals.get((None, device.number)) or launch.build.refusals.get(
        (launch.name, device.number)
    )
    if missing := summary.extensions - device.extensions:
        reason = f"{device.id} lacks {min(missing)}"
    elif device.little_endian != home.little_endian:
        reason = f"{device.id} has another byte order"
    elif device.is_before_1_2 or home.is_before_1_2:
        reason = "moving a launch needs OpenCL 1.2 on both devices"
    elif not device.has_images and any(argument.kind == "image" for argument in summary.arguments):
        reason = f"{device.id} has no images"
    elif device is not home and device.found.fault:
        reason = f"{device.id} is not a target: {device.found.fault}"
    elif not device.site:
        reason = f"{device.id} is not a target"
    if reason is not None:
        return Obstacle(reason, lasting=True)
    if (
        max(launch.offset) > SMALL_OFFSET
        or max(launch.global_size) >= 2 ** min(device.address_bits, home.address_bits) // 2
    ):
        return Obstacle("its sizes or offsets are too large to be sure of", lasting=False)
    for position, binding in launch.memories.items():
        if binding.offset % device.alignment_bytes:
            return Obstacle(f"a sub-buffer is not aligned as {device.id} needs", lasting=False)
        if binding.root_size > device.buffer_bytes:
            return Obstacle(f"a buffer is too large for {device.id}", lasting=False)
        if summary.arguments[position].kind == "constant" and binding.size > _constant_bytes(launch, device):
            return Obstacle(f"a constant buffer is too large for {device.id}", lasting=False)
    return None


def fit_obstacle(
    launch: Launch, device: VisibleDevice, group_items: int, local_bytes: int
) -> Obstacle | None:
    """Why the launch does not fit the kernel as it was built for the device."""
    if fault := _group_fault(launch, group_items, device):
        return Obstacle(f"on {device.id}, {fault}", lasting=True)
    if local_bytes + launch.local_bytes > device.local_bytes:
        return Obstacle(f"{device.id} has too little local memory", lasting=False)
    return None


def move_ranges(launch: Launch, device: VisibleDevice) -> list[Range]:
    assert launch.kernel.summary is not None
    ranges: list[Range] = [(Measure.OFFSET + axis, 0, SMALL_OFFSET) for axis in range(len(launch.offset))]
    for position, argument in enumerate(launch.kernel.summary.arguments):
        measure = Measure.ARGUMENTS + 2 * position
        if argument.kind in ("global", "constant") and launch.bindings[position].kind == ArgumentKind.VALUE:
            # A null pointer. Any other value would be a handle that only the home driver knows.
            ranges.append((measure, 0, 0))
        elif argument.is_divisor and launch.scalar(position):
            ranges.append((measure, 1, 2**64 - 1))
        elif argument.kind == "constant":
            ranges.append((measure + 1, 0, _constant_bytes(launch, device)))
        elif argument.must_cover_launch or argument.reach:
            shape = wire.numbers(launch.bindings[position].value)
            bits = shape[0] | shape[1] << 24 | shape[2] << 48
            ranges.append((measure, bits, bits))
            for axis, (offset, size) in enumerate(zip(launch.offset, shape, strict=False)):
                least, most = (offset, launch.global_size[axis]) if argument.reach else (0, size - offset)
                ranges += [(Measure.OFFSET + axis, least, offset), (Measure.GLOBAL + axis, 0, most)]
    return ranges


def overwritten(launch: Launch, site: int) -> tuple[int, list[Range]]:
    """A bit for each buffer whose copy to the site can be spared, and the ranges in which that is so."""
    mask, ranges = 0, []
    for position, binding in launch.memories.items():
        is_needed = position < 64 and binding.valid and not binding.valid >> site & 1
        if is_needed and (filled_bytes := launch.filled_bytes(position)):
            mask |= 1 << position
            ranges += [(Measure.ARGUMENTS + 2 * position + 1, 0, filled_bytes), (Measure.OFFSET, 0, 0)]
            ranges.append((Measure.GLOBAL, launch.items, 2 * launch.items))
    return mask, ranges


def _image_fault(launch: Launch, *, exact: bool) -> str | None:
    """Reads that OpenCL leaves undefined. One driver gives 0 for them, and another crashes."""
    assert launch.kernel.summary is not None
    for argument, binding in zip(launch.kernel.summary.arguments, launch.bindings, strict=True):
        if argument.kind == "sampler":
            is_normalised, is_linear, addressing = binding.size & 1, binding.size & 2, binding.size >> 2
            is_plain = not is_normalised and not is_linear and addressing not in _REPEATING
            if addressing == _NO_ADDRESSING or (addressing in _REPEATING and not is_normalised):
                return f"the sampler {argument.name} leaves reads outside the image undefined"
            if not is_plain and (exact or argument.must_be_plain):
                return EXACT if exact else f"the sampler {argument.name} does not suit the kernel's reads"
        elif argument.must_cover_launch or argument.reach:
            shape, sizes = wire.numbers(binding.value), (launch.offset, launch.global_size, launch.local_size)
            own_id = "global0,global1,global2" * argument.must_cover_launch
            if not stays_inside(f"{own_id};{argument.reach}", shape, *sizes):
                return f"the launch reaches outside the image {argument.name}"
    return None


def _constant_bytes(launch: Launch, device: VisibleDevice) -> int:
    return min(device.constant_bytes, launch.home.constant_bytes)


def _suits(argument: Argument, binding: messages.Binding) -> bool:
    if argument.kind in ("global", "constant"):
        is_null = binding.kind == ArgumentKind.SIZE_ONLY or (
            binding.kind == ArgumentKind.VALUE and not any(binding.value)
        )
        return binding.kind == ArgumentKind.BUFFER or is_null
    if argument.kind == "value":
        letter = argument.scalar_format
        return binding.kind == ArgumentKind.VALUE and (not letter or binding.size == struct.calcsize(letter))
    return binding.kind == _KINDS.get(argument.kind)


def _home_would_refuse(launch: Launch) -> str | None:
    """A launch that fails at home must fail under clmap too, with the driver's own error."""
    assert launch.kernel.summary is not None
    required = launch.kernel.summary.required_local_size
    if required and (launch.local_size is None or (*launch.local_size, 1, 1)[:3] != (*required, 1, 1)[:3]):
        return "the kernel requires another local size"
    if not launch.head.group_items:
        return "the kernel is not built for it"
    if launch.local_bytes > launch.home.local_bytes:
        return "too little local memory"
    return _group_fault(launch, launch.head.group_items, launch.home)


def _group_fault(launch: Launch, group_items: int, device: VisibleDevice) -> str | None:
    local = launch.local_size or ()
    if math.prod(local) > group_items or any(a > b for a, b in zip(local, device.item_sizes, strict=False)):
        return f"the local size is over the kernel's limit of {group_items}"
    return None
