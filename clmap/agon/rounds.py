"""Plans independent launches as rounds, in each of which a device runs at most one launch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from clmap.agon.makespan import Batch, improve
from clmap.agon.matching import UNPLACED, Assignment, Matrix
from clmap.agon.schedulers import greedy, hungarian
from clmap.core.cost import Goal
from clmap.core.errors import InputError

Round = tuple[tuple[int, int], ...]
"""Pairs of launch and device."""
_Scheduler = Callable[[Matrix], Assignment]

_EXHAUSTIVE_LIMIT = 200_000
"""Plans x launches x devices: 8 launches on 3 devices. Below it, trying them all costs less than a search."""
_WINDOW_ROUNDS = 4
_MOST_LENGTHS = 12
_HUNGARIAN_FROM_S = 40.0
"""Importing SciPy takes about 0.4 s, and its rounds end up about 1% shorter than greedy's, if at all."""


@dataclass(frozen=True, slots=True)
class Plan:
    rounds: tuple[Round, ...]
    scheduler: str
    time_s: float
    """The makespan: each round lasts as long as its slowest launch."""
    energy_j: float | None


def plan_rounds(time_s: ArrayLike, energy_j: ArrayLike | None, goal: Goal) -> Plan:
    """Minimise the makespan, the total energy or their product, for launches by devices.

    inf forbids a pair. The plan is never worse than running each launch alone on its best device.
    """
    times, energies = _checked(time_s, energy_j, goal)
    if not len(times):
        return Plan((), "exhaustive", 0.0, None if energies is None else 0.0)
    batch = _batch_for(goal, times, energies)
    choices = _every_choice(batch)
    choice, scheduler = _search(batch) if choices is None else (batch.best(choices), "exhaustive")
    rounds = _rounds(times, choice)
    return Plan(
        rounds,
        scheduler,
        math.fsum(max(times[pair] for pair in pairs) for pairs in rounds),
        None if energies is None else float(energies[np.arange(len(times)), choice].sum()),
    )


def _checked(time_s: ArrayLike, energy_j: ArrayLike | None, goal: Goal) -> tuple[Matrix, Matrix | None]:
    times = np.asarray(time_s, float)
    energies = None if energy_j is None else np.asarray(energy_j, float)
    if times.ndim != 2 or (energies is not None and energies.shape != times.shape):
        raise InputError("times and energies must be matrices of one shape, launches by devices.")
    if not (times >= 0).all() or (energies is not None and not (energies >= 0).all()):
        raise InputError("times and energies must not be negative or NaN. Use inf for a forbidden pair.")
    if energies is not None:
        times = np.where(np.isfinite(energies), times, np.inf)
    elif goal.needs_energy:
        raise InputError(f"the {goal} goal needs energy figures, and there are none.")
    placeable = np.isfinite(times).any(axis=1)
    if not placeable.all():
        raise InputError(f"launch {placeable.argmin()} is forbidden on every device.")
    return times, energies


def _batch_for(goal: Goal, times: Matrix, energies: Matrix | None) -> Batch:
    if energies is None or goal is Goal.RUNTIME:
        # A launch that outlasts the whole batch run one at a time is in no good plan.
        return Batch(np.where(times <= times.min(axis=1).sum(), times, np.inf), None)
    energies = np.where(np.isfinite(times), energies, np.inf)
    if goal is Goal.EDP:
        return Batch(times, energies)
    # The sum is least with every launch on its own cheapest device. Only ties leave a choice.
    return Batch(np.where(energies == energies.min(axis=1, keepdims=True), times, np.inf), None)


def _every_choice(batch: Batch) -> Assignment | None:
    allowed = np.isfinite(batch.time_s)
    counts = allowed.sum(axis=1)
    plans = math.prod(counts.tolist())
    if plans > 1 and plans * allowed.size > _EXHAUSTIVE_LIMIT:
        return None
    digits = np.arange(plans)[:, None] // (counts.cumprod() // counts) % counts
    return np.argsort(~allowed, axis=1, kind="stable")[np.arange(len(allowed)), digits]


