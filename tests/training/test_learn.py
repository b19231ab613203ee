"""`clmap learn`, on a simulated board with a virtual clock and on this machine's drivers."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.learn import OddRig
from clmap.core.config import Configuration
from clmap.core.cost import Goal, Source
from clmap.core.errors import ClmapError
from clmap.hardware.description import load_description
from clmap.hardware.platforms import open_platform
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.policy.models.model import find_model
from clmap.training.collect import jobs
from clmap.training.collect.checkpoint import open_checkpoint
from clmap.training.collect.simulated import simulate_table
from clmap.training.learn import stages
from clmap.training.learn.session import BudgetedSweep
from clmap.training.learn.start import starting_description
from clmap.training.train import trainable, validated
from tests import drivers
from tests.hardware import boards, trees


class Interrupted(Exception):
    pass


class CountingRig(OddRig):
    """Only measuring takes time, so that a run is the same on any machine."""

    def __init__(self, board, stop_at_s=np.inf, broken=()):
        super().__init__(board, slowness=0)
        self.readings, self._stop_at_s, self._broken = [], stop_at_s, broken

    def run(self, task, on_reading):
        if self.now_s() > self._stop_at_s:
            raise Interrupted
        if task.device in self._broken or task.job.program in self._broken:
            return "it crashed"
        return super().run(task, lambda *reading: (self.readings.append(reading[:2]), on_reading(*reading)))


@pytest.fixture(scope="module")
def board():
    return SimulatedPlatform(load_description("rk3399"))


@pytest.fixture(autouse=True)
def _few_kernels(monkeypatch):
    monkeypatch.setattr(stages, "_MOST_KERNELS", 150)
    # A virtual board gives thousands of readings a second, and each would wait for the disk.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def learned_on(rig, board, folder, budget_s, window_s=OddRig.WINDOW_S):
    start = starting_description(board)
    with open_checkpoint(folder / "model", {}) as checkpoint:
        session = BudgetedSweep(rig, SimulatedPlatform(start), checkpoint, budget_s, rig.now_s(), window_s)
        return stages.learn(session, start, board.topology, Source.SIMULATED, has_power=False)


def test_it_is_told_no_constant_of_a_simulated_board(board):
    told = {
        (section, key)
        for section, own in starting_description(board).constants.items()
        for key, x in own.items()
        if x.origin != "assumed"
    }
    assert told == {("devices.gpu", "cores")}
    assert (
        starting_description(board).values()["clusters.little"]
        == starting_description(board).values()["clusters.big"]
    )


def test_an_interrupted_run_goes_on_within_the_budget_and_chooses_well(board, tmp_path):
    first, second = CountingRig(board, stop_at_s=250), CountingRig(board)
    with pytest.raises(Interrupted):
        learned_on(first, board, tmp_path, 600)
    learned = learned_on(second, board, tmp_path, 600)
    assert len(first.readings) > 300 and set(first.readings).isdisjoint(second.readings)
    assert 500 < first.now_s() + second.now_s() <= 600
    assert {row.program for row in learned.scored}.isdisjoint(learned.contents.families)

    every = [jobs.workload_job(*pair) for pair in jobs.choose_workloads([], ["large"], simulated=True)[::2]]
    truth = second.true_costs(trainable(simulate_table(board, every)), every)
    for shares in validated(learned.contents, truth).shares.values():
        assert min(shares["svm"], shares["cost"]) > max(0.93, shares["fixed"])
    assert learned.description.values()["host"]["base_w"] == pytest.approx(3.07, rel=0.25)


def test_with_no_meter_it_learns_runtime_and_goes_on_past_a_kernel_that_crashes(board, tmp_path):
    learned = learned_on(CountingRig(board, broken=["micro-floats"]), board, tmp_path, 90, window_s=0)
    assert list(learned.contents.svms) == list(learned.contents.shares) == [Goal.RUNTIME]


def test_a_device_that_runs_nothing_is_named(board, tmp_path):
    with pytest.raises(ClmapError, match=r"nothing could be measured on gpu: .* it crashed"):
        learned_on(CountingRig(board, broken=["gpu"]), board, tmp_path, 600)


def test_a_real_board_starts_from_its_shipped_file_and_its_own_tree():
    boards.rk3588_mainline(trees.root())
    platform = open_platform("host", devices=boards.DEVICES, allowed=frozenset(range(8)))
    start = starting_description(platform)
    assert start.topology == replace(platform.topology, name=start.topology.name)
    assert start.volts["big"] == tuple(boards.A76.values())
    assert start.values()["devices.gpu"]["float_cycles"] == 0.0086
    config = Configuration("big", 2400, "cpu")
    assert start.watts(config) == pytest.approx(platform.watts(config), abs=0.6)


@pytest.mark.parametrize("budget", ["soon", "0", "-5m", "2s", "10x"])
def test_a_bad_budget_is_refused(budget, clmap_cli):
    done = clmap_cli("learn", f"--budget={budget}", "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert f"budget is {budget!r}" in done.stderr


def test_on_this_machines_drivers_it_resumes_after_a_kill_and_installs_a_model(state_dir, clmap_cli):
    drivers.pocl(), drivers.intel()
    words = ["learn", "--budget", "20s", "--json"]
    with subprocess.Popen([sys.executable, "-m", "clmap", "learn"], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not any(
            x.read_text().count('"job"') >= 4 for x in state_dir.glob("models/*/journal.jsonl")
        ):
            time.sleep(0.05)
        first.send_signal(signal.SIGKILL)
    done = clmap_cli(*words)
    assert done.returncode == 0 and "Resuming" in done.stderr, done.stderr
    result, topology = json.loads(done.stdout), open_platform("host", dry_run=True).topology
    model = find_model(topology, simulated=False)
    assert (str(model.path), model.source) == (result["model"], Source.ESTIMATED)
    assert load_description(result["platform_file"]).topology.devices == topology.devices
    # A busy machine may leave no time for scoring, and the model must then claim nothing.
    scored = set(result["shares"].get("runtime", ()))
    assert scored == {"svm", "cost", "best_fixed"} if scored else model.log_error >= 1.4
    assert not list(state_dir.glob("models/*.unfinished"))
