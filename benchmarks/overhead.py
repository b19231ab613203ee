"""What clmap costs, against the same program without it. Needs PoCL, Intel's driver and OpenCL's headers.

    python -m benchmarks.overhead [CASE...]

The two sides of a ratio are processes that take turns, and each figure is the median over the turns of the
ratio between neighbouring ones. The mapper is given time to finish its log before the other side's turn.
"""

import ctypes
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.machine import CLMAP, INTEL, POCL, c_program, isolated

TURNS, START_TURNS = 31, 15
PR_SET_CHILD_SUBREAPER = 36
SOURCE = """
kernel void advance(global float *out, global const float *in, float dt, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] += dt * in[i];
}
"""
PYTHON = [sys.executable, "-m", "benchmarks.overhead", "--child"]
MAPPED_PYTHON = ["-m", "benchmarks.overhead", "--child"]
IMPORTING = "import clmap, runpy; runpy.run_module('benchmarks.overhead', run_name='__main__')"


def _opened(driver: str) -> tuple[Any, Any, Any]:
    import pyopencl as cl

    (device,) = next(found for found in cl.get_platforms() if driver in found.name).get_devices()[:1]
    return cl, (context := cl.Context([device])), cl.CommandQueue(context)


def _in_new_thread(launch: Callable[[int], Any]) -> None:
    (thread := threading.Thread(target=launch, args=(0,))).start()
    thread.join()


def bursts(driver: str, form: str) -> None:
    """In a child: what launches.c does, from pyopencl."""
    import numpy as np

    cl, context, queue = _opened(driver)
    kernel = cl.Program(context, SOURCE).build().advance
    flags, zeros = cl.mem_flags.COPY_HOST_PTR, np.zeros(64 * 256, np.float32)
    out, given = (cl.Buffer(context, flags, hostbuf=zeros) for _ in range(2))
    kernel.set_scalar_arg_dtypes([None, None, np.float32, np.int32])
    sizes = [(64 * (1 + turn * 97 % 256),) for turn in range(256)]
    launches: dict[str, Callable[[int], Any]] = {
        "same": lambda turn: kernel(queue, (64,), (64,), out, given, 0.5, 64),
        "scalars": lambda turn: kernel(queue, (64,), (64,), out, given, turn * 1e-3, 64 + turn % 64),
        "sizes": lambda turn: kernel(queue, sizes[turn % 256], (64,), out, given, 0.5, 64),
        "wait": lambda turn: kernel(queue, (64,), (64,), out, given, 0.5, 64).wait(),
    }
    launches["threads"] = lambda turn: _in_new_thread(launches["wait"])
    if form.startswith("once"):
        for turn in range(int(form[5:] or 1)):
            launches["wait"](turn)
        print("done", flush=True)
    for _ in sys.stdin:
        launch, count, started_s = (
            launches[form],
            1000 if form in ("wait", "threads") else 10_000,
            time.perf_counter(),
        )
        for turn in range(count):
            launch(turn)
        enqueued_s = time.perf_counter()
        queue.finish()
        print((enqueued_s - started_s) / count, (time.perf_counter() - started_s) / count, flush=True)


def builds(driver: str) -> None:
    """In a child: for each line, the time to build some of the workloads, made new to every cache."""
    cl, context, _ = _opened(driver)
    paths = sorted(Path(__file__).parents[1].glob("clmap/workloads/kernels/*.cl"))[::13]
    for _ in sys.stdin:
        started_s = time.perf_counter()
        for path in paths:
            cl.Program(context, f"{path.read_text()}\nconstant int salt = {random.getrandbits(30)};").build()
        print(*[(time.perf_counter() - started_s) / len(paths)] * 2, flush=True)


def peaks() -> None:
    """In a child: its peak memory after 10, 20,000 and 100,000 short-lived buffers."""
    import numpy as np

    cl, context, queue = _opened(POCL)
    kernel, peaks_mb = cl.Program(context, SOURCE).build().advance, []
    for number in range(1, 100_001):
        values = np.ones(1024 + number % 1000, np.float32)
        buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        kernel(queue, (1024,), (64,), buffer, buffer, np.float32(1), np.int32(1024))
        cl.enqueue_copy(queue, values, buffer)
        assert values[0] == 2
        if number in (10, 20_000, 100_000):
            # Unlike getrusage's, this peak starts afresh at an exec.
            peaks_mb.append(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)
    print(json.dumps(peaks_mb))


