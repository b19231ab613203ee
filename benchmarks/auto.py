"""`auto` with no model against the plain program, in wall time of whole processes. Needs PoCL and Intel.

    python -m benchmarks.auto [--seconds S] [--series N] [--runs N] [--homes LIST] [--sides LIST] CASE...

A case is `mixed`, `c-waves`, `c-tiny` (with nothing to gain), `ahead` (which enqueues all before it waits),
`lone` (one long launch), `arrays`, `ffmpeg`, `opencv`, `tinygrad`, a workload's NAME:SIZE, `workloads` for
twenty of those, `handover` or `peak`. Each is repeated to last about so many seconds from each home.
`c:NAME:SIZE` is a problem that algorithms.c solves once, however long that takes.
A side is `default`, `approximate`, or the folder of another checkout of clmap, which has its own workloads.

A series is a plain run on each driver, and then for each side three mapped runs back to back, from an empty
state folder: no history, no analysis and no cached build. The drivers' own caches are warm. "Later" is for
further runs after the last series, in turn with plain ones. Each figure is a median of ratios to the latest
plain run. A star marks one that misses its target: 1.10x + 0.1 s at first; 1.02x + 30 ms later, where there
is nothing to gain; and 90% of the gain by the third run, where the best plan is 1.3 times as fast or more.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks.auto_programs import HANDOVER, HOMES, MIXED, PEAK, WORKLOADS, script, words
from benchmarks.machine import CLMAP, isolated

OTHER = {"pocl": "intel", "intel": "pocl"}
WORTH_A_SHARE = 1.3
FLAGS = {"default": [], "approximate": ["--approximate"]}
COLUMNS = ("Program", "Home", "Side", "Plain", "Varies by", "Best", "First run", "Second", "Third", "Later")


def run(
    program: Sequence[str],
    home: str,
    state: str | None = None,
    side: str = "default",
    limit_s: float | None = None,
) -> tuple[float, str]:
    """Its wall time and its output. Without a state folder, it runs without clmap."""
    variables = {"CLMAP_STATE_DIR": state} if state else {"CLMAP_DISABLE": "1"}
    variables |= {
        "PYOPENCL_CTX": HOMES[home].lower(),
        "OPENCV_OPENCL_DEVICE": f"{HOMES[home]}:CPU:",
        "DEV": "CL",
        # tinygrad takes the first driver.
        "OCL_ICD_PLATFORM_SORT": "none",
        "OCL_ICD_VENDORS": str(vendors_with_first(home)),
        **({} if side in FLAGS else {"PYTHONPATH": os.path.abspath(side)}),
    }
    python = [sys.executable] if program[0] == "-m" or program[0].endswith(".py") else []
    command = [*CLMAP, "run", *FLAGS.get(side, ()), *program] if state else [*python, *program]
    started_s = time.perf_counter()
    output = subprocess.check_output(
        command,
        env=os.environ | variables,
        cwd=os.environ["CLMAP_STATE_DIR"],
        stdin=subprocess.DEVNULL,
        text=True,
        timeout=limit_s,
    )
    return time.perf_counter() - started_s, output


def rested_s(program: Sequence[str], home: str, state: str | None = None, side: str = "default") -> float:
    """A build that outlives its run must not slow this one."""
    while has_helpers():
        time.sleep(0.02)
    return run(program, home, state, side)[0]


def has_helpers() -> bool:
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if os.fsencode(f"CLMAP_STATE_DIR={os.environ['CLMAP_STATE_DIR']}/") in path.read_bytes():
                return True
    return False


def vendors_with_first(home: str) -> Path:
    """The loader lists drivers in the order of the folder, which is not that of their names."""
    both, folder = Path(os.environ["OCL_ICD_VENDORS"]), Path(os.environ["CLMAP_STATE_DIR"], f"vendors-{home}")
    if not folder.exists():
        folder.mkdir()
        for name in "ab":
            (folder / f"{name}.icd").touch()
        wanted = sorted(both.iterdir(), key=lambda path: not path.name.startswith(home))
        for name, path in zip(os.listdir(folder), wanted, strict=True):
            (folder / name).write_bytes(path.read_bytes())
    return folder


def turns_for(case: str, home: str, seconds: float) -> int:
    """From runs that are shorter, as far as those can tell. The first ones fill the drivers' caches."""
    for driver in HOMES:
        run(words(case, 1, driver), driver)
    if case.startswith("c:"):
        return 1
    start_s, turns = rested_s(words(case, 1, home), home), 4
    wanted_s = max(seconds - start_s, 0.1)
    while (more_s := rested_s(words(case, turns, home), home) - start_s) < min(wanted_s, 1.0) / 2:
        turns = math.ceil(turns * min(wanted_s, 1.0) / max(more_s, 0.05))
    return 1 + math.ceil((turns - 1) * wanted_s / more_s)


