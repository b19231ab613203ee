"""The keeper's loop: who may connect, how much each may send, and telling all of them what has changed."""

import math
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from clmap.hardware.linux.leasing import wire
from clmap.keeper.keeper import Keeper
from clmap.keeper.leases import Client
from clmap.keeper.requests import AskStatus, Request, RequestError, parse

MAX_CLIENTS = 512
MAX_CLIENTS_OF_ONE_USER = 128
REQUESTS_PER_S = 2000
BURST = 10_000
_STATUS_COST = 100
"""In requests. It reads the meters, and its answer is long."""
_NEWS_EVERY_S = 0.02
_SO_PEERGROUPS = 59
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    client: Client
    told: dict[str, Any] = field(default_factory=dict)
    credit: float = BURST
    credited_s: float = 0.0

    def charge(self, requests: int) -> None:
        now_s = time.monotonic()
        self.credit = min(self.credit + (now_s - self.credited_s) * REQUESTS_PER_S, BURST) - requests
        self.credited_s = now_s
        if self.credit < 0:
            raise RequestError(f"a client may send {REQUESTS_PER_S} requests a second.")

    def tell(self, message: dict[str, Any]) -> bool:
        """False if it has not read what it was told before."""
        with suppress(OSError):  # Its end shows at the next poll.
            if not wire.send(self.socket, wire.encode(message)):
                return False
        self.told = message
        return True


def _cost(request: Request) -> int:
    return _STATUS_COST if isinstance(request, AskStatus) else 1


class Server:
    """With a `group` it is the service: it also serves that group's members, and stays with no client."""

    def __init__(self, keeper: Keeper, listener: socket.socket, group: int | None) -> None:
        self._keeper, self._listener, self._group = keeper, listener, group
        self._connections: dict[int, _Connection] = {}
        self._poll = select.epoll()
        self._tick_s = 0.0
        self._news_at_s = math.inf
        keeper.while_waiting(self._serve_meanwhile)
        listener.setblocking(False)
        self._poll.register(listener, select.EPOLLIN)

    def run(self) -> None:
        """Until a signal, or until it is not needed. Everything that can be put back then is."""
        signals, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake)
        for number in _ENDING_SIGNALS:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._poll.register(signals, select.EPOLLIN)
        try:
            self._accept()
            while (self._connections or self._keeper.is_owing or self._group is not None) and self._turn(
                signals
            ):
                pass
        finally:
            self._keeper.leave(*self._keeper.clients)
            # While it still listens, no other keeper can have taken its name.
            with suppress(OSError):
                os.unlink(self._listener.getsockname())
            for connection in self._connections.values():
                connection.tell({})

    def _turn(self, signals: int) -> bool:
        """One request of each client that has any, so that none can keep the others waiting."""
        left_s = min(self._tick_s + self._keeper.period_s, self._news_at_s) - time.monotonic()
        ready = dict(self._poll.poll(None if left_s == math.inf else max(left_s, 0.0)))
        for descriptor in ready.keys() & self._connections.keys():
            self._serve(self._connections[descriptor])
        if self._listener.fileno() in ready or not self._connections:
            self._accept()
        if time.monotonic() >= self._tick_s + self._keeper.period_s:
            self._tick()
        if time.monotonic() >= self._news_at_s:
            self._tell_news()
        return signals not in ready

    def _serve_meanwhile(self) -> None:
        """An ending waits its turn, since its client takes the closing to mean that all is back."""
        for descriptor, _ in self._poll.poll(0):
            if connection := self._connections.get(descriptor):
                try:
                    flags = socket.MSG_DONTWAIT | socket.MSG_PEEK
                    request = parse(connection.socket.recv(wire.MAX_REQUEST_BYTES + 1, flags))
                except (OSError, RequestError):
                    continue
                if connection.credit >= _cost(request):
                    self._serve(connection)
        if time.monotonic() >= self._tick_s + self._keeper.period_s:
            self._tick_s = time.monotonic()
            if self._keeper.tick():
                self._tell_news()

    def _tick(self) -> None:
        self._tick_s = time.monotonic()
        if self._keeper.tick():
            self._news_at_s = self._tick_s
        for connection in list(self._connections.values()):
            # A child that native code has forked may keep a dead client's connection open.
            own = connection.client.watched.get(connection.client.peer.pid)
            if own and own.has_ended:
                self._close(connection)

    def _accept(self) -> None:
        try:
            new, _ = self._listener.accept()
        except OSError:
            return
        connection = _Connection(new, Client(wire.peer_of(new)), credited_s=time.monotonic())
        if refusal := self._refusal(connection):
            connection.tell({"refusal": refusal})
            new.close()
            return
        self._connections[new.fileno()] = connection
        self._keeper.clients.append(connection.client)
        self._poll.register(new, select.EPOLLIN)

    def _refusal(self, connection: _Connection) -> str | None:
        peer = connection.client.peer
        if peer.user != os.geteuid() and not self._is_member(connection):
            return "the keeper does not serve this user."
        own = sum(other.peer.user == peer.user for other in self._keeper.clients)
        if own >= MAX_CLIENTS_OF_ONE_USER or (len(self._connections) >= MAX_CLIENTS and peer.user != 0):
            return (
                f"the keeper serves {MAX_CLIENTS} clients at most, and {MAX_CLIENTS_OF_ONE_USER} of one user."
            )
        return None

    def _is_member(self, connection: _Connection) -> bool:
        if self._group is None or self._group == connection.client.peer.group:
            return self._group is not None
        try:
            groups = connection.socket.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024)
        except OSError:
            # Before Linux 4.13, or with over 256 groups. The socket's own mode has let it in.
            return True
        return (self._group,) in struct.iter_unpack("I", groups)

    def _serve(self, connection: _Connection) -> None:
        try:
            packet = connection.socket.recv(wire.MAX_REQUEST_BYTES + 1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return  # It was served during a wait.
        except OSError:
            packet = b""
        if not packet:
            self._close(connection)
            return
        try:
            request = parse(packet)
            connection.charge(_cost(request))
        except RequestError as error:
            self._close(connection, str(error))
            return
        if (answer := self._keeper.handle(connection.client, request)) is not None:
            connection.tell(answer)
            self._expect_news()

    def _close(self, connection: _Connection, refusal: str | None = None) -> None:
        """Its settings go back first: a client that is dying of a signal waits for the socket to close."""
        self._poll.unregister(connection.socket)
        del self._connections[connection.socket.fileno()]
        self._keeper.leave(connection.client)
        if refusal:
            connection.tell({"refusal": refusal})
        connection.socket.close()
        self._expect_news()

    def _expect_news(self) -> None:
        self._news_at_s = min(self._news_at_s, time.monotonic() + _NEWS_EVERY_S)

    def _tell_news(self) -> None:
        self._news_at_s = math.inf
        for connection in self._connections.values():
            if connection.client.has_lease:
                state = self._keeper.state(connection.client)
                if state != connection.told and not connection.tell(state):
                    self._news_at_s = time.monotonic() + 1.0
