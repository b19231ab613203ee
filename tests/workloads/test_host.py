import csv
import statistics

import pytest

from clmap.workloads import registry
from clmap.workloads.host import COPY_S_PER_BYTE, HostWork, host_shares
from clmap.workloads.plan import PlannedLaunch, WorkloadPlan, blank, uniform

STUDY_HOST_S = {
    "2dconv": 4.09, "3dconv": 1.47, "gemm": 0.18, "2mm": 0.86, "3mm": 0.27, "syrk": 0.26, "syr2k": 0.69,
    "atax": 0.80, "bicg": 0.74, "mvt": 1.12, "gesummv": 1.07, "covar": 0.52, "corr": 0.55, "fdtd-2d": 0.81,
    "gramschm": 1.62,
}  # fmt: skip


def _plan(*launches):
    buffers = {"frame": uniform(100), "table": uniform(10), "middle": blank(1000), "result": blank(5)}
    return WorkloadPlan(buffers, launches, ("result",), lambda *_: ())


def test_start_up_preparation_and_copies_fall_to_the_right_launches():
    plan = _plan(
        PlannedLaunch("first", (1,), None, ("frame", "middle", "result")),
        PlannedLaunch("second", (1,), None, ("middle", "table", "table", "result")),
        PlannedLaunch("second", (1,), None, ("middle", "frame")),
    )
    shares = host_shares(plan, HostWork(prepare_s_per_byte=0.001, launch_s=0.01, starts_process=True))
    assert [share.copy_bytes for share in shares] == [400, 40 + 20, 0]
    assert [share.host_s for share in shares] == pytest.approx([0.12 + 2 * 0.03 + 0.44 + 0.01, 0.01, 0.01])


def test_each_frame_is_prepared_and_copied_once():
    launch = PlannedLaunch("filter", (1,), None, ("frame", "table", "result"), ("frame",), ("result",))
    shares = host_shares(_plan(launch, launch), HostWork(prepare_s_per_byte=0.001, launch_s=0.0))
    assert [share.copy_bytes for share in shares] == [400 + 40 + 20, 400 + 20]
    assert [share.host_s for share in shares] == pytest.approx([0.44, 0.40])


@pytest.mark.parametrize(("name", "measured_s"), STUDY_HOST_S.items())
def test_host_work_and_copies_add_up_to_the_studys_cpu_time(name, measured_s):
    workload = registry.get(name)
    shares = host_shares(workload.plan("study"), workload.host_work)
    assert sum(x.host_s + x.copy_bytes * COPY_S_PER_BYTE for x in shares) == pytest.approx(measured_s)
    assert workload.host_work.prepare_s_per_byte > 0


def test_2mm_relates_to_its_measurement_as_the_others_do(shared_data):
    def cpu_s(file, **wanted):
        with (shared_data / "xu3" / file).open() as lines:
            rows = [row for row in csv.DictReader(lines) if wanted.items() <= row.items()]
        return {row["app"]: float(row["user_s"]) + float(row["sys_s"]) for row in rows}

    slow = cpu_s("programs_by_gpu_mhz.csv", gpu_mhz="600")
    fast = cpu_s("programs_by_config.csv", host="A15", host_mhz="2000", other_cluster_mhz="400", device="gpu")
    factor = statistics.geometric_mean(fast[app] / slow[app] for app in fast)
    assert registry.get("2mm").host.host_s == pytest.approx(slow["2MM"] * factor, abs=0.005)
