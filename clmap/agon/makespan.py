"""The cost of giving each launch a device, and a search that lowers it.

Once devices are chosen the best rounds follow: round k holds each device's k-th longest launch.
Their total length is the integral over t of the most launches longer than t that any one device has.
"""

from dataclasses import dataclass

import numpy as np

from clmap.agon.matching import Assignment, Matrix

_MOST_STEPS = 120
_PATIENCE = 12
_TABU_STEPS = 5
_WORK_LIMIT = 4_000_000
"""Array elements that one search may visit, which bounds its time whatever the size of the batch."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Launches by devices. The score is the makespan, times the total energy where that is given."""

    time_s: Matrix
    energy_j: Matrix | None

    def scores(self, choices: Assignment) -> Matrix:
        """The score of each row of `choices`, which gives a device to every launch."""
        launches, devices = self.time_s.shape
        queues = np.where(choices[:, None, :] == np.arange(devices)[:, None], self.time_s.T, 0.0)
        queues.sort(axis=2)
        makespan_s = queues.max(axis=1).sum(axis=1)
        if self.energy_j is None:
            return makespan_s
        return makespan_s * self.energy_j[np.arange(launches), choices].sum(axis=1)

    def best(self, choices: Assignment) -> Assignment:
        return choices[self.scores(choices).argmin()]


def improve(batch: Batch, start: Assignment) -> Assignment:
    """Tabu search over moves of one launch. It may step uphill, since a swap is two moves."""
    launches, devices = batch.time_s.shape
    levels = np.unique(np.append(batch.time_s[np.isfinite(batch.time_s)], 0.0))
    level_of = np.minimum(np.searchsorted(levels, batch.time_s), len(levels) - 1)
    widths_s = np.diff(levels)
    choice, best, best_score = start.copy(), start, batch.scores(start[None])[0]
    free_at = np.zeros(launches, int)
    last_gain = 0
    for step in range(min(_MOST_STEPS, _WORK_LIMIT // (devices * devices * (len(levels) + launches)))):
        scores = _scores_after_moves(batch, choice, level_of, widths_s)
        record = scores < best_score * (1 - 1e-9)
        scores[(free_at > step)[:, None] & ~record] = np.inf
        launch, device = divmod(int(scores.argmin()), devices)
        if scores[launch, device] == np.inf or step - last_gain > _PATIENCE:
            break
        choice[launch], free_at[launch] = device, step + _TABU_STEPS
        if record[launch, device]:
            best, best_score, last_gain = choice.copy(), scores[launch, device], step
    return batch.best(np.array([start, best]))


def _scores_after_moves(batch: Batch, choice: Assignment, level_of: Assignment, widths_s: Matrix) -> Matrix:
    launches = np.arange(len(choice))
    scores = _makespans_after_moves(choice, level_of, widths_s)
    possible = np.isfinite(batch.time_s)
    if batch.energy_j is not None:
        now_j = batch.energy_j[launches, choice]
        scores *= now_j.sum() - now_j[:, None] + np.where(possible, batch.energy_j, 0.0)
    possible[launches, choice] = False
    return np.where(possible, scores, np.inf)


def _makespans_after_moves(choice: Assignment, level_of: Assignment, widths_s: Matrix) -> Matrix:
    """The makespan after moving each launch to each device, all from a few running sums."""
    devices, levels = level_of.shape[1], len(widths_s) + 1
    leaves = level_of[np.arange(len(choice)), choice]
    ending = np.bincount(choice * levels + leaves, minlength=devices * levels).reshape(devices, levels)
    longer = ending[:, :0:-1].cumsum(axis=1)[:, ::-1]
    most = longer.max(axis=0)
    leads = longer == most
    leads_alone = leads & (leads.sum(axis=0) == 1)

    def integral(holds: np.ndarray) -> Matrix:
        sums = np.zeros((*holds.shape[:-1], levels))
        np.cumsum(holds * widths_s, axis=-1, out=sums[..., 1:])
        return sums

    source, target, leaves = choice[:, None], np.arange(devices), leaves[:, None]
    saved = integral(leads_alone)[source, leaves]
    added = integral(leads)[target, level_of]
    # Leaving saves nothing at the levels where the target, one behind, takes over the lead.
    taken_over = integral(leads_alone[:, None] & (longer == most - 1))
    return most @ widths_s - saved + added + taken_over[source, target, np.minimum(leaves, level_of)]
