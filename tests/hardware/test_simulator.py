import math
import random
from dataclasses import replace

import numpy as np
import pytest

from clmap.analysis.work.locality import Layout, Locality
from clmap.core.config import Configuration
from clmap.core.errors import InputError
from clmap.hardware.description import load_description
from clmap.hardware.protocol import HostState
from clmap.hardware.simulator.caches import count_misses
from clmap.hardware.simulator.platform import SimulatedPlatform
from tests.hardware.toy_board import WHOLE, access, describe, matrix_walk, work

BIG, SLOW, LITTLE, GPU = map(
    Configuration.parse, ("big@2000:cpu", "big@1000:cpu", "little@500:cpu", "big@2000:gpu")
)


@pytest.fixture
def toy(tmp_path):
    return SimulatedPlatform(describe(tmp_path))


def near(value):
    return pytest.approx(value, rel=0.01)


@pytest.mark.parametrize(
    ("launch", "config", "seconds"),
    [
        (work(float=4e9), BIG, 1.0),
        (work(float=4e9), SLOW, 2.0),
        (work(float=4e9), GPU, 2.0),
        (work(float=4e9, lanes=4), BIG, 0.25),
        (work(float=4e9, lanes=16), BIG, 0.25),
        (work(double=4e9), BIG, 2.0),
        (work(float_division=2e8, integer_division=2e8), BIG, 1.0),
        (work(transcendental=4e7), GPU, 1.0),
        (work(atomic=1e8), GPU, 1.0),
        (work(barrier=8e8), BIG, 1.0),
        (work(image=1e8), BIG, 1.0),
        (work(image=2e9), GPU, 1.0),
        # One group has one core, and five groups on four cores take two turns.
        (work(256, float=4e9), BIG, 2.0),
        (work(256, float=4e9), GPU, 8.0),
        (work(5 * 256, float=5e9), GPU, 4.0),
        # A lone work-item fills a 64th of a GPU core's pipeline.
        (work(256, active=1, float=1e7), GPU, 64 * 1e7 / 5e8),
        # One work-item of many does half of all the work.
        (work(imbalance=2**19, float=4e9), BIG, 1.0),
        (work(imbalance=2**19, float=4e9), GPU, 64 * 2e9 / 5e8),
    ],
)
def test_kernel_times_by_hand(toy, launch, config, seconds):
    assert toy.simulate(launch, config).kernel_time_s == near(seconds)


def test_a_stream_is_bound_by_bandwidth_and_pays_for_each_line(tmp_path):
    description = describe(tmp_path)
    toy = SimulatedPlatform(description)
    load = replace(access(2**26, 2**30, (16, 0, 0)), width_bytes=16)
    store = replace(load, kind="store")
    for accesses, traffic in (
        ([load], 2**30),
        ([load, store], 2**31),
        ([load, replace(store, argument=1)], 2**31),
    ):
        for config in (BIG, GPU):
            cost = toy.simulate(work(2**26, accesses), config)
            assert cost.kernel_time_s == pytest.approx(traffic / 10e9, rel=0.02)
            assert cost.rails_j["memory"] == near(traffic / 64 * 10e-9)


def test_time_and_rails_of_a_launch_by_hand(toy):
    cost = toy.simulate(work(float=4e9), GPU, host_s=1.0, copy_bytes=250_000_000, switch_s=0.499)
    assert cost.time_s == pytest.approx(1 + 0.5 + 0.499 + 0.001 + 2)
    rails = {"little": 4 * 0.05, "big": 4 * 0.8 + 1.999 * 2, "gpu": 4 * 0.25 + 2 * 4 * 0.5, "memory": 0}
    assert cost.rails_j == pytest.approx(rails)
    assert cost.energy_j == pytest.approx(sum(rails.values()))


@pytest.mark.parametrize(("config", "seconds"), [(BIG, 1.0), (SLOW, 0.5 + 1.0), (LITTLE, 0.5 + 0.5 * 4 * 2)])
def test_only_the_unstalled_part_of_host_work_follows_the_clock(toy, config, seconds):
    assert toy.simulate(work(), config, host_s=1.0).time_s == near(seconds)


def test_what_a_mapped_program_pays_on_the_host_comes_from_the_file(tmp_path):
    toy = SimulatedPlatform(describe(tmp_path, WHOLE.replace("[host]", "[host]\nenqueue_s = 0.004")))
    assert (toy.launch_host_s, toy.copy_s_per_byte) == pytest.approx((0.004, 2e-9))


def test_start_up_is_host_work_or_waiting(toy):
    costs = toy.by_configuration(toy.start_up_all())
    assert [costs[config].time_s for config in (BIG, SLOW, GPU)] == pytest.approx([0.5, 0.75, 0.25])
    assert costs[GPU].energy_j == pytest.approx(0.25 * (0.05 + 0.8 + 0.25))


