"""Trying configurations that have not been timed, within a budget."""

import time
from collections.abc import Callable, Iterable

from clmap.core.config import HOME, Configuration
from clmap.core.log import IMPORTED_AT_S
from clmap.policy.history import Record, Timings
from clmap.policy.route import Circumstances, Estimate, Route

MIN_LAUNCH_S = 2e-4
"""A shorter launch can gain less than a move costs."""
SETUP_S = 0.1
"""What a kernel's first launch on another device costs, once the program has been built there."""

_NEW_SHARE = 0.15
"""Of the run so far, for routes that no earlier run has seen."""
_KNOWN_SHARE = 0.02
"""For the others: of the run so far, or of their own time in earlier runs."""
_MIN_RUN_S = 1.0
_REINVESTED = 0.5
_MIN_SPENT_S = 0.03
_UNPROBED_RISK = 4.0
"""How much slower than the best a launch is feared to be, where no probe can tell."""
_MAX_TRIALS = 8
"""Launches of one configuration in a run. One that cannot really be set would never be settled."""
_HOPELESS = 2.5
_WORSE = 1.3


def _run_s() -> float:
    return time.perf_counter() - IMPORTED_AT_S


class Explorer:
    def __init__(self, overhead_s: Callable[[], float], copy_s_per_byte: Callable[[], float]) -> None:
        self._overhead_s = overhead_s
        self._copy_s_per_byte = copy_s_per_byte
        self.lost_s = 0.0
        """To trials that were slower than the best."""
        self.saved_s = 0.0

    def is_open(self, route: Route, best: Estimate, candidates: Iterable[Configuration]) -> bool:
        """Whether a trial may yet be made in this run."""
        assert route.record is not None
        record = route.record
        affordable = record.device is None or _KNOWN_SHARE * record.credit_s >= SETUP_S
        return affordable and best.time_s >= MIN_LAUNCH_S and any(self._untried(route, best, candidates))

    def trial(
        self, route: Route, launch: Circumstances, best: Estimate, candidates: Iterable[Configuration]
    ) -> Configuration | None:
        record = route.record
        assert record is not None
        if best.time_s < MIN_LAUNCH_S or route.launches * best.time_s + record.credit_s < _MIN_SPENT_S:
            return None
        for config in self._untried(route, best, candidates):
            if not self._affords(record, self._price_s(route, launch, best, config)):
                continue
            if config.device == route.home:
                return config
            if not launch.prepare(config.device) or not self._is_safe(route, launch, config.device):
                continue
            record.credit_s = max(0.0, record.credit_s - SETUP_S / _KNOWN_SHARE)
            if self._has_seen(record, config.device) or not launch.can_probe(config.device):
                return config
            if (time_s := launch.probe(config.device)) is not None:
                record.add(config, time_s / route.items, cold=True)
                route.options = None
                if time_s < _HOPELESS * best.time_s:
                    return config
        return None

    def _untried(
        self, route: Route, best: Estimate, configs: Iterable[Configuration]
    ) -> Iterable[Configuration]:
        assert route.record is not None
        timings = route.record.timings
        return (
            c
            for c in configs
            if c.device not in route.barred
            and route.trials.get(c, 0) < _MAX_TRIALS
            and not is_settled(timings.get(c), best.time_s, route.items)
        )

    def _is_safe(self, route: Route, launch: Circumstances, device: str) -> bool:
        obstacle = launch.obstacle(device)
        if obstacle is not None and obstacle.lasting:
            route.bar(device, obstacle.reason)
        return obstacle is None

    def _has_seen(self, record: Record, device: str) -> bool:
        return any(config.device == device for config in record.timings)

    def _price_s(self, route: Route, launch: Circumstances, best: Estimate, config: Configuration) -> float:
        assert route.record is not None
        place = route.places.get(config.device, HOME)
        stale_bytes = sum(
            t.buffer.size * (1 + t.writes) for t in launch.touches if place not in t.buffer.places
        )
        price_s = stale_bytes * self._copy_s_per_byte()
        if config.device != route.home and config.device not in route.visited:
            price_s += SETUP_S
        if timings := route.record.timings.get(config):
            return price_s + timings.typical * route.items - best.time_s
        if self._has_seen(route.record, config.device):
            return price_s + best.time_s
        return price_s + best.time_s * (0.1 if launch.can_probe(config.device) else _UNPROBED_RISK)

    def _affords(self, record: Record, price_s: float) -> bool:
        run_s = max(_run_s(), _MIN_RUN_S)
        generous = record.device is None or _KNOWN_SHARE * record.credit_s >= price_s
        budget_s = (_NEW_SHARE if generous else _KNOWN_SHARE) * run_s + _REINVESTED * self.saved_s
        return price_s <= max(0.0, budget_s - self._overhead_s() - self.lost_s)


def is_settled(timings: Timings | None, best_s: float, items: int) -> bool:
    """Whether timing a configuration again would be unlikely to change the choice."""
    if timings is None:
        return False
    ratio = timings.typical * items / best_s
    if timings.outdated:
        return ratio > _HOPELESS
    if timings.warm:
        return len(timings.warm) >= 2 or ratio > _WORSE
    if len(timings.cold) == 1 and timings.typical * items < _MIN_SPENT_S:
        return False  # It may have been all start-up, and another costs little.
    return len(timings.cold) >= 3 or ratio > _HOPELESS