def best_s(case: str, turns: int, home: str, plain_s: float) -> float:
    """On the other driver. Of `mixed`, one kernel suits each, so the best is the sum of their times there."""
    if case != "mixed":
        try:
            return run(words(case, turns, OTHER[home]), OTHER[home], limit_s=plain_s)[0]
        except subprocess.TimeoutExpired:
            return plain_s
    parts_s = rested_s(script(MIXED, turns, 1, 0), "intel") + rested_s(script(MIXED, turns, 0, 40), "pocl")
    return parts_s - rested_s(script(MIXED, 1, 0, 1), "pocl")


def rows(case: str, home: str, asked: argparse.Namespace) -> Iterator[list[str]]:
    """One for each side."""
    turns, plains_s, bests = turns_for(case, home, asked.seconds), [], []
    program, states = words(case, turns, home), {}
    series: dict[str, list[list[float]]] = {side: [] for side in asked.sides}
    later: dict[str, list[float]] = {side: [] for side in asked.sides}
    for _ in range(asked.series):
        plains_s.append(plain_s := rested_s(program, home))
        bests.append(best_s(case, turns, home, plain_s) / plain_s)
        for side in asked.sides:
            states[side] = state = tempfile.mkdtemp(dir=os.environ["CLMAP_STATE_DIR"])
            times_s = [rested_s(program, home, state, side)]
            times_s += [run(program, home, state, side)[0] for _ in range(2)]
            series[side].append([time_s / plain_s for time_s in times_s])
    for _ in range(asked.runs):
        plains_s.append(plain_s := rested_s(program, home))
        for side in asked.sides:
            later[side].append(rested_s(program, home, states[side], side) / plain_s)
    plain_s, best = median(plains_s), min(median(bests), 1.0)
    for side in asked.sides:
        first, second, third = map(median, zip(*series[side], strict=True))
        last, can_gain = median(later[side] or [math.nan]), best * WORTH_A_SHARE <= 1
        share = (1 - third) / (1 - best) if can_gain else math.nan
        yield [
            *(case, home, os.path.basename(side), f"{plain_s:.2f} s"),
            *(f"{ratio:.2f}" for ratio in (max(plains_s) / min(plains_s), best)),
            f"{first:.2f}" + "*" * (first > 1.10 + 0.1 / plain_s),
            *(f"{ratio:.2f}" for ratio in (second, third)),
            f"{last:.2f}" + "*" * (last > 1.02 + 0.03 / plain_s),
            f"{share:.0%}" + "*" * (share < 0.9) if can_gain else "",
        ]


def handover(home: str) -> str:
    pinned = ["--policy", "home", "--pin", f"there=all:cpu-{OTHER[home]}", *script(HANDOVER)]
    return f"64 MB from {home}: {run(pinned, home, os.environ['CLMAP_STATE_DIR'])[1].strip()}"


def peak(home: str) -> str:
    state = tempfile.mkdtemp(dir=os.environ["CLMAP_STATE_DIR"])
    # The driver's compiler would add to the peak of a first plain run.
    _, plain, first, second = (int(run(script(PEAK), home, given)[1]) for given in (None, None, state, state))
    return f"768 MB of buffers from {home}: peak {first / plain:.2f}x, and then {second / plain:.2f}x"


def main(asked: argparse.Namespace) -> None:
    for checkout in set(asked.sides) - FLAGS.keys():
        subprocess.run([sys.executable, "-m", "clmap.layer.build"], cwd=checkout, check=True)
    print(f"| {' | '.join(COLUMNS)} | Share of the gain in the third |\n{'|---' * (len(COLUMNS) + 1)}|")
    for case in (name for given in asked.cases for name in (WORKLOADS if given == "workloads" else [given])):
        for home in asked.homes:
            if special := {"handover": handover, "peak": peak}.get(case):
                print(special(home), flush=True)
                continue
            for row in rows(case, home, asked):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--series", type=int, default=3)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--homes", type=lambda text: text.split(","), default=list(HOMES))
    parser.add_argument("--sides", type=lambda text: text.split(","), default=["default"])
    parser.add_argument("cases", nargs="+")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(isolated(folder))
        main(parser.parse_args())
