"""A program that has a start record: when its mapper sleeps, wakes, or starts beside it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from clmap.core.files import state_dir
from clmap.core.settings import Settings
from clmap.layer import loading, start_record
from clmap.layer.start_record import StartRecord
from clmap.mapper.program.next_start import NextStart
from tests import drivers
from tests.cli.test_run_executables import until
from tests.engine.rig import Rig
from tests.layer.rig import finish

# A mapper that advises sleep whatever it finds, and starts once the file in GATE exists.
ADVISING = """
import os, runpy, sys, time
def advise(frame, event, _):
    if event == "call" and frame.f_code.co_qualname == "NextStart.save":
        frame.f_locals["self"]._advice = {0: ("asleep", 2)}
sys.setprofile(advise)
while not os.path.exists(os.environ.get("GATE", "/")):
    time.sleep(0.01)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
WRAPPER = """#!/bin/bash
echo "$_CLMAP_RECORD" > record
echo -n "$_CLMAP_MAPPER" > address
export _CLMAP_START=${_CLMAP_START/$'-S\\n'/$'-S\\n'$PWD/advising.py$'\\n'}
exec $GUEST $STEPS
"""


class Known:
    """One command line, whose steps come from the environment, which is no part of its record's key."""

    def __init__(self, workshop):
        self.environment = workshop.environment(GUEST=workshop.program("guest", "none"))
        Path("advising.py").write_text(ADVISING)
        Path("app").write_text(WRAPPER)
        Path("app").chmod(0o755)
        self.run("")
        self.path = Path(Path("record").read_text().strip())

    def run(self, steps, *flags, arguments=(), **variables):
        words = [sys.executable, "-m", "clmap", "run", *flags, "./app", *arguments]
        done = finish(words, self.environment | {"STEPS": steps} | variables)
        # One that came too late to be waited for may still write the record.
        until(lambda: Path("address").read_text() not in Path("/proc/net/unix").read_text())
        return done.stdout.split()

    def write(self, how, runs=0, run_s=1000.0, builds=()):
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text(StartRecord(how, runs, run_s, builds).text())


@pytest.fixture
def known(workshop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Known(workshop)


def learn_builds(known):
    """A new setting makes the program wait for this mapper, which then sees all of its builds."""
    known.write("asleep", 1)
    known.run("open=Portable add read", GUEST="env CLMAP_GOAL=runtime " + known.environment["GUEST"])
    builds = start_record.read(known.path).builds
    assert len(builds) == 1
    return builds


def test_it_sleeps_for_as_many_runs_as_it_was_told_and_they_are_counted(known):
    builds = learn_builds(known)
    assert known.path.parent == state_dir() / "starts"
    steps = "open=Portable add=3 add=4 read mapper"
    known.write("asleep", 2, builds=builds)
    assert [known.run(steps) for _ in range(2)] == [["7", "alone"]] * 2
    assert start_record.read(known.path).slept_runs == 2
    assert known.run(steps) == ["7", "mapper"]


def test_what_wakes_it(known):
    builds = learn_builds(known)

    def is_woken(steps, *flags, run_s=1000.0, **options):
        known.write("asleep", 9, run_s, builds)
        return known.run(f"open=Portable {steps} mapper", *flags, **options) == ["mapper"]

    assert not is_woken("build add")
    assert is_woken("build", SOURCE="kernel void other(void) {}")
    assert is_woken("sleep=600 add", run_s=0.0)
    assert not is_woken("sleep=600", run_s=0.0) and not known.path.exists()
    assert is_woken("", "--log", "log")
    assert is_woken("", arguments=["other"])
    assert is_woken("", POCL_MAX_PTHREAD_COUNT="1")
    known.write("asleep", 9, builds=builds)
    known.run("open=Portable add read", GUEST="env CLMAP_LOG=child.log " + known.environment["GUEST"])
    assert "launch" in [json.loads(line)["type"] for line in Path("child.log").read_text().splitlines()]
    assert not known.path.exists()


def test_a_mapper_that_is_not_waited_for_starts_with_the_program_all_the_same(known):
    known.write("background")
    assert known.run("", GUEST="grep -c -f address /proc/net/unix") != ["0"]


def test_in_the_background_neither_launches_nor_the_exit_wait_for_the_mapper(known):
    """A new build wakes this one, which the program can keep from starting."""
    known.write("asleep", 1)
    words = [sys.executable, "-m", "clmap", "run", "./app"]
    environment = known.environment | {"STEPS": "open=Portable add=5 read mapper", "GATE": "gate"}
    try:
        # To a file: the mapper holds the program's pipes until it has started.
        finish(["sh", "-c", '"$@" > out 2>&1', "sh", *words], environment)
        assert Path("out").read_text().split() == ["5", "mapper"]
    finally:
        Path("gate").touch()


@pytest.mark.parametrize("stores", [True, False], ids=["an address", "a number"])
def test_the_guards_hear_of_kernels_that_ran_unseen(stores):
    """Through `import clmap`, with a record that knows none of its builds, and a mapper that is kept away."""
    rig = Rig(drivers.pocl(), drivers.intel())
    kept = "a" if stores else "*a"
    code = f"""
        if os.environ.get("ONLY_NAME"):
            sys.exit(os.environ["_CLMAP_RECORD"])
        import numpy as np
        from tests import drivers
        from tests.engine.rig import N, SOURCE, device_id
        queue = cl.CommandQueue(context := cl.Context([drivers.pocl()]))
        keep = "kernel void keep(global ulong *to, global int *a) {{ to[0] = (ulong){kept}; }}"
        kernels = cl.Program(context, SOURCE + keep).build()
        first, second = (cl.Buffer(context, 33, hostbuf=np.zeros(N, np.int32)) for _ in range(2))
        kernels.keep(queue, (1,), None, first, second).wait()
        open(os.environ["GATE"], "w")
        cl.configure(policy="fixed:all:{rig.other}")
        kernels.add(queue, (N,), None, second, np.int32(1)).wait()
        print(json.dumps([[record.kernel, record.moved] for record in cl.decisions()]))
    """
    gate = state_dir() / "gate"
    waiting = f'/bin/sh\n-c\nuntil [ -e {gate} ]; do sleep 0.01; done; exec "$@"\nsh\n'
    opening = "import json, os, sys, clmap as cl\n"
    opening += f"os.environ['_CLMAP_START'] = {waiting!r} + os.environ['_CLMAP_START']\n"

    def run(**variables):
        words = [sys.executable, "-c", opening + textwrap.dedent(code)]
        environment = drivers.environment(drivers.pocl(), GATE=gate, **variables)
        return subprocess.run(
            words, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120
        )

    path = Path(run(ONLY_NAME=1).stderr.strip())
    path.parent.mkdir()
    path.write_text(StartRecord("asleep", 5, 1000.0, ()).text())
    try:
        done = run()
    finally:
        gate.touch()
    assert json.loads(done.stdout) == [["add", not stores]], done.stderr
    assert "may lack" in done.stderr
    assert not path.exists()


@pytest.mark.parametrize(
    ("given", "is_needed"),
    [
        *(({name: value}, False) for name, value in {"goal": "edp", "exact": True, "model": "m.npz"}.items()),
        *(({name: True}, True) for name in ("verify", "dry_run")),
        *(({name: "80"}, True) for name in ("max_temp", "max_power", "log")),
        ({"deadline": "30ms"}, True),
        ({"hold": "big=max"}, True),
        ({"policy": "cost"}, True),
        ({"platform": "odroid-xu3"}, True),
        ({"pin": "blur=all:cpu"}, True),
    ],
    ids=str,
)
def test_what_the_user_asks_for_always_gets_the_mapper(given, is_needed):
    environment, settings = dict(os.environ), Settings().updated(given)
    assert not start_record.begin(environment, ["app"], [], settings)
    (path := Path(environment[loading.RECORD])).parent.mkdir()
    path.write_text(StartRecord("asleep", 1, 1.0, ()).text())
    assert start_record.begin(environment, ["app"], [], settings) == (None if is_needed else "asleep")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        StartRecord("asleep", 5, 1.0, ()).text()[:-9],
        StartRecord("asleep", 5, 1.0, ()).text().replace('"version": 1', '"version": 2'),
        StartRecord("asleep", "many", 1.0, ()).text(),
        StartRecord("asleep", 5, float("inf"), ()).text(),
        StartRecord("asleep", 5, 1.0, [None]).text(),
        StartRecord("dozing", 5, 1.0, ()).text(),
        StartRecord("wait", 5, 1.0, (), {"key": ["all:cpu"]}).text(),
    ],
    ids=range(9),
)
def test_a_damaged_record_means_waiting(text):
    start_record.begin(environment := dict(os.environ), ["app"], [], Settings())
    (path := Path(environment[loading.RECORD])).parent.mkdir()
    path.write_text(text)
    assert start_record.begin(environment, ["app"], [], Settings()) is None


