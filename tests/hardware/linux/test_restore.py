"""Real processes die in every way that we can think of, and the tree must be as it was."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from clmap.core.errors import ClmapWarning
from clmap.keeper.restore_record import RestoreRecord
from tests import drivers
from tests.hardware import trees
from tests.keeper.rig import eventually, keeper_pids, kill_keeper

IMPORTS = "import atexit, ctypes, os, signal, sys, threading, time"
CHANGE = """
    from clmap.hardware.platforms import open_platform
    platform = open_platform("host")
    platform.start_metering()
    platform.apply("big", 800)
"""
WAIT = "print('ready'); sys.stdin.readline()"
# A shell starts its background jobs with these two signals ignored.
AS_IN_A_TERMINAL = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""


@pytest.fixture
def before(root, monkeypatch, tmp_path):
    # These runs need no driver, and start much sooner with none.
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    yield trees.snapshot(trees.vendor_sensors(trees.two_clusters(root)))
    for scope in ("clocks", "sensors"):
        RestoreRecord(root, scope, tmp_path).delete()


@pytest.fixture
def run(start, root, before):
    """Starts a run, and returns once it has changed the tree."""

    def run_program(then="", *, first="", also="", **options):
        process = start(IMPORTS, first, CHANGE, also, WAIT, then, **options)
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        assert trees.set_mhz(root, 1) == 800
        assert (trees.vendor_sensor(root, 0x40) / "enable").read_text() == "1\n"
        return process

    return run_program


def proceed(process):
    process.stdin.write("\n")
    process.stdin.flush()


def abandon(process, root):
    kill_keeper(root)
    process.kill()
    process.wait()
    assert trees.set_mhz(root, 1) == 800


def leaves_no_trace(root, before, state_dir):
    gone = eventually(lambda: not keeper_pids(root))
    return gone and trees.snapshot(root) == before and not RestoreRecord(root, "clocks", state_dir).exists()


@pytest.mark.parametrize(("then", "status"), [("", 0), ("1 / 0", 1), ("sys.exit(7)", 7)])
def test_an_exit_restores_even_if_the_keeper_was_killed(run, root, before, state_dir, then, status):
    process = run(then)
    kill_keeper(root)
    proceed(process)
    assert process.wait() == status
    assert leaves_no_trace(root, before, state_dir)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signalled_run_does_not_die_until_the_tree_is_back(run, root, before, state_dir, number):
    process = run()
    (keeper,) = keeper_pids(root)
    os.kill(keeper, signal.SIGSTOP)
    try:
        process.send_signal(number)
        time.sleep(0.3)
        assert process.poll() is None
    finally:
        os.kill(keeper, signal.SIGCONT)
    assert process.wait() == -number
    assert trees.snapshot(root) == before
    assert leaves_no_trace(root, before, state_dir)


def test_sigterm_with_real_drivers_and_their_native_handlers(start, root):
    drivers.pocl()
    before = trees.snapshot(trees.two_clusters(root))
    process = start(IMPORTS, CHANGE, WAIT)
    assert (process.stdout.readline(), trees.set_mhz(root, 1)) == ("ready\n", 800)
    process.terminate()
    assert (process.wait(), trees.snapshot(root)) == (-signal.SIGTERM, before)


def test_sigterm_kills_a_run_that_hangs_in_native_code(run, root, before):
    hang = "libc = ctypes.PyDLL(None); lock = ctypes.create_string_buffer(64); libc.pthread_mutex_lock(lock)"
    process = run("print('hanging'); libc.pthread_mutex_lock(lock)", also=hang)
    proceed(process)
    assert process.stdout.readline() == "hanging\n"
    time.sleep(0.1)
    process.terminate()
    assert (process.wait(20), trees.snapshot(root)) == (-signal.SIGTERM, before)


def test_sigterm_still_kills_when_the_keeper_is_dead(run, root):
    process = run()
    kill_keeper(root)
    process.terminate()
    assert process.wait(20) == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM])
def test_a_signal_to_the_whole_process_group(run, root, before, state_dir, number):
    process = run(first=AS_IN_A_TERMINAL)
    os.killpg(process.pid, number)
    assert process.wait() == -number
    assert leaves_no_trace(root, before, state_dir)


def test_a_service_manager_that_signals_the_keeper_too(run, root, before, state_dir):
    process = run()
    os.kill(*keeper_pids(root), signal.SIGTERM)
    process.kill()
    assert leaves_no_trace(root, before, state_dir)


@pytest.mark.parametrize(
    "then",
    [
        "os._exit(0)",
        "os.execvp('cat', ['cat'])",
        "os.fork() or sys.stdin.read(); os._exit(0)",
        "ctypes.PyDLL(None).fork() or sys.stdin.read(); os._exit(0)",
        "import shutil; shutil.rmtree(os.environ['CLMAP_STATE_DIR']); os._exit(0)",
    ],
    ids=["_exit", "exec", "child outlives", "native child outlives", "state deleted"],
)
def test_endings_that_run_no_clean_up(run, root, before, state_dir, host, then):
    proceed(run(then))
    assert leaves_no_trace(root, before, state_dir)
    assert host().apply("big", 600).mhz == 600  # Nothing that lives on keeps the lock.


@pytest.mark.parametrize(
    "ending", ["sys.exit()", "platform.release(); sys.exit()", "os.kill(os.getpid(), 15)"]
)
def test_a_forked_child_restores_nothing(run, root, ending):
    process = run(also=f"if not os.fork(): {ending}\nos.wait(); time.sleep(0.1)")
    assert (process.poll(), trees.set_mhz(root, 1)) == (None, 800)


@pytest.mark.parametrize("when", ["first", "also"])
def test_the_programs_own_handler_works_and_keeps_its_clock(run, root, before, when):
    handler = "assert signal.signal(signal.SIGTERM, lambda *_: print('handled')) == signal.SIG_DFL"
    process = run(**{when: handler})
    process.terminate()
    assert (process.stdout.readline(), trees.set_mhz(root, 1)) == ("handled\n", 800)
    proceed(process)
    assert (process.wait(), trees.snapshot(root)) == (0, before)


def test_the_programs_own_faulthandler_is_kept(run):
    process = run(first="import faulthandler; faulthandler.register(signal.SIGTERM, chain=True)")
    process.terminate()
    assert "most recent call first" in process.stderr.read()


def test_the_keeper_is_light_and_out_of_the_programs_way(run, root):
    process = run(
        """
        os.close(1); os.close(2)
        try: os.wait()
        except ChildProcessError: sys.stdin.read()
        """
    )
    (keeper,) = keeper_pids(root)
    assert not any(name in Path(f"/proc/{keeper}/maps").read_text() for name in ("numpy", "pyopencl"))
    proceed(process)
    assert select.select([process.stdout], [], [], 20)[0]
    assert (process.stdout.read(), process.stderr.read(), keeper_pids(root)) == ("", "", [keeper])


def test_a_run_with_its_standard_streams_closed(start, root, before, state_dir):
    died_while_set = "os._exit(3 if platform.in_force().mhz == 800 else 4)"
    assert start(IMPORTS, "os.closerange(0, 3)", CHANGE, died_while_set).wait() == 3
    assert leaves_no_trace(root, before, state_dir)


def test_nothing_starts_until_something_is_written(start, root, before):
    process = start(IMPORTS, CHANGE.replace("platform.start_metering()", "").replace("800", "None"), WAIT)
    assert process.stdout.readline() == "ready\n"
    assert (keeper_pids(root), trees.snapshot(root)) == ([], before)


def test_a_killed_keeper_is_replaced_at_the_next_write(run, root, before, state_dir):
    process = run("platform.apply('big', 600); os._exit(0)")
    kill_keeper(root)
    proceed(process)
    process.wait()
    assert leaves_no_trace(root, before, state_dir)


def test_restore_command(run, root, before, state_dir, clmap_cli):
    abandon(run(), root)
    assert "restore" in [gap["topic"] for gap in json.loads(clmap_cli("doctor", "--json").stdout)["gaps"]]
    result = clmap_cli("restore")
    assert (result.returncode, "scaling_governor: ondemand" in result.stdout) == (0, True)
    assert leaves_no_trace(root, before, state_dir)
    assert clmap_cli("restore").stdout == "Nothing to restore.\n"


def test_restore_leaves_a_live_run_alone(run, root, clmap_cli):
    run()
    assert "running clmap process" in clmap_cli("restore").stdout
    assert trees.set_mhz(root, 1) == 800


def test_a_refused_restore_keeps_the_journal(run, root, before, clmap_cli):
    abandon(run(), root)
    governor = trees.policy_folder(root, 1) / "scaling_governor"
    governor.chmod(0o444)
    result = clmap_cli("restore")
    assert (result.returncode, "scaling_governor: cannot put back 'ondemand'" in result.stderr) == (2, True)
    governor.chmod(0o644)
    assert (clmap_cli("restore").returncode, trees.snapshot(root)) == (0, before)


@pytest.mark.parametrize("ending", [proceed, subprocess.Popen.kill], ids=["exit", "SIGKILL"])
def test_a_refused_restore_is_tried_again_and_only_where_it_was_refused(
    run, root, before, state_dir, host, ending
):
    process = run(also="platform.apply('little', 400); platform.apply('big', 800)")
    big, little = (trees.policy_folder(root, cpu) for cpu in (1, 0))
    (big / "scaling_governor").chmod(0o444)
    ending(process)
    process.wait()
    assert eventually(lambda: "policy0" not in RestoreRecord(root, "clocks", state_dir).path.read_text())
    trees.put(little, scaling_governor="powersave")
    other = host()
    with pytest.warns(ClmapWarning, match="cannot put back"):
        assert other.apply("little", 600).mhz == 600
        other.close()
    (big / "scaling_governor").chmod(0o644)
    assert eventually(lambda: not keeper_pids(root))
    assert (little / "scaling_governor").read_text() == "powersave\n"
    trees.put(little, scaling_governor="ondemand")
    assert leaves_no_trace(root, before, state_dir)


@pytest.mark.parametrize("same_state", [True, False])
def test_a_second_run_joins_the_first_and_the_higher_request_wins(
    run, root, before, host, monkeypatch, tmp_path, same_state
):
    process = run()
    if not same_state:
        monkeypatch.setenv("CLMAP_STATE_DIR", str(tmp_path))
    second = host()
    for asked, in_force in [(1600, 1600), (400, 800), (None, 800), (600, 800)]:
        assert (second.apply("big", asked).mhz, trees.set_mhz(root, 1)) == (in_force, in_force)
        assert second.is_outbid == (asked in (400, 600))
    assert len(keeper_pids(root)) == 1
    proceed(process)
    process.wait()
    assert eventually(lambda: second.check().mhz == trees.set_mhz(root, 1) == 600)
    second.release()
    assert trees.snapshot(root) == before


@pytest.mark.parametrize("same_state", [True, False])
def test_a_later_run_never_saves_a_dead_runs_settings(
    run, root, before, host, monkeypatch, tmp_path, same_state
):
    abandon(run(), root)
    if not same_state:
        monkeypatch.setenv("CLMAP_STATE_DIR", str(tmp_path))
    later = host()
    later.start_metering()
    later.apply("big", 1600)
    later.close()
    assert trees.snapshot(root) == before


def test_the_death_of_a_run_that_let_go_spares_the_next_ones_clock(run, root, host):
    process = run("platform.release(); print('released'); sys.stdin.readline(); os._exit(0)")
    proceed(process)
    assert process.stdout.readline() == "released\n"
    later = host()
    later.apply("big", 1600)
    proceed(process)
    assert eventually(lambda: (trees.vendor_sensor(root, 0x40) / "enable").read_text() == "0\n")
    assert trees.set_mhz(root, 1) == later.check().mhz == 1600


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_another_users_journal_is_heeded_and_only_their_sudo_carries_it_out(
    run, root, host, state_dir, monkeypatch
):
    monkeypatch.delenv("SUDO_UID", raising=False)
    abandon(run(), root)
    journal = RestoreRecord(root, "clocks", state_dir)
    journal.path.unlink()
    (copy,) = journal._shared_copies()
    for path in (copy, trees.policy_folder(root, 1) / "scaling_governor"):
        os.chown(path, 12345, 12345)
    try:
        with pytest.warns(ClmapWarning, match="another user"):
            blocked = host()
            assert (blocked.apply("big", 1600).mhz, trees.set_mhz(root, 1)) == (800, 800)
        blocked.close()
        assert eventually(lambda: not keeper_pids(root))
        monkeypatch.setenv("SUDO_UID", "12345")
        assert host().apply("big", 1600).mhz == 1600
        assert "ondemand" in journal.path.read_text()
    finally:
        copy.unlink(missing_ok=True)


def test_a_journal_of_another_tree_or_boot_is_not_applied(run, root, state_dir, clmap_cli, tmp_path_factory):
    abandon(run(), root)
    other = trees.two_clusters(tmp_path_factory.mktemp("other"))
    trees.put(trees.policy_folder(other, 1), scaling_governor="powersave")
    untouched = trees.snapshot(other)
    clmap_cli("restore", env=os.environ | {"CLMAP_SYSFS_ROOT": str(other)})
    assert (trees.snapshot(other), trees.set_mhz(root, 1)) == (untouched, 800)

    journal = RestoreRecord(root, "clocks", state_dir)
    boot = (record := json.loads(journal.path.read_text()))["boot"]
    journal.delete()
    old = journal.path.with_name(journal.path.name.replace(boot[:8], "0" * 8))
    old.write_text(json.dumps(record | {"boot": "0" * 8}))
    clmap_cli("restore")
    assert (trees.set_mhz(root, 1), old.exists()) == (800, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: json.dumps(record)[:40],
        lambda record: json.dumps(record | {"version": 2}),
        lambda record: json.dumps(record | {"originals": {f"{trees.CPU}/cpufreq/../online": "0"}}),
    ],
    ids=["cut short", "newer", "not a setting"],
)
def test_a_bad_journal_is_named_and_kept(root, before, state_dir, clmap_cli, host, damage):
    path = RestoreRecord(root, "clocks", state_dir).path
    path.write_text(damage({"format": "clmap-restore", "version": 1, "root": str(root), "originals": {}}))
    result = clmap_cli("restore")
    assert (result.returncode, result.stderr.startswith(f"clmap: {path}: ")) == (2, True)
    with pytest.warns(ClmapWarning, match=path.name):
        assert host().apply("big", 800).mhz is None
    assert (trees.snapshot(root), path.exists()) == (before, True)


def test_no_keeper_means_no_write(root, before, host, monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    with pytest.warns(ClmapWarning, match="keeper"):
        assert host().apply("big", 800).mhz is None
    assert trees.snapshot(root) == before
