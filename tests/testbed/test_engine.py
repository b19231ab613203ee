from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from clmap.testbed import boards, governors
from clmap.testbed.engine import Engine, EngineJob
from clmap.testbed.meters import BedMeter, BedSensor
from clmap.testbed.noise import BoardNoise, Slowness
from clmap.testbed.process import follow
from clmap.testbed.programs.synthetic import Sketcher
from clmap.testbed.traces import Host, TraceLaunch, TraceMark, Transfer, reads, writes
from tests.testbed.toy import BOARD, CPU, FIRST_S, MB, SLOW, kernel, setup

STEPS = (200, 400, 600, 800, 1000)


def test_the_host_works_beside_a_gpu_until_it_waits():
    launch = TraceLaunch(kernel("k", 1.0), ())
    beside = follow(setup(launch, Host(0.6), TraceMark.WAIT, rounds=2), {})
    after = follow(setup(launch, TraceMark.WAIT, Host(0.6), rounds=2), {})
    assert (beside.time_s, after.time_s) == approx((2 + FIRST_S, 3.2 + FIRST_S))
    # The board draws 1 W, the kernel 3 W and the host 2 W.
    assert beside.energy_j == approx(4 * (2 + FIRST_S) + 2 * 1.2)
    assert after.energy_j == approx(beside.energy_j + 1.2)


def test_the_host_shares_the_cores_with_a_cpu_driver():
    cost = follow(setup(TraceLaunch(kernel("k", 1.0), ()), Host(0.6), home="cpu"), {})
    # Four threads on three cores do 0.6 s of work each in 0.8 s.
    assert cost.time_s == approx(0.8 + 0.4 + FIRST_S)


def test_a_switch_waits_for_the_launches_in_flight_and_slows_the_host():
    steps = TraceLaunch(kernel("first", 1.0), ()), TraceLaunch(kernel("second", 0.1), ()), Host(1.0)
    assert follow(setup(*steps), {"second": SLOW}).time_s == approx(1 + FIRST_S + 2, abs=1e-3)


@pytest.mark.parametrize(
    ("lend_bytes", "touch", "copies"), [(0, writes, 6), (0, reads, 1), (MB, writes, 0), (99 * MB, writes, 6)]
)
def test_a_buffer_is_copied_where_it_is_stale_unless_it_can_be_lent(lend_bytes, touch, copies):
    steps = (TraceLaunch(kernel(name, 0.1, 0.1), (touch(0, 50 * MB),)) for name in ("here", "there"))
    last = TraceLaunch(kernel("last", 0.1), (reads(0, 50 * MB),))
    cost = follow(
        replace(setup(*steps, last, rounds=3), board=replace(BOARD, lend_bytes=lend_bytes)), {"there": CPU}
    )
    assert cost.time_s == approx(0.9 + 3 * FIRST_S + 0.5 * copies, abs=0.02)


def test_the_host_s_read_brings_a_buffer_home():
    program = setup(TraceLaunch(kernel("k", 9.0), (writes(0, 50 * MB),)), Transfer(reads(0, 50 * MB)))
    assert follow(program, {"k": CPU}).time_s == approx(1 + FIRST_S + 0.5 + 0.5, abs=0.01)


def test_a_lone_launch_on_another_device_is_slower_than_a_settled_one():
    here, there = (TraceLaunch(kernel(name, 0.002, 0.002), ()) for name in ("here", "there"))
    in_turn = follow(setup(here, there, rounds=100), {"there": CPU})
    in_runs = follow(setup(here._replace(times=100), there._replace(times=100)), {"there": CPU})
    assert in_runs.time_s == approx(0.4, rel=0.03)
    assert in_turn.time_s > 0.6


@pytest.mark.parametrize("waits", [False, True])
def test_launches_in_bulk_cost_what_they_do_one_by_one(waits):
    board = boards.pc()
    launch = TraceLaunch(Sketcher("p", board, "cpu-pocl").kernel("k", 2e-5, 1), (), 1e-5, waits=waits)
    single, bulk = (
        follow(replace(program, board=board, home="cpu-pocl"), {})
        for program in (setup(launch, rounds=5000), setup(launch._replace(times=5000)))
    )
    assert bulk[:2] == approx(single[:2], rel=0.02)


