"""What `auto` believes after measurements whose true causes are known."""

import math
import random

import numpy as np
import pytest

from clmap.analysis.summary import LaunchShape
from clmap.core.config import HOME, Configuration
from clmap.core.cost import Goal
from clmap.core.topology import Cluster, Device, Topology
from clmap.policy.account import Account
from clmap.policy.aims import Aims
from clmap.policy.estimates.costs import Estimates
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.estimates.samples import SpanSample
from clmap.policy.machine import Machine
from clmap.policy.memory import KernelRecord, ProgramRecord
from clmap.policy.overheads import Rates
from clmap.policy.questions import Route
from clmap.policy.spans import Spans

BOARD = Topology(
    "made up",
    (Cluster("big", (0, 1), (1000, 2000)),),
    (Device("cpu", "cpu", "CPU"), Device("gpu", "gpu", "GPU")),
)
CPU, GPU = Configuration("big", 2000, "cpu"), Configuration("big", 2000, "gpu")


class Program:
    """One kernel, which has been timed at 10 ms on both devices."""

    def __init__(self, earlier=None):
        self.estimates = estimates = Estimates(
            Machine(BOARD, meter_s=0.04), ProgramRecord(), Aims(Goal.ENERGY)
        )
        route = Route("k", "k", Goal.ENERGY, "cpu", {"cpu": HOME, "gpu": "gpu"}, LaunchShape((1,)))
        self.kernel = KernelEstimate(0, route, KernelRecord(), estimates.space, estimates.power)
        estimates.kernels.append(self.kernel)
        for config in (CPU, GPU):
            self.kernel.timed(config, 0.01)
        for name in ("pace", "power") if earlier else ():
            stored = getattr(earlier.estimates, name).samples.stored(earlier.estimates.parts_s)
            getattr(estimates, name).samples.recall(stored, {"k": self.kernel}, {})

    def run(self, config, round_s, watts=None, spans=1):
        launches = {(self.kernel, self.estimates.space.index(config)): (5, 5)}
        for _ in range(spans):
            self.estimates.pace.add(SpanSample(launches, 5 * round_s))
            if watts:
                self.estimates.power.add(SpanSample(launches, 1.0, period_s=1.0, energy_j=watts))

    def gpu_over_cpu(self):
        """In time and in energy."""
        estimates = self.estimates
        estimates.refit()
        plans = np.array([[estimates.space.index(config)] for config in (GPU, CPU)])
        forecast = estimates.forecast(estimates.table([self.kernel], np.ones(1), 0.0), plans)
        return forecast.time_s[0] / forecast.time_s[1], forecast.energy_j[0] / forecast.energy_j[1]


def compared(rounds=4):
    """The GPU's rounds take 0.7 of the CPU's, at a fifth of the power."""
    program = Program()
    for _ in range(rounds):
        program.run(CPU, 0.01, 7.0, spans=3)
        program.run(GPU, 0.007, 1.4, spans=3)
    return program


def test_the_whole_program_s_time_and_power_outweigh_the_kernel_s_and_the_prior():
    assert compared().gpu_over_cpu() == pytest.approx((0.7, 0.14), rel=0.05)


def test_a_later_time_of_the_kernel_does_not_change_what_was_measured_of_the_program():
    program = compared()
    for _ in range(10):
        program.kernel.timed(GPU, 0.008)
    assert program.gpu_over_cpu()[0] == pytest.approx(0.7, rel=0.05)


@pytest.mark.parametrize("spans", [1, 12])
def test_a_busy_stretch_is_not_blamed_on_the_running_device(spans):
    program = compared()
    program.run(GPU, 0.007 * 1.9, spans=spans)
    assert program.gpu_over_cpu()[0] == pytest.approx(0.7, rel=0.1)
    program.run(GPU, 0.007, spans=2)
    assert program.gpu_over_cpu()[0] == pytest.approx(0.7, rel=0.05)


def test_a_comparison_outlasts_many_noisy_runs_under_one_plan():
    program, noise = compared(), random.Random(1)
    for _ in range(12):
        program, level = Program(program), noise.lognormvariate(0, 0.08)
        for _ in range(60):
            program.run(GPU, 0.007 * level * noise.lognormvariate(0, 0.1), 1.4 * noise.gauss(1, 0.01))
    assert program.gpu_over_cpu() == pytest.approx((0.7, 0.14), rel=0.15)
    assert len(program.estimates.pace.samples.all) < 60


def test_an_earlier_run_s_samples_wait_for_their_kernels():
    earlier, later = compared(), Program()
    later.estimates.pace.samples.recall(
        earlier.estimates.pace.samples.stored(earlier.estimates.parts_s), {}, {}
    )
    assert not later.estimates.pace.samples.all


def test_where_the_host_works_in_lumps_each_span_has_as_many_of_them():
    kernel, spans, now_s, found = Program().kernel, Spans(), 0.0, []
    config = 0
    for launch in range(1, 200):
        now_s += kernel.time_s[config] + 0.04 * (launch % 20 == 0)
        spans.launched(kernel, config, 1, launch, 1.0, False)
        if span := spans.ended(spans.take(launch), now_s, kernel.time_s[config]):
            found.append((span.end_s - span.start_s) / span.tally.total())
    assert found[-5:] == pytest.approx([kernel.time_s[config] + 0.04 / 20] * 5)


@pytest.mark.parametrize(
    ("goal", "rates"), [(Goal.RUNTIME, (1, 0.25)), (Goal.ENERGY, (2.4, 2.1)), (Goal.EDP, (3.4, 2.35))]
)
def test_clmap_s_own_work_is_priced_at_the_goal(goal, rates):
    assert Rates.of(goal, crowding=0.25, core=2.0, idle=0.4)[:2] == pytest.approx(rates)


def test_runs_without_a_learner_lengthen_the_time_over_which_a_saving_counts():
    assert Account(ProgramRecord(runs=3, run_s=0.5), 97, Aims()).horizon_s == 0.5 + 100 * 0.5


def test_credit_is_given_only_for_what_repays_soon():
    account = Account(ProgramRecord(runs=3, run_s=1.0), 0, Aims())
    assert account.available_s(0.01, 0.5) < 0.5 < account.available_s(0.2, 0.5) < math.inf


@pytest.mark.parametrize(("fruitless_runs", "is_due"), [(0, True), (3, False)])
def test_nothing_is_due_after_empty_promises(fruitless_runs, is_due):
    account = Account(ProgramRecord(runs=3, run_s=1.0, fruitless_runs=fruitless_runs), 0, Aims())
    assert account.is_due(0.2, 0.5) == is_due
