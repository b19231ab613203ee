"""The SVMs' combined features of work and locality.

The paper combines its raw counts into ratios that say more than their parts. These do the same for what a
launch executes. Which side wins depends on ratios of sums, which a polynomial of logarithms cannot form for
itself, so the sums are made here, in *steps*: simple instructions, and other events at round powers of two.
No weight is fitted to a board. The SVMs learn from the table where that board's boundaries lie.
"""

from collections.abc import Mapping
from typing import NamedTuple

WORK_FEATURES = (
    "serial_share",
    "kernel_steps",
    "kernel_per_host",
    "cached_miss_share",
    "memory_share",
    "lockstep_miss_share",
    "slow_op_share",
    "serial_idleness",
    "lockstep_idleness",
)

_SLOW_STEPS = {
    "ops_transcendental": (64, 8),
    "ops_float_division": (16, 4),
    "ops_integer_division": (16, 4),
    "ops_atomic": (32, 8),
    "ops_barrier": (32, 8),
    "ops_image": (32, 1),
}
"""Steps in serial order, where most of these are library calls; and in lockstep, where they have hardware."""
_PLAIN = ("ops_double", "ops_branch", "accesses", "items")
_NEAR_MISSES = ("serial_jumps_beyond_64k", "pages_beyond_1024k")
_CACHED_MISSES, _FAR_MISSES, _LOCKSTEP_MISSES = (
    tuple(f"{order}_{kind}_beyond_{kib}k" for kind in ("steps", "jumps", "writes"))
    for order, kib in (("serial", 1024), ("serial", 4096), ("lockstep", 64))
)
_NEAR_STEPS, _FAR_STEPS, _LOCKSTEP_MISS_STEPS, _LOCKSTEP_ACCESS_STEPS = 16, 128, 64, 2
_GROUPS_AT_ONCE, _ITEMS_AT_ONCE = 4, 512
"""A launch with fewer work-groups, or in lockstep fewer work-items, leaves part of a device idle."""
_STEPS_PER_US = 1e4
_LAUNCH_STEPS = 5e5
"""Added to both sides of a ratio: below this much work, the cost of launching decides."""
_MOST = 1e30


class Steps(NamedTuple):
    """Totals for a launch. They add up, so the mean of several launches' steps describes them all."""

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

    def after_waiting(self, on_host_s: float, off_host_s: float) -> "Steps":
        """With a wait that depends on where the kernel runs, such as a driver's start-up."""
        shared_s = min(on_host_s, off_host_s)
        serial, lockstep = (_STEPS_PER_US * 1e6 * (wait_s - shared_s) for wait_s in (on_host_s, off_host_s))
        return self._replace(
            serial=self.serial + serial,
            serial_with_idling=self.serial_with_idling + serial,
            lockstep=self.lockstep + lockstep,
            lockstep_with_idling=self.lockstep_with_idling + lockstep,
            host=self.host + _STEPS_PER_US * 1e6 * shared_s,
        )


def steps_of(inputs: Mapping[str, float]) -> Steps:
    """From a launch's inputs, of which any may be missing."""

    def total(*names: str) -> float:
        amount = 0.0
        for name in names:
            amount += inputs.get(name, 0.0)
        return min(amount, _MOST)

    plain = 1 + total("ops_float", "ops_integer") / max(1.0, total("vector_width")) + total(*_PLAIN)
    slow = slow_in_lockstep = 0.0
    for name, (serial_steps, lockstep_steps) in _SLOW_STEPS.items():
        count = total(name)
        slow, slow_in_lockstep = slow + count * serial_steps, slow_in_lockstep + count * lockstep_steps
    far = _FAR_STEPS * total(*_FAR_MISSES)
    cached = max(0.0, _FAR_STEPS * total(*_CACHED_MISSES) - far)
    serial = plain + slow + _NEAR_STEPS * total(*_NEAR_MISSES) + far
    # A line that is fetched out of address order counts twice.
    misses = _LOCKSTEP_MISS_STEPS * total(*_LOCKSTEP_MISSES, "lockstep_jumps_beyond_64k")
    lockstep = plain + _LOCKSTEP_ACCESS_STEPS * total("accesses") + slow_in_lockstep + misses
    few_groups = max(1.0, _GROUPS_AT_ONCE * total("group_share"))
    few_items = max(few_groups, _ITEMS_AT_ONCE * total("item_share"))
    host = _STEPS_PER_US * total("host_us")
    return Steps(
        plain, slow, cached, far, serial, serial * few_groups, misses, lockstep, lockstep * few_items, host
    )


def work_features(steps: Steps) -> dict[str, float]:
    """Each is in a unit that suits a logarithm of 1 + x."""
    serial, lockstep = steps.serial_with_idling + _LAUNCH_STEPS, steps.lockstep_with_idling + _LAUNCH_STEPS
    return {
        "serial_share": serial / (serial + lockstep),
        "kernel_steps": min(steps.serial_with_idling, steps.lockstep_with_idling) / 1e5,
        "kernel_per_host": 10 * min(serial, lockstep) / (steps.host + _LAUNCH_STEPS),
        "cached_miss_share": steps.cached_misses / steps.serial,
        "memory_share": steps.far_misses / steps.serial,
        "lockstep_miss_share": steps.lockstep_misses / steps.lockstep,
        "slow_op_share": steps.slow / (steps.plain + steps.slow),
        "serial_idleness": steps.serial_with_idling / steps.serial,
        "lockstep_idleness": steps.lockstep_with_idling / steps.lockstep,
    }


def with_work_features(inputs: Mapping[str, float]) -> Mapping[str, float]:
    """Those that `inputs` already has stay as they are."""
    return {**work_features(steps_of(inputs)), **inputs}
