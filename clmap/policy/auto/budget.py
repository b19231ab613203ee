"""`max_slowdown`: configurations for all of a program's kernels, under one budget of time.

The recent launches are taken to be what comes next. Their time may be the factor times that of the fastest
fixed configuration. Every fixed configuration is a candidate, so none within the budget is believed better.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise

from clmap.core.config import Configuration
from clmap.policy.auto.placement import Costing, Problem
from clmap.policy.prediction import Estimate
from clmap.policy.route import Route

_TIME_PRICES = (0.0, 0.25, 1.0, 4.0, 16.0, 1e6)
"""What a second is worth, in seconds of the board's mean power."""
_MIN_GAIN = 0.02

Tables = Mapping[Route, Mapping[Configuration, Estimate]]
Plan = dict[Route, Configuration]


def plan(problem: Problem, tables: Tables, factor: float, switch_s: float) -> Plan:
    """`tables` has the problem's routes, and `switch_s` is the time of a change of cluster or clock."""
    costing, routes = Costing(problem), list(tables)
    order = [step.route for step in problem.steps if step.route and step.route in tables]
    launches, neighbours = Counter(order), Counter(pairwise([*order, order[0]]))

    @cache
    def moving_s(*devices: str) -> float:
        return costing.other_s(dict(zip(routes, devices, strict=True))) / problem.repeats

    def cost(choice: Plan) -> tuple[float, float]:
        switches = sum(count for (a, b), count in neighbours.items() if _needs_switch(choice[a], choice[b]))
        other_s = moving_s(*(choice[route].device for route in routes)) + switches * switch_s
        own = [(launches[route], tables[route][choice[route]]) for route in routes]
        time_s = other_s + sum(count * found.time_s for count, found in own)
        energy_j = other_s * costing.watts + sum(count * (found.energy_j or 0.0) for count, found in own)
        return time_s, float(problem.goal.score(time_s, energy_j))

    fixed = [(cost(choice), choice) for choice in _fixed(tables)]
    limit_s = factor * min(time_s for (time_s, _), _ in fixed)
    mixed = [(cost(choice), choice) for choice in _mixed(tables, costing.watts)]
    (_, least), best = min((c for c in fixed + mixed if c[0][0] <= limit_s), key=lambda c: c[0][1])
    present = {route: route.planned for route in routes if route.planned and route.planned in tables[route]}
    if (
        len(present) == len(routes)
        and cost(present)[0] <= limit_s
        and cost(present)[1] < least * (1 + _MIN_GAIN)
    ):
        return present
    return best


def _host(config: Configuration) -> tuple[str, int | None]:
    return config.cluster, config.mhz


def _needs_switch(before: Configuration, after: Configuration) -> bool:
    return _host(before) != _host(after) or (before.device == after.device and before != after)


def _fixed(tables: Tables) -> Iterator[Plan]:
    """A kernel that cannot have the configuration gets its fastest on the same host setting, or at all."""
    for config in dict.fromkeys(config for table in tables.values() for config in table):
        yield {
            route: config
            if config in table
            else min(
                table, key=lambda c: (_host(c) != _host(config), c.device != route.home, table[c].time_s)
            )
            for route, table in tables.items()
        }


def _mixed(tables: Tables, watts: float) -> Iterator[Plan]:
    """Each kernel's own best at some price of time: under each host setting, and under any."""
    for host in (None, *dict.fromkeys(_host(config) for table in tables.values() for config in table)):
        among = {
            route: [c for c in table if _host(c) == host] or list(table) for route, table in tables.items()
        }
        for price in _TIME_PRICES:
            yield {
                route: min(
                    among[route], key=lambda c: (table[c].energy_j or 0.0) + price * watts * table[c].time_s
                )
                for route, table in tables.items()
            }
