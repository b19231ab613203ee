"""`auto` under a deadline, on a made-up board whose costs are known, so that the best choice is too."""

import random
import tracemalloc
from dataclasses import replace
from itertools import pairwise
from statistics import mean, mode

import pytest

from clmap.core.config import Configuration
from clmap.core.topology import Cluster, Device, Topology
from clmap.policy.events import Assigned, FrameEnded, Launched
from clmap.policy.machine import Machine
from clmap.policy.memory import Remembered
from clmap.policy.questions import Readiness, Situation, Standing
from tests.policy.loops import PacedLoop

STEPS = tuple(range(400, 2001, 200))
BOARD = Topology(
    "made up",
    (Cluster("little", (0, 1, 2, 3), STEPS[:6]), Cluster("big", (4, 5, 6, 7), STEPS)),
    (Device("cpu", "cpu", "CPU"), Device("gpu", "gpu", "GPU", (200, 400, 600))),
)
CONFIGS = BOARD.configurations()
TOP = Configuration("big", 2000, "cpu")
IDLE_W = 2.0


def cost(config, cap_mhz=2000):
    """Seconds, and watts above idle."""
    if config.mhz is None:
        # The governors are a little slower than the top clocks.
        time_s, above_w = cost(Configuration("big", cap_mhz, config.device, config.device_mhz or 600))
        return 1.1 * time_s, above_w
    is_big = config.cluster == "big"
    speed, host_w = config.mhz / (2000 if is_big else 3000), (5 if is_big else 3) * (config.mhz / 2000) ** 2.5
    if config.device == "cpu":
        return 0.002 + 0.008 / speed, 0.2 + host_w
    return 0.001 / speed + 0.018 * 600 / config.device_mhz, 0.2 + host_w / 4 + 1.5 * (
        config.device_mhz / 600
    ) ** 2


def best_j(deadline_s, work=1.0, margin=1.07, allowed=lambda config: True):
    return min(
        work * t * w for t, w in map(cost, filter(allowed, CONFIGS)) if work * t * margin <= deadline_s
    )


class Loop(PacedLoop):
    def __init__(self, deadline_s, noise=0.03, modelled=False, memory=None):
        machine = Machine(BOARD, switch_s=0.0, meter_s=deadline_s / 20)
        if modelled:
            machine = Machine(BOARD, 0.0, modelled_watts=lambda c: (IDLE_W + cost(c)[1], IDLE_W))
        super().__init__(machine, "cpu", deadline_s, cost, IDLE_W, memory)
        self.noise, self.random = noise, random.Random(1)
        self.misread = lambda watts: watts * self.random.gauss(1, 0.01)

    def run(self, frames, work=lambda frame: 1.0, cap_mhz=2000):
        """The late frames' numbers, each frame's joules, and its configuration."""
        self.reached, found = lambda config: replace(config, mhz=config.mhz and min(config.mhz, cap_mhz)), []
        for frame in range(frames):
            factor = work(frame) * self.random.lognormvariate(0, self.noise)
            self.cost = lambda config, factor=factor: (
                factor * cost(config, cap_mhz)[0],
                cost(config, cap_mhz)[1],
            )
            found.append(self.frame())
        configs, late, joules = map(list, zip(*found, strict=True))
        return [frame for frame in range(frames) if late[frame]], joules, configs


@pytest.mark.parametrize("modelled", [False, True])
@pytest.mark.parametrize("deadline_s", [0.0115, 0.016, 0.025, 0.06])
def test_it_starts_at_the_top_and_ends_near_the_best_fixed_choice(deadline_s, modelled):
    late, joules, configs = Loop(deadline_s, modelled=modelled).run(400)
    assert configs[0] == TOP
    assert len(late) <= 8
    assert mean(joules[60:]) < 1.1 * best_j(deadline_s)


def test_the_margin_follows_the_jitter():
    calm, rough = (Loop(0.025, noise).run(500) for noise in (0.005, 0.2))
    assert mean(calm[1][100:]) < 1.05 * best_j(0.025, margin=1.01) < mean(rough[1][100:])
    assert len([frame for frame in rough[0] if frame > 100]) <= 12


@pytest.mark.parametrize("work", [1.5, 0.5])
def test_a_change_of_work_is_met_at_once_and_energy_follows(work):
    (loop := Loop(0.02)).run(150)
    late, joules, _ = loop.run(150, lambda frame: work)
    assert len(late) <= 4 and not {1, 2} & {*late}
    assert mean(joules[60:]) < 1.1 * best_j(0.02, work)


def test_a_cap_is_worked_around_and_forgotten_when_it_has_gone():
    (loop := Loop(0.024)).run(100)
    late, _, configs = loop.run(60, cap_mhz=600)
    assert len(late) <= 2 and {config.device for config in configs[5:]} == {"gpu"}
    assert mean(loop.run(150)[1][60:]) < 1.1 * best_j(0.024)


def test_frames_that_are_heavy_now_and_then_are_planned_for():
    late, _, _ = Loop(0.025).run(400, lambda frame: 1.6 if frame % 10 == 9 else 1.0)
    assert len([frame for frame in late if frame > 50]) <= 7


def test_one_light_frame_does_not_make_the_next_late():
    # A first look at another device may cost a late frame at any time.
    (loop := Loop(0.02, noise=0.01)).others["gpu"] = Standing(Readiness.BARRED, "it prints")
    loop.run(100)
    assert not loop.run(10, lambda frame: 0.3 if frame == 2 else 1.0)[0]


