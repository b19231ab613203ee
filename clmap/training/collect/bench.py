"""Runs one job on one device, times its parts at each host setting, and checks its results."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyopencl as cl

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import ClmapError
from clmap.core.timekeeper import Timekeeper
from clmap.hardware.protocol import RealPlatform
from clmap.training.collect import parts
from clmap.training.collect.jobs import SweepJob
from clmap.training.collect.parts import Reading
from clmap.training.collect.repeats import Effort, Times, repeat
from clmap.training.collect.replay import Replay, check_replay
from clmap.workloads import registry
from clmap.workloads.plan import WorkloadPlan
from clmap.workloads.profile import LaunchGroup
from clmap.workloads.runner import ReadyLaunch, WorkloadRun

_COPY_CHUNK_BYTES = 32 << 20
_CLOCK_WAIT_S = 5.0


class SettingLost(ClmapError):
    """A cluster or clock cannot be had. Measuring on would give rows under the wrong name."""


@dataclass(frozen=True, slots=True)
class Task:
    job: SweepJob
    configs: tuple[Configuration, ...]
    """All on one device, with the fastest host setting first."""
    wanted: frozenset[tuple[str, str]]
    """The readings that the checkpoint lacks."""

    @property
    def device(self) -> str:
        return self.configs[0].device


@dataclass(frozen=True, slots=True)
class _BenchCase:
    act: Callable[[], object]
    """What is timed. For a kernel, it returns the launch's event."""
    prepare: Callable[[], object] = lambda: None


class Bench:
    def __init__(
        self,
        platform: RealPlatform,
        effort: Effort,
        beat: Callable[[float], None],
        report: Callable[[str, str, Reading], None],
    ) -> None:
        self._platform = platform
        self._effort = effort
        self._beat = beat
        self._report = report
        self._contexts: dict[str, cl.Context] = {}
        self._wanted: set[tuple[str, str]] = set()
        self._is_metered = True
        self._timekeeper = Timekeeper()
        if platform.can_price_energy:
            platform.start_metering()

    def run(self, task: Task) -> None:
        """Raises if the job cannot run on this device, or gives wrong results."""
        self._wanted, self._is_metered = set(task.wanted), task.job.is_metered
        self._apply(task.configs[0])
        self._run(task)
        # Held, the device's clock would add its watts to the next device's.
        self._apply(replace(task.configs[0], device_mhz=None))

    def _run(self, task: Task) -> None:
        started_s = time.perf_counter()
        if task.device not in self._contexts:
            self._contexts[task.device] = cl.Context([self._platform.device(task.device)])
        queue = _timing_queue(self._contexts[task.device])
        if task.job.captured is None:
            self._run_workload(task, queue)
            return
        self._measure_process(task, queue, started_s)
        group = task.job.groups[0]
        replay = Replay(queue, task.job.captured, group.kernel)
        check_replay(replay)
        self._measure(
            task, group, queue, _BenchCase(replay.enqueue, replay.restore), _BenchCase(_stand_in_work)
        )

    def _measure_process(self, task: Task, queue: cl.CommandQueue, started_s: float) -> None:
        if (parts.START_UP, task.device) in self._wanted:
            program = cl.Program(queue.context, "__kernel void start(void) {}").build()
            cl.enqueue_nd_range_kernel(queue, cl.Kernel(program, "start"), (1,), None).wait()
            self._report(parts.START_UP, task.device, Reading(time.perf_counter() - started_s, 1.0, 1))
        if (parts.MOVE, task.device) in self._wanted:
            copies = _copies(queue, parts.MOVE_BYTES)
            self._report(parts.MOVE, task.device, self._read(copies, task.configs[0], on_device=False))

    def _run_workload(self, task: Task, queue: cl.CommandQueue) -> None:
        run = WorkloadRun(queue, registry.get(task.job.program), task.job.size)
        groups = {group.index: group for group in task.job.groups}
        for step in run.steps():
            if group := groups.get(step.index):
                arguments = enumerate(group.kernel.arguments)
                restore = step.save(unchanged=[at for at, argument in arguments if argument.read_only])
                step.kernel.set_args(*step.arguments)
                sizes = step.launch.global_size, step.launch.local_size
                kernel = _BenchCase(partial(cl.enqueue_nd_range_kernel, queue, step.kernel, *sizes), restore)
                host = (
                    _stand_in_work
                    if task.job.gives_host_time
                    else partial(_workload_host_work, run.plan, step)
                )
                self._measure(task, group, queue, kernel, _BenchCase(host))
                restore()
            step.enqueue().wait()
            self._beat(0.0)
        run.check()

    def _measure(
        self, task: Task, group: LaunchGroup, queue: cl.CommandQueue, kernel: _BenchCase, host: _BenchCase
    ) -> None:
        cases: dict[str, Callable[[], _BenchCase]] = {
            parts.kernel_part(task.job, group): lambda: kernel,
            parts.host_part(task.job, group): lambda: host,
            parts.copies_part(group): lambda: _copies(queue, round(group.copy_bytes)),
        }
        for config in task.configs:
            for key in parts.parts_of(task.job, group, config):
                if key in self._wanted:
                    self._apply(config)
                    case = cases[key[0]]()
                    self._report(*key, self._read(case, config, on_device=case is kernel))
                    self._wanted.remove(key)
        self._apply(task.configs[0])

    def _apply(self, config: Configuration) -> None:
        deadline_s = time.monotonic() + _CLOCK_WAIT_S
        # Another run may hold the clocks for a moment.
        while True:
            state = self._platform.apply(config.cluster, config.mhz, config.device, config.device_mhz)
            host_is_set = state.cluster == config.cluster and (config.mhz is None or state.mhz is not None)
            host_is_set &= not self._platform.is_outbid
            if host_is_set and (config.device_mhz is None or self._platform.device_mhz(config.device)):
                return
            if time.monotonic() > deadline_s:
                raise SettingLost(
                    f"{config if host_is_set else parts.host_setting(config)} cannot be set. If another "
                    "clmap process holds the clocks, or a thermal cap hides them, run this command again "
                    "once that has ended. Otherwise see `clmap doctor`."
                )
            time.sleep(0.1)

    def _read(self, case: _BenchCase, config: Configuration, *, on_device: bool) -> Reading:
        kernel_times, kind = Times(), object()

        def once() -> float:
            case.prepare()
            started_s = time.perf_counter()
            if isinstance(event := case.act(), cl.Event):
                event.wait()
            time_s = time.perf_counter() - started_s
            if isinstance(event, cl.Event):
                kernel_times.add(self._timekeeper.checked_s(_profiled_s(event), time_s, config.device, kind))
            self._beat(time_s)
            return time_s

        def window_s() -> float:
            # This changes: a meter that has just started counts as slow until it has shown its period.
            return self._platform.shortest_measurable_s if self._is_metered else 0.0

        # Warming up compiles the kernel for this size, and lets the sensors forget what ran before.
        started_s = time.perf_counter()
        once()
        while time.perf_counter() < started_s + window_s() / 2:
            once()
        kernel_times = Times()
        started_s = time.perf_counter()
        times = repeat(once, self._effort, min_s=window_s)
        ended_s = time.perf_counter()
        reading = Reading(
            times.mean_s,
            times.gap,
            times.runs,
            kernel_time_s=min(kernel_times.mean_s, times.mean_s) if on_device else None,
            mhz_reached=self._platform.check().mhz,
            temperature_c=self._platform.temperature_c(),
            device_mhz_reached=self._platform.device_mhz(config.device) if on_device else None,
        )
        return self._with_power(reading, config if on_device else self._on_cpu(config), started_s, ended_s)

    def _with_power(self, reading: Reading, config: Configuration, start_s: float, end_s: float) -> Reading:
        is_priced = self._is_metered and self._platform.can_price_energy
        energy = self._platform.energy(config, start_s, end_s) if is_priced else None
        if energy is None:
            return reading
        return replace(reading, watts=energy[0] / (end_s - start_s), metered=energy[1] is Source.MEASURED)

    def _on_cpu(self, config: Configuration) -> Configuration:
        """What a power model should price while only the host works."""
        cpus = (device.id for device in self._platform.topology.devices if device.kind == "cpu")
        return replace(config, device=next(cpus, config.device), device_mhz=None)


