"""Follows the plan of an earlier run, with no learner."""

from collections.abc import Mapping

from clmap.core.config import Configuration
from clmap.policy.answers import LONG, Answer, Choice, MakeReady
from clmap.policy.questions import Readiness, Route, Situation


def follow(plan: Mapping[str, Configuration], route: Route, situation: Situation) -> Answer | None:
    """None where the learner is needed. `plan` is by the key of each route, which changes with its code."""
    if (config := plan.get(route.key)) is None:
        return None
    if config.device != route.home:
        standing = situation.others.get(config.device)
        if (
            standing is None
            or not standing.is_proven
            or standing.stage not in (Readiness.BUILT, Readiness.READY)
        ):
            return None
        if standing.stage is Readiness.BUILT:
            return MakeReady(config.device)
    return Choice(config, "history", "the plan of an earlier run", timed_every=LONG)
