"""Groups the machine's CPUs into named clusters, slowest first."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from clmap.core.topology import Cluster
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.policies import CpufreqPolicy, find_policies, to_mhz

_FULL_CAPACITY = 1024
# Cores of one design are binned: their capacities and top clocks differ by a few percent.
_ALIKE_CAPACITY = 0.93
_ALIKE_TOP_CLOCK = 0.93
# Arm's in-order cores, by part number and by name: the slower of two clusters with one table of clocks.
_IN_ORDER = re.compile(r"41(c05|c07|d03|d04|d05|d46|d80)|cortex-a(5|7|35|53|55|510|520)\b")


@dataclass(frozen=True, slots=True)
class HostCluster:
    cluster: Cluster
    online: frozenset[int]
    policies: tuple[CpufreqPolicy, ...]
    """Those with a CPU online, the one that gives the cluster its steps first."""


@dataclass(frozen=True, slots=True)
class _Group:
    cpus: frozenset[int]
    policies: tuple[CpufreqPolicy, ...] = ()
    design: str | None = None
    capacity: int | None = None
    compatible: str | None = None
    """The device tree's name for the cores, which outlasts their going offline."""
    place: tuple[str, ...] = ()
    """The package and the cluster that the firmware puts them in."""

    @property
    def khz(self) -> tuple[int, ...]:
        return self.policies[0].khz if self.policies else ()


def find_clusters(root: Path) -> tuple[HostCluster, ...]:
    """Every cluster in the tree, offline or not. A tree that says nothing gives one, named `all`."""
    folder = root / sysfs.CPU_FOLDER
    policies = find_policies(folder)
    present = sysfs.read_cpus(folder / "present") or frozenset(sysfs.numbered(folder, "cpu"))
    present = present.union(*(policy.cpus for policy in policies)) or frozenset(range(os.cpu_count() or 1))
    online = frozenset(
        cpu
        for cpu in sysfs.read_cpus(folder / "online") or present
        if sysfs.read(folder / f"cpu{cpu}/online") != "0"
    )
    designs = _designs(root, present)
    groups = [_describe(folder, designs, policy.cpus, policy) for policy in policies]
    loose = present.difference(*(policy.cpus for policy in policies))
    groups += [_describe(folder, designs, frozenset({cpu}), None) for cpu in sorted(loose)]
    silent = [group for group in groups if not group.cpus & online and _says_nothing(group)]
    groups = _merge_alike([group for group in groups if group not in silent])
    groups = _slowest_first(_place_offline(folder, groups, _all_cpus(silent)))
    return tuple(
        HostCluster(
            Cluster(name, tuple(sorted(group.cpus)), tuple(sorted({to_mhz(khz) for khz in group.khz}))),
            group.cpus & online,
            tuple(policy for policy in group.policies if policy.khz and policy.cpus & online),
        )
        for name, group in zip(ranked_names(len(groups)), groups, strict=True)
    )


def ranked_names(count: int) -> list[str]:
    """Names for `count` things of one kind, slowest first."""
    if count == 1:
        return ["all"]
    return ["little", *(f"mid{n}" if n > 1 else "mid" for n in range(1, count - 1)), "big"]


def _all_cpus(groups: Iterable[_Group]) -> frozenset[int]:
    return frozenset().union(*(group.cpus for group in groups))


def _says_nothing(group: _Group) -> bool:
    return not (group.policies or group.design or group.capacity or group.compatible)


def _describe(
    folder: Path, designs: Mapping[int, str], cpus: frozenset[int], policy: CpufreqPolicy | None
) -> _Group:
    def first(name: str) -> str:
        return next(filter(None, (sysfs.read(folder / f"cpu{cpu}" / name) for cpu in sorted(cpus))), "")

    compatible = first("of_node/compatible").partition("\0")[0]
    return _Group(
        cpus,
        (policy,) if policy else (),
        next((designs[cpu] for cpu in sorted(cpus) if cpu in designs), None),
        sysfs.to_int(first("cpu_capacity")) or None,
        None if compatible == "arm,armv8" else compatible or None,
        (first("topology/physical_package_id"), first("topology/cluster_id")),
    )


def _designs(root: Path, cpus: Iterable[int]) -> dict[int, str]:
    """What kind of core each is, where the kernel says: Arm's implementer and part, or Intel's P or E."""
    designs = {}
    for kind in ("cpu_core", "cpu_atom"):
        designs.update(dict.fromkeys(sysfs.read_cpus(root / "devices" / kind / "cpus"), kind))
    for cpu in cpus:
        if midr := sysfs.read(root / sysfs.CPU_FOLDER / f"cpu{cpu}/regs/identification/midr_el1"):
            designs[cpu] = midr[-8:-6] + midr[-4:-1]
    return designs or _designs_in_cpuinfo(root.parent / "proc/cpuinfo")


