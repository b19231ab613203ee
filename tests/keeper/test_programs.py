"""Real programs under `clmap run`, beside each other and without OpenCL, seen from outside."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from clmap.core.settings import Settings
from clmap.mapper.execution import briefing
from clmap.mapper.execution.setup import Platforms, Setup
from tests import drivers
from tests.engine.rig import device_id
from tests.hardware import boards, trees
from tests.keeper.rig import eventually, keeper_pids
from tests.keeper.test_leases import heat

WAITER = ["sh", "-c", "echo ready; cat"]
# Launches until it reads a line, rests until the next, and so on. A closed input ends it.
STEADY = """
import select, sys, pyopencl as cl
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
kernel = cl.Program(queue.context, "kernel void one(global int *a) { a[get_global_id(0)] = 1; }").build().one
buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 1 << 12)
kernel(queue, (1 << 10,), None, buffer).wait()
print("ready", flush=True)
while not select.select([0], [], [], 0.02)[0] or (sys.stdin.readline() and sys.stdin.readline()):
    kernel(queue, (1 << 10,), None, buffer).wait()
"""


@pytest.fixture
def steady(root, clmap_run, tmp_path):
    """Starts the program with the big cluster at that clock."""
    trees.two_clusters(root)
    (script := tmp_path / "steady.py").write_text(STEADY)

    def start(mhz, *flags, program=(script,)):
        policy = f"fixed:big{f'@{mhz}' if mhz else ''}:{device_id(drivers.pocl())}"
        return clmap_run("--policy", policy, *flags, *program, env=drivers.environment(drivers.pocl()))

    return start


def records(log, kind):
    lines = [line for line in log.read_text().splitlines(keepends=True) if line.endswith("\n")]
    return [record for record in map(json.loads, lines) if record["type"] == kind]


def status(clmap_cli):
    return json.loads(clmap_cli("status", "--json").stdout)


def helpers_of(process):
    """The mapper that this run started."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if f"\0mapper\0{process.pid}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def test_launches_are_logged_under_the_clock_that_another_program_or_a_cap_has_set(
    root, steady, lease, tmp_path, clmap_cli
):
    heat(root, 40)
    program = steady(None, "--log", log := tmp_path / "run.jsonl")
    assert not keeper_pids(root)

    def last_clock():
        return [record["config"].partition(":")[0] for record in records(log, "launch")][-1:]

    other = lease(clocks={"big": 200})
    assert eventually(lambda: last_clock() == ["big@200"])
    shown = status(clmap_cli)
    assert [(x["pid"], x["name"], x["goal"]) for x in shown["programs"]] == [
        (program.pid, "steady.py", "runtime")
    ]
    assert shown["programs"][0]["launches"] > 0
    assert shown["clocks"] == [{"name": "big", "mhz": 200, "held_by": [os.getpid()], "capped_by": None}]
    assert (shown["temperature_c"], shown["watts"]) == (40, None)
    other.close()
    assert eventually(lambda: last_clock() == ["big"])
    program.communicate()
    assert {record["temperature_c"] for record in records(log, "machine")} == {40}
    assert status(clmap_cli) == {"programs": [], "clocks": [], "temperature_c": 40, "watts": None}


def test_a_program_with_a_deadline_gets_its_clock_beside_one_that_holds_it_low(root, steady, lease, tmp_path):
    trees.hwmon_sensors(root)
    lease(clocks={"big": 200})
    steady(None, "--policy", "auto", "--deadline", "1us", "--frame", "one")
    assert eventually(lambda: trees.set_mhz(root, 1) == 2000)


def test_a_program_under_auto_leaves_the_cluster_that_another_needs_for_its_deadline(root, steady, lease):
    """The other is this process, which claims all of one cluster for nearly all of each frame."""
    trees.hwmon_sensors(root)
    other = lease(clocks={"big": 2000})
    program = steady(None, "--policy", "auto", "--deadline", "1s", "--frame", "one")

    def makes_way(claimed, cpus):
        option = [claimed, "cpu", 1 - 1e-9, 1 - 1e-9, [], None]
        other.tell("costs", {"pid": os.getpid(), "goal": "runtime", "deadline_s": 1.0, "options": [option]})
        time.sleep(0.1)
        other.follow()
        return other.share(os.getpid()) == (claimed, "cpu") and os.sched_getaffinity(program.pid) == cpus

    assert eventually(lambda: makes_way("big", {0}), 60)
    assert eventually(lambda: makes_way("little", {1}), 60)


