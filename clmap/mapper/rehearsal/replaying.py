"""A worker's jobs on a recording. The program's process never runs a kernel for a rehearsal."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager, suppress
from statistics import median_low
from typing import IO

from clmap.core.timekeeper import Timekeeper
from clmap.mapper.program.binaries import Code
from clmap.mapper.program.devices import DeviceName
from clmap.mapper.program.driver_jobs import built, find_device
from clmap.mapper.program.opencl import DriverError
from clmap.mapper.rehearsal.proofs import Proof, Proofs
from clmap.mapper.rehearsal.replica import Replica
from clmap.mapper.rehearsal.scripts import ReplayReport, Script, Subject
from clmap.mapper.rehearsal.steps import (
    Blob,
    RecordedBuffer,
    RecordedLaunch,
    RecordedScalar,
    are_equal,
    connected,
)

_SHORT_S = 0.1
"""Launches that take less than this in all are run again: caches were cold, and a governor's clock low."""
_WARM_PASSES, _WARM_S = 256, 0.06
"""A GPU's governor looks at its load every 50 ms."""
_LEAST_PROFILED_SHARE = 0.25
"""Of a first run's time on the host's clock. If the driver gives less, its times are checked on a second."""


def warm_up(name: DeviceName, code: Code) -> None:
    """Does what a replay would have to do first."""
    import clmap.mapper.rehearsal.growth  # noqa: F401

    built(find_device(name), code)


def time_step(
    file: IO[bytes], name: DeviceName, step: RecordedLaunch, cpus: frozenset[int] | None, is_part: bool
) -> float:
    """A part always runs again, since any cost of starting would be scaled up with it."""
    with Replica(find_device(name), file) as replica, _pinned(replica, cpus):
        first = replica.time([step])
        return _warm_times(replica, [step])[0] if is_part else _settled(replica, [step], [first])[0]


def run_at_home(file: IO[bytes], name: DeviceName, step: RecordedLaunch) -> tuple[RecordedLaunch, float]:
    """For a launch that has not run in the program. Adds home's results to the file, and gives its time."""
    with Replica(find_device(name), file) as replica:
        first, arguments = replica.time([step]), list(step.arguments)
        for position, memory in enumerate(step.arguments):
            if isinstance(memory, RecordedBuffer) and memory.writes:
                with replica.opened(memory) as contents, open(file.fileno(), "ab", closefd=False) as stream:
                    arguments[position] = memory._replace(after=Blob(stream.tell(), len(contents)))
                    stream.write(contents)
        return step._replace(arguments=tuple(arguments)), _settled(replica, [step], [first])[0]


def rehearse(file: IO[bytes], script: Script) -> Iterator[ReplayReport]:
    """The times come first, since the program is held for them. What is proved is stored as it is found."""
    with Replica(find_device(script.device), file) as replica:
        replay = _Replay(replica, script)
        with _pinned(replica, script.cpus):
            yield from replay.run()
        yield from replay.look_closer()
    replay.store()
    yield replay.report
    if script.follows:
        replay.follow()
        replay.store()
        yield replay.report


