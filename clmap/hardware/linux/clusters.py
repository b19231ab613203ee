"""Groups the machine's CPUs into named clusters, slowest first."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from clmap.core.topology import Cluster
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.policies import Policy, find_policies, to_mhz

_FULL_CAPACITY = 1024
# Cores of one design are binned: their capacities and top clocks differ by a few percent.
_ALIKE_CAPACITY = 0.93
_ALIKE_TOP_CLOCK = 0.93


@dataclass(frozen=True, slots=True)
class HostCluster:
    cluster: Cluster
    online: frozenset[int]
    policies: tuple[Policy, ...]
    """Those with a CPU online, the one that gives the cluster its steps first."""


@dataclass(frozen=True, slots=True)
class _Group:
    cpus: frozenset[int]
    policies: tuple[Policy, ...] = ()
    design: str | None = None
    capacity: int | None = None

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
    groups = [_describe(root, policy.cpus, policy) for policy in policies]
    loose = present.difference(*(policy.cpus for policy in policies))
    groups += [_describe(root, frozenset({cpu}), None) for cpu in sorted(loose)]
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
    return not group.policies and group.design is None and group.capacity is None


def _describe(root: Path, cpus: frozenset[int], policy: Policy | None) -> _Group:
    folder = root / sysfs.CPU_FOLDER
    designs = (_design(root, cpu) for cpu in sorted(cpus))
    capacities = (sysfs.read_int(folder / f"cpu{cpu}/cpu_capacity") for cpu in sorted(cpus))
    return _Group(
        cpus,
        (policy,) if policy else (),
        next(filter(None, designs), None),
        next(filter(None, capacities), None),
    )


def _design(root: Path, cpu: int) -> str | None:
    """What kind of core this is, where the kernel says: Arm's part number, or Intel's P or E."""
    midr = sysfs.read(root / sysfs.CPU_FOLDER / f"cpu{cpu}/regs/identification/midr_el1")
    if midr:
        return midr[-8:-6] + midr[-4:-1]  # Implementer and part, without the revision.
    kinds = ("cpu_core", "cpu_atom")
    return next((kind for kind in kinds if cpu in sysfs.read_cpus(root / "devices" / kind / "cpus")), None)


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
    if slower.design and faster.design and slower.design != faster.design:
        return False
    if slower.capacity and faster.capacity:
        low, high = sorted((slower.capacity, faster.capacity))
        if low < _ALIKE_CAPACITY * high:
            return False
    same_design = slower.design is not None and slower.design == faster.design
    if slower.khz == faster.khz:
        return True
    if not slower.khz or not faster.khz:
        return same_design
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


def _slowest_first(groups: list[_Group]) -> list[_Group]:
    capacities = {group.capacity for group in groups}
    if None not in capacities and len(capacities) > 1:
        return sorted(groups, key=lambda group: (group.capacity, group.khz[-1:], min(group.cpus)))
    if all(group.khz for group in groups) or not any(group.khz for group in groups):
        if all(group.design in ("cpu_core", "cpu_atom") for group in groups):
            return sorted(groups, key=lambda group: (group.design == "cpu_core", group.khz[-1:]))
        if any(group.khz for group in groups):
            return sorted(groups, key=lambda group: (group.khz[-1], min(group.cpus)))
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
