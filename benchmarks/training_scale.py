"""How `clmap train` grows with its table: the shipped one, and one with ten times the rows.

    python -m benchmarks.training_scale

Each copy of a row has its inputs and costs shaken by a few percent, so that no two rows are alike.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from clmap.core.files import shipped
from clmap.training.table import Sample, read_tables, write_table

TIMES = 10


def shaken(row, copy, random):
    factors = iter(random.lognormal(0, 0.03, len(row.inputs) + len(row.samples)).tolist())
    inputs = {name: value * next(factors) for name, value in row.inputs.items()}
    samples = {
        config: Sample(cost.time_s * factor, cost.energy_j * factor, cost.kernel_time_s * factor)
        for (config, cost), factor in zip(row.samples.items(), factors, strict=True)
    }
    return replace(row, program=f"{row.program}-{copy}", inputs=inputs, samples=samples)


def write_larger(source, path):
    table, random = read_tables([source]), np.random.default_rng(0)
    rows = [shaken(row, copy, random) for copy in range(TIMES) for row in table.rows]
    write_table(path, replace(table, rows=rows))


def family_bytes(pid):
    """The resident memory of a process and all its descendants."""
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    return own + sum(map(family_bytes, " ".join(lists).split()))


def measure(table, folder):
    """Wall seconds, CPU seconds and the peak of memory, with the worker processes counted."""
    before, peak_bytes = os.times(), 0
    command = [sys.executable, "-m", "clmap", "train", table, "--out", folder / "model.npz"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak_bytes = max(peak_bytes, family_bytes(child.pid))
            time.sleep(0.02)
    assert child.returncode == 0, f"{command} failed"
    spent = np.subtract(os.times(), before)
    return spent[4], spent[2] + spent[3], peak_bytes


def main():
    source = shipped("features") / "odroid-xu3.csv"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_larger(source, folder / "larger.csv")
        results = [measure(table, folder) for table in (source, folder / "larger.csv")]
    for times, (wall_s, cpu_s, peak_bytes) in zip((1, TIMES), results, strict=True):
        print(
            f"{times:2}x the rows: wall {wall_s:5.1f} s ({wall_s / results[0][0]:.1f}x), "
            f"CPU {cpu_s:5.1f} s ({cpu_s / results[0][1]:.1f}x), {peak_bytes / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
