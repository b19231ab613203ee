"""Gives each of several programs a cluster and a device, from their mappers' estimates. It is pure.

Programs that share a cluster or a device take turns on it, so each is slowed by the others that it finds
there (Schweitzer's mean-value analysis). The fewest missed deadlines come first. Then comes the product of
the programs' costs, in which one program's halving outweighs another's gain of less than double, so that
none is starved. Moving a program has a price, so an assignment changes only for a clear gain.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, islice

from clmap.agon.api import schedule
from clmap.core.offer import Offer
from clmap.keeper.requests import Costs

Share = tuple[str, str]
"""A cluster and a device."""

_ROUNDS = 8
_MOST_PAIRS = 1000
_MISSED_DEADLINE, _TIGHT_DEADLINE, _MOVE = 100.0, 0.5, 0.2
"""Prices, in the score's unit: the logarithm of one program's cost."""
_HEADROOM = 0.1
"""A deadline is tight with less than this share of it to spare, since an estimate may be too low."""
_SCHEDULERS = ("greedy", "local")
"""Those of Agon's that need no SciPy, which a board may lack."""
_TIME_WEIGHT = {"runtime": 1.0, "edp": 1.0, "energy": 0.1}


def shared_times_s(programs: Sequence[Costs], options: Sequence[Offer]) -> list[float]:
    """How long each program's round of work takes beside the others."""
    # A visit is one program's to its cluster or to a device: whose, where, for how long, and in what turns.
    # A cluster's threads get equal turns. A device runs each launch to its end.
    visits = [(at, f"cluster {x.cluster}", x.cluster_s, 1.0) for at, x in enumerate(options)]
    visits += [(at, *load) for at, option in enumerate(options) for load in option.loads]
    rests_s, presences = [option.rest_s for option in options], [0.0] * len(visits)
    for _ in range(_ROUNDS):
        turns_s: dict[str, float] = defaultdict(float)
        for (_, part, _, turn_s), presence in zip(visits, presences, strict=True):
            turns_s[part] += presence * turn_s
        crowds = [turns_s[x[1]] / x[3] - presence for x, presence in zip(visits, presences, strict=True)]
        stays_s = [visit[2] * (1 + crowd) for visit, crowd in zip(visits, crowds, strict=True)]
        # The host's one thread is slowed only once the cores are all taken.
        times_s = [rest_s * max(crowd, 1.0) for rest_s, crowd in zip(rests_s, crowds, strict=False)]
        for visit, stay_s in zip(visits, stays_s, strict=True):
            times_s[visit[0]] += stay_s
        # A program that is early for its deadline rests until the next frame.
        periods_s = [max(time_s, x.deadline_s or 0.0) for time_s, x in zip(times_s, programs, strict=True)]
        presences = [stay_s / periods_s[visit[0]] for visit, stay_s in zip(visits, stays_s, strict=True)]
    return times_s


def _cost(program: Costs, option: Offer, time_s: float) -> float:
    has_energy = program.goal != "runtime" and all(x.energy_j for x in program.options)
    cost = math.log(option.energy_j or 1.0) if has_energy else 0.0
    if not program.deadline_s:
        return cost + math.log(time_s) * (_TIME_WEIGHT.get(program.goal, 1.0) if has_energy else 1.0)
    # Frames that are early come no more often.
    spare = 1 - time_s / program.deadline_s
    cost += (_MISSED_DEADLINE + math.log(1 - spare)) * (spare < 0)
    return cost + _TIGHT_DEADLINE * min(max(1 - spare / _HEADROOM, 0.0), 1.0)


class _Search:
    def __init__(self, programs: Sequence[Costs], current: Mapping[int, Share]) -> None:
        self.programs = programs
        self.options = [{(x.cluster, x.device): x for x in program.options} for program in programs]
        self._current = [current.get(program.pid) for program in programs]

    def costs(self, shares: Sequence[Share]) -> list[float]:
        """Of as many programs, from the first, as have a share."""
        programs = self.programs[: len(shares)]
        options = [own[share] for own, share in zip(self.options, shares, strict=False)]
        moves = [
            _MOVE * (now not in (None, share)) for now, share in zip(self._current, shares, strict=False)
        ]
        costs = map(_cost, programs, options, shared_times_s(programs, options))
        return [cost + move for cost, move in zip(costs, moves, strict=True)]

    def score(self, shares: Sequence[Share]) -> float:
        return sum(self.costs(shares))

    def one_by_one(self, *, keeps: bool) -> list[Share]:
        """Each in turn takes the share that is best for all so far; or, with `keeps`, the one it has."""
        shares: list[Share] = []
        for own, now in zip(self.options, self._current, strict=True):
            open_to_it = [now] if keeps and now in own else own
            shares = min(([*shares, share] for share in open_to_it if share), key=self.score)
        return shares

    def improved(self, shares: list[Share]) -> list[Share]:
        """By the quickest kind of change that gains, until none does."""
        while True:
            changed = (change(shares) for change in (self._one_moved, self._dealt_again, self._two_moved))
            score = self.score(shares)
            if (better := next((other for other in changed if self.score(other) < score), None)) is None:
                return shares
            shares = better

    def _moves(self, shares: list[Share]) -> list[tuple[int, Share]]:
        return [
            (index, share)
            for index, own in enumerate(self.options)
            for share in own
            if share != shares[index]
        ]

    def _one_moved(self, shares: list[Share]) -> list[Share]:
        return self._best(shares, ([move] for move in self._moves(shares)))

    def _two_moved(self, shares: list[Share]) -> list[Share]:
        """A deadline may need two others out of its way."""
        return self._best(shares, islice(combinations(self._moves(shares), 2), _MOST_PAIRS))

    def _best(self, shares: list[Share], changes: Iterable[Iterable[tuple[int, Share]]]) -> list[Share]:
        changed = (
            [moved.get(index, share) for index, share in enumerate(shares)] for moved in map(dict, changes)
        )
        return min(changed, key=self.score, default=shares)

    def _dealt_again(self, shares: list[Share]) -> list[Share]:
        """Agon's problem: the programs are its workloads, and the shares that they hold are its cores."""

        def value(index: int, other: int) -> float:
            if shares[other] not in self.options[index]:
                return -math.inf
            swapped = list(shares)
            swapped[index] = shares[other]
            if shares[index] in self.options[other]:
                swapped[other] = shares[index]
            return -self.costs(swapped)[index]

        matrix = [[value(index, other) for other in range(len(shares))] for index in range(len(shares))]
        deals = (schedule(matrix, scheduler).assignment for scheduler in _SCHEDULERS)
        return min(([shares[column or 0] for column in deal] for deal in deals), key=self.score)


def assign(programs: Sequence[Costs], current: Mapping[int, Share]) -> dict[int, Share]:
    """By pid, as `current` is."""
    ordered = sorted(programs, key=lambda program: program.deadline_s or math.inf)
    search = _Search(ordered, current)
    starts = [search.one_by_one(keeps=keeps) for keeps in (True, False)[: 1 + bool(current)]]
    shares = min(map(search.improved, starts), key=search.score)
    return {program.pid: share for program, share in zip(ordered, shares, strict=True)}
