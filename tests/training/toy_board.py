"""Tables of a made-up board whose costs follow a law short enough to check by hand."""

from dataclasses import replace

import numpy as np

from clmap.core.cost import Source
from clmap.core.topology import Cluster, Device, Topology
from clmap.policy.models.inputs import INPUTS
from clmap.training.table import Row, Sample, Table

BOARD = Topology(
    "toy",
    (Cluster("little", (0, 1), (500, 1000)), Cluster("big", (2, 3), (1000, 2000))),
    (Device("cpu", "cpu", "Toy CPU"), Device("gpu", "gpu", "Toy GPU")),
)
CLOCKED = replace(BOARD, devices=(BOARD.devices[0], Device("gpu", "gpu", "Toy GPU", (200, 400, 800))))
DESKTOP = Topology(
    "desktop", (Cluster("all", (0, 1), ()),), (Device("pocl", "cpu", "Xeon"), Device("intel", "cpu", "Xeon"))
)


def inputs_of(flops, host_s=0.0, copy_bytes=0.0):
    known = {"ops_float": flops, "avg_work_size": flops / 10, "transfer_size": flops, "num_edges": 3.0}
    host = {"host_s": host_s, "copy_bytes": copy_bytes, "host_us": host_s * 1e6 + copy_bytes * 1e-3}
    return dict.fromkeys(INPUTS, 0.0) | known | host | {"operations": flops}


def true_cost(inputs, config):
    """The second device is ten times as fast as a 2 GHz host, but takes a millisecond to start."""
    speed = (config.mhz or 2000) / 2000 * (0.5 if config.cluster == "little" else 1)
    flops, on_host = inputs["ops_float"], config.device in ("cpu", "pocl")
    device_speed = (config.device_mhz or 800) / 800
    kernel_s = 1e-5 + flops * 1e-9 / speed if on_host else 1e-3 + flops * 1e-10 / device_speed
    host_s = (inputs["host_s"] + inputs["copy_bytes"] * 1e-9) / speed
    host_w = 0.2 + 4 * speed**3
    energy_j = host_s * host_w + kernel_s * (host_w if on_host else 0.2 + 0.8 * device_speed**3 + host_w / 4)
    return Sample(kernel_s + host_s, energy_j, kernel_s)


def toy_table(topology=BOARD, programs=6, sizes=8, energy=True, source=Source.SIMULATED):
    random = np.random.default_rng(0)
    rows = []
    for program in range(programs):
        for size, flops in enumerate(np.geomspace(1e3, 1e9, sizes) * random.uniform(0.3, 3)):
            inputs = inputs_of(float(round(flops)), 10 ** random.uniform(-6, -3), float(round(flops / 500)))
            samples = {config: true_cost(inputs, config) for config in topology.configurations()}
            if not energy:
                samples = {config: replace(sample, energy_j=None) for config, sample in samples.items()}
            rows.append(Row(f"p{program}", f"f{program // 2}", f"s{size}", "k", 2.0, inputs, samples))
    return Table(topology, source, "clang 1", tuple(rows))
