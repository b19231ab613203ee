"""Finds the cpufreq policies: the sets of CPUs that share one clock."""

from dataclasses import dataclass, replace
from pathlib import Path

from clmap.hardware.linux import sysfs

_MEASURING_DRIVERS = ("intel", "amd", "acpi", "cppc", "tegra194")
_UNKNOWN_LATENCY_NS = 4294967295


@dataclass(frozen=True, slots=True)
class CpufreqPolicy:
    folder: Path
    cpus: frozenset[int]
    khz: tuple[int, ...]
    """Steps in rising order. Empty where the policy does not answer."""
    continuous: bool
    """The driver lists no steps: `khz` holds its limits, and it takes any clock between them."""
    latency_s: float
    measures_clock: bool = False
    """Its current clock is an average from counters, which follows the load more than the setting."""


def to_mhz(khz: int) -> int:
    return (khz + 500) // 1000


def find_policies(cpu_folder: Path) -> list[CpufreqPolicy]:
    """Each policy once, through the first of its folders that gives steps."""
    folders = [
        *sysfs.numbered(cpu_folder / "cpufreq", "policy").items(),
        *((cpu, path / "cpufreq") for cpu, path in sysfs.numbered(cpu_folder, "cpu").items()),
    ]
    policies: list[CpufreqPolicy] = []
    covered: set[int] = set()
    partial: list[CpufreqPolicy] = []
    for cpu, folder in folders:
        if cpu in covered or (policy := _read_policy(cpu, folder)) is None:
            continue
        if sysfs.read_cpus(folder / "related_cpus") and policy.khz:
            policy = replace(policy, cpus=policy.cpus - covered)
            policies.append(policy)
            covered |= policy.cpus
        else:
            partial.append(policy)
    # A CPU that is going offline shows only part of its policy. That counts when no sibling shows more.
    for policy in sorted(partial, key=lambda policy: not policy.khz):
        if not policy.cpus & covered:
            policies.append(policy)
            covered |= policy.cpus
    return sorted(policies, key=lambda policy: min(policy.cpus))


def _read_policy(cpu: int, folder: Path) -> CpufreqPolicy | None:
    cpus = sysfs.read_cpus(folder / "related_cpus") or sysfs.read_cpus(folder / "affected_cpus")
    listed = _frequencies(sysfs.read(folder / "scaling_available_frequencies").split()) or _frequencies(
        [line.split()[0] for line in sysfs.read(folder / "stats/time_in_state").splitlines() if line.strip()]
    )
    boosted = _frequencies(sysfs.read(folder / "scaling_boost_frequencies").split())
    if listed and boosted:
        switch = sysfs.read(folder / "boost") or sysfs.read(folder.parent.parent / "cpufreq/boost")
        listed = tuple(sorted({*listed, *boosted} if switch == "1" else set(listed) - set(boosted)))
    khz = listed or _frequencies([sysfs.read(folder / f"cpuinfo_{end}_freq") for end in ("min", "max")])
    if not cpus and not khz:
        return None
    latency_ns = sysfs.read_int(folder / "cpuinfo_transition_latency") or 0
    latency_s = latency_ns * 1e-9 if 0 < latency_ns < _UNKNOWN_LATENCY_NS else 0.0
    continuous = bool(khz) and not listed
    measures = continuous or sysfs.read(folder / "scaling_driver").startswith(_MEASURING_DRIVERS)
    return CpufreqPolicy(folder, cpus | {cpu}, khz, continuous, latency_s, measures)


def _frequencies(words: list[str]) -> tuple[int, ...]:
    numbers = {int(word) for word in words if word.isascii() and word.isdigit() and len(word) < 10}
    return tuple(sorted(khz for khz in numbers if khz >= 1000))
