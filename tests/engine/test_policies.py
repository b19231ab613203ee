"""The policies and settings, through real launches."""

import asyncio
import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clmap as cl
from clmap.core.files import shipped
from tests import drivers, paced
from tests.engine.rig import NO_OTHER_KERNELS, N, Rig, device_id, last, read_log, spun
from tests.hardware import trees
from tests.mapping import end_run

BASE = np.arange(N, dtype=np.int32)


def test_rotate_gives_each_kernel_each_device_in_turn(rig):
    cl.configure(policy="rotate")
    buffer = rig.buffer()
    # Intel's driver is always there, also beside another pair.
    others = {rig.other, device_id(drivers.intel())} - {rig.home}
    turns = 2 * (len(others) + 1)
    for _ in range(turns):
        rig.add(buffer)
        rig.kernel("sneak")(rig.queue, (N,), None, buffer)
    devices = [decision["device"] for decision in cl.decisions()[-2 * turns :]]
    first = devices[: turns - 2 : 2]
    assert (set(first), devices[::2], devices[1::2]) == (others, [*first, rig.home] * 2, devices[::2])
    assert np.array_equal(rig.read(buffer), BASE + 101 * turns)


def test_kernels_are_pinned_and_excluded_by_name(rig):
    cl.configure(
        policy="home", pin={"a*": f"ALL:{rig.other}", "evens": f"all:{rig.other}"}, exclude=["evens"]
    )
    buffer = rig.stale()
    rig.kernel("evens")(rig.queue, (N,), None, buffer)
    assert (last()["moved"], last()["reason"]) == (False, "the kernel is excluded")


def test_paused_launches_are_neither_moved_nor_logged(rig):
    buffer, kernel = rig.buffer(), rig.kernel("add")
    kernel(rig.queue, (N,), None, buffer, np.int32(1))
    before = cl.decisions()
    with cl.paused():
        assert [type(kernel(rig.queue, (N,), None, buffer, np.int32(1))) for _ in range(3)] == [cl.Event] * 3
    assert cl.decisions() == before
    kernel(rig.queue, (N,), None, buffer, np.int32(1))
    assert last()["moved"]
    assert np.array_equal(rig.read(buffer), BASE + 5)


def test_each_asyncio_task_has_its_own_goal_and_pause(board):
    buffer = board.buffer()

    async def launch_in(scope, name):
        with scope:
            for _ in range(3):
                await asyncio.sleep(0)
                board.kernel(name)(board.queue, (N,), None, buffer)

    async def main():
        scopes = cl.paused(), cl.goal("energy"), contextlib.nullcontext()
        await asyncio.gather(*map(launch_in, scopes, ("sneak", "evens", "last_bits")))

    asyncio.run(main())
    assert [(d.kernel, d.goal) for d in cl.decisions()] == [("evens", "energy"), ("last_bits", "runtime")] * 3


def test_a_dry_run_moves_nothing(rig):
    cl.configure(dry_run=True)
    assert type(rig.add(rig.buffer())) is cl.Event
    assert (last()["moved"], last()["device"], last()["wanted"]) == (False, rig.home, f"all:{rig.other}")


def test_this_machine_does_not_borrow_the_xu3_s_model(rig):
    with pytest.warns(cl.ClmapWarning, match="no model"):
        cl.configure(policy="svm")
    rig.add(rig.buffer())
    assert "no model" in last()["reason"]
    with pytest.raises(cl.InputError, match="another platform"):
        cl.configure(model=shipped("models") / "odroid-xu3.npz")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"goal": "enrgy"}, "Did you mean 'energy'"),
        ({"policy": "fixed:big@2100:cpu"}, "no 2100 MHz step"),
        ({"policy": "fixed:big@2000:gpu"}, "unknown device"),
        ({"max_slowdown": 0.5}, "1 or more"),
        ({"model": __file__}, "test_policies.py"),
        ({"log": __file__}, "not a decision log"),
        ({"platform": "host", "goal": "energy"}, "needs energy figures"),
        ({"gaol": "energy"}, "unknown setting"),
    ],
)
def test_a_wrong_setting_is_refused_and_changes_nothing(board, options, words):
    with pytest.raises(cl.InputError, match=words):
        cl.configure(**options)
    board.add(board.buffer())
    assert (last()["goal"], last()["policy"], last()["source"]) == ("runtime", "auto", "simulated")


