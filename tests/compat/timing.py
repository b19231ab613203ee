"""Logged kernel time against the time that a loop of those kernels took."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

PROGRAM = Path(__file__).with_name("programs") / "timed_loop.py"


class Shares(NamedTuple):
    """Of the time that the loop took."""

    logged: float
    least: float
    """Its CPU time, over all cores. Near 1 on an idle machine; no load can make the kernels quicker."""

    @property
    def is_within_a_tenth(self):
        return max(0.4, 0.9 * self.least) < self.logged < 1.1


def logged_share(folder, home, policy, launches, *modes, **variables):
    """What the log has for the loop's launches, as a share of the loop's own figure; and the log's notes.

    `home` is a part of a driver's name. Untimed launches count as the mean of the others, as in a summary.
    """
    log = folder / "timing.jsonl"
    command = [sys.executable, "-m", "clmap", "run", "--policy", policy, "--log", log, PROGRAM]
    environment = {**os.environ, "PYOPENCL_CTX": home, **variables}
    printed = subprocess.check_output([*command, str(launches), *modes], env=environment, timeout=600)
    loop_s, cpu_s = map(float, printed.split())
    records = [json.loads(line) for line in log.read_text().splitlines()]
    looped = [record for record in records if record["type"] == "launch"][2:]
    assert [launch["moved"] for launch in looped] == [policy != "home"] * launches, looped[-1]["reason"]
    times_s = [launch["time_s"] for launch in looped if launch["source"] == "measured"]
    notes = [record["message"] for record in records if record["type"] == "note"]
    least_s = cpu_s / len(os.sched_getaffinity(0))
    return Shares(sum(times_s) / len(times_s) * launches / loop_s, least_s / loop_s), notes
