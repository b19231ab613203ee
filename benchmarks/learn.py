"""`clmap learn` on simulated boards whose constants it is not told, and which stray from its equations.

    python -m benchmarks.learn [--budget 600] [--seeds 1] [BOARD ...]

Each shipped board has its constants shaken, and gets the habits in `OddRig`. The budget is on the board's
own clock, which counts clmap's own work at the slowness in `BOARDS`. The model is then scored against that
board's true costs, on every hand-written workload at every size.
"""

import argparse
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from clmap.core.cost import Goal, Source
from clmap.hardware.description import load_description
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.training.collect import jobs
from clmap.training.collect.checkpoint import open_checkpoint
from clmap.training.collect.simulated import mean_launches, simulate_table
from clmap.training.learn.rigs import SimulatedRig
from clmap.training.learn.session import BudgetedSweep
from clmap.training.learn.stages import learn
from clmap.training.learn.start import starting_description
from clmap.training.train import trainable, validated

BOARDS = {"odroid-xu3": 10, "rk3399": 8, "rk3588": 4}
"""How many times slower than a server's core each is assumed to run Python."""


def shaken(board, random):
    """Each constant that a fit may move is off by a quarter or so."""
    constants = {section: dict(own) for section, own in board.constants.items()}
    for section, specs in board.sections():
        for key, constant in constants.get(section, {}).items():
            if specs[key].spread:
                value = np.clip(constant.value * random.lognormal(0, 0.25), specs[key].low, specs[key].high)
                constants[section][key] = replace(constant, value=float(value))
    return replace(board, constants=constants)


class OddRig(SimulatedRig):
    def launch(self, work, config):
        time_s, watts = super().launch(work, config)
        slower, hotter = self.habits(work, [config], np.array([time_s]))
        return time_s * slower[0], watts * hotter[0]

    def habits(self, work, configs, time_s):
        """Factors on a launch's time and watts, for what no equation of the simulator has."""
        topology, operations = self._board.topology, work.operations
        on_cpu = np.array([topology.device(x.device).kind == "cpu" for x in configs])
        is_top = np.array([(x.cluster, x.mhz) == ("big", topology.cluster("big").mhz[-1]) for x in configs])
        is_regular = all(x.item_strides[0] in (0, x.width_bytes) and x.loop_trips <= 1 for x in work.accesses)
        # The CPU's driver vectorises across work-items where nothing stands in its way.
        cpu = (
            0.45
            if is_regular and work.accesses and not (operations["barrier"] or operations["atomic"])
            else 1
        )
        # The GPU pays for branches that depend on data, and for small groups.
        gpu = (1.6 if work.guessed_branches or work.uncertain else 1) * (
            1.4 if (work.group_items or 64) < 64 else 1
        )
        # Each compiler does better on some kernels than on others, for no reason that can be seen.
        code = zlib.crc32(repr([(x.space, x.kind, x.width_bytes) for x in work.accesses]).encode())
        luck = np.random.default_rng(code).lognormal(0, 0.1, 2)
        factors = np.where(on_cpu, cpu * luck[0], gpu * luck[1])
        # The big cores throttle at their top clock, and leak more there.
        factors *= np.where(on_cpu & is_top, 1.12, 1)
        # Starting a launch costs what it did.
        factors = 1 + (factors - 1) * time_s / (time_s + 3e-4)
        return factors, np.where(is_top, 1.1, 1) * np.where(on_cpu & (cpu < 1), 1.15, 1)

    def true_costs(self, data, every):
        board, configs, rows = self._board, data.configs, [x for job in every for x in job.by_kernel.values()]
        more_s, more_j = np.zeros((2, *data.time_s.shape))
        bare = mean_launches(board, [[group] for groups in rows for group in groups], with_host=False)
        costs = zip(bare.time_s, bare.energy_j, strict=True)
        for row, groups in enumerate(rows):
            for group, (time_s, energy_j) in zip(groups, costs, strict=False):
                slower, hotter = self.habits(group.work, configs, time_s)
                more_s[row] += time_s * (slower - 1) * group.count / data.launches[row]
                more_j[row] += energy_j * (slower * hotter - 1) * group.count / data.launches[row]
        return replace(data, time_s=data.time_s + more_s, energy_j=data.energy_j + more_j)


def trial(name, budget_s, seed):
    """What was learned, the true shares of oracle, and the share of the budget that was spent."""
    board = SimulatedPlatform(shaken(load_description(name), np.random.default_rng(seed)))
    rig, start = OddRig(board, BOARDS[name], seed), starting_description(board)
    with tempfile.TemporaryDirectory() as folder, open_checkpoint(Path(folder) / "model", {}) as checkpoint:
        session = BudgetedSweep(
            rig, SimulatedPlatform(start), checkpoint, budget_s, rig.now_s(), rig.WINDOW_S
        )
        learned = learn(session, start, board.topology, Source.SIMULATED, has_power=False)
        spent = session.spent()
    every = [jobs.workload_job(*pair) for pair in jobs.choose_workloads([], [], simulated=True)]
    truth = rig.true_costs(trainable(simulate_table(board, every)), every)
    return learned, validated(learned.contents, truth), spent


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("boards", nargs="*", default=list(BOARDS), metavar="BOARD")
    parser.add_argument("--budget", type=float, default=600, help="seconds of the board's time")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for name in options.boards:
        for seed in range(options.seeds):
            learned, true, spent = trial(name, options.budget, seed)
            counts = f"{learned.kernels} kernels, {learned.measured} measured, {len(learned.scored)} scored"
            print(f"{name}, seed {seed}: {spent:.0%} of the budget; {counts}")
            for label, contents in (("true", true), ("its own estimate", learned.contents)):
                cells = (
                    f"{method} "
                    + " / ".join(f"{own[method]:.3f}" for own in map(contents.shares.get, Goal) if own)
                    for method in ("svm", "cost", "fixed")
                )
                print(
                    f"  {label:<18}{'   '.join(cells)}   log_error {contents.log_error or np.nan:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
