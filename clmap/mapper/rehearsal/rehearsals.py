"""The mapper's side of rehearsals: what to record, when to hold the program, and what has come of it."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clmap.layer import messages
from clmap.layer.messages import Hindrance, Permit
from clmap.mapper.channel.talk import Resumable, Talk, Until
from clmap.mapper.program import guards
from clmap.mapper.program.devices import VisibleDevice
from clmap.mapper.program.guards import Obstacle
from clmap.mapper.program.launches import Launch
from clmap.mapper.program.targets import Target, Targets
from clmap.mapper.program.workers import Job
from clmap.mapper.rehearsal.recording import BYTES_PER_S, PATIENCE_MS, Recording
from clmap.mapper.rehearsal.scripts import ReplayReport, Script
from clmap.mapper.rehearsal.steps import RecordedLaunch, first_groups
from clmap.mapper.rehearsal.verdicts import Verdicts

MAX_STEPS = 256

_JOBS = "clmap.mapper.rehearsal.replaying"
_PATIENCE_S = 600.0
_BACKGROUND_S = 120.0
"""How long a replay may go on once the program has been let go."""
_COLD_S = 0.5
"""About what a worker takes to start and to load the drivers."""
_QUESTION_S = 3e-4
"""What it costs a launch to ask the mapper, as each does while a chain is recorded."""
_LEAST_GAP_S = 2.0
"""A chain has ended once other launches have gone on for this long, and for longer than it has taken."""


class Taken(NamedTuple):
    launch: Launch
    step: RecordedLaunch
    route: Hashable | None = None
    """None for a launch outside the chain."""


class Replayed(NamedTuple):
    device: str
    times_s: Mapping[Any, Sequence[float]]
    """By route."""
    obstacles: Mapping[Any, Obstacle]
    is_disturbed: bool
    """Whether the program ran meanwhile, so that the times are upper bounds."""


class Comparison(NamedTuple):
    time_s: float | None = None
    """Of the launch on the other device, if it ran there."""
    difference: str | None = None
    obstacle: Obstacle | None = None
    """Why nothing could be compared."""
    end_s: float = 0.0
    """About when it ended there."""


@dataclass(eq=False)
class _Rehearsal:
    device: VisibleDevice
    includes: Callable[[Any], bool]
    """Whether a route is one of the chain's."""
    launches: int
    """Those that are still to be recorded."""
    limit_s: float
    cpus: frozenset[int] | None
    recording: Recording = field(default_factory=Recording)
    taken: list[Taken] = field(default_factory=list)
    obstacles: dict[Hashable, Obstacle] = field(default_factory=dict)
    questions: int = 0
    began_s: float = field(default_factory=time.monotonic)
    last_s: float = field(default_factory=time.monotonic)
    is_closed: bool = False
    job: Job | None = None
    held_until_s: float = 0.0

    @property
    def left_s(self) -> float:
        return self.limit_s - self.recording.spent_s - self.questions * _QUESTION_S

    @property
    def holds_program(self) -> bool:
        is_timed = self.job is None or self.job.done or (self.job.result and self.job.result.timed_at_s)
        return not is_timed and time.monotonic() < self.held_until_s


