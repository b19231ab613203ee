"""The SVMs' combined features of work and locality.

The paper combines its raw counts into ratios that say more than their parts. These do the same for what a
launch executes. Which side wins depends on ratios of sums, which a polynomial of logarithms cannot form for
itself, so the sums are made here, as *effort*: a simple instruction is 1, and other events are round powers
of two. The weights are the same for every board, and the SVMs learn from a table where its boundaries lie.
"""

from collections.abc import Mapping
from typing import NamedTuple

WORK_FEATURES = (
    "serial_share",
    "kernel_effort",
    "kernel_per_host",
    "cached_miss_share",
    "memory_share",
    "lockstep_miss_share",
    "slow_op_share",
    "serial_idleness",
    "lockstep_idleness",
)

_SLOW_EFFORT = {
    "ops_transcendental": (64, 8),
    "ops_float_division": (16, 4),
    "ops_integer_division": (16, 4),
    "ops_atomic": (32, 8),
    "ops_barrier": (32, 8),
    "ops_image": (32, 1),
}
"""Effort in serial order, where most are library calls; and in lockstep, where they have hardware."""
_PLAIN = ("ops_double", "ops_branch", "accesses", "items")
_NEAR_MISSES = ("serial_jumps_beyond_64k", "pages_beyond_1024k")
_CACHED_MISSES, _FAR_MISSES, _LOCKSTEP_MISSES = (
    tuple(f"{order}_{kind}_beyond_{kib}k" for kind in ("steps", "jumps", "writes"))
    for order, kib in (("serial", 1024), ("serial", 4096), ("lockstep", 64))
)
_NEAR_EFFORT, _FAR_EFFORT, _LOCKSTEP_MISS_EFFORT, _LOCKSTEP_ACCESS_EFFORT = 16, 128, 64, 2
_GROUPS_AT_ONCE, _ITEMS_AT_ONCE = 4, 512
"""A launch with fewer work-groups, or in lockstep fewer work-items, leaves part of a device idle."""
_EFFORT_PER_US = 1e4
_LAUNCH_EFFORT = 5e5
"""Added to both sides of a ratio: below this much work, the cost of launching decides."""
_MOST = 1e30


class OperationTotals(NamedTuple):
    """Totals for a launch. They add up, so the mean of several launches' efforts describes them all."""

    plain: float
    slow: float
    cached_misses: float
    """Of lines that a large cache would hold and a small one would not."""
    far_misses: float
    serial: float
    serial_with_idling: float
    lockstep_misses: float
    lockstep: float
    lockstep_with_idling: float
    host: float

    def after_waiting(self, on_host_s: float, off_host_s: float) -> "OperationTotals":
        """With a wait that depends on where the kernel runs, such as a driver's start-up."""
        shared_s = min(on_host_s, off_host_s)
        serial, lockstep = (_EFFORT_PER_US * 1e6 * (wait_s - shared_s) for wait_s in (on_host_s, off_host_s))
        return self._replace(
            serial=self.serial + serial,
            serial_with_idling=self.serial_with_idling + serial,
            lockstep=self.lockstep + lockstep,
            lockstep_with_idling=self.lockstep_with_idling + lockstep,
            host=self.host + _EFFORT_PER_US * 1e6 * shared_s,
        )


def effort_of(inputs: Mapping[str, float]) -> OperationTotals:
    """From a launch's inputs, of which any may be missing."""

    def total(*names: str) -> float:
        amount = 0.0
        for name in names:
            amount += inputs.get(name, 0.0)
        return min(amount, _MOST)

    plain = 1 + total("ops_float", "ops_integer") / max(1.0, total("vector_width")) + total(*_PLAIN)
    slow = slow_in_lockstep = 0.0
    for name, (serial_effort, lockstep_effort) in _SLOW_EFFORT.items():
        count = total(name)
        slow, slow_in_lockstep = slow + count * serial_effort, slow_in_lockstep + count * lockstep_effort
    far = _FAR_EFFORT * total(*_FAR_MISSES)
    cached = max(0.0, _FAR_EFFORT * total(*_CACHED_MISSES) - far)
    serial = plain + slow + _NEAR_EFFORT * total(*_NEAR_MISSES) + far
    # A line that is fetched out of address order counts twice.
    misses = _LOCKSTEP_MISS_EFFORT * total(*_LOCKSTEP_MISSES, "lockstep_jumps_beyond_64k")
    lockstep = plain + _LOCKSTEP_ACCESS_EFFORT * total("accesses") + slow_in_lockstep + misses
    few_groups = max(1.0, _GROUPS_AT_ONCE * total("group_share"))
    few_items = max(few_groups, _ITEMS_AT_ONCE * total("item_share"))
    host = _EFFORT_PER_US * total("host_us")
    return OperationTotals(
        plain, slow, cached, far, serial, serial * few_groups, misses, lockstep, lockstep * few_items, host
    )


def work_features(effort: OperationTotals) -> dict[str, float]:
    """Each is in a unit that suits a logarithm of 1 + x."""
    serial, lockstep = (
        effort.serial_with_idling + _LAUNCH_EFFORT,
        effort.lockstep_with_idling + _LAUNCH_EFFORT,
    )
    return {
        "serial_share": serial / (serial + lockstep),
        "kernel_effort": min(effort.serial_with_idling, effort.lockstep_with_idling) / 1e5,
        "kernel_per_host": 10 * min(serial, lockstep) / (effort.host + _LAUNCH_EFFORT),
        "cached_miss_share": effort.cached_misses / effort.serial,
        "memory_share": effort.far_misses / effort.serial,
        "lockstep_miss_share": effort.lockstep_misses / effort.lockstep,
        "slow_op_share": effort.slow / (effort.plain + effort.slow),
        "serial_idleness": effort.serial_with_idling / effort.serial,
        "lockstep_idleness": effort.lockstep_with_idling / effort.lockstep,
    }


def with_work_features(inputs: Mapping[str, float]) -> Mapping[str, float]:
    """Those that `inputs` already has stay as they are."""
    return {**work_features(effort_of(inputs)), **inputs}