def test_a_cap_beats_a_fixed_clock_and_is_logged(root, steady, tmp_path):
    heat(root, 95)
    before = trees.snapshot(root)
    program = steady(2000, "--max-temp", 50, "--log", log := tmp_path / "run.jsonl")
    assert eventually(lambda: records(log, "machine"))
    program.communicate()
    assert {(x["config"][:8], x["wanted"][:8]) for x in records(log, "launch")} == {("big@200:", "big@2000")}
    machine = records(log, "machine")[0]
    assert (machine["max_temp"], machine["capped"]["big"]) == (50, {"mhz": 200, "by": "max_temp"})
    assert trees.snapshot(root) == before


def test_auto_plans_within_a_cap_says_once_that_a_deadline_is_lost_and_takes_the_clock_back(
    root, steady, tmp_path
):
    heat(root, 95)
    trees.hwmon_sensors(root)
    flags = ["--policy", "auto", "--deadline", "1us", "--frame", "one", "--max-temp", 50]
    program = steady(None, *flags, "--log", log := tmp_path / "run.jsonl")
    while "over max_temp even at its lowest clocks" not in (line := program.stderr.readline()):
        assert line

    def highest_mhz(cpu):
        """Whether it is held, or left to its governor."""
        return (
            trees.set_mhz(root, cpu)
            or int((trees.policy_folder(root, cpu) / "scaling_max_freq").read_text()) // 1000
        )

    assert eventually(lambda: [highest_mhz(0), highest_mhz(1)] == [200, 200])
    # The planner asks for no more than it can have, and so is not overruled.
    launches = records(log, "launch")[-20:]
    assert launches and not any(x.get("wanted") for x in launches)
    assert {x["config"].partition("@")[2][:4] for x in launches} <= {"200:", ""}
    heat(root, 25)
    assert eventually(lambda: highest_mhz(1) == 2000, 60)
    program.communicate()
    assert sum("under the cap on the clocks" in note["message"] for note in records(log, "note")) == 1


def test_a_comparison_holds_the_clocks_of_a_program_that_has_no_opencl(root, clmap_cli):
    governor = trees.policy_folder(trees.two_clusters(root), 1) / "scaling_governor"
    done = clmap_cli("compare", "--runs", 2, "--hold", "big=600", "cat", governor)
    assert done.stdout.split()[:4] == ["userspace", "ondemand", "ondemand", "userspace"]


def test_clocks_go_back_during_ctrl_z_and_a_rest_and_when_the_program_dies_beside_a_stopped_mapper(
    root, steady
):
    before, program = trees.snapshot(root), steady(1000)

    def reaches(mhz):
        return eventually(lambda: trees.set_mhz(root, 1) == mhz)

    os.killpg(program.pid, signal.SIGTSTP)
    assert reaches(None)
    os.killpg(program.pid, signal.SIGCONT)
    assert reaches(1000)
    for mhz in (None, 1000):
        print(file=program.stdin, flush=True)
        assert reaches(mhz)
    (mapper,) = helpers_of(program)
    os.kill(mapper, signal.SIGSTOP)
    try:
        program.kill()
        assert eventually(lambda: trees.snapshot(root) == before)
    finally:
        os.kill(mapper, signal.SIGCONT)


def test_a_child_under_taskset_shares_the_clocks(root, steady, tmp_path):
    script = 'exec 3<&0; "$0" "$1" <&3 | { read line; taskset -c 1 "$0" "$1" <&3; }'
    program = steady(
        1000,
        "--log",
        log := tmp_path / "run.jsonl",
        program=["sh", "-c", script, sys.executable, tmp_path / "steady.py"],
    )
    assert program.communicate()[1] == ""
    launches = records(log, "launch")
    assert (len({x["run"] for x in launches}), {x["config"][:8] for x in launches}) == (2, {"big@1000"})


def test_the_summary_is_printed_when_every_process_is_terminated_at_once(root, steady):
    before, program = trees.snapshot(root), steady(1000, "--summary")
    for pid in (*helpers_of(program), *keeper_pids(root), program.pid):
        os.kill(pid, signal.SIGTERM)
    assert "one" in program.stderr.read().split()
    assert trees.snapshot(root) == before


