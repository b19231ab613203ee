"""The mapper's main loop. It serves one program and its children, and ends when they all have."""

import os
import select
import signal
import socket
import time
import warnings
from collections.abc import Callable
from contextlib import suppress

from clmap.core.errors import ClmapWarning, described, warn_once
from clmap.hardware.linux.leasing.wire import peer_of
from clmap.layer import messages
from clmap.mapper.channel.talk import Talk
from clmap.mapper.channel.wire import ProtocolError
from clmap.mapper.program.processes import Process
from clmap.mapper.program.workers import leave_jobs
from clmap.mapper.server import conversations
from clmap.mapper.server.services import Services
from clmap.mapper.server.session import Session
from clmap.mapper.server.starting import LISTENER, load, silence

_TICK_S = 0.05


def serve(root_pid: int, modules: list[str]) -> None:
    """`root_pid` is the process that first wanted a mapper. `modules` are loaded while nothing is asked."""
    server = _Server(socket.socket(fileno=LISTENER), root_pid)
    try:
        server.run(modules)
    finally:
        server.close()
    leave_jobs()
    # A worker's thread may still be waiting for a job that the helper now has.
    os._exit(0)


class _Server:
    def __init__(self, listener: socket.socket, root_pid: int) -> None:
        self._listener = listener
        self._root: Process | None = Process(root_pid)
        self._services = Services(root_pid)
        self._sessions: dict[int, Session] = {}
        self._talks: list[Talk] = []
        self._speaker: Session | None = None
        self._is_ending = False
        listener.setblocking(False)
        warnings.showwarning = self._show_warning  # type: ignore[assignment]
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ClmapWarning)
        signal.signal(signal.SIGTERM, self._end)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self, modules: list[str]) -> None:
        tick_at_s = 0.0
        while not self._is_ending:
            is_waiting = any(talk.until for talk in self._talks)
            tick_at_s = min([tick_at_s, *(session.due_s for session in self._sessions.values())])
            was_idle = self._is_idle
            left_s = 0.0 if modules and was_idle else max(tick_at_s - time.monotonic(), 0.0)
            has_exits = self._sleep(min([left_s, *(talk.rest_s for talk in self._talks)]))
            # Whatever a process said before it died is heard first.
            is_due = has_exits or time.monotonic() >= tick_at_s
            dead = [
                session
                for session in self._sessions.values()
                if is_due and (session.has_left or not session.process.is_alive())
            ]
            root_is_dead = is_due and self._root is not None and not self._root.is_alive()
            root_is_dead |= any(s.has_left and s.process.pid == self._services.root_pid for s in dead)
            self._accept()
            for session in self._sessions.values() if is_waiting or is_due else ():
                self._guarded(session, session.tick if is_due else session.catch_up)
            self._talks = [talk for talk in self._talks if self._serve(talk)]
            for session in dead:
                self._guarded(session, session.end)
                self._sessions.pop(session.process.pid, None)
            if root_is_dead:
                self._services.conclude()
                self._root = None
                if self._sessions:
                    silence(2)
            if is_due:
                self._services.tick()
                tick_at_s = time.monotonic() + _TICK_S
                self._is_ending |= not (self._root or self._sessions or self._talks or self._accept())
            if modules and was_idle and self._is_idle:
                load(modules.pop(0))

    @property
    def _is_idle(self) -> bool:
        """Before any launch, and with nothing to answer."""
        return not (self._services.has_launch or self._is_ending) and all(talk.until for talk in self._talks)

    def close(self) -> None:
        self._listener.close()
        for session in self._sessions.values():
            self._guarded(session, session.end)

    def _end(self, *_: object) -> None:
        # A service manager signals every process at once. The summary is for when the program has ended.
        self._is_ending |= self._services.summary_log is None or self._root is None

    def _sleep(self, time_s: float) -> bool:
        """Returns whether a process has ended, where the kernel can tell."""
        poll = select.poll()
        processes = [self._root, *(session.process for session in self._sessions.values())]
        exits = {process.exit for process in processes if process and process.exit is not None}
        for descriptor in (
            self._listener.fileno(),
            *exits,
            *(talk.connection.fileno() for talk in self._talks),
        ):
            poll.register(descriptor, select.POLLIN)
        return any(descriptor in exits for descriptor, _ in poll.poll(time_s * 1000))

    def _accept(self) -> bool:
        """Connections are served in the order that they came, so a build is heard of before its launch."""
        count = len(self._talks)
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                pid, user, _ = peer_of(connection)
                # A program that is already being served may have given up root since.
                if user == os.geteuid() or pid in self._sessions:
                    connection.setblocking(False)
                    self._talks.append(Talk(connection, pid))
                else:
                    connection.close()
        return len(self._talks) > count

    def _serve(self, talk: Talk) -> bool:
        """Returns whether the conversation goes on."""
        session = self._speaker = self._sessions.get(talk.pid) or self._meet(talk.pid)
        session.attend(talk)
        try:
            records = talk.receive()
            if talk.answer is None and records is not None:
                # A process that greets again has become another program, through exec.
                if session.has_greeted and any(isinstance(record, messages.Hello) for record in records):
                    self._guarded(session, session.end)
                    session = self._speaker = self._meet(talk.pid)
                talk.answer, records = conversations.answer(session, talk, records), None
            if talk.answer is None or not talk.advance(records):
                return True
            talk.orders.append(messages.End(for_good=session.is_off))
            talk.send()
        except (EOFError, ConnectionError, TimeoutError):
            pass
        except ProtocolError as error:
            warn_once(f"a message makes no sense to the mapper: {error}.")
        except Exception as error:
            # The layer runs the launch at home, and stops asking.
            self._give_up(session, error)
            with suppress(OSError):
                talk.orders = [*session.take_notices(), messages.End(for_good=True)]
                talk.send()
        for descriptor in talk.descriptors:
            os.close(descriptor)
        talk.connection.close()
        return False

    def _meet(self, pid: int) -> Session:
        self._sessions[pid] = Session(Process(pid), self._services, self._sessions)
        return self._sessions[pid]

    def _guarded(self, session: Session, work: Callable[[], None]) -> None:
        self._speaker = session
        session.attend()
        try:
            work()
        except Exception as error:
            self._give_up(session, error)

    def _give_up(self, session: Session, error: Exception) -> None:
        warn_once(f"the program carries on unmapped, after an internal error ({described(error)}).")
        session.is_off = True
        with suppress(Exception):
            session.stop()

    def _show_warning(self, message: Warning | str, *_: object) -> None:
        session = self._speaker
        if session is not None and session.speaks_python:
            session.notices.append({"warning": str(message)})
        else:
            self._services.say(str(message), session.process.pid if session else None)