class Rehearsals:
    """One at a time. What they show of the results goes to `verdicts`."""

    def __init__(self, targets: Targets, verdicts: Verdicts) -> None:
        self.verdicts = verdicts
        self._targets = targets
        self._worker = targets.urgent
        self._now: _Rehearsal | None = None
        self._wanted: dict[Hashable, tuple[Launch, VisibleDevice]] = {}
        self._warm: dict[Hashable, Job] = {}
        self._have_run: set[Hashable] = set()

    @property
    def is_busy(self) -> bool:
        return self._now is not None

    @property
    def is_recording(self) -> bool:
        """Meanwhile every launch must ask, and its grant must go through `record`."""
        return self._now is not None and (not self._now.is_closed or self._now.holds_program)

    def warm_up(self, launch: Launch, device: VisibleDevice) -> None:
        """Builds the program in the background, and then has the worker load it."""
        if not self.is_warm(launch, device):
            self._targets.start_ahead(launch, Target(device, device.site))
            self._wanted[launch.build, device.number] = launch, device
            self._load_what_is_built()

    def is_warm(self, launch: Launch, device: VisibleDevice) -> bool:
        """Whether a slice or a replay would begin at once."""
        if not self._worker.is_up:
            self._warm.clear()
        job = self._warm.get((launch.build, device.number))
        return job is not None and job.done

    def begin(
        self,
        device: VisibleDevice,
        includes: Callable[[Any], bool],
        launches: int,
        limit_s: float,
        cpus: frozenset[int] | None = None,
    ) -> None:
        """`cpus` are those of the cluster in force. The grants must then be revoked."""
        self._now = self._now or _Rehearsal(device, includes, launches, limit_s, cpus)

    def record(self, talk: Talk, launch: Launch, route: Hashable, grant: messages.Grant) -> Resumable[None]:
        """Gives the grant. After the last launch, the program is held while the worker times the chain."""
        now = self._now
        if now is None or now.is_closed:
            yield Until(lambda: now is None or not now.holds_program, _PATIENCE_S)
            talk.orders.append(grant)
            return
        now.questions += 1
        is_own, found = now.includes(route), self._obstacle(now.recording, launch, now.device)
        is_fed = any(now.recording.has_written(binding.root) for binding in launch.memories.values())
        # One that is held for its batch has no results yet.
        is_wanted = (is_own or is_fed) and not grant.flags & Permit.HOLD
        is_dear = is_wanted and not found and now.recording.new_bytes(launch) / BYTES_PER_S > now.left_s
        if not is_wanted or found or is_dear:
            talk.orders.append(grant)
        elif isinstance(step := (yield from now.recording.take(talk, launch, grant)), Obstacle):
            found = step
        elif not now.is_closed:
            # Only home's results can prove anything.
            is_judged = is_own and not grant.flags & Permit.MOVE
            now.taken.append(Taken(launch, step, route if is_judged else None))
        if is_own:
            now.launches, now.last_s = now.launches - 1, time.monotonic()
            now.obstacles |= {route: found} if found else {}
        has_ended = time.monotonic() - now.last_s > max(_LEAST_GAP_S, now.last_s - now.began_s)
        is_spent = is_dear or now.left_s <= 0 or len(now.taken) >= MAX_STEPS
        if not now.is_closed and (now.launches <= 0 or is_spent or has_ended):
            now.is_closed = True
            is_worth_holding = now.taken and now.left_s > (0 if self.is_warm(launch, now.device) else _COLD_S)
            if is_worth_holding and not (yield from talk.errand(messages.Drain(PATIENCE_MS))).hindrance:
                now.held_until_s = time.monotonic() + min(now.left_s, _PATIENCE_S)
            self._submit(now)
            yield Until(lambda: not now.holds_program, _PATIENCE_S)

    def poll(self) -> Replayed | None:
        """Gives each rehearsal once, when it is over."""
        self._load_what_is_built()
        now = self._now
        if now is None or now.job is None:
            return None
        if time.monotonic() > max(now.last_s, now.held_until_s) + _BACKGROUND_S:
            self._worker.cancel(now.job, "it took too long")
        if not now.job.done:
            return None
        self._now, times_s = None, dict[Hashable, list[float]]()
        report, failures = self._digest(now.job, now.taken, now.device)
        for at, time_s in report.times_s.items():
            times_s.setdefault(now.taken[at].route, []).append(time_s)
        obstacles = {route: found for route, found in now.obstacles.items() if route not in times_s}
        obstacles |= {now.taken[at].route: failure for at, failure in failures.items()}
        return Replayed(now.device.id, times_s, obstacles, report.is_disturbed)

    def end(self) -> None:
        """The run is over. What has been recorded is still replayed, by the helper if need be, and stored."""
        if self._now is not None:
            self._now.is_closed = True
            self._submit(self._now)

    def slice(
        self,
        talk: Talk,
        launch: Launch,
        device: VisibleDevice,
        limit_s: float,
        cpus: frozenset[int] | None = None,
    ) -> Resumable[float | Obstacle]:
        """The seconds that the launch would take at the pace of its first work-groups.

        They are infinite if those had at least half of the time, and did not end.
        """
        sizes = (
            can_slice(launch) and first_groups(launch.global_size, launch.local_size)
        ) or launch.global_size
        found = yield from self._time(talk, launch, device, sizes, limit_s, cpus)
        return found if isinstance(found, Obstacle) else found * launch.items / math.prod(sizes)

    def prove(self, talk: Talk, launch: Launch, device: VisibleDevice) -> Resumable[Obstacle | None]:
        """A GPU, unlike a CPU, can fail a launch that it has begun. So its first one runs on copies."""
        key = launch.kernel.identity, device.number
        if device.found.kind != "cpu" and key not in self._have_run:
            found = yield from self._time(talk, launch, device, launch.global_size, _PATIENCE_S, None)
            if isinstance(found, Obstacle) or found == math.inf:
                return found if isinstance(found, Obstacle) else _too_long(device)
            self._have_run.add(key)
        return None

    def compare(
        self, talk: Talk, launch: Launch, devices: Sequence[VisibleDevice], grant: messages.Grant | None
    ) -> Resumable[list[Comparison]]:
        """Rehearses one launch on each device, and waits for the verdicts.

        Without a grant the launch is not run, so home's results come from a worker too. Its time is then
        given last.
        """
        recording, at_home = Recording(), []
        step = yield from self.take(talk, recording, launch, devices, grant)
        if grant is None and isinstance(step, RecordedLaunch):
            step = step._replace(code=self._targets.code(launch, launch.home))
            job = self._worker.submit(f"{_JOBS}:run_at_home", launch.home.name, step, file=recording.file)
            yield from self._finish(job)
            step, time_s = job.result or (_failure(launch.home, job.error), None)
            at_home = [Comparison(time_s)]
        if isinstance(step, Obstacle):
            return [Comparison(obstacle=step)] * (len(devices) + (grant is None))
        found, taken = [], [Taken(launch, step, launch)]
        for device in devices:
            # A batch's launches are never recorded as a chain.
            found.append((yield from self.replay_last(recording, taken, device, follows=grant is None)))
        return found + at_home

    def take(
        self,
        talk: Talk,
        recording: Recording,
        launch: Launch,
        devices: Sequence[VisibleDevice],
        grant: messages.Grant | None,
    ) -> Resumable[RecordedLaunch | Obstacle]:
        """Records one launch with no limit of time, and gives its grant in any case."""
        for device in devices:
            if obstacle := self._obstacle(recording, launch, device):
                talk.orders += [grant] if grant else []
                return obstacle
        return (yield from recording.take(talk, launch, grant))

    def replay_last(
        self, recording: Recording, taken: Sequence[Taken], device: VisibleDevice, *, follows: bool = False
    ) -> Resumable[Comparison]:
        """With `follows`, the whole recording is then run on, to see whether a difference grows."""
        last = len(taken) - 1
        script = self._script(taken, device, follows)._replace(first=last, may_repeat=not last)
        job = self._worker.submit(f"{_JOBS}:rehearse", script, file=recording.file)
        yield from self._finish(job)
        report, failures = self._digest(job, taken, device)
        difference = self.verdicts.objection(taken[last].launch, device)
        return Comparison(report.times_s.get(last), difference, failures.get(last), report.timed_at_s)

    def fits(self, recording: Recording, launch: Launch, device: VisibleDevice) -> bool:
        """Whether the machine can spare the memory for the recording with this launch, and for its replay."""
        return recording.bytes_with(launch) <= self._targets.room_bytes(launch, device, sparing=False)

    def _time(
        self,
        talk: Talk,
        launch: Launch,
        device: VisibleDevice,
        sizes: tuple[int, ...],
        limit_s: float,
        cpus: frozenset[int] | None,
    ) -> Resumable[float | Obstacle]:
        recording = Recording()
        step = self._obstacle(recording, launch, device) or (yield from recording.take(talk, launch, None))
        if isinstance(step, Obstacle):
            return step
        if hindrance := (yield from talk.errand(messages.Drain(PATIENCE_MS))).hindrance:
            return guards.hindered(hindrance)
        step = step._replace(global_size=sizes, code=self._targets.code(launch, device))
        # As a job of its own, a build goes on when the time is over.
        self._load(launch, device)
        job = self._worker.submit(
            f"{_JOBS}:time_step", device.name, step, cpus, sizes != launch.global_size, file=recording.file
        )
        half_s = min(limit_s - recording.spent_s, _PATIENCE_S) / 2
        yield Until(lambda: job.done, half_s)
        has_begun = self.is_warm(launch, device)
        if not (yield Until(lambda: job.done, half_s)):
            self._worker.cancel(job, "")
            return math.inf if has_begun else _too_long(device)
        if job.error is not None:
            return _failure(device, job.error)
        return float(job.result)

    def _obstacle(self, recording: Recording, launch: Launch, device: VisibleDevice) -> Obstacle | None:
        if obstacle := guards.kernel_obstacle(launch, exact=False) or guards.device_obstacle(launch, device):
            return obstacle
        if launch.build.has_changed_header():
            return Obstacle("a header has changed since the program was built", lasting=True)
        if not self.fits(recording, launch, device):
            return guards.hindered(Hindrance.NO_ROOM)._replace(lasting=recording.is_empty)
        return None

    def _script(self, taken: Sequence[Taken], device: VisibleDevice, follows: bool) -> Script:
        steps = [each.step._replace(code=self._targets.code(each.launch, device)) for each in taken]
        subjects = [
            None if each.route is None else self.verdicts.subject(each.launch, device) for each in taken
        ]
        follows &= not all(self.verdicts.is_approximate(each.launch.name) for each in taken)
        return Script(device.name, device.id, steps, subjects, self.verdicts.path, follows=follows)

    def _submit(self, now: _Rehearsal) -> None:
        if now.job is None and all(each.route is None for each in now.taken):
            now.job = Job.finished(ReplayReport())
        elif now.job is None:
            now.last_s, script = time.monotonic(), self._script(now.taken, now.device, follows=True)
            script = script._replace(cpus=now.cpus, quiet_until_s=now.held_until_s, limit_s=now.left_s)
            now.job = self._worker.submit(f"{_JOBS}:rehearse", script, file=now.recording.file)

    def _finish(self, job: Job) -> Resumable[None]:
        if not (yield Until(lambda: job.done, _PATIENCE_S)):
            self._worker.cancel(job, "it took too long")

    def _digest(
        self, job: Job, taken: Sequence[Taken], device: VisibleDevice
    ) -> tuple[ReplayReport, dict[int, Obstacle]]:
        """Also gives why some of the steps have no verdict."""
        report: ReplayReport = job.result or ReplayReport()
        failures = {at: _failure(device, error) for at, error in report.failures.items()}
        if job.error is not None:
            own = (at for at, each in enumerate(taken) if each.route is not None)
            failures |= dict.fromkeys(
                own if report.in_hand is None else [report.in_hand], _failure(device, job.error)
            )
        for each in taken:
            self.verdicts.note(each.launch, device, report.proofs)
            self._warm[each.launch.build, device.number] = Job.finished(None)
        return report, failures

    def _load_what_is_built(self) -> None:
        for key, (launch, device) in list(self._wanted.items()):
            if self._targets.is_quick(launch, Target(device, device.site)):
                del self._wanted[key]
                self._load(launch, device)

    def _load(self, launch: Launch, device: VisibleDevice) -> None:
        if not self.is_warm(launch, device) and (key := (launch.build, device.number)) not in self._warm:
            code = self._targets.code(launch, device)
            self._warm[key] = self._worker.submit(f"{_JOBS}:warm_up", device.name, code)


def can_slice(launch: Launch) -> bool:
    """Work-groups have no order, so the first few begin a legal run, if none sees the grid's size."""
    summary = launch.kernel.summary
    return bool(summary and not summary.reads_grid and first_groups(launch.global_size, launch.local_size))


def _too_long(device: VisibleDevice) -> Obstacle:
    return Obstacle(f"a part of it took too long on {device.id}", lasting=False)


def _failure(device: VisibleDevice, error: str | None) -> Obstacle:
    return Obstacle(f"the launch failed on {device.id}, in a rehearsal: {error}", lasting=True)
