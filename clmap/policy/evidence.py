"""Turns a run's events into estimates, and carries those from run to run."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from clmap.policy.aims import Aims
from clmap.policy.answers import ReadMeter
from clmap.policy.estimates.belief import Array, Flags, Indices
from clmap.policy.estimates.costs import Estimates
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.estimates.metering import Metering
from clmap.policy.estimates.samples import SpanSample
from clmap.policy.events import FrameEnded, Launched, Timed
from clmap.policy.machine import Machine
from clmap.policy.memory import Remembered, digest
from clmap.policy.planner import Planner
from clmap.policy.sequence import RepeatingSequence
from clmap.policy.spans import GOVERNOR_S, SHORTEST_S, Span, Spans, Tally

_MAX_KERNELS = 256
"""That are planned for. Lighter ones follow the rest."""
_CROWDED_S = 4.0
"""clmap's helpers slow kernels that use all the cores. For so long, the end of their work is waited for."""
_FIRST_FRAMES = 3
"""By then a frame's kernels have been timed, if they can be."""
_SETTLING_DOUBT = 0.4
"""The deviation of a frame's time while its buffers move, or a governor finds its clock."""
_HELPERS_DOUBT = 0.3
"""Of the change in a frame's time when a helper starts or ends, which no plan tried just then causes."""


class PlannedWork(NamedTuple):
    """What is planned for: a run's launches, or a frame's."""

    kernels: list[KernelEstimate]
    launches: Array
    host_s: float
    """For each launch."""


class Measured(NamedTuple):
    work: PlannedWork
    plan: Indices
    time_s: float


