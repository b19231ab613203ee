"""Several programs at work on one board, event by event. It shares nothing with the keeper's own model.

Each repeats one round, which is recorded from the engine. A cluster's cores are divided evenly among the
threads that want them, and a CPU driver has a thread on each. A GPU runs one launch at a time, to its end, in
the order of their arrival. All clocks are at their top, since the highest request wins.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from clmap.testbed import loops
from clmap.testbed.engine import Engine, EngineJob
from clmap.testbed.process import BedProcess, Plan, ProgramOnBoard, Unaided

_INSTANT_S = 1e-10


class CrowdWork(NamedTuple):
    """It takes `time_s` with the board to itself. With no `part`, the host waits for its queue."""

    part: str = ""
    threads: int = 0
    """0 on a GPU."""
    time_s: float = 0.0
    is_queued: bool = False
    """Whether the host goes on meanwhile."""


class Round(NamedTuple):
    demands: Sequence[CrowdWork]
    period_s: float
    """Of a program with a deadline, or else 0."""


class Progress(NamedTuple):
    rounds_per_s: float
    late_share: float


class _Recorder(Engine):
    def __init__(self, setup: ProgramOnBoard, cluster: str) -> None:
        super().__init__(setup.board, setup.governor)
        self.demands: list[CrowdWork] = []
        self._host = setup.board.topology.cluster(cluster)

    def work(self, host_s: float) -> None:
        time_s = host_s * self.clocks.slowdown
        if self.demands and self.demands[-1].part and not self.demands[-1].is_queued:
            time_s += self.demands.pop().time_s
        self.demands.append(CrowdWork(self._host.name, 1, time_s))
        super().work(host_s)

    def enqueue(self, job: EngineJob) -> None:
        part, threads, each_s = self._host.name, 1, self.clocks.slowdown
        if job.kernel:
            part, threads = (
                (job.device, 0) if job.device in self.board.parts else (part, len(self._host.cpus))
            )
            each_s = self.clocks.price(job.kernel, job.device).time_s
        self.demands.append(
            CrowdWork(part, threads, job.amount * each_s + min(job.cold_s, each_s) + job.lead_s, True)
        )
        super().enqueue(job)

    def drain(self) -> None:
        self.demands.append(CrowdWork())
        super().drain()


def settled_round(setup: ProgramOnBoard, cluster: str, plan: Plan) -> Round:
    """The third, by which its buffers are where they stay."""
    recorded = []
    for rounds in (2, 3):
        process = BedProcess(loops.looped(setup, rounds))
        process.engine = recorder = _Recorder(setup, cluster)
        process.play(Unaided(process, plan))
        # Without the wait at the program's end.
        recorded.append(recorder.demands[:-1])
    return Round([x for x in recorded[1][len(recorded[0]) :] if x.time_s or not x.part], setup.period_s)


class _Task:
    __slots__ = ("left_s", "owner", "part", "threads")

    def __init__(self, owner: "_CrowdProgram", demand: CrowdWork) -> None:
        self.owner, self.part, self.threads, self.left_s = owner, demand.part, demand.threads, demand.time_s


class _CrowdProgram:
    def __init__(self, round_: Round) -> None:
        self.demands, self.period_s = round_
        self.at = self.rounds = self.late = 0
        self.started_s = 0.0
        self.host: _Task | None = None
        self.queue: deque[_Task] = deque()


class Crowd:
    def __init__(self, cores: dict[str, int], rounds: Sequence[Round]) -> None:
        """`cores` are by cluster."""
        self._cores, self._members = cores, [_CrowdProgram(x) for x in rounds]
        self._now_s = 0.0
        self._running: list[_Task] = []
        self._threads = dict.fromkeys(cores, 0)
        self._lines: dict[str, deque[_Task]] = {}
        """For each GPU, the launch that it runs and those that wait."""

    def run(self, time_s: float) -> list[Progress]:
        """For that long, and on until each has ended two rounds."""
        members, running = self._members, self._running
        for member in members:
            self._go_on(member)
        while self._now_s < time_s or any(member.rounds < 2 for member in members):
            speeds = {
                x: min(1.0, self._cores[x] / threads) for x, threads in self._threads.items() if threads
            }
            step_s = min([task.left_s / speeds.get(task.part, 1.0) for task in running])
            self._now_s += step_s
            for task in running:
                task.left_s -= step_s * speeds.get(task.part, 1.0)
            for task in [task for task in running if task.left_s < _INSTANT_S]:
                self._end(task)
        return [Progress(x.rounds / x.started_s, x.late / x.rounds) for x in members]

    def _go_on(self, member: _CrowdProgram) -> None:
        """Until the host has work to do, or must wait."""
        while member.host is None:
            if member.at == len(member.demands):
                spare_s = member.started_s + member.period_s - self._now_s
                member.at, member.rounds = 0, member.rounds + 1
                member.late += bool(member.period_s) and spare_s < 0
                member.started_s = self._now_s + max(spare_s, 0.0)
                if spare_s > 0:
                    member.host = _Task(member, CrowdWork("", 0, spare_s))
                    self._running.append(member.host)
                continue
            demand = member.demands[member.at]
            if not demand.part and member.queue:
                return
            member.at += 1
            if demand.is_queued:
                member.queue.append(_Task(member, demand))
                if len(member.queue) == 1:
                    self._start(member.queue[0])
            elif demand.part:
                member.host = _Task(member, demand)
                self._start(member.host)

    def _start(self, task: _Task) -> None:
        if task.threads:
            self._threads[task.part] += task.threads
        else:
            (line := self._lines.setdefault(task.part, deque())).append(task)
            if len(line) > 1:
                return
        self._running.append(task)

    def _end(self, task: _Task) -> None:
        member = task.owner
        self._running.remove(task)
        if task.threads:
            self._threads[task.part] -= task.threads
        elif line := self._lines.get(task.part):
            line.popleft()
            if line:
                self._running.append(line[0])
        if task is member.host:
            member.host = None
        else:
            member.queue.popleft()
            if member.queue:
                self._start(member.queue[0])
        self._go_on(member)
