import math
import tracemalloc

import pytest

from clmap.core.config import Configuration
from clmap.hardware.description import load_description
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.workloads import registry
from clmap.workloads.simulation import simulate_workload

CPU, GPU = Configuration("big", 2000, "cpu"), Configuration("big", 2000, "gpu-big")


@pytest.fixture(scope="module")
def xu3():
    return SimulatedPlatform(load_description("odroid-xu3"))


@pytest.mark.parametrize("name", registry.names())
def test_more_work_or_a_slower_clock_never_takes_less_time(xu3, name):
    small, large = (simulate_workload(name, size, xu3) for size in ("tiny", "large"))
    for config, cost in large.items():
        assert 0 < small[config].time_s < cost.time_s < math.inf
        assert 0 < small[config].energy_j < cost.energy_j < math.inf
        if config.mhz > 200:
            assert large[Configuration(config.cluster, config.mhz - 200, config.device)].time_s > cost.time_s


def test_tiny_launches_favour_the_cpu_and_heavy_arithmetic_the_gpu(xu3):
    tiny, large = (simulate_workload("mri-q", size, xu3) for size in ("tiny", "large"))
    assert tiny[CPU].time_s < tiny[GPU].time_s
    assert large[GPU].time_s < large[CPU].time_s


def test_no_buffer_is_allocated(xu3):
    simulate_workload("2dconv", "tiny", xu3)
    tracemalloc.start()
    try:
        simulate_workload("2dconv", "study", xu3)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4096 * 4096 * 4 / 4