def _search(batch: Batch) -> tuple[Assignment, str]:
    starts = [batch.time_s.argmin(axis=1)]
    delay_s = np.zeros_like(batch.time_s)
    if batch.energy_j is not None:
        allowed = np.isfinite(batch.time_s)
        energies = np.where(allowed, batch.energy_j, 0.0)
        product = np.where(allowed, np.where(allowed, batch.time_s, 0.0) * energies, np.inf)
        starts += [batch.energy_j.argmin(axis=1), product.argmin(axis=1)]
        # Near a plan of T seconds and E joules, a joule costs the product as much as T / E seconds.
        near = batch.best(np.array(starts))
        near_s = Batch(batch.time_s, None).scores(near[None])[0]
        near_j = energies[np.arange(len(near)), near].sum()
        delay_s = energies * (near_s / near_j if near_j else 0.0)
    scheduler = hungarian if batch.time_s.min(axis=1).sum() >= _HUNGARIAN_FROM_S else greedy
    filled = _fill_rounds(batch.time_s, delay_s, scheduler)
    candidates = [improve(batch, start) for start in (filled, batch.best(np.array(starts)))]
    return batch.best(np.array(candidates)), scheduler.__name__


def _fill_rounds(time_s: Matrix, delay_s: Matrix, scheduler: _Scheduler) -> Assignment:
    """Build one round after another from the longest launches left. `delay_s` prices each pair's energy."""
    alone_s = (time_s + delay_s).min(axis=1)
    waiting = np.argsort(alone_s, kind="stable").tolist()
    choice = (time_s + delay_s).argmin(axis=1)
    window = _WINDOW_ROUNDS * time_s.shape[1]
    while waiting:
        launches = np.array(waiting[: -window - 1 : -1])
        devices = _best_round(time_s[launches], delay_s[launches], alone_s[launches], scheduler)
        placed = devices != UNPLACED
        choice[launches[placed]] = devices[placed]
        # The longest launch leaves even if it is unplaced, for its own best device, so the loop ends.
        placed[0] = True
        waiting[-window:] = launches[~placed][::-1].tolist()
    return choice


def _best_round(time_s: Matrix, delay_s: Matrix, alone_s: Matrix, scheduler: _Scheduler) -> Assignment:
    """Try lengths of round, and keep the one that does the most work for its cost.

    With the length fixed, the work done is a sum over pairs, which is what a scheduler maximises.
    """
    lengths_s = sorted(set(time_s[0].tolist()) - {math.inf})
    lengths_s = lengths_s[:: math.ceil(len(lengths_s) / _MOST_LENGTHS)]
    worth = np.maximum(alone_s[:, None] - delay_s, 0.0)
    best_rate, best = 0.0, np.full(len(time_s), UNPLACED)
    for length_s in lengths_s:
        fitting = worth * (time_s <= length_s)
        devices = scheduler(fitting)
        pairs = [pair for pair in enumerate(devices.tolist()) if pair[1] != UNPLACED and fitting[pair] > 0]
        cost_s = length_s + sum(delay_s[pair] for pair in pairs)
        rate = sum(alone_s[launch] for launch, _ in pairs) / cost_s if cost_s else 0.0
        if rate > best_rate:
            best_rate, best = rate, np.full(len(time_s), UNPLACED)
            for launch, device in pairs:
                best[launch] = device
    return best


def _rounds(time_s: Matrix, choice: Assignment) -> tuple[Round, ...]:
    """Round k holds each device's k-th longest launch, which no other grouping beats."""
    longest_first = np.argsort(-time_s[np.arange(len(choice)), choice], kind="stable").tolist()
    devices = choice.tolist()
    queued = [0] * time_s.shape[1]
    rounds: list[list[tuple[int, int]]] = []
    for launch in longest_first:
        device = devices[launch]
        if queued[device] == len(rounds):
            rounds.append([])
        rounds[queued[device]].append((launch, device))
        queued[device] += 1
    return tuple(sorted(tuple(sorted(pairs)) for pairs in rounds))
