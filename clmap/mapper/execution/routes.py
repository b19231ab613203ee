"""Finds each launch's route: the launches that share a decision."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from clmap.core.cost import Goal
from clmap.mapper.program.launches import Launch, Range, bucket
from clmap.policy.questions import Route

_MAX_ROUTES = 2048
_EXACT_ROUTES = 32
"""A simulated kernel's first shapes are priced exactly. Later ones share the price of their bucket."""
_SCALARS_ROUTES = 3
"""Of a kernel at one size. A scalar that makes more is a loop's counter, whose values share one."""
_KEPT_LAUNCHES = 16

Opener = Callable[[Launch], tuple[str, dict[str, str]]]
"""Gives a launch's home device, and the place of each device."""


class Routes:
    def __init__(
        self,
        goal: Goal,
        open_route: Opener,
        is_remembered: Callable[[str], bool],
        *,
        is_simulated: bool,
        is_auto: bool,
    ) -> None:
        """`is_remembered` says whether an earlier run has had the route with that key."""
        self._goal, self._open, self._is_simulated = goal, open_route, is_simulated
        self._is_remembered, self._merges_counters = is_remembered, is_auto and not is_simulated
        self._routes: dict[tuple[Any, ...], Route] = {}
        self._counts: Counter[Any] = Counter()
        """Of the routes that are alike, as far as their number is limited."""
        self._provisional: dict[Route, list[Launch]] = {}
        """Those whose kernel was still being analysed, each with the first launches that were asked about."""

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes.values())

    def find(self, launch: Launch, *, has_counter: bool = False) -> tuple[Route, list[Range]]:
        """Also gives the ranges within which another launch is on the same route."""
        kernel, goal, recipe = launch.kernel, launch.goal or self._goal, launch.build.recipe
        code = kernel.name, kernel.identity, kernel.problem, recipe and (hash(recipe.source), recipe.options)
        where, shape = (code, goal, launch.home.number, launch.head.context_devices), launch.coarse_shape()
        sizes, is_exact = launch.sizes(exact=self._is_simulated), self._is_simulated
        alike = where if self._is_simulated else (where, shape)
        if (where, sizes) not in self._routes:
            if self._is_simulated and self._counts[alike] >= _EXACT_ROUTES:
                sizes, is_exact = launch.sizes(exact=False), False
            elif self._merges_counters and (
                has_counter
                or (where, shape) in self._routes
                or self._counts[alike] >= _SCALARS_ROUTES
                or self._was_merged(launch, goal, sizes, shape)
            ):
                sizes = shape
        if (where, sizes) not in self._routes:
            if len(self._routes) >= _MAX_ROUTES:
                self._provisional.pop(self._routes.pop(next(iter(self._routes))), None)
            if len(self._counts) > _MAX_ROUTES:
                self._counts.clear()
            self._counts[alike] += 1
            home, places = self._open(launch)
            key, summary = _key(launch, goal, home, sizes), kernel.summary
            route = Route(kernel.name, key, goal, home, places, launch.shape(), summary, kernel.problem)
            self._routes[where, sizes] = route
            if not kernel.identity and launch.build.is_pending:
                self._provisional[route] = []
        route, launch.route_sizes = self._routes[where, sizes], sizes
        if route in self._provisional and len(self._provisional[route]) < _KEPT_LAUNCHES:
            self._provisional[route].append(launch)
        return route, launch.ranges(exact=is_exact)

    def _was_merged(
        self, launch: Launch, goal: Goal, sizes: tuple[object, ...], shape: tuple[object, ...]
    ) -> bool:
        """Whether an earlier run had a route for all values of its scalars, and none for these."""
        own, merged = (_key(launch, goal, launch.home.id, each) for each in (sizes, shape))
        return self._is_remembered(merged) and not self._is_remembered(own)

    def identified(self) -> Iterator[tuple[Route, Route, Launch]]:
        """For each route whose analysis has ended: the route that it has become, and a launch of that.

        Only now is it known which scalars count. If one is a counter, its figures are those of all values.
        """
        for route, asked in list(self._provisional.items()):
            if not asked[0].build.is_pending:
                del self._provisional[route]
                launches = [Launch(x.position, x.head, x.bindings, x.build, x.home) for x in asked]
                yield route, self.find(launches[0], has_counter=_has_counter(launches))[0], launches[0]


def _has_counter(launches: list[Launch]) -> bool:
    """Whether a scalar has only risen, or only fallen, through several ranges."""
    for position in launches[0].steering:
        values = [launch.scalar(position) or 0.0 for launch in launches]
        if len(set(map(bucket, values))) >= _SCALARS_ROUTES and sorted(values) in (values, values[::-1]):
            return True
    return False


def _key(launch: Launch, goal: Goal, home: str, sizes: tuple[object, ...]) -> str:
    """Stored histories are keyed by this."""
    identity = launch.kernel.identity
    return identity and hashlib.sha256(repr((identity, (goal.value, home, sizes))).encode()).hexdigest()[:20]
