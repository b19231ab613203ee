"""Peak memory and CPU time of `clmap report` on a million launches, and on a quarter of that.

    python benchmarks/report_scale.py [--launches N] [--shape NAME]

Exits 1 if a report needs 200 MB, or if a launch of the long log costs 1.5 times one of the short log.
Needs about 1 GB of temporary disk space.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAX_MB = 200
MAX_GROWTH = 1.5
SHAPES = {
    "typical": "20 kernels with a decision each; one launch in 16 is timed",
    "decisions": "200 kernels; each launch has its own decision, reason and one of 2,000 configurations",
    "kernels": "each launch has its own kernel and process",
}
OUTPUTS = {"terminal": [], "html": ["--html", "page.html"], "trace": ["--trace", "trace.json"]}


def records(shape: str, launches: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    for n in range(launches):
        kernel = {"typical": n % 20, "decisions": n % 200, "kernels": n}[shape]
        decision = kernel if shape == "typical" else n
        mhz = 200 + (rng.randrange(1000) if shape == "decisions" else kernel % 10 * 200)
        device = ("cpu", "gpu")[decision % 7 % 2]
        timed = shape != "typical" or n // 20 % 16 == 0
        shared = {
            "run": f"{n if shape == 'kernels' else 0:08x}",
            "kernel": f"kernel_{kernel}",
            "decision": decision,
            "goal": "energy",
            "policy": "auto",
            "config": f"big@{mhz}:{device}",
        }
        if decision == n:
            yield {"type": "decision", **shared, "chooser": "cost"}
        yield {
            "type": "launch",
            **shared,
            "device": device,
            "home_device": "cpu",
            "moved": device != "cpu",
            "reason": f"decision {decision} found no better place",
            "bytes_moved": 0,
            "t_s": n / 1000,
            "time_s": rng.random() / 1000 if timed else None,
            "energy_j": rng.random() / 500 if timed else None,
            "source": "measured" if timed else None,
        }


def measure(arguments: list[str], folder: str, launches: int) -> tuple[float, float]:
    """CPU seconds and peak MB of one report, which must count every launch."""
    command = [sys.executable, "-m", "clmap", "report", "log.jsonl", *arguments]
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        text = output.read()
    if status or f"{launches:,} launches of" not in text:
        sys.exit(f"The report failed:\n{text[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def measure_outputs(shape: str, launches: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "log.jsonl").open("w") as log:
            log.writelines(json.dumps(record) + "\n" for record in records(shape, launches))
        return {name: measure(arguments, folder, launches) for name, arguments in OUTPUTS.items()}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--launches", type=int, default=1_000_000)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    options = parser.parse_args()
    passed = True
    for shape in options.shape or SHAPES:
        print(f"{shape}: {SHAPES[shape]}", flush=True)
        short, long = measure_outputs(shape, options.launches // 4), measure_outputs(shape, options.launches)
        for name, (cpu_s, peak_mb) in long.items():
            growth = cpu_s / (4 * short[name][0])
            passed &= peak_mb < MAX_MB and growth < MAX_GROWTH
            print(
                f"  {name:9} peak {peak_mb:4.0f} MB (short log {short[name][1]:3.0f} MB), "
                f"{cpu_s:5.1f} CPU s, {growth:.2f}x the short log's time per launch",
                flush=True,
            )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
