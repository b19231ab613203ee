"""How far each kernel is from running on another device: its analysis, its builds, and its rehearsals."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from clmap.policy.questions import Readiness, Standing
from clmap.testbed import charges
from clmap.testbed.process import BedProcess
from clmap.testbed.traces import Mobility, TraceKernel

_WORKER = "the worker's start"


@dataclass(frozen=True, eq=False)
class RehearsalFinding:
    """What a rehearsal finds."""

    device: str
    times_s: Mapping[TraceKernel, Sequence[float]]
    is_rough: bool
    """Whether the program ran meanwhile."""


@dataclass
class Caches:
    """What lasts from one run of a program to the next, beside the policy's own memory."""

    backlog_s: dict[Hashable, float] = field(default_factory=dict)
    """For each job, the background work until it is done: 0 if it is. It goes on in the next run."""
    replays: list[RehearsalFinding] = field(default_factory=list)
    """Those that no policy has heard of."""
    rehearsed: set[tuple[TraceKernel, str]] = field(default_factory=set)
    seen: set[TraceKernel] = field(default_factory=set)
    """In an earlier run, which has shown what follows them."""


class BedTargets:
    def __init__(self, process: BedProcess, caches: Caches, *, is_approximate: bool) -> None:
        self.launches: Counter[TraceKernel] = Counter()
        self.is_approximate = is_approximate
        self._engine, self._drivers, self._caches = process.engine, process.setup.board.drivers, caches
        self._engine.background_s += max(caches.backlog_s.values(), default=0.0)
        self._opened: set[object] = set()
        """The other devices, their builds and their kernels that the program has loaded."""

    @property
    def has_worker(self) -> bool:
        return not self._left_s(_WORKER)

    def put_first(self, time_s: float) -> None:
        """Other work in the background, which the jobs that the last run left must wait for."""
        self._engine.background_s += time_s
        self._caches.backlog_s = {job: x and x + time_s for job, x in self._caches.backlog_s.items()}

    def standing(self, kernel: TraceKernel, device: str) -> Standing:
        is_proven = self.is_approximate or (kernel, device) in self._caches.rehearsed
        if self.analysis_s(kernel):
            return Standing(Readiness.HINDERED, "its source is being analysed", is_proven)
        if kernel.mobility is Mobility.DIFFERS and not self.is_approximate:
            if is_proven:
                return Standing(Readiness.BARRED, f"its results differ on {device}", False)
        elif not kernel.may_move(self.is_approximate):
            return Standing(Readiness.BARRED, "its results could change", False)
        is_new = kernel not in self._caches.seen and self.launches[kernel] < 2
        if kernel.mobility is Mobility.INEXACT and is_new and not self.is_approximate:
            return Standing(Readiness.HINDERED, "what follows it is not known yet", False)
        stage = Readiness.UNBUILT if self._left_s((kernel.source, device)) else Readiness.BUILT
        stage = Readiness.READY if (kernel, device) in self._opened else stage
        return Standing(stage, "", is_proven, self._engine.board.lend_bytes, is_warm=self.has_worker)

    def analysis_s(self, kernel: TraceKernel) -> float:
        """Starts its analysis, if need be, and gives the time until that is over."""
        self._queue(("analysis", kernel.source), charges.ANALYSIS_S)
        return self._left_s(("analysis", kernel.source)) / self._engine.background

    def build_ahead(self, kernel: TraceKernel, device: str) -> None:
        """The worker is started too."""
        self._queue((kernel.source, device), self._drivers[device].build_s)
        self._queue(_WORKER, charges.WORKER_S)

    def prepare(self, kernel: TraceKernel, device: str) -> None:
        """The program waits until the kernel is ready there."""
        if (kernel, device) not in self._opened:
            self._queue((kernel.source, device), self._drivers[device].build_s)
            self._wait((kernel.source, device), math.inf)
            self._engine.stall(
                self._drivers[device].open_s * (device not in self._opened)
                + charges.LOAD_S * ((kernel.source, device) not in self._opened)
                + charges.KERNEL_S
            )
            self._opened |= {device, (kernel.source, device), (kernel, device)}

    def wait_for_worker(self, kernel: TraceKernel, device: str, until_s: float = math.inf) -> bool:
        """Whether it can run the kernel there by then."""
        self.build_ahead(kernel, device)
        return self._wait((kernel.source, device), until_s) and self._wait(_WORKER, until_s)

    def finish_later(self, replay: RehearsalFinding, background_s: float) -> None:
        self._caches.replays.append(replay)
        if background_s:
            self._queue(replay, background_s)
        else:
            self._caches.backlog_s[replay] = 0.0

    def replays(self, known: Mapping[TraceKernel, object]) -> list[RehearsalFinding]:
        """Gives each that is over once, when a policy knows of its kernels."""
        over = [replay for replay in self._caches.replays if not self._left_s(replay)]
        self._caches.rehearsed.update((kernel, replay.device) for replay in over for kernel in replay.times_s)
        over = [replay for replay in over if replay.times_s.keys() <= known.keys()]
        for replay in over:
            self._caches.replays.remove(replay)
        return over

    def close(self, *, waits: bool = False) -> None:
        """`tune` waits for the background's work before its next run."""
        self._caches.seen.update(self.launches)
        self._caches.backlog_s = {
            job: self._left_s(job) * (not waits) for job in self._caches.backlog_s if job != _WORKER
        }

    def _queue(self, job: Hashable, time_s: float) -> None:
        """One helper does the jobs in turn."""
        if job not in self._caches.backlog_s:
            self._engine.background_s += time_s
            self._caches.backlog_s[job] = self._engine.background_done_s + self._engine.background_s

    def _left_s(self, job: Hashable) -> float:
        left_s = self._caches.backlog_s.get(job, math.inf) - self._engine.background_done_s
        return left_s if left_s > 1e-9 else 0.0

    def _wait(self, job: Hashable, until_s: float) -> bool:
        while (left_s := self._left_s(job)) and self._engine.now_s < until_s:
            self._engine.sleep(min(self._engine.now_s + left_s / self._engine.background, until_s))
        return not left_s
