"""Readers for benchmarks of the hardware: clpeak's results, and tables of each cluster's power."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from clmap.analysis.work.totals import MemoryAccess, Work
from clmap.core.tabular import CellRow, Sheet
from clmap.hardware.description import Description
from clmap.training.calibrate.evidence import (
    CORE_POWER,
    KERNEL_TIME,
    MeasuredRun,
    Measurement,
    WeightedLaunch,
)
from clmap.training.calibrate.study import cluster_in, cluster_of, first_device
from clmap.training.table import positive

CLPEAK = ("device", "test", "variant", "value")
CLUSTER_POWER = ("cluster", "freq_mhz", "idle_w", "stress_w")
A15_POWER = ("workload", "a15_mhz", "a15_w", "a15_util_pct")

_ITEMS = 2**20
_VECTOR_LANES = {"float": 1, "float2": 2, "float4": 4}
_COMPUTE_TESTS = {
    "single-precision compute": "float",
    "double-precision compute": "double",
    "integer compute": "integer",
}
_CLPEAK_ERROR = 0.15
_POWER_ERROR = 0.8
"""The tables come from other boards, and disagree with one another."""


def clpeak(sheet: Sheet, board: Description) -> Iterator[Measurement]:
    """Bandwidth up to a register's width, and the GPUs' peak arithmetic.

    The arithmetic of the CPU's driver is left out: it is the same at every vector width, and far slower than
    real programs run, so it times a library call rather than the cores.
    """
    cluster = board.topology.clusters[-1].name
    peaks: dict[tuple[str, str], float] = defaultdict(float)
    for row in sheet.rows:
        device, test = _device(sheet, row, board), sheet.text(row, "test").lower()
        lanes = _VECTOR_LANES.get(sheet.text(row, "variant").lower())
        if device and test == "global memory bandwidth" and lanes:
            work = _reading(lanes)
            time_s = work.touched_bytes / (positive(sheet, row, "value") * 1e9)
            yield _timed(work, cluster, device, time_s)
        elif device and test in _COMPUTE_TESTS and board.topology.device(device).kind != "cpu":
            key = device, _COMPUTE_TESTS[test]
            peaks[key] = max(peaks[key], positive(sheet, row, "value"))
    for (device, kind), giga_per_s in peaks.items():
        work = Work(_ITEMS, 256, _ITEMS, 1.0, {kind: 4096.0 * _ITEMS}, 4.0, (), 0.0, False)
        yield _timed(work, cluster, device, work.operations[kind] / (giga_per_s * 1e9))


def _device(sheet: Sheet, row: CellRow, board: Description) -> str | None:
    """A GPU's name ends in its number of cores, such as `-4core`. Any other is the CPU's."""
    cores = re.search(r"(\d{1,4})core$", sheet.text(row, "device").lower())
    if cores is None:
        return first_device(board, "cpu")
    values = board.values()
    gpus = (device.id for device in board.topology.devices if device.kind != "cpu")
    return next((gpu for gpu in gpus if values[f"devices.{gpu}"]["cores"] == int(cores[1])), None)


def _reading(lanes: int) -> Work:
    """Each work-item adds up 16 values, a work-group apart."""
    count, width = 16.0 * _ITEMS, 4 * lanes
    load = MemoryAccess("global", "load", 0, count, width, (width, 0, 0), 0.0, 1.0, count * width)
    return Work(_ITEMS, 256, _ITEMS, 1.0, {"float": count * lanes}, lanes, (load,), count * width, False)


def _timed(work: Work, cluster: str, device: str, time_s: float) -> Measurement:
    run = MeasuredRun((WeightedLaunch("clpeak", work),), cluster, None, device)
    return Measurement("clpeak", None, run, KERNEL_TIME, time_s, _CLPEAK_ERROR)


def cluster_power(sheet: Sheet, board: Description) -> Iterator[Measurement]:
    """What one thread adds to idle power. Idle power itself differs too much between boards to be used."""
    for row in sheet.rows:
        added_w = positive(sheet, row, "stress_w") - positive(sheet, row, "idle_w")
        if added_w <= 0:
            raise sheet.error(row, "stress_w", "the power under load is no more than idle_w.")
        cluster = cluster_in(sheet, row, "cluster", board)
        yield _core_power("cluster-power", board, cluster, positive(sheet, row, "freq_mhz"), added_w)


def a15_power(sheet: Sheet, board: Description) -> Iterator[Measurement]:
    """At each clock, the median over workloads of what a busy core adds to idle power."""
    cluster = cluster_of(board, "a15")
    cores = len(board.topology.cluster(cluster).cpus)
    idle_w, loaded = defaultdict(list), defaultdict(list)
    for row in sheet.rows:
        mhz, watts = positive(sheet, row, "a15_mhz"), positive(sheet, row, "a15_w")
        busy_cores = sheet.number(row, "a15_util_pct") / 100 * cores
        if sheet.text(row, "workload").lower() == "idle":
            idle_w[mhz].append(watts)
        elif busy_cores >= 0.9:
            loaded[mhz].append((watts, busy_cores))
    for mhz in sorted(idle_w.keys() & loaded.keys()):
        idle = median(idle_w[mhz])
        if (added_w := median((watts - idle) / busy for watts, busy in loaded[mhz])) > 0:
            yield _core_power("a15-power", board, cluster, mhz, added_w)


def _core_power(origin: str, board: Description, cluster: str, mhz: float, watts: float) -> Measurement:
    run = MeasuredRun((), cluster, mhz, board.topology.devices[0].id)
    return Measurement(origin, None, run, CORE_POWER, watts, _POWER_ERROR)
