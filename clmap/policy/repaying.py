"""Holds back a change of cluster or clock until the launches that want it would have repaid it."""

import math
from dataclasses import replace

from clmap.core.config import Configuration
from clmap.policy.answers import Choice
from clmap.policy.machine import Machine
from clmap.policy.questions import Route, Situation

_GUARD = "too short to repay a switch of cluster or clock"
_REPAY_FACTOR = 2.0
_LEAST_GAIN = 0.2
"""The share of a launch that a switch is taken to save, where no model's figures say more."""


class SwitchGuard:
    """Launches are expected to go on for as long as they have gone on since the last switch."""

    def __init__(self, machine: Machine) -> None:
        self._switch_s, topology = machine.switch_s, machine.topology
        self._clusters_with_steps = {cluster.name for cluster in topology.clusters if cluster.mhz}
        self._devices_with_steps = {device.id for device in topology.devices if device.mhz}
        self._wanted_since: dict[Route, int] = {}

    def check(self, choice: Choice, route: Route, situation: Situation) -> Choice:
        """`choice`, or its device under the settings in force."""
        kept = situation.kept[choice.config.device]
        if self._settable(choice.config) == self._settable(kept):
            return choice
        if (missing := self._launches_to_repay(choice, route, situation)) > 0:
            guard, repeats = choice.guard or _GUARD, min(choice.repeats, missing)
            wanted = choice.wanted or choice.config
            return replace(choice, config=kept, reason=guard, guard=guard, wanted=wanted, repeats=repeats)
        self._wanted_since.clear()
        return choice

    def _settable(self, config: Configuration) -> Configuration:
        return replace(
            config,
            mhz=config.mhz if config.cluster in self._clusters_with_steps else None,
            device_mhz=config.device_mhz if config.device in self._devices_with_steps else None,
        )

    def _launches_to_repay(self, choice: Choice, route: Route, situation: Situation) -> int:
        share, time_s = _LEAST_GAIN, situation.time_s and situation.time_s + situation.host_s
        if prediction := choice.prediction:
            old, new = map(prediction.estimate, (situation.kept[choice.config.device], choice.config))
            if old and new:
                share = max(share, 1 - route.goal.score(*new) / route.goal.score(*old))
                time_s = time_s or old.time_s
        if not time_s:
            # It may be a long launch, and the only one.
            return 0
        needed = math.ceil(min(_REPAY_FACTOR * self._switch_s / (share * time_s), 1e9))
        return needed - (situation.launches - self._wanted_since.setdefault(route, situation.launches) + 1)
