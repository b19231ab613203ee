"""Logged times on drivers that keep no times, or keep wrong ones."""

import csv

import pytest

from tests import drivers
from tests.compat.launches import count_launches
from tests.compat.timing import PROGRAM, logged_share


@pytest.mark.parametrize(
    ("times", "home", "policy", "mode"),
    [
        ("none", "intel", "fixed:all:gpu", "ahead"),
        ("none", "ARM", "fixed:all:cpu", "waits"),
        ("constant", "ARM", "home", "profile"),
        ("ticks", "ARM", "home", "profile"),
        ("ticks", "intel", "fixed:all:gpu", "waits"),
    ],
)
def test_the_hosts_clock_stands_in_for_a_drivers(times, home, policy, mode, as_mali, tmp_path):
    share, notes = logged_share(tmp_path, home, policy, 10, mode, **as_mali, MALI_TIMES=times)
    assert share.is_within_a_tenth, share
    assert ["on the host's clock" in note for note in notes] == [True] * (times == "ticks")


def test_a_program_that_profiles_stays_off_a_device_that_cannot(as_mali, clmap_cli, tmp_path):
    environment = drivers.environment(drivers.intel(), **as_mali, MALI_TIMES="none")
    flags = ["--policy", "fixed:all:gpu", "--log", tmp_path / "log"]
    assert clmap_cli("run", *flags, PROGRAM, 1, "profile", env=environment).returncode == 0
    ((reason, count),) = count_launches(tmp_path / "log").stayed.items()
    assert (count, reason.endswith("the other device keeps none")) == (3, True)


@pytest.mark.parametrize("times", ["none", "ticks"])
def test_collect_gives_a_kernel_its_time_on_such_a_device(times, as_mali, clmap_cli, tmp_path):
    environment = drivers.environment(drivers.intel(), **as_mali, MALI_TIMES=times)
    done = clmap_cli("collect", "--quick", "--out", tmp_path / "table.csv", "--", PROGRAM, 1, env=environment)
    assert done.returncode == 0, done.stderr
    with open(tmp_path / "table.csv") as stream:
        (row,) = csv.DictReader(line for line in stream if not line.startswith("#"))
    # The kernel is nearly all of a launch's time.
    assert float(row["kernel_time_s:all:gpu"]) > 0.2 * float(row["time_s:all:gpu"])
