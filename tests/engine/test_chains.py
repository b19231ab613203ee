"""The default promise, through real launches: integers and pixels are home's, and floats may move.

`_CLMAP_PROMISE` keeps the rule on under a `fixed:` policy, so that each launch moves as soon as it may.
"""

import json
import warnings

import numpy as np
import pytest

import clmap as cl
from tests import drivers
from tests.engine import random_chains
from tests.engine.rig import NO_OTHER_KERNELS, READ_WRITE, N, Rig, create_image, last, read_log

KERNELS = {
    "wave": "global float *to, global const float *from) { to[I] = sin(from[I] * 0.37f); }",
    "halve": "global float *to, global const float *from) { to[I] = from[I] * 0.5f; }",
    "smooth": "global float *to, global const float *from) { to[I] = fmax(0.3f * from[I] + 1, 0); }",
    "digits": "global int *to, global const float *from) { to[I] = convert_int_sat(from[I] * 1e9f); }",
    "words": "global int *to, global const int *from) { to[I] = from[I] & 255; }",
    "widen": "global float *to, global const int *from) { to[I] = from[I]; }",
    "count": "global int *to, global const float *from) { to[I] = exp(from[I] / 1024) > 2; }",
    "fused": "global int *to, global const float *from) { to[I] = from[I] * 0.3f + 1 > 2; }",
    "gain": "global uchar *to, global const float *from) { to[I] = from[I] * 3; }",
    "share": "global int *to, int parts) { to[I] = (int)I / parts; }",
    "paint": "write_only image2d_t to, global float *from) { write_imagef(to, (int2)(I, 0), from[I]); }",
}
VALUES = np.arange(N, dtype=np.float32)
with_denormals = drivers.only_with_intel("rusticl flushes denormals, so more floats count as inexact")


def source(*names):
    return "#define I get_global_id(0)\n" + "\n".join(f"kernel void {n}({KERNELS[n]}" for n in names)


class Program(Rig):
    """Builds each kernel when it is first launched, so that none can be foreseen."""

    def __init__(self):
        super().__init__(*drivers.pocl_first())
        self.kernels = {}
        self.start = self.buffer(VALUES)

    def floats(self):
        return self.buffer(np.zeros(N, np.float32))

    def run(self, name, to, given=None):
        """Returns whether the launch moved."""
        if name not in self.kernels:
            self.kernels[name] = cl.Kernel(self.build(source(name)), name)
        self.kernels[name](self.queue, (N,), None, to, given or self.start)
        return last()["moved"]


def in_child(rig, code, status=0, **variables):
    """A process of its own has no chains yet. What `code` prints comes back, with the warnings."""
    done = rig.child(
        f"from tests.engine.test_chains import *\np = Program()\n{code}",
        before=NO_OTHER_KERNELS,
        _CLMAP_PROMISE=1,
        **variables,
    )
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), [line for line in done.stderr.splitlines() if "Warning: clmap:" in line]


@pytest.fixture
def pocl():
    return Rig(*drivers.pocl_first())


def test_a_product_becomes_an_integer_elsewhere_only_if_both_devices_keep_denormals(monkeypatch):
    monkeypatch.setenv("_CLMAP_PROMISE", "1")
    program = Program()
    keep = all(x.single_fp_config & cl.device_fp_config.DENORM for x in drivers.pocl_first())
    assert program.run("digits", program.floats()) == keep
    assert keep or "a denormal float" in last()["reason"]


@with_denormals
def test_a_kernel_whose_own_inexact_value_becomes_an_integer_stays_home(monkeypatch, tmp_path):
    monkeypatch.setenv("_CLMAP_PROMISE", "1")
    program = Program()
    cl.configure(log=tmp_path / "log")
    for name, words in [
        ("count", "exp, on which devices may differ, can reach a comparison"),
        ("fused", "a product and sum that may be fused"),
        ("gain", "a conversion out of range"),
    ]:
        assert not any(program.run(name, program.floats()) for _ in range(3))
        assert words in last()["reason"]
    assert program.run("digits", program.floats())
    cl.configure(log=None)
    told = [(r["kernel"], r["operation"], r["discontinuity"]) for r in read_log(tmp_path / "log", "inexact")]
    assert told == [
        ("count", "exp", "a comparison"),
        ("fused", "a product and sum that may be fused", "a comparison"),
        ("gain", "a conversion out of range", "an integer"),
    ]


