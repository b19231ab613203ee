"""Devices that launches can be sent to, and the context that each is reached through."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from clmap.intercept import signals
from clmap.intercept.contexts import Home, Site
from clmap.intercept.native import cl


class Limits(NamedTuple):
    extensions: frozenset[str]
    little_endian: bool
    item_sizes: tuple[int, ...]
    local_bytes: int
    buffer_bytes: int
    constant_bytes: int
    memory_bytes: int
    alignment_bytes: int


@cache
def limits(device: Any) -> Limits:
    return Limits(
        frozenset(device.extensions.split()),
        bool(device.endian_little),
        tuple(device.max_work_item_sizes),
        device.local_mem_size,
        device.max_mem_alloc_size,
        device.max_constant_buffer_size,
        device.global_mem_size,
        max(1, device.mem_base_addr_align // 8),
    )


class Target(NamedTuple):
    id: str
    device: Any
    site: Site


# Kept for good: on Intel's driver, a queue breaks once the last wrapper of its context is dropped.
_shadow_sites: dict[str, Site] = {}


def shadow_name(device: Any) -> str:
    return f"driver {device.platform.int_ptr:x}"


def shadow_site(device: Any, peers: Iterable[Any]) -> Site:
    """One context for all of a driver's devices, so that a buffer needs no copy between them."""
    name = shadow_name(device)
    if name in _shadow_sites and device not in _shadow_sites[name].context.devices:
        name = f"device {device.int_ptr:x}"
        peers = [device]
    if name not in _shadow_sites:
        with signals.kept():
            try:
                context = cl.Context([peer for peer in peers if peer.platform == device.platform])
            except cl.Error:
                context = cl.Context([device])
        if device.type & cl.device_type.CPU:
            signals.restore_division()
        _shadow_sites[name] = Site(context, name)
    return _shadow_sites[name]


class Targets:
    def __init__(self, devices: dict[str, Any], isolate: bool) -> None:
        """With `isolate`, even a device of the program's own context works on copies."""
        self.devices = devices
        self._isolate = isolate
        self._shadows: dict[str, Target] = {}

    def shares_home(self, home: Home, device: Any) -> bool:
        return device.int_ptr in home.device_handles and not self._isolate

    def target(self, home: Home, device_id: str) -> Target:
        device = self.devices[device_id]
        if self.shares_home(home, device):
            return Target(device_id, device, home)
        if device_id not in self._shadows:
            self._shadows[device_id] = Target(device_id, device, shadow_site(device, self.devices.values()))
        return self._shadows[device_id]
