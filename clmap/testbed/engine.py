"""A board at work, on a virtual clock: the host's thread, one in-order queue, the clocks, and the energy."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from clmap.core.config import Configuration
from clmap.policy.prediction import ANY
from clmap.testbed.boards import BedBoard
from clmap.testbed.governors import POLL_S, SAMPLE_S, Governors
from clmap.testbed.traces import Price, TraceKernel

_HELPING_SHARE = 0.5
"""Of its own speed, what the slower cluster adds to a CPU driver whose threads are on both."""
_LOWER_S, _MIGRATE_S = 2e-4, 5e-4
_HEATING_S, _THERMAL_POLL_S, _HYSTERESIS = 3.0, 0.25, 0.95
_INSTANT_S = 1e-12


@dataclass(slots=True, eq=False)
class EngineJob:
    """Launches of a kernel, or with no kernel, `amount` seconds of one core's work, such as a copy."""

    kernel: TraceKernel | None
    device: str
    amount: float
    """In settled launches."""
    cold_s: float = 0.0
    """The most by which cold caches can slow it. They never more than double its time."""
    lead_s: float = 0.0
    """From its turn in the queue until it starts."""
    ended: Callable[["EngineJob"], None] | None = None
    start_s: float = math.inf
    end_s: float = math.inf

    @property
    def time_s(self) -> float:
        return self.end_s - self.start_s


class ClockState:
    """One state of all the clocks and of the threads' masks, with what things cost in it."""

    def __init__(self, board: BedBoard, host: str, is_pinned: bool, mhz: tuple[tuple[str, int], ...]) -> None:
        self.mhz = dict(mhz)
        self.idle_w = board.base_w + sum(part.idle_w[self.mhz.get(x)] for x, part in board.parts.items())
        self.slowdown = board.cores[host].slowdown[self.mhz[host]]
        self.host_w = board.cores[host].watts[self.mhz[host]]
        used = [x for x in board.topology.clusters if x.name == host or not is_pinned]
        self.cores = sum(len(cluster.cpus) for cluster in used)
        self.shares_helpers = len(used) == len(board.topology.clusters)
        """Whether clmap's work in the background takes the program's cores."""
        self._hosts = {
            x.id: [y.name for y in used] if x.kind == "cpu" else [host] for x in board.topology.devices
        }
        self._prices: dict[tuple[TraceKernel, str], Price] = {}

    def price(self, kernel: TraceKernel, device: str) -> Price:
        if (price := self._prices.get((kernel, device))) is None:
            configs = (
                Configuration(x, self.mhz[x], device, self.mhz.get(device)) for x in self._hosts[device]
            )
            fastest, *others = sorted(kernel.prices[config] for config in configs)
            rate = 1 / fastest.time_s + _HELPING_SHARE * sum(1 / other.time_s for other in others)
            watts = fastest.watts + sum(other.watts for other in others)
            price = self._prices[kernel, device] = Price(1 / rate, watts)
        return price


_clocks = cache(ClockState)