def test_frames_rest_until_their_period_is_over():
    cost = follow(setup(TraceLaunch(kernel("k", 0.1), ()), TraceMark.FRAME, rounds=4, period_s=0.25), {})
    assert cost.latencies_s == approx([0.1 + FIRST_S, 0.1, 0.1, 0.1])
    assert cost[:2] == approx((1.0, 1.0 + 3 * (0.4 + FIRST_S)))


def test_an_enclosed_board_throttles_to_what_its_cooling_allows():
    program = setup(TraceLaunch(kernel("k", 1.0), ()), rounds=60, home="cpu")
    assert follow(program, {})[:2] == approx((60, 7 * 60), rel=0.01)
    hot = follow(replace(program, is_enclosed=True), {})
    assert hot.energy_j / hot.time_s == approx(BOARD.cooling_w, rel=0.05)


@pytest.mark.parametrize(("load", "mhz"), [(0, 200), (0.3, 400), (0.5, 600), (0.8, 800), (0.81, 1000)])
def test_ondemand_takes_the_nearest_step_to_the_load_until_80_percent(load, mhz):
    assert governors.ondemand(STEPS, load) == mhz


@pytest.mark.parametrize(("utilisation", "mhz"), [(0.1, 200), (0.31, 400), (0.33, 600), (0.9, 1000)])
def test_schedutil_leaves_a_quarter_of_headroom(utilisation, mhz):
    assert governors.schedutil(STEPS, utilisation) == mhz


@pytest.mark.parametrize(("load", "mhz"), [(0.46, 1000), (0.41, 800), (0.3, 600), (0.2, 400), (0, 200)])
def test_simple_ondemand_jumps_up_and_comes_down_in_proportion(load, mhz):
    assert governors.simple_ondemand(STEPS, 800, load) == mhz


def test_utilisation_halves_in_32_ms():
    utilisation = governors.Utilisation(0.8)
    for _ in range(4):
        utilisation.add(0.008, 0.0)
    assert (utilisation.mean, utilisation.estimate) == approx((0.4, 0.8))


def test_schedutil_moves_a_light_thread_to_the_little_cluster_and_a_heavy_one_back():
    board = boards.rk3399()
    engine = Engine(board, "schedutil")
    for _ in range(100):
        engine.work(2e-4)
        engine.sleep(engine.now_s + 0.01)
    assert engine.clocks.mhz == {"little": 408, "big": 408, "gpu": 200}
    assert engine.clocks.host_w == board.cores["little"].watts[408]
    engine.work(0.5)
    assert (engine.clocks.mhz["big"], engine.clocks.slowdown) == (1800, 1.0)


def test_a_gpu_s_first_launch_starts_at_its_lowest_clock():
    board = boards.rk3399()
    engine, job = (
        Engine(board, "ondemand"),
        EngineJob(Sketcher("p", board, "gpu").kernel("k", 0.1, 1, stalled=0), "gpu", 1),
    )
    engine.enqueue(job)
    engine.drain()
    # Until the first poll, 50 ms go by at a quarter of the clock.
    assert job.time_s == approx(0.05 + (0.1 - 0.05 / 4))


def test_a_meter_lags_by_its_period_and_refuses_a_short_span():
    engine = Engine(BOARD, "performance")
    meter = BedMeter(BedSensor(0.25, 0.0), engine, 0)
    engine.sleep(2.0)
    engine.work(4.0)
    assert meter.watts(2.0, 2.9) is None
    assert meter.watts(3.0, 5.0) == approx(3.0)
    assert meter.watts(1.0, 5.0) == approx((1.25 * 1 + 2.75 * 3) / 4)


def test_noise_has_its_stated_size_and_its_seed_fixes_it():
    first, again, other = (Slowness(BoardNoise(0.3), 20_000, seed).kernels for seed in (1, 1, 2))
    assert first == again != other
    assert (np.diff(first).mean(), np.log(np.diff(first)).std()) == approx((1.0, 0.3), rel=0.02)
    levels = np.array(Slowness(BoardNoise(bursts=5), 20_000, 1).level)
    assert levels.min() == 1 and 0.01 < (levels >= 1.2).mean() < 0.9
