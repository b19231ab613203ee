"""How well the keeper shares a board out, against a search on the bed and each program choosing alone."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from clmap.core.cost import Goal
from clmap.core.offer import DeviceLoad, Offer
from clmap.keeper.requests import Costs
from clmap.keeper.sharing import Place, assign
from clmap.testbed import boards, loops
from clmap.testbed.crowd import Crowd, Progress, Round, settled_round
from clmap.testbed.noise import generator
from clmap.testbed.policies import Brief, Policy, core
from clmap.testbed.programs.synthetic import PACED
from clmap.testbed.runs import Series
from clmap.testbed.scenario import LATE_SHARE, Scenario

HOMES = {"rk3399": "gpu", "xu3": "gpu-big"}
_BATCHES = (
    *("queued-ahead", "host-overlaps", "mixed", "ping-pong", "read-back", "near-tie", "slim-gain"),
    *("two-phases", "memory-bound", "unequal", "long-haul", "brief-gain"),
)
_PACED = ("camera", "scenes", "decoder", "detector")
_PERIOD = 3.0
"""A deadline, over the least that a frame takes."""
_WATCHED_S = 1.5
_EXHAUSTIVE = 300
"""Up to so many assignments, all are tried."""
_RANDOM_STARTS = 3
_LEARNING_RUNS = 3


class Member:
    """A program, with its round in each place."""

    def __init__(self, name: str, board: str) -> None:
        setup = loops.named(name, board, HOMES[board])
        topology = setup.board.topology
        self.cores = {cluster.name: len(cluster.cpus) for cluster in topology.clusters}
        places = itertools.product(self.cores, (device.id for device in topology.devices))
        self.rounds = {x: settled_round(setup, loops.at_top(setup.board, *x)) for x in places}
        self.alone_s = {
            x: 1 / Crowd(self.cores, [y]).run(0.0)[0].rounds_per_s for x, y in self.rounds.items()
        }
        self.favourite = min(self.alone_s, key=self.alone_s.__getitem__)
        period_s = _PERIOD * self.alone_s[self.favourite] * (name in PACED)
        self.setup = replace(setup, period_s=period_s)
        self.rounds = {place: Round(x.demands, period_s) for place, x in self.rounds.items()}
        self.best_s = period_s or self.alone_s[self.favourite]

    @property
    def goal(self) -> Goal:
        return Goal.ENERGY if self.setup.period_s else Goal.RUNTIME

    @cached_property
    def true_offers(self) -> tuple[Offer, ...]:
        """What it takes with the board to itself, at the top clocks."""
        offers = []
        for (cluster, device), (demands, _) in self.rounds.items():
            time_s = self.alone_s[cluster, device]
            cluster_s = sum(x.time_s * x.threads / self.cores[cluster] for x in demands)
            launches_s: dict[str, list[float]] = defaultdict(list)
            for launch in (x for x in demands if x.part and not x.threads):
                launches_s[launch.part].append(launch.time_s)
            # The host may work while a device does.
            scale = min(1.0, time_s / (cluster_s + sum(map(sum, launches_s.values()))))
            loads = tuple(DeviceLoad(x, scale * sum(own), fmean(own)) for x, own in launches_s.items())
            offers.append(Offer(cluster, device, time_s, scale * cluster_s, loads, None))
        return tuple(offers)

    @cached_property
    def learned_offers(self) -> tuple[Offer, ...]:
        """What its mapper would send, after some runs alone under `auto` with a good model."""
        setup, start = self.setup, core()
        learners: list[Any] = []

        def noted(brief: Brief) -> Policy:
            learners.append(start(brief))
            return learners[-1]

        scenario = Scenario(setup.program.name, setup, self.goal, None, bool(setup.period_s), "good")
        series = Series(scenario, lambda: noted)
        for number in range(1, _LEARNING_RUNS + 1):
            series.run(number)
        return next(filter(None, (tuple(learner.offers()) for learner in reversed(learners))), ())


member = cache(Member)


class Shared(NamedTuple):
    missed: int
    """The programs that are late for more than 2% of their frames."""
    speed: float
    """The geometric mean of their rounds a second, each as a share of its best with the board to itself."""
    slowest: float

    @property
    def rank(self) -> tuple[int, float]:
        return self.missed, -self.speed


class Company:
    """So many programs, drawn at random. A quarter have a deadline."""

    def __init__(self, board: str, count: int, seed: int) -> None:
        names = generator("company", board, count, seed).choice([*_BATCHES, *_PACED], count)
        self.members = [member(str(name), board) for name in names]
        self._cores = {x.name: len(x.cpus) for x in boards.named(board).topology.clusters}
        self._tried: dict[tuple[Place, ...], Shared] = {}

    def score(self, places: Sequence[Place]) -> Shared:
        if (key := tuple(places)) not in self._tried:
            rounds = [x.rounds[place] for x, place in zip(self.members, places, strict=True)]
            self._tried[key] = self._scored(Crowd(self._cores, rounds).run(_WATCHED_S))
        return self._tried[key]

    def selfish(self) -> list[Place]:
        """Each takes the place in which it would be fastest alone."""
        return [x.favourite for x in self.members]

    def kept(self, *, is_learned: bool) -> list[Place]:
        """The keeper's. A program that offers nothing chooses alone."""
        costs = [
            Costs(pid, str(x.goal), x.setup.period_s or None, offers)
            for pid, x in enumerate(self.members)
            if (offers := x.learned_offers if is_learned else x.true_offers)
        ]
        shares = assign(costs, {})
        return [shares.get(pid, x.favourite) for pid, x in enumerate(self.members)]

    def best(self, *starts: Sequence[Place]) -> Shared:
        """Of all assignments where they are few. Otherwise by moves and swaps, from `starts` and others."""
        places = list(self.members[0].rounds)
        if len(places) ** len(self.members) <= _EXHAUSTIVE:
            return min(map(self.score, itertools.product(places, repeat=len(self.members))), key=_rank)
        drawn = generator("starts").integers(len(places), size=(_RANDOM_STARTS, len(self.members)))
        return min(map(self._descended, [*starts, *([places[at] for at in row] for row in drawn)]), key=_rank)

    def _descended(self, places: Sequence[Place]) -> Shared:
        while better := next(
            (x for x in self._neighbours(places) if self.score(x).rank < self.score(places).rank), None
        ):
            places = better
        return self.score(places)

    def _neighbours(self, places: Sequence[Place]) -> Iterator[list[Place]]:
        for index, own in enumerate(self.members):
            for place in own.rounds:
                yield [*places[:index], place, *places[index + 1 :]]
        for one, other in itertools.combinations(range(len(places)), 2):
            swapped = list(places)
            swapped[one], swapped[other] = places[other], places[one]
            yield swapped

    def _scored(self, progress: Sequence[Progress]) -> Shared:
        speeds = [x.rounds_per_s * own.best_s for x, own in zip(progress, self.members, strict=True)]
        return Shared(sum(x.late_share > LATE_SHARE for x in progress), geometric_mean(speeds), min(speeds))


def _rank(shared: Shared) -> tuple[int, float]:
    return shared.rank