class Evidence:
    def __init__(self, machine: Machine, aims: Aims, memory: Remembered, words: Sequence[str]) -> None:
        """`words` are the program's command line."""
        self._machine, self._memory, self._words = machine, memory, list(words)
        key = digest((self._words, aims.goal.value, aims.max_slowdown, aims.deadline_s))
        self.program = program = memory.program(key)
        self.estimates = Estimates(machine, program, aims)
        self.sequence, self.spans = RepeatingSequence(), Spans()
        self.metering = Metering(self.estimates.power, machine.meter_s * aims.goal.needs_energy)
        self.visits = np.zeros(len(self.estimates.space.configs), int)
        """Spans in this run, by the configuration that took most of each."""
        self.frame: PlannedWork | None = None
        """Fixed once it is known, so that all that changes after that is the pace."""
        self._is_paced, self._is_tuning = aims.deadline_s is not None, aims.is_tuning
        self._frame_tally: Tally = Counter()
        self._frames = 0
        self.is_settling = False
        """Whether the last frame brought the buffers to a device, or a governor had yet to find its clock."""
        self._governed_s = math.inf
        """When the launches were last left to the governors, or held up under them."""
        self.has_helpers = False
        """Whether clmap is at work in the background, and not for long."""
        self.is_crowded = False
        """Whether the last launch shared its cores with a helper, so that it showed nothing."""
        self._alone_s = self._helped_s = 0.0
        """When a launch last ended with no helper at work, and with one."""
        self._was_helped = False
        self._last_plan: dict[KernelEstimate, int] = {}
        self._last_config = 0
        self._untimed: Counter[KernelEstimate] = Counter()
        """Launches that have ended since each kernel's last timed one."""
        self._stored = [] if self._is_paced else memory.samples(key)
        self._earlier = list(self._stored)
        self._recalled_for: Collection[str] = ()

    def work(self) -> PlannedWork:
        if self.frame is not None:
            return self.frame
        counts = {kernel: self.sequence.in_a_run(kernel) for kernel in self.sequence.launches}
        host_s = self.program.host_s + self.program.tail_s / sum(counts.values())
        kernels = list(counts)
        if len(kernels) > _MAX_KERNELS:
            kernels.sort(key=lambda k: -counts[k] * (k.time_s[self.estimates.space.own[k.home]] + host_s))
        return PlannedWork(
            kernels[:_MAX_KERNELS], np.array([counts[k] for k in kernels[:_MAX_KERNELS]], float), host_s
        )

    def launched(self, kernel: KernelEstimate, event: Launched) -> None:
        config = self._last_config = self.estimates.space.index(event.config)
        is_first = kernel.ran(event.config.device)
        self.sequence.launched(kernel, event.launches)
        self.spans.launched(kernel, config, event.launches, event.timing, event.items, is_first)
        if self._is_paced:
            self._frame_tally[kernel, config] += event.launches

    def timed(self, event: Timed) -> tuple[Measured | None, list[ReadMeter]]:
        if (leg := self.spans.take(event.timing)) is None:
            return None, []
        for (kernel, _), launches in leg.tally.items():
            self._untimed[kernel] += launches
        if not self.estimates.space.is_governed[leg.config]:
            self._governed_s = math.inf
        elif not leg.is_clean:
            self._governed_s = event.end_s - (event.time_s or 0.0)
        is_settling = 0 <= event.end_s - self._governed_s < GOVERNOR_S
        self._alone_s = self._alone_s if event.has_helpers else event.end_s
        self._helped_s = event.end_s if event.has_helpers else self._helped_s
        self.has_helpers = 0 < event.end_s - self._alone_s < _CROWDED_S and not self._is_paced
        self.is_crowded = self.has_helpers and bool(self.estimates.space.uses_all_cores[leg.config])
        is_settling |= self.is_crowded
        if event.time_s is not None and (self.frame is None or leg.kernel not in self.frame.kernels):
            config = self.estimates.space.configs[leg.config]
            leg.kernel.timed(
                config, event.time_s, leg.items, is_first=leg.is_first or is_settling or event.is_shared
            )
            launches = self._untimed.pop(leg.kernel)
            if not (leg.is_first or event.is_shared):
                leg.kernel.add_to_run(leg.config, launches, event.time_s, leg.items)
        leg.is_clean &= not is_settling
        span = self.spans.ended(leg, event.end_s, None if is_settling else event.time_s)
        if span is None or self._is_paced:
            return None, []
        return self._span_ended(span)

    def sliced(self, kernel: KernelEstimate, config: int, time_s: float) -> None:
        """`tune` can afford to doubt a slow one: a governor may not have raised its clock in time."""
        space = self.estimates.space
        if space.device[config] in self.estimates.paced_devices:
            return
        if time_s == math.inf:
            kernel.stopped(config)
        elif self._is_tuning:
            kernel.bounded(space.configs[config], time_s)
        else:
            kernel.sampled(space.configs[config], time_s, is_rough=True)

    def rehearsed(
        self, kernel: KernelEstimate, config: int, times_s: Sequence[float], *, is_rough: bool
    ) -> None:
        """The first of several may include compiling, and the rest were taken one right after the other."""
        space = self.estimates.space
        if times_s and space.device[config] not in self.estimates.paced_devices:
            time_s = median_low(times_s[1:] or times_s)
            if is_rough:
                kernel.bounded(space.configs[config], time_s)
            elif len(times_s) > 1:
                kernel.rehearsed(space.configs[config], time_s)
            else:
                kernel.timed(space.configs[config], time_s, is_first=True)

    def frame_ended(self, event: FrameEnded, tally: Tally | None) -> tuple[Measured | None, list[ReadMeter]]:
        tally, self._frame_tally = self._frame_tally if tally is None else tally, Counter()
        self._frames += 1
        time_s, plan = event.end_s - event.start_s - event.waited_s, dict(tally.keys())
        if not tally or time_s <= 0 or not event.is_typical:
            self.metering.interrupt()
            return None, []
        if self.frame is None or not plan.keys() & set(self.frame.kernels):
            is_timed = all(k.is_modelled or k.is_timed(k.route.home, roughly=False) for k in plan)
            # The first frame is cold, and would make all that earlier runs have measured look slow.
            if self._frames < (2 if is_timed else _FIRST_FRAMES):
                return None, []
            self.program.host_s = self.estimates.host_s(self._sample(tally, time_s))
            self.frame = PlannedWork(*self._arrays(tally)[:2], self.program.host_s)
            self._stored = self._memory.samples(self._frames_key(plan))
            self._earlier, self._recalled_for = list(self._stored), ()
            self.estimates.pace.restart()
            self.estimates.power.samples.new = []
        assert self.frame is not None
        device, lead = self.estimates.space.device, next(iter(plan.values()))
        has_moved = any(
            device[self._last_plan.get(k, config)] != device[config] for k, config in plan.items()
        )
        self._last_plan |= plan
        self.is_settling = has_moved or event.start_s - GOVERNOR_S < self._governed_s <= event.end_s
        self.estimates.paced_devices.update(device[list(plan.values())].tolist())
        pairs = zip(self.frame.kernels, self.frame.launches, strict=True)
        tally = Counter({(kernel, self._last_plan.get(kernel, lead)): count for kernel, count in pairs})
        sample = self._sample(tally, time_s)
        jitter = self.estimates.pace.jitter.variance
        sample.weight = jitter / (jitter + _SETTLING_DOUBT**2 * self.is_settling)
        was_helped, self._was_helped = self._was_helped, self._helped_s > self._alone_s
        sample.jump = _HELPERS_DOUBT**2 * (was_helped != self._was_helped)
        return self._learn(tally, sample, event.start_s, event.end_s)

    def refit(self) -> None:
        self._recall()
        self.estimates.refit()

    def _recall(self) -> None:
        """An earlier run's sample counts once this run has met its kernels."""
        estimates = self.estimates
        kernels = {kernel.route.key: kernel for kernel in estimates.kernels} if self._earlier else {}
        if kernels.keys() != self._recalled_for:
            self._recalled_for = kernels.keys()
            frame = zip(*self.frame[:2], strict=True) if self.frame else ()
            launches = {(kernel, 0): (count, count * kernel.items) for kernel, count in frame}
            estimates.pace.samples.recall([x for x in self._earlier if not x.period_s], kernels, launches)
            estimates.power.samples.recall([x for x in self._earlier if x.period_s], kernels, launches)

    def _frames_key(self, kernels: Collection[KernelEstimate]) -> str:
        """Frames of the same kernels take as long under any deadline."""
        routes = [kernel.route for kernel in kernels]
        return digest((self._words, sorted({(r.name, r.shape.global_size) for r in routes}), routes[0].home))

    def has_seen(self, config: int, *, on_meter: bool = False) -> bool:
        """In this run or before."""
        samples = (self.estimates.power if on_meter else self.estimates.pace).samples
        return any(config in sample.configs for sample in samples.all)

    def has_seen_on(self, device: int) -> bool:
        configs = [config for sample in self.estimates.pace.samples.all for config in sample.configs]
        return device in self.estimates.space.device[configs]

    def untried_mixtures(self, plans: Indices) -> Flags:
        """Which of the plans have several configurations that have not been timed together."""
        untried = (plans != plans[:, :1]).any(axis=1)
        seen = {sample.configs for sample in self.estimates.pace.samples.all}
        untried[untried] = [frozenset(plan) not in seen for plan in plans[untried].tolist()]
        return untried

    def note_end(self, at_s: float) -> None:
        """The cluster and clocks stay as they are after the last launch, so what follows it counts too."""
        self.has_helpers, self.sequence.has_ended = False, True
        if not self._is_paced and self.spans.last_end_s and not self.spans.in_flight:
            untimed_s = self.backlog_s() + self.spans.backlog().total() * self.program.host_s
            left_s = max(at_s - self.spans.last_end_s - untimed_s, 0.0)
            self.program.tail_s = left_s / self.estimates.space.host_slowness[self._last_config]
        for kernel in () if self._is_paced else self.sequence.launches:
            kernel.take_run_s_mean()

    def remember(self) -> None:
        self.program.jitter = math.sqrt(self.estimates.pace.jitter.variance)
        for kernel, launches in self.sequence.launches.items():
            kernel.record.launches = launches
        self._recall()
        pace, power, parts_s = self.estimates.pace, self.estimates.power, self.estimates.parts_s
        if pace.samples.new:
            self._stored[:] = pace.samples.stored(parts_s) + power.samples.stored(parts_s)

    def backlog_s(self) -> float:
        """How long the launches that are not known to have ended will take."""
        return sum(
            launches * float(kernel.time_s[config])
            for (kernel, config), launches in self.spans.backlog().items()
        )

    def _span_ended(self, span: Span) -> tuple[Measured, list[ReadMeter]]:
        sample = self._sample(span.tally, span.end_s - span.start_s, has_host=span.has_host)
        if span.has_host:
            self.estimates.note_host(sample)
        else:
            self.metering.interrupt()
        # Noise averages out over its heavy launches, but only in part, as a busy machine slows them together.
        parts_s, counts = self.estimates.parts_s(sample), np.array(list(span.tally.values()))
        launches = parts_s.sum() ** 2 / (parts_s**2 / counts).sum()
        sample.weight = float(max(min(launches, sample.time_s / SHORTEST_S), 1.0) ** 0.5)
        self.sequence.age(span.end_s)
        return self._learn(span.tally, sample, span.start_s, span.end_s)

    def _sample(self, tally: Tally, time_s: float, *, has_host: bool = True) -> SpanSample:
        sample = SpanSample({key: (n * has_host, n * key[0].items) for key, n in tally.items()}, time_s)
        kernels, launches, plan = self._arrays(tally)
        if has_host and (len(sample.configs) > 1 or self.estimates.space.device[plan[0]] != kernels[0].home):
            planner = Planner(
                self._machine, self.estimates, self.sequence, kernels, launches, 0.0, is_whole_run=False
            )
            sample.other_s = float(planner.other_s(plan[None])[0])
        return sample

    def _learn(
        self, tally: Tally, sample: SpanSample, start_s: float, end_s: float
    ) -> tuple[Measured, list[ReadMeter]]:
        pace, (kernels, launches, plan) = self.estimates.pace, self._arrays(tally)
        self._recall()
        pace.add(sample)
        self.visits[np.bincount(plan, self.estimates.parts_s(sample)).argmax()] += 1
        measured = Measured(PlannedWork(kernels, launches, self.program.host_s), plan, sample.time_s)
        # How much of an odd frame the device was busy for is not known, nor what a helper drew.
        is_odd = self._is_paced and pace.has_just_jumped and not pace.has_jump_lasted
        if is_odd or self._helped_s > start_s:
            self.metering.interrupt()
            return measured, []
        return measured, self.metering.add(sample, start_s, end_s)

    @staticmethod
    def _arrays(tally: Tally) -> tuple[list[KernelEstimate], Array, Indices]:
        return [k for k, _ in tally], np.array(list(tally.values()), float), np.array([c for _, c in tally])
