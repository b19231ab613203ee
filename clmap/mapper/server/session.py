"""One process of the program: its settings, its log, and the run that they have started."""

import json
import math
import os
import time
from collections.abc import Mapping
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, NamedTuple

from clmap.core import log
from clmap.core.errors import InputError
from clmap.core.settings import Settings, disabled
from clmap.hardware.linux.devices import FoundDevice
from clmap.hardware.linux.pinning import Thread
from clmap.layer import messages
from clmap.layer.loading import MAPPER_VARIABLES
from clmap.mapper.channel.ring import Ring
from clmap.mapper.channel.talk import Resumable, Talk, Until
from clmap.mapper.channel.wire import ProtocolError
from clmap.mapper.execution.setup import Setup, allowed_cpus
from clmap.mapper.log.decision_log import DecisionLog
from clmap.mapper.log.tickets import Tickets
from clmap.mapper.program.builds import Builds
from clmap.mapper.program.chains import ChainGuard
from clmap.mapper.program.devices import Devices
from clmap.mapper.program.processes import Process
from clmap.mapper.program.program import Program
from clmap.mapper.program.targets import Targets
from clmap.mapper.program.workers import Job
from clmap.mapper.server.run import Run
from clmap.mapper.server.services import Services

_TIMING_PATIENCE_S = 0.05
"""How long a reader of the log waits for the times of launches that have only just ended."""


class Surroundings(NamedTuple):
    """What a process was in when it spoke."""

    environment: dict[str, str]
    folder: Path
    overrides: Mapping[str, Any]
    """What `configure` was told."""


