"""The policies: from a launch to a choice, through the guards."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from clmap.core.config import Configuration
from clmap.core.settings import Settings
from clmap.hardware.protocol import Platform
from clmap.policy.route import LONG, Choice, Circumstances, Obstacle, Route
from clmap.policy.switching import Switcher

if TYPE_CHECKING:
    from clmap.policy.auto import Learner
    from clmap.policy.prediction import Predictor

NO_MODEL = "there is no model for this machine: see `clmap collect` and `clmap train`"

_FIRST_SAMPLES = 3
_SAMPLE_EVERY_S = 0.025
"""Timing a launch costs some 100 us, so this keeps it under 1%."""
_RETRY_AFTER = 16
"""Launches that stay home after an obstacle that may pass."""


class Mapper:
    def __init__(
        self,
        settings: Settings,
        platform: Platform,
        switcher: Switcher,
        predictor: "Predictor | None",
        learner: "Learner | None",
    ) -> None:
        self.switcher = switcher
        self.learner = learner
        self._settings = settings
        self._fixed = settings.fixed
        self._platform = platform
        self._predictor = predictor
        self._turn = 0
        learns = learner is not None and settings.policy == "auto"
        self._samples = not platform.simulated and (
            settings.log is not None or learns or predictor is not None
        )

    def is_free(self, route: Route) -> bool:
        """Whether the settings leave this kernel's device open to choice."""
        return self._settings.policy != "home" and not self._is_excluded(route) and self._pin(route) is None

    def decide(self, route: Route, launch: Circumstances) -> Choice:
        choice = self._choose(route, launch)
        choice = self.switcher.guard(choice, route, launch, self._must_repay(choice, route))
        if not self._samples:
            return choice
        if choice.sample or route.launches >= route.sample_at:
            route.sample_at = route.launches + self._sample_interval(route)
            choice = replace(choice, sample=True)
        return replace(choice, holds=min(choice.holds, route.sample_at - route.launches - 1))

    def observe(self, route: Route, config: Configuration, time_s: float, items: int, cold: bool) -> None:
        """A launch has been timed. A cold one was the first on its device, and may include compilation."""
        if not cold:
            route.time_s = time_s
        if self.learner is not None:
            self.learner.observe(route, config, time_s / items, cold)

    def _choose(self, route: Route, launch: Circumstances) -> Choice:
        policy = self._settings.policy
        if self._is_excluded(route):
            return self._stay(route, "the kernel is excluded")
        if (pinned := self._pin(route)) is not None:
            reason = "fixed by the policy" if pinned is self._fixed else "the kernel is pinned"
            return self._if_safe(Choice(pinned, "fixed", reason), route, launch)
        if policy == "home":
            return self._stay(route, "the policy is home")
        if policy == "rotate":
            return self._rotate(route, launch)
        if route.problem is not None:
            return self._stay(route, route.problem)
        if policy == "auto" and self.learner is not None:
            return self._if_safe(self.learner.choose(route, launch), route, launch)
        return self._by_model(route, launch)

    def _is_excluded(self, route: Route) -> bool:
        return any(fnmatchcase(route.name, pattern) for pattern in self._settings.exclude)

    def _pin(self, route: Route) -> Configuration | None:
        pins = (config for pattern, config in self._settings.pin if fnmatchcase(route.name, pattern))
        return next(pins, self._fixed)

    def _stay(self, route: Route, reason: str) -> Choice:
        return Choice(self.switcher.baseline(route.home), "home", reason)

    def _obstacle(self, route: Route, launch: Circumstances, device: str) -> Obstacle | None:
        if device == route.home:
            return None
        if device in route.barred:
            return Obstacle(route.barred[device], lasting=True)
        obstacle = launch.obstacle(device)
        if obstacle is not None and obstacle.lasting:
            route.bar(device, obstacle.reason)
        return obstacle

    def _if_safe(self, choice: Choice, route: Route, launch: Circumstances) -> Choice:
        obstacle = self._obstacle(route, launch, choice.config.device)
        if obstacle is None:
            return choice
        retry_after = LONG if obstacle.lasting else 0 if choice.chooser == "fixed" else _RETRY_AFTER
        return replace(
            choice,
            config=self._fallback(choice, route),
            wanted=choice.config,
            reason=obstacle.reason,
            guard=obstacle.reason,
            holds=min(choice.holds, retry_after),
        )

    def _fallback(self, choice: Choice, route: Route) -> Configuration:
        """At home. A slow host that suits a GPU's launch would not suit the same launch on the CPU."""
        if choice.chooser == "fixed":
            return replace(choice.config, device=route.home)
        at_home = self._predictor and self._predictor.predict(route, frozenset([route.home]))
        return at_home.config if at_home else self.switcher.kept(route.home)

    def _rotate(self, route: Route, launch: Circumstances) -> Choice:
        devices = list(route.places)
        # The turns begin after the home device, so that a program's only launch is moved.
        start = devices.index(route.home) + 1
        refusals = []
        while obstacle := self._obstacle(
            route, launch, device := devices[(start + self._turn) % len(devices)]
        ):
            refusals.append(obstacle.reason)
            self._turn += 1
        self._turn += 1
        guard = refusals[0] if refusals and device == route.home else None
        reason = guard or ("this device's turn" if len(devices) > 1 else "there is no other device")
        return Choice(self.switcher.kept(device), "rotate", reason, guard=guard, holds=0)

    def _by_model(self, route: Route, launch: Circumstances) -> Choice:
        devices = frozenset(route.places)
        prediction = self._predictor and self._predictor.predict(route, devices)
        if not prediction:
            return self._stay(route, NO_MODEL)
        choice = Choice(prediction.config, prediction.chooser, prediction.reason, prediction)
        return self._if_safe(choice, route, launch)

    def _must_repay(self, choice: Choice, route: Route) -> bool:
        if choice.chooser in ("fixed", "explore") or not (self._samples or self._platform.simulated):
            return False
        # A simulation shows what the model chooses; only `auto` weighs the switches of repeated launches.
        return not self._platform.simulated or (self._settings.policy == "auto" and route.launches > 0)

    def _sample_interval(self, route: Route) -> int:
        if route.launches < _FIRST_SAMPLES:
            return 1
        spaced = LONG if route.time_s is None else int(_SAMPLE_EVERY_S / route.time_s)
        return max(1, min(spaced, LONG, route.launches * (1 if route.time_s is None else 8)))
