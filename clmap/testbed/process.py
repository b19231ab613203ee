"""One run of a program: a trace played on an engine, with the layer's copies and drivers' cold starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from clmap.core.config import Configuration
from clmap.policy.machine import Machine
from clmap.policy.questions import Touch
from clmap.testbed.boards import BedBoard
from clmap.testbed.engine import Engine, EngineJob
from clmap.testbed.noise import QUIET, BoardNoise, Slowness
from clmap.testbed.traces import Action, Host, TraceKernel, TraceLaunch, TraceMark, TraceProgram, Transfer

HANDOVER_S = 1e-4
"""Passing the queue, or a buffer that is lent, from one driver to another."""
_COLD_S = 1e-3
"""What cold caches and sleeping workers add to a launch after one elsewhere. It halves with each launch."""
_FIRST_S, _FIRST_SHARE, _FIRST_LIMIT_S = 2e-3, 0.5, 0.03
"""A kernel's first launch on a device also finishes its code, and faults its pages in."""
_BULK_S = 2e-3
"""Repeats of a launch are played together, in stretches that are too short for a governor to tell."""


@dataclass(frozen=True, eq=False)
class ProgramOnBoard:
    """A program on a board."""

    program: TraceProgram
    board: BedBoard
    home: str
    governor: str
    period_s: float = 0.0
    """Of its frames."""
    is_enclosed: bool = False
    noise: BoardNoise = QUIET

    @cached_property
    def own(self) -> Configuration:
        """How it runs without clmap."""
        return Machine(self.board.topology).own(self.home)


class Cost(NamedTuple):
    time_s: float
    energy_j: float
    latencies_s: Sequence[float] = ()
    """Of each frame."""


class Guide(Protocol):
    """What decides where launches run."""

    def launch(self, launch: TraceLaunch, most: int) -> int:
        """Has the process `enqueue` at least one of these launches, and gives their number."""

    def transferred(self, touch: Touch) -> None: ...

    def begin_frame(self, is_resting: bool) -> None: ...

    def end_frame(self, start_s: float) -> None: ...


