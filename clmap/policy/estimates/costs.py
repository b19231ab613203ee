"""What whole plans are expected to cost. A *plan* gives each kernel the index of a configuration."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clmap.core.cost import Goal
from clmap.policy.aims import Aims
from clmap.policy.estimates.belief import Array, Indices, spread
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.estimates.pace import Pace
from clmap.policy.estimates.power import Power
from clmap.policy.estimates.samples import SpanSample
from clmap.policy.estimates.space import Space
from clmap.policy.machine import Machine
from clmap.policy.memory import ProgramRecord

_MOVED_LAUNCH_S = 1e-5
"""What a launch costs beyond its own time, if it is not on the program's own queue. Measured."""
HANDOVER_S = 7e-5
"""What it takes one driver to go on where another has ended. Measured at 35 to 120 us."""
OVERHEAD_DOUBT = 0.6
"""The deviation of the logarithm of what a move's handovers, copies and start take, until it has run."""
_ASSUMED_BYTES = 4 << 20
"""What was known of copies before this run counts as one of this size."""
_HOST_MEMORY_S = 5.0


class KernelCosts(NamedTuple):
    """By kernel and configuration, for all of the kernel's launches and the host's work before them."""

    time_s: Array
    above_j: Array
    """The kernel's part of the energy above idle, by the power model."""
    own_s: Array
    """The kernel's part of the time."""
    variance: Array
    """Of the logarithm of that, by kernel and device."""


class Forecast(NamedTuple):
    """By plan. Energies are in the unit of `Power`."""

    time_s: Array
    energy_j: Array
    leads: Indices
    """The configuration that takes most of the time."""
    time_rows: Array
    """How the logarithm of the time goes with each term of the pace."""
    energy_rows: Array
    """The same for the energy, and the terms of the power."""
    devices: Indices
    other_share: Array
    """Of the time: that for copies, switches and opening devices."""
    kernel_variance: Array
    """By plan and kernel: what the kernel's own uncertainty adds to that of the logarithm of the time."""

    def score(self, goal: Goal) -> Array:
        """The logarithm of what is to be least."""
        return np.log(goal.score(self.time_s, self.energy_j))


