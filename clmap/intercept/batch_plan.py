"""Rounds for launches that do not depend on each other: a cost matrix, assigned by Agon."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clmap.core.config import Configuration
from clmap.intercept.passage import Passage
from clmap.policy.route import HOME

_MAX_HOST_SETTINGS = 4

_numbers = itertools.count(1)


class Round(NamedTuple):
    number: int
    scheduler: str
    host: Configuration
    """Its cluster and clock hold for the whole round."""
    members: Sequence[tuple[int, str]]
    """The position of each launch, and its device."""


def plan(passages: Sequence[Passage]) -> list[Round]:
    from clmap.agon.rounds import plan_rounds

    run, goal = passages[0].run, passages[0].route.goal
    learner, switcher = run.mapper.learner, run.mapper.switcher
    assert learner is not None
    devices = list(dict.fromkeys(device for passage in passages for device in passage.route.places))
    allowed = np.array([[_may_run(passage, device) for device in devices] for passage in passages])
    copy_s = (
        np.array([[_stale_bytes(p, device) for device in devices] for p in passages])
        * learner.copy_s_per_byte()
    )
    scored = []
    for host in _host_settings(passages):
        costs = [
            [learner.expected(p.route, replace(host, device=device)) for device in devices] for p in passages
        ]
        own_s = np.array([[cost.time_s for cost in row] for row in costs])
        time_s = np.where(allowed, own_s + copy_s, np.inf)
        watts = np.array([[(cost.energy_j or cost.time_s) / cost.time_s for cost in row] for row in costs])
        found = plan_rounds(time_s, watts * time_s if goal.needs_energy else None, goal)
        switch_s = switcher.cost_s(host)
        energy_j = (found.energy_j or 0.0) + switch_s * watts.mean()
        scored.append((goal.score(found.time_s + switch_s, energy_j), found.time_s + switch_s, host, found))
    limit_s = (run.settings.max_slowdown or np.inf) * min(item[1] for item in scored)
    _, _, host, found = min((item for item in scored if item[1] <= limit_s), key=lambda item: item[0])
    return [
        Round(
            next(_numbers), found.scheduler, host, [(launch, devices[column]) for launch, column in members]
        )
        for members in found.rounds
    ]


def in_order(passages: Sequence[Passage]) -> list[Round]:
    return [
        Round(next(_numbers), "none", passage.run.mapper.switcher.kept(""), [(position, passage.route.home)])
        for position, passage in enumerate(passages)
    ]


def _may_run(passage: Passage, device: str) -> bool:
    route = passage.route
    if device == route.home:
        return True
    return device in route.places and device not in route.barred and passage.obstacle(device) is None


def _stale_bytes(passage: Passage, device: str) -> int:
    place = passage.route.places.get(device, HOME)
    return sum(root.size for root in passage.launch.roots if place not in root.places)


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