def _commands(language: str, flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Without clmap and with it."""
    if language == "pyopencl":
        return [*PYTHON, "bursts"], [*CLMAP, "run", *flags, *MAPPED_PYTHON, "bursts"]
    return [c_program("launches")], [*CLMAP, "run", *flags, c_program("launches")]


def _in_turns(plain: list[str], mapped: list[str], turns: int = TURNS, rest_s: float = 0.06) -> str:
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    sides, times_s = [subprocess.Popen(command, text=True, **pipes) for command in (plain, mapped)], []
    for side in sides * (turns + 3):
        assert side.stdin and side.stdout
        print(file=side.stdin, flush=True)
        times_s.append([float(word) for word in side.stdout.readline().split()])
        time.sleep(rest_s)
    for side in sides:
        side.communicate()
    pairs = list(zip(times_s[6::2], times_s[7::2], strict=True))
    call, whole = (statistics.median(ours[at] / theirs[at] for theirs, ours in pairs) for at in (0, 1))
    plain_us = statistics.median(theirs[0] for theirs, _ in pairs) * 1e6
    return f"{call:.2f}x in the call, {whole:.2f}x to the end ({plain_us:.1f} us plain)"


def repeated() -> None:
    log = ["--log", os.path.join(os.environ["CLMAP_STATE_DIR"], "log.jsonl")]
    for language in ("C", "pyopencl"):
        for form in ("same", "scalars", "sizes", "threads"):
            for flags in ([], log):
                ratios = _in_turns(*([*command, POCL, form] for command in _commands(language, flags)))
                print(f"repeated launch, {language}, {form}{', log' * bool(flags)}: {ratios}", flush=True)


def _instructions(command: list[str], program: list[str]) -> tuple[int, int]:
    """Of the launching thread, in a burst that follows a few others: all, and the layer's own."""
    path = Path(tempfile.mkdtemp(), "counts")
    valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--separate-threads=yes"]
    words = [
        *command,
        "sh",
        "-c",
        'echo $$; exec "$@"',
        "sh",
        *valgrind,
        f"--callgrind-out-file={path}",
        *program,
    ]
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen(words, text=True, **pipes) as process:
        assert process.stdin and process.stdout
        pid = process.stdout.readline().strip()
        for switch in (None, None, "on", "off"):
            print(file=process.stdin, flush=True)
            process.stdout.readline()
            if switch:
                subprocess.run(["callgrind_control", "-i", switch, pid], capture_output=True, check=True)
    rows = subprocess.check_output(
        ["callgrind_annotate", "--threshold=100", "--auto=no", f"{path}-01"], text=True
    )
    own = sum(int(row.split()[0].replace(",", "")) for row in rows.splitlines() if "libclmap_layer" in row)
    return int(Path(f"{path}-01").read_text().split("totals:")[1]), own


def instructions() -> None:
    """Needs valgrind, under which `auto` would time far more launches than it does at full speed."""
    # With this variable, the layer follows buffers from kernel to kernel as it does under `auto`.
    mapping = ["env", "_CLMAP_PROMISE=1", *CLMAP, "run", "--policy", "home"]
    for language, form in [("C", "same"), ("C", "scalars"), ("pyopencl", "same")]:
        program = [*_commands(language, [])[0], POCL, form]
        (plain, _), (mapped, own) = (_instructions(command, program) for command in ([], mapping))
        found = f"{mapped / plain:.3f}x, of which the layer's own add {own / plain:.3f}"
        print(f"instructions of a repeated launch, {language}, {form}: {found}", flush=True)


def moved() -> None:
    for language in ("C", "pyopencl"):
        for home, target, device in [(POCL, INTEL, "cpu-intel"), (INTEL, POCL, "cpu-pocl")]:
            plain, mapped = _commands(language, ["--policy", f"fixed:all:{device}"])
            ratios = _in_turns([*plain, target, "wait"], [*mapped, home, "wait"])
            print(f"moved launch and wait, {language}, to {device}: {ratios}", flush=True)


def build() -> None:
    for driver in (POCL, INTEL):
        ratios = _in_turns(
            [*PYTHON, "builds", driver], [*CLMAP, "run", *MAPPED_PYTHON, "builds", driver], 9, 1.0
        )
        print(f"cold build, {driver}: {ratios}", flush=True)


def _whole_s(command: list[str], **variables: str) -> float:
    time.sleep(0.3)
    started_s = time.perf_counter()
    subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=os.environ | variables, check=True
    )
    return time.perf_counter() - started_s


