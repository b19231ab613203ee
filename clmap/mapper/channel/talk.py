"""One conversation with a thread of the program.

What answers a question is a generator. It yields where it has to wait, so that other threads and processes
are served meanwhile, and reads like the straight line that it is.
"""

import math
import socket
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from clmap.hardware.linux.pinning import Thread
from clmap.layer import messages
from clmap.mapper.channel import wire
from clmap.mapper.channel.wire import ProtocolError

_KEEP_ALIVE_S = 0.5
_SEND_PATIENCE_S = 30.0
_CHUNK_BYTES = 1 << 18
_LOOKS, _SHORTEST_REST_S, _LONGEST_REST_S = 4, 0.001, 0.01

_T = TypeVar("_T")


class Until(NamedTuple):
    """Yield this to wait. The answer is whether it came true in time."""

    is_true: Callable[[], object]
    patience_s: float
    expected_s: float = 0.0


Resumable: TypeAlias = Generator[Until | None, Any, _T]
"""Yielding None sends the orders so far, and gives the layer's reply."""


class Talk:
    def __init__(self, connection: socket.socket, pid: int) -> None:
        self.connection = connection
        self.pid = pid
        self.orders: list[tuple[Any, ...]] = []
        """These go with the next errand, or at the end."""
        self.has_granted = False
        self.descriptors: list[int] = []
        self.thread: Thread | None = None
        """The one that asks about launches."""
        self.answer: Resumable[None] | None = None
        self.until: Until | None = None
        self._received = bytearray()
        self._since_s = self._heard_s = 0.0
        self._is_their_turn = True

    @property
    def rest_s(self) -> float:
        """Until the next look at what it waits for. Each look takes a core from the program's kernels."""
        if self.until is None:
            return math.inf
        unforeseen_s = min((time.monotonic() - self._since_s) / _LOOKS, _LONGEST_REST_S)
        return max(self.until.expected_s / _LOOKS, unforeseen_s, _SHORTEST_REST_S)

    def errand(self, order: tuple[Any, ...]) -> Resumable[messages.ErrandResult]:
        self.orders.append(order)
        reply = yield None
        if len(reply) != 1 or type(reply[0]) is not messages.ErrandResult:
            raise ProtocolError("an errand had no outcome")
        return reply[0]

    def receive(self) -> list[Any] | None:
        """The next packet's records, once it is whole. Raises `EOFError` if the thread has hung up."""
        while self._is_their_turn:
            size = wire.packet_size(self._received) if len(self._received) >= wire.HEADER.size else None
            if size is not None and len(self._received) >= size:
                packet, self._received = bytes(self._received[:size]), self._received[size:]
                self._is_their_turn, self._heard_s = False, time.monotonic()
                return wire.decode(packet)
            try:
                data, descriptors, _, _ = socket.recv_fds(self.connection, _CHUNK_BYTES, 2)
            except BlockingIOError:
                break
            self.descriptors += descriptors
            if not data:
                raise EOFError
            self._received += data
        return None

    def advance(self, reply: list[Any] | None) -> bool:
        """Carry the answer on as far as it can go. Returns whether it is complete."""
        assert self.answer is not None
        while not self._is_their_turn:
            value: Any = reply
            if self.until is not None:
                now_s, value = time.monotonic(), bool(self.until.is_true())
                if not value and now_s < self._since_s + self.until.patience_s:
                    if now_s > self._heard_s + _KEEP_ALIVE_S:
                        self.send()
                    return False
            try:
                self.until = self.answer.send(value)
            except StopIteration:
                return True
            if self.until is None:
                self.send()
            else:
                self._since_s = time.monotonic()
        return False

    def send(self) -> None:
        self.has_granted |= any(type(order) is messages.Grant for order in self.orders)
        packet, self.orders, self._is_their_turn = wire.encode(self.orders), [], True
        try:
            sent = self.connection.send(packet)
        except BlockingIOError:
            sent = 0
        if sent < len(packet):
            self.connection.settimeout(_SEND_PATIENCE_S)
            self.connection.sendall(packet[sent:])
            self.connection.setblocking(False)