class Session:
    def __init__(self, process: Process, services: Services, others: Mapping[int, "Session"]) -> None:
        self.process = process
        self.notices: list[dict[str, Any]] = []
        self.speaks_python = False
        """Whether clmap's own Python is in the process, to show warnings as Python's."""
        self.is_off = self.has_greeted = False
        self.has_left = False
        """Whether it is done with this mapper, though it lives on, as `clmap compare` is after each run."""
        self.services = services
        self.others = others
        self.devices = Devices()
        self.builds = Builds(services.analyst, self.devices)
        self.program: Program | None = None
        self.run: Run | None = None
        self.log: DecisionLog | None = None
        self._tickets: Tickets | None = None
        self._counted = (0, 0)
        self._next_origin_s: float | None = process.started_s
        """The first run counts as having begun with the process."""
        self.refusal: str | None = None
        self._is_simulated = self._can_pin = False
        self.listing: Job | None = None
        self._thread = Thread(process.pid, process.pid)
        self._allowed = allowed_cpus(process.pid)

    def hear(self, talk: Talk, thread: int) -> None:
        """This thread has a question."""
        talk.thread = Thread(self.process.pid, thread if self._can_pin else 0)
        self.attend(talk)
        self.catch_up()

    def attend(self, talk: Talk | None = None) -> None:
        """What the platform is asked from here on is about this thread."""
        self.services.platforms.caller = self._thread = (talk and talk.thread) or self._thread

    def take_notices(self) -> list[messages.Notice]:
        notices, self.notices = self.notices, []
        return [messages.Notice(json.dumps(notice).encode()) for notice in notices]

    @property
    def due_s(self) -> float:
        """When it wants a tick out of turn, on the clock of `time.monotonic`."""
        return self.run.framing.due_s if self.run else math.inf

    def catch_up(self) -> None:
        if self.run is not None:
            self.run.catch_up()

    def tick(self) -> None:
        self.services.platforms.early_leases.tick(self.process.pid, has_runs=self.services.runs > 0)
        if self.run is not None and self.log is not None:
            self.run.tick()
            self.log.flush()
            if self.log.turn_over():
                self.run.describe_afresh()
        elif self.program is not None:
            for _ in self.program.ring.read():
                pass

    def end(self, bye: messages.Bye | None = None) -> None:
        """The process has ended, or is about to. One that has called `exit` has said `bye`."""
        if self.run is not None:
            self.run.catch_up(is_last=True)
            self.run.program.chains.save(bye, is_last=True)
        self.stop()
        self.end_early_lease()
        self.program = None
        for notice in self.notices:
            if "warning" in notice:
                self.services.say(notice["warning"], self.process.pid)
        self.notices.clear()

    def end_early_lease(self) -> None:
        self.services.platforms.early_leases.end(self.process.pid)

    def stop(self, *, keeps_log: bool = False) -> None:
        """End the run: the settings come back first, and then what it has learned is kept."""
        run, self.run = self.run, None
        if self.program is not None:
            self.program.ring.revoke_grants()
        if run is not None:
            self.services.runs -= 1
            try:
                run.finish()
                if self.log is not None:
                    self.log.flush(final=True)
            finally:
                run.setup.shared.leave(self.process.pid)
            run.save()
        if not keeps_log and self.log is not None and self.program is not None:
            waited_ns, copied_bytes = (
                now - then for now, then in zip(self._counts(), self._counted, strict=True)
            )
            decision_log, self.log, self._counted = self.log, None, self._counts()
            waited_s = waited_ns * 1e-9 - (run.informer.overlapped_s if run else 0.0)
            decision_log.close(overhead_s=max(0.0, waited_s), copied_bytes=copied_bytes)

    def _counts(self) -> tuple[int, int]:
        assert self.program is not None
        return self.program.ring["waited_ns"], self.program.ring["copied_bytes"]

    def greet(self, talk: Talk, hello: messages.Hello, surroundings: Surroundings) -> None:
        environment = surroundings.environment
        if not talk.descriptors:
            raise ProtocolError("a greeting without shared memory")
        # It may have been `clmap run` when it first spoke, and have become the program since.
        self.process.read_argv()
        self.devices.name_new()
        if parent := self.others.get(hello.forked_from):
            self.builds.inherit(parent.builds)
        # In another namespace, its threads' ids would name other threads here.
        self._can_pin = hello.pid == self.process.pid
        self._allowed = allowed_cpus(self.process.pid)
        targets = Targets(self.process, self.devices, environment)
        ring = Ring(talk.descriptors[0])
        self.program = Program(
            self.process,
            ring,
            self.devices,
            self.builds,
            targets,
            environment,
            self.services.next_start,
            ChainGuard(self.process, self.builds, environment, ring.revoke_grants),
        )
        self.services.has_context = self.has_greeted = True
        self.is_off = disabled(environment)
        self.adopt_variables(environment)
        try:
            if not self.is_off:
                self.start(
                    self.setup(self.settings(surroundings), self.devices.found),
                    environment,
                )
        except InputError as error:
            self.refusal = str(error)

    def settings(self, surroundings: Surroundings) -> Settings:
        environment, folder, overrides = surroundings
        with chdir(folder if folder.is_dir() else "/"):
            return Settings.load(overrides, environment, self.process.argv)

    def setup(self, settings: Settings, found: Mapping[str, FoundDevice]) -> Setup:
        shared = self.services.platforms.open(settings, found, self._allowed)
        return Setup(settings, shared, self.services.next_start.plans)

    def start(self, setup: Setup, environment: Mapping[str, str]) -> None:
        """Raises `InputError`, and changes nothing, if the log cannot be had."""
        program, services, path = self.program, self.services, setup.settings.log
        assert program is not None
        services.next_start.note_settings(setup.settings)
        services.begun_logs += [
            begun for begun in log.begun_logs(environment) if begun not in services.begun_logs
        ]
        keeps_log = (
            self.log is not None and self.log.path == path and self._is_simulated == setup.platform.simulated
        )
        if not keeps_log and path is not None and path.is_file():
            with suppress(OSError):
                os.close(log.open_log(path, services.begun_logs))
        recent = self.log.take_recent() if self.log is not None else ()
        self.stop(keeps_log=keeps_log)
        if self.log is None or self._tickets is None:
            self.log = DecisionLog(path, self.process, setup.header(), services.begun_logs)
            self._tickets = Tickets(self.log, self._tickets)
        self.log.restate(setup.header(), recent)
        self.log.file.limit_bytes = setup.settings.log_limit
        self._is_simulated, self.refusal = setup.platform.simulated, None
        if services.summary_log is not None and self.process.pid == services.root_pid:
            services.summary_log = path or services.summary_log
        setup.shared.users[self.process.pid] = program.ring.revoke_grants
        self.run = Run(program, setup, self._tickets, self._next_origin_s or time.monotonic())
        self._next_origin_s = None
        services.runs += 1

    def await_timings(self) -> Resumable[None]:
        self.catch_up()
        if self.run is not None and self.run.executor.is_timing:
            yield Until(lambda: self.run is None or not self.run.executor.is_timing, _TIMING_PATIENCE_S)

    def adopt_variables(self, environment: Mapping[str, str]) -> None:
        """A program may name another state folder or sysfs after it has imported clmap."""
        if self.services.runs <= (self.run is not None):
            for name in MAPPER_VARIABLES:
                if environment.get(name) != os.environ.get(name):
                    self.services.platforms.forget()
                    os.environ.pop(name, None)
                    os.environ.update({name: environment[name]} if name in environment else {})