def _timing_queue(context: cl.Context) -> cl.CommandQueue:
    """rusticl refuses to profile on a GPU that has no timestamps."""
    try:
        return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    except cl.Error:
        return cl.CommandQueue(context)


def _profiled_s(event: cl.Event) -> float:
    """0 where the driver keeps no times."""
    try:
        return (event.profile.end - event.profile.start) * 1e-9
    except cl.Error:
        return 0.0


def _copies(queue: cl.CommandQueue, size_bytes: int) -> _BenchCase:
    """Half of the bytes go to the device, and half come back."""
    half = max(size_bytes // 2, 1)
    host = np.ones(min(half, _COPY_CHUNK_BYTES), np.uint8)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, host.size)

    def copy() -> None:
        for done in range(0, half, host.size):
            cl.enqueue_copy(queue, buffer, host[: half - done])
            cl.enqueue_copy(queue, host[: half - done], buffer)

    return _BenchCase(copy)


def _workload_host_work(plan: WorkloadPlan, step: ReadyLaunch) -> None:
    """Makes the inputs that are new for this launch, and sets its arguments."""
    for name in (*(plan.input_names if step.index == 0 else ()), *step.launch.uploads):
        buffer = plan.buffers[name]
        if buffer.fill is not None:
            np.ascontiguousarray(buffer.fill(np.random.default_rng(0), buffer.shape), buffer.dtype)
    step.kernel.set_args(*step.arguments)


def _stand_in_work() -> None:
    """Interpreted code and array code, as a host program has."""
    sum(number * number % 7 for number in range(10_000))
    np.sqrt(np.arange(200_000, dtype=np.float32)).sum()
