"""A training table from the simulator. Nothing is run."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import add

from clmap.analysis.program import frontend_name
from clmap.analysis.work.estimate import estimate_work
from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.training.collect.jobs import SweepJob
from clmap.training.table import Row, Sample, Table
from clmap.workloads.profile import LaunchGroup


def simulate_table(
    platform: SimulatedPlatform, jobs: Iterable[SweepJob], advance: Callable[[], None] = lambda: None
) -> Table:
    rows: list[Row] = []
    for job in jobs:
        rows += job.rows(partial(_samples, platform, stays=bool(job.stays)))
        advance()
    start_up = platform.by_configuration(platform.start_up_all())
    once = {config: Sample(cost.time_s, cost.energy_j) for config, cost in start_up.items()}
    return Table(platform.topology, Source.SIMULATED, frontend_name(), rows, once)


def _samples(
    platform: SimulatedPlatform, groups: list[LaunchGroup], *, stays: bool
) -> dict[Configuration, Sample]:
    launches = sum(group.count for group in groups)
    shares = (
        platform.simulate_all(
            estimate_work(group.kernel, group.shape), host_s=group.host_s, copy_bytes=group.copy_bytes
        )
        * (group.count / launches)
        for group in groups
    )
    means = platform.by_configuration(reduce(add, shares))
    # A simulated program's own device is the default one.
    home = platform.topology.default().device
    return {
        config: Sample(cost.time_s, cost.energy_j, cost.kernel_time_s)
        for config, cost in means.items()
        if config.device == home or not stays
    }
