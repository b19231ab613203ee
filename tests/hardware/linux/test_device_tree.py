import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.cli import checkup
from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import ClmapWarning
from clmap.core.settings import Settings
from clmap.hardware.description import format_description, load_description
from clmap.hardware.linux.device_tree import describe_from_tree
from clmap.hardware.linux.machine import find_machine
from tests.hardware import boards, trees
from tests.hardware.boards import BASE, DEVICES

ALL_CPUS = frozenset(range(8))


def watts(platform, config):
    joules, source = platform.energy(Configuration.parse(config), 1.0, 2.0)
    assert source is Source.ESTIMATED
    return pytest.approx(joules, rel=1e-4)


def test_an_rk3399s_watts_by_hand(root, host):
    boards.rk3399(root)
    platform = host(devices=DEVICES, allowed=ALL_CPUS)
    little_rests, big_rests = 0.1 * 4 * 100e-6 * 0.825**2 * 408, 0.1 * 2 * 436e-6 * 0.825**2 * 408
    assert watts(platform, "big@1800:cpu") == 2.5 + 2 * 436e-6 * 1.2**2 * 1800 + little_rests
    assert watts(platform, "little@816:cpu") == 2.5 + 4 * 100e-6 * 0.85**2 * 816 + big_rests
    assert watts(platform, "big@408:gpu@600") == 2.5 + 2640e-6 * 0.925**2 * 600 + little_rests + big_rests
    assert watts(platform, "big@408:gpu") == 2.5 + 2640e-6 * 1.1**2 * 800 + little_rests + big_rests
    bare = host(devices=DEVICES, allowed=ALL_CPUS, base_w=0)
    assert watts(bare, "little@816:cpu") == 4 * 100e-6 * 0.85**2 * 816 + big_rests


def test_clocks_left_to_governors_are_priced_at_the_steps_that_they_used(root, host):
    def spent(slow, fast):
        trees.put(root / trees.CPU / "cpufreq/policy4/stats", time_in_state=f"408000 {slow}\n1800000 {fast}")
        table = f"From : To\n : 200000000 800000000 time(ms)\n* 200000000: 0 1 {slow}\n  800000000: 1 0 9"
        trees.put(root / "class/devfreq/ff9a0000.gpu", trans_stat=table)

    boards.rk3399(root)
    platform = host(devices=DEVICES, allowed=ALL_CPUS)
    spent(500, 7000)
    platform.start_metering()
    start_s = time.perf_counter()
    spent(530, 7010)
    for device, gpu_mhz in (("cpu", None), ("gpu", 200)):
        slow, fast = (platform.watts(Configuration("big", mhz, device, gpu_mhz)) for mhz in (408, 1800))
        joules, _ = platform.energy(Configuration("any", None, device), start_s, start_s + 1)
        assert joules == pytest.approx(0.75 * slow + 0.25 * fast)


def test_a_vendor_tree_gives_the_ordinary_grades_volts_and_its_contract_is_no_meter(root, host):
    boards.rk3588_vendor(root)
    platform = host(devices=DEVICES)
    assert platform.shortest_measurable_s == 0
    assert platform.description.volts == {
        "little": (*boards.A55.values(),),
        "big": (*boards.A76.values(),),
    }


def test_the_nodes_are_found_without_their_links(root):
    assert describe_from_tree(find_machine(devices=DEVICES)) is None
    boards.rk3399(root)
    linked = describe_from_tree(find_machine(devices=DEVICES))
    for link in list(root.rglob("of_node")):
        link.unlink()
    assert describe_from_tree(find_machine(devices=DEVICES)) == linked


def test_the_old_table_and_voltages_by_speed_bin(root):
    boards.rk3399(root)
    node = root / BASE / "cpus/cpu@0"
    (node / "operating-points-v2").unlink()
    boards.cells(node, operating_points=[1416000, 1200000, 408000, 696000])
    top = root / BASE / "opp-table-2/opp-1800000000"
    (top / "opp-microvolt").unlink()
    boards.cells(top, opp_microvolt_L0=[1250000], opp_microvolt_L1=[1210000], opp_microvolt_L2=[1150000])
    volts = describe_from_tree(find_machine(devices=DEVICES)).volts
    assert (volts["little"][:2], volts["big"][-1]) == ((0.696, 0.792), 1.21)


