"""When `auto` traces a program's launches, and what it plans from them."""

from collections.abc import Sequence
from typing import NamedTuple

from clmap.policy.auto import budget, explore, placement
from clmap.policy.auto.explore import SETUP_S, Explorer
from clmap.policy.auto.knowledge import BestByDevice, Knowledge
from clmap.policy.auto.placement import Use
from clmap.policy.prediction import Estimate
from clmap.policy.route import Route, Situation, Touch
from clmap.policy.switching import Switcher

_WINDOW = 48
"""The launches that are traced for one plan."""
_CROSSING_S = 1e-4
_UNSCOUTED_SHARE = 0.1
"""A chain is tried elsewhere once no more than this share of its launches is not ready for that."""


class Moves(NamedTuple):
    devices: placement.Assignment
    revokes: bool = False
    """Whether that is a new plan, under which earlier choices no longer hold."""


class ChainPlanner:
    """Records a window of launches with their buffers, and assigns devices to its routes together."""

    def __init__(
        self, knowledge: Knowledge, switcher: Switcher, explorer: Explorer, *, is_real: bool
    ) -> None:
        self.wants_trace = self.has_news = False
        self._knowledge = knowledge
        self._switcher = switcher
        self._explorer = explorer
        self._is_real = is_real
        self._steps: list[Use] = []
        self._last_steps: list[Use] = []
        self._traced = self._planned = self._next_window = 0
        self._hoped_for: set[str] = set()

    @property
    def is_tracing(self) -> bool:
        return bool(self._traced)

    def begin_trace(self) -> None:
        self.wants_trace |= not self._traced

    def saw(self, route: Route | None, touches: Sequence[Touch]) -> None:
        if self.wants_trace:
            self._steps.append(Use(route, touches))
            self._traced += route is not None
            self.wants_trace = self._traced < _WINDOW and len(self._steps) < 8 * _WINDOW

    def is_budgeted(self, route: Route) -> bool:
        return self._knowledge.max_slowdown is not None and route.goal.needs_energy

    def hope(self, route: Route, device: str) -> float:
        """As `explore.hope`, where the run can afford to find out."""
        home_s = self._knowledge.home_s(route)
        timings = [t for c, t in self._knowledge.record(route).timings.items() if c.device == device]
        if not home_s or not timings or device == route.home or self.is_budgeted(route):
            return 1.0
        best = min(timings, key=lambda timed: timed.typical)
        is_affordable = device == route.device or self._explorer.affords_hope(
            route, best.typical * route.items, home_s
        )
        return explore.hope(best, home_s, route.items) if is_affordable else 1.0

    def note_hope(self, route: Route) -> bool:
        """Returns whether a device has become worth a trial, which all routes must then hear of."""
        devices = {device for device in route.places.keys() - self._hoped_for if self.hope(route, device) > 1}
        self._hoped_for |= devices
        return bool(devices)

    def scout(self, route: Route, situation: Situation) -> list[str]:
        """Notes whether the route holds up a trial of its chain. Returns the devices to build it for.

        A tiny launch is never timed elsewhere, but a chain without it would change drivers twice more.
        """
        others = route.places.keys() - {route.home, *route.barred, *situation.hindered}
        if self._knowledge.is_tiny(route):
            unbuilt = missing = (others & self._hoped_for) - situation.ready - situation.quick
        else:
            record = self._knowledge.record(route)
            unbuilt, missing = set(), {device for device in others if not explore.has_seen(record, device)}
        self.has_news |= route.is_unscouted and not missing
        route.is_unscouted = bool(missing)
        return sorted(unbuilt)

    def options(self, route: Route, *, hoping: bool) -> BestByDevice:
        options = self._knowledge.by_device(route)
        if options and self._knowledge.record(route).verdict is False:
            return {route.home: options[route.home]}
        if options and route.planned is not None and route.planned.device not in route.barred:
            options[route.planned.device] = route.planned, self._knowledge.expected(route, route.planned)
        for device, (config, found) in options.items() if hoping else ():
            if (factor := self.hope(route, device)) > 1:
                options[device] = (
                    config,
                    Estimate(found.time_s / factor, found.energy_j and found.energy_j / factor, True),
                )
        return options

    def review(self, route: Route, touches: Sequence[Touch], launches: int) -> Moves:
        """For a route whose device is in question. `launches` are those of all routes so far."""
        record, moves = self._knowledge.record(route), Moves({})
        own_steps = sum(step.route is route for step in self._steps)
        is_full = bool(self._traced) and not self.wants_trace
        if self.is_budgeted(route) and route.planned is None:
            moves = self._plan(route, [*self._steps, Use(route, touches)])
        elif (
            not route.launches and record.launches > 1 and record.device in self.options(route, hoping=False)
        ):
            # One launch shows nothing of a chain, so the last run's plan stands.
            moves = Moves({route: record.device or route.home})
        elif not route.launches:
            moves = self._plan(route, [Use(route, touches)])
        elif (own_steps >= 3 and (self.has_news or self._traced >= 2 * self._planned)) or (
            is_full and own_steps
        ):
            moves = self._plan(route, self._steps)
            self._planned, self.has_news = self._traced, False
        elif self.has_news:
            moves = self._plan(route, self._last_steps)
        if is_full:
            self._last_steps, self._steps, self._traced, self._planned = self._steps, [], 0, 0
            self._next_window = 4 * launches if own_steps else 0
        if self.has_news or launches >= self._next_window:
            self.begin_trace()
        return moves

    def _plan(self, route: Route, steps: list[Use]) -> Moves:
        traced = [step.route for step in steps if step.route and step.route.goal is route.goal]
        hoping = sum(other.is_unscouted for other in traced) <= _UNSCOUTED_SHARE * len(traced)
        options = {r: self.options(r, hoping=hoping) for r in dict.fromkeys(traced)}
        free = {
            r: {d: cost for d, (_, cost) in sorted(own.items())}
            for r, own in options.items()
            if r.device in own
        }
        if route not in free:
            return Moves({})
        to_come = max(route.launches + 1, self._knowledge.record(route).launches - route.launches)
        repeats = max(1.0, to_come / traced.count(route))
        crossing_s, setup_s = (_CROSSING_S, SETUP_S) if self._is_real else (0.0, 0.0)
        transfer_s = self._knowledge.means.transfer_s
        problem = placement.Problem(steps, free, route.goal, repeats, transfer_s, crossing_s, setup_s)
        if self.is_budgeted(route):
            return self._within_budget(problem)
        devices = placement.assign(problem)
        return Moves(devices, any(device != other.device for other, device in devices.items()))

    def _within_budget(self, problem: placement.Problem) -> Moves:
        tables = {route: self._knowledge.table(route) for route in problem.options}
        configs = dict.fromkeys(config for table in tables.values() for config in table)
        switch_s = max(map(self._switcher.cost_s, configs))
        plan = budget.plan(problem, tables, self._knowledge.max_slowdown or 1.0, switch_s)
        revokes = any(route.planned != config for route, config in plan.items())
        for route, config in plan.items():
            route.planned = config
        return Moves({route: config.device for route, config in plan.items()}, revokes)
