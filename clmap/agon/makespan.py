"""What a batch costs once each launch has a device, and three ways to lower that cost.

A device runs its launches one after another and waits for no other, so a batch lasts as long as the
busiest device's total: its makespan. Throughout, `devices` holds the device of each launch.
"""

import math
from dataclasses import dataclass

import numpy as np

from clmap.agon.matching import Assignment, Matrix

_POWERS = (2, 4, 4, 8, 8, 16, 16, 32, 32, 64, 128)
_TABU_STEPS = 5
_WORK_WEIGHT = 0.3


@dataclass(frozen=True, slots=True)
class BatchCosts:
    """Launches by devices. An infinite time forbids a pair, and every energy is finite."""

    time_s: Matrix
    energy_j: Matrix
    is_edp: bool
    """Whether the score is the makespan times the energy, or the makespan alone."""

    def totals(self, devices: Assignment) -> tuple[Matrix, float]:
        """Each device's time, and the energy of all."""
        pairs = np.arange(len(devices)), devices
        loads_s = np.bincount(devices, self.time_s[pairs], self.time_s.shape[1])
        return loads_s.astype(float), float(self.energy_j[pairs].sum())

    def score(self, devices: Assignment) -> float:
        loads_s, energy_j = self.totals(devices)
        return float(loads_s.max()) * (energy_j if self.is_edp else 1.0)


def try_all(costs: BatchCosts, start: Assignment, movable: list[int]) -> Assignment:
    """The best of all plans that differ from `start` in `movable` alone. Less energy settles a tie."""
    width = costs.time_s.shape[1]
    rest = np.delete(np.arange(len(start)), movable)
    loads_s = np.bincount(start[rest], costs.time_s[rest, start[rest]], width).astype(float)[:, None]
    energy_j = costs.energy_j[rest, start[rest]].sum(keepdims=True)
    options = [np.flatnonzero(costs.time_s[launch] < math.inf) for launch in movable]
    for launch, allowed in zip(movable, options, strict=True):
        added_s = np.diag(costs.time_s[launch])[:, allowed]
        loads_s = (added_s[:, :, None] + loads_s[:, None, :]).reshape(width, -1)
        energy_j = (costs.energy_j[launch, allowed][:, None] + energy_j).ravel()
    scores = loads_s.max(axis=0) * (energy_j if costs.is_edp else 1.0)
    tied = np.flatnonzero(scores <= scores.min() * (1 + 1e-12))
    index, best = int(tied[energy_j[tied].argmin()]), start.copy()
    for launch, allowed in zip(movable, options, strict=True):
        index, option = divmod(index, len(allowed))
        best[launch] = allowed[option]
    return best


def balance(costs: BatchCosts, start: Assignment, movable: list[int]) -> Assignment:
    """Move each launch, longest first, to where it adds least to a norm of the devices' times.

    The makespan itself is a poor guide, because it ignores all devices but one. A low norm sends launches
    to the devices that suit them. It is raised from pass to pass, and a high one is nearly the makespan.
    """
    devices, times_s, energies_j = start.tolist(), costs.time_s.tolist(), costs.energy_j.tolist()
    movable = sorted(movable, key=lambda launch: -min(times_s[launch]))
    for power in _POWERS:
        loads, total_j = costs.totals(np.array(devices))
        loads_s, unit_s = loads.tolist(), float(loads.max())
        if not unit_s:
            break
        # For the product, 1% more energy weighs as much as 1% more of the norm.
        per_j = power * float(((loads / unit_s) ** power).sum()) / total_j if costs.is_edp and total_j else 0
        limit_s = 100 * unit_s  # The highest power of more than this could overflow.
        for launch in movable:
            own_s, own_j, device, least = times_s[launch], energies_j[launch], devices[launch], math.inf
            loads_s[device] -= own_s[device]
            for other, load_s in enumerate(loads_s):
                if (end_s := load_s + own_s[other]) < limit_s:
                    rise = (end_s / unit_s) ** power - (load_s / unit_s) ** power + per_j * own_j[other]
                    if rise < least:
                        device, least = other, rise
            loads_s[device] += own_s[device]
            devices[launch] = device
    return np.array(devices)


def exchange(costs: BatchCosts, start: Assignment, steps: int) -> Assignment:
    """Tabu search: swap a launch of the busiest device with another, even at a loss. Gives the best seen.

    A launch that has just moved may not move again for a few steps, so the search cannot turn straight back.
    """
    count, width = costs.time_s.shape
    # Each device gets an extra launch that costs nothing and stays put. A swap with that one is a move.
    extra = np.zeros((width, width))
    padded = BatchCosts(np.vstack([costs.time_s, extra]), np.vstack([costs.energy_j, extra]), costs.is_edp)
    devices, free_at = np.append(start, np.arange(width)), np.zeros(count + width, int)
    best, best_score = start, costs.score(start)
    for step in range(steps):
        busiest = int(padded.totals(devices)[0].argmax())
        own, others = np.flatnonzero(devices[:count] == busiest)[:, None], np.flatnonzero(devices != busiest)
        if not len(own):
            break
        scores, added_s = _after_swaps(padded, devices, own, others)
        is_best_yet = scores.min() < best_score * (1 - 1e-9)
        guide = scores
        if not is_best_yet:
            # Of swaps that leave the makespan about equal, one that saves work makes room for later ones.
            guide = scores if costs.is_edp else scores + _WORK_WEIGHT * added_s
            guide = np.where((free_at[own] > step) | (free_at[others] > step), np.inf, guide)
        row, column = divmod(int(guide.argmin()), len(others))
        if guide[row, column] == np.inf:
            break
        leaving, arriving = own[row, 0], others[column]
        devices[leaving], free_at[leaving] = devices[arriving], step + _TABU_STEPS
        if arriving < count:
            devices[arriving], free_at[arriving] = busiest, step + _TABU_STEPS
        if is_best_yet:
            best, best_score = devices[:count].copy(), scores[row, column]
    return best


def _after_swaps(
    costs: BatchCosts, devices: Assignment, own: Assignment, others: Assignment
) -> tuple[Matrix, Matrix]:
    """The score, and the change in all devices' time, when each of `own` swaps with each of `others`.

    `own` is a column of the launches of the busiest device.
    """
    time_s, energy_j, here, there = costs.time_s, costs.energy_j, devices[own[0, 0]], devices[others]
    loads_s, total_j = costs.totals(devices)
    added_here_s = time_s[others, here] - time_s[own, here]
    added_there_s = time_s[own, there] - time_s[others, there]
    rest_s = np.append(loads_s, 0.0)
    rest_s[here] = 0.0
    third, second = rest_s.argsort()[-2:]
    untouched_s = np.where(there == second, rest_s[third], rest_s[second])
    scores = np.maximum(np.maximum(loads_s[here] + added_here_s, loads_s[there] + added_there_s), untouched_s)
    if costs.is_edp:
        stays_j = total_j - energy_j[own, here] - energy_j[others, there]
        after_j = stays_j + energy_j[own, there] + energy_j[others, here]
        np.multiply(scores, after_j, out=scores, where=scores < np.inf)
    return scores, added_here_s + added_there_s
