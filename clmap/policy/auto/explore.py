"""Trying configurations that have not been timed, within a budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from clmap.core.config import HOME, Configuration
from clmap.policy.actions import Action, Choice, Probe, Ready
from clmap.policy.auto.history import Record, Timings
from clmap.policy.route import Route, Situation

MIN_LAUNCH_S = 5e-5
"""A shorter launch can gain less than a move costs."""
SETUP_S = 0.05
"""What a kernel's first launch on another device costs, once the program has been built there."""

_NEW_SHARE = 0.08
_NEW_RUNS = 3
"""The share is of the run so far, for routes in their first few runs. One short run cannot try everything."""
_KNOWN_SHARE = 0.015
"""For the others: of the run so far, or of their own time in earlier runs."""
_MIN_RUN_S = 2.0
_REINVESTED = 0.5
_MIN_SPENT_S = 0.03
_UNPROBED_RISK = 4.0
"""How much slower than the best a launch is feared to be, where no probe can tell."""
_MAX_TRIALS = 8
"""Launches of one configuration in a run. One that cannot really be set would never be settled."""
HOPELESS = 2.5
"""A configuration that is so many times slower than the best is not tried again."""
_WORSE = 1.3
_HOPE_SAMPLES = 3


@dataclass(slots=True)
class Means:
    """What `auto` knows of the machine and of the run. The mapper keeps the figures up to date."""

    watts: Callable[[Configuration], float | None]
    transfer_s: Callable[[int, str], float]
    """The time to get so many bytes to or from a place that is not home."""
    run_s: float = 0.0
    overhead_s: float = 0.0
    """What clmap has cost the program so far."""


@dataclass(slots=True)
class Findings:
    """What looking for a trial has shown, if it found none for this launch."""

    is_open: bool = False
    """Whether one may yet be made in this run."""
    to_build: list[str] = field(default_factory=list)


class Explorer:
    def __init__(self, means: Means) -> None:
        self._means = means
        self.lost_s = 0.0
        """To trials that were slower than the best."""
        self.saved_s = 0.0

    def trial(
        self,
        route: Route,
        situation: Situation,
        best_s: float,
        candidates: Sequence[Configuration],
        findings: Findings,
    ) -> Action | None:
        """`best_s` is the kernel's time in the best configuration so far."""
        record = route.record
        assert record is not None
        if best_s < MIN_LAUNCH_S:
            return None
        findings.is_open = self.is_open(route, best_s, candidates)
        for config in _untried(route, best_s, candidates):
            device = config.device
            if route.launches * best_s + record.credit_s < _MIN_SPENT_S or device in situation.hindered:
                continue
            if not self.affords(record, self._price_s(route, situation, best_s, config)):
                continue
            if device != route.home and device not in situation.ready:
                if device in situation.quick:
                    record.credit_s = max(0.0, record.credit_s - SETUP_S / _KNOWN_SHARE)
                    return Ready(device)
                findings.to_build.append(device)
                continue
            route.trials[config] = route.trials.get(config, 0) + 1
            if _would_probe(route, situation, device):
                return Probe(config)
            return Choice(config, "explore", "timing another configuration", holds=0, timed_first=1)
        return None

    def is_open(self, route: Route, best_s: float, candidates: Iterable[Configuration]) -> bool:
        """Whether a trial may yet be made in this run."""
        assert route.record is not None
        is_funded = route.record.runs < _NEW_RUNS or _KNOWN_SHARE * route.record.credit_s >= SETUP_S
        return is_funded and best_s >= MIN_LAUNCH_S and any(_untried(route, best_s, candidates))

    def affords_hope(self, route: Route, time_s: float, home_s: float) -> bool:
        """Whether the run can bear a few launches that take `time_s`."""
        assert route.record is not None
        return self.affords(route.record, _HOPE_SAMPLES * max(time_s - home_s, 0.0))

    def affords(self, record: Record, price_s: float) -> bool:
        run_s = max(self._means.run_s, _MIN_RUN_S)
        generous = record.runs < _NEW_RUNS or _KNOWN_SHARE * record.credit_s >= price_s
        budget_s = (_NEW_SHARE if generous else _KNOWN_SHARE) * run_s + _REINVESTED * self.saved_s
        return price_s <= max(0.0, budget_s - self._means.overhead_s - self.lost_s)

    def _price_s(self, route: Route, situation: Situation, best_s: float, config: Configuration) -> float:
        assert route.record is not None
        device = config.device
        place = route.places.get(device, HOME)
        price_s = sum(
            self._means.transfer_s(touch.buffer.size, place) * (1 + touch.writes)
            for touch in situation.touches
            if place not in touch.buffer.places
        )
        if device != route.home and device not in situation.ready:
            price_s += SETUP_S
        if timings := route.record.timings.get(config):
            # A launch that is verified also runs at home.
            return price_s + timings.typical * route.items - (device not in situation.unverified) * best_s
        if has_seen(route.record, device):
            return price_s + best_s
        return price_s + best_s * (0.1 if _would_probe(route, situation, device) else _UNPROBED_RISK)


def _untried(route: Route, best_s: float, configs: Iterable[Configuration]) -> Iterator[Configuration]:
    assert route.record is not None
    timings = route.record.timings
    return (
        config
        for config in dict.fromkeys(configs)
        if config.device not in route.barred
        and route.trials.get(config, 0) < _MAX_TRIALS
        and not is_settled(timings.get(config), best_s, route.items)
        and (
            config.device in (route.home, route.device) or hope(timings.get(config), best_s, route.items) == 1
        )
    )


def has_seen(record: Record, device: str) -> bool:
    return any(config.device == device for config in record.timings)


def _would_probe(route: Route, situation: Situation, device: str) -> bool:
    """A running kernel cannot be stopped, and one driver can be 75 times slower than another."""
    assert route.record is not None
    is_long = (route.time_s or _MIN_SPENT_S) >= _MIN_SPENT_S / 10
    return situation.can_probe and is_long and device != route.home and not has_seen(route.record, device)


def hope(timings: Timings | None, home_s: float, items: int) -> float:
    """How many times faster than its timings another device may prove, once a route has settled there.

    A lone launch there starts with cold caches and fresh memory, and its driver's threads asleep. So a device
    that is not hopeless is judged by moving the route's whole chain there for a while.
    """
    if timings is None:
        return 1.0
    time_s = min(timings.warm + timings.cold) * items
    is_long = time_s > _MIN_SPENT_S
    if len(timings.warm) >= (1 if is_long else _HOPE_SAMPLES) and not timings.outdated:
        return 1.0
    factor = _WORSE if is_long else HOPELESS
    return factor if time_s < factor * home_s else 1.0


def is_settled(timings: Timings | None, best_s: float, items: int) -> bool:
    """Whether timing a configuration again would be unlikely to change the choice."""
    if timings is None:
        return False
    ratio = timings.typical * items / best_s
    if timings.outdated:
        return ratio > HOPELESS
    if timings.warm:
        return len(timings.warm) >= 2 or ratio > _WORSE
    if len(timings.cold) == 1 and timings.typical * items < _MIN_SPENT_S:
        return False  # It may have been all start-up, and another costs little.
    return len(timings.cold) >= 3 or ratio > HOPELESS