def test_auto_obeys_the_rule_unless_it_is_told_to_be_approximate(tmp_path):
    program = Program()
    for approximate, expected in ((False, ["count"]), (True, [])):
        cl.configure(policy="auto", approximate=approximate, log=(log := tmp_path / f"{approximate}.jsonl"))
        moved = [program.run("count", program.floats()) for _ in range(5)]
        cl.configure(log=None)
        assert approximate or not any(moved)
        assert [record["kernel"] for record in read_log(log, "inexact")] == expected


@with_denormals
def test_check_names_the_operation_and_the_later_kernel_that_makes_pixels_of_it(pocl, clmap_cli, tmp_path):
    (tmp_path / "app.py").write_text(f"""import pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
program = cl.Program(context, {source("wave", "halve", "paint")!r}).build()
a, b, c = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(256)) for _ in range(3))
pixels = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
image = getattr(cl, "create_image", cl.Image)(context, cl.mem_flags.READ_WRITE, pixels, (64, 1))
for kernel, arguments in ((program.wave, (b, a)), (program.halve, (c, b)), (program.paint, (image, c))):
    kernel(queue, (64,), None, *arguments).wait()
""")
    done = clmap_cli("check", "--json", tmp_path / "app.py", env=drivers.environment(pocl.device))
    assert {name: kernel.get("inexact") for name, kernel in json.loads(done.stdout)["kernels"].items()} == {
        "wave": "sin, on which devices may differ, can reach a pixel in paint",
        "halve": None,
        "paint": "the conversion of a pixel, on which devices may differ, can reach a pixel",
    }


def test_check_and_the_summary_say_what_the_history_knows_of_the_saving(pocl, clmap_cli, tmp_path, state_dir):
    (tmp_path / "app.py").write_text(f"""import pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
count = cl.Program(context, {source("count")!r}).build().count
a, b = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(400)) for _ in range(2))
for _ in range(5):
    count(queue, (100,), None, a, b).wait()
""")

    def run(*words):
        return clmap_cli(*words, tmp_path / "app.py", env=drivers.environment(pocl.device))

    def remember(home_s, other_s):
        """For one work-item, in each of 5 launches."""
        history = json.loads(path.read_text())
        (route,) = history["routes"].values()
        route["launches"] = 5
        route["timings"] = {
            f"all:{device}": [time_s, 0.1, False, False]
            for device, time_s in (("cpu-pocl", home_s), (pocl.other, other_s))
        }
        path.write_text(json.dumps(history))

    assert "would have saved" not in run("run", "--summary").stderr
    (path,) = (state_dir / "history").glob("*.json")
    remember(home_s=0.007, other_s=0.001)
    assert "that would save about 3 s in a run (estimated)" in " ".join(run("check").stdout.split())
    # Home is timed again in this run, and no device can beat that by much.
    remember(home_s=1e-6, other_s=1e-20)
    assert "would have saved about" in " ".join(run("run", "--summary").stderr.split())


@with_denormals
def test_equal_bits_clear_a_fused_sum_only_if_the_inputs_could_have_shown_a_difference(
    pocl, clmap_cli, tmp_path
):
    (tmp_path / "app.py").write_text("""import numpy as np, pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
body = "(global float *a) { int i = get_global_id(0); a[i] = floor((a[i] * 0.3f + a[i]) * 1e8f); }"
# Only Intel's driver fuses this sum, and a gain of 1 hides that.
negated = body.replace("(a[i] * 0.3f + a[i])", "(a[i] * 0.3f + a[i] + (-(a[i] * get_work_dim()) + 1))")
source = f"kernel void zeros{body} kernel void noise{body} kernel void negated{negated}"
program = cl.Program(context, source).build()
for kernel, scale in ((program.zeros, 0), (program.noise, 1), (program.negated, 1)):
    values = scale * np.random.default_rng(0).random(4096, np.float32)
    kernel(queue, (4096,), None, cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)).wait()
""")
    done = clmap_cli("check", "--json", tmp_path / "app.py", env=drivers.environment(pocl.device))
    kernels = json.loads(done.stdout)["kernels"]
    assert "fused" in kernels["zeros"]["inexact"] and "fused" in kernels["negated"]["inexact"]
    assert kernels["noise"] == {"result": "same", "reason": f"on {pocl.other}"}


