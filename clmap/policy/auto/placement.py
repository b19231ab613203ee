"""Devices for kernels that share buffers, chosen together, so that no buffer bounces between them.

The recent launches and host accesses are taken to be what comes next. An assignment costs its kernels,
the copies that a replay of those steps needs, and the builds that it has not yet paid for.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clmap.core.config import HOME
from clmap.core.cost import Goal
from clmap.policy.prediction import Estimate
from clmap.policy.route import Buffer, Route, Touch

_AT_HOME = frozenset([HOME])
_MIN_GAIN = 0.05
"""Of the cost of the routes that would change. Less than this is within the noise of timing."""
_MIN_SPLIT_GAIN = 0.15
"""Over a chain that stays together. Drivers that take turns also take each other's caches and cores."""
_MAX_SWEEPS = 3

Assignment = dict[Route, str]


class Use(NamedTuple):
    """A launch, or a command of the host's, with the buffers that it touches."""

    route: Route | None
    """None for the host."""
    touches: Sequence[Touch]


@dataclass(frozen=True, slots=True)
class Problem:
    steps: Sequence[Use]
    options: Mapping[Route, Mapping[str, Estimate]]
    """A launch's cost on each device, for the routes that may change. It includes their present one."""
    goal: Goal
    repeats: float
    """How many times the steps are expected to recur; at least 1."""
    transfer_s: Callable[[int, str], float]
    """The time to get so many bytes to or from a place that is not home."""
    crossing_s: float
    """What a launch or the host waits when the step before it ran at another place."""
    setup_s: float
    """The price of a route's first launch on a device that is not its home."""


def assign(problem: Problem) -> Assignment:
    """The best assignment found, or the present one if that is nearly as good."""
    costing = Costing(problem)
    present = {route: route.device for route in problem.options}
    devices = sorted({device for options in problem.options.values() for device in options})
    # A chain gains only by moving whole, which no change of one route at a time would find.
    together = [
        {route: device if device in options else route.device for route, options in problem.options.items()}
        for device in devices
    ]
    start = min([present, *together], key=costing.score)
    best = costing.improve(start)
    if problem.crossing_s and costing.score(best) > costing.score(start) * (1 - _MIN_SPLIT_GAIN):
        best = start
    changed = [route for route in best if best[route] != present[route]]
    margin = _MIN_GAIN * costing.share(changed, present)
    return best if costing.score(best) < costing.score(present) * (1 - margin) else present


class Costing:
    """What assignments of one problem cost."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._launches: Counter[Route] = Counter()
        for step in problem.steps:
            if step.route is not None:
                self._launches[step.route] += 1
        estimates = [estimate for options in problem.options.values() for estimate in options.values()]
        self.watts = sum(e.energy_j or 0.0 for e in estimates) / sum(e.time_s for e in estimates)
        self._start = {
            touch.buffer: touch.buffer.places if touch.buffer.alive else _AT_HOME
            for step in problem.steps
            for touch in step.touches
        }
        self._scores: dict[tuple[str, ...], float] = {}

    def improve(self, assignment: Assignment) -> Assignment:
        for _ in range(_MAX_SWEEPS):
            before = assignment
            for route, options in self._problem.options.items():
                assignment = min([assignment, *({**assignment, route: d} for d in options)], key=self.score)
            if assignment == before:
                break
        return assignment

    def share(self, routes: Sequence[Route], assignment: Assignment) -> float:
        times_s = {r: self._launches[r] * self._problem.options[r][d].time_s for r, d in assignment.items()}
        return sum(times_s[route] for route in routes) / sum(times_s.values())

    def score(self, assignment: Assignment) -> float:
        key = tuple(assignment.values())
        if key not in self._scores:
            self._scores[key] = self._score(assignment)
        return self._scores[key]

    def _score(self, assignment: Assignment) -> float:
        problem = self._problem
        other_s = self.other_s(assignment)
        time_s = energy_j = 0.0
        for route, device in assignment.items():
            estimate, launches = problem.options[route][device], self._launches[route] * problem.repeats
            time_s += launches * estimate.time_s
            energy_j += launches * (estimate.energy_j or 0.0)
        return float(problem.goal.score(time_s + other_s, energy_j + other_s * self.watts))

    def other_s(self, assignment: Assignment) -> float:
        """The time of all but the kernels."""
        builds = sum(
            device != route.home and device not in route.visited for route, device in assignment.items()
        )
        return self._moving_s(assignment) + builds * self._problem.setup_s

    def _moving_s(self, assignment: Assignment) -> float:
        places = dict(self._start)
        first = self._replay(assignment, places)
        # A buffer that has died was a temporary: its successor will be born at home.
        places.update({buffer: _AT_HOME for buffer in places if not buffer.alive})
        steady = self._replay(assignment, places)
        last = sum(
            self._problem.transfer_s(buffer.size, min(valid))
            for buffer, valid in places.items()
            if buffer.alive and HOME not in valid
        )
        return first + steady * (self._problem.repeats - 1) + last

    def _replay(self, assignment: Assignment, places: dict[Buffer, frozenset[str]]) -> float:
        time_s, before, transfer_s = 0.0, None, self._problem.transfer_s
        for route, touches in self._problem.steps:
            place = HOME if route is None else route.places.get(assignment.get(route, route.device), HOME)
            here = frozenset([place])
            time_s += self._problem.crossing_s if before not in (None, place) else 0.0
            before = place
            for buffer, reads, writes in touches:
                valid = places[buffer]
                if place not in valid and reads:
                    # From one other place to another, it goes by way of home.
                    time_s += 0.0 if HOME in valid else transfer_s(buffer.size, min(valid))
                    time_s += 0.0 if place == HOME else transfer_s(buffer.size, place)
                    valid = valid | here | _AT_HOME
                places[buffer] = here if writes else valid
        return time_s
