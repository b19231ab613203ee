"""From a launch to an answer: the policy that the settings name, and then the guards."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from clmap.core.config import Configuration
from clmap.policy.answers import LONG, RETRY_AFTER, Answer, Choice, MakeReady
from clmap.policy.auto import Auto
from clmap.policy.policies import Briefing, ByModel, Fixed, Policy, Rotate, Stay
from clmap.policy.questions import Readiness, Route, Situation
from clmap.policy.repaying import SwitchGuard

POLICIES: dict[str, Callable[[Briefing], Policy]] = {
    "auto": Auto,
    "svm": ByModel,
    "cost": ByModel,
    "home": Stay,
    "rotate": Rotate,
}


class Decider:
    """Asks the policy about a route, unless the kernel is pinned or excluded."""

    def __init__(self, briefing: Briefing) -> None:
        settings, self._predict = briefing.settings, briefing.predict
        fixed = settings.fixed
        self._policy = Fixed(fixed, "fixed by the policy") if fixed else POLICIES[settings.policy](briefing)
        self.auto = self._policy if isinstance(self._policy, Auto) else Auto(briefing)
        """Under any policy, batches are planned from its estimates."""
        self._by_name: list[tuple[str, Policy]] = [
            *((pattern, Stay(briefing, "the kernel is excluded")) for pattern in settings.exclude),
            *((pattern, Fixed(config, "the kernel is pinned")) for pattern, config in settings.pin),
        ]
        # A simulation shows what the model chooses, and the other policies do as they are told.
        is_weighed = isinstance(self._policy, Auto | ByModel) and not briefing.machine.is_simulated
        self._switches = SwitchGuard(briefing.machine) if is_weighed else None

    def is_free(self, route: Route) -> bool:
        """Whether the settings leave this kernel's device open to choice."""
        return not isinstance(self._policy_for(route), Stay | Fixed)

    def decide(self, route: Route, situation: Situation) -> Answer:
        policy = self._policy_for(route)
        answer = self._if_possible(policy.choose(route, situation), route, situation)
        if self._switches and isinstance(answer, Choice) and isinstance(policy, ByModel | Stay):
            return self._switches.check(answer, route, situation)
        return answer

    def _if_possible(self, choice: Answer, route: Route, situation: Situation) -> Answer:
        if not isinstance(choice, Choice) or (device := choice.config.device) == route.home:
            return choice
        standing = situation.others[device]
        if self._policy_for(route) is self.auto and not standing.is_proven:
            raise RuntimeError(f"auto has chosen {device}, where the kernel's results have not been compared")
        if (reason := situation.refusal(device)) is None:
            return choice if standing.stage is Readiness.READY else MakeReady(device)
        retry_after = (
            LONG if standing.stage is Readiness.BARRED else 0 if choice.chooser == "fixed" else RETRY_AFTER
        )
        return replace(
            choice,
            config=self._fallback(choice, route, situation),
            wanted=choice.config,
            reason=reason,
            guard=reason,
            repeats=min(choice.repeats, retry_after),
        )

    def _policy_for(self, route: Route) -> Policy:
        named = (policy for pattern, policy in self._by_name if fnmatchcase(route.name, pattern))
        return next(named, self._policy)

    def _fallback(self, choice: Choice, route: Route, situation: Situation) -> Configuration:
        """At home. A slow host that suits a GPU's launch would not suit the same launch on the CPU."""
        if choice.chooser == "fixed":
            return replace(choice.config, device=route.home, device_mhz=None)
        at_home = self._predict(route, frozenset([route.home]), situation.host_s) if self._predict else None
        return at_home.config if at_home else situation.kept[route.home]