class _Replay:
    def __init__(self, replica: Replica, script: Script) -> None:
        self.report = ReplayReport()
        self._replica, self._script = replica, script
        self._subjects = {at: subject for at, subject in enumerate(script.subjects) if subject}
        self._unsettled: list[int] = []
        """The steps that need more runs."""

    def run(self) -> Iterator[ReplayReport]:
        """Each launch starts from home's inputs, so its verdict does not depend on the others."""
        report, steps = self.report, self._script.steps
        firsts: dict[int, tuple[list[float], float]] = {}
        for at in (at for at in self._subjects if at >= self._script.first):
            is_late = sum(host_s for _, host_s in firsts.values()) > self._script.limit_s
            if is_late and any(self._subjects[at] == self._subjects[other] for other in firsts):
                continue
            with self._blaming(at):
                yield report
                first = self._replica.time([steps[at]])
                self._compare(at, with_nudges=False)
                firsts[at] = first
        report.in_hand = None
        if firsts:
            times_s = _settled(self._replica, [steps[at] for at in firsts], list(firsts.values()))
            report.times_s = dict(zip(firsts, times_s, strict=True))
        report.timed_at_s = time.monotonic()
        report.is_disturbed = report.timed_at_s > self._script.quiet_until_s
        per_item = defaultdict(list)
        for at, time_s in report.times_s.items():
            per_item[self._subjects[at]].append(time_s / math.prod(steps[at].global_size))
        for subject, own in per_item.items():
            self._note(subject, Proof(times={subject.timed_as: (median_low(own), report.is_disturbed)}))
        yield report

    def look_closer(self) -> Iterator[ReplayReport]:
        for at in self._unsettled:
            with self._blaming(at):
                yield self.report
                if at in self.report.times_s and not self.report.proofs[self._subjects[at].key].difference:
                    self._run_afresh(self._script.steps[at])
                    self._compare(at, with_nudges=True)
        self.report.in_hand = None
        failed = {self._subjects[at] for at in self.report.failures}
        for at in (at for at in self.report.times_s if self._subjects[at] not in failed):
            subject = self._subjects[at]
            self._note(subject, Proof(passes={subject.size_class: (time.time(), not subject.is_inexact)}))
            is_open = subject.wants_evidence and self.report.proofs[subject.key].has_same_bits is None
            if is_open and self._shows_fusing(self._script.steps[at]):
                self._note(subject, Proof(has_same_bits=self._fuses_alike(at)))

    def follow(self) -> None:
        """Only a chain that has been seen to repeat is cleared."""
        known, steps = Proofs(self._script.proofs), self._script.steps
        known.note(self.report.proofs)
        for chain in connected(steps, self._replica.file):
            counts = Counter(self._subjects[at] for at in chain if at in self._subjects)
            proofs = {subject: known.find(subject.key) for subject in counts}
            repeated = [s for s in counts if counts[s] > 1 and proofs[s].covers(s.size_class, repeats=False)]
            if chain[-1] < self._script.first or not (repeated or self._script.may_repeat):
                continue
            free = [
                s for s in counts if s.is_inexact and (not s.only_fuses or proofs[s].has_same_bits is False)
            ]
            if any(not proofs[subject].looseness for subject in free) and (found := self._growing(chain)):
                reason = f"its floats may differ on {self._script.device_id}, and {found}"
                for subject in free:
                    self._note(subject, Proof(looseness=reason))
            for subject in repeated:
                self._note(subject, Proof(passes={subject.size_class: (time.time(), True)}))

    def store(self) -> None:
        if self.report.proofs:
            Proofs(self._script.proofs).store(self.report.proofs)

    def _growing(self, chain: list[int]) -> str | None:
        from clmap.mapper.rehearsal.growth import growing

        steps, report = self._script.steps, self.report
        able = [steps[at] for at in chain if at not in report.failures and self._builds(steps[at])]
        each_s = {self._subjects[at]: report.times_s[at] for at in chain if at in report.times_s}
        return growing(self._replica.device, self._replica.file, able, sum(each_s.values()))

    def _compare(self, at: int, *, with_nudges: bool) -> None:
        """The step has just run."""
        step, subject, replica = self._script.steps[at], self._subjects[at], self._replica
        self._note(subject, Proof())
        for memory in step.written():
            assert memory.after is not None
            at_home = memory.after.read(replica.file)
            with replica.opened(memory) as there, ExitStack() as stack:
                if are_equal(at_home, there):
                    continue
                from clmap.mapper.rehearsal.comparing import compare, tolerances_for

                assert step.code is not None
                tolerances = tolerances_for(step.code.source, step.code.options)
                others = self._nudged(
                    stack.enter_context(Replica(replica.device, replica.file)), step, memory, tolerances
                )
                stack.callback(others.close)
                found = compare(at_home, there, memory.layout, others if with_nudges else (), tolerances)
            replica.note(memory, None)
            if found.is_in_doubt and not with_nudges:
                self._unsettled += [at] * (at not in self._unsettled)
                found = found._replace(difference=None)
            words = f"its argument {memory.name} differs on {self._script.device_id}"
            difference, looseness = (f"{words}: {each}" if each else "" for each in found[1:3])
            self._note(subject, Proof(difference, looseness, None if found.has_same_bits else False))

    def _nudged(
        self, replica: Replica, step: RecordedLaunch, result: RecordedBuffer, tolerances: Mapping[str, float]
    ) -> Generator[memoryview, None, None]:
        from clmap.mapper.rehearsal.nudging import nudges

        assert step.code is not None
        for nudge in nudges(step.code.source, tolerances):
            arguments = (
                each._replace(data=nudge.value(each.data, each.letter))
                if isinstance(each, RecordedScalar)
                else each
                for each in step.arguments
            )
            other = step._replace(arguments=tuple(arguments), code=step.code.with_source(nudge.source))
            if not self._builds(other):
                return
            replica.load(step)
            for memory in {memory.view: memory for memory in step.memories() if memory.before}.values():
                with replica.opened(memory, writes=True) as contents:
                    nudge.apply(contents, memory.layout)
            replica.enqueue(other)
            with replica.opened(result) as contents:
                yield contents

    def _shows_fusing(self, step: RecordedLaunch) -> bool:
        """Whether these inputs give other bits from a build that fuses otherwise. Zeros, for one, do not."""
        from clmap.mapper.rehearsal.nudging import unfused

        assert step.code is not None
        if not self._builds(other := step._replace(code=step.code.with_source(unfused(step.code.source)))):
            return False
        self._run_afresh(other)
        for memory in step.written():
            with self._replica.opened(memory) as contents:
                if memory.after and not are_equal(memory.after.read(self._replica.file), contents):
                    return True
        return False

    def _fuses_alike(self, at: int) -> bool:
        from clmap.mapper.rehearsal.fusing import fuses_by_one_rule

        step, home = self._script.steps[at], self._subjects[at].home
        assert step.code is not None
        return fuses_by_one_rule((self._replica.device, find_device(home)), step.code, step.kernel)

    def _run_afresh(self, step: RecordedLaunch) -> None:
        self._replica.forget()
        self._replica.load(step)
        self._replica.enqueue(step)

    def _builds(self, step: RecordedLaunch) -> bool:
        assert step.code is not None
        with suppress(DriverError):
            return bool(built(self._replica.device, step.code))
        return False

    def _note(self, subject: Subject, proof: Proof) -> None:
        self.report.proofs[subject.key] = self.report.proofs.get(subject.key, Proof()).then(proof)

    @contextmanager
    def _blaming(self, at: int) -> Iterator[None]:
        self.report.in_hand = at
        try:
            yield
        except DriverError as error:
            self.report.failures[at] = str(error)
            self._replica.forget()


