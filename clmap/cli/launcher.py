"""Starts a mapper, and runs a program with the layer in its way.

A Python program takes this process's place, so it keeps the pid, and its argv, `__main__`, tracebacks and
exit are Python's own. Any other runs as a child: it may be a script, or crash, and the log must still be
complete when the command ends.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from clmap.cli.program import Command, start_mapper
from clmap.cli.supervisor import become, end_as, supervise
from clmap.core.errors import InputError
from clmap.layer import loading

_STARTUP = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "dropin", "startup")
_TRAITS = ("cpufreq/related_cpus", "cpu_capacity", "regs/identification/midr_el1", "of_node/compatible")


def launch(
    program: Command,
    *,
    ending: str = "plain",
    sets_machine: bool = True,
    check: Callable[[dict[str, str]], None] = lambda environment: None,
) -> NoReturn:
    """`check` gets the program's environment once the mapper is starting, and may raise `InputError`."""
    environment = start_mapper(ending=ending)
    try:
        if sets_machine:
            guard_masks(environment)
        check(environment)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        if program.is_python:
            become(program, environment)
        status = supervise(program, environment)
    except (InputError, OSError):
        loading.request({}, ask="conclude", quietly=True)
        raise
    loading.request({}, ask="conclude")
    end_as(status)


def guard_masks(environment: dict[str, str]) -> None:
    """Keeps a Python program's new threads and children from inheriting a pinned thread's mask."""
    if _has_clusters():
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, environment.get("PYTHONPATH")]))


def _has_clusters() -> bool:
    if _cpus_are_alike(os.environ.get("CLMAP_SYSFS_ROOT") or "/sys"):
        return False
    from clmap.hardware.linux import clusters, sysfs

    return len(clusters.find_clusters(sysfs.sysfs_root())) > 1


def _cpus_are_alike(root: str) -> bool:
    """A quick look, since the program waits while the code that finds clusters is loaded."""
    folder, found = f"{root}/devices/system/cpu", set()
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        for trait in _TRAITS:
            with suppress(OSError), open(f"{folder}/{name}/{trait}", "rb") as stream:
                found.add((trait, stream.read()))
    # Intel's hybrids, and cpufreq's policies, can show clusters where no trait differs.
    needs_search = os.path.exists(f"{root}/devices/cpu_atom") or os.path.exists(f"{folder}/cpufreq/policy0")
    each_trait_has_one_value = len(found) == len(dict(found))
    return each_trait_has_one_value and not needs_search
