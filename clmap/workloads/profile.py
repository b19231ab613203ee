"""A workload as a few weighted launches, for the simulator and the models. Nothing is run or allocated."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from clmap.analysis.program import analyse
from clmap.analysis.summary import ImageShape, KernelSummary, LaunchShape
from clmap.analysis.work.estimate import estimate_work
from clmap.analysis.work.totals import Work
from clmap.workloads import registry
from clmap.workloads.generated.catalogue import compiled_with
from clmap.workloads.host import HostShare, host_shares
from clmap.workloads.plan import PlannedBuffer, PlannedLaunch, WorkloadPlan

_MAX_SAMPLES = 8
"""Per kernel. Work that shrinks linearly then sums almost exactly, and quadratically to within 1%."""


@dataclass(frozen=True)
class LaunchGroup:
    kernel: KernelSummary
    shape: LaunchShape
    count: float
    host_s: float
    """Per launch: CPU seconds since the launch before, on an A15 at 2 GHz, without the copies' time."""
    copy_bytes: float
    """Per launch: what the program uploads for it and downloads after it."""
    index: int = 0
    """The position, in the plan, of the launch that stands for the group."""

    @cached_property
    def work(self) -> Work:
        return estimate_work(self.kernel, self.shape)


def profile(name: str, size: str) -> tuple[LaunchGroup, ...]:
    """The groups in the order of their launches. Their counts add up to the plan's launches."""
    workload = registry.get(name)
    return _profile(workload.name, workload.size_named(size))


def launch_shape(plan: WorkloadPlan, launch: PlannedLaunch) -> LaunchShape:
    arguments = list(enumerate(launch.arguments))
    return LaunchShape(
        launch.global_size,
        launch.local_size,
        scalars={position: value for position, value in arguments if isinstance(value, int | float)},
        buffer_bytes={
            position: plan.buffers[name].size_bytes for position, name in arguments if isinstance(name, str)
        },
        transfer_bytes=plan.size_bytes(launch.buffers),
        images={
            position: _image_shape(plan.buffers[name])
            for position, name in arguments
            if isinstance(name, str) and plan.buffers[name].is_image
        },
    )


def _image_shape(pixels: PlannedBuffer) -> ImageShape:
    height, width, _ = pixels.shape
    return ImageShape(width, height, pixel_bytes=pixels.size_bytes // (width * height))


@cache
def _kernels(names: tuple[str, ...]) -> Mapping[str, KernelSummary]:
    return analyse("\n".join(registry.get(name).source for name in names)).kernels


@cache
def _profile(name: str, size: str) -> tuple[LaunchGroup, ...]:
    workload = registry.get(name)
    plan = workload.plan(size)
    runs: dict[tuple[str, HostShare], list[int]] = defaultdict(list)
    for index, share in enumerate(host_shares(plan, workload.host_work)):
        runs[plan.launches[index].kernel, share].append(index)
    groups = [
        LaunchGroup(
            _kernels(compiled_with(name))[kernel],
            launch_shape(plan, plan.launches[index]),
            float(count),
            share.host_s,
            float(share.copy_bytes),
            index,
        )
        for (kernel, share), indices in runs.items()
        for index, count in _representatives(plan, indices)
    ]
    return tuple(sorted(groups, key=lambda group: group.index))


def _representatives(plan: WorkloadPlan, indices: list[int]) -> Iterator[tuple[int, int]]:
    """Launches that stand for `indices`, each with the number that it stands for."""
    sizes = {name: buffer.size_bytes for name, buffer in plan.buffers.items()}
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index in indices:
        launch = plan.launches[index]
        arguments = tuple(sizes[value] if isinstance(value, str) else value for value in launch.arguments)
        alike[launch.global_size, launch.local_size, arguments].append(index)
        if len(alike) > _MAX_SAMPLES:
            return _samples(indices)
    return ((same[0], len(same)) for same in alike.values())


def _samples(indices: list[int]) -> Iterator[tuple[int, int]]:
    for part in range(_MAX_SAMPLES):
        start, end = (len(indices) * edge // _MAX_SAMPLES for edge in (part, part + 1))
        # An even stretch has two middles. Taking them in turn keeps a slope from biasing the sum.
        yield indices[(start + end - part % 2) // 2], end - start
