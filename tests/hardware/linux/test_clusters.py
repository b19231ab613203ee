import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.hardware.linux import sysfs
from clmap.hardware.linux.clusters import find_clusters
from tests.hardware import trees

# Read off the dumps by eye. Slowest first: (CPUs, lowest MHz, highest MHz, number of steps).
DUMPS = {
    "dgx-gb10": [("0-4,10-14", 338, 2808, 2), ("5-9,15-19", 1378, 3900, 2)],
    "galaxy-a8-2018": [("0-5", 449, 1586, 12), ("6-7", 936, 2184, 10)],
    "galaxy-c9-pro": [("0-3", 400, 1402, 8), ("4-7", 400, 1958, 14)],
    "galaxy-s5-global": [("0-3", 500, 1300, 9), ("4-7", 800, 1900, 12)],
    "galaxy-s7-us": [("0-1", 307, 1594, 16), ("2-3", 307, 2150, 25)],
    "galaxy-s9-us": [("0-3", 300, 1766, 18), ("4-7", 826, 2650, 23)],
    "huawei-mate-20": [("0-3", 830, 1805, 11), ("4-5", 826, 1901, 12), ("6-7", 1460, 2600, 13)],
    "huawei-p9-lite": [("0-3", 480, 1709, 4), ("4-7", 1402, 2016, 3)],
    "meizu-pro-6s": [("0-3", 221, 1547, 16), ("4-7", 325, 2002, 16), ("8-9", 338, 2522, 16)],
    "moto-g-gen4": [("4-7", 806, 1210, 4), ("0-3", 960, 1517, 5)],
    "oneplus-5": [("0-3", 300, 1901, 22), ("4-7", 300, 2458, 31)],
    "pixel-8": [("0-3", 324, 1704, 10), ("4-7", 402, 2367, 15), ("8-8", 500, 2914, 15)],
    "xiaomi-redmi-note-3": [("0-3", 400, 1402, 8), ("4-5", 400, 1805, 13)],
}


def expand(text):
    spans = (map(int, part.split("-")) for part in text.split(","))
    return tuple(cpu for first, last in spans for cpu in range(first, last + 1))


def found(root):
    return [(item.cluster.name, item.cluster.cpus, item.cluster.mhz) for item in find_clusters(root)]


def members(root):
    return {name: cpus for name, cpus, _ in found(root)}


