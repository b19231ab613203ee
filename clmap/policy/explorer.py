"""What a look at another device is expected to save, and how long it would take.

A chain of kernels is rehearsed there first, on copies.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from clmap.core.cost import Goal
from clmap.policy.estimates.belief import Array, Indices, chance_below
from clmap.policy.estimates.costs import OVERHEAD_DOUBT, Estimates
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.planner import Planner
from clmap.policy.sequence import RepeatingSequence

LEAST_GAIN = 0.002
"""A share of the cost. Less is not worth a change of plan."""
_ROUNDS = 3
"""Of a rehearsal: one that is cold, and two in which a difference can be seen to grow."""
_RECORD_S_PER_BYTE = 4e-9
"""Half is for taking a buffer out of the program, as measured; half is assumed for loading or comparing."""
_WRITTEN = 0.5
"""The share of a launch's buffers that is taken to change, and so to be recorded again."""
_OVERHEAD_S = 0.02
"""Of a rehearsal or a slice: loading a cached build, and the messages."""
_OVERHEADS = np.exp(OVERHEAD_DOUBT * np.array([-1.22, 0.0, 1.22]))
"""Equally likely factors on what a move is expected to cost."""
_SLICE = 1 / 16
"""A 32nd of the launch is run twice."""
_WORTH_SLICING_S = 0.01
_SURE = 0.8
"""A chance."""
_URGENCY = 10.0
"""Where frames are late, a tenth of their time is taken to be worth all that the program costs."""


def expected_gain(mean: Array, deviation: Array) -> Array:
    """Of taking a share of the cost whose logarithm has that mean and deviation, only if it is below 1."""
    deviation = np.maximum(deviation, 1e-9)
    score = -mean / deviation
    return chance_below(score) - np.exp(np.minimum(mean + deviation**2 / 2, 9)) * chance_below(
        score - deviation
    )


def expected_loss(mean: Array, deviation: Array) -> Array:
    """What it is expected to be over 1."""
    return expected_gain(mean, deviation) + np.expm1(np.minimum(mean + deviation**2 / 2, 9))


class Proposal(NamedTuple):
    """A chain that may be better off on a device on which it has not been proven."""

    device: str
    lead: KernelEstimate
    """The kernel that promises most."""
    kernels: frozenset[KernelEstimate]
    launches: int
    gain: float
    """Expected, as a share of the cost."""
    is_sure: bool
    """Whether timings show that gain, and not only the prior."""
    time_s: float
    """What its rehearsal would hold the program up for."""
    hoped_s: float
    """The same, if its kernels are no slower there, as they must be for it to follow a slice."""
    slice_s: float | None
    """The same for a slice of the lead, if one should go first."""


class MoveConditions(NamedTuple):
    """What a move must meet."""

    unpaid: float = 0.0
    """The share of the cost that any plan must save before it has repaid the mapper's start."""
    stretch: float = math.inf
    """How many times as long as now the program may take."""
    has_room: bool = True
    """Whether the program can bear builds and rehearsals beside it."""
    is_late: bool = False
    """Whether no plan meets the deadline, so that only speed counts."""
    crowding: float = 1.0
    """How many times as dear other programs may make the present plan."""
    begun: Collection[tuple[str, str]] = ()
    """Routes' keys and devices that the last run found worth their overheads, with all kernels in view."""