def test_code_beats_variables_until_it_hands_back(board, monkeypatch):
    monkeypatch.setenv("CLMAP_GOAL", " EDP ")
    goals = []
    for options in ({}, {"goal": "energy"}, {"policy": "svm"}, {"goal": None}):
        cl.configure(**options)
        board.add(board.buffer())
        goals.append(last()["goal"])
    assert goals == ["edp", "energy", "energy", "edp"]


@pytest.mark.parametrize("policy", ["svm", "cost", "auto"])
def test_a_simulated_choice_follows_the_goal(board, policy):
    cl.configure(policy=policy)
    kernel, buffer, found = board.kernel("spin"), board.buffer(np.zeros(64 * N, np.int32)), {}
    for goal in ("runtime", "energy"):
        with cl.goal(goal):
            kernel(board.queue, (64 * N,), None, buffer, np.int32(500))
        found[goal] = last()
    assert found["energy"].config != found["runtime"].config
    assert found["energy"].energy_j < found["runtime"].energy_j
    assert {(d.source, d.moved, d.baseline) for d in found.values()} == {
        ("simulated", False, "big@2000:gpu-big")
    }


def test_max_slowdown_trades_energy_for_time(board):
    buffer, times_s = board.buffer(np.zeros(64 * N, np.int32)), []
    for limit in (None, 1.1):
        cl.configure(goal="energy", policy="cost", max_slowdown=limit)
        board.kernel("spin")(board.queue, (64 * N,), None, buffer, np.int32(500))
        times_s.append(last()["time_s"])
    assert times_s[1] < times_s[0]


def test_a_simulated_run_obeys_the_guards(board):
    cl.configure(policy="fixed:big@2000:cpu")
    kernel, buffer = board.kernel("groups"), board.buffer()
    for local_size in (None, (16,)):
        kernel(board.queue, (N,), local_size, buffer)
    assert [d.device for d in cl.decisions()] == ["gpu-big", "cpu"]
    assert "local size" in cl.decisions()[0].reason


def test_a_steering_scalar_changes_the_simulated_cost(board):
    cl.configure(policy="fixed:big@2000:cpu")
    kernel, buffer = board.kernel("spin"), board.buffer()
    for turns in (1000, 1000, 1500, 4000):
        kernel(board.queue, (N,), None, buffer, np.int32(turns))
    _, base_s, *later_s = (decision["kernel_time_s"] for decision in cl.decisions()[-4:])
    assert later_s == pytest.approx([1.5 * base_s, 4 * base_s], rel=0.1)


@pytest.mark.parametrize("is_gated", [False, True])
def test_auto_holds_a_program_that_runs_ahead_only_where_its_launches_can_end(rig, is_gated):
    cl.configure(policy="auto")
    buffer, gate, spin = rig.buffer(), cl.UserEvent(rig.context), rig.kernel("spin")
    if is_gated:
        cl.enqueue_marker(rig.queue, wait_for=[gate])
    else:
        gate.set_status(cl.command_execution_status.COMPLETE)
    launches = [spin(rig.queue, (N,), None, buffer, np.int32(2000)) for _ in range(8)]
    assert (launches[0].command_execution_status == cl.command_execution_status.COMPLETE) != is_gated
    if is_gated:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert np.array_equal(rig.read(buffer), spun(BASE, 8 * 2000))


@pytest.fixture
def two_clusters():
    trees.two_clusters(trees.root())
    before = trees.snapshot(trees.root()), os.sched_getaffinity(0)
    rig = Rig(drivers.pocl(), None)
    cl.configure(platform="host")
    yield rig
    end_run()
    assert (trees.snapshot(trees.root()), os.sched_getaffinity(0)) == before


def test_a_switch_waits_for_launches_in_flight_unless_that_could_hang(two_clusters):
    rig, buffer, gate = two_clusters, two_clusters.buffer(), cl.UserEvent(two_clusters.context)
    cl.configure(pin={"spin": f"big@2000:{rig.home}", "add": f"little@800:{rig.home}"})
    running = rig.kernel("spin")(rig.queue, (N,), None, buffer, np.int32(50_000))
    rig.add(rig.buffer(), queue=cl.CommandQueue(rig.context))
    assert running.command_execution_status == cl.command_execution_status.COMPLETE
    assert (last()["config"], os.sched_getaffinity(0)) == (f"little@800:{rig.home}", {0})
    cl.enqueue_marker(rig.queue, wait_for=[gate])
    rig.kernel("spin")(rig.queue, (N,), None, buffer, np.int32(1))
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert (last()["config"], last()["wanted"]) == (f"little@800:{rig.home}", f"big@2000:{rig.home}")