def test_a_file_supplies_just_the_figures_that_the_tree_lacks(root, host, state_dir):
    boards.rk3399(root, big=None)
    assert "no complete power model" in host(devices=DEVICES).energy_gap
    (state_dir / "host.toml").write_text(
        'format = "clmap-platform"\nversion = 1\n[host]\nbase_w = 1\n[devices.cpu]\nkind = "cpu"\n'
        "[clusters.little]\ncpus = [0]\n"
        "[clusters.big]\ncpus = [4, 5]\nidle_w = 0.5\ncore_w = 1\nstalled_power_share = 1\n"
    )
    platform = host(devices=DEVICES, allowed=ALL_CPUS)
    assert watts(platform, "big@1800:cpu") == 1 + 0.5 + 2 + 0.1 * 4 * 100e-6 * 0.825**2 * 408


def write_before_the_gpus_driver(path):
    path.write_text(format_description(describe_from_tree(find_machine(devices={"cpu": DEVICES["cpu"]}))))


def test_the_tree_supplies_a_device_that_came_after_the_file(root, host, state_dir):
    boards.rk3399(root)
    write_before_the_gpus_driver(file := state_dir / "host.toml")
    file.write_text(file.read_text().replace("value = 2.5,", "value = 1,"))
    rests = 0.1 * (4 * 100e-6 + 2 * 436e-6) * 0.825**2 * 408
    platform = host(devices=DEVICES, allowed=ALL_CPUS)
    assert watts(platform, "big@408:gpu@600") == 1 + 2640e-6 * 0.925**2 * 600 + rests


def test_a_device_that_neither_describes_is_warned_of(root, host, state_dir):
    boards.rk3399(root)
    write_before_the_gpus_driver(state_dir / "host.toml")
    shutil.rmtree(root / BASE)
    platform = host(devices=DEVICES, allowed=ALL_CPUS)
    with pytest.warns(ClmapWarning, match="host.toml has no watts for the device gpu"):
        assert platform.watts(Configuration.parse("big@408:gpu")) is None
    assert platform.watts(Configuration.parse("big@408:cpu")) > 2.5
    found = checkup.Checkup(
        find_machine(devices=DEVICES), Settings(), load_description(state_dir / "host.toml")
    )
    (gap,) = checkup._power_model(found)
    assert ("no watts for gpu" in gap.problem, "[devices.gpu]" in gap.fix) == (True, True)


def test_an_xu3_under_mesa_keeps_the_shipped_model_though_it_shows_one_gpu(root, host):
    shutil.rmtree(trees.xu3_mainline(root) / "class/hwmon")
    expected = load_description("odroid-xu3").watts(Configuration.parse("big@800:gpu-big"))
    assert watts(host(devices=DEVICES, allowed=ALL_CPUS), "big@800:gpu") == expected


@settings(derandomize=True, database=None, max_examples=25, deadline=None)
@given(
    st.sampled_from(
        ["cpus/cpu@0/operating-points-v2", "opp-table-1/opp-408000000/opp-hz", "opp-table-1/phandle"]
    )
    | st.sampled_from(["opp-table-99/opp-800000000/opp-microvolt", "cpus/cpu@4/dynamic-power-coefficient"]),
    st.binary(max_size=13),
)
def test_whatever_a_tree_holds_its_model_is_a_valid_platform_file(tmp_path_factory, name, junk):
    root = boards.rk3399(tmp_path_factory.mktemp("junk"))
    (root / BASE / name).write_bytes(junk)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLMAP_SYSFS_ROOT", str(root))
        described = describe_from_tree(find_machine(devices=DEVICES))
    (root / "board.toml").write_text(format_description(described))
    assert load_description(root / "board.toml").values() == described.values()
