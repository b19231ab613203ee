"""What clmap finds in the guest, and whole programs mapped there."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from clmap.core.config import Configuration
from clmap.hardware.linux.devices import FoundDevice
from clmap.hardware.platforms import open_platform
from tests.guest import board

DEVICES = {
    "cpu": FoundDevice("cpu", "A53", "pocl"),
    "gpu": FoundDevice("gpu", "Mali", "arm", compute_units=4),
}


def test_doctor_as_an_ordinary_user_with_its_rule(rule):
    found = json.loads(board.clmap("doctor", "--json", user="owner").stdout)
    assert [(x["name"], x["cpus"], x["mhz"][-1], x["clock_control"]) for x in found["clusters"]] == [
        ("little", [0, 1], 1400, "limits"),
        ("big", [2, 3], 2000, "limits"),
    ]
    assert [(x["name"], x["mhz"]) for x in found["devfreq"]] == [("b000000.gpu", [200, 400, 600, 800])]
    assert [(meter["kind"], 2 <= meter["watts"] < 5.3) for meter in found["meters"]] == [("board", True)]
    assert found["power_model"] == "/sys/firmware/devicetree/base"
    assert {gap["topic"] for gap in found["gaps"]} == {"gpu", "model"}


def test_the_rule_outlasts_a_driver_that_loads_after_it(rule):
    subprocess.run(["rmmod", "cpufreq_dt"], check=True)
    assert not board.BIG.exists()
    subprocess.run(["modprobe", "cpufreq_dt"], check=True)
    assert board.eventually(lambda: (board.BIG / "scaling_max_freq").group() == "clmap")


def test_the_device_trees_watts_are_the_kernels_own_energy_model():
    platform = open_platform("host", devices=DEVICES, dry_run=True, base_w=0)
    description = platform.description
    values = description.values()
    for cluster, cpu in (("little", 0), ("big", 2)):
        states = list(Path(f"/sys/kernel/debug/energy_model/cpu{cpu}").glob("ps:*"))
        assert len(states) == len(platform.topology.cluster(cluster).mhz)
        rail = description.rail(cluster, values)
        for state in states:
            mhz = int(board.read(state / "frequency")) // 1000
            microwatts = 1e6 * (rail.core_w(mhz, 1) + rail.idle_w(mhz) / 2)
            assert microwatts == pytest.approx(int(board.read(state / "power")), rel=1e-3)
    slow = Configuration("big", 800, "gpu", 400)
    assert description.watts(slow) - description.idle_watts(slow) == pytest.approx(
        2500e-6 * 0.85**2 * 400, 1e-3
    )


def test_a_governors_clock_is_priced_from_the_kernels_statistics():
    board.put(board.BIG, scaling_max_freq=400000)
    platform = open_platform("host", devices=DEVICES, dry_run=True)
    time.sleep(0.2)
    start_s = time.perf_counter()
    platform.check()
    time.sleep(0.3)
    joules, _ = platform.energy(Configuration("big", None, "gpu"), start_s, start_s + 1)
    assert joules == pytest.approx(platform.watts(Configuration("big", 400, "gpu", 200)))


def test_a_cap_is_reported_and_an_offline_cluster_renames_nothing():
    platform = open_platform("host", devices=DEVICES)
    try:
        assert (platform.apply("big", 1800, "gpu", 800).mhz, platform.device_mhz("gpu")) == (1800, 800)
        board.cap(4)
        assert board.eventually(lambda: (platform.check().mhz, platform.device_mhz("gpu")) == (1200, 400))
    finally:
        platform.close()
    board.set_big_online(False)
    assert [x.name for x in open_platform("host", devices=DEVICES).topology.clusters] == ["little"]


def mapped_for_energy(program, user):
    """The launches of a run with no platform file and no model, which puts everything back."""
    before, log = board.settings(), Path(f"/tmp/{user}-{Path(program).name}.jsonl")
    result = board.clmap("run", "--goal", "energy", "--log", log, program, user=user)
    assert board.eventually(lambda: board.settings() == before)
    launches = [x for x in map(json.loads, log.read_text().splitlines()) if x["type"] == "launch"]
    watts = [launch["energy_j"] / launch["time_s"] for launch in launches if launch["energy_j"]]
    assert watts and all(2 <= figure < 5.3 for figure in watts), launches
    return result.stdout, launches


def test_the_pyopencl_example(rule):
    output, launches = mapped_for_energy("examples/edges.py", "owner")
    assert "matches NumPy" in output
    assert [launch["kernel"] for launch in launches] == ["grey", "denoise", "gradient", "row_peaks"]


def test_the_c_example(rule):
    subprocess.run(["cc", "-O2", "/clmap/examples/saxpy.c", "-ldl", "-o", "/tmp/saxpy"], check=True)
    output, launches = mapped_for_energy("/tmp/saxpy", "owner")
    assert "which is right" in output
    assert {launch["kernel"] for launch in launches} == {"saxpy", "sum"}
