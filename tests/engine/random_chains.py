"""Seeded programs of many short chains of kernels, with inexact operations and discontinuities among them.

    python -m tests.engine.random_chains SEED KERNELS OUT.npz

It is an ordinary pyopencl program, which saves every integer and pixel that it computes. The first rounds
have inputs that show no difference. Every kernel runs in the first round, so none comes as a surprise. But
in the last round, some are given another chain's floats for the first time.
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl

N, GROUP, ROUNDS, QUIET_ROUNDS = 1024, 16, 7, 4
PARAMETERS = (
    "global float *out, global int *ints, write_only image2d_t pixels, "
    "global const float *in, global const float *other, float gain"
)
PRELUDE = f"""
typedef struct {{ int tag; float value[2]; }} Box;
typedef union {{ float value; int bits; }} Pun;
float passed(float x) {{ return x; }}
void put(float *to, float x) {{ *to = x; }}
#define BEGIN int i = get_global_id(0), lane = get_local_id(0); float x = in[i], y = other[i ^ 1]; \\
    local float tile[{GROUP}];
"""
EXACT = [
    *("({} + {})", "({} - {})", "({} * 1.7f)", "({} * gain)", "(-{})", "fabs({})", "fma({}, {}, 0.3f)"),
    *("fmin({}, {})", "fmax({}, 0.0f)", "clamp({}, -2.0f, 3.0f)", "ldexp({}, 2)", "(float)((double){} / 3)"),
]
INEXACT = [
    *("sin({})", "cos({} * 3)", "exp({})", "log(fabs({}))", "tanh({})", "pow(fabs({}), 0.7f)", "erf({})"),
    *("native_divide({}, {})", "native_exp({})", "native_rsqrt(fabs({}))", "half_sin({})", "({} / {})"),
    *("sqrt(fabs({}))", "({} * y + {})", "mad({}, x, {})", "mix({}, {}, 0.3f)", "hypot({}, {})"),
    *(
        "dot((float4)({}, x, y, 1.1f), (float4)({}))",
        "normalize((float2)({}, 0.4f)).x",
        "(float)sin((double){})",
    ),
]
JUMPS = ["fract({} * 1e5f, &spare)", "floor({} * 1e7f)", "fmod({} * 1e7f, 3.0f)", "copysign(x, {})"]
CARRIERS = [
    "float {v} = passed({e});",
    "float {v}; put(&{v}, {e});",
    "float {v}_[4] = {{0}}; {v}_[i & 3] = {e}; float {v} = {v}_[lane & 3];",
    "Box {v}_ = {{i}}; {v}_.value[i & 1] = {e}; Box {v}__ = {v}_; float {v} = {v}__.value[lane & 1];",
    "tile[lane] = {e}; barrier(1); float {v} = tile[lane ^ 1]; barrier(1);",
    "float4 {v}_ = (float4)(x, {e}, y, 0); float {v} = shuffle({v}_.wzyx, (uint2)(2, lane & 3)).x;",
    "float {v} = 0; for (int k = 0; k <= (i & 3); k++) {v} += {e};",
    "float {v} = x; if (i % 5) {v} = {e};",
    "float {v} = {e}; {v} = {v} > 0 ? {v} : 0.1f * {v};",
    "float {v} = {e}; if ({v} < y) {v} = y;",
    "Pun {v}_; {v}_.value = {e}; float {v} = as_float({v}_.bits);",
    "out[i] = {e}; barrier(2); float {v} = out[i ^ 1]; barrier(2);",
]
FLOAT_STORES = [
    "out[i] = {v};",
    "atomic_xchg(out + i, {v});",
    "*(global float *)((global char *)out + 4 * i) = {v};",
]
INTEGER_STORES = [
    "ints[i] = convert_int_sat({v} * 1e8f);",
    "ints[i] = convert_int_sat_rte({v} * 1e7f) & 255;",
    "ints[i] = (uchar)({v} * gain);",
    "ints[i] = (uint)({v} * gain * 1e7f);",
    "ints[i] = (int)clamp({v} * 1e7f, -1e9f, 1e9f);",
    "ints[i] = as_int({v});",
    "ints[i] = 1000 / (convert_int_sat({v} * 3) + 1) + mul24(convert_int_sat({v} * 1e8f), 77);",
    "Pun pun; pun.value = {v}; ints[i] = pun.bits & 7;",
    "((global float *)ints)[i] = {v};",
    "ints[i] = {v} * 4194304 > rint({v} * 4194304);",
    "if (rint({v} * 4194304) == {v} * 4194304) atomic_inc(ints + i / 8);",
    "ints[i] = as_int(other[convert_uint_sat(fabs({v}) * 1e7f) % 64]);",
    "ints[i] = signbit({v}) + 2 * isnan({v}) + 4 * ilogb({v});",
    "ints[i] = ((global const int *)in)[i] & 15;",
    "write_imagef(pixels, (int2)(i, 0), (float4)({v} * 1e-1f, fract({v} * 1e5f, &spare), 0.5f, 1));",
]
LINKS = ("same", "same", "copy", "part", "new")
"""How floats reach the next kernel: in one buffer, by a copy, in a sub-buffer, or in a new one each time."""


class Member(NamedTuple):
    name: str
    source: str
    link: str
    has_integers: bool


def expression(rng, leaves, inexact_share, depth):
    if depth == 0:
        return rng.choice(leaves)
    roll = rng.random()
    form = rng.choice(INEXACT if roll < inexact_share else JUMPS if roll > 0.97 else EXACT)
    return form.format(*(expression(rng, leaves, inexact_share, rng.randrange(depth)) for _ in range(2)))


def stage(rng, name, *, has_integers):
    inexact_share, leaves, lines = rng.choice((0, 0, 0.3, 0.6)), ["x", "x", "y"], []
    for number in range(rng.randint(1, 3)):
        value = expression(rng, leaves, inexact_share, rng.randint(1, 2))
        lines.append(rng.choice(CARRIERS).format(v=f"v{number}", e=value))
        leaves = [f"v{number}"] * 3 + leaves[:2]
    lines.append(rng.choice(FLOAT_STORES).format(v=leaves[0]))
    if has_integers:
        lines.append(rng.choice(INTEGER_STORES).format(v=rng.choice(leaves)))
    source = f"kernel void {name}({PARAMETERS}) {{ BEGIN float spare;\n    " + "\n    ".join(lines) + "\n}\n"
    return Member(name, source, rng.choice(LINKS), has_integers)


def chains(seed, kernels):
    rng, found = random.Random(seed), []
    while kernels:
        length, ends_in_integers = min(rng.randint(1, 3), kernels), rng.random() < 0.8
        kernels -= length
        names = [f"k{len(found)}_{step}" for step in range(length)]
        found.append([stage(rng, n, has_integers=ends_in_integers and n == names[-1]) for n in names])
    return found


def inputs(seed, turn):
    if turn < QUIET_ROUNDS:
        return np.zeros(N, np.float32), np.float32(1)
    rng = np.random.default_rng([seed, turn])
    values = rng.uniform(-2, 2, N).astype(np.float32)
    odd = np.array([0, -0.0, 1e-41, -1e-39, 1e30, np.inf, -np.inf, np.nan], np.float32)
    values[rng.choice(N, 64, replace=False)] = np.tile(odd, 8)
    return values, np.float32(300.0 ** (turn - QUIET_ROUNDS))


def run(seed, kernels):
    """What each chain's last kernel has stored as integers and pixels, by its name and the round."""
    context, found, results, kept = cl.create_some_context(interactive=False), chains(seed, kernels), {}, {}
    queue = cl.CommandQueue(context)
    source = PRELUDE + "".join(s.source for chain in found for s in chain)
    if "rusticl" in os.environ.get("TEST_DRIVERS", ""):
        source = source.replace("(double)", "(float)")  # It has none.
    program = cl.Program(context, source).build("-w")
    launchers = {kernel.function_name: kernel for kernel in program.all_kernels()}
    pixel_format = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR

    def filled(values):
        return cl.Buffer(context, flags, hostbuf=values)

    def buffer(*key, floats=N):
        return kept.get(key) or kept.setdefault(key, filled(np.zeros(floats, np.float32)))

    for turn in range(ROUNDS):
        (values, gain), ends = inputs(seed, turn), []
        for number, chain in enumerate(found):
            given, other, integers = filled(values), filled(values[::-1].copy()), np.zeros((2, N), np.int32)
            ints = filled(integers[0])
            image = getattr(cl, "create_image", cl.Image)(
                context, flags, pixel_format, (N, 1), None, integers[1]
            )
            if turn == ROUNDS - 1 and number % 4 == 3:
                other = ends[-1]
            for name, _, link, _ in chain:
                whole = buffer(name, floats=2 * N) if link != "new" else filled(np.zeros(N, np.float32))
                out = whole.get_sub_region(4 * N, 4 * N) if link == "part" else whole
                launchers[name](queue, (N,), (GROUP,), out, ints, image, given, other, gain)
                given = whole.get_sub_region(4 * N, 4 * N) if link == "part" else whole
                if link == "copy":
                    cl.enqueue_copy(queue, given := buffer(name, "copy"), out, byte_count=4 * N)
            ends.append(given)
            cl.enqueue_copy(queue, np.empty(N, np.float32), given)
            cl.enqueue_copy(queue, integers[0], ints)
            cl.enqueue_copy(queue, integers[1], image, origin=(0, 0), region=(N, 1))
            results[f"{chain[-1].name} {turn}"] = integers
    return results