def test_the_mapper_learns_of_slept_runs_and_keeps_the_most_wakeful_advice(monkeypatch, tmp_path):
    monkeypatch.setenv(loading.RECORD, str(path := tmp_path / "record"))
    path.write_text(StartRecord("asleep", 3, 0.5, [7]).text() + "...")
    assert NextStart(os.getpid()).slept_runs == 3
    monkeypatch.setenv(loading.LATE, "1\n")
    start = NextStart(os.getpid())
    assert start.slept_runs == 2
    start.note_build(9)
    for pid, how, runs, expected in [(1, "asleep", 8, 8), (2, "asleep", 4, 4), (2, "asleep", 20, 8)]:
        start.advise(pid, how, runs, {})
        start.save()
        assert start_record.read(path)._replace(run_s=0) == ("asleep", expected, 0, [9, 7], {}, 0)
    start.advise(2, "asleep", 20, {"key": {"route": "all:cpu"}})
    start.advise(3, "background", 5, {"key": {"other": "all:gpu"}})
    start.save()
    plans = {"key": {"route": "all:cpu", "other": "all:gpu"}}
    assert start_record.read(path)._replace(run_s=0) == ("background", 5, 0, [9, 7], plans, 0)
    start.advise(4, "wait", 0, {})
    start.save()
    assert start_record.read(path)[:2] == ("wait", 0)
    assert not NextStart(os.getpid()).plans


def test_a_run_with_a_log_leaves_its_advice_for_those_without(known):
    known.write("background")
    known.run("open=Portable add read", "--log", "run.jsonl")
    assert start_record.read(known.path).how == "asleep"


def test_the_command_loads_little_before_the_program_starts():
    words = [sys.executable, "-X", "importtime", "-m", "clmap", "run", "--exact", "true"]
    loaded = {line.split()[-1] for line in finish(words, os.environ).stderr.splitlines()}
    assert "clmap.cli.launcher" in loaded
    assert not loaded & {"click", "platformdirs", "subprocess", "hashlib", "dataclasses", "numpy"}


def test_a_program_that_adopts_orphans_does_not_get_the_mapper_as_a_child(known):
    """So does a container's first process. It would wait for ever for all its children to end."""
    known.write("asleep", 1)
    child = "env CLMAP_LOG=child.log " + known.environment["GUEST"]
    assert known.run("adopt open=Portable add read children", GUEST=child) == ["1", "childless"]
    assert '"launch"' in Path("child.log").read_text()