def traced_misses(addresses, size_bytes, ways=16):
    """A real set-associative cache with random replacement, behind pages placed at random."""
    generator = random.Random(0)
    frames, sets, misses = {}, [[None] * ways for _ in range(size_bytes // 64 // ways)], 0
    for address in addresses:
        line = frames.setdefault(address // 4096, generator.getrandbits(30)) * 64 + address % 4096 // 64
        held = sets[line % len(sets)]
        if line not in held:
            misses += 1
            held[held.index(None) if None in held else generator.randrange(ways)] = line
    return misses


def modelled_misses(launch, size_bytes, *, in_step, warm=True):
    locality, layout = Locality(launch), Layout(64, 4096)
    reuses = locality.lockstep(layout, 1) if in_step else locality.serial(layout)
    return count_misses(reuses, size_bytes, warm=warm).total


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize("down_columns", [False, True])
@pytest.mark.parametrize(("size_bytes", "row_floats"), [(2**18, 1024), (2**18, 1040), (2**22, 1024)])
def test_misses_agree_with_a_traced_cache(in_step, down_columns, size_bytes, row_floats):
    n = 256
    launch = matrix_walk(n, row_floats, down_columns=down_columns)
    pairs = [(outer, inner) for outer in range(n) for inner in range(n)]
    inner_is_row = down_columns != in_step
    addresses = [4 * (b * row_floats + a if inner_is_row else a * row_floats + b) for a, b in pairs]
    modelled = modelled_misses(launch, size_bytes, in_step=in_step, warm=False)
    assert modelled == pytest.approx(traced_misses(addresses, size_bytes), rel=0.1)


def test_random_gathers_agree_with_a_traced_cache():
    count, footprint = 2**17, 2**18
    launch = work(count, [access(count, footprint, (None, 0, 0))])
    addresses = np.random.default_rng(0).integers(footprint, size=count).tolist()
    modelled = modelled_misses(launch, 2**16, in_step=False)
    assert modelled == pytest.approx(traced_misses(addresses, 2**16), rel=0.1)


def test_a_stencils_loads_share_their_lines():
    launch = work(2**22, [access(2**22, 2**24, (4, 8192, 0))] * 9)
    assert modelled_misses(launch, 2**17, in_step=True) == near(2**18)


def test_a_cpu_prefers_rows_and_a_gpu_columns(toy):
    rows, columns = (matrix_walk(4096, 4096, down_columns=down) for down in (False, True))
    every_load_misses_s = 4096**2 * (100e-9 + (1 + 10 + 20) / 2e9) / 2
    assert toy.simulate(columns, BIG).kernel_time_s == pytest.approx(every_load_misses_s, rel=0.03)
    assert toy.simulate(rows, BIG).kernel_time_s < every_load_misses_s / 50
    assert toy.simulate(rows, GPU).kernel_time_s == pytest.approx(4096**2 * 64 / 10e9, rel=0.03)
    assert toy.simulate(columns, GPU).kernel_time_s < 4096**2 * 64 / 10e9 / 5


def test_uneven_nested_loops_put_a_gpus_work_items_out_of_step(toy):
    walk = access(2048**3 / 2, 4 * 2048**2, (4, 0, 0), 8196, 2048)
    even, uneven = (work(2048, [walk], imbalance=imbalance) for imbalance in (1, 2))
    gathered = work(2048, [walk], imbalance=2, barrier=1)
    lines = [toy.simulate(launch, GPU).rails_j["memory"] / 10e-9 for launch in (even, uneven, gathered)]
    assert lines == pytest.approx([walk.count / 16, walk.count, walk.count / 16], rel=0.05)


def test_all_configurations_at_once_match_one_at_a_time():
    xu3 = SimulatedPlatform(load_description("odroid-xu3"))
    launch = matrix_walk(1024, 1024, down_columns=True)
    costs = xu3.by_configuration(xu3.simulate_all(launch, host_s=0.01, copy_bytes=1e6))
    assert tuple(costs) == xu3.topology.configurations()
    for config, cost in costs.items():
        alone = xu3.simulate(launch, config, host_s=0.01, copy_bytes=1e6)
        assert (cost.kernel_time_s, cost.time_s) == pytest.approx((alone.kernel_time_s, alone.time_s))
        assert cost.rails_j == pytest.approx(alone.rails_j)


@pytest.mark.parametrize(
    "launch",
    [
        work(0, group=None),
        work(1, [access(0, 0, (0, 0, 0))], group=None),
        work(7, [access(7, 0, (None, None, None), None, 0, argument=None)], active=0.25),
        work(2**60, [access(1e40, 1e30, (1e30, -8, 0), -1e25, 1e20)], float=1e40),
    ],
)
def test_degenerate_launches_have_finite_costs(toy, launch):
    costs = toy.simulate_all(launch)
    assert all(0 < figure < math.inf for figure in (*costs.kernel_time_s, *costs.time_s, *costs.energy_j))


def test_noise_is_seeded_and_of_the_stated_size(toy):
    def times(seed):
        noisy = SimulatedPlatform(toy.description, noise=0.05, seed=seed)
        return [noisy.simulate(work(float=4e9), BIG).time_s for _ in range(400)]

    assert times(1) == times(1) != times(2)
    assert np.std(np.log(times(1))) == pytest.approx(0.05, rel=0.15)
    assert np.median(times(1)) == near(1.0)
    with pytest.raises(InputError, match="noise is nan"):
        SimulatedPlatform(toy.description, noise=math.nan)


def test_switches_cost_only_on_a_change(toy):
    assert toy.in_force() == HostState(None, None)
    assert toy.switch_s("big", 2000) == 0
    assert toy.switch_s("big", 1000) == 0.001
    assert toy.switch_s("little", 1000) == 0.003
    assert toy.apply("little", 500) == toy.in_force() == HostState("little", 500)
    assert toy.switch_s("little", 500) == 0
    toy.release()
    assert toy.in_force() == HostState(None, None)


def test_a_configuration_of_another_board_is_refused(toy):
    with pytest.raises(InputError, match="no 1234 MHz step"):
        toy.simulate(work(), Configuration.parse("big@1234:cpu"))