class Outcome(NamedTuple):
    differing: set[str]
    """The kernels that stored another integer or pixel than in a plain run."""
    moved: set[str]
    warnings: list[str]


def compare(seed, kernels, folder, environment, target):
    """A plain run, against two in which all moves that the rule allows are made, and one without the rule."""
    program = ["-m", "tests.engine.random_chains", str(seed), str(kernels)]

    def results(name, *before, **variables):
        done = subprocess.run(
            [sys.executable, *before, *program, folder / f"{name}.npz"],
            env={**environment, **variables},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return dict(np.load(folder / f"{name}.npz")), done.stderr

    def mapped(name, **variables):
        log = folder / f"{name}.jsonl"
        flags = "-m", "clmap", "run", "--policy", f"fixed:all:{target}", "--log", log
        theirs, errors = results(name, *flags, **variables)
        records = map(json.loads, log.read_text().splitlines())
        return Outcome(
            {key.split()[0] for key in plain if not np.array_equal(plain[key], theirs[key])},
            {record["kernel"] for record in records if record.get("moved")},
            [line for line in errors.splitlines() if "clmap:" in line],
        )

    plain = results("plain")[0]
    first, second = (mapped(name, _CLMAP_PROMISE="1") for name in ("first", "second"))
    ruled = Outcome(
        first.differing | second.differing, first.moved | second.moved, first.warnings + second.warnings
    )
    return ruled, mapped("free")


if __name__ == "__main__":
    np.savez(sys.argv[3], **run(int(sys.argv[1]), int(sys.argv[2])))