def test_a_grant_for_an_image_of_floats_does_not_cover_one_of_bytes(monkeypatch):
    monkeypatch.setenv("_CLMAP_PROMISE", "1")
    program = Program()
    order, kinds = cl.channel_order, cl.channel_type
    floats, pixels = (
        create_image(program.context, READ_WRITE, cl.ImageFormat(*layout), shape=(N, 1))
        for layout in ((order.R, kinds.FLOAT), (order.RGBA, kinds.UNORM_INT8))
    )
    assert [program.run("paint", floats) for _ in range(30)] == [True] * 30
    assert not program.run("paint", pixels)
    assert "can reach a pixel" in last()["reason"]


def test_a_grant_does_not_cover_a_division_by_zero(pocl):
    code = """
share, to, moved = cl.Kernel(p.build(source("share")), "share"), p.buffer(), []
for parts in (*range(-15, 0), *range(1, 16), 0):
    share(p.queue, (N,), None, to, np.int32(parts)).wait()
    moved.append(last()["moved"])
print(json.dumps([moved, last()["reason"]]))
"""
    (moved, reason), _ = in_child(pocl, code)
    assert moved == [True] * 30 + [False] and "divides by parts" in reason


@pytest.mark.parametrize(("drive", "is_chaotic"), [(1.15, True), (0.3, False)])
def test_auto_keeps_a_chaotic_pendulum_home_and_moves_a_calm_one(pocl, drive, is_chaotic):
    """Intel's driver is many times as fast at sines, so `auto` wants both there."""
    code = f"""
import time
cl.configure(policy="auto")
swing = cl.Kernel(rig.build('''kernel void swing(global float2 *states, float t) {{
    float2 p = states[get_global_id(0)];
    for (int j = 0; j < 10; j++) {{
        p.y += .03f * ({drive}f * sin(.65f * (t + .03f * j)) - sin(p.x) - .45f * p.y);
        p.x += .03f * p.y;
    }}
    states[get_global_id(0)] = p;
}}'''), "swing")
start = np.random.default_rng(5).random(8 * N, np.float32)
mapped, plain, step, due_s = rig.buffer(start), rig.buffer(start), 0, time.monotonic() + 240
while not step or not (last()["moved"] or "grows" in last()["reason"] or time.monotonic() > due_s):
    for step in range(step + 1, step + 21):
        swing(rig.queue, (4 * N,), (64,), mapped, np.float32(0.3 * step)).wait()
with cl.paused():
    for turn in range(1, step + 1):
        swing(rig.queue, (64,), (64,), plain, np.float32(0.3 * turn))
gaps = abs(rig.read(mapped, np.float32) - rig.read(plain, np.float32))[:128]
print(json.dumps([last()["moved"], last()["reason"], float(gaps.max())]))
"""
    done = pocl.child(code, before=NO_OTHER_KERNELS)
    assert done.returncode == 0, done.stderr
    is_moved, reason, gap = json.loads(done.stdout)
    assert (is_moved, "grows" in reason) == (not is_chaotic, is_chaotic), reason
    assert gap == 0 if is_chaotic else gap < 1e-3


