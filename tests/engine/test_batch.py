import json
from collections import Counter

import clmap.array
import numpy as np
import pytest

import clmap as cl
from clmap.mapper.rehearsal.proofs import Proofs
from tests.engine.rig import NO_OTHER_KERNELS, N, read_log, spun
from tests.mapping import end_run

BASE = np.arange(N, dtype=np.int32)


def test_independent_launches_run_side_by_side(rig):
    cl.configure(policy="auto")
    # A stall in a device's trial rules that device out, for launches whose turns are within a factor of two.
    for turns in (100_000, 200_000, 400_000, 800_000):
        buffers, kernel = [rig.buffer(BASE + x) for x in range(4)], rig.kernel("spin")
        with cl.batch():
            # No driver can vectorise one work-item, so neither is so much faster that it should get all.
            events = [kernel(rig.queue, (1,), (1,), buffer, np.int32(turns)) for buffer in buffers]
        records = cl.decisions()[-4:]
        first = min(record["round"] for record in records)
        devices = sorted(record["device"] for record in records if record["round"] == first)
        if len(devices) > 1:
            break
    assert len(devices) == len(set(devices)) == 2
    cl.wait_for_events(events)
    assert all(record["scheduler"] in record["reason"] for record in records)
    assert [rig.read(buffer)[0] for buffer in buffers] == list(spun(BASE[:4], turns))


@pytest.mark.parametrize("has_others", [False, True], ids=["alone", "beside other launches"])
def test_the_outcome_says_where_batches_went(rig, tmp_path, has_others):
    cl.configure(policy="auto", log=(path := tmp_path / "log.jsonl"))
    with cl.batch():
        for _ in range(4):
            rig.kernel("spin")(rig.queue, (1,), (1,), rig.buffer(), np.int32(200_000))
    if has_others:
        rig.add(rig.buffer())
    rig.queue.finish()
    end_run()
    records = [json.loads(line) for line in path.read_text().splitlines()]
    configs = Counter(record["config"] for record in records if "round" in record)
    *others, last = next(record["lines"] for record in records if record["type"] == "outcome")
    assert configs.total() == 4 and all(f"{count} on {config}" in last for config, count in configs.items())
    assert bool(others) == has_others and "spin" not in " ".join(others[:1])


def test_dependent_launches_keep_their_order_and_reads_see_them(rig):
    cl.configure(policy="auto")
    a, b, c, blend = rig.buffer(), rig.buffer(), rig.buffer(), rig.kernel("blend")
    with cl.batch():
        blend(rig.queue, (N,), None, b, a, np.int32(0))
        blend(rig.queue, (N,), None, c, a, np.int32(1))
        rig.add(a, 5)
        blend(rig.queue, (N,), None, c, b, np.int32(0))
        assert np.array_equal(rig.read(c), 16 * BASE + 3)
        rig.add(a).wait()
        assert cl.decisions()[-1]["kernel"] == "add"
        rig.add(b)
    assert np.array_equal(rig.read(a), BASE + 6)
    assert np.array_equal(rig.read(b), 4 * BASE + 1)


def test_temporaries_from_a_pool(rig):
    cl.configure(policy="auto")
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(rig.queue))
    x = cl.array.to_device(rig.queue, BASE, allocator=pool)
    with cl.batch():
        results = [(x + k) * 2 + (x * k + 1) for k in range(2, 7)]
    for k, result in zip(range(2, 7), results, strict=True):
        assert np.array_equal(result.get(), (BASE + k) * 2 + BASE * k + 1)


def test_an_exception_in_the_block_still_runs_what_was_enqueued(rig):
    cl.configure(policy="auto")
    buffer = rig.buffer()
    with pytest.raises(KeyError), cl.batch():
        event = rig.add(buffer)
        raise KeyError
    event.wait()
    assert np.array_equal(rig.read(buffer), BASE + 1)


def test_a_launch_that_cannot_wait_follows_those_held(rig):
    cl.configure(policy="auto")
    buffer, gate = rig.buffer(), cl.UserEvent(rig.context)
    with cl.batch():
        rig.add(buffer)
        rig.kernel("blend")(rig.queue, (N,), None, buffer, buffer, np.int32(0), wait_for=[gate])
        rig.add(buffer)
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert np.array_equal(rig.read(buffer), 4 * BASE + 5)


def test_a_batch_shortens_the_simulated_makespan(board, tmp_path):
    def makespan_s(scope, log):
        cl.configure(platform="odroid-xu3", log=log)
        values = np.arange(64 * N, dtype=np.int32)
        buffers, kernel = [board.buffer(values) for _ in range(16)], board.kernel("spin")
        with scope():
            for buffer in buffers:
                kernel(board.queue, values.shape, None, buffer, np.int32(200))
        assert all(np.array_equal(board.read(buffer), spun(values, 200)) for buffer in buffers)
        end_run()
        records = read_log(log)
        assert {(record["source"], record["moved"]) for record in records} == {("simulated", False)}
        return max(record["t_s"] + record.get("own_time_s", record["time_s"]) for record in records)

    in_order = makespan_s(lambda: cl.goal("runtime"), tmp_path / "in_order")
    assert makespan_s(cl.batch, tmp_path / "batch") < 0.95 * in_order


def test_a_wait_list_that_grows(rig):
    cl.configure(policy="auto")
    buffers, events = [rig.buffer() for _ in range(3)], []
    with cl.batch():
        for buffer in buffers:
            events.append(rig.add(buffer, wait_for=events))
    assert len({record["round"] for record in cl.decisions()[-3:]}) == 3
    assert all(np.array_equal(rig.read(buffer), BASE + 1) for buffer in buffers)


def test_each_launch_of_a_batch_keeps_its_own_goal(board):
    buffers, kernel, configs = [board.buffer(), board.buffer()], board.kernel("spin"), []
    for goals in (["runtime"], ["energy", "runtime"]):
        with cl.batch():
            for goal, buffer in zip(goals, buffers, strict=False):
                with cl.goal(goal):
                    kernel(board.queue, (N,), None, buffer, np.int32(20_000))
        configs.append(cl.decisions()[-1]["config"])
    assert configs[0] == configs[1]


@pytest.mark.parametrize("policy", ["auto", "rotate"])
def test_an_event_that_has_ended_says_that_the_earlier_launches_have(rig, policy):
    cl.configure(policy=policy)
    slow, quick, kernel = rig.buffer(), rig.buffer(), rig.kernel("spin")
    for _ in range(3):
        with cl.batch():
            events = [
                kernel(rig.queue, (16,), (16,), buffer, np.int32(turns))
                for buffer, turns in [(slow, 2_000_000), (slow, 2_000_000), (quick, 1)]
            ]
        events[-1].wait()
        assert [event.command_execution_status for event in events] == [0, 0, 0]


def test_a_kernel_whose_differences_would_grow_stays_home(rig):
    """In a process of its own, which has no other kernel that could be given its floats."""
    code = """
        cl.configure(policy="auto")
        wild = rig.build("kernel void k(global float *a) { a += get_global_id(0); *a = sinpi(*a); }").k
        values = np.random.default_rng(0).random(N, np.float32)
        buffers = [rig.buffer(values) for _ in range(4)]
        for _ in range(4):
            with cl.batch():
                for buffer in buffers:
                    wild(rig.queue, (N,), None, buffer)
        print(sum(record["moved"] for record in cl.decisions()))
    """
    done = rig.child(code, before=NO_OTHER_KERNELS)
    assert done.stdout == "0\n", done.stderr
    assert "grows" in Proofs().path.read_text()
