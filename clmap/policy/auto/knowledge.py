"""What `auto` believes a route's launches cost: the model's figures, overridden by measured times."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from clmap.core.config import Configuration
from clmap.hardware.protocol import Platform
from clmap.policy.auto import estimates
from clmap.policy.auto.explore import MIN_LAUNCH_S, SETUP_S, Means, is_settled
from clmap.policy.auto.history import History, Record
from clmap.policy.policies import Predict
from clmap.policy.prediction import ANY, Estimate, Prediction
from clmap.policy.route import Route
from clmap.policy.switching import Switcher

_WORTH_KEEPING_S = 5e-3
_MAX_ROUTES = 4096
_UNKNOWN = Estimate(1.0, None)
_FOLLOWER_S = 2e-4
"""A shorter launch may follow its buffers to a device on which it was never timed."""

BestByDevice = dict[str, tuple[Configuration, Estimate]]
"""The best configuration on each device."""


class Knowledge:
    def __init__(
        self,
        platform: Platform,
        switcher: Switcher,
        predict: Predict | None,
        history: History | None,
        means: Means,
        max_slowdown: float | None,
    ) -> None:
        self.routes: deque[Route] = deque(maxlen=_MAX_ROUTES)
        self.history = history
        self.means = means
        self._platform = platform
        self._switcher = switcher
        self._predict = predict
        self.max_slowdown = max_slowdown

    def record(self, route: Route) -> Record:
        if route.record is None:
            route.record = self.history.record(route.key) if self.history and route.key else Record()
            route.device = route.home
            self.routes.append(route)
        return route.record

    def add(self, route: Route, config: Configuration, per_item_s: float, cold: bool) -> bool:
        """Returns whether that is news: one of the first timings, or one that changes the picture."""
        record = self.record(route)
        before = record.timings.get(config)
        typical_s = before.typical if before else 0.0
        record.add(config, per_item_s, cold)
        route.options = None
        timings = record.timings[config]
        return len(timings.warm) <= 3 or not 0.75 < typical_s / timings.typical < 1.33

    def save(self) -> None:
        records = {}
        for route in self.routes:
            if route.key and (record := route.record) and (timed := record.timings.values()):
                spent_s = route.launches * route.items * min(timings.typical for timings in timed)
                if spent_s >= _WORTH_KEEPING_S or route.device != route.home:
                    credit_s, runs = record.credit_s + spent_s, record.runs + 1
                    records[route.key] = replace(
                        record, launches=route.launches, device=route.device, credit_s=credit_s, runs=runs
                    )
        if self.history is not None:
            self.history.save(records)

    def predictions(self, route: Route) -> list[Prediction]:
        """The model's choice, and then its choice among the home device's configurations."""
        if self._predict is None:
            return []
        anywhere = frozenset(route.places.keys() - route.barred.keys())
        found = [self._predict(route, devices) for devices in (anywhere, frozenset([route.home]))]
        return [prediction for prediction in found if prediction is not None]

    def options(self, route: Route) -> dict[Configuration, Estimate]:
        self.record(route)
        predictions = self.predictions(route)
        if route.options is None:
            clusters = {ANY, *(cluster.name for cluster in self._platform.topology.clusters)}
            devices = route.places.keys() - route.barred.keys()
            options = estimates.measured(
                route,
                self.means.watts,
                self._switcher.slowness,
                lambda config: config.cluster in clusters and config.device in devices,
            )
            if predictions:
                baseline = self._switcher.baseline(route.home)
                options = estimates.with_predictions(options, predictions, baseline, route.goal)
            route.options = options
        return route.options

    def by_device(self, route: Route) -> BestByDevice:
        """Empty until something is known of home. A small launch may follow its data to any device."""
        options = self.options(route)
        if not self._platform.simulated:
            options = {
                c: e if c.device == route.home else estimates.when_moved(e) for c, e in options.items()
            }
        found = estimates.best_by_device(options, route.goal)
        if route.home not in found:
            return {}
        if (at_home := found[route.home][1]).time_s < _FOLLOWER_S + route.host_s:
            for device in sorted(route.places.keys() - route.barred.keys() - found.keys()):
                found[device] = self._switcher.kept(device), estimates.when_moved(at_home)
        return found

    def table(self, route: Route) -> dict[Configuration, Estimate]:
        """Every configuration that has been timed, or that the cost model has a figure for."""
        options, table = self.options(route), {}
        for prediction in self.predictions(route)[:1]:
            for config in map(self._switcher.reachable, prediction.configs):
                if config.device in route.places.keys() - route.barred.keys():
                    table[config] = estimates.scaled(prediction, config, options)
        return table | {config: found for config, found in options.items() if found.measured}

    def expected(self, route: Route, config: Configuration) -> Estimate:
        """A cost for any configuration. One that nothing is known of is taken to equal the best."""
        options = self.options(route)
        if config in options and options[config].measured:
            return options[config]
        predicted = (prediction.estimate(config) for prediction in self.predictions(route)[:1])
        alike = [estimate for other, estimate in options.items() if other.device == config.device]
        return next(predicted, None) or min(
            alike or options.values(), default=_UNKNOWN, key=lambda e: e.time_s
        )

    def knows(self, route: Route, device: str) -> bool:
        return bool(self.predictions(route)) or any(c.device == device for c in self.options(route))

    def is_sure(self, route: Route, device: str) -> bool:
        """Whether a model speaks for the device, or it has been timed enough."""
        record = self.record(route)
        best_s = min((timed.typical for timed in record.timings.values()), default=0.0) * route.items
        timings = (record.timings.get(config) for config in self.options(route) if config.device == device)
        return bool(self.predictions(route)) or any(is_settled(t, best_s, route.items) for t in timings)

    def home_s(self, route: Route) -> float | None:
        """The kernel's best time on its home device, if it has been timed there."""
        timings = self.record(route).timings.items()
        at_home = [timed.typical for config, timed in timings if config.device == route.home]
        return min(at_home) * route.items if at_home else None

    def is_tiny(self, route: Route) -> bool:
        return (self.home_s(route) or MIN_LAUNCH_S) < MIN_LAUNCH_S

    def best_timed(self, route: Route) -> tuple[Configuration, float] | None:
        """With the kernel's time alone. One short first launch says nothing: it may be all compilation."""
        record = self.record(route)
        timed = {config: estimate for config, estimate in self.options(route).items() if estimate.measured}
        config = min(timed, key=lambda c: estimates.score(route.goal, timed[c]), default=None)
        if config is None:
            return None
        time_s = record.timings[config].typical * route.items
        trusted = any(t.warm or len(t.cold) > 1 for t in record.timings.values()) or time_s > 10 * SETUP_S
        return (config, time_s) if trusted else None

    def candidates(self, route: Route, best: Configuration) -> Iterator[Configuration]:
        """What the model likes; other devices; and with no model, a few clusters and clocks."""
        predictions = self.predictions(route)
        for prediction in predictions[:1]:
            yield from (prediction.config, *prediction.runners_up[:2])
        if best != self._switcher.baseline(route.home):
            yield self._switcher.baseline(route.home)
        if best.device != route.home:
            yield best
        for device in route.places:
            if device != best.device and device not in route.barred:
                yield replace(best, device=device, device_mhz=None)
        if not predictions:
            yield from self._settings(route, best)

    def _settings(self, route: Route, best: Configuration) -> Iterator[Configuration]:
        platform = self._platform
        clusters = platform.topology.clusters

        def worth_trying(steps: tuple[int, ...]) -> list[int]:
            return [*steps[-1:], *(steps[len(steps) // 2 :][:1] if route.goal.needs_energy else ())]

        for cluster in reversed(clusters):
            clocks = worth_trying(cluster.mhz if platform.controls_clock(cluster.name) else ())
            if clocks or len(clusters) > 1:
                yield from (replace(best, cluster=cluster.name, mhz=mhz) for mhz in clocks or (None,))
        for device in platform.topology.devices:
            if device.id == best.device and platform.controls_device_clock(device.id):
                pinned = clusters[-1].name if best.cluster == ANY else best.cluster
                yield from (replace(best, cluster=pinned, device_mhz=mhz) for mhz in worth_trying(device.mhz))
