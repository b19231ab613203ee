"""The service as root, on a tree, with clients that it must and must not serve."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest

from clmap.core.errors import ClmapWarning, InputError
from clmap.core.settings import Settings
from clmap.hardware.linux import run_folders, sysfs
from clmap.hardware.linux.leasing import link, wire
from clmap.hardware.linux.leasing.lease import Lease
from clmap.hardware.protocol import Caps
from clmap.keeper import server, service
from clmap.keeper.restore_record import RestoreRecord
from clmap.layer import start_record
from tests.hardware import trees
from tests.keeper.rig import eventually, keeper_pids
from tests.keeper.test_leases import heat, told

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the service runs only as root")

GROUP, ALICE, BOB = 54320, 54321, 54322
TERMS = {
    "number": 1,
    "pid": os.getpid(),
    "clocks": {},
    "programs": [],
    "sensors": False,
    "caps": [None, None],
}
# The machine may have no clmap group, and a test must not make one.
WITH_GROUP = f"""
import sys
sys.argv[0] = "clmap"
from clmap.cli.main import main
from clmap.keeper import service
service.find_group = lambda: {GROUP}
main()
"""


@pytest.fixture
def serve(root):
    trees.two_clusters(root)
    started, path = [], run_folders.socket_in(run_folders.SERVICE_FOLDER, root)

    def start(*flags):
        started.append(subprocess.Popen([sys.executable, "-c", WITH_GROUP, "service", *flags]))
        assert eventually(lambda: started[-1].pid in keeper_pids(root))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()
    for left in path.parent.glob(f"*{run_folders.root_key(root)}*"):
        left.unlink()


@contextmanager
def as_user(user, groups=(GROUP,)):
    """The kernel notes who a client is when it connects."""
    own_groups = os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(own_groups)


def connect(root, user=0, groups=(GROUP,)):
    with as_user(user, groups):
        connection = wire.new_socket()
        connection.connect(str(run_folders.socket_in(run_folders.SERVICE_FOLDER, root)))
    connection.settimeout(20)
    return connection


def ask(connection, kind, **fields):
    connection.send(wire.encode({"ask": kind, **fields}))
    return json.loads(connection.recv(1 << 17))


def test_members_share_the_clocks_and_see_each_other_but_hold_no_lease_for_each_other(root, serve):
    serve()
    before = trees.snapshot(root)
    alices, bobs = (subprocess.Popen(["cat", "-"], stdin=subprocess.PIPE, user=x) for x in (ALICE, BOB))
    with alices, bobs, connect(root, ALICE) as alice, connect(root, BOB) as bob:
        ask(alice, "lease", **TERMS | {"clocks": {"big": 600}, "programs": [alices.pid]})
        line = {
            "name": "cat",
            "goal": "edp",
            "config": None,
            "launches": 5,
            "frames": None,
            "late_frames": None,
        }
        alice.send(wire.encode({"ask": "program", "pid": alices.pid, **line}))
        state = ask(bob, "lease", **TERMS | {"clocks": {"big": 2000}, "programs": [alices.pid]})
        assert state["clocks"] == {"big": {"mhz": 600, "held_by": [alices.pid], "capped_by": None}}
        bob.send(wire.encode({"ask": "forget", "pid": alices.pid}))
        with connect(root, BOB) as onlooker:
            assert eventually(lambda: ask(onlooker, "status")["programs"] == [{"pid": alices.pid, **line}])
        bob.send(wire.encode({"ask": "lease", **TERMS, "clocks": {"big": 2000}, "programs": [bobs.pid]}))
        assert eventually(lambda: trees.set_mhz(root, 1) == 2000)
    assert eventually(lambda: trees.snapshot(root) == before)


def test_nobody_else_gets_in_even_if_the_sockets_mode_is_wrong(root, serve):
    serve()
    with pytest.raises(PermissionError):
        connect(root, ALICE, groups=())
    run_folders.socket_in(run_folders.SERVICE_FOLDER, root).chmod(0o666)
    with connect(root, ALICE, groups=()) as stranger:
        assert "does not serve" in json.loads(stranger.recv(4096))["refusal"]
        assert stranger.recv(4096) == b""


@pytest.mark.parametrize("fault", ["malformed", "oversized", "flooding"])
def test_a_bad_client_is_cut_off_and_another_keeps_its_clock(root, serve, lease, fault):
    serve()
    good = lease(clocks={"big": 600})
    packets = {"malformed": b"{", "oversized": b" " * 20_000, "flooding": wire.encode({"ask": "status"})}
    with connect(root) as bad:
        ask(bad, "lease", **TERMS | {"clocks": {"big": 2000}})
        with pytest.raises(ConnectionError):
            for _ in range(100_000):
                bad.send(packets[fault])
    assert eventually(lambda: told(good, "big") == trees.set_mhz(root, 1) == 600)


def test_one_user_cannot_take_every_connection(root, serve):
    serve()
    connections = [connect(root, ALICE) for _ in range(server.MAX_CLIENTS_OF_ONE_USER + 1)]
    assert "at most" in json.loads(connections[-1].recv(4096))["refusal"]
    with connect(root, BOB) as bob:
        assert ask(bob, "status")["clocks"] == []
    for connection in connections:
        connection.close()


def test_its_cap_binds_all_and_a_restart_restores_and_is_rejoined(root, serve, lease):
    heat(root, 95)
    before, first = trees.snapshot(root), serve("--max-temp", "50")
    client = lease(clocks={"big": 2000}, caps=Caps(max_temp=120))
    assert (client.mhz("big"), client.caps) == (200, Caps(50))
    first.kill()
    first.wait()
    with pytest.warns(ClmapWarning, match="until the clmap service is back"):
        client.follow()
    second = serve()
    assert eventually(lambda: trees.snapshot(root) == before)
    assert eventually(lambda: told(client, "big") == 2000)
    second.send_signal(signal.SIGTERM)
    assert (second.wait(), trees.snapshot(root)) == (0, before)


@pytest.mark.filterwarnings("ignore:.*holds the clocks")
@pytest.mark.parametrize("is_restart", [False, True])
def test_a_client_that_has_had_to_start_its_own_keeper_moves_to_the_service(root, serve, is_restart):
    first = serve() if is_restart else None
    before, client = trees.snapshot(root), Lease(root, lambda: {"little", "big"})
    with closing(client):
        client.ask(clocks={"big": 600})
        if first:
            first.terminate()
            first.wait()
        assert eventually(lambda: told(client, "big") == trees.set_mhz(root, 1) == 600)
        second = serve()
        with connect(root) as other:
            ask(other, "lease", **TERMS | {"clocks": {"big": 2000}})
            assert eventually(lambda: told(client, "big") == trees.set_mhz(root, 1) == 2000)
        assert eventually(lambda: told(client, "big") == trees.set_mhz(root, 1) == 600)
        assert eventually(lambda: keeper_pids(root) == [second.pid])
    assert trees.snapshot(root) == before


def test_a_second_service_is_refused(serve, clmap_cli):
    serve()
    done = clmap_cli("service")
    assert (done.returncode, "running already" in done.stderr) == (2, True)


@pytest.mark.parametrize("planted", ["another user's", "a link"])
@pytest.mark.parametrize("is_served", [True, False], ids=["the service", "a user's keeper"])
def test_a_planted_record_is_not_carried_out_and_stops_nothing(
    root, serve, lease, tmp_path, planted, is_served
):
    before, record = trees.snapshot(root), RestoreRecord(root, "clocks", tmp_path)
    record.save({f"{trees.CPU}/cpufreq/policy0/scaling_max_freq": "200000\n"})
    (copy,) = record._shared_copies()
    try:
        if planted == "a link":
            copy.unlink()
            copy.symlink_to(record.path)
        else:
            os.chown(copy, ALICE, ALICE)
            copy = copy.rename(copy.with_name(copy.name.replace("-0.json", f"-{ALICE}.json")))
        if is_served:
            serve()
        client = lease(clocks={"big": 600})
        assert client.mhz("big") == 600
        client.close()
        assert trees.snapshot(root) == before
    finally:
        copy.unlink(missing_ok=True)


def test_a_false_keeper_is_not_joined(root):
    path = run_folders.socket_in(run_folders.own_folder(), root)
    with wire.new_socket() as listener:
        listener.bind(str(path))
        with as_user(ALICE):
            listener.listen()
        try:
            assert link.join(root) is None
        finally:
            path.unlink()


def test_the_unit_is_hardened_and_refused_for_an_install_that_others_can_change(tmp_path, monkeypatch):
    (python := tmp_path / "my python" / "bin").parent.mkdir()
    python.symlink_to("/bin/true")
    monkeypatch.setattr(sys, "executable", str(python))
    with monkeypatch.context() as patch:
        patch.setattr(service, "_exposed", lambda: iter(()))
        (unit := tmp_path / "clmap.service").write_text(service.unit(["--max-temp=70"]))
    assert f'ExecStart="{python}" -I -m clmap service --max-temp=70\n' in unit.read_text()
    if shutil.which("systemd-analyze"):
        done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        assert (done.returncode, "clmap.service" in done.stderr) == (0, False), done.stderr
    monkeypatch.setattr(sys, "path", [*sys.path, str(python.parent)])
    python.parent.chmod(0o777)
    with pytest.raises(InputError, match="can be changed by others than root"):
        service.unit([])
    assert python.parent in map(Path, service._exposed())


def test_its_own_flag_caps_a_program_that_would_have_had_no_mapper(root, serve, clmap_run):
    heat(root, 95)
    before, keeper = trees.snapshot(root), serve("--max-temp", "50")
    assert start_record.needs_mapper(Settings.load({}))
    program = clmap_run("--max-temp", "120", "sh", "-c", "echo ready; cat")
    other = clmap_run("sh", "-c", "echo ready; cat")
    program.communicate()
    assert sysfs.read_int(trees.policy_folder(root, 1) / "scaling_max_freq") == 200_000
    other.communicate()
    assert trees.snapshot(root) == before
    keeper.terminate()
    keeper.wait()
    assert not start_record.needs_mapper(Settings.load({}))


@pytest.mark.parametrize("is_served", [True, False], ids=["the service", "a user's keeper"])
@pytest.mark.parametrize("may_write", [False, True])
def test_a_lock_counts_only_from_a_user_who_may_set_the_clocks(
    root, serve, lease, clmap_cli, is_served, may_write
):
    if is_served:
        serve()
    if may_write:
        os.chown(governor := trees.policy_folder(root, 1) / "scaling_governor", 0, GROUP)
        governor.chmod(0o664)
    before, folder = trees.snapshot(root), os.open(root / trees.CPU, os.O_RDONLY)
    alice = {"user": ALICE, "extra_groups": [GROUP], "preexec_fn": lambda: fcntl.flock(2, fcntl.LOCK_EX)}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stderr=folder, **alice):
        os.close(folder)
        with pytest.warns(ClmapWarning, match="holds the clocks") if may_write else nullcontext():
            client = lease(clocks={"big": 600})
        assert "A running clmap process" in clmap_cli("restore").stdout
        assert trees.set_mhz(root, 1) == (None if may_write else 600)
    assert eventually(lambda: told(client, "big") == 600)
    client.close()
    assert trees.snapshot(root) == before
    for left in run_folders.own_folder().glob(f"*{run_folders.root_key(root)}.lock"):
        left.unlink()
