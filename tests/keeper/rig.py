"""Finding a test's own keeper, and running one inside the test's process."""

import json
import os
import signal
import socket
import time
from pathlib import Path

from clmap.core.files import state_dir
from clmap.core.process_stat import parse_stat
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.leasing import alarm, link, wire
from clmap.hardware.protocol import Caps
from clmap.keeper.custody import Custody
from clmap.keeper.keeper import Keeper
from clmap.keeper.leases import Client
from clmap.keeper.requests import parse
from clmap.keeper.shares import Shares


def eventually(condition, deadline_s=20):
    end_s = time.monotonic() + deadline_s
    while not (result := condition()) and time.monotonic() < end_s:
        time.sleep(0.01)
    return result


def keeper_pids(root):
    """Those that this test's runs started, which name its tree."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_bytes().split(b"\0")
        except OSError:
            continue
        if bytes(root) in words and any(word.endswith(b"keeper/start.py") for word in words):
            found.append(int(path.parent.name))
    return found


def kill_keeper(root):
    """Returns once its sockets have closed. Its command line is gone sooner than that."""
    (keeper,) = keeper_pids(root)
    os.kill(keeper, signal.SIGKILL)
    assert eventually(lambda: parse_stat(sysfs.read(Path(f"/proc/{keeper}/stat")).encode()) is None)


class _Link:
    """Hands each packet straight to the keeper, which looks at the machine whenever it is asked for news."""

    def __init__(self, keeper):
        self.connection = socket.socket(socket.AF_UNIX)
        self._keeper, self._answer, self._told = keeper, None, None
        self._client = Client(wire.Peer(os.getpid(), os.geteuid(), os.getegid()))
        keeper.clients.append(self._client)

    def send(self, ask, fields):
        self._answer = self._keeper.handle(self._client, parse(wire.encode({"ask": ask, **fields})))
        return True

    def end(self, until_s):
        self._keeper.leave(self._client)

    def receive(self, until_s=0.0):
        answer, self._answer = self._answer, None
        if answer is None and self._told is not None:
            self._told = None
            return None
        if answer is None:
            self._keeper.tick(checks=True)
        self._told = answer or self._keeper.state(self._client)
        return json.loads(wire.encode(self._told))


def keep_in_process(monkeypatch):
    """So that it sees a kernel that the test has patched in. Returns a list, which gets the keeper."""
    keepers = []

    def start(root):
        keepers[:] = keepers or [Keeper(Custody(root, state_dir()), Caps(), Shares([]))]
        return _Link(keepers[0])

    monkeypatch.setattr(link, "start", start)
    monkeypatch.setattr(alarm, "arm", lambda connection: None)
    return keepers
