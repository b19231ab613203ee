"""The service as root, with the programs of two users who may write no clock's file themselves."""

import grp
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from clmap.hardware.linux import host, pinning  # noqa: F401  # Imported once, for every fork.
from clmap.hardware.linux.devices import FoundDevice
from clmap.hardware.linux.leasing import alarm, link  # noqa: F401
from clmap.hardware.platforms import open_platform
from clmap.hardware.protocol import Caps
from clmap.keeper import service
from tests.guest import board
from tests.guest.board import BIG, GPU, read
from tests.guest.test_restore import ENDINGS, REPEATS, high_floor, low_ceiling, tuned

USERS = ("ann", "ben")
SYS = Path("/sys")


@pytest.fixture(scope="module", autouse=True)
def _users(no_rights):
    subprocess.run(["groupadd", "-f", "clmap"], check=True)
    for user in USERS:
        subprocess.run(["useradd", "--user-group", "--groups", "clmap", user], check=True)


def is_serving():
    keeper = link.join(SYS)
    if keeper:
        keeper.connection.close()
    return bool(keeper)


@pytest.fixture
def serve():
    """The first is the real command. One that replaces it skips the command's imports."""
    started = []

    def start():
        if started:
            started.append(
                board.Forked(partial(service.become, SYS, Caps(), grp.getgrnam("clmap").gr_gid), "root")
            )
        else:
            started.append(board.started([sys.executable, "-m", "clmap", "service"], "root"))
        assert board.eventually(is_serving)
        return started[-1]

    yield start
    os.kill(started[-1].pid, signal.SIGTERM)
    assert started[-1].wait() == 0


def hold_clocks(mhz, gpu_mhz):
    platform = open_platform("host", devices={"gpu": FoundDevice("gpu", "Mali", "arm")})
    assert not os.access(BIG / "scaling_max_freq", os.W_OK)
    platform.apply("big", mhz, "gpu", gpu_mhz)
    os.write(1, b"ready\n")
    os.read(0, 1)
    platform.close()


def in_force():
    return int(read(BIG / "scaling_cur_freq")) // 1000, int(read(GPU / "max_freq")) // 10**6


def end(process, number):
    if number:
        os.kill(process.pid, number)
    else:
        print(file=process.stdin, flush=True)
    assert process.wait() == -(number or 0), process.stderr.read()


@pytest.mark.parametrize("ending", [*ENDINGS, "service killed", "service stopped"])
def test_two_users_share_the_clocks_and_every_ending_restores(serve, ending, capsys):
    keeper = serve()
    for repeat in range(REPEATS):
        board.reset()
        board.load_userspace_governor(repeat % 2 == 0)
        (low_ceiling, high_floor, tuned)[repeat % 3]()
        before = board.settings()
        with (
            board.Forked(partial(hold_clocks, 800, 600), USERS[0]) as first,
            board.Forked(partial(hold_clocks, 1400, 400), USERS[1]) as second,
        ):
            for process in (first, second):
                assert process.stdout.readline() == "ready\n", process.stderr.read()
            assert in_force() == (1400, 600)
            if ending in ENDINGS:
                end(second, ENDINGS[ending])
                assert board.eventually(lambda: in_force() == (800, 600))
                end(first, ENDINGS[ending])
            else:
                os.kill(keeper.pid, signal.SIGKILL if ending == "service killed" else signal.SIGTERM)
                keeper.wait()
                assert board.is_restored() == (ending == "service stopped")
                end(first, None)
                end(second, None)
                keeper = serve()
        assert board.eventually(board.is_restored)
        assert board.settings() == before
    with capsys.disabled():
        print(f"{REPEATS} runs restored ", end="")
