"""This machine as a platform: really pinned, really clocked, and put back afterwards."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import unknown, warn_once
from clmap.core.topology import Device
from clmap.hardware.linux import meters
from clmap.hardware.linux.clocks import Clocks
from clmap.hardware.linux.custody import Custody
from clmap.hardware.linux.devices import FoundDevice, describe_device, free_id
from clmap.hardware.linux.energy import Pricing
from clmap.hardware.linux.machine import find_machine
from clmap.hardware.linux.metering import Metering
from clmap.hardware.linux.power_model import installed_description
from clmap.hardware.protocol import HostState, Mask, Pinning

if TYPE_CHECKING:
    import pyopencl

    from clmap.hardware.description import Description

_CHECK_EVERY_S = 0.25
# Until a switch of that kind has been timed.
_ASSUMED_PIN_S = 2e-4
_ASSUMED_CLOCK_S = 1e-3
_TIMINGS_KEPT = 5

_state = functools.lru_cache(maxsize=256)(HostState)


class HostPlatform:
    """A `RealPlatform`, which has the meaning of each member. `open_platform` has that of the arguments."""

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
    ) -> None:
        self.dry_run = dry_run
        named = _load(platform_file) if platform_file else None
        machine = find_machine(named or installed_description(), devices=devices, allowed=allowed)
        usable = machine.usable
        self.root = machine.root
        self.topology = machine.topology
        self.all_devices = dict(machine.devices)
        self._ids = {x.handle.int_ptr: name for name, x in self.all_devices.items() if x.handle is not None}
        self._custody = Custody(self.root)
        self._clocks = Clocks(usable, self._custody)
        self._pinner = (pinner or _own_threads)({x.cluster.name: x.online & machine.allowed for x in usable})
        self._only_cluster = usable[0].cluster.name if len(usable) == 1 else None
        self.pricing = Pricing(Metering(self._custody, dry_run=dry_run), self.topology, named, base_w)
        self._lock = threading.RLock()
        self._check_at = 0.0
        self._timings_s: dict[tuple[bool, bool], list[float]] = {}
        _platforms.add(self)

    def device(self, device_id: str) -> "pyopencl.Device":
        if device_id not in self.all_devices:
            raise unknown("device", device_id, self.all_devices)
        return self.all_devices[device_id].handle

    def device_id(self, device: Any) -> str:
        """Also for a device that was not enumerated, such as a sub-device: it is never a target."""
        with self._lock:
            if device.int_ptr not in self._ids:
                found = replace(describe_device(device), emulated=True)
                kin = (name for name, other in self.all_devices.items() if other.name == found.name)
                device_id = free_id(f"{next(kin, found.kind)}-part", self.all_devices)
                self.all_devices[device_id], self._ids[device.int_ptr] = found, device_id
            return self._ids[device.int_ptr]

    def include(self, device_id: str) -> None:
        """Add a device that is not a target by default to `topology`."""
        self.device(device_id)
        if all(device.id != device_id for device in self.topology.devices):
            found = self.all_devices[device_id]
            devices = (*self.topology.devices, Device(device_id, found.kind, found.name))
            self.topology = self.pricing.machine = replace(self.topology, devices=devices)

    def driver_version(self, device_id: str) -> str:
        self.device(device_id)
        return self.all_devices[device_id].driver_version

    def controls_clock(self, cluster: str) -> bool:
        """Whether this process has the permission. Another may still hold the clocks."""
        return not self.dry_run and self._clocks.permitted(cluster)

    def controls_device_clock(self, device: str) -> bool:
        return False

    def device_mhz(self, device: str) -> int | None:
        return None

    def in_force(self) -> HostState:
        cluster = self._only_cluster or self._pinner.cluster()
        return _state(cluster, self._clocks.reached_mhz(cluster) if cluster else None)

    def switch_s(
        self, cluster: str, mhz: int | None, device: str | None = None, device_mhz: int | None = None
    ) -> float:
        kind = pins, writes = self._changes(cluster, mhz)
        if not pins and not writes:
            return 0.0
        if timings := self._timings_s.get(kind):
            # The lower median, since any one switch may be preempted.
            return sorted(timings)[(len(timings) - 1) // 2]
        return pins * _ASSUMED_PIN_S + writes * (_ASSUMED_CLOCK_S + self._clocks.latency_s(cluster))

    def apply(
        self, cluster: str, mhz: int | None, device: str | None = None, device_mhz: int | None = None
    ) -> HostState:
        steps = self.topology.cluster(cluster).mhz
        if self.dry_run:
            return self.in_force()
        if mhz is not None and steps and not self._clocks.permitted(cluster):
            self._clocks.warn_of_permission()
        if time.perf_counter() >= self._check_at or self._pinner.has_new_workers():
            self.check()
        if any(kind := self._changes(cluster, mhz)):
            with self._lock:
                self._switch(cluster, mhz, kind)
        return self.in_force()

    def check(self) -> HostState:
        """Read the clock and the masks again. `apply` does so a few times a second."""
        with self._lock:
            self._check_at = time.perf_counter() + _CHECK_EVERY_S
            self._pinner.check()
            if cluster := self.in_force().cluster:
                self._clocks.read_back(cluster)
            return self.in_force()

    def release(self) -> None:
        with self._lock:
            self._pinner.release()
            self._clocks.release()

    def close(self) -> None:
        """`release`, and also stop the sampler and the guardian. The exit of the process does the same."""
        with self._lock:
            self.release()
            self.pricing.metering.stop()
            self._custody.close()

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

    def energy(self, config: Configuration, start_s: float, end_s: float) -> tuple[float, Source] | None:
        """The joules used between two readings of `time.perf_counter`."""
        return self.pricing.energy(config, start_s, end_s)

    def watts(self, config: Configuration) -> float | None:
        """The recent metered mean in `config`, else the power model's figure."""
        return self.pricing.watts(config)

    def idle_watts(self, config: Configuration) -> float | None:
        return self.pricing.idle_watts(config)

    def temperature_c(self) -> float | None:
        return meters.temperature_c(self.root)

    def _changes(self, cluster: str, mhz: int | None) -> tuple[bool, bool]:
        """Whether `apply` would pin, and whether it would write a clock."""
        if self.dry_run:
            return False, False
        placed = self._only_cluster is not None or self._pinner.is_set(cluster)
        barred = placed and cluster != (self._only_cluster or self._pinner.cluster())
        return not placed, not barred and self._clocks.would_write(cluster, mhz)

    def _switch(self, cluster: str, mhz: int | None, kind: tuple[bool, bool]) -> None:
        started_s, one_offs = time.perf_counter(), self._clocks.one_off_costs
        if kind[0]:
            self._pinner.pin(cluster)
        if self.in_force().cluster == cluster:
            self._clocks.set(cluster, mhz)
        else:
            warn_once(f"a thread stays off the {cluster} cluster, which its own CPU mask leaves out.")
        if self._only_cluster is None:
            self._clocks.hand_back_all_but(self._pinner.occupied())
        ended_s = time.perf_counter()
        self.pricing.switch_times_s.append(ended_s)
        # A cost paid once, if kept, could forbid the very switches that would correct it.
        if one_offs == self._clocks.one_off_costs:
            timings = self._timings_s.setdefault(kind, [] if kind[1] else [_ASSUMED_PIN_S])
            timings[:] = [*timings, ended_s - started_s][-_TIMINGS_KEPT:]

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._pinner.abandon()
        self._clocks.abandon()
        self.pricing.metering.after_fork()


def _own_threads(cpus: Mapping[str, Mask]) -> Pinning:
    from clmap.hardware.linux.pinning import Pinner

    return Pinner(cpus)


def _load(name_or_path: str) -> "Description":
    from clmap.hardware.description import load_description

    return load_description(name_or_path)


_platforms: "weakref.WeakSet[HostPlatform]" = weakref.WeakSet()


def _in_forked_child() -> None:
    for platform in list(_platforms):
        platform._after_fork()


os.register_at_fork(after_in_child=_in_forked_child)
