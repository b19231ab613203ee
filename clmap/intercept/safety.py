"""The guards on correctness. A launch moves only if none of these finds an obstacle."""

import math
import struct
from typing import Any

from clmap.analysis.summary import Argument, KernelSummary
from clmap.core.config import HOME
from clmap.intercept import contexts, macros, switch
from clmap.intercept.arguments import Local, Opaque, Value, as_bytes
from clmap.intercept.buffers import Region
from clmap.intercept.builds import BuiltKernel, build_on
from clmap.intercept.launch import Launch
from clmap.intercept.native import cl
from clmap.intercept.targets import Limits, Target, limits
from clmap.policy.route import Obstacle

EXACT = "exact=True keeps kernels that use floats at home"

_MEMORY_SHARE = 0.5
"""Of a device's memory that shadows may fill. On a board it is the host's memory too."""


def replay_obstacle(launch: Launch) -> Obstacle | None:
    """Why we cannot run the launch on a kernel object of our own, on any device."""
    if switch.forked:
        return Obstacle("the process was forked from one that had used a driver", lasting=True)
    # First, because "an argument is an image" says more than what the analysis makes of it.
    opaque = next((value.reason for value in launch.values if type(value) is Opaque), None)
    if opaque is not None:
        return Obstacle(opaque, lasting=False)
    if problem := launch.facts.fault or launch.facts.problem:
        return Obstacle(problem, lasting=True)
    reason = _state_obstacle(launch) or _argument_obstacle(launch)
    if reason is None and (fault := _home_would_refuse(launch)) is not None:
        reason = f"the home device would refuse the launch: {fault}"
    return None if reason is None else Obstacle(reason, lasting=False)


def kernel_obstacle(launch: Launch, device_id: str, device: Any, exact: bool) -> Obstacle | None:
    """Why `device` cannot stand in for the home device. Nothing is built or allocated to find out."""
    if (obstacle := replay_obstacle(launch)) is not None:
        return obstacle
    summary, program, theirs = launch.facts.summary, launch.binding.program, limits(device)
    assert summary is not None and program is not None
    reason = summary.immovable
    if exact and summary.uses_floats:
        reason = EXACT
    elif program.recipe.has_quotes:
        reason = "the build options hold quotes, which drivers read in different ways"
    elif summary.depends_on_groups and launch.local_size is None:
        reason = "the kernel depends on a local size that the launch leaves to the driver"
    elif missing := summary.extensions - theirs.extensions:
        reason = f"{device_id} lacks {min(missing)}"
    elif theirs.little_endian != limits(launch.queue.device).little_endian:
        reason = f"{device_id} has another byte order"
    return None if reason is None else Obstacle(reason, lasting=True)


def target_kernel(launch: Launch, target: Target) -> BuiltKernel | Obstacle:
    """The kernel on `target`, if it is the same code there and the launch fits. Follows `kernel_obstacle`."""
    program, summary = launch.binding.program, launch.facts.summary
    assert program is not None and summary is not None
    if (reason := _memory_obstacle(launch, summary, target)) is not None:
        return Obstacle(reason, lasting=False)
    if target.device != launch.queue.device and (
        reason := macros.difference(program, summary.name, launch.queue.device, target)
    ):
        return Obstacle(reason, lasting=True)
    build = build_on(program, target)
    if isinstance(build, str):
        return Obstacle(build, lasting=True)
    try:
        kernel = build.kernel(summary.name)
    except cl.Error as error:
        return Obstacle(f"the kernel does not build on {target.id}: {error}", lasting=True)
    if kernel.refusal is not None:
        return Obstacle(kernel.refusal, lasting=True)
    theirs = limits(target.device)
    if fault := _group_fault(launch, kernel.group_items, theirs):
        return Obstacle(f"on {target.id}, {fault}", lasting=True)
    if kernel.local_bytes + _local_bytes(launch) > theirs.local_bytes:
        return Obstacle(f"{target.id} has too little local memory", lasting=False)
    return kernel


def _state_obstacle(launch: Launch) -> str | None:
    if launch.binding.escaped:
        return launch.binding.escaped
    if not contexts.may_wait():
        return "a user event is pending, and a move would wait behind it"
    for _, region in launch.regions:
        root = region.root
        if not region.alive:
            return "a buffer has been released"
        if root.inspect() is not launch.queue.home:
            return "a buffer belongs to another context"
        if root.pinned is not None:
            return root.pinned
        if root.users:
            return "a buffer is mapped, or in use by another thread"
    return None


def _argument_obstacle(launch: Launch) -> str | None:
    assert launch.facts.summary is not None
    for argument, value in zip(launch.facts.summary.arguments, launch.values, strict=True):
        if not _suits(argument, value):
            return f"the argument {argument.name} is not of the kernel's type"
    return None


def _suits(argument: Argument, value: Value) -> bool:
    if argument.kind in ("global", "constant"):
        return value is None or type(value) is Region
    if argument.kind == "local":
        return type(value) is Local
    data = as_bytes(value) if argument.kind == "value" else None
    return data is not None and (
        not argument.scalar_format or len(data) == struct.calcsize(argument.scalar_format)
    )


def _home_would_refuse(launch: Launch) -> str | None:
    """A launch that fails at home must fail under clmap too, with the driver's own error."""
    program, summary, device = launch.binding.program, launch.facts.summary, launch.queue.device
    assert program is not None and summary is not None
    if program.home is not launch.queue.home:
        return "the kernel belongs to another context"
    if not all(isinstance(event, cl.Event) for event in launch.wait_for):
        return "wait_for holds something other than events"
    required = summary.required_local_size
    if required and (*(launch.local_size or ()), 1, 1)[:3] != (*required, 1, 1)[:3]:
        return "the kernel requires another local size"
    try:
        group_items = launch.kernel_wrapper.get_work_group_info(
            cl.kernel_work_group_info.WORK_GROUP_SIZE, device
        )
    except cl.Error:
        return "the kernel is not built for it"
    if _local_bytes(launch) > limits(device).local_bytes:
        return "too little local memory"
    return _group_fault(launch, group_items, limits(device))


def _group_fault(launch: Launch, group_items: int, device: Limits) -> str | None:
    local = launch.local_size
    if local is None:
        return None
    if any(whole % part for whole, part in zip(launch.global_size, local, strict=True)):
        return "the local size does not divide the global size"
    if math.prod(local) > group_items or any(a > b for a, b in zip(local, device.item_sizes, strict=False)):
        return f"the local size is over the kernel's limit of {group_items}"
    return None


def _local_bytes(launch: Launch) -> int:
    return sum(value.size_bytes for value in launch.values if type(value) is Local)


def _memory_obstacle(launch: Launch, summary: KernelSummary, target: Target) -> str | None:
    theirs, site = limits(target.device), target.site
    for index, region in launch.regions:
        if region.offset % theirs.alignment_bytes:
            return f"a sub-buffer is not aligned as {target.id} needs"
        if region.root.size > theirs.buffer_bytes:
            return f"a buffer is too large for {target.id}"
        if summary.arguments[index].kind == "constant" and region.size > theirs.constant_bytes:
            return f"a constant buffer is too large for {target.id}"
    new_bytes = sum(root.size for root in launch.roots if site.name not in root.shadows)
    if (
        site.name != HOME
        and new_bytes
        and site.resident_bytes + new_bytes > _MEMORY_SHARE * theirs.memory_bytes
    ):
        return f"{target.id} has too little memory"
    return None
