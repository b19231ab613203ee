"""A keeper that has to wait for one clock's file goes on serving the others."""

import json
import os

from clmap.core.files import state_dir
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.leasing import wire
from clmap.hardware.protocol import Caps
from clmap.keeper.custody import Custody
from clmap.keeper.keeper import Keeper
from clmap.keeper.server import Server
from clmap.keeper.shares import Shares
from tests.hardware import boards, trees


def test_others_are_served_while_a_limit_that_a_driver_holds_is_being_read(root, monkeypatch):
    boards.devfreq(trees.two_clusters(root), "dmc", [528, 1068, 2112])
    trees.put(root / "class/devfreq/dmc", max_freq=1_068_000_000)
    ceiling, before = root / "class/devfreq/dmc/max_freq", trees.snapshot(root)
    listener, slow, quick, behind = (wire.new_socket() for _ in range(4))
    listener.bind(f"\0clmap-test-{os.getpid()}")
    listener.listen()
    server = Server(Keeper(Custody(root, state_dir()), Caps(), Shares([])), listener, None)
    for client in (slow, quick, behind):
        client.connect(listener.getsockname())
        client.setblocking(False)
        server._accept()

    def ask(client, **clocks):
        terms = {"number": 1, "pid": os.getpid(), "programs": [], "sensors": False, "caps": [None, None]}
        client.send(wire.encode({"ask": "lease", "clocks": clocks, **terms}))

    def told(client):
        return {name: x["mhz"] for name, x in json.loads(client.recv(1 << 17))["clocks"].items()}

    seen, write = [], sysfs.write

    def write_under_a_driver(path, text):
        if path == ceiling and int(text) > 1_068_000_000:
            if not seen:
                ask(quick, big=600)
                ask(behind, dmc=1068)
            seen.append(text)
            text = "1068000000\n"
        write(path, text)

    monkeypatch.setattr(sysfs, "write", write_under_a_driver)
    ask(slow, dmc=528)
    server._turn(-1)
    # Those two were answered before the memory's clock had been set, and the higher request has won.
    assert (told(quick), told(behind)["dmc"]) == ({"big": 600, "dmc": None}, None)
    assert told(slow) == {"big": 600, "dmc": 1068}
    for client in (slow, quick, behind):
        client.close()
    server._turn(-1)
    listener.close()
    assert trees.snapshot(root) == before
