"""This machine as a platform: really pinned, and really clocked through a lease from the keeper."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import unknown, warn_once
from clmap.core.topology import Device
from clmap.hardware.linux import thermal
from clmap.hardware.linux.devices import FoundDevice
from clmap.hardware.linux.energy import Pricing
from clmap.hardware.linux.holds import Hold, check_caps, held_clocks
from clmap.hardware.linux.leasing.lease import MAX_PROGRAMS, Lease
from clmap.hardware.linux.machine import find_machine
from clmap.hardware.linux.metering import ActiveMeters
from clmap.hardware.linux.power_model import users_description
from clmap.hardware.protocol import NO_CAPS, Caps, Ceiling, HostState, Mask, Pinning

if TYPE_CHECKING:
    import pyopencl

    from clmap.hardware.description import Description

_CHECK_EVERY_S = 0.25
# Until a switch of that kind has been timed.
_ASSUMED_PIN_S = 2e-4
_ASSUMED_CLOCK_S = 1e-3
_TIMINGS_KEPT = 5

_state = functools.lru_cache(maxsize=256)(HostState)


class _Changes(NamedTuple):
    """What a switch has to do. Each kind is timed apart."""

    pins: bool
    clock: bool
    device_clock: bool


class HostPlatform:
    """This machine. `RealPlatform` documents the members, and `open_platform` the arguments."""

    simulated: Final = False

    def __init__(
        self,
        platform_file: str | None = None,
        *,
        dry_run: bool = False,
        meter: str | None = None,
        base_w: float | None = None,
        devices: Mapping[str, FoundDevice] | None = None,
        allowed: Mask | None = None,
        pinner: Callable[[Mapping[str, Mask]], Pinning] | None = None,
        hold: Hold = (),
        caps: Caps = NO_CAPS,
    ) -> None:
        self.dry_run = dry_run
        users = users_description(platform_file)
        machine = self._machine = find_machine(users, devices=devices, allowed=allowed)
        usable = machine.usable
        self.root = machine.root
        self.topology = machine.topology
        self.all_devices = dict(machine.devices)
        self._nodes = {device: node.name for device, node in machine.device_nodes.items()}
        self._latencies_s = {
            x.cluster.name: max((p.latency_s for p in x.policies), default=0.0) for x in usable
        }
        self._writable = functools.cache(machine.writable_clocks)
        self._lease = Lease(self.root, self._writable)
        self._requests: dict[str, int] = {}
        """What the policies have asked for, by the keeper's name for each clock."""
        self._pinner = (pinner or _own_threads)({x.cluster.name: x.online & machine.allowed for x in usable})
        self._only_cluster = usable[0].cluster.name if len(usable) == 1 else None
        self.pricing = Pricing(ActiveMeters(self._lease, meter, dry_run=dry_run), machine, users, base_w)
        self._held = held_clocks(machine, hold) if hold else {}
        self._caps = caps
        if any(caps):
            check_caps(caps, machine, self.pricing.metering)
        self._lock = threading.RLock()
        self._check_at = 0.0
        self._timings_s: dict[_Changes, list[float]] = {}
        _platforms.add(self)

    def device(self, device_id: str) -> "pyopencl.Device":
        if device_id not in self.all_devices:
            raise unknown("device", device_id, self.all_devices)
        return self.all_devices[device_id].handle

    def include(self, device_id: str) -> None:
        """Add a device that is not a target by default to `topology`."""
        self.device(device_id)
        if all(device.id != device_id for device in self.topology.devices):
            found = self.all_devices[device_id]
            added = self._machine.device(device_id) if device_id in self._nodes else None
            devices = (*self.topology.devices, added or Device(device_id, found.kind, found.name))
            self.topology = self.pricing.topology = replace(self.topology, devices=devices)

    def driver_version(self, device_id: str) -> str:
        self.device(device_id)
        return self.all_devices[device_id].driver_version

    def controls_clock(self, cluster: str) -> bool:
        """Whether this process, or the service, has the permission."""
        return self._may_set(cluster) and bool(self.topology.cluster(cluster).mhz)

    def controls_device_clock(self, device: str) -> bool:
        return device in self._nodes and self._may_set(self._nodes[device])

    def device_mhz(self, device: str) -> int | None:
        return self._lease.mhz(self._nodes[device]) if device in self._nodes else None

    def in_force(self) -> HostState:
        cluster = self._only_cluster or self._pinner.cluster()
        return _state(cluster, self._lease.mhz(cluster) if cluster else None)

    @property
    def caps(self) -> Caps:
        return self._lease.caps

    def is_held(self, part: str) -> bool:
        return self._nodes.get(part, part) in self._held

    @property
    def is_outbid(self) -> bool:
        return self._lease.is_outbid

    @property
    def is_overrun(self) -> bool:
        return self._lease.is_overrun

    def ceilings(self) -> dict[str, Ceiling]:
        by_clock = self._lease.ceilings
        # The keeper knows a device's clock by its node.
        names = {name: name for name in by_clock if name not in self._nodes.values()} | self._nodes
        return {part: by_clock[name] for part, name in names.items() if name in by_clock}

    def serve(self, programs: Iterable[int]) -> None:
        with self._lock:
            self._ask(programs=sorted(programs)[:MAX_PROGRAMS])

    def follow(self) -> None:
        with self._lock:
            self._lease.follow()
            self.pricing.metering.pass_on()

    def tell_keeper(self, ask: str, fields: Mapping[str, Any]) -> None:
        self._lease.tell(ask, fields)

    @property
    def has_company(self) -> bool:
        return self._lease.has_company

    def share(self, pid: int) -> tuple[str, str] | None:
        return self._lease.share(pid)

    def rest(self) -> None:
        with self._lock:
            self._requests.clear()
            self._ask()

    def switch_s(
        self, cluster: str, mhz: int | None, device: str | None = None, device_mhz: int | None = None
    ) -> float:
        changes = self._changes(cluster, mhz, device, device_mhz)
        if not any(changes):
            return 0.0
        if timings := self._timings_s.get(changes):
            # The lower median, since any one switch may be preempted.
            return sorted(timings)[(len(timings) - 1) // 2]
        clock_s = _ASSUMED_CLOCK_S + self._latencies_s[cluster]
        return (
            changes.pins * _ASSUMED_PIN_S + changes.clock * clock_s + changes.device_clock * _ASSUMED_CLOCK_S
        )

    def apply(
        self, cluster: str, mhz: int | None, device: str | None = None, device_mhz: int | None = None
    ) -> HostState:
        steps = self.topology.cluster(cluster).mhz
        if self.dry_run:
            return self.in_force()
        if mhz is not None and steps and not self.controls_clock(cluster):
            _warn_of_permission("clocks")
        if device_mhz is not None and device in self._nodes and not self.controls_device_clock(device):
            _warn_of_permission("device clocks")
        if time.perf_counter() >= self._check_at:
            self.check()
        if any(changes := self._changes(cluster, mhz, device, device_mhz)):
            with self._lock:
                self._switch(Configuration(cluster, mhz, device or "", device_mhz), changes)
        return self.in_force()

    def check(self) -> HostState:
        """Read the clock and the masks again. `apply` does so a few times a second."""
        with self._lock:
            self._check_at = time.perf_counter() + _CHECK_EVERY_S
            self._pinner.check()
            self.follow()
            self.pricing.look()
            return self.in_force()

    def release(self) -> None:
        with self._lock:
            self._pinner.release()
            self.rest()

    def close(self) -> None:
        """`release`, and also stop the meter and end the lease."""
        with self._lock:
            self.release()
            self.pricing.metering.stop()
            self._lease.close()

    @property
    def description(self) -> "Description | None":
        return self.pricing.description

    @property
    def can_price_energy(self) -> bool:
        return not self.pricing.gap

    @property
    def energy_gap(self) -> str:
        return self.pricing.gap

    @property
    def shortest_measurable_s(self) -> float:
        """A shorter span is only ever `estimated`. 0 with no meter."""
        return self.pricing.shortest_measurable_s

    def start_metering(self) -> None:
        with self._lock:
            self.pricing.metering.start()
            self.pricing.look()

    def energy(self, config: Configuration, start_s: float, end_s: float) -> tuple[float, Source] | None:
        """The joules used between two readings of `time.perf_counter`."""
        return self.pricing.energy(config, start_s, end_s)

    def watts(self, config: Configuration) -> float | None:
        """The recent metered mean in `config`, else the power model's figure."""
        return self.pricing.watts(config)

    def idle_watts(self, config: Configuration) -> float | None:
        return self.pricing.idle_watts(config)

    def modelled_watts(
        self, config: Configuration, span_s: tuple[float, float] | None = None
    ) -> tuple[float, float] | None:
        return self.pricing.modelled_watts(config, span_s)

    def metered_watts(self, start_s: float, end_s: float, *, under_load: bool) -> float | None:
        return self.pricing.metered_watts(start_s, end_s, under_load=under_load)

    def temperature_c(self) -> float | None:
        return thermal.temperature_c(self.root)

    def _changes(self, cluster: str, mhz: int | None, device: str | None, device_mhz: int | None) -> _Changes:
        if self.dry_run:
            return _Changes(False, False, False)
        placed = self._only_cluster is not None or self._pinner.is_set(cluster)
        barred = placed and cluster != (self._only_cluster or self._pinner.cluster())
        return _Changes(
            not placed,
            not barred and self.controls_clock(cluster) and self._would_ask(cluster, mhz),
            device in self._nodes and self._would_ask(self._nodes[device], device_mhz),
        )

    def _may_set(self, clock: str) -> bool:
        return not self.dry_run and (self._lease.had_service or clock in self._writable())

    def _would_ask(self, clock: str, mhz: int | None) -> bool:
        return self._requests.get(clock) != mhz and self._may_set(clock) and clock not in self._held

    def _request(self, clock: str, mhz: int | None) -> None:
        if self._would_ask(clock, mhz):
            self._requests.pop(clock, None)
            self._requests.update({} if mhz is None else {clock: mhz})

    def _ask(self, **terms: Any) -> None:
        if not self.dry_run:
            terms |= {"clocks": self._requests | self._held, "caps": self._caps}
        self._lease.ask(**terms)

    def _switch(self, config: Configuration, changes: _Changes) -> None:
        started_s, one_offs = time.perf_counter(), self._lease.one_off_costs
        if changes.pins:
            self._pinner.pin(config.cluster)
        if self._only_cluster is None:
            for cluster in self._latencies_s.keys() - self._pinner.occupied():
                self._request(cluster, None)
        if self.in_force().cluster != config.cluster:
            warn_once(f"a thread stays off the {config.cluster} cluster, which its own CPU mask leaves out.")
        elif self.controls_clock(config.cluster):
            self._request(config.cluster, config.mhz)
        if changes.device_clock:
            self._request(self._nodes[config.device], config.device_mhz)
        self._ask()
        ended_s = time.perf_counter()
        self.pricing.note_switch(ended_s)
        # A cost paid once, if kept, could forbid the very switches that would correct it.
        if one_offs == self._lease.one_off_costs:
            writes = changes.clock or changes.device_clock
            timings = self._timings_s.setdefault(changes, [] if writes else [_ASSUMED_PIN_S])
            timings[:] = [*timings, ended_s - started_s][-_TIMINGS_KEPT:]

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._pinner.abandon()
        self._requests.clear()
        self.pricing.metering.after_fork()


def _warn_of_permission(clocks: str) -> None:
    warn_once(
        f"no permission to set {clocks}. Carrying on with affinity and device choice. "
        "`clmap doctor` says how to get it."
    )


def _own_threads(cpus: Mapping[str, Mask]) -> Pinning:
    from clmap.hardware.linux.pinning import Pinner

    return Pinner(cpus)


_platforms: "weakref.WeakSet[HostPlatform]" = weakref.WeakSet()


def _in_forked_child() -> None:
    for platform in list(_platforms):
        platform._after_fork()


os.register_at_fork(after_in_child=_in_forked_child)
