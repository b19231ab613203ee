"""The clocks of all clusters: which are held, what was asked of each, and what each reached."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from clmap.core.errors import ClmapError, warn_once
from clmap.hardware.linux import cpufreq
from clmap.hardware.linux.clusters import HostCluster
from clmap.hardware.linux.cpufreq import SCOPE, PolicyClock
from clmap.hardware.linux.custody import BusyError, Custody
from clmap.hardware.linux.policies import Policy, to_mhz

_SETTLE_S = 0.25
_SHORTEST_SETTLE_S = 0.004
# Long enough for the guardian of a run that has just been killed to finish.
_FIRST_WAIT_S = 0.25
_RETRY_S = 2.0
_CARRY_ON = "Carrying on with affinity and device choice."


@dataclass(slots=True)
class _Clock:
    found: HostCluster
    policies: list[PolicyClock]
    permitted: bool
    asked_mhz: int | None = None
    reached_mhz: int | None = None
    refused: bool = False
    settle_s: float = _SETTLE_S
    timed_out: bool = False


class Clocks:
    """Not thread-safe: the caller holds a lock around everything that writes."""

    def __init__(self, clusters: Iterable[HostCluster], custody: Custody) -> None:
        self._custody = custody
        self._clocks = {
            found.cluster.name: _Clock(
                found,
                [PolicyClock(policy, custody) for policy in found.policies],
                cpufreq.common_method(found.policies) is not None,
            )
            for found in clusters
        }
        self._retry_at: float | None = None
        self._warned = False
        self._long_waits = 0

    @property
    def one_off_costs(self) -> int:
        """A count of the delays so far that the next switch will not have."""
        return self._long_waits + self._custody.set_ups

    def permitted(self, cluster: str) -> bool:
        return self._clocks[cluster].permitted

    def warn_of_permission(self) -> None:
        if not self._warned:
            self._warned = True
            warn_once(f"no permission to set clocks. {_CARRY_ON} `clmap doctor` prints the rule to install.")

    def reached_mhz(self, cluster: str) -> int | None:
        return self._clocks[cluster].reached_mhz

    def would_write(self, cluster: str, mhz: int | None) -> bool:
        clock = self._clocks[cluster]
        waiting = self._retry_at is not None and time.monotonic() < self._retry_at
        return clock.asked_mhz != mhz and (mhz is None or (clock.permitted and not waiting))

    def latency_s(self, cluster: str) -> float:
        return max((policy.latency_s for policy in self._clocks[cluster].found.policies), default=0.0)

    def set(self, cluster: str, mhz: int | None) -> None:
        clock = self._clocks[cluster]
        if not self.would_write(cluster, mhz):
            return
        if mhz is None:
            self._hand_back(clock)
        elif self._take():
            self._write(clock, mhz)

    def read_back(self, cluster: str) -> None:
        """A thermal cap may come or go at any time."""
        clock = self._clocks[cluster]
        if clock.asked_mhz is None or clock.refused:
            return
        astray = [policy for policy, khz in _targets(clock, clock.asked_mhz) if not policy.is_at(khz)]
        if clock.timed_out and not astray:
            clock.timed_out, clock.settle_s = False, _SETTLE_S  # It does follow, if late.
        reached_khz = astray[0].reached_khz() if astray else None
        clock.reached_mhz = (to_mhz(reached_khz) if reached_khz else None) if astray else clock.asked_mhz

    def hand_back_all_but(self, clusters: Iterable[str]) -> None:
        for name in self._clocks.keys() - clusters:
            self.set(name, None)

    def release(self) -> None:
        self._custody.give_back(SCOPE)
        self.abandon()

    def abandon(self) -> None:
        """Forget what was set, and change nothing."""
        for clock in self._clocks.values():
            clock.asked_mhz = clock.reached_mhz = None
            clock.policies = [PolicyClock(policy, self._custody) for policy in clock.found.policies]

    def _take(self) -> bool:
        if self._custody.holds(SCOPE):
            return True
        self.abandon()
        try:
            self._custody.take(SCOPE, _FIRST_WAIT_S if self._retry_at is None else 0.0)
        except BusyError as error:
            warn_once(f"clocks are not set for now: {error} {_CARRY_ON}")
            self._retry_at = time.monotonic() + _RETRY_S
            self._long_waits += 1
            return False
        except ClmapError as error:
            warn_once(f"clocks are not set: {error} {_CARRY_ON}")
            self._retry_at = float("inf")
            return False
        self._retry_at = None
        return True

    def _write(self, clock: _Clock, mhz: int) -> None:
        name, targets = clock.found.cluster.name, _targets(clock, mhz)
        try:
            self._custody.remember(SCOPE, {})  # Replaces a guardian that was killed.
            for policy, khz in targets:
                policy.set(khz)
        except (OSError, ClmapError) as error:
            cause = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else error
            if not self._warned:
                warn_once(
                    f"the {name} cluster's clock cannot be set: {cause} {_CARRY_ON} See `clmap doctor`."
                )
            self._warned = True
            self._hand_back(clock)
            # A refused value says nothing of the next one.
            clock.permitted = isinstance(error, OSError) and not isinstance(error, PermissionError)
            clock.asked_mhz, clock.refused = mhz, True
            return
        settled = cpufreq.wait_until(lambda: all(p.is_at(khz) for p, khz in targets), clock.settle_s)
        clock.timed_out = not settled
        if clock.timed_out and clock.settle_s > _SHORTEST_SETTLE_S:
            # Where the reading never follows, the full wait would be paid at every switch.
            clock.settle_s /= 8
            self._long_waits += 1
        clock.asked_mhz, clock.refused = mhz, False
        self.read_back(name)

    def _hand_back(self, clock: _Clock) -> None:
        clock.asked_mhz = clock.reached_mhz = None
        for policy in clock.policies:
            try:
                policy.hand_back()
            except ClmapError as error:
                warn_once(str(error))


def _targets(clock: _Clock, mhz: int) -> list[tuple[PolicyClock, int]]:
    top = mhz >= clock.found.cluster.mhz[-1]
    return [
        (policy, policy.policy.khz[-1] if top else _step(policy.policy, mhz)) for policy in clock.policies
    ]


def _step(policy: Policy, mhz: int) -> int:
    nearest = min(policy.khz, key=lambda khz: abs(khz - 1000 * mhz))
    if policy.continuous and to_mhz(nearest) != mhz:
        return max(policy.khz[0], 1000 * mhz)
    return nearest
