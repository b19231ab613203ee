"""Whether `clmap tune` keeps the memory's clock."""

import json
import random
import subprocess
import sys

import pytest

from clmap.cli.memory_trial import choose_step
from clmap.core.settings import Settings
from clmap.report.sides import RunFigures
from tests import drivers
from tests.hardware import boards, trees

STEPS = (528, 1068, 2112)
PROGRAM = """
import os, pyopencl as cl
mhz = int(open(os.environ["CLMAP_SYSFS_ROOT"] + "/class/devfreq/dmc/min_freq").read()) // 10**6
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
kernel = cl.Program(queue.context, "kernel void one(global int *a) { a[get_global_id(0)] = 1; }").build().one
kernel(queue, (64,), None, cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 256)).wait()
print(mhz, file=open("mhz", "w"), flush=True)
"""
# The real command, but a run's time is worked out from the clock that the program saw.
TIMED_BY_THE_CLOCK = """
import sys
from clmap.cli import main, memory_trial, tune, whole_runs
real = whole_runs.WholeRuns.run_mapped
whole_runs.WholeRuns.run_mapped = lambda *given: real(*given)._replace(wall_s=5000 / int(open("mhz").read()))
memory_trial._MOST_PAIRS, tune._MOST_COMPARED, tune._are_settled, sys.argv[0] = 3, 1, bool, "clmap"
main.main()
"""


def chosen(figures, noise=0.02, seed=0, **settings):
    """`figures` gives seconds, joules and late frames by step. The governor's are under None."""
    rng, source = random.Random(seed), settings.pop("source", "measured")

    def run(step):
        (time_s, energy_j, late), luck = figures[step], rng.lognormvariate(0, noise)
        return RunFigures(luck * time_s, luck * energy_j, late, 100, source)

    return choose_step(Settings().updated(settings), STEPS, run, lambda: 1e6).step


TRADE = {None: (10, 50, 0), 2112: (8, 48, 0), 1068: (11, 40, 0), 528: (15, 45, 0)}


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({}, 2112),
        ({"goal": "energy"}, 1068),
        ({"goal": "energy", "max_slowdown": 1.1}, 2112),
        ({"goal": "energy", "source": "estimated"}, None),
    ],
)
def test_the_step_that_is_best_for_the_goal_is_kept(settings, step):
    assert chosen(TRADE, 0.002, **settings) == step


def test_a_step_that_makes_frames_late_is_not_kept():
    figures = {None: (10, 50, 0), 2112: (10, 55, 0), 1068: (10, 45, 0), 528: (10, 40, 30)}
    assert chosen(figures, goal="energy", deadline="30fps") == 1068


def test_noise_is_seldom_taken_for_a_gain():
    same = dict.fromkeys((None, *STEPS), (1000, 50, 0))
    assert sum(chosen(same, 0.3, seed) is not None for seed in range(400)) <= 400 / 40 + 5


def test_a_gain_that_does_not_repay_the_mappers_start_is_not_kept():
    assert chosen({None: (0.5, 1, 0)} | dict.fromkeys(STEPS, (0.4, 1, 0)), 0.002) is None


def test_later_runs_hold_what_tune_has_kept_while_the_machine_and_the_flags_are_the_same(clmap_cli, tmp_path):
    root = trees.two_clusters(trees.root())
    dmc = boards.devfreq(root, "dmc", STEPS)
    before, environment = trees.snapshot(root), drivers.environment(drivers.pocl())
    (app := tmp_path / "app.py").write_text(PROGRAM)
    words = [sys.executable, "-c", TIMED_BY_THE_CLOCK, "tune", "--json", "--budget", "1h", app]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert json.loads(done.stdout)["memory"] == 2112, done.stderr
    assert trees.snapshot(root) == before

    def seen(*flags):
        done = clmap_cli("run", *flags, app, env=environment, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return int((tmp_path / "mhz").read_text())

    assert (seen(), seen("--exact")) == (2112, 528)
    trees.put(dmc, available_frequencies="528000000 1068000000")
    assert seen() == 528
