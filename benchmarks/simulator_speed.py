"""CPU time to simulate every workload, size and configuration, beside the time to train on the result.

python benchmarks/simulator_speed.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(label: str, folder: str, *arguments: str | Path) -> float:
    before, started_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    # joblib's worker processes would escape the count of CPU time.
    environment = {**os.environ, "CLMAP_STATE_DIR": folder, "LOKY_MAX_CPU_COUNT": "1"}
    subprocess.run(
        [sys.executable, "-m", "clmap", *arguments], env=environment, check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{label}: {cpu_s:.1f} s of CPU, {time.perf_counter() - started_s:.1f} s of wall time")
    return cpu_s


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.csv")
        collect = ("collect", "--platform", "odroid-xu3", "--out")
        cold_s = timed("Simulating, with clang's analysis", folder, *collect, table)
        warm_s = timed("Simulating, with the analysis cached", folder, *collect, Path(folder, "again.csv"))
        train_s = timed("Training", folder, "train", table, "--out", Path(folder, "model.npz"))
    print(f"Simulating over training: {cold_s / train_s:.2f}, or {warm_s / train_s:.2f} once cached.")


if __name__ == "__main__":
    main()
