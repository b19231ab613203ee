"""From a launch to an action: the policy that the settings name, and then the guards."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from clmap.core.config import Configuration
from clmap.core.settings import Settings
from clmap.policy.actions import LONG, RETRY_AFTER, Action, Choice, Policy, Ready
from clmap.policy.policies import ByModel, Fixed, Predict, Rotate, Stay
from clmap.policy.route import Route, Situation
from clmap.policy.switching import Switcher

_FIRST_SAMPLES = 3
_SAMPLE_EVERY_S = 0.025
"""Of a kernel's own time. Timing a launch costs some 20 us."""


class Decider:
    """Asks the policy that the settings name about a route, unless the kernel is pinned or excluded."""

    def __init__(
        self,
        settings: Settings,
        switcher: Switcher,
        predict: Predict | None,
        auto: Policy,
        *,
        simulated: bool,
    ) -> None:
        self._switcher = switcher
        self._predict = predict
        self._simulated = simulated
        self._is_auto = settings.policy == "auto"
        self._samples = not simulated and (settings.log is not None or self._is_auto or predict is not None)
        policies: dict[str, Callable[[], Policy]] = {
            "auto": lambda: auto,
            "svm": lambda: ByModel(switcher, predict),
            "cost": lambda: ByModel(switcher, predict),
            "home": lambda: Stay(switcher, "the policy is home"),
            "rotate": lambda: Rotate(switcher),
        }
        fixed = settings.fixed
        self._policy = Fixed(fixed, "fixed by the policy") if fixed else policies[settings.policy]()
        self._by_name: list[tuple[str, Policy]] = [
            *((pattern, Stay(switcher, "the kernel is excluded")) for pattern in settings.exclude),
            *((pattern, Fixed(config, "the kernel is pinned")) for pattern, config in settings.pin),
        ]

    def is_free(self, route: Route) -> bool:
        """Whether the settings leave this kernel's device open to choice."""
        return not isinstance(self._policy_for(route), Stay | Fixed)

    def decide(self, route: Route, situation: Situation) -> Action:
        action = self._policy_for(route).choose(route, situation)
        if isinstance(action, Choice):
            action = self._if_safe(action, route, situation)
        if not isinstance(action, Choice):
            return action
        choice = self._switcher.guard(action, route, situation, self._must_repay(action, route))
        return self._sampled(choice, route) if self._samples else choice

    def _policy_for(self, route: Route) -> Policy:
        named = (policy for pattern, policy in self._by_name if fnmatchcase(route.name, pattern))
        return next(named, self._policy)

    def _if_safe(self, choice: Choice, route: Route, situation: Situation) -> Action:
        device = choice.config.device
        reason = route.barred.get(device) or situation.hindered.get(device)
        if device == route.home or reason is None:
            return choice if device == route.home or device in situation.ready else Ready(device)
        retry_after = LONG if device in route.barred else 0 if choice.chooser == "fixed" else RETRY_AFTER
        return replace(
            choice,
            config=self._fallback(choice, route),
            wanted=choice.config,
            reason=reason,
            guard=reason,
            holds=min(choice.holds, retry_after),
        )

    def _fallback(self, choice: Choice, route: Route) -> Configuration:
        """At home. A slow host that suits a GPU's launch would not suit the same launch on the CPU."""
        if choice.chooser == "fixed":
            return replace(choice.config, device=route.home, device_mhz=None)
        at_home = self._predict(route, frozenset([route.home])) if self._predict else None
        return at_home.config if at_home else self._switcher.kept(route.home)

    def _must_repay(self, choice: Choice, route: Route) -> bool:
        if choice.chooser in ("fixed", "explore", "deadline") or not (self._samples or self._simulated):
            return False
        # A simulation shows what the model chooses; only `auto` weighs the switches of repeated launches.
        return not self._simulated or (self._is_auto and route.launches > 0)

    def _sampled(self, choice: Choice, route: Route) -> Choice:
        """The first launches are timed. Until their times are in, ask again at growing intervals."""
        first = max(choice.timed_first, _FIRST_SAMPLES - route.launches)
        every = max(1, min(route.launches_in(_SAMPLE_EVERY_S), LONG))
        if route.time_s is None:
            holds = min(choice.holds, max(_FIRST_SAMPLES, 8 * route.launches))
            return replace(choice, holds=holds, timed_first=max(first, 1))
        if not choice.holds:
            first = max(first, route.launches % every == 0)
        return replace(choice, timed_first=first, timed_every=every)