class Estimates:
    def __init__(self, machine: Machine, program: ProgramRecord, aims: Aims) -> None:
        """Under a deadline the board idles for the rest of each period, and only what that adds counts."""
        period_s = aims.deadline_s
        if not aims.goal.needs_energy:
            machine = replace(machine, modelled_watts=lambda config: None)
        self.space = Space(machine)
        self.pace = Pace(self.space, self._explain_times, program.jitter, is_paced=bool(period_s))
        self.power = Power(self.space, machine, self._explain_readings)
        self.kernels: list[KernelEstimate] = []
        """By their numbers."""
        self.lend_bytes = 0
        self.before_s = 0.0
        """The program's own time before its first launch, which no plan changes."""
        self.paced_devices: set[int] = set()
        """Those that frames have run on. What is not known of them is then all in the pace."""
        self.program, self._machine, self._period_s = program, machine, period_s
        self._copied_bytes = _ASSUMED_BYTES
        self._host_launches: float | None = None
        """That the host's time is the mean of."""

    def refit(self) -> None:
        self.pace.refit()
        self.power.refit()

    def copied(self, size_bytes: int, time_s: float) -> None:
        self._copied_bytes += size_bytes
        self.program.copy_s_per_byte += (
            time_s - size_bytes * self.program.copy_s_per_byte
        ) / self._copied_bytes

    def copy_s(self, size_bytes: int) -> float:
        return size_bytes * (self._machine.copy_s_per_byte or self.program.copy_s_per_byte)

    def transfer_s(self, size_bytes: int) -> float:
        """To or from another place."""
        is_lent = 0 < self.lend_bytes <= size_bytes
        return HANDOVER_S * (not self._machine.is_simulated) + (0.0 if is_lent else self.copy_s(size_bytes))

    def host_s(self, span: SpanSample) -> float:
        """What the kernels, copies and switches leave of a span is the host's. This is for each launch."""
        _, configs, launches, _ = span.columns
        left_s = span.time_s - span.other_s - self._parts([span], 0.0)[2].sum()
        return float(max(left_s, 0.0) / (launches @ self.space.host_slowness[configs.astype(int)]))

    def note_host(self, span: SpanSample) -> None:
        """The mean is by launches, since the host's work may all come before one of many."""
        program, count = self.program, float(span.columns[2].sum())
        if self._host_launches is None:
            self._host_launches = bool(program.runs) * sum(k.last_launches for k, _ in span.launches) / 4
        self._host_launches = self._host_launches * math.exp(-span.time_s / _HOST_MEMORY_S) + count
        program.host_s += (self.host_s(span) - program.host_s) * count / self._host_launches

    def parts_s(self, sample: SpanSample) -> Array:
        """What each of its launches is expected to have taken."""
        return self._parts([sample], self.program.host_s)[2]

    def table(self, kernels: Sequence[KernelEstimate], launches: Array, host_s: float) -> KernelCosts:
        """`host_s` is for each launch. The kernels must be known."""
        counts, (own_s, own_j, hosts_s) = launches[:, None], self._each(kernels, host_s)
        variance = np.array(
            [[kernel.variance(device) for device in self.space.devices] for kernel in kernels]
        )
        variance[:, list(self.paced_devices)] = 0.0
        return KernelCosts(counts * (own_s + hosts_s), counts * own_j, counts * own_s, variance)

    def forecast(
        self, table: KernelCosts, plans: Indices, other_s: Array | float = 0.0, before_s: float = 0.0
    ) -> Forecast:
        """`other_s` is each plan's time for copies and switches, and `before_s` the program's own set-up."""
        power, period_s, kernels = self.power, self._period_s, np.arange(plans.shape[1])
        times_s, rows = table.time_s[kernels, plans], np.arange(len(plans))[:, None]
        shape, sum_s = (len(plans), len(self.space.configs)), times_s.sum(axis=1)
        time_rows = _rows(spread(rows, plans, times_s, shape))
        busy_s = (sum_s + other_s) * np.exp(time_rows @ self.pace.belief.mean)
        hosts_s = times_s - table.own_s[kernels, plans]
        above_j = (
            self._above_j(rows, plans, table.above_j[kernels, plans], hosts_s) * (busy_s / sum_s)[:, None]
        )
        idle_s = np.full(len(plans), period_s) if period_s else busy_s
        terms_j = self._terms(above_j, time_rows[:, :-1] * idle_s[:, None]) * np.exp(power.belief.mean)
        own = self.space.own[self.kernels[0].home]
        terms_j[:, self.space.on_cpu[own]] += before_s * power.working_w[own]
        terms_j[:, -1] += before_s * power.resting_w[own]
        if period_s:
            least = power.resting_w.argmin()
            terms_j[:, -3:] -= period_s * power.idle_terms_w[least] * np.exp(power.belief.mean[-3:])
        time_s, energy_j, devices = busy_s + before_s, terms_j.sum(axis=1), self.space.device[plans]
        own_share = table.own_s[kernels, plans] * (busy_s / time_s / (sum_s + other_s))[:, None]
        return Forecast(
            time_s,
            energy_j,
            time_rows[:, :-1].argmax(axis=1),
            time_rows * (busy_s / time_s)[:, None],
            terms_j / energy_j[:, None],
            devices,
            other_s / time_s,
            own_share**2 * table.variance[kernels, devices],
        )

    def energy_j(self, table: KernelCosts) -> Array:
        """By kernel and configuration, with the host's work and the idle board."""
        power, hosts_s = self.power, table.time_s - table.own_s
        return table.above_j * power.factors + hosts_s * power.working_w + table.time_s * power.resting_w

    def time_variance(self, forecast: Forecast, against: int) -> Array:
        """Of the logarithm of each plan's time over that one's."""
        is_apart = forecast.devices != forecast.devices[against]
        of_kernels = ((forecast.kernel_variance + forecast.kernel_variance[against]) * is_apart).sum(axis=1)
        rows = forecast.time_rows / forecast.time_rows[:, :-1].sum(axis=1, keepdims=True)
        share = forecast.time_rows[against, :-1].sum()
        return of_kernels + self.pace.belief.variances(rows - rows[against]) * share**2

    def power_variance(self, forecast: Forecast, against: int) -> Array:
        """The same for their power."""
        return self.power.belief.variances(forecast.energy_rows - forecast.energy_rows[against])

    def _each(self, kernels: Sequence[KernelEstimate], host_s: float) -> tuple[Array, Array, Array]:
        """By kernel and configuration: a launch's time, its energy above idle, and the host's time."""
        space = self.space
        own_s = np.array([kernel.time_s for kernel in kernels])
        is_moved = (space.device != np.array([[k.home] for k in kernels])) & (not self._machine.is_simulated)
        above_w = np.array([kernel.above_w for kernel in kernels])
        above_w = above_w * self._governed(own_s / own_s[:, space.ungoverned])
        return own_s, own_s * above_w, host_s * space.host_slowness + _MOVED_LAUNCH_S * is_moved

    def _governed(self, slowness: Array) -> Array:
        """What is left of the power above idle where a governor takes longer than the top clock would.

        It has then chosen a lower clock. That saves a CPU's kernels energy, and leaves a GPU's as they were.
        """
        return np.clip(slowness, 1.0, 2.0) ** -(1 + self.space.on_host)

    def _above_j(self, rows: Indices, configs: Indices, own_j: Array, hosts_s: Array) -> Array:
        """By row and configuration. The host's work draws what the CPU does, wherever the kernel runs."""
        shape = int(rows.max()) + 1, len(self.space.configs)
        hosts_j = spread(rows, self.space.on_cpu[configs], hosts_s * self.power.host_w[configs], shape)
        return spread(rows, configs, own_j, shape) + hosts_j

    def _terms(self, above: Array, idle: Array) -> Array:
        """The power's terms, from the energy above idle and the time in each configuration."""
        factors = self.pace.belief.mean[:-1]
        above = above * self._governed(np.exp(factors - factors[self.space.ungoverned]))
        return np.hstack([above, idle @ self.power.idle_terms_w])

    def _parts(
        self, samples: Sequence[SpanSample], host_s: float
    ) -> tuple[Indices, Indices, Array, Array, Array]:
        """By sample and kernel: the sample, the configuration, the time, its joules, the host's time."""
        numbers, configs, launches, items = np.hstack([sample.columns for sample in samples])
        numbers, at = np.unique(numbers.astype(int), return_inverse=True)
        kernels, configs = [self.kernels[number] for number in numbers], configs.astype(int)
        own_s, own_j, hosts_s = (each[at, configs] for each in self._each(kernels, host_s))
        sizes, hosts_s = items / np.array([kernel.items for kernel in kernels])[at], launches * hosts_s
        rows = np.repeat(np.arange(len(samples)), [len(sample.launches) for sample in samples])
        return rows, configs, sizes * own_s + hosts_s, sizes * own_j, hosts_s

    def _explain_times(self, samples: Sequence[SpanSample]) -> tuple[Array, Array]:
        rows, configs, parts_s, *_ = self._parts(samples, self.program.host_s)
        times_s = spread(rows, configs, parts_s, (len(samples), len(self.space.configs)))
        time_s, other_s = np.array([(sample.time_s, sample.other_s) for sample in samples]).T
        return _rows(times_s), np.log(time_s / (times_s.sum(axis=1) + other_s))

    def _explain_readings(self, samples: Sequence[SpanSample]) -> Array:
        rows, configs, parts_s, *energy = self._parts(samples, self.program.host_s)
        times_s = spread(rows, configs, parts_s, (len(samples), len(self.space.configs)))
        above_j = self._above_j(rows, configs, *energy)
        sum_s, busy = times_s.sum(axis=1, keepdims=True), [[x.time_s / x.period_s] for x in samples]
        return self._terms(above_j * busy / sum_s, times_s / sum_s)


def _rows(times_s: Array) -> Array:
    """Of the pace's terms, from the time in each configuration."""
    shares = times_s / times_s.sum(axis=1, keepdims=True)
    return np.column_stack([shares, np.count_nonzero(shares, axis=1) - 1])
