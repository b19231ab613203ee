"""How well the keeper shares a board out, against a search on the bed and each program choosing alone."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from clmap.core.cost import Goal
from clmap.core.offer import OWN_DEVICES, DeviceLoad, Offer
from clmap.keeper.requests import Costs
from clmap.keeper.sharing import Share, assign
from clmap.policy.events import Assigned
from clmap.testbed import boards, loops
from clmap.testbed.crowd import Crowd, Progress, Round, settled_round
from clmap.testbed.noise import generator
from clmap.testbed.policies import BedPolicy, Brief, core
from clmap.testbed.programs.synthetic import PACED
from clmap.testbed.runs import RunSeries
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
_LEARNED = "as auto has "
_RANDOM_STARTS = 3
_RUNS_ALONE, _RUNS_IN_COMPANY, _ROUNDS_IN_A_RUN = 3, 2, 400


class Member:
    """A program, with its round in each share."""

    def __init__(self, name: str, board: str) -> None:
        setup = loops.looped(loops.named(name, board, HOMES[board]), _ROUNDS_IN_A_RUN)
        topology = setup.board.topology
        self.cores = {cluster.name: len(cluster.cpus) for cluster in topology.clusters}
        shares = itertools.product(self.cores, (device.id for device in topology.devices))
        plans = {share: loops.everywhere(setup, loops.at_top(setup.board, *share)) for share in shares}
        for cluster in self.cores:
            plans[cluster, OWN_DEVICES] = loops.divided(setup, plans[cluster, setup.home])
        self.rounds = {share: settled_round(setup, share[0], plan) for share, plan in plans.items()}
        self.distinct = list({tuple(plan.values()): share for share, plan in plans.items()}.values())
        """One share for each plan."""
        self.alone_s = {
            x: 1 / Crowd(self.cores, [y]).run(0.0)[0].rounds_per_s for x, y in self.rounds.items()
        }
        least_s = min(self.alone_s.values())
        period_s = _PERIOD * least_s * (name in PACED)
        self.setup = replace(setup, period_s=period_s)
        self.rounds = {share: Round(x.demands, period_s) for share, x in self.rounds.items()}
        self.best_s = period_s or least_s

    @property
    def goal(self) -> Goal:
        return Goal.ENERGY if self.setup.period_s else Goal.RUNTIME

    @cached_property
    def _true_offers(self) -> tuple[Offer, ...]:
        """What it takes with the board to itself, at the top clocks."""
        offers = []
        for cluster, device in self.distinct:
            time_s, demands = self.alone_s[cluster, device], self.rounds[cluster, device].demands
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
    def _learned_offers(self) -> tuple[Offer, ...]:
        """What its mapper would send under `auto` with a good model, after runs alone and in company."""
        setup, start = self.setup, core()
        learners: list[Any] = []
        share: Share | None = None

        def noted(brief: Brief) -> BedPolicy:
            learners.append(start(brief))
            learners[-1].observe(Assigned(share))
            return learners[-1]

        scenario = Scenario(setup.program.name, setup, self.goal, None, bool(setup.period_s), "good")
        series, time_s = RunSeries(scenario, lambda: noted), 0.0
        for number in range(1, _RUNS_ALONE + _RUNS_IN_COMPANY + 1):
            if number > _RUNS_ALONE:
                fastest = min(learners[-1].offers(), key=lambda offer: offer.time_s)
                share = fastest.cluster, fastest.device
                series.wake()
            run = series.run(number)
            time_s = run.cost.time_s if run.outcome else time_s
        offers = learners[-1].offers()
        for offer in offers:
            # A kernel that has not been rehearsed on that device stays home.
            learners[-1].observe(Assigned((offer.cluster, offer.device)))
            devices = {name: x.device for name, x in learners[-1].finish(time_s, is_over=False).plan.items()}
            plan = {name: loops.at_top(setup.board, offer.cluster, x) for name, x in devices.items()}
            self.rounds[offer.cluster, _LEARNED + offer.device] = settled_round(setup, offer.cluster, plan)
        return tuple(offer._replace(device=_LEARNED + offer.device) for offer in offers)

    def offers(self, *, is_learned: bool) -> tuple[Offer, ...]:
        return self._learned_offers if is_learned else self._true_offers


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
        self._tried: dict[tuple[Share, ...], Shared] = {}

    def score(self, shares: Sequence[Share]) -> Shared:
        if (key := tuple(shares)) not in self._tried:
            rounds = [x.rounds[share] for x, share in zip(self.members, shares, strict=True)]
            self._tried[key] = self._scored(Crowd(self._cores, rounds).run(_WATCHED_S))
        return self._tried[key]

    def selfish(self, *, is_learned: bool) -> list[Share]:
        """Each takes the share in which it expects to be fastest alone."""
        fastest = (min(x.offers(is_learned=is_learned), key=lambda offer: offer.time_s) for x in self.members)
        return [(offer.cluster, offer.device) for offer in fastest]

    def kept(self, *, is_learned: bool) -> list[Share]:
        """The keeper's."""
        costs = [
            Costs(pid, str(x.goal), x.setup.period_s or None, x.offers(is_learned=is_learned))
            for pid, x in enumerate(self.members)
        ]
        return [share for _, share in sorted(assign(costs, {}).items())]

    def best(self, *starts: Sequence[Share]) -> Shared:
        """Of all assignments where they are few. Otherwise by moves and swaps, from `starts` and others."""
        shares, random = [x.distinct for x in self.members], generator("starts")
        if math.prod(map(len, shares)) <= _EXHAUSTIVE:
            return min(map(self.score, [*starts, *itertools.product(*shares)]), key=_rank)
        drawn = ([own[random.integers(len(own))] for own in shares] for _ in range(_RANDOM_STARTS))
        return min(map(self._descended, [*starts, *drawn]), key=_rank)

    def _descended(self, shares: Sequence[Share]) -> Shared:
        while better := next(
            (x for x in self._neighbours(shares) if self.score(x).rank < self.score(shares).rank), None
        ):
            shares = better
        return self.score(shares)

    def _neighbours(self, shares: Sequence[Share]) -> Iterator[list[Share]]:
        for index, own in enumerate(self.members):
            for share in own.distinct:
                yield [*shares[:index], share, *shares[index + 1 :]]
        for one, other in itertools.combinations(range(len(shares)), 2):
            swapped = list(shares)
            swapped[one], swapped[other] = shares[other], shares[one]
            if all(share in own.rounds for share, own in zip(swapped, self.members, strict=True)):
                yield swapped

    def _scored(self, progress: Sequence[Progress]) -> Shared:
        speeds = [x.rounds_per_s * own.best_s for x, own in zip(progress, self.members, strict=True)]
        return Shared(sum(x.late_share > LATE_SHARE for x in progress), geometric_mean(speeds), min(speeds))


def _rank(shared: Shared) -> tuple[int, float]:
    return shared.rank
