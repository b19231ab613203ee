"""The printed unit under a real systemd, which is the first process of namespaces of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.guest import board
from tests.guest.board import BIG, GPU, read
from tests.guest.test_restore import low_ceiling

UNITS = Path("/tmp/units")
LOG = Path("/tmp/units.log")
# As the guide's, for a program that only sleeps.
PROGRAM_UNIT = f"""
[Unit]
Wants=clmap.service
After=clmap.service

[Service]
User=camera
Environment=CLMAP_STATE_DIR=/tmp/camera XDG_CACHE_HOME=/tmp/camera/cache
ExecStart={sys.executable} -m clmap run --hold big=800,{GPU.name}=400 sleep infinity
"""


@pytest.fixture
def systemctl(no_rights):
    subprocess.run(["groupadd", "-f", "clmap"], check=True)
    subprocess.run(["useradd", "--system", "--user-group", "--groups", "clmap", "camera"], check=True)
    (UNITS / "service.d").mkdir(parents=True)
    (UNITS / "service.d/log.conf").write_text(f"[Service]\nStandardOutput=append:{LOG}\n")
    for target in ("sysinit", "basic", "shutdown"):
        (UNITS / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    (UNITS / "clmap.service").write_text(board.clmap("service", "--unit").stdout)
    (UNITS / "camera.service").write_text(PROGRAM_UNIT)
    namespaces = ["unshare", "--pid", "--mount-proc", "--uts", "--net", "--cgroup", "--kill-child"]
    with subprocess.Popen(
        [*namespaces, "/lib/systemd/systemd", "--system", "--unit=basic.target", "--log-target=console"],
        env={"PATH": os.environ["PATH"], "container": "clmap", "SYSTEMD_UNIT_PATH": str(UNITS)},
        start_new_session=True,
    ) as outer:

        def call(*words):
            first = read(Path(f"/proc/{outer.pid}/task/{outer.pid}/children"))
            command = ["nsenter", "--target", first, "--pid", "--mount", "systemctl", *words]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, (done.stderr, LOG.exists() and LOG.read_text())
            return done.stdout.strip()

        try:
            assert board.eventually(Path("/run/systemd/private").exists)
            yield call
        finally:
            outer.kill()


def is_held():
    return (read(BIG / "scaling_cur_freq"), read(GPU / "max_freq")) == ("800000", "400000000")


def test_a_program_is_served_and_all_comes_back_however_the_service_ends(systemctl):
    low_ceiling()
    board.put(BIG, scaling_governor="performance")
    before = board.settings()
    systemctl("start", "camera")
    assert board.eventually(is_held), LOG.read_text()
    assert list(Path("/run/clmap").glob("clmap-clocks-*-0.json"))

    systemctl("kill", "--signal=KILL", "clmap")
    assert board.eventually(lambda: systemctl("show", "--value", "-p", "NRestarts", "clmap") == "1")
    assert board.eventually(is_held), LOG.read_text()

    systemctl("stop", "clmap")
    assert board.settings() == before
    systemctl("start", "clmap")
    assert board.eventually(is_held), LOG.read_text()

    systemctl("stop", "camera")
    assert board.eventually(lambda: board.settings() == before)
    systemctl("stop", "clmap")
    assert board.is_restored() and "Traceback" not in LOG.read_text(), LOG.read_text()
