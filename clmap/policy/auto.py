"""The `auto` policy: the model's choice, corrected by history and weighed against what a change costs."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from clmap.core.config import Configuration
from clmap.hardware.protocol import Platform
from clmap.policy import chain, estimates
from clmap.policy.explore import MIN_LAUNCH_S, SETUP_S, Explorer, is_settled
from clmap.policy.history import History, Record
from clmap.policy.prediction import Prediction, Predictor
from clmap.policy.route import ANY, LONG, Choice, Circumstances, Estimate, Route, Touch
from clmap.policy.switching import Switcher

_WINDOW = 48
_CHEAP_TO_TRACE_S = 5e-3
"""Shorter launches are followed for one window, and then left alone for `_REST` launches."""
_REST = 2048
_REST_HOLDS = 64
_RUN_AHEAD = 2
"""While a route is being learned, the program may be this many timed launches ahead of the device."""
_WORTH_KEEPING_S = 5e-3
_MAX_ROUTES = 4096
_UNKNOWN = Estimate(1.0, None)

Options = dict[str, tuple[Configuration, Estimate]]


@dataclass(frozen=True, slots=True)
class Means:
    """What `auto` needs of the machine and of the engine."""

    watts: Callable[[Configuration], float | None]
    copy_s_per_byte: Callable[[], float]
    overhead_s: Callable[[], float]
    recall: Callable[[], None]
    """Makes every route ask again at its next launch."""


class Learner:
    def __init__(
        self,
        platform: Platform,
        switcher: Switcher,
        predictor: Predictor | None,
        history: History | None,
        means: Means,
        max_slowdown: float | None,
        explores: bool,
    ) -> None:
        self._platform = platform
        self._switcher = switcher
        self._predictor = predictor
        self._history = history
        self._means = means
        self.copy_s_per_byte = means.copy_s_per_byte
        self._max_slowdown = max_slowdown
        self._explorer = Explorer(means.overhead_s, means.copy_s_per_byte) if explores else None
        self._routes: deque[Route] = deque(maxlen=_MAX_ROUTES)
        self._steps: deque[chain.Step] = deque(maxlen=_WINDOW)
        self._unplanned = 0
        self._news = False
        self._resting = 0

    def choose(self, route: Route, launch: Circumstances) -> Choice:
        self._meet(route)
        if trial := self._trial(route, launch):
            self._trace(route, launch, follow=True)
            route.trials[trial] = route.trials.get(trial, 0) + 1
            return Choice(trial, "explore", "timing another configuration", holds=0, sample=True)
        options = self.by_device(route)
        favourite = min(options, key=lambda d: estimates.score(route.goal, options[d][1]), default=route.home)
        if route.device not in options:
            route.device = route.home
        contested = favourite != route.home or route.device != route.home
        holds = self._follow(route, launch, contested) if contested or launch.watched else LONG
        if not self._platform.simulated and route.device != route.home and not launch.prepare(route.device):
            return self._choice(route, options, route.home, favourite, 0, "it is still being built elsewhere")
        guard = "copies and the build would cost more than another device saves"
        return self._choice(route, options, route.device, favourite, holds, guard)

    def observe(self, route: Route, config: Configuration, per_item_s: float, cold: bool) -> None:
        self._meet(route)
        assert route.record is not None
        before = route.record.timings.get(config)
        typical_s = before.typical if before else 0.0
        route.record.add(config, per_item_s, cold)
        route.options = None
        if not 0.75 < typical_s / route.record.timings[config].typical < 1.33:
            self._news = True
        at_home = [t.typical for c, t in route.record.timings.items() if c.device == route.home and t.warm]
        if self._explorer is not None and at_home and config.device != route.home:
            gain_s = (min(at_home) - per_item_s) * route.items
            self._explorer.saved_s += max(gain_s, 0.0)
            self._explorer.lost_s += max(-gain_s, 0.0)

    def host_touched(self, touch: Touch) -> None:
        if not self._resting:
            self._steps.append(chain.Step(None, 0, [touch]))

    def save(self) -> None:
        records = {}
        for route in self._routes:
            if (record := route.record) and (timed := route.record.timings.values()):
                spent_s = route.launches * route.items * min(timings.typical for timings in timed)
                if spent_s >= _WORTH_KEEPING_S:
                    credit_s = record.credit_s + spent_s
                    records[route.key] = replace(
                        record, launches=route.launches, device=route.device, credit_s=credit_s
                    )
        if self._history is not None:
            self._history.save(records)

    def options(self, route: Route) -> dict[Configuration, Estimate]:
        self._meet(route)
        predictions = self._predictions(route)
        if route.options is None:
            options = estimates.measured(
                route, self._means.watts, self._switcher.slowness, self._usable(route)
            )
            if predictions:
                options = estimates.with_predictions(
                    options, predictions, self._switcher.baseline(route.home), route.goal
                )
            route.options = options
        return route.options

    def expected(self, route: Route, config: Configuration) -> Estimate:
        """A cost for any configuration. One that nothing is known of is hoped to equal the best."""
        options = self.options(route)
        if config in options and options[config].measured:
            return options[config]
        predicted = (prediction.estimate(config) for prediction in self._predictions(route)[:1])
        alike = [estimate for other, estimate in options.items() if other.device == config.device]
        return next(predicted, None) or min(
            alike or options.values(), default=_UNKNOWN, key=lambda e: e.time_s
        )

    def knows(self, route: Route, device: str) -> bool:
        return bool(self._predictions(route)) or any(c.device == device for c in self.options(route))

    def is_sure(self, route: Route, device: str) -> bool:
        """Whether a model speaks for the device, or it has been timed enough."""
        options = self.options(route)
        assert route.record is not None
        best_s = min((timed.typical for timed in route.record.timings.values()), default=0.0) * route.items
        timings = (route.record.timings.get(config) for config in options if config.device == device)
        return bool(self._predictions(route)) or any(is_settled(t, best_s, route.items) for t in timings)

    def is_tiny(self, route: Route) -> bool:
        """Whether it has been timed at home, and is too short for any move to pay."""
        self._meet(route)
        assert route.record is not None
        at_home = [t.typical for config, t in route.record.timings.items() if config.device == route.home]
        return bool(at_home) and min(at_home) * route.items < MIN_LAUNCH_S

    def by_device(self, route: Route) -> Options:
        options = self.options(route)
        if not self._platform.simulated:
            options = {
                c: e if c.device == route.home else estimates.when_moved(e) for c, e in options.items()
            }
        found = estimates.best_by_device(options, route.goal, self._max_slowdown)
        if route.home not in found:
            return {}
        if route.device not in found and route.device not in route.barred and _is_small(route, found):
            found[route.device] = self._as_follower(found, route, route.device)
        return found

    def _meet(self, route: Route) -> None:
        if route.record is None:
            route.record = self._history.record(route.key) if self._history else Record()
            route.device = route.home
            self._routes.append(route)

    def _usable(self, route: Route) -> Callable[[Configuration], bool]:
        clusters = {ANY, *(cluster.name for cluster in self._platform.topology.clusters)}
        return lambda c: c.cluster in clusters and c.device in route.places and c.device not in route.barred

    def _predictions(self, route: Route) -> list[Prediction]:
        """The model's choice, and then its choice among the home device's configurations."""
        if self._predictor is None:
            return []
        anywhere = frozenset(route.places.keys() - route.barred.keys())
        found = [self._predictor.predict(route, devices) for devices in (anywhere, frozenset([route.home]))]
        return [prediction for prediction in found if prediction is not None]

    def _trial(self, route: Route, launch: Circumstances) -> Configuration | None:
        if self._explorer is None or not launch.may_wait():
            return None
        assert route.record is not None
        if route.awaited >= _RUN_AHEAD and self._is_learning(route):
            launch.await_sample()
        best = self._best_timed(route)
        if best is None:
            return None
        return self._explorer.trial(route, launch, best[1], self._candidates(route, best[0]))

    def _is_learning(self, route: Route) -> bool:
        assert self._explorer is not None and route.record is not None
        config, estimate = self._best_timed(route) or (self._switcher.baseline(route.home), None)
        if estimate is None:
            return route.time_s is None and any(other != config for other in self._candidates(route, config))
        return self._explorer.is_open(route, estimate, self._candidates(route, config))

    def _best_timed(self, route: Route) -> tuple[Configuration, Estimate] | None:
        """With the kernel's time alone. One short first launch says nothing: it may be all compilation."""
        assert route.record is not None
        timed = {config: estimate for config, estimate in self.options(route).items() if estimate.measured}
        config = min(timed, key=lambda c: estimates.score(route.goal, timed[c]), default=None)
        if config is None:
            return None
        timings = route.record.timings[config]
        time_s = timings.typical * route.items
        trusted = (
            any(t.warm or len(t.cold) > 1 for t in route.record.timings.values()) or time_s > 5 * SETUP_S
        )
        return (config, Estimate(time_s, None, measured=True)) if trusted else None

    def _candidates(self, route: Route, best: Configuration) -> Iterator[Configuration]:
        """What the model likes; other devices; and with no model, a few settings of the host."""
        predictions = self._predictions(route)
        for prediction in predictions[:1]:
            yield from (prediction.config, *prediction.runners_up[:2])
        if best != self._switcher.baseline(route.home):
            yield self._switcher.baseline(route.home)
        if best.device != route.home:
            yield best
        if route.summary is not None and route.summary.immovable is None:
            yield from (replace(best, device=device) for device in route.places if device != best.device)
        clusters = () if predictions else self._platform.topology.clusters
        for cluster in reversed(clusters):
            steps = cluster.mhz if self._switcher.controls_clock(cluster.name) else ()
            clocks = [*steps[-1:], *(steps[len(steps) // 2 :][:1] if route.goal.needs_energy else ())]
            if clocks or len(clusters) > 1:
                yield from (Configuration(cluster.name, mhz, best.device) for mhz in clocks or (None,))

    def _follow(self, route: Route, launch: Circumstances, contested: bool) -> int:
        """Trace this launch, plan if it is time to, and say how long the answer holds."""
        if self._resting:
            self._resting = 0 if self._news or not route.launches else max(0, self._resting - _REST_HOLDS)
            if self._resting:
                launch.watch(False)
                return _REST_HOLDS
            self._steps.clear()
            self._means.recall()
        self._trace(route, launch, follow=contested)
        if self._is_due(route):
            self._plan(route)
        return 0 if contested or route.device != route.home else LONG

    def _trace(self, route: Route, launch: Circumstances, follow: bool) -> None:
        in_window = any(step.route is route for step in self._steps)
        launches = max(1, route.launches + 1 - route.traced) if in_window else 1
        self._steps.append(chain.Step(route, launches, launch.touches))
        route.traced = route.launches + 1
        self._unplanned += 1
        launch.watch(follow)

    def _is_due(self, route: Route) -> bool:
        assert route.record is not None
        if not route.launches:
            # One launch shows nothing of a chain, so the last run's verdict against moving stands.
            return route.record.device != route.home or route.record.launches == 1
        own_steps = sum(step.route is route for step in self._steps)
        return own_steps >= 3 and (self._news or self._unplanned >= len(self._steps) // 2)

    def _plan(self, route: Route) -> None:
        assert route.record is not None
        traced = [step.route for step in self._steps if step.route is not None]
        free = {r: self._with_followers(r) for r in dict.fromkeys(traced if route.launches else [route])}
        free = {r: options for r, options in free.items() if r.goal is route.goal and r.device in options}
        if route not in free:
            return
        steps = list(self._steps) if route.launches else [self._steps[-1]]
        in_window = sum(step.launches for step in steps if step.route is route)
        to_come = max(route.launches + 1, route.record.launches - route.launches)
        setup_s = 0.0 if self._platform.simulated else SETUP_S
        repeats = max(1.0, to_come / in_window)
        problem = chain.Problem(steps, free, route.goal, repeats, self._means.copy_s_per_byte(), setup_s)
        moved = {r: device for r, device in chain.assign(problem).items() if device != r.device}
        for other, device in moved.items():
            other.device = device
        if moved:
            self._means.recall()
        if route.launches:
            self._unplanned, self._news = 0, False
            window_s = sum(free[r][r.device].time_s for r in traced if r in free)
            if not moved and len(self._steps) == _WINDOW and window_s < _WINDOW * _CHEAP_TO_TRACE_S:
                self._resting = _REST

    def _with_followers(self, route: Route) -> dict[str, Estimate]:
        """A small launch may follow its data to a device where it has not been timed."""
        options = self.by_device(route)
        if options and _is_small(route, options):
            for device in route.places.keys() - route.barred.keys() - options.keys():
                options[device] = self._as_follower(options, route, device)
        return {device: options[device][1] for device in sorted(options)}

    def _as_follower(self, options: Options, route: Route, device: str) -> tuple[Configuration, Estimate]:
        return self._switcher.kept(device), estimates.when_moved(options[route.home][1])

    def _choice(
        self, route: Route, options: Options, device: str, favourite: str, holds: int, guard: str
    ) -> Choice:
        prediction = next(iter(self._predictions(route)), None)
        if device not in options:
            return Choice(self._switcher.kept(route.home), "home", "no model, and not yet timed", holds=holds)
        config, estimate = options[device]
        if prediction is not None and (config == prediction.config or not estimate.measured):
            choice = Choice(config, prediction.chooser, prediction.reason, prediction, holds=holds)
        else:
            reason = (
                f"the best measured for {route.goal}"
                if len(self.options(route)) > 1
                else "no other configuration has been timed yet"
            )
            overrides = "measured times override the model" if prediction else None
            choice = Choice(config, "history", reason, prediction, overrides, holds=holds)
        if device != favourite:
            guard = guard if device == route.home else "it follows its buffers"
            return replace(choice, reason=guard, guard=guard, wanted=options[favourite][0])
        if route.barred and device == route.home:
            return replace(
                choice, reason=next(iter(route.barred.values())), guard=next(iter(route.barred.values()))
            )
        return choice


def _is_small(route: Route, options: Options) -> bool:
    return options[route.home][1].time_s < MIN_LAUNCH_S + route.host_s