@pytest.mark.parametrize("profiling", [0, cl.command_queue_properties.PROFILING_ENABLE])
def test_the_log_has_each_launch_and_times_a_sample(rig, tmp_path, profiling):
    cl.configure(policy="home", log=tmp_path / "new" / "run.jsonl")
    queue, buffer, kernel = (
        cl.CommandQueue(rig.context, properties=profiling),
        rig.buffer(),
        rig.kernel("spin"),
    )
    for turns in [20_000] * 3 + [1] * 500:
        kernel(queue, (N,), None, buffer, np.int32(turns)).wait()
    queue.finish()
    end_run()
    path = tmp_path / "new" / "run.jsonl"
    launches = read_log(path)
    assert len(launches) == read_log(path, "summary")[0]["launches"] == 503
    assert [record["t_s"] for record in launches] == sorted(record["t_s"] for record in launches)
    assert {(record["source"], record["time_s"] is None) for record in launches} == {
        ("measured", False),
        (None, True),
    }
    assert {record["energy_j"] for record in launches} == {None}
    assert launches[2]["time_s"] > 1e-4
    assert [record["kernel"] for record in read_log(path, "kernel")] == ["spin"]
    assert {record["decision"] for record in launches} == {r["decision"] for r in read_log(path, "decision")}


@pytest.mark.skipif(drivers.PAIR != ("pocl", "intel"), reason="only this pair is known to differ so in speed")
def test_auto_learns_with_no_model_and_remembers(tmp_path):
    """PoCL 3.1 calls sin, exp and pow once per work-item, where Intel's driver uses vectors."""
    code = """
        import time
        source = '''kernel void waves(global float *a) { float x = a[get_global_id(0)];
            for (int k = 0; k < 16; k++) x = sin(x) + pow(exp(-x * x), 0.3f);
            a[get_global_id(0)] = x; }'''
        cl.configure(policy="auto")
        kernel, buffer = rig.build(source).waves, rig.buffer(np.ones(32 * N, np.float32))
        give_up = time.monotonic() + 240
        while time.monotonic() < give_up and sum(d.moved for d in cl.decisions()[-50:]) < 50:
            kernel(rig.queue, (32 * N,), None, buffer).wait()
        print(*(int(d.moved) for d in cl.decisions()), sep="")
    """
    rig = Rig(*drivers.pocl_first())
    first, second = (rig.child(code, before=NO_OTHER_KERNELS).stdout.strip() for _ in range(2))
    assert first.startswith("0") and first.endswith("1" * 20)
    assert second.startswith("1")


def test_an_excluded_kernel_does_not_inherit_a_slow_setting(two_clusters):
    rig, buffer = two_clusters, two_clusters.buffer()
    cl.configure(policy=f"fixed:little@200:{rig.home}", exclude="evens")
    rig.add(buffer)
    rig.kernel("evens")(rig.queue, (N,), None, buffer)
    assert [d["config"] for d in cl.decisions()[-2:]] == [f"little@200:{rig.home}", f"any:{rig.home}"]


def test_a_question_that_outlasts_configure_does_not_keep_the_old_settings(two_clusters):
    """A switch waits for the launch in flight, and another thread changes the settings meanwhile."""
    rig = two_clusters
    cl.configure(policy=f"fixed:big@2000:{rig.home}", pin={"add": f"little@800:{rig.home}"})
    slow, buffer = rig.buffer(), rig.buffer()
    with ThreadPoolExecutor(1) as worker:
        worker.submit(rig.kernel("spin"), rig.queue, (1,), None, slow, np.int32(400_000_000)).result()
        asking = worker.submit(rig.add, buffer)
        time.sleep(0.1)
        cl.configure(policy="home", pin={})
        asking.result()
        worker.submit(rig.add, buffer).result()
    assert (last()["policy"], trees.set_mhz(trees.root(), 0)) == ("home", None)


def test_a_verified_launch_is_priced_over_its_own_time(rig):
    paced.add_meter(trees.root())
    cl.configure(verify=True, goal="energy")
    rig.kernel("spin")(rig.queue, (1,), None, rig.buffer(), np.int32(30_000_000)).wait()
    assert last()["moved"] and last()["energy_j"] == pytest.approx(paced.IDLE_W * last()["time_s"])
