"""How near `plan_batch` comes to the best plan, what the arbiter adds, and how long planning takes.

Run as: python -m benchmarks.batch_planning
"""

import time

import numpy as np
from scipy.optimize import LinearConstraint, milp

from clmap.agon.planner import plan_batch
from clmap.core.cost import Goal

DEVICES = 3
BATCHES = 40
A_LONG_RUN_S = 1e6


def random_batch(launches: int, rng: np.random.Generator) -> np.ndarray:
    """Launches of about half a second, on devices that differ in speed and in what suits them."""
    time_s = 0.5 * rng.lognormal(0, 1, (launches, 1)) * rng.lognormal(0, 0.6, (launches, DEVICES))
    return time_s * rng.lognormal(0, 0.5, DEVICES)


def least_makespan_s(time_s: np.ndarray) -> float:
    """A lower bound within 0.1% of the best plan, from an integer program."""
    launches = len(time_s)
    loads = np.hstack([*map(np.diag, time_s), -np.ones((DEVICES, 1))])
    once = np.hstack([np.kron(np.eye(launches), np.ones(DEVICES)), np.zeros((launches, 1))])
    is_makespan = np.arange(time_s.size + 1) == time_s.size
    constraints = [LinearConstraint(loads, ub=0), LinearConstraint(once, 1, 1)]
    options = {"mip_rel_gap": 1e-3}
    return milp(
        is_makespan, constraints=constraints, integrality=~is_makespan, options=options
    ).mip_dual_bound


def planning_s(time_s: np.ndarray, earlier_s: float) -> float:
    readings = []
    for _ in range(5):
        started_s = time.thread_time()
        plan_batch(time_s, None, Goal.RUNTIME, earlier_s)
        readings.append(time.thread_time() - started_s)
    return min(readings)


def main() -> None:
    print("launches | above the best, mean and worst | with the arbiter | its plan kept | time | with it")
    for launches in (8, 16, 40, 100, 300):
        rng = np.random.default_rng(0)
        batches = [random_batch(launches, rng) for _ in range(BATCHES)]
        bounds_s = np.array([least_makespan_s(batch) for batch in batches])
        cells = []
        for earlier_s in (-A_LONG_RUN_S, A_LONG_RUN_S):
            plans = [plan_batch(batch, None, Goal.RUNTIME, earlier_s) for batch in batches]
            excess = np.array([plan.time_s for plan in plans]) / bounds_s - 1
            cells.append(f"{abs(excess.mean()):.1%}, {excess.max():.1%}")
        cells.append(f"{np.mean([plan.chooser == 'agon' for plan in plans]):.0%}")
        cells += [f"{planning_s(batches[0], s) * 1e3:.1f} ms" for s in (-A_LONG_RUN_S, A_LONG_RUN_S)]
        print(launches, *cells, sep=" | ")


if __name__ == "__main__":
    main()
