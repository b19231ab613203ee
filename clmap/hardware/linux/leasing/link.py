"""A connection to the machine's service or to this user's own keeper, which is started if need be."""

import fcntl
import json
import os
import select
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clmap.core.files import state_dir
from clmap.core.settings import machine_caps
from clmap.hardware.linux import run_folders
from clmap.hardware.linux.leasing import wire

_START_S = 30.0


class KeeperConnection:
    """Its methods raise `OSError` once the keeper has gone."""

    def __init__(self, connection: socket.socket, *, is_service: bool) -> None:
        self.connection, self.is_service = connection, is_service
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send(self, ask: str, fields: Mapping[str, Any]) -> bool:
        return wire.send(self.connection, wire.encode({"ask": ask, **fields}))

    def receive(self, until_s: float = 0.0) -> dict[str, Any] | None:
        """None if nothing has come by then, on the clock of `time.monotonic`."""
        if not self._poll.poll(max(until_s - time.monotonic(), 0.0) * 1000):
            return None
        if not (packet := self.connection.recv(wire.MAX_ANSWER_BYTES, socket.MSG_DONTWAIT)):
            raise ConnectionResetError("the keeper has ended")
        return dict(json.loads(packet))

    def end(self, until_s: float) -> None:
        """Wait for the keeper to close its end, which it does once it has put the lease's settings back."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            while self.receive(until_s):
                pass


def keeper_command(
    root: Path, state: Path, caps: tuple[float | None, ...], group: int | None = None
) -> list[str]:
    """With a `group`, for the service. It loads no site package, but a child of it may."""
    script = Path(__file__).absolute().parents[3] / "keeper" / "start.py"
    folders = [folder for folder in sys.path[0 if sys.flags.safe_path else 1 :] if folder]
    return [
        sys.executable,
        "-I",
        "-S",
        str(script),
        str(root),
        str(state),
        json.dumps([caps, group, folders]),
    ]


def join(root: Path) -> KeeperConnection | None:
    """To a keeper that is running."""
    for path, user in run_folders.keeper_sockets(root):
        with suppress(OSError):
            return _connect(path, user)
    return None


def service_listens(root: Path) -> bool:
    """One that was killed leaves its socket."""
    with suppress(OSError):
        _connect(run_folders.socket_in(run_folders.SERVICE_FOLDER, root), 0).connection.close()
        return True
    return False


def start(root: Path) -> KeeperConnection:
    """To this user's own keeper. Raises `OSError` or `InputError` if none can be started."""
    import subprocess

    folder = run_folders.own_folder()
    path, command = run_folders.socket_in(folder, root), keeper_command(root, state_dir(), machine_caps())
    listener, lock = wire.new_socket(), os.open(folder, os.O_RDONLY)
    with listener:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return _connect(path, os.geteuid())
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            listener.listen(socket.SOMAXCONN)
        finally:
            os.close(lock)
        link = _connect(path, os.geteuid())
        # It forks at once, so this process is left with no child. Its listener is its standard input.
        try:
            subprocess.run(
                command,
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={
                    name: os.environ[name] for name in ("SUDO_UID", "LD_LIBRARY_PATH") if name in os.environ
                },
                start_new_session=True,
                timeout=_START_S,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            link.connection.close()
            path.unlink()
            raise OSError(f"the keeper did not start under {sys.executable}") from None
    return link


def _connect(path: Path, user: int) -> KeeperConnection:
    connection = wire.new_socket()
    try:
        # A keeper that is stopped takes no connection, and its queue may be full.
        connection.setblocking(False)
        connection.connect(str(path))
        connection.setblocking(True)
        if wire.peer_of(connection).user != user:
            raise PermissionError(f"{path}: another user is listening there")
    except OSError:
        connection.close()
        raise
    return KeeperConnection(connection, is_service=path.parent == run_folders.SERVICE_FOLDER)