def test_one_slow_frame_is_not_blamed_on_the_configuration_that_runs_next():
    steady = mode((loop := Loop(0.025, noise=0.02)).run(150)[2][100:])
    _, joules, configs = loop.run(40, lambda frame: 1.3 if frame == 0 else 1.0)
    assert configs[1] != configs[0] and mean(joules[5:]) < 1.1 * best_j(0.025)
    assert mode(configs[5:]) == steady


def test_frames_too_light_for_the_meter_do_not_explore_for_ever():
    changes = [a != b for a, b in pairwise(Loop(2.0).run(700)[2])]
    assert sum(changes[200:]) <= 50 and not any(changes[550:])


def test_the_fastest_gets_another_chance_after_unlucky_frames():
    loop = Loop(0.0115, noise=0.05)
    loop.others["gpu"] = Standing(Readiness.BARRED, "it prints")
    loop.run(3, lambda frame: 1.18)
    assert loop.run(200)[2][100:].count(TOP) >= 80


def test_a_cap_that_leaves_no_way_to_be_on_time_is_infeasible():
    (loop := Loop(0.0115)).run(30)
    loop.run(60, cap_mhz=1000)
    assert loop.learner.steering.is_infeasible


def test_an_impossible_deadline_gets_the_fastest():
    late, _, configs = (loop := Loop(0.005)).run(50)
    assert len(late) == 50 and loop.learner.steering.is_infeasible
    # The governors get their chance, and the time to find their clocks.
    assert {config.mhz for config in configs} <= {1400, 2000, None} and set(configs[-15:]) == {TOP}


def test_where_nothing_is_on_time_noise_never_lowers_the_clock():
    """Here the clock makes no difference, as for a program that waits for something else."""
    (loop := Loop(0.001)).others["gpu"] = Standing(Readiness.BARRED, "it prints")
    loop.cost = lambda config: (0.01 * loop.random.lognormvariate(0, 0.1), 1.0)
    for cap_mhz in (2000, 400, 2000):
        loop.reached = lambda config, cap=cap_mhz: replace(config, mhz=config.mhz and min(config.mhz, cap))
        configs = [loop.frame()[0] for _ in range(100)]
    assert {config.mhz for config in configs} <= {1400, 2000, None}


def test_a_cold_first_frame_does_not_discredit_the_last_runs_plan():
    memory = Remembered()
    usual = mode((first := Loop(0.025, memory=memory)).run(400)[2][-100:])
    first.learner.finish(first.at_s)
    configs = Loop(0.025, memory=memory).run(10, lambda frame: 1.0 if frame else 3.0)[2]
    assert configs[:2] == [usual] * 2 and TOP not in configs


def test_a_device_that_is_barred_is_never_chosen():
    (loop := Loop(0.06)).others["gpu"] = Standing(Readiness.BARRED, "it prints")
    assert {config.device for config in loop.run(100)[2]} == {"cpu"}


def test_the_next_run_starts_from_what_this_one_learned():
    (first := Loop(0.016, memory=(memory := Remembered()))).run(200)
    first.learner.finish(first.at_s)
    (second := Loop(0.016, memory=memory)).others = first.others
    late, joules, _ = second.run(12)
    assert len(late) <= 1 and mean(joules) < 1.1 * best_j(0.016)


def test_a_share_of_the_machine_is_kept_to_and_given_up():
    (loop := Loop(0.06)).run(100)
    offers = {(offer.cluster, offer.device): offer for offer in loop.learner.offers()}
    assert len(offers) == 4 and all(0 <= o.rest_s <= o.time_s <= 0.06 for o in offers.values())
    assert [[load.device for load in offers["big", x].loads] for x in ("cpu", "gpu")] == [[], ["gpu"]]
    alone = loop.run(1)[2][0]
    share = "big" if alone.cluster == "little" else "little", "gpu" if alone.device == "cpu" else "cpu"
    loop.learner.observe(Assigned(share))
    assert {(config.cluster, config.device) for config in loop.run(30)[2][1:]} == {share}
    loop.learner.observe(Assigned(None))
    assert mean(loop.run(100)[1][50:]) < 1.1 * best_j(0.06)


def test_frames_of_other_kernels_may_follow_an_odd_frame():
    loop = Loop(0.03)
    loop.run(61, work=lambda frame: 3.0 if frame == 60 else 1.0)
    loop.route = replace(loop.route, name="other", key="other")
    late, joules, _ = loop.run(200)
    assert len(late) <= 4 and mean(joules[-50:]) < 1.15 * best_j(0.03)


def test_a_frame_of_thousands_of_kernels_needs_no_table_of_all_their_pairs():
    loop = Loop(0.03)
    for number in range(2000):
        route = replace(loop.route, name=f"k{number}", key=f"k{number}")
        config = loop.learner.choose(route, Situation(0.0)).config
        loop.learner.observe(Launched(route, config))
    launches = [Launched(kernel.route, TOP) for kernel in loop.learner.evidence.estimates.kernels]
    for frame in range(3):
        loop.learner.observe(FrameEnded(frame, frame + 0.02, launches=launches))
    tracemalloc.start()
    chosen, (_, peak_bytes) = loop.learner.pace(3.0, is_resting=False), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert chosen is not None and peak_bytes < 8 * 2000**2
