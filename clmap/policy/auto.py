"""The policy `auto`: a learner for each goal that the program's launches have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from clmap.core.cost import Goal
from clmap.core.topology import Device
from clmap.policy.aims import Aims
from clmap.policy.answers import Answer, Reply
from clmap.policy.events import Event
from clmap.policy.policies import Briefing
from clmap.policy.prediction import Prediction
from clmap.policy.questions import Route, Situation

if TYPE_CHECKING:
    from clmap.policy.learner import Learner


class Auto:
    def __init__(self, briefing: Briefing) -> None:
        self.learners: dict[Goal, Learner] = {}
        self._briefing = briefing
        settings = briefing.settings
        is_paced = settings.goal.needs_energy and settings.policy == "auto"
        self.deadline_s = settings.deadline if is_paced else None
        """Under this, one learner has all launches, since a frame is all of them."""

    @property
    def wants_uses(self) -> bool:
        return any(learner.wants_uses for learner in self.learners.values())

    def choose(self, route: Route, situation: Situation) -> Answer:
        return self.learner(route).choose(route, situation)

    def observe(self, event: Event) -> Sequence[Reply]:
        return [reply for learner in self.learners.values() for reply in learner.observe(event)]

    def learner(self, route: Route) -> "Learner":
        # It loads NumPy, which the other policies need only for batches.
        from clmap.policy.learner import Learner

        briefing, settings = self._briefing, self._briefing.settings
        goal = settings.goal if self.deadline_s else route.goal
        if goal not in self.learners:
            machine, topology = briefing.machine, briefing.machine.topology
            if all(device.id != route.home for device in topology.devices):
                # Home may be a sub-device or an emulator, which is no target.
                topology = replace(topology, devices=(*topology.devices, Device(route.home, "cpu", "")))
            flags = briefing.is_tuning, settings.dry_run, briefing.has_mapper_anyway
            aims = Aims(goal, settings.max_slowdown, self.deadline_s, *flags)
            self.learners[goal] = Learner(
                replace(machine, topology=topology, meter_s=briefing.meter_s() if goal.needs_energy else 0.0),
                aims,
                briefing.memory,
                briefing.program,
                self._predict,
                briefing.slept_runs,
            )
        return self.learners[goal]

    def _predict(self, route: Route, devices: frozenset[str]) -> Prediction | None:
        """The learner measures the host's time itself, so it asks about the kernel alone."""
        return self._briefing.predict(route, devices, 0.0) if self._briefing.predict else None