def _designs_in_cpuinfo(path: Path) -> dict[int, str]:
    """32-bit kernels, and 64-bit ones before 4.8, have no `midr_el1`."""
    if os.uname().machine == "x86_64" and path == Path("/proc/cpuinfo"):
        return {}  # It has no part numbers, and reading it wakes every CPU.
    designs = {}
    for block in sysfs.read(path).split("\n\n"):
        # Some old kernels list all processors, and then the part of whichever one is reading.
        numbers = re.findall(r"^processor\s*: ([0-9]{1,5})$", block, re.MULTILINE)
        parts = re.findall(r"^CPU (?:implementer|part)\s*: 0x(\w+)$", block, re.MULTILINE)
        if len(numbers) == 1 and len(parts) == 2:
            designs[int(numbers[0])] = "".join(parts)
    return designs


def _merge_alike(groups: list[_Group]) -> list[_Group]:
    merged: list[_Group] = []
    for group in sorted(groups, key=lambda group: (not group.khz, group.khz[-1:], min(group.cpus))):
        for index, other in enumerate(merged):
            if _alike(other, group):
                merged[index] = replace(
                    other, cpus=other.cpus | group.cpus, policies=other.policies + group.policies
                )
                break
        else:
            merged.append(group)
    return merged


def _alike(slower: _Group, faster: _Group) -> bool:
    kinds = [(slower.design, faster.design), (slower.compatible, faster.compatible)]
    known = [one == other for one, other in kinds if one and other]
    if not all(known):
        return False
    same_design, capacities = bool(known), sorted(filter(None, (slower.capacity, faster.capacity)))
    if len(capacities) == 2 and capacities[0] < _ALIKE_CAPACITY * capacities[1]:
        return False
    if slower.khz == faster.khz:
        # With nothing else to go by, two clusters of the firmware's are taken to hold different cores.
        clustered = all(group.policies and len(group.policies[0].cpus) > 1 for group in (slower, faster))
        return same_design or len(capacities) == 2 or not clustered or slower.place == faster.place
    if not slower.khz or not faster.khz:
        return same_design or len(capacities) == 2  # One is offline, and shows no clocks.
    binned = same_design or (slower.policies[0].continuous and faster.policies[0].continuous)
    return binned and slower.khz[0] == faster.khz[0] and slower.khz[-1] >= _ALIKE_TOP_CLOCK * faster.khz[-1]


def _place_offline(folder: Path, groups: list[_Group], silent: frozenset[int]) -> list[_Group]:
    """Offline CPUs that show nothing of themselves are either spare members of a cluster, or a whole one."""
    if not silent or not groups:
        return groups or [_Group(silent)]
    policies = [policy for group in groups for policy in group.policies]
    per_cpu = len(policies) > len(groups) and all(len(policy.cpus) == 1 for policy in policies)
    threads_off = sysfs.read(folder / "smt/control") in ("off", "forceoff")
    if not _fastest_is_missing(groups) and (per_cpu or threads_off or not policies):
        known = _all_cpus(groups)
        neighbour = {cpu: max((n for n in known if n < cpu), default=min(known)) for cpu in silent}
        return [
            replace(group, cpus=group.cpus | {cpu for cpu in silent if neighbour[cpu] in group.cpus})
            for group in groups
        ]
    # Two silent policies side by side cannot be told apart from one cluster with two policies.
    return [*groups, _Group(silent)]


def _fastest_is_missing(groups: list[_Group]) -> bool:
    """The kernel scales capacities so that the fastest core has 1024."""
    capacities = [group.capacity for group in groups if group.capacity]
    return bool(capacities) and max(capacities) < _ALIKE_CAPACITY * _FULL_CAPACITY


def _is_in_order(group: _Group) -> bool:
    return bool(_IN_ORDER.search(f"{group.design} {group.compatible}"))


def _slowest_first(groups: list[_Group]) -> list[_Group]:
    capacities = {group.capacity for group in groups}
    if None not in capacities and len(capacities) > 1:
        return sorted(groups, key=lambda group: (group.capacity, group.khz[-1:], min(group.cpus)))
    if all(group.khz for group in groups) or not any(group.khz for group in groups):
        if all(group.design in ("cpu_core", "cpu_atom") for group in groups):
            return sorted(groups, key=lambda group: (group.design == "cpu_core", group.khz[-1:]))
        if any(group.khz for group in groups):
            return sorted(groups, key=lambda group: (group.khz[-1], not _is_in_order(group), min(group.cpus)))
    unranked = [group for group in groups if not group.khz and not group.capacity]
    if len(unranked) in (0, len(groups)):
        return sorted(groups, key=lambda group: min(group.cpus))
    ranked = _slowest_first([group for group in groups if group not in unranked])
    last = _fastest_is_missing(ranked)
    for group in unranked:
        # With nothing else to go by: most machines number their slow cores first.
        before = sum(min(other.cpus) < min(group.cpus) for other in ranked)
        ranked.insert(len(ranked) if last else before, group)
    return ranked