@pytest.mark.parametrize("name", DUMPS)
def test_public_dumps(name, root, shared_data):
    dump = json.loads((shared_data / "sysfs" / f"{name}.json").read_text())
    for path, text in dump.get("files", dump).items():
        file = root / path.removeprefix("/sys/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    for path, target in dump.get("symlinks", {}).items():
        link = root / path.removeprefix("/sys/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    names = ["little", "big"] if len(DUMPS[name]) == 2 else ["little", "mid", "big"]
    assert [(label, cpus, mhz[0], mhz[-1], len(mhz)) for label, cpus, mhz in found(root)] == [
        (label, expand(cpus), *steps) for label, (cpus, *steps) in zip(names, DUMPS[name], strict=True)
    ]


@pytest.mark.parametrize("build", [trees.xu3_vendor, trees.xu3_mainline])
def test_xu3(root, build):
    assert found(build(root)) == [
        ("little", (0, 1, 2, 3), tuple(range(200, 1401, 100))),
        ("big", (4, 5, 6, 7), tuple(range(200, 2001, 100))),
    ]


@pytest.mark.parametrize("tops", [(2400, 2400), (2304, 2256)])
def test_rk3588_has_one_big_cluster_of_two_policies_however_it_was_binned(root, tops):
    little, big = find_clusters(trees.rk3588(root, tops))
    assert (little.cluster.cpus, big.cluster.cpus, len(big.policies)) == ((0, 1, 2, 3), (4, 5, 6, 7), 2)
    assert big.cluster.mhz == (408, 600, 816, 1008, 1200, 1416, 1608, 1800, 2016, 2208, min(tops))


@pytest.mark.parametrize("build", [trees.xu3_vendor, trees.xu3_mainline])
@pytest.mark.parametrize(("offline", "online"), [((4, 5, 6, 7), "0-3"), ((0, 1, 2, 3), "4-7")])
def test_an_offline_cluster_is_listed_and_renames_no_other(root, build, offline, online):
    trees.take_offline(build(root), offline, online)
    assert members(root) == {"little": (0, 1, 2, 3), "big": (4, 5, 6, 7)}
    (dead,) = (item for item in find_clusters(root) if not item.online)
    assert (dead.cluster.cpus, dead.cluster.mhz, dead.policies) == (offline, (), ())


def test_an_offline_cluster_is_the_big_one_when_no_online_core_has_full_capacity(root):
    trees.policy(trees.cpus(root, 4), [0, 1], [500, 2000], capacity=1024)
    trees.policy(root, [2, 3], [500, 1000], capacity=400)
    trees.take_offline(root, [0, 1], "2-3")
    assert members(root) == {"little": (2, 3), "big": (0, 1)}


def test_one_offline_cpu_with_a_policy_of_its_own_is_no_cluster(root):
    trees.cpus(root, 4)
    for cpu in range(4):
        trees.policy(root, [cpu], [800, 3000], listed=False)
    trees.take_offline(root, [3], "0-2")
    assert found(root) == [("all", (0, 1, 2, 3), (800, 3000))]


def test_an_offline_policy_of_like_cores_stays_in_their_cluster(root):
    trees.cpus(root, 6)
    for cpus in ([0, 1], [2, 3], [4, 5]):
        trees.policy(root, cpus, [115, 2201], capacity=1024)
    for cpu in range(4):
        trees.put(root / trees.CPU / f"cpu{cpu}/regs/identification", midr_el1="0x00000000410fd421")
    trees.take_offline(root, [4, 5], "0-3")
    for cpu in (4, 5):
        trees.put(root / trees.CPU / f"cpu{cpu}", cpu_capacity=1024)
    assert members(root) == {"all": (0, 1, 2, 3, 4, 5)}


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((), {"little": (0, 1), "big": (2, 3)}),
        (("d09", "d03"), {"little": (2, 3), "big": (0, 1)}),
        (("d03", "d03"), {"all": (0, 1, 2, 3)}),
    ],
)
def test_two_clusters_with_one_table_of_clocks(tmp_path, parts, expected):
    root = trees.cpus(tmp_path / "sys", 4)
    for package, cpus in enumerate(([0, 1], [2, 3])):
        trees.policy(root, cpus, [793, 1989])
        for cpu in cpus:
            trees.put(root / trees.CPU / f"cpu{cpu}/topology", physical_package_id=package)
    block = "processor\t: {}\nCPU implementer\t: 0x41\nCPU part\t: 0x{}\n"
    blocks = [block.format(cpu, parts[cpu // 2]) for cpu in range(2 * len(parts))]
    trees.put(tmp_path / "proc", cpuinfo="\n".join(blocks))
    assert members(root) == expected


@pytest.mark.parametrize(("boost", "mhz"), [(1, (400, 1296, 1512, 1700)), (0, (400, 1296))])
def test_boost_steps_count_while_boost_is_on(root, boost, mhz):
    trees.policy(trees.cpus(root, 1), [0], [400, 1296])
    trees.put(root / trees.CPU / "cpufreq", boost=boost)
    trees.put(trees.policy_folder(root, 0), scaling_boost_frequencies="1512000 1700000")
    assert found(root) == [("all", (0,), mhz)]


def test_no_cpufreq(root):
    assert found(root) == [("all", tuple(range(os.cpu_count())), ())]
    assert found(trees.cpus(root, 4, online="0-2")) == [("all", (0, 1, 2, 3), ())]
    for cpu, capacity in enumerate([1024, 1024, 400, 400]):
        trees.put(root / trees.CPU / f"cpu{cpu}", cpu_capacity=capacity)
    assert found(root) == [("little", (2, 3), ()), ("big", (0, 1), ())]


@pytest.mark.parametrize(("capacities", "big"), [((1024, 500), (0,)), ((1024, 1024), (1,)), ((0, 0), (1,))])
def test_capacity_outranks_the_clock_unless_it_says_nothing(root, capacities, big):
    trees.policy(trees.cpus(root, 2), [0], [500, 1800], capacity=capacities[0])
    trees.policy(root, [1], [500, 2000], capacity=capacities[1])
    assert members(root)["big"] == big


def test_a_hybrid_laptop_with_favoured_cores(root):
    trees.cpus(root, 12)
    for cpu, top in enumerate([4800] * 2 + [5000] * 2 + [3700] * 8):
        trees.policy(root, [cpu], [400, top], listed=False, userspace=False)
    trees.put(root / "devices/cpu_core", cpus="0-3")
    trees.put(root / "devices/cpu_atom", cpus="4-11")
    assert found(root) == [("little", tuple(range(4, 12)), (400, 3700)), ("big", (0, 1, 2, 3), (400, 4800))]


def test_the_names_of_many_clusters(root):
    trees.cpus(root, 4)
    for cpu, top in enumerate([3000, 1000, 2500, 2000]):
        trees.policy(root, [cpu], [500, top])
    assert list(members(root).items()) == [("little", (1,)), ("mid", (3,)), ("mid2", (2,)), ("big", (0,))]


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(
    st.sampled_from(
        ["related_cpus", "scaling_available_frequencies", "cpuinfo_transition_latency", "../../online"]
    ),
    st.binary(max_size=12) | st.text("0123456789-, \n", max_size=8).map(str.encode),
)
def test_junk_in_a_file_loses_no_cpu_and_doubles_none(tmp_path_factory, name, junk):
    root = trees.xu3_mainline(tmp_path_factory.mktemp("junk"))
    (root / trees.CPU / "cpufreq/policy4" / name).write_bytes(junk)
    cpus = [cpu for group in members(root).values() for cpu in group]
    assert set(cpus) >= set(range(8))
    assert len(cpus) == len(set(cpus))


def test_both_forms_of_cpu_list(tmp_path):
    trees.put(tmp_path, ranges="0-2,5,10-11", words="0 1 2 5 10 11 ")
    assert sysfs.read_cpus(tmp_path / "ranges") == sysfs.read_cpus(tmp_path / "words") == {0, 1, 2, 5, 10, 11}
