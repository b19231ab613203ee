"""A run that follows the plan in its start record, and what makes it load the learner after all."""

import os
import sys
from pathlib import Path

import pytest

from clmap.core.files import state_dir
from clmap.hardware.linux import run_folders, sysfs
from clmap.layer import start_record
from tests import drivers
from tests.cli.test_run_executables import until
from tests.engine.rig import device_id
from tests.hardware import trees
from tests.layer.rig import finish

# What it launches comes from the environment, which is no part of its record's key.
APP = """
import contextlib, json, os, time, numpy as np, pyopencl as cl
from pathlib import Path
queue = cl.CommandQueue(context := cl.create_some_context(False))
source = "kernel void add(global int *a) { a[get_global_id(0)] += %s; }" % os.environ.get("STEP", "1")
kernel, values = cl.Program(context, source).build().add, np.zeros(64, np.int32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
time.sleep(float(os.environ.get("REST_S", 0)))
for _ in range(4):
    kernel(queue, (64,), None, buffer).wait()
cl.enqueue_copy(queue, values, buffer)
path = Path(os.environ["STATUS"].replace("987654321", str(os.getpid())))
while not path.exists() or (line := json.loads(path.read_text()))["launches"] < 4:
    time.sleep(0.02)
for process in Path("/proc").glob("[0-9]*"):
    with contextlib.suppress(OSError):
        if f"\\0mapper\\0{os.getpid()}\\0" in (process / "cmdline").read_text(errors="replace"):
            Path("mapper.maps").write_text((process / "maps").read_text())
print(values[0], line["config"].partition(":")[2], os.environ["_CLMAP_MAPPER"])
"""


class Planned:
    """A program whose record says that its kernel is to run on Intel's driver, where it has been compared."""

    def __init__(self):
        self.home, self.other = map(device_id, (drivers.pocl(), drivers.intel()))
        Path("app.py").write_text(APP)
        self.run("--verify", "--policy", f"fixed:all:{self.other}")
        self.run()
        (self.path,) = (state_dir() / "starts").iterdir()
        self.record = start_record.read(self.path)

    def plan(self, runs, device=None, run_s=1000.0):
        ((key, plan),) = self.record.plans.items()
        plans = {key: dict.fromkeys(plan, f"all:{device or self.other}")}
        self.path.write_text(self.record._replace(how="wait", runs=runs, run_s=run_s, plans=plans).text())

    @property
    def followed_runs(self):
        """A learner writes the record afresh."""
        return start_record.read(self.path).slept_runs

    def run(self, *flags, **variables):
        words = [sys.executable, "-m", "clmap", "run", "--approximate", *flags, "app.py"]
        status = run_folders.status_file(sysfs.sysfs_root(), 987654321)
        environment = drivers.environment(drivers.pocl(), STATUS=status, **variables)
        *found, address = finish(words, environment).stdout.split()
        until(lambda: address not in Path("/proc/net/unix").read_text())
        return found


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Planned()


def test_the_plan_is_followed_for_as_many_runs_as_the_learner_has_allowed(planned):
    planned.plan(2)
    assert [planned.run() for _ in range(2)] == [["4", planned.other]] * 2
    assert planned.followed_runs == 2 and "numpy" not in Path("mapper.maps").read_text()
    planned.run()
    assert planned.followed_runs == 0 and "numpy" in Path("mapper.maps").read_text()


def test_the_learner_takes_over_where_the_plan_does_not_hold(planned):
    planned.plan(9)
    assert planned.run(STEP=2) == ["8", planned.home]
    assert planned.followed_runs == 0
    planned.plan(9, "gpu-gone")
    assert planned.run()[0] == "4" and planned.followed_runs == 0
    planned.plan(9, run_s=0.0)
    assert planned.run(REST_S=0.7)[0] == "4" and planned.followed_runs == 0
    planned.plan(9)
    for proofs in state_dir().glob("proofs*"):
        proofs.unlink()
    assert planned.run() == ["4", planned.home] and planned.followed_runs == 0


def test_the_keeper_starts_with_the_mapper_if_the_plan_holds_a_clock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trees.xu3_mainline(root := sysfs.sysfs_root())
    socket = run_folders.socket_in(run_folders.own_folder(), root)
    Path("app").write_text(
        '#!/bin/sh\necho $_CLMAP_RECORD\nuntil [ -e "${AWAITED:-/}" ]; do sleep 0.02; done\n'
    )
    Path("app").chmod(0o755)
    words = [sys.executable, "-m", "clmap", "run", "./app"]
    path = Path(finish(words, os.environ).stdout.strip())
    path.parent.mkdir(exist_ok=True)
    assert not socket.exists()
    path.write_text(start_record.StartRecord("wait", 1, 1.0, (), {"key": {"route": "big@1000:cpu"}}).text())
    finish(words, os.environ | {"AWAITED": str(socket)}, 60)
    until(lambda: not socket.exists())
