"""Finds each launch's route: the launches that share a decision."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from clmap.core.cost import Goal
from clmap.mapper.program.launches import Launch, Range
from clmap.policy.questions import Route

_MAX_ROUTES = 2048
_EXACT_ROUTES = 32
"""A simulated kernel's first shapes are priced exactly. Later ones share the price of their bucket."""
_SCALARS_ROUTES = 3
"""Of a kernel at one size. A scalar that makes more is a loop's counter, whose other values share one."""

Opener = Callable[[Launch], tuple[str, dict[str, str]]]
"""Gives a launch's home device, and the place of each device."""


class Routes:
    def __init__(self, goal: Goal, open_route: Opener, *, is_simulated: bool, is_auto: bool) -> None:
        self._goal, self._open, self._is_simulated = goal, open_route, is_simulated
        self._merges_counters = is_auto and not is_simulated
        self._routes: dict[tuple[Any, ...], Route] = {}
        self._counts: Counter[Any] = Counter()
        """Of the routes that are alike, as far as their number is limited."""
        self._provisional: dict[Route, Launch] = {}
        """Those whose kernel was still being analysed, each with its first launch."""

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes.values())

    def find(self, launch: Launch) -> tuple[Route, list[Range]]:
        """Also gives the ranges within which another launch is on the same route."""
        kernel, goal, recipe = launch.kernel, launch.goal or self._goal, launch.build.recipe
        code = kernel.name, kernel.identity, kernel.problem, recipe and (hash(recipe.source), recipe.options)
        where = code, goal, launch.home.number, launch.head.context_devices
        sizes, is_exact = launch.sizes(exact=self._is_simulated), self._is_simulated
        alike = where if self._is_simulated else (where, launch.coarse_shape())
        if (where, sizes) not in self._routes:
            if self._is_simulated and self._counts[alike] >= _EXACT_ROUTES:
                sizes, is_exact = launch.sizes(exact=False), False
            elif self._merges_counters and self._counts[alike] >= _SCALARS_ROUTES:
                sizes = launch.coarse_shape()
        if (where, sizes) not in self._routes:
            if len(self._routes) >= _MAX_ROUTES:
                self._provisional.pop(self._routes.pop(next(iter(self._routes))), None)
            if len(self._counts) > _MAX_ROUTES:
                self._counts.clear()
            self._counts[alike] += 1
            home, places = self._open(launch)
            # Stored histories are keyed by this.
            key = hashlib.sha256(repr((kernel.identity, (goal.value, home, sizes))).encode()).hexdigest()[:20]
            route = Route(
                kernel.name,
                kernel.identity and key,
                goal,
                home,
                places,
                launch.shape(),
                kernel.summary,
                kernel.problem,
            )
            self._routes[where, sizes] = route
            if not kernel.identity and launch.build.is_pending:
                self._provisional[route] = launch
        return self._routes[where, sizes], launch.ranges(exact=is_exact)

    def identified(self) -> Iterator[tuple[Route, Route, Launch]]:
        """For each route whose analysis has ended: the route that it has become, and a launch of that."""
        for route, first in list(self._provisional.items()):
            if not first.build.is_pending:
                del self._provisional[route]
                launch = Launch(first.position, first.head, first.bindings, first.build, first.home)
                yield route, self.find(launch)[0], launch
