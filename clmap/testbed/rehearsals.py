"""Rehearsals and slices. The program records launches, and a worker runs them on copies on another device."""

import math
from collections import defaultdict
from dataclasses import replace

from clmap.policy.answers import Rehearsal
from clmap.testbed import charges
from clmap.testbed.engine import EngineJob
from clmap.testbed.process import BedProcess, Warmth
from clmap.testbed.targets import BedTargets, RehearsalFinding
from clmap.testbed.traces import Mobility, TraceKernel, TraceLaunch

_SLICE, _SLICE_ERROR = 1 / 32, 0.25
"""A slice's share of its launch, and the deviation of that part's pace from the whole's."""
_MAX_LAUNCHES = 256
_SHORT_S, _WARM_PASSES, _WARM_S = 0.1, 256, 0.06
"""As in `mapper/rehearsal/replaying.py`."""
_GAP_S = 2.0
"""A chain has ended once other launches have gone on for this long, and for longer than it has taken."""
_DISTURBED = 1.5
"""By how much a launch is slower in the worker while the program runs too."""
_GROWTH_ROUNDS, _GROWTH_S = 16, 1.0
"""An inexact chain is then run on in the background, to see whether a difference grows."""


class BedWorker:
    def __init__(self, process: BedProcess, targets: BedTargets, device: str) -> None:
        self._process, self._engine, self._targets, self._device = process, process.engine, targets, device
        self._warmth = Warmth("")

    def record_s(self, size_bytes: int) -> float:
        return size_bytes * max(self._process.setup.board.copy_s_per_byte, charges.RECORD_S_PER_BYTE)

    def slice_s(self, launch: TraceLaunch, limit_s: float) -> float | None:
        """What the whole launch would take at its slice's pace, once that is warm."""
        engine, touches = self._engine, self._process.as_told(launch.touches)
        until_s = engine.now_s + limit_s
        engine.stall(self.record_s(sum(touch.size_bytes for touch in touches if touch.reads)))
        share, turns = (_SLICE, 2) if launch.kernel.can_slice else (1.0, 1)
        job, price = self._job(launch, share), engine.clocks.price(launch.kernel, self._device)
        is_ready = self._targets.wait_for_worker(launch.kernel, self._device, until_s)
        if not is_ready or engine.now_s + turns * job.amount * price.time_s > until_s:
            # It is stopped when its time is over.
            job.amount = max(until_s - engine.now_s, 1e-9) / price.time_s
            has_begun = is_ready and engine.now_s < until_s - limit_s / 2
            self._run(job)
            return math.inf if has_begun else None
        first_s = self._run(job)
        self._warmth.settle()
        if turns == 1 and first_s > _SHORT_S:
            return first_s
        return self._warm_times([launch], share, _SLICE_ERROR * (share < 1))[0] / share

    def replay(self, launches: list[TraceLaunch], hold_s: float) -> None:
        """The program is held for up to `hold_s`. What is left then goes on in the background."""
        engine, targets, device = self._engine, self._targets, self._device
        until_s, behind_s = engine.now_s + hold_s, 0.0
        is_held = True
        for kernel in dict.fromkeys(launch.kernel for launch in launches):
            is_held &= targets.wait_for_worker(kernel, device, until_s)
        times_s: dict[TraceKernel, list[float]] = defaultdict(list)
        for launch in launches:
            job = self._job(launch)
            time_s = job.amount * engine.clocks.price(launch.kernel, device).time_s
            is_held = is_held and engine.now_s + time_s < until_s
            times_s[launch.kernel].append(self._run(job) if is_held else time_s * _DISTURBED)
            behind_s += time_s * (not is_held)
        if is_held and 0 < sum(map(sum, times_s.values())) < _SHORT_S:
            times_s.clear()
            for launch, time_s in zip(launches, self._warm_times(launches), strict=True):
                times_s[launch.kernel].append(time_s)
        if not targets.is_approximate and any(x.mobility is Mobility.INEXACT for x in times_s):
            behind_s += min(_GROWTH_S, _GROWTH_ROUNDS * sum(map(sum, times_s.values())))
        targets.finish_later(RehearsalFinding(device, dict(times_s), not is_held), behind_s)
        if not is_held:
            engine.sleep(until_s)

    def _warm_times(self, launches: list[TraceLaunch], share: float = 1.0, error: float = 0.0) -> list[float]:
        """They are run again and again for a while, each with the same noise. The least time counts."""
        jobs = [self._job(launch, share, error) for launch in launches]
        passes, until_s = list[list[float]](), self._engine.now_s + _WARM_S
        while len(passes) < _WARM_PASSES and self._engine.now_s < until_s:
            passes.append([self._run(replace(job)) for job in jobs])
        return [min(own) for own in zip(*passes, strict=True)]

    def _job(self, launch: TraceLaunch, share: float = 1.0, error: float = 0.0) -> EngineJob:
        process, latency_s = self._process, self._process.setup.board.drivers[self._device].latency_s
        noise = process.slowness.again(process.launches, error) if process.slowness else 1.0
        job = EngineJob(
            launch.kernel, self._device, launch.size * launch.effort * share * noise, lead_s=latency_s
        )
        self._warmth.cool(job, self._engine)
        return job

    def _run(self, job: EngineJob) -> float:
        self._engine.enqueue(job)
        self._engine.drain()
        return job.time_s


class BedRehearsal:
    """A rehearsal that has begun."""

    def __init__(self, asked: Rehearsal, process: BedProcess, targets: BedTargets) -> None:
        self.asked = asked
        self._process, self._targets = process, targets
        self._worker = BedWorker(process, targets, asked.device)
        self._launches: list[TraceLaunch] = []
        self._left_s = asked.limit_s
        self._recorded: set[int] = set()
        self._began_s = self._last_s = process.engine.now_s
        self._is_cut_short = False

    @property
    def is_full(self) -> bool:
        return self._is_cut_short or len(self._launches) >= min(self.asked.launches, _MAX_LAUNCHES)

    def take(self, launch: TraceLaunch) -> None:
        """Its new inputs are recorded, and what it writes at home."""
        touches = self._process.as_told(launch.touches)
        copies = (
            touch.size_bytes * ((touch.reads and touch.buffer not in self._recorded) + touch.writes)
            for touch in touches
        )
        time_s = charges.QUESTION_S + self._worker.record_s(sum(copies))
        self._is_cut_short = time_s > self._left_s
        if not self._is_cut_short:
            self._process.engine.stall(time_s)
            self._left_s -= time_s
            self._recorded.update(touch.buffer for touch in touches)
            self._launches.append(launch)
            self._last_s = self._process.engine.now_s

    def pass_over(self, launch: TraceLaunch) -> None:
        """A launch that is not in the chain has to ask too."""
        engine = self._process.engine
        engine.stall(charges.QUESTION_S)
        self._left_s -= charges.QUESTION_S
        self._recorded -= {touch.buffer for touch in launch.touches if touch.writes}
        has_ended = engine.now_s - self._last_s > max(_GAP_S, self._last_s - self._began_s)
        self._is_cut_short = has_ended or self._left_s <= 0

    def overwritten(self, buffer: int) -> None:
        """The host has written to it."""
        self._recorded.discard(buffer)

    def replay(self, *, may_hold: bool) -> None:
        """The program is not held where the worker's start would use up what is left."""
        holds = (
            may_hold and self._launches and self._left_s > charges.WORKER_S * (not self._targets.has_worker)
        )
        self._worker.replay(self._launches, self._left_s if holds else 0.0)