class Warmth:
    """How settled the devices are for a sequence of launches."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._cold_s = 0.0
        self._seen: set[tuple[TraceKernel, str]] = set()

    def settle(self) -> None:
        self._cold_s = 0.0

    def cool(self, job: EngineJob, engine: Engine) -> None:
        """Slows the next job of the sequence."""
        if job.device != self.device:
            self.device, self._cold_s = job.device, _COLD_S
        job.cold_s, self._cold_s = self._cold_s, self._cold_s / 2
        if job.kernel and (job.kernel, job.device) not in self._seen:
            self._seen.add((job.kernel, job.device))
            time_s = engine.clocks.price(job.kernel, job.device).time_s
            job.amount += _FIRST_S / time_s + min(_FIRST_SHARE, _FIRST_LIMIT_S / time_s)


class BedProcess:
    def __init__(self, setup: ProgramOnBoard, seed: object = None) -> None:
        """With no seed, there is no noise."""
        self.setup = setup
        self.engine = Engine(
            setup.board, setup.governor, is_enclosed=setup.is_enclosed, background=setup.noise.background
        )
        self.slowness = None if seed is None else Slowness(setup.noise, setup.program.launches, seed)
        self.launches = 0
        self.copied: Callable[[int, EngineJob], None] | None = None
        """Is told of each copy between devices that has ended, with its bytes."""
        self._warmth = Warmth(setup.home)
        self._valid: dict[int, set[str]] = {}
        """The devices that have each buffer's contents."""
        self._latencies_s: list[float] = []
        self._frame_s = 0.0

    def play(self, guide: Guide, weights: Sequence[float] | None = None) -> Cost:
        """With `weights`, each phase is waited for, and counts so many times."""
        engine, time_s, energy_j = self.engine, 0.0, 0.0
        for index, phase in enumerate(self.setup.program.phases):
            start_s, start_j, is_frame = engine.now_s, engine.energy_j, phase.is_frame
            for _ in range(phase.rounds):
                if is_frame:
                    is_resting = bool(self._latencies_s) and self._latencies_s[-1] < self.setup.period_s
                    self._frame_s = engine.now_s
                    guide.begin_frame(is_resting)
                for step in phase.steps:
                    self._take(step, guide)
            if weights:
                engine.drain()
                time_s += (weights[index] - 1) * (engine.now_s - start_s)
                energy_j += (weights[index] - 1) * (engine.energy_j - start_j)
        engine.drain()
        return Cost(time_s + engine.now_s, energy_j + engine.energy_j, self._latencies_s)

    def enqueue(
        self,
        launch: TraceLaunch,
        device: str,
        times: int,
        host_s: float = 0.0,
        ended: Callable[[EngineJob], None] | None = None,
    ) -> EngineJob:
        """`host_s` is what each costs the host beyond the driver's own time."""
        engine, driver, first = self.engine, self.setup.board.drivers[device], self.launches
        self.launches += times
        amount = later = float(times)
        if slowness := self.slowness:
            amount = slowness.kernels[first + times] - slowness.kernels[first]
            later = slowness.host[first + times] - slowness.host[first + 1] + 1
        engine.work((later - 1) * launch.host_s + times * (driver.enqueue_s + host_s))
        lead_s = driver.latency_s * (times if launch.waits else engine.is_idle)
        lead_s += HANDOVER_S * (device != self._warmth.device)
        for touch in launch.touches:
            if self._valid.get(touch.buffer) != {device}:
                lead_s += self._bring(touch, device)
        job = EngineJob(launch.kernel, device, amount * launch.size * launch.effort, 0.0, lead_s, ended)
        self._warmth.cool(job, engine)
        engine.enqueue(job)
        return job

    def as_told(self, touches: Sequence[Touch]) -> Sequence[Touch]:
        """A buffer that has no contents yet is not read."""
        return [touch if touch.buffer in self._valid else touch._replace(reads=False) for touch in touches]

    def _copy(self, size_bytes: int) -> None:
        """Enqueues a copy between two devices."""
        copied = self.copied
        ended = None if copied is None else lambda job: copied(size_bytes, job)
        time_s = size_bytes * self.setup.board.copy_s_per_byte
        self.engine.enqueue(EngineJob(None, "", time_s, 0.0, HANDOVER_S, ended))

    def _take(self, step: Action, guide: Guide) -> None:
        engine, slowness = self.engine, self.slowness
        if isinstance(step, TraceLaunch):
            left, most = step.times, 1
            while left:
                noise = slowness.host[self.launches + 1] - slowness.host[self.launches] if slowness else 1.0
                engine.work(step.host_s * noise)
                if left > 1:
                    each_s = engine.clocks.price(step.kernel, self._warmth.device).time_s + step.host_s
                    most = max(1, int(_BULK_S / each_s))
                left -= guide.launch(step, min(left, most))
                if step.waits:
                    engine.drain()
        elif isinstance(step, Host):
            engine.work(step.time_s * (slowness.level[self.launches] if slowness else 1.0))
        elif isinstance(step, Transfer):
            guide.transferred(step.touch)
            handover_s = self._bring(step.touch, self.setup.home)
            engine.drain()
            engine.work(handover_s + step.touch.size_bytes * self.setup.board.copy_s_per_byte)
        else:
            engine.drain()
            if step is TraceMark.FRAME:
                self._latencies_s.append(engine.now_s - self._frame_s)
                guide.end_frame(self._frame_s)
                engine.sleep(self._frame_s + self.setup.period_s)

    def _bring(self, touch: Touch, device: str) -> float:
        """Makes the buffer valid there. Gives the time of a handover, if it is lent and not copied."""
        valid = self._valid.setdefault(touch.buffer, {device})
        is_lent = device not in valid and 0 < self.setup.board.lend_bytes <= touch.size_bytes
        if device not in valid and not is_lent:
            self._copy(touch.size_bytes)
        if touch.writes or is_lent:
            valid.clear()
        valid.add(device)
        return HANDOVER_S * is_lent


Plan = Mapping[str, Configuration]
"""By the kernel's name. One that it leaves out runs at home, under the machine's own settings."""


class Unaided:
    """Follows a plan at no cost but that of its switches and copies. With an empty one, there is no clmap."""

    def __init__(self, process: BedProcess, plan: Plan) -> None:
        self._process, self._plan, self._own = process, plan, process.setup.own

    def launch(self, launch: TraceLaunch, most: int) -> int:
        config, engine = self._plan.get(launch.kernel.name, self._own), self._process.engine
        if not engine.is_set(config):
            engine.drain()
            engine.stall(engine.set(config))
        self._process.enqueue(launch, config.device, most)
        return most

    def transferred(self, touch: Touch) -> None:
        pass

    def begin_frame(self, is_resting: bool) -> None:
        pass

    def end_frame(self, start_s: float) -> None:
        pass


def follow(
    setup: ProgramOnBoard, plan: Plan, seed: object = None, weights: Sequence[float] | None = None
) -> Cost:
    process = BedProcess(setup, seed)
    return process.play(Unaided(process, plan), weights)
