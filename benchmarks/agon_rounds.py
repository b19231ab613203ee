"""How near `plan_rounds` comes to the best plan, and how its time grows.

Run as: python -m benchmarks.agon_rounds
"""

import itertools
import time

import numpy as np

from clmap.agon.makespan import Batch
from clmap.agon.rounds import plan_rounds
from clmap.core.cost import Goal

DEVICES = 3


def random_batch(launches: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    time_s = 1e-3 * rng.lognormal(0, 1, (launches, 1)) * rng.lognormal(0, 0.6, (launches, DEVICES))
    return time_s, time_s * rng.lognormal(0, 0.5, DEVICES)


def excess_over_best(goal: Goal, launches: int, batches: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    every_choice = np.array(list(itertools.product(range(DEVICES), repeat=launches)))
    ratios = []
    for _ in range(batches):
        time_s, energy_j = random_batch(launches, rng)
        plan = plan_rounds(time_s, energy_j, goal)
        best = Batch(time_s, energy_j if goal is Goal.EDP else None).scores(every_choice).min()
        ratios.append(goal.score(plan.time_s, plan.energy_j) / best)
    return np.array(ratios) - 1


def planning_s(launches: int) -> float:
    time_s, energy_j = random_batch(launches, np.random.default_rng(0))
    readings = []
    for _ in range(5):
        started_s = time.thread_time()
        plan_rounds(time_s, energy_j, Goal.RUNTIME)
        readings.append(time.thread_time() - started_s)
    return min(readings)


def main() -> None:
    for goal in (Goal.RUNTIME, Goal.EDP):
        excess = excess_over_best(goal, launches=10, batches=100)
        print(
            f"{goal}, 10 launches: {excess.mean():.2%} above the best on average, {excess.max():.1%} at worst"
        )
    times_s = {launches: planning_s(launches) for launches in (3, 8, 30, 300, 3000)}
    for launches, time_s in times_s.items():
        print(f"{launches} launches: {time_s * 1e3:.2f} ms, {time_s / times_s[3]:.0f}x the time for 3")


if __name__ == "__main__":
    main()