def propose(
    planner: Planner,
    estimates: Estimates,
    sequence: RepeatingSequence,
    plan: Indices,
    goal: Goal,
    device: str,
    able: Collection[KernelEstimate],
    unproven: Collection[KernelEstimate],
    terms: MoveConditions,
) -> list[Proposal]:
    """`able` are the kernels that could run on the device, and `unproven` those of them that may not yet."""
    space, kernels, table = estimates.space, planner.kernels, planner.table
    rows, there = np.arange(len(kernels)), space.devices.index(device)
    energy_j = estimates.energy_j(table)
    total_s = table.time_s[rows, plan].sum() + planner.before_s
    total_j = energy_j[rows, plan].sum() * total_s / (total_s - planner.before_s)
    cost = goal.needs_energy * energy_j / total_j + (goal is not Goal.ENERGY) * table.time_s / total_s
    spare_s = table.time_s[rows, plan, None] * (terms.stretch - 1) * total_s / (total_s - planner.before_s)
    allowed_s, fastest = table.time_s[rows, plan, None] + spare_s, space.beside[there, -1]
    is_open = (space.device == there) & (table.time_s <= np.maximum(allowed_s, table.time_s[:, [fastest]]))
    best = np.where(is_open, cost, np.inf).argmin(axis=1)
    # Only the kernel's own part is in doubt, and not the host's.
    share = (table.own_s[rows, best] / table.time_s[rows, best])[:, None]
    factors = np.array([kernel.outcomes(device) for kernel in kernels])
    # What other clocks would save where it is needs no move.
    is_here = (space.device == space.device[plan, None]) & (table.time_s <= allowed_s)
    staying = np.where(is_here, cost, np.inf).min(axis=1, keepdims=True)
    savings = terms.crowding * staying - cost[rows, best, None] * (1 - share + share * factors)
    is_too_slow = table.time_s[:, [fastest]] + table.own_s[:, [fastest]] * (factors - 1) > allowed_s
    savings = np.where(is_too_slow, np.minimum(savings, 0.0), savings)
    gains = np.maximum(savings, 0.0).mean(axis=1)
    feared_s = np.array([k.time_s[space.beside[there, c]] for k, c in zip(kernels, plan, strict=True)])
    feared_s *= factors.mean(axis=1)
    hoped_s = np.minimum(feared_s, table.own_s[rows, plan] / planner.launches)
    sizes = [kernel.route.shape.transfer_bytes for kernel in kernels]
    record_s = np.array([max(estimates.copy_s(size), _RECORD_S_PER_BYTE * size) for size in sizes])
    launches = np.array([sequence.in_a_run(kernel) for kernel in kernels])

    # One that is far slower there would only make the rehearsal long.
    is_far_slower = (gains < LEAST_GAIN / 10) & (savings.mean(axis=1) < -0.1)
    is_far_slower &= table.own_s[rows, best] > 2 * table.own_s[rows, plan]
    left = {kernel for kernel, is_out in zip(kernels, is_far_slower, strict=True) if not is_out} & set(able)
    proposals = []
    for at in gains.argsort()[::-1]:
        if (lead := kernels[at]) not in left or lead not in unproven:
            continue
        left -= (chain := sequence.chain(lead, left))
        inside = np.array([kernel in chain for kernel in kernels])
        moved_s, staying_s = planner.other_s(
            np.array([np.where(inside, space.beside[there, plan], plan), plan])
        )
        moving = max(moved_s - staying_s, 0.0) / total_s * (1 + (goal is Goal.EDP))
        overheads = (moving * _OVERHEADS + terms.unpaid) * ((lead.route.key, device) not in terms.begun)
        net = np.maximum(savings[inside], 0.0).sum(axis=0) - overheads[:, None]
        if (gain := float(np.maximum(net, 0.0).mean())) < LEAST_GAIN:
            continue
        counts = np.minimum(np.ceil(_ROUNDS * launches / launches[at]), launches)[inside]
        copies_s = _OVERHEAD_S + _WRITTEN * counts @ record_s[inside] + record_s[inside].max()
        time_s, least_s = (float(copies_s + counts @ each_s[inside]) for each_s in (feared_s, hoped_s))
        is_sliced = feared_s[at] > _WORTH_SLICING_S and not lead.is_timed(device)
        slice_s = _OVERHEAD_S + float(_SLICE * feared_s[at] + record_s[at]) if is_sliced else None
        is_sure = lead.is_timed(device) and bool((net > 0).mean() > _SURE)
        figures = math.ceil(counts.sum()), gain * (_URGENCY if terms.is_late else 1), is_sure
        proposals.append(Proposal(device, lead, frozenset(chain), *figures, time_s, least_s, slice_s))
    return proposals