def test_a_hold_needs_no_opencl_and_is_over_when_the_command_ends(root, clmap_run, clmap_cli):
    before = trees.snapshot(boards.rk3588_vendor(root))
    program = clmap_run("--hold", "Memory=max,fdab0000.npu=800,big=min", *WAITER)
    limits = [
        (root / "class/devfreq" / x / y).read_text()
        for x in ("dmc", "fdab0000.npu")
        for y in ("min_freq", "max_freq")
    ]
    assert list(map(int, limits)) == [2112 * 10**6] * 2 + [800 * 10**6] * 2
    assert [trees.set_mhz(root, cpu) for cpu in (0, 4, 6)] == [None, 408, 408]
    assert eventually(lambda: status(clmap_cli)["programs"])
    rows = [line.split() for line in clmap_cli("status").stdout.splitlines()]
    assert [str(program.pid), "sh", "runtime", "-", "0", "-"] in rows
    assert ["dmc", "2112", str(program.pid), "-"] in rows
    program.stdin.close()
    assert (program.wait(), trees.snapshot(root), program.stderr.read()) == (0, before, "")


@pytest.mark.parametrize("flags", [["--summary"], ["--log", "run.jsonl"]])
def test_a_held_program_with_no_opencl_is_told_why_it_has_no_report(root, clmap_cli, tmp_path, flags):
    trees.two_clusters(root)
    assert "no launch was seen" in clmap_cli("run", "--hold", "big=max", *flags, "true", cwd=tmp_path).stderr


@pytest.mark.parametrize("name", ["gpu-mali", "gpu", "fb000000.gpu"])
def test_auto_is_offered_no_steps_of_a_clock_that_is_held_by_any_name(root, name):
    boards.rk3588_vendor(root)
    settings, devices = Settings().updated({"hold": f"{name}=max"}), {"gpu-mali": boards.DEVICES["gpu"]}
    shared = Platforms().open(settings, devices, frozenset(range(8)))
    offered = briefing._settable(Setup(settings, shared, {}))
    shared.platform.close()
    assert (offered.device("gpu-mali").mhz, offered.cluster("little").mhz[0]) == ((), 408)


def test_a_hold_beats_the_programs_own_policy(root, steady):
    steady(2000, "--hold", "big=600")
    assert trees.set_mhz(root, 1) == 600


def test_configure_takes_and_drops_a_hold_before_any_context(root, clmap_run, tmp_path):
    before = trees.snapshot(trees.two_clusters(root))
    steps = "for hold in ('big=max', None):\n    clmap.configure(hold=hold); input('ready\\n')"
    (tmp_path / "app.py").write_text(f"import clmap\n{steps}")
    program = clmap_run(tmp_path / "app.py")
    assert trees.set_mhz(root, 1) == 2000
    print(file=program.stdin, flush=True)
    assert (program.stdout.readline(), trees.snapshot(root)) == ("ready\n", before)


@pytest.mark.parametrize(("machines", "own"), [(None, 3), (3, None), (3, 100)])
def test_a_cap_on_power_follows_the_programs_own_meter(root, clmap_run, tmp_path, monkeypatch, machines, own):
    trees.two_clusters(root)
    monkeypatch.setenv("_TEST_CLMAP_ETC", str(tmp_path))
    (tmp_path / "clmap.toml").write_text(f"max_power = {machines}" if machines else "")
    meter = "cmd:sh -c 'while echo 30; do sleep 0.05; done'"
    clmap_run("--hold", "big=max", *(["--max-power", own] if own else []), "--meter", meter, *WAITER)
    assert eventually(lambda: trees.set_mhz(root, 1) == 200)


def test_a_hold_with_no_permission_says_so(root, clmap_run):
    before = trees.snapshot(trees.read_only(trees.two_clusters(root)))
    program = clmap_run("--hold", "big=max", *WAITER)
    assert "no permission" in program.stderr.readline()
    assert trees.snapshot(root) == before


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--hold", "memry=max"], "Did you mean 'memory'?"),
        (["--hold", "npu=850"], "npu has no 850 MHz step"),
        (["--hold", "memory=max,dmc=min"], "both 2112 and 528"),
        (["--max-temp", "70"], "needs a temperature sensor"),
        (["--max-power", "4"], "needs a meter"),
    ],
)
def test_what_cannot_be_held_or_capped_is_refused(root, clmap_cli, flags, said):
    before = trees.snapshot(boards.rk3588_vendor(root))
    done = clmap_cli("run", *flags, "echo", "ran")
    assert (done.returncode, done.stdout, trees.snapshot(root)) == (2, "", before)
    assert said in done.stderr
