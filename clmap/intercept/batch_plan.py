"""Rounds for launches that do not depend on each other: a cost matrix, assigned by Agon."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clmap.core.config import HOME, Configuration
from clmap.intercept.passage import Passage
from clmap.policy.auto import Learner
from clmap.policy.estimates import when_moved
from clmap.policy.route import Estimate, Route

_MAX_HOST_SETTINGS = 4
_HOPE = 0.8
_BLIND_S = 0.2
"""The longest launch that is sent away before its kernel has been timed at home."""

_rounds_so_far = 0


class Place(NamedTuple):
    round: int
    """Numbered through the run. A device has at most one launch in a round."""
    launch: int
    device: str


class Plan(NamedTuple):
    scheduler: str
    host: Configuration
    """The cluster and clock for all of its rounds."""
    places: Sequence[Place]


class _Candidate(NamedTuple):
    score: float
    time_s: float
    scheduler: str
    host: Configuration
    columns: np.ndarray


def plan(passages: Sequence[Passage]) -> Plan:
    devices = list(dict.fromkeys(device for passage in passages for device in passage.route.places))
    allowed = np.array([[_may_run(passage, device) for device in devices] for passage in passages])
    if not passages[0].run.simulated:
        _limit_guesses(passages, devices, allowed)
    candidates = [_assign(passages, devices, allowed, host) for host in _host_settings(passages)]
    limit_s = (passages[0].run.settings.max_slowdown or np.inf) * min(found.time_s for found in candidates)
    best = min((found for found in candidates if found.time_s <= limit_s), key=lambda found: found.score)
    return Plan(best.scheduler, best.host, _places([devices[column] for column in best.columns]))


def in_order(passages: Sequence[Passage]) -> Plan:
    return Plan("none", passages[0].run.mapper.switcher.kept(""), _places([p.route.home for p in passages]))


def _assign(
    passages: Sequence[Passage], devices: list[str], allowed: np.ndarray, host: Configuration
) -> _Candidate:
    from clmap.agon.planner import plan_batch

    mapper, goal = passages[0].run.mapper, passages[0].route.goal
    assert mapper.learner is not None
    routes = dict.fromkeys(passage.route for passage in passages)
    rows = {
        route: [mapper.learner.expected(route, replace(host, device=d)) for d in devices] for route in routes
    }
    if not passages[0].run.simulated:
        for route, row in rows.items():
            row[:] = [_really(mapper.learner, route, *pair) for pair in zip(devices, row, strict=True)]
    costs = [rows[passage.route] for passage in passages]
    stale_bytes = np.array([[_stale_bytes(passage, device) for device in devices] for passage in passages])
    time_s = (
        np.array([[cost.time_s for cost in row] for row in costs])
        + stale_bytes * mapper.learner.copy_s_per_byte()
    )
    time_s[~allowed] = np.inf
    watts = np.array([[(cost.energy_j or cost.time_s) / cost.time_s for cost in row] for row in costs])
    found = plan_batch(time_s, watts * time_s, goal)
    columns, makespan_s, energy_j = np.array(found.devices), found.time_s, found.energy_j or 0.0
    switch_s = mapper.switcher.cost_s(host)
    makespan_s, energy_j = makespan_s + switch_s, energy_j + switch_s * watts.mean()
    return _Candidate(goal.score(makespan_s, energy_j), makespan_s, found.scheduler, host, columns)


def _places(devices: list[str]) -> list[Place]:
    global _rounds_so_far
    counts: Counter[str] = Counter()
    places = []
    for launch, device in enumerate(devices):
        counts[device] += 1
        places.append(Place(_rounds_so_far + counts[device], launch, device))
    _rounds_so_far += max(counts.values())
    return sorted(places)


def _may_run(passage: Passage, device: str) -> bool:
    route = passage.route
    if device == route.home:
        return True
    return device in route.places and device not in route.barred and passage.obstacle(device) is None


def _limit_guesses(passages: Sequence[Passage], devices: list[str], allowed: np.ndarray) -> None:
    """A device that a kernel has not been timed on is probed, and gets one of its launches at most."""
    mapper = passages[0].run.mapper
    learner, guessed = mapper.learner, set()
    assert learner is not None
    for row, column in zip(*np.nonzero(allowed), strict=True):
        passage, device = passages[row], devices[column]
        route, config = passage.route, mapper.switcher.kept(device)
        if device == route.home:
            continue
        if not learner.knows(route, device) and passage.can_probe(device) and device not in route.barred:
            time_s = passage.probe(device)
            if time_s is not None:
                mapper.observe(route, config, time_s, passage.launch.items, cold=True)
        if not learner.knows(route, route.home) and learner.knows(route, device):
            # Home, which cannot be probed, may be far faster.
            allowed[row, column] = learner.expected(route, config).time_s < _BLIND_S
        if device in route.barred or ((route, device) in guessed and not learner.is_sure(route, device)):
            allowed[row, column] = False
        guessed.add((route, device))


def _really(learner: Learner, route: Route, device: str, estimate: Estimate) -> Estimate:
    """Hope wins, so that every device gets timed. One that is known pays for being away."""
    if learner.is_sure(route, device):
        return estimate if device == route.home else when_moved(estimate)
    best_s = min(found.time_s for found in [estimate, *learner.options(route).values()])
    return estimate._replace(time_s=best_s * (1 if device == route.home else _HOPE))


def _stale_bytes(passage: Passage, device: str) -> float:
    """A buffer that has stayed put for many launches is expected to stay as long where it is sent."""
    place = passage.route.places.get(device, HOME)
    return sum(root.size / (1 + root.stays) for root in passage.launch.roots if place not in root.places)


def _host_settings(passages: Sequence[Passage]) -> list[Configuration]:
    """The one in force, and those that the longest launches would choose alone."""
    run = passages[0].run
    assert run.mapper.learner is not None
    liked = [
        (estimate.time_s, replace(config, device=""))
        for route in dict.fromkeys(passage.route for passage in passages)
        for config, estimate in run.mapper.learner.by_device(route).values()
    ]
    hosts = [run.mapper.switcher.kept(""), *(host for _, host in sorted(liked, key=lambda item: -item[0]))]
    return list(dict.fromkeys(hosts))[:_MAX_HOST_SETTINGS]