class Engine:
    def __init__(
        self, board: BedBoard, governor: str, *, is_enclosed: bool = False, background: float = 1.0
    ) -> None:
        """A board that `is_enclosed` throttles once it has drawn more than its cooling allows.

        `background` is the share of a core that clmap's own work gets.
        """
        self.background = background
        self.now_s = self.energy_j = 0.0
        self.times_s, self.energies_j = [0.0], [0.0]
        """The energy used up to each moment at which the power changed."""
        self.background_s = 0.0
        """One core's work that clmap has still to do beside the program."""
        self.background_done_s = 0.0
        self.pinned: str | None = None
        self.held: dict[str, int] = {}
        self.caps: dict[str, int] = {}
        self.on_sample: Callable[[], None] | None = None
        """Is called at least every 50 ms, and may set `caps`."""
        self.board, self._governors = board, Governors(board, governor)
        topology = board.topology
        self._steps = {x.name: x.mhz for x in topology.clusters} | {
            x.id: x.mhz for x in topology.devices if x.mhz
        }
        fastest = topology.clusters[-1]
        self._helper_w = board.cores[fastest.name].watts[fastest.mhz[-1]]
        self._queue: deque[EngineJob] = deque()
        self._left_s = self._whole_s = self._job_w = self._duty = 0.0
        self._is_on_cpu = False
        self._host_s = self._workers_s = self._sampled_s = self._polled_s = 0.0
        self._busy_s = {device.id: 0.0 for device in topology.devices}
        self._next_sample_s = SAMPLE_S
        self._cooling_w = board.cooling_w if is_enclosed else math.inf
        self._heat_w, self._heated_s, self._heated_j = 0.85 * board.cooling_w, 0.0, 0.0
        self._throttled = [x for x in self._steps if x == fastest.name or x not in board.cores]
        self.clocks = self._in_force()

    @property
    def is_idle(self) -> bool:
        return not self._queue

    def enqueue(self, job: EngineJob) -> None:
        self._queue.append(job)
        if len(self._queue) == 1:
            self._start(job)

    def work(self, host_s: float) -> None:
        """The host does what takes so long on the fastest cluster at its top clock."""
        self._advance(host_s, math.inf, None, True)

    def stall(self, time_s: float) -> None:
        """The host waits for clmap, which keeps a core busy in its place."""
        self._advance(math.inf, self.now_s + time_s, None, True)

    def sleep(self, until_s: float, job: EngineJob | None = None) -> None:
        """Until then, or until `job` has ended."""
        self._advance(math.inf, until_s, job, False)

    def drain(self) -> None:
        if self._queue:
            self._advance(math.inf, math.inf, self._queue[-1], False)

    def is_set(self, config: Configuration) -> bool:
        return (
            self._cluster(config) == self.pinned
            and self.held.get(config.cluster) == config.mhz
            and self.held.get(config.device) == config.device_mhz
        )

    def set(self, config: Configuration) -> float:
        """Pins the threads and holds the clocks, and gives the time that this takes. Other GPUs stay held."""
        before, pinned = self.clocks.mhz, self._cluster(config)
        moves, self.pinned = pinned != self.pinned, pinned
        self.held = {
            x: mhz for x, mhz in self.held.items() if x not in self.board.cores and x != config.device
        }
        wanted = ((config.cluster, config.mhz), (config.device, config.device_mhz))
        self.held |= {part: mhz for part, mhz in wanted if mhz}
        self._next_sample_s = min(self._next_sample_s, self.now_s + SAMPLE_S)
        self._update()
        raises = (self.board.parts[x].raise_s for x, mhz in self.clocks.mhz.items() if mhz > before[x])
        return moves * _MIGRATE_S + max(_LOWER_S, sum(raises))

    def _cluster(self, config: Configuration) -> str | None:
        return None if config.cluster == ANY or len(self.board.cores) == 1 else config.cluster

    def _in_force(self) -> ClockState:
        governors, pinned, mhz = self._governors, self.pinned, []
        for part, asked in governors.mhz.items():
            is_unused = pinned and part != pinned and part in self.board.cores
            wanted = governors.resting_mhz[part] if is_unused else self.held.get(part, asked)
            mhz.append((part, min(wanted, self.caps[part]) if part in self.caps else wanted))
        return _clocks(self.board, pinned or governors.cluster, pinned is not None, tuple(mhz))

    def _update(self) -> None:
        clocks = self._in_force()
        if clocks is not self.clocks:
            self.clocks = clocks
            if self._queue:
                left = self._left_s / self._whole_s
                self._price(self._queue[0])
                self._left_s = left * self._whole_s

    def _start(self, job: EngineJob) -> None:
        job.start_s = self.now_s + job.lead_s
        self._is_on_cpu = job.kernel is not None and job.device not in self.board.parts
        self._price(job)
        self._left_s = self._whole_s

    def _price(self, job: EngineJob) -> None:
        if job.kernel is None:
            each_s, watts = self.clocks.slowdown, self.clocks.host_w
        else:
            each_s, watts = self.clocks.price(job.kernel, job.device)
        time_s = job.amount * each_s + (job.cold_s if job.cold_s < each_s else each_s)
        self._whole_s = time_s + job.lead_s
        self._duty = time_s / self._whole_s
        self._job_w = watts * self._duty

    def _advance(self, work_s: float, until_s: float, last: EngineJob | None, is_busy: bool) -> None:
        queue = self._queue
        while work_s > _INSTANT_S and self.now_s < until_s and (last is None or last.end_s > self.now_s):
            clocks, now_s, share = self.clocks, self.now_s, 1.0
            end_s = until_s if until_s < self._next_sample_s else self._next_sample_s
            step_s, watts = end_s - now_s, clocks.idle_w
            if queue:
                if self._is_on_cpu and (is_busy or self.background_s):
                    others = is_busy + self.background * (self.background_s > 0 and clocks.shares_helpers)
                    share = clocks.cores / (clocks.cores + others)
                step_s = min(step_s, self._left_s / share)
                watts += self._job_w * share
            if is_busy:
                step_s = min(step_s, work_s * clocks.slowdown / share)
                watts += clocks.host_w * share
            if self.background_s:
                speed = share * self.background
                step_s = min(step_s, self.background_s / speed)
                watts += self._helper_w * speed
                self.background_done_s += step_s * speed
                left_s = self.background_s - step_s * speed
                self.background_s = left_s if left_s > _INSTANT_S else 0.0
            if is_busy:
                work_s -= step_s * share / clocks.slowdown
                self._host_s += step_s
            self.now_s = end_s if step_s == end_s - now_s else now_s + step_s
            self.energy_j += watts * step_s
            self.times_s.append(self.now_s)
            self.energies_j.append(self.energy_j)
            if queue:
                job = queue[0]
                if self._is_on_cpu or job.kernel is None:
                    self._workers_s += step_s * self._duty
                else:
                    self._busy_s[job.device] += step_s * self._duty
                self._left_s -= step_s * share
                if self._left_s < _INSTANT_S:
                    queue.popleft().end_s = self.now_s
                    if queue:
                        self._start(queue[0])
                    if job.ended:
                        job.ended(job)
            if self.now_s >= self._next_sample_s:
                self._sample()

    def _sample(self) -> None:
        now_s, mhz = self.now_s, self.clocks.mhz
        elapsed_s = now_s - self._sampled_s
        self._governors.sample(
            elapsed_s, self._host_s / elapsed_s, self._workers_s / elapsed_s, self.pinned, mhz
        )
        self._host_s, self._workers_s, self._sampled_s = 0.0, 0.0, now_s
        if (elapsed_s := now_s - self._polled_s) >= POLL_S - _INSTANT_S:
            self._governors.poll({device: busy_s / elapsed_s for device, busy_s in self._busy_s.items()}, mhz)
            self._busy_s, self._polled_s = dict.fromkeys(self._busy_s, 0.0), now_s
        if now_s - self._heated_s >= _THERMAL_POLL_S:
            self._throttle()
        if self.on_sample:
            self.on_sample()
        is_held = (self.pinned or self._governors.cluster) in self.held
        self._next_sample_s = now_s + (POLL_S if is_held else SAMPLE_S)
        self._update()

    def _throttle(self) -> None:
        """As the kernel's `step_wise`: a step down while it is hot and warming, and up once it is cool.

        Heat is counted as the power that would keep the board at its present temperature.
        """
        elapsed_s = self.now_s - self._heated_s
        watts = (self.energy_j - self._heated_j) / elapsed_s
        self._heated_s, self._heated_j = self.now_s, self.energy_j
        self._heat_w = watts + (self._heat_w - watts) * math.exp(-elapsed_s / _HEATING_S)
        for part in self._throttled:
            steps = self._steps[part]
            position = steps.index(self.caps.get(part, steps[-1]))
            if watts > self._heat_w > self._cooling_w:
                self.caps[part] = steps[max(position - 1, 0)]
            elif self._heat_w < _HYSTERESIS * self._cooling_w and part in self.caps:
                self.caps[part] = steps[min(position + 1, len(steps) - 1)]
