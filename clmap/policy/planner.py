"""Plans for the program's repeating sequence, with their copies, switches and start-up counted."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from clmap.core.config import HOME
from clmap.core.cost import Goal
from clmap.policy.estimates.belief import Array, Flags, Indices
from clmap.policy.estimates.costs import HANDOVER_S, Estimates, Forecast
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.machine import Machine
from clmap.policy.overheads import KEEPER_S, OPEN_S, QUESTION_S
from clmap.policy.sequence import RepeatingSequence

_SWEEPS = 3
_TIME_PRICES = (0.0, 0.5, 3.0)
"""Under a limit on time: what a second may be worth, in seconds of the board's mean power."""


class Planner:
    """For one moment's knowledge. `launches` are those of a whole run, or of a frame."""

    def __init__(
        self,
        machine: Machine,
        estimates: Estimates,
        sequence: RepeatingSequence,
        kernels: Sequence[KernelEstimate],
        launches: Array,
        host_s: float,
        *,
        is_whole_run: bool,
    ) -> None:
        self.kernels, self.launches = kernels, launches
        self.table = estimates.table(kernels, launches, host_s)
        self._estimates, self._space, self._is_whole_run = estimates, estimates.space, is_whole_run
        self._homes = np.array([kernel.home for kernel in kernels])
        self._is_traced = [kernel in sequence.traced for kernel in kernels]
        places = [kernels[0].route.places.get(device, device) for device in self._space.devices]
        self._place = np.array([-1 if at == HOME else places.index(at) for at in places])[self._space.device]

        def start_up_s(kernel: KernelEstimate) -> float:
            # Until it has been traced, all of its buffers are taken to go there and back.
            untraced = [kernel.route.shape.transfer_bytes] * 2 * (kernel not in sequence.traced)
            copies_s = sum(map(estimates.transfer_s, sequence.first_bytes.get(kernel, untraced)))
            return copies_s + kernel.record.prepare_s * (not machine.is_simulated)

        self.start_up_s = np.array([start_up_s(kernel) for kernel in kernels])
        """By kernel, if it leaves home."""
        open_s, is_real = estimates.program.open_s, not machine.is_simulated
        self.open_s = np.array([open_s.get(device, OPEN_S) * is_real for device in self._space.devices])
        """By device, if any kernel goes there."""
        self._keeper_s = KEEPER_S * is_real
        self.before_s = estimates.before_s * is_whole_run
        # The host is the last party. Between two, one figure is paid if their places differ, and another if
        # their clusters or clocks do.
        switch_s = machine.switch_s + QUESTION_S * (1 + len(kernels) / 2)
        row = {kernel: at for at, kernel in enumerate(kernels)}
        by_pair: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(2))
        for (before, after, size_bytes), rate in sequence.links(row):
            pair = row[before] if before else -1, row[after] if after else -1
            count = rate * launches[pair[1] if after else pair[0]]
            if size_bytes is not None:
                by_pair[pair][0] += count * estimates.transfer_s(size_bytes)
            elif machine.is_simulated:
                by_pair[pair][1] += count * machine.switch_s
            else:
                by_pair[pair] += count * HANDOVER_S, count * switch_s
        self._pairs = tuple(np.array(list(by_pair), np.intp).reshape(-1, 2).T)
        self._apart_s, self._switch_s = np.reshape(list(by_pair.values()), (-1, 2)).T

    def forecast(self, plans: Indices) -> Forecast:
        return self._estimates.forecast(self.table, plans, self.other_s(plans), self.before_s)

    def other_s(self, plans: Indices) -> Array:
        """The time of all but the kernels and the host's own work."""
        padded = np.hstack([plans, plans[:, :1]])
        places = self._place[padded]
        places[:, -1] = -1
        before, after = self._pairs
        other_s = (places[:, before] != places[:, after]) @ self._apart_s
        other_s += self._space.needs_switch(padded[:, before], padded[:, after]) @ self._switch_s
        if not self._is_whole_run:
            return other_s
        devices = self._space.device[plans]
        is_moved = devices != self._homes
        is_opened = [(is_moved & (devices == device)).any(axis=1) for device in range(len(self.open_s))]
        holds_clocks = self._space.holds_clocks[plans].any(axis=1)
        return other_s + is_moved @ self.start_up_s + self.open_s @ is_opened + holds_clocks * self._keeper_s

    def own(self) -> Indices:
        """What the machine would do by itself."""
        return self._space.own[self._homes]

    def uniform(self, allowed: Flags) -> Indices:
        """For each configuration, all kernels in it. One that cannot be stays home, under the same host."""
        every = np.arange(len(self._space.configs))[:, None]
        return np.where(allowed.T, every, self._space.beside[self._homes].T)

    def reclocked(self, plan: Indices) -> Indices:
        """The plan's own placement, with each configuration's cluster and clocks."""
        space, every = self._space, np.arange(len(self._space.configs))[:, None]
        return np.where(space.device[plan] == space.device[every], every, space.under[plan].T)

    def mixed(self, start: Indices, allowed: Flags, goal: Goal, *, is_time_limited: bool) -> list[Indices]:
        """Plans in which each kernel may differ, by local search from this one and from each one's best."""
        estimates = self._estimates
        factors = estimates.pace.belief.mean[:-1]
        correction = np.exp(factors - factors[start].mean())
        time_s = self.table.time_s * correction
        energy_j = estimates.energy_j(self.table) * correction
        rows = np.arange(len(start))
        watts = energy_j[rows, start].sum() / time_s[rows, start].sum()
        plans = []
        for price in _TIME_PRICES if is_time_limited else _TIME_PRICES[:1]:
            # In seconds, to the first order about the start.
            of_time, of_energy = price + (goal is not Goal.ENERGY), float(goal.needs_energy)
            cost_s = (of_time * time_s + of_energy * energy_j / watts) / (of_time + of_energy)
            cost_s += (self._space.device != self._homes[:, None]) * self.start_up_s[:, None]
            cost_s[~allowed] = np.inf
            for first in (start, np.where(self._is_traced, cost_s.argmin(axis=1), start)):
                plans.append(self._descend(first.copy(), cost_s))
        return plans

    def _descend(self, plan: Indices, cost_s: Array) -> Indices:
        """Light kernels go first, so that they follow the heavy ones."""
        # Only here is there a figure for every two kernels: a frame or a span may have thousands.
        apart_s, switch_s = np.zeros((2, len(plan) + 1, len(plan) + 1))
        apart_s[self._pairs], switch_s[self._pairs] = self._apart_s, self._switch_s
        apart_s, switch_s = apart_s + apart_s.T, switch_s + switch_s.T
        every = np.arange(cost_s.shape[1])
        order = [at for at in cost_s.min(axis=1).argsort() if self._is_traced[at]]
        for _ in range(_SWEEPS):
            before = plan.copy()
            for at in order:
                near = np.nonzero((apart_s[at] + switch_s[at])[:-1])[0]
                others = plan[near, None]
                total_s = cost_s[at] + apart_s[at, -1] * (self._place >= 0)
                total_s += apart_s[at, near] @ (self._place[others] != self._place)
                total_s += switch_s[at, near] @ self._space.needs_switch(others, every)
                plan[at] = total_s.argmin()
            if (plan == before).all():
                break
        return plan
