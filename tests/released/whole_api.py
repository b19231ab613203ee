"""Uses every Python name, argument and field that the first release documented. Never update it to pass.

Run it in a folder that holds the released files.
"""

import json
import warnings
from pathlib import Path

import clmap.array
import clmap.tools
import numpy as np
import pyopencl

import clmap as cl
from clmap import ClmapError, ClmapWarning, InputError, agon, batch, configure, decisions, goal, paused
from clmap.agon import Schedule, schedule

SOURCE = """
kernel void add(global int *x, int k) { x[get_global_id(0)] += k; }
kernel void pinned_add(global int *x, int k) { x[get_global_id(0)] += k; }
kernel void tiny_add(global int *x, int k) { x[get_global_id(0)] += k; }
"""
FIELDS = {"kernel", "goal", "policy", "decision", "config", "device", "home_device", "moved", "reason"}
FIELDS |= {"bytes_moved", "time_s", "energy_j", "source"}
SIMULATED_FIELDS = {"simulated_copy_bytes", "baseline", "baseline_time_s", "baseline_energy_j"}
SETTINGS = {
    "goal": "energy",
    "platform": Path("board.toml"),
    "policy": "cost",
    "model": "model.npz",
    "log": Path("api.jsonl"),
    "max_slowdown": 1.5,
    "exact": True,
    "verify": False,
    "dry_run": False,
    "pin": {"pinned*": "little@500:cpu"},
    "exclude": ["tiny_*"],
}


def refused(function, *args, **keywords):
    try:
        function(*args, **keywords)
    except InputError:
        return True
    return False


assert issubclass(InputError, ClmapError) and issubclass(InputError, ValueError)
assert issubclass(ClmapWarning, UserWarning)
assert refused(configure, goal="speed") and refused(configure, max_slowdown=0.5) and refused(goal, "speed")
assert cl.Buffer is pyopencl.Buffer and cl.array is pyopencl.array and cl.tools is pyopencl.tools
warnings.simplefilter("error", ClmapWarning)

cl.configure(**SETTINGS)
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
kernels = {kernel.function_name: kernel for kernel in cl.Program(context, SOURCE).build().all_kernels()}
arrays = [cl.array.to_device(queue, np.zeros(4096, np.int32)) for _ in range(4)]
added = [0] * len(arrays)


def launch(name="add", index=0):
    added[index] += 3
    return kernels[name](queue, arrays[index].shape, None, arrays[index].data, np.int32(3))


def last(name="add"):
    launch(name).wait()
    return decisions()[-1]


record = last()
assert record.keys() >= FIELDS | SIMULATED_FIELDS, record
assert [record[name] for name in ("kernel", "goal", "policy", "source")] == [
    "add",
    "energy",
    "cost",
    "simulated",
]
assert last("pinned_add")["config"] == "little@500:cpu"
assert last("tiny_add")["config"] == record["baseline"]

with cl.goal("edp"):
    assert last()["goal"] == "edp"
assert last()["goal"] == "energy"

logged = len(cl.decisions())
with paused():
    launch()
assert len(cl.decisions()) == logged

configure(policy="auto", goal=None)
with batch():
    for index in range(len(arrays)):
        launch(index=index)
for record in decisions()[-len(arrays) :]:
    assert record["goal"] == "runtime" and record.keys() >= {"scheduler", "round", "own_time_s"}, record

for policy in ("svm", "home", "rotate", "fixed:big@1000:gpu"):
    configure(policy=policy)
    assert last()["policy"] == policy
assert last()["config"] == "big@1000:gpu"

configure(**dict.fromkeys(SETTINGS))
records = [json.loads(line) for line in Path("api.jsonl").read_text().splitlines()]
assert {record["type"] for record in records} >= {"header", "kernel", "decision", "launch", "summary"}

configure(platform="host", policy="rotate", verify=True)
assert all(last().keys() >= FIELDS for _ in range(3))
configure(dry_run=True)
assert not any(last()["moved"] for _ in range(3))
assert [set(array.get().tolist()) for array in arrays] == [{total} for total in added]

result = agon.schedule([[1, 9], [8, 7]])
assert isinstance(result, Schedule) and agon.Schedule is Schedule
assert (result.scheduler, result.assignment, result.total) == ("hungarian", (1, 0), 17)
assert result.probabilities is None
assert schedule([[-np.inf, 2], [5, 4], [1, 1]], "hungarian").assignment == (1, 0, None)

matrix = np.arange(1.0, 17).reshape(4, 4)
six = ["hungarian", "serial-hungarian", "greedy", "local", "random", "smart-random"]
for name in [*six, "serial-hungarian-4", "serial-hungarian-32"]:
    result = schedule(matrix, scheduler=name, seed=3)
    assert (result.scheduler, sorted(result.assignment)) == (name, [0, 1, 2, 3])
    assert result == schedule(matrix, name, seed=3)
assert schedule(matrix, "smart-random", unsuitable=~np.eye(4, dtype=bool)).assignment == (0, 1, 2, 3)
for name in ("first100", "first400", "most50", "most200"):
    assert list(schedule(matrix, "agon", goal=name).probabilities) == six
assert schedule(matrix, "auto", model=Path("system-arbiter.json")).scheduler in six
assert refused(schedule, matrix, "fastest")
print("done")