@with_denormals
def test_chains_that_lead_to_an_integer_stay_home_and_others_move(pocl):
    code = """
x, y, z, u, v, n = (p.floats() for _ in range(6))
for _ in range(4):
    moved = [p.run("wave", x), p.run("halve", y, x)]
    cl.enqueue_copy(p.queue, z, y)
    moved += [p.run("digits", n, z), p.run("smooth", u)]
p.read(u)
print(json.dumps([moved, cl.decisions()[-4]["reason"]]))
"""
    assert in_child(pocl, code)[0][0] == [False, False, True, False]
    (moved, reason), warned = in_child(pocl, code)
    assert moved == [False, True, True, True] and not warned
    assert "sin, on which devices may differ, can reach a conversion to an integer in digits" in reason


def test_a_grant_does_not_carry_inexact_floats_into_another_chain(pocl):
    code = """
x, whole, n = p.floats(), p.buffer(np.zeros(2 * N, np.float32)), p.floats()
p.run("widen", n, whole.get_sub_region(0, 4 * N))
before = [p.run("wave", p.floats() if turn % 2 else x) for turn in range(40)]
with warnings.catch_warnings(action="ignore"):
    after = p.run("wave", whole.get_sub_region(4 * N, 4 * N))
print(json.dumps([before, after, last()["reason"]]))
"""
    (before, after, reason), _ = in_child(pocl, code)
    assert before == [False] + [True] * 39
    assert not after and "a cast of bits in widen" in reason


@with_denormals
def test_a_new_kernel_that_meets_moved_data_is_warned_of_once_and_remembered(pocl):
    code = """
x, n = p.floats(), p.floats()
moved = [p.run("wave", x) for _ in range(3)]
p.run("digits", n, x)
print(json.dumps([*moved, p.run("wave", x), p.run("digits", n, x)]))
"""
    moved, warned = in_child(pocl, code)
    assert moved == [False, True, True, False, True]
    assert len(warned) == 1 and "wave has run on another device" in warned[0] and "in digits" in warned[0]
    assert in_child(pocl, code) == ([False, False, False, False, True], [])


@pytest.mark.parametrize("macro", ["POCL_DEVICE_ADDRESS_BITS", "cl_arm_printf"])
def test_a_later_kernel_is_judged_as_the_home_driver_compiles_it(pocl, macro):
    code = f"""
finish = cl.Kernel(p.build('''kernel void finish(global float *to, global const float *from) {{
#ifdef {macro}
    to[get_global_id(0)] = from[get_global_id(0)] > 0.5f;
#endif
}}'''), "finish")
import time
x, y, due_s = p.floats(), p.floats(), time.monotonic() + 120
for turn in range(10_000):
    moved, reason = p.run("wave", x), last()["reason"]
    if moved or "approximate" in reason or time.monotonic() > due_s:
        break
    finish(p.queue, (N,), None, y, x).wait()
    time.sleep(0.02)
print(json.dumps([moved, reason]))
"""
    (moved, reason), warned = in_child(pocl, code)
    assert not warned
    assert not moved and "in finish" in reason if macro.startswith("POCL") else moved


def test_a_lone_launch_moves_once_a_run_has_shown_what_follows_it(pocl, state_dir):
    code = """print(json.dumps(p.run("wave", p.floats())))"""
    assert [in_child(pocl, code)[0] for _ in range(2)] == [False, True]
    assert not in_child(pocl, f"{code}  # Another program.")[0]
    for path in (state_dir / "chains").iterdir():
        path.write_text('{"format": "clmap-chains", "version": 1, "ends": 7}')
    moved, warned = in_child(pocl, code)
    assert not moved and len(warned) == 1 and "damaged" in warned[0]


def test_a_kernel_that_is_built_and_not_yet_launched_may_be_what_follows(pocl):
    code = """
built, x = p.build(source("wave", "digits")), p.floats()
p.kernels = {name: cl.Kernel(built, name) for name in ("wave", "digits")}
print(json.dumps([p.run("wave", x) for _ in range(3)]))
p.read(x)
"""
    assert [in_child(pocl, code) for _ in range(2)] == [([False] * 3, []), ([True] * 3, [])]


