"""Changing the cluster and the clocks under a running program, and noticing when something else has."""

import time
from collections.abc import Callable

from clmap.core.config import Configuration
from clmap.hardware.linux.pinning import Narrowing
from clmap.hardware.protocol import RealPlatform
from clmap.layer import messages
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.execution.informing import Informer
from clmap.mapper.execution.setup import SharedPlatform
from clmap.mapper.execution.switching import Switcher
from clmap.mapper.log.decision_log import DecisionLog
from clmap.mapper.program.processes import Process
from clmap.policy.events import Capped

DRAIN_PATIENCE_MS = 10_000
"""How long a switch waits for the launches in flight."""

REST_AFTER_S = 5.0
"""How long clocks stay held with no launch in flight."""

_CHECK_EVERY_S = 0.25
_LOG_EVERY_S = 1.0


class HostSettings:
    def __init__(
        self,
        process: Process,
        shared: SharedPlatform,
        platform: RealPlatform,
        switcher: Switcher,
        log: DecisionLog,
        informer: Informer,
    ) -> None:
        self.is_over = False
        """The run has ended, as `configure` ends it. Another thread's question may still be open."""
        self._process, self._shared, self._platform = process, shared, platform
        self._switcher, self._log, self._informer = switcher, log, informer
        self._capped: set[str] = set()
        self._checked_s = self._logged_s = 0.0
        self._is_set = False
        platform.serve(self._shared.users)
        platform.follow()

    @property
    def cpus(self) -> frozenset[int] | None:
        """Those of the cluster that the launching thread is held on."""
        topology, cluster = self._platform.topology, self._platform.in_force().cluster
        return frozenset(topology.cluster(cluster).cpus) if cluster and len(topology.clusters) > 1 else None

    def apply(self, talk: Talk, config: Configuration, *, may_wait: bool) -> Resumable[float | None]:
        """The seconds that it took; None if nothing could change: launches in flight, or the run over."""
        is_switch = bool(self._switcher.cost_s(config))
        if is_switch and not may_wait:
            return None
        # Clocks are not per launch: what is in flight was sent under the old setting.
        if is_switch and (yield from talk.errand(messages.Drain(DRAIN_PATIENCE_MS))).hindrance:
            return None
        if self.is_over:
            return None
        drained_s = time.monotonic()
        self._shared.busy_until_s = max(self._shared.busy_until_s, drained_s)
        before = self._state()
        self._switcher.apply(config)
        if is_switch or self._state() != before:
            self._is_set = True
            self._shared.revoke_grants()
            if self._shared.pinner is not None:
                talk.orders.append(_pinned(self._shared.pinner.narrowing()))
            self._tell_of_caps()
        return time.monotonic() - drained_s if is_switch else 0.0

    def set_clocks(self, config: Configuration) -> bool:
        """Keeps this process's grants. False if its threads are not on the cluster: pinning needs a turn."""
        if self._platform.check().cluster != config.cluster:
            return False
        self._switcher.apply(config)
        self._is_set = True
        self._shared.revoke_grants(but=self._process.pid)
        self._tell_of_caps()
        return True

    def look_for_workers(self) -> None:
        """A driver has just made a context, and may have started threads."""
        if self._is_set:
            self._look(self._platform.check)

    def watch(self, busy_until_s: float) -> None:
        """At each tick. The process may have launches in flight until then."""
        now_s, shared = time.monotonic(), self._shared
        shared.busy_until_s = max(shared.busy_until_s, busy_until_s)
        if self._is_set and now_s > shared.busy_until_s + REST_AFTER_S:
            self._look(self._platform.rest)
        if self._is_set and now_s > self._checked_s + _CHECK_EVERY_S:
            self._checked_s = now_s
            self._look(self._platform.check)
        else:
            self._look(self._platform.follow)
        self._tell_of_caps()
        if self._log.is_written and now_s > self._logged_s + _LOG_EVERY_S:
            self._logged_s = now_s
            self._log_machine(now_s)

    def _tell_of_caps(self) -> None:
        ceilings = self._platform.ceilings()
        for clock in self._capped | ceilings.keys():
            self._informer.tell(Capped(clock, ceilings[clock].mhz if clock in ceilings else None))
        self._capped = set(ceilings)

    def _look(self, look: Callable[[], object]) -> None:
        """Another program, a cap, or a mask that this one has set, may outdate what the grants say."""
        before = self._state()
        look()
        if self._state() != before:
            self._shared.revoke_grants()

    def _log_machine(self, now_s: float) -> None:
        platform = self._platform
        temperature_c, ceilings = platform.temperature_c(), platform.ceilings()
        if temperature_c is not None or ceilings or any(platform.caps):
            self._log.add(
                "machine",
                t_s=round(now_s - self._process.started_s, 6),
                temperature_c=temperature_c,
                watts=platform.metered_watts(now_s - _LOG_EVERY_S, now_s, under_load=False),
                **platform.caps._asdict(),
                capped={name: ceiling._asdict() for name, ceiling in ceilings.items()},
            )

    def _state(self) -> object:
        platform, pinner = self._platform, self._shared.pinner
        clocks = [platform.device_mhz(device.id) for device in platform.topology.devices]
        return platform.in_force(), clocks, pinner and pinner.changes


def _pinned(narrowing: Narrowing | None) -> messages.Pinned:
    masks = (narrowing.own, narrowing.pinned) if narrowing else ((), ())
    own, pinned = (sum(1 << cpu for cpu in mask if cpu < 8 * messages.MASK_BYTES) for mask in masks)
    return messages.Pinned(
        own.to_bytes(messages.MASK_BYTES, "little"), pinned.to_bytes(messages.MASK_BYTES, "little")
    )