def _settled(
    replica: Replica, steps: list[RecordedLaunch], firsts: list[tuple[list[float], float]]
) -> list[float]:
    """`firsts` has what `Replica.time` gave for each step's first run, which may have included compiling."""
    times_s, host_s = [profiled_s for (profiled_s,), _ in firsts], sum(host_s for _, host_s in firsts)
    if min(times_s) > 0 and max(_SHORT_S, _LEAST_PROFILED_SHARE * host_s) < sum(times_s) <= host_s:
        return times_s
    return _warm_times(replica, steps)


def _warm_times(replica: Replica, steps: list[RecordedLaunch]) -> list[float]:
    """The least of several runs: other work can only add to a time, and adds much to a short one."""
    passes: list[tuple[list[float], float]] = []
    # By the wall clock, since each pass also loads the buffers that it changes.
    until_s = time.monotonic() + _WARM_S
    while not passes or (len(passes) < _WARM_PASSES and time.monotonic() < until_s):
        passes.append(replica.time(steps))
    times_s = [min(own) for own in zip(*(profiled for profiled, _ in passes), strict=True)]
    host_s, profiled_s = min((host_s, sum(profiled)) for profiled, host_s in passes)
    if min(times_s) > 0 and Timekeeper().checked_s(profiled_s, host_s, "", None) == profiled_s:
        return times_s
    return [host_s] if len(steps) == 1 else [_warm_times(replica, [step])[0] for step in steps]


@contextmanager
def _pinned(replica: Replica, cpus: frozenset[int] | None) -> Iterator[None]:
    """Puts all threads, the driver's among them, on the cluster that the program's are on."""
    # A driver sizes its pool of threads by the mask that it starts under.
    replica.finish()
    before = os.sched_getaffinity(0)
    try:
        _set_masks(cpus)
        yield
    finally:
        _set_masks(cpus and before)


def _set_masks(cpus: Set[int] | None) -> None:
    for thread in os.listdir("/proc/self/task") if cpus else ():
        with suppress(OSError):
            os.sched_setaffinity(int(thread), cpus or ())
