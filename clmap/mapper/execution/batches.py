"""Launches that `with clmap.batch():` has held back: which can run side by side, and where."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from clmap.agon.planner import BatchPlan, plan_batch
from clmap.core.config import HOME, Configuration
from clmap.mapper.channel import wire
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.execution.executor import Executor, Placed
from clmap.mapper.program.launches import Launch
from clmap.policy.answers import Choice
from clmap.policy.auto import Auto
from clmap.policy.constraints import within_slowdown
from clmap.policy.policies import Briefing
from clmap.policy.questions import Route
from clmap.policy.quotes import Quote

_MAX_HOST_SETTINGS = 4
_MAX_BUFFERS = _MAX_PLACED = 8192

Held = tuple[Launch, Route]


class _Candidate(NamedTuple):
    score: float
    time_s: float
    host: Configuration
    plan: BatchPlan


class Batches:
    def __init__(self, briefing: Briefing, auto: Auto, executor: Executor) -> None:
        self.placed: Counter[tuple[Route, Configuration]] = Counter()
        """The launches so far."""
        self._auto, self._executor, self._switcher = auto, executor, executor.switcher
        self._max_slowdown, self._is_real = briefing.settings.max_slowdown, not briefing.machine.is_simulated
        self._rounds = 0
        self._planned_s = 0.0
        self._stays: Counter[int] = Counter()
        """By buffer: how many of its latest launches found it in place."""

    def run(self, talk: Talk, held: Sequence[Held]) -> Resumable[None]:
        for wave in waves(held):
            able = []
            for launch, route in wave:
                untimed = {device for device in route.places if not self._quote(route).knows(device)}
                able.append((yield from self._executor.survey(talk, launch, route, untimed)))
            quotes = {route: self._quote(route) for _, route in wave}
            devices = list(dict.fromkeys(device for _, route in wave for device in route.places))
            allowed = np.array([[device in row for device in devices] for row in able])
            _limit_guesses([quotes[route] for _, route in wave], devices, allowed)
            candidates = [
                self._plan(wave, quotes, devices, allowed, host) for host in self._host_settings(quotes)
            ]
            is_met = within_slowdown(np.array([c.time_s for c in candidates]), self._max_slowdown)
            best = min(compress(candidates, is_met), key=lambda c: c.score)
            self._planned_s += best.time_s
            yield from self._executor.run_together(talk, self._placed(wave, devices, best), best.host)

    def _quote(self, route: Route) -> Quote:
        return Quote(
            self._auto.learner(route), route, self._executor.activity[route].devices, is_real=self._is_real
        )

    def _placed(self, wave: Sequence[Held], devices: list[str], best: _Candidate) -> list[Placed]:
        plan, placed = best.plan, []
        reason = f"assigned with its batch by {plan.scheduler}"
        if len(self._stays) > _MAX_BUFFERS:
            self._stays.clear()
        for (launch, route), column, number in zip(wave, plan.devices, plan.rounds, strict=True):
            choice = Choice(self._on(best.host, devices[column]), plan.chooser, reason, repeats=0)
            placed.append(Placed(launch, route, choice, plan.scheduler, self._rounds + number + 1))
            if len(self.placed) < _MAX_PLACED or (route, choice.config) in self.placed:
                self.placed[route, choice.config] += 1
            stale = self._executor.stale_bytes(launch, route.places[devices[column]])
            for root in {binding.root for binding in launch.memories.values()}:
                self._stays[root] = 0 if root in stale else self._stays[root] + 1
        self._rounds += max(Counter(plan.devices).values())
        return sorted(placed, key=lambda item: item.round)

    def _on(self, host: Configuration, device: str) -> Configuration:
        return replace(host, device=device, device_mhz=self._switcher.kept(device).device_mhz)

    def _plan(
        self,
        wave: Sequence[Held],
        quotes: Mapping[Route, Quote],
        devices: list[str],
        allowed: np.ndarray,
        host: Configuration,
    ) -> _Candidate:
        goal = wave[0][1].goal
        rows = {route: [quote.cost(self._on(host, d)) for d in devices] for route, quote in quotes.items()}
        time_s, watts = np.array([rows[route] for _, route in wave]).transpose(2, 0, 1)
        for row, (launch, route) in enumerate(wave):
            time_s[row] += [self._moving_s(launch, quotes[route], route.places.get(d, HOME)) for d in devices]
        time_s[~allowed] = np.inf
        plan = plan_batch(time_s, watts * time_s, goal, self._planned_s)
        switch_s = self._switcher.cost_s(host)
        makespan_s, energy_j = plan.time_s + switch_s, (plan.energy_j or 0.0) + switch_s * watts.mean()
        return _Candidate(goal.score(makespan_s, energy_j), makespan_s, host, plan)

    def _moving_s(self, launch: Launch, quote: Quote, place: str) -> float:
        """A buffer that has stayed put for many launches is expected to stay as long where it is sent."""
        stale = self._executor.stale_bytes(launch, place)
        return sum(quote.copy_s(size_bytes) / (1 + self._stays[root]) for root, size_bytes in stale.items())

    def _host_settings(self, quotes: Mapping[Route, Quote]) -> list[Configuration]:
        """The one in force, and those that the longest launches would choose alone."""
        liked = sorted(
            (item for quote in quotes.values() for item in quote.favourites()), key=lambda item: -item[1]
        )
        hosts = [
            self._switcher.kept(""),
            *(replace(config, device="", device_mhz=None) for config, _ in liked),
        ]
        return list(dict.fromkeys(hosts))[:_MAX_HOST_SETTINGS]


def _limit_guesses(quotes: Sequence[Quote], devices: list[str], allowed: np.ndarray) -> None:
    """A device that a kernel has not run on gets one of its launches at most."""
    guessed = set()
    for row, column in zip(*np.nonzero(allowed), strict=True):
        quote, device = quotes[row], devices[column]
        if device != quote.route.home and (quote.route, device) in guessed and not quote.is_sure(device):
            allowed[row, column] = False
        guessed.add((quote.route, device))


def waves(held: Sequence[Held]) -> list[list[Held]]:
    """Each launch goes in the first wave after all that it depends on."""
    found: list[list[Held]] = []
    last_use: dict[int, int] = {}
    last_write: dict[int, int] = {}
    of_event: dict[int, int] = {}
    for launch, route in held:
        # Where the launch will run is not known yet, so only what no driver writes counts as read.
        uses = [(b.root, not launch.kernel.read_only_at_home >> at & 1) for at, b in launch.memories.items()]
        earlier = [(last_use if writes else last_write).get(root, -1) for root, writes in uses]
        earlier += [of_event.get(event, -1) for event in wire.numbers(launch.head.wait_list)]
        position = 1 + max(earlier, default=-1)
        if position == len(found):
            found.append([])
        found[position].append((launch, route))
        of_event[launch.head.event] = position
        for root, writes in uses:
            last_use[root] = max(position, last_use.get(root, -1))
            if writes:
                last_write[root] = position
    return found