def start() -> None:
    """Whole programs of about half a second, whose launches are too short for anything to be gained."""
    python = _commands("pyopencl", [])
    importing = [sys.executable, "-c", IMPORTING, "--child", "bursts"]
    ways = {"C": _commands("C", []), "pyopencl": python, "import clmap": (python[0], importing)}
    for name, (plain, mapped) in ways.items():
        _whole_s([*plain, POCL, "once"])
        few_s, many_s = (_whole_s([*plain, POCL, f"once={count}"]) for count in (1, 10_000))
        words = [POCL, f"once={max(100, round(10_000 * (0.5 - few_s) / max(many_s - few_s, 0.05)))}"]
        for is_first in (True, False):
            pairs_s = []
            for _ in range(3 + START_TURNS):
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
                    state = {"CLMAP_STATE_DIR": empty} if is_first else {}
                    pairs_s.append((_whole_s([*plain, *words]), _whole_s([*mapped, *words], **state)))
            more_s = statistics.median(ours - theirs for theirs, ours in pairs_s[3:])
            plain_s = statistics.median(theirs for theirs, _ in pairs_s[3:])
            case = "first run" if is_first else "with history"
            print(f"{case}, {name}: {more_s:.3f} s more ({plain_s:.3f} s plain)", flush=True)


def _helpers_s(command: list[str], state: str) -> float:
    """The CPU time of the processes that `clmap run` detaches, which this one adopts."""
    subprocess.run(
        command, stdout=subprocess.DEVNULL, env=os.environ | {"CLMAP_STATE_DIR": state}, check=True
    )
    before = os.times()
    with suppress(ChildProcessError):
        while os.wait():
            pass
    return sum(os.times()[2:4]) - sum(before[2:4])


def cpu() -> None:
    """Of the mapper and its workers, for a short C program whose launches move to Intel's driver."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    command, rows = [*CLMAP, "run", c_program("launches"), POCL, "waves=80"], []
    for _ in range(7):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
            rows.append([_helpers_s(command, state) for _ in range(4)])
            shutil.rmtree(Path(state, "starts"))
            rows[-1].append(_helpers_s(command, state))
    prctl(PR_SET_CHILD_SUBREAPER, 0)
    first, second, _, following, learning = map(statistics.median, zip(*rows, strict=True))
    print(f"CPU time: first run {first:.2f} s, second {second:.2f} s", end=", ")
    print(f"following a plan {following:.2f} s, with a learner {learning:.2f} s", flush=True)


def memory() -> None:
    log = os.path.join(os.environ["CLMAP_STATE_DIR"], "log.jsonl")
    plain_mb = json.loads(subprocess.check_output([*PYTHON, "peaks"]))
    plain_mb = json.loads(subprocess.check_output([*PYTHON, "peaks"]))
    for policy in ("auto", "fixed:all:cpu-intel"):
        command = [*CLMAP, "run", "--policy", policy, "--log", log, *MAPPED_PYTHON, "peaks"]
        first, early, late = json.loads(subprocess.check_output(command))
        more = f"{first - plain_mb[0]:.1f} MB more at the start, {late - plain_mb[2]:.1f} at the end"
        print(
            f"memory, {policy}, log: {more}; {late - early:.1f} MB from buffer 20,000 to 100,000", flush=True
        )


CASES = {case.__name__: case for case in (repeated, instructions, moved, build, start, cpu, memory)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(isolated(folder))
            for name in sys.argv[1:] or CASES:
                CASES[name]()
