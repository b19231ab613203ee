"""How a keeper and its clients talk: one JSON object in each packet of a Unix socket.

`keeper/requests.py` lists what a client may send. The keeper sends its state: as the answer to a lease, and
unasked whenever that has changed.
"""

import json
import socket
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

VERSION = 1
MAX_REQUEST_BYTES = 8192
MAX_ANSWER_BYTES = 1 << 17
MAX_TEXT = 100

_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    pid: int
    user: int
    group: int


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def peer_of(connection: socket.socket) -> Peer:
    """As the kernel vouches for it."""
    return Peer(
        *_CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    )


def encode(message: Mapping[str, Any]) -> bytes:
    return json.dumps({"version": VERSION, **message}, separators=(",", ":")).encode()


def send(connection: socket.socket, packet: bytes) -> bool:
    """Never waits: False if the other end is too far behind. Raises `OSError` if it has gone."""
    try:
        connection.send(packet, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
    except BlockingIOError:
        return False
    return True
