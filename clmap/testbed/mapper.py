"""The layer's and the mapper's stand-in: it asks a policy, carries its answers out, and charges for that."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from clmap.analysis.summary import LaunchShape
from clmap.core.config import HOME, Configuration
from clmap.policy.answers import Answer, Await, BuildAhead, Choice, MakeReady, Revoke, Slice
from clmap.policy.events import Capped, Copied, Delayed, FrameEnded, Launched, Rehearsed, Sliced, Timed, Used
from clmap.policy.prediction import ANY, Predict, Prediction
from clmap.policy.questions import Route, Situation, Touch
from clmap.testbed import charges
from clmap.testbed.engine import EngineJob
from clmap.testbed.meters import BedMeter
from clmap.testbed.policies import BedOutcome, Brief, Starter
from clmap.testbed.process import BedProcess
from clmap.testbed.rehearsals import BedRehearsal, BedWorker
from clmap.testbed.ring import BedRing
from clmap.testbed.targets import BedTargets
from clmap.testbed.traces import TraceKernel, TraceLaunch

_MAX_ANSWERS = 10_000

Watcher = Callable[[float, str, Answer], None]
"""Is told each answer, with its time and what it was about."""


class Breach(Exception):
    """A policy has asked for something that clmap must never do."""


@dataclass(slots=True)
class BedGrant:
    route: Route
    config: Configuration
    """The one really in force."""
    left: int
    timed_first: int
    timed_every: int
    untimed: int = 0
    """Launches since the last timed one."""


class Mapper:
    def __init__(
        self,
        process: BedProcess,
        targets: BedTargets,
        starter: Starter,
        brief: Brief,
        meter: BedMeter | None = None,
        watcher: Watcher | None = None,
        *,
        waits: bool = True,
        learns: bool = True,
        holds_clocks: bool = False,
    ) -> None:
        """Unless the program `waits` for the mapper to start, its launches run unseen until then.

        `holds_clocks` says whether the last plan did.
        """
        self.questions, self.delayed_s = 0, 0.0
        self._process, self._engine, self._home = process, process.engine, process.setup.home
        self._targets, self._brief, self._watcher = targets, brief, watcher
        self._policy = starter(
            brief._replace(predict=brief.predict and partial(self._predict, brief.predict))
        )
        self._grants: dict[TraceKernel, BedGrant] = {}
        self._ring = BedRing(self._policy, self._engine, meter, self._obey)
        self._routes: dict[TraceKernel, Route] = {}
        self._asked: dict[TraceKernel, Route] = {}
        """The routes that the policy has been asked about."""
        self._kernels: dict[Route, TraceKernel] = {}
        self._recording: BedRehearsal | None = None
        self._timed: deque[EngineJob] = deque()
        self._timings = 0
        self._tick_s, self._watch_s = charges.TICK_S, 0.0
        self._wants_uses = self._policy.wants_uses
        self._caps: dict[str, int] = {}
        self._predicted: set[Route] = set()
        self._owed_s = 0.0
        """The mapper's own work, for which the next question waits."""
        self._keeper_s = charges.KEEPER_S * (not holds_clocks)
        self._paced: Configuration | None = None
        self._frame_delayed_s, self._frame_clocks = 0.0, self._settings()
        self._start_s = charges.START_S if learns else charges.FOLLOWER_S
        targets.put_first(self._start_s + charges.KEEPER_S * holds_clocks)
        self._waits, self._is_up = waits, False
        process.copied = lambda size_bytes, job: self._ring.add(Copied(size_bytes, job.time_s))

    def launch(self, launch: TraceLaunch, most: int) -> int:
        process, kernel = self._process, launch.kernel
        if not self._is_up and not self._has_started():
            process.enqueue(launch, self._home, most, charges.LAUNCH_S)
            return most
        if self._engine.now_s >= self._tick_s:
            self._hear(self._engine.now_s // charges.TICK_S * charges.TICK_S)
        grant = self._grants.get(kernel)
        if grant is None or not grant.left:
            grant = self._ask(launch)
        route, config = grant.route, grant.config
        host_s = charges.LAUNCH_S + charges.MOVED_S * (config.device != self._home)
        if self._recording:
            most = 1
            self._record(self._recording, route, launch)
        if self._wants_uses:
            most, host_s = 1, host_s + charges.USES_S
            self._ring.add(Used(route, process.as_told(launch.touches)))
        if grant.timed_first or grant.untimed + 1 == grant.timed_every:
            most, grant.untimed, grant.timed_first = 1, 0, max(grant.timed_first - 1, 0)
            self._timings += 1
            ended = partial(self._ended, self._timings)
            self._timed.append(process.enqueue(launch, config.device, 1, host_s + charges.TIMED_S, ended))
            self._ring.add(Launched(route, config, 1, self._timings, kernel.items * launch.size))
        else:
            if most > 1:
                most = min(
                    most, grant.left, grant.timed_every - grant.untimed - 1 if grant.timed_every else most
                )
            grant.untimed += most
            self._ring.count(route, config, most)
            process.enqueue(launch, config.device, most, host_s)
        grant.left -= most
        self._targets.launches[kernel] += most
        if self._recording and self._recording.is_full:
            self._replay(self._recording, may_hold=True)
        return most

    def transferred(self, touch: Touch) -> None:
        if (self._is_up or self._waits) and self._wants_uses:
            self._ring.add(Used(None, self._process.as_told([touch])))
        if self._recording and touch.writes:
            self._recording.overwritten(touch.buffer)

    def begin_frame(self, is_resting: bool) -> None:
        engine, self._frame_delayed_s = self._engine, self.delayed_s
        if self._brief.deadline_s is not None and self._has_started():
            self._hear(engine.now_s)
            choice = self._policy.pace(engine.now_s, is_resting)
            if choice is not None:
                self._pace(choice, is_resting)
        self._frame_clocks = self._settings()

    def end_frame(self, start_s: float) -> None:
        if self._brief.deadline_s is not None and self._is_up:
            waited_s, is_typical = (
                self.delayed_s - self._frame_delayed_s,
                self._settings() == self._frame_clocks,
            )
            self._ring.add(FrameEnded(start_s, self._engine.now_s, waited_s, is_typical))

    def finish(self) -> BedOutcome:
        if self._recording:
            self._replay(self._recording, may_hold=False)
        self._hear(self._engine.now_s)
        # The answers to what it has just asked of the meter.
        self._hear(self._engine.now_s)
        outcome = self._policy.finish(self._engine.now_s)
        for build in outcome.builds:
            self._build_ahead(*build)
        return outcome

    def _obey(self, reply: Revoke | BuildAhead) -> None:
        if isinstance(reply, Revoke):
            self._grants.clear()
        else:
            self._build_ahead(*reply)

    def _build_ahead(self, route: Route, device: str) -> None:
        self._targets.build_ahead(self._kernels[route], device)

    def _has_started(self) -> bool:
        engine = self._engine
        left_s = 0.0 if self._is_up else max(self._start_s - engine.background_done_s, 0.0)
        if left_s and self._waits:
            engine.background_s = max(engine.background_s - left_s, 0.0)
            engine.background_done_s += left_s
            self._owed_s += left_s
        self._is_up = self._waits or left_s < 1e-9
        return self._is_up

    def _hear(self, until_s: float) -> None:
        if until_s >= self._watch_s:
            self._watch_s = until_s + charges.WATCH_S
            self._read_back()
        for replay in self._targets.replays(self._asked):
            times_s = {self._asked[kernel]: own for kernel, own in replay.times_s.items()}
            standings = {self._asked[k]: self._targets.standing(k, replay.device) for k in replay.times_s}
            self._ring.add(Rehearsed(replay.device, times_s, replay.is_rough, standings))
        self._ring.tell(until_s)
        self._tick_s = (until_s // charges.TICK_S + 1) * charges.TICK_S
        self._wants_uses = self._policy.wants_uses

    def _ask(self, launch: TraceLaunch) -> BedGrant:
        kernel, route = launch.kernel, self._route(launch)
        for _ in range(_MAX_ANSWERS):
            self._wait_for_answer()
            self._hear(self._engine.now_s)
            others = {x: self._targets.standing(kernel, x) for x in route.places if x != self._home}
            answer = self._policy.choose(route, Situation(self._engine.now_s, others, True, kernel.can_slice))
            self._asked[kernel] = route
            if self._watcher:
                self._watcher(self._engine.now_s, route.name, answer)
            if self._owed_s:
                self._wait_for_answer(0.0)
                if isinstance(answer, Await):
                    # What it is for may have ended meanwhile.
                    continue
            self._wants_uses = self._policy.wants_uses
            if isinstance(answer, Choice):
                return self._grant(route, kernel, answer)
            self._do(answer, route, launch)
        raise Breach(f"{route.name}: the policy has given {_MAX_ANSWERS} answers and no choice.")

    def _wait_for_answer(self, question_s: float = charges.QUESTION_S) -> None:
        self.questions += bool(question_s)
        start_s, time_s, self._owed_s = self._engine.now_s, self._owed_s + question_s, 0.0
        self._engine.stall(time_s)
        self._delayed(start_s)

    def _delayed(self, start_s: float) -> None:
        if (time_s := self._engine.now_s - start_s) > 0:
            self.delayed_s += time_s
            self._ring.add(Delayed(time_s))

    def _do(self, answer: MakeReady | Slice | Await, route: Route, launch: TraceLaunch) -> None:
        engine = self._engine
        if isinstance(answer, Await):
            start_s, job = engine.now_s, self._timed[0] if self._timed else None
            engine.sleep(start_s + answer.patience_s, job)
            if job is None and engine.is_idle:
                self._delayed(start_s)
            return
        if isinstance(answer, Slice):
            engine.drain()
        start_s = engine.now_s
        if isinstance(answer, MakeReady):
            self._prepare(launch.kernel, answer.device)
        else:
            self._check(launch.kernel, answer.device)
            worker = BedWorker(self._process, self._targets, answer.device)
            self._ring.add(Sliced(route, answer.device, worker.slice_s(launch, answer.limit_s)))
        self._delayed(start_s)

    def _prepare(self, kernel: TraceKernel, device: str) -> None:
        if device != self._home:
            self._check(kernel, device)
            self._targets.prepare(kernel, device)

    def _check(self, kernel: TraceKernel, device: str) -> None:
        if device != self._home and (standing := self._targets.standing(kernel, device)).is_closed:
            raise Breach(f"{kernel.name} may not run on {device}: {standing.reason}.")

    def _grant(self, route: Route, kernel: TraceKernel, choice: Choice) -> BedGrant:
        if (device := choice.config.device) != self._home:
            start_s = self._engine.now_s
            self._prepare(kernel, device)
            self._delayed(start_s)
            if not self._targets.standing(kernel, device).is_proven:
                raise Breach(f"{kernel.name} has not been rehearsed on {device}, so it may not move there.")
        for other in choice.build_ahead:
            self._targets.build_ahead(kernel, other)
        self._switch(choice.config)
        if choice.revokes:
            self._grants.clear()
        if choice.rehearsal and not self._recording:
            self._recording = BedRehearsal(choice.rehearsal, self._process, self._targets)
        grant = self._grants[kernel] = BedGrant(
            route, self._in_force(choice.config), choice.repeats + 1, choice.timed_first, choice.timed_every
        )
        return grant

    def _pace(self, choice: Choice, is_resting: bool) -> None:
        if self._watcher and choice.config != self._paced:
            self._watcher(self._engine.now_s, "frame", choice)
        config, before = choice.config, self._paced
        if is_resting and before and (before.cluster, before.device) == (config.cluster, config.device):
            # The clocks change while the program rests, and the grants go on.
            self._switch(config, is_free=True)
            for grant in self._grants.values() if config != before else ():
                device_mhz = config.device_mhz if grant.config.device == config.device else None
                grant.config = self._in_force(replace(grant.config, mhz=config.mhz, device_mhz=device_mhz))
        else:
            if not self._engine.is_set(config):
                self._wait_for_answer()
            self._switch(config)
            if config != before:
                self._grants.clear()
        if choice.revokes:
            self._grants.clear()
        self._paced = config

    def _in_force(self, config: Configuration) -> Configuration:
        mhz = self._engine.clocks.mhz
        return replace(
            config,
            mhz=config.mhz and mhz[config.cluster],
            device_mhz=config.device_mhz and mhz[config.device],
        )

    def _switch(self, config: Configuration, *, is_free: bool = False) -> None:
        engine, topology = self._engine, self._brief.machine.topology
        if engine.is_set(config):
            return
        if config.cluster == ANY and config.mhz is not None:
            raise Breach(f"{config}: a thread that is not pinned has no one clock.")
        topology.check(
            replace(config, cluster=topology.clusters[-1].name) if config.cluster == ANY else config
        )
        engine.drain()
        start_s, time_s = engine.now_s, (charges.SWITCH_S + engine.set(config)) * (not is_free)
        if engine.held:
            time_s, self._keeper_s = time_s + self._keeper_s, 0.0
        engine.stall(time_s)
        self._delayed(start_s)
        if not is_free:
            self._grants.clear()
        self._read_back()

    def _settings(self) -> object:
        engine = self._engine
        return engine.pinned, {part: engine.clocks.mhz[part] for part in engine.held}

    def _read_back(self) -> None:
        """As the keeper does: a cap shows on a clock that is held above it, and lasts until it changes."""
        engine = self._engine
        caps = {
            part: engine.caps[part]
            for part, mhz in engine.held.items()
            if part in engine.caps and (engine.caps[part] < mhz or engine.caps[part] == self._caps.get(part))
        }
        for part in sorted({part for part, _ in caps.items() ^ self._caps.items()}):
            self._ring.add(Capped(part, caps.get(part)))
            self._grants.clear()
        self._caps = caps

    def _record(self, recording: BedRehearsal, route: Route, launch: TraceLaunch) -> None:
        is_open = not self._targets.standing(launch.kernel, recording.asked.device).is_closed
        start_s = self._engine.now_s
        if recording.asked.includes(route) and is_open:
            recording.take(launch)
        else:
            recording.pass_over(launch)
        self._delayed(start_s)

    def _replay(self, recording: BedRehearsal, *, may_hold: bool) -> None:
        self._recording = None
        self._engine.drain()
        start_s = self._engine.now_s
        recording.replay(may_hold=may_hold)
        self._delayed(start_s)

    def _ended(self, timing: int, job: EngineJob) -> None:
        self._timed.popleft()
        self._ring.add(Timed(timing, job.end_s, job.time_s, has_helpers=bool(self._engine.background_s)))

    def _route(self, launch: TraceLaunch) -> Route:
        if (kernel := launch.kernel) not in self._routes:
            places = {
                x.id: HOME if x.id == self._home else x.id for x in self._brief.machine.topology.devices
            }
            size_bytes = sum(touch.size_bytes for touch in launch.touches)
            shape = LaunchShape((max(1, round(kernel.items * launch.size)),), transfer_bytes=size_bytes)
            route = self._routes[kernel] = Route(
                kernel.name, kernel.name, self._brief.goal, self._home, places, shape
            )
            self._kernels[route] = kernel
        return self._routes[kernel]

    def _predict(self, predict: Predict, route: Route, devices: frozenset[str]) -> Prediction | None:
        """A model needs the kernel's analysis. Only under a deadline is that waited for."""
        if route not in self._predicted:
            if (analysis_s := self._targets.analysis_s(self._kernels[route])) and not self._brief.deadline_s:
                return None
            self._owed_s += max(charges.MODEL_S * (not self._predicted) + charges.PREDICTION_S, analysis_s)
            self._predicted.add(route)
        return predict(route, devices)
