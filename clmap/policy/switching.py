"""The host's cluster and the clocks: what is in force, and whether a change would repay itself."""

import math
from dataclasses import replace

from clmap.core.config import Configuration
from clmap.core.errors import warn_once
from clmap.hardware.protocol import Platform
from clmap.policy.actions import RETRY_AFTER, Choice
from clmap.policy.prediction import ANY
from clmap.policy.route import Route, Situation

CANNOT_WAIT = "a user event or a kernel waits for the program, so the cluster and clock stay"

_REPAY_FACTOR = 2.0
_ASSUMED_GAIN = 0.2
"""The share of a launch that a switch is taken to save where no estimate says more."""
_ASSUMED_RELEASE_S = 1e-3


class Switcher:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        clusters = platform.topology.clusters
        self._free = Configuration(clusters[0].name if len(clusters) == 1 else ANY, None, "")
        if platform.simulated:
            self._free = platform.topology.default()
        self._requested = self._free
        self._device_mhz: dict[str, int | None] = {self._free.device: self._free.device_mhz}
        self._switches = 0
        self._wait_s = 0.0

    def baseline(self, device: str) -> Configuration:
        """How the program would run on `device` without clmap."""
        is_default = device == self._free.device
        return replace(self._free, device=device, device_mhz=self._free.device_mhz if is_default else None)

    def fastest(self, device: str) -> Configuration:
        """`device` and the fastest cluster, at the top clocks that this process may set."""
        topology = self._platform.topology
        steps = next((found.mhz for found in topology.devices if found.id == device), ())
        cluster = topology.clusters[-1]
        return self.reachable(
            Configuration(cluster.name, max(cluster.mhz, default=None), device, max(steps, default=None))
        )

    def kept(self, device: str) -> Configuration:
        """`device`, under the host setting that was last asked for, as far as it could be set."""
        if self._platform.simulated:
            return replace(self._requested, device=device, device_mhz=self._device_mhz.get(device))
        state = self._platform.in_force()
        device_mhz = self._platform.device_mhz(device) and self._device_mhz.get(device)
        return Configuration(state.cluster or ANY, state.mhz and self._requested.mhz, device, device_mhz)

    def reachable(self, config: Configuration) -> Configuration:
        """`config`, without a clock that this process may not set."""
        if config.device_mhz is not None and not self._platform.controls_device_clock(config.device):
            config = replace(config, device_mhz=None)
        if config.mhz is None or self._platform.controls_clock(config.cluster):
            return config
        warn_once(
            "this process may not set clocks, so it chooses only clusters and devices. See `clmap doctor`."
        )
        return replace(config, mhz=None)

    def in_force(self, device: str) -> Configuration:
        """`device`, under the setting that the machine really reports."""
        if self._platform.simulated:
            return self.kept(device)
        state = self._platform.in_force()
        return Configuration(state.cluster or ANY, state.mhz, device, self._platform.device_mhz(device))

    def slowness(self, config: Configuration) -> float:
        """A rough factor on the host's work, against the fastest cluster at its top clock."""
        if config.cluster == ANY:
            return 1.0
        topology = self._platform.topology
        cluster, fastest = topology.cluster(config.cluster), topology.clusters[-1]
        top_mhz = max(fastest.mhz, default=1)
        return (
            top_mhz / (config.mhz or max(cluster.mhz, default=top_mhz)) * (1 if cluster is fastest else 1.5)
        )

    def cost_s(self, config: Configuration) -> float:
        if config.cluster == ANY:
            return 0.0 if self._platform.in_force().cluster is None else _ASSUMED_RELEASE_S
        return self._platform.switch_s(config.cluster, config.mhz, config.device or None, config.device_mhz)

    def apply(self, config: Configuration, waited_s: float = 0.0) -> None:
        if self.cost_s(config):
            self._switches += 1
            self._wait_s += (waited_s - self._wait_s) / 4
        if config.cluster != ANY:
            self._platform.apply(config.cluster, config.mhz, config.device or None, config.device_mhz)
        elif self._platform.in_force().cluster is not None:
            self._platform.release()
            self._device_mhz.clear()
        self._requested, self._device_mhz[config.device] = config, config.device_mhz

    def guard(self, choice: Choice, route: Route, situation: Situation, must_repay: bool) -> Choice:
        """`choice`, marked as a switch, or with the host left as it is."""
        cost_s = self.cost_s(choice.config)
        if not cost_s:
            return choice
        if not self._platform.simulated and not situation.may_wait:
            return self.refuse(choice, CANNOT_WAIT, RETRY_AFTER if must_repay else 0)
        if must_repay and (missing := self._launches_to_repay(choice, route, cost_s)) > 0:
            return self.refuse(choice, "too short to repay a switch of cluster or clock", missing)
        return replace(choice, switch=True)

    def refuse(self, choice: Choice, guard: str, holds: int) -> Choice:
        return replace(
            choice,
            config=self.kept(choice.config.device),
            wanted=choice.wanted or choice.config,
            reason=choice.reason if choice.guard else guard,
            guard=choice.guard or guard,
            holds=min(choice.holds, holds),
            switch=False,
        )

    def _launches_to_repay(self, choice: Choice, route: Route, cost_s: float) -> int:
        """Launches are expected to go on for as long as they have gone on since the last switch."""
        if route.switches_when_refused != self._switches:
            route.switches_when_refused, route.launches_when_refused = self._switches, route.launches
        gain_s = self._gain_s(choice, route)
        if gain_s is None:
            return 1
        # Waiting for launches in flight loses the host's overlap with them, and no more.
        cost_s += min(self._wait_s, route.host_s)
        needed = math.ceil(min(_REPAY_FACTOR * cost_s / max(gain_s, 1e-12), 1e9))
        return needed - (route.launches - route.launches_when_refused + 1)

    def _gain_s(self, choice: Choice, route: Route) -> float | None:
        share, time_s = _ASSUMED_GAIN, route.time_s
        if prediction := choice.prediction:
            old, new = (
                prediction.estimate(self.kept(choice.config.device)),
                prediction.estimate(choice.config),
            )
            if old and new:
                old_score, new_score = (route.goal.score(e.time_s, e.energy_j) for e in (old, new))
                share = max(share, 1 - new_score / old_score)
                if time_s is None:
                    return share * old.time_s
        return None if time_s is None else share * (time_s + route.host_s)