@pytest.mark.parametrize(("known", "is_launched"), [("digits", True), ("words", False), ("words", True)])
def test_a_known_kernel_gets_homes_floats_from_a_buffer_that_it_meets_late(pocl, known, is_launched):
    code = f"""
built, x, n = p.build(source("wave", "{known}")), p.floats(), p.floats()
p.kernels = {{name: cl.Kernel(built, name) for name in ("wave", "{known}")}}
for _ in range({int(is_launched)}):
    p.run("{known}", n)
moved = [p.run("wave", x) for _ in range(5)]
reason = last()["reason"]
p.run("{known}", n, x)
print(json.dumps([moved, reason]))
"""
    (moved, reason), warned = in_child(pocl, code)
    assert not any(moved) and not warned and f"that {known} never gets them" in reason


@pytest.mark.parametrize(
    ("stop", "status"),
    [("sys.exit()", 0), ("p.read(x), p.run('wave', x), sys.exit()", 0), ("p.read(x), sys.exit(3)", 3)],
    ids=["nothing read", "the last results unread", "an error"],
)
def test_a_run_that_has_stopped_early_does_not_show_what_follows_a_kernel(pocl, stop, status):
    code = f"""
import os, sys
built, x = p.build(source("wave", "digits")), p.floats()
p.kernels = {{name: cl.Kernel(built, name) for name in ("wave", "digits")}}
print(json.dumps([p.run("wave", x) for _ in range(3)]))
if os.environ["STOPS"]:
    {stop}
p.run("digits", p.floats(), x)
"""
    assert in_child(pocl, code, status, STOPS="yes") == in_child(pocl, code, STOPS="") == ([False] * 3, [])


def test_a_kernel_that_an_earlier_run_built_late_is_known_from_the_start(pocl):
    code = """
import os
x = p.floats()
print(json.dumps([p.run("wave", x) for _ in range(3)]))
p.run("digits", p.floats(), x if os.environ["MEETS"] else None)
"""
    assert in_child(pocl, code, MEETS="") == ([False, True, True], [])
    assert in_child(pocl, code, MEETS="yes") == ([False] * 3, [])


def test_a_run_that_was_killed_has_not_shown_what_follows_a_kernel(pocl):
    code = """
import os, signal
from tests.engine.test_chains import *
p = Program()
built, x = p.build(source("wave", "digits")), p.floats()
p.kernels = {name: cl.Kernel(built, name) for name in ("wave", "digits")}
print([p.run("wave", x) for _ in range(3)], flush=True)
if os.environ["IS_KILLED"]:
    os.kill(os.getpid(), signal.SIGKILL)
p.run("digits", p.floats(), x)
"""
    for is_killed, status in (("yes", -9), ("", 0)):
        done = pocl.child(code, before=NO_OTHER_KERNELS, _CLMAP_PROMISE=1, IS_KILLED=is_killed)
        assert (done.returncode, done.stdout) == (status, "[False, False, False]\n"), done.stderr


def test_a_simulated_run_follows_its_policy_and_names_what_a_board_would_keep_home(monkeypatch, tmp_path):
    monkeypatch.setenv("_CLMAP_PROMISE", "1")
    program = Program()
    cl.configure(platform="odroid-xu3", policy="fixed:big@2000:cpu", log=tmp_path / "log")
    for name in ("count", "smooth"):
        program.run(name, program.floats())
        assert last()["device"] == "cpu"
    cl.configure(log=None)
    assert [record["kernel"] for record in read_log(tmp_path / "log", "inexact")] == ["count"]


def test_a_policy_that_names_a_device_is_approximate():
    program = Program()
    with warnings.catch_warnings(action="error"):
        assert program.run("count", program.floats())


def test_generated_chains_keep_their_integers_under_the_rule_and_not_without_it(pocl, tmp_path):
    environment = drivers.environment(pocl.device)
    ruled, free = random_chains.compare(1, 30, tmp_path, environment, pocl.other)
    assert not ruled.differing and not ruled.warnings
    assert free.differing
    ends = {chain[-1].name for chain in random_chains.chains(1, 30) if chain[-1].has_integers}
    assert ruled.moved - ends
    # On rusticl a denormal could reach every one of these integers.
    assert ruled.moved & ends or "rusticl" in drivers.PAIR
