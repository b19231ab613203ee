"""Whether threads may be pinned here, and so need preload/masks.c. A program's start waits for this file."""

import os
from contextlib import suppress

from clmap.layer.loading import LAYER, preload

_PRELOAD = os.path.join(os.path.dirname(LAYER), "libclmap_masks.so")
_POLICY = "cpufreq/related_cpus"
_TRAITS = (
    *("cpu_capacity", "regs/identification/midr_el1", "of_node/compatible"),
    *(_POLICY, "cpufreq/cpuinfo_max_freq", "cpufreq/scaling_available_frequencies"),
)


def guard_masks(environment: dict[str, str]) -> None:
    """Keeps the program's new threads and children from inheriting a pinned thread's CPU mask."""
    if may_have_clusters():
        preload(environment, _PRELOAD)


def may_have_clusters() -> bool:
    """Whether any CPUs differ. Loading the code that finds clusters would keep the program waiting."""
    root = os.environ.get("CLMAP_SYSFS_ROOT") or "/sys"
    folder, first = f"{root}/devices/system/cpu", dict[str, bytes]()
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        for trait in _TRAITS:
            with suppress(OSError), open(f"{folder}/{name}/{trait}", "rb", buffering=0) as stream:
                value = stream.read()
                # A PC has a policy for each CPU.
                if first.setdefault(trait, value) != value and (
                    trait != _POLICY or not value.strip().isdigit()
                ):
                    return True
    # Intel's hybrids can show clusters where no trait differs.
    return os.path.exists(f"{root}/devices/cpu_atom")
