"""What `clmap doctor` finds: the machine's parts, and each gap with its fix."""

import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from clmap.core.errors import ClmapError
from clmap.hardware.linux import cpufreq, meters
from clmap.hardware.linux.custody import is_abandoned
from clmap.hardware.linux.machine import Machine, find_machine
from clmap.hardware.linux.metering import missing_rails
from clmap.hardware.linux.meters import Meter
from clmap.hardware.linux.permissions import clock_rule, sensor_rule
from clmap.hardware.linux.power_model import find_description, installed_description, installed_platform_path
from clmap.hardware.linux.restore_record import SCOPES

_PROBE = "kernel void probe(global float *a) { a[get_global_id(0)] = sqrt(a[0]); }"


@dataclass(frozen=True, slots=True)
class Gap:
    topic: str
    problem: str
    fix: str
    commands: str = ""


@dataclass(slots=True)
class Checkup:
    machine: Machine
    meters: list[Meter] = field(default_factory=list)
    """The set that a run would use."""
    power_model: str | None = None
    clang: str | None = None
    model: dict[str, Any] | None = None
    gaps: list[Gap] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "clusters": [
                {
                    **asdict(found.cluster),
                    "online": sorted(found.online),
                    "usable": bool(found.online & self.machine.allowed),
                    "clock_control": cpufreq.common_method(found.policies),
                }
                for found in self.machine.clusters
            ],
            "devices": [
                {
                    "id": device_id,
                    "name": found.name,
                    "kind": found.kind,
                    "driver": found.driver,
                    "driver_version": found.driver_version,
                    "compute_units": found.compute_units,
                    "target": not found.emulated,
                }
                for device_id, found in self.machine.devices.items()
            ],
            "meters": [
                {"kind": meter.kind, "name": meter.name, "path": str(meter.path), "period_s": meter.period_s}
                for meter in self.meters
            ],
            "temperature_c": meters.temperature_c(self.machine.root),
            "power_model": self.power_model,
            "clang": self.clang,
            "model": self.model,
            "gaps": [asdict(gap) for gap in self.gaps],
        }


def check_up() -> Checkup:
    """Changes no setting. Whatever is wrong with the machine is a gap, not an error."""
    try:
        checkup = Checkup(find_machine(installed_description()))
    except ClmapError as error:
        checkup = Checkup(
            find_machine(), gaps=[Gap("platform", str(error), "Correct the file, or delete it.")]
        )
    for check in (_leftovers, _drivers, _clusters, _clocks, _energy, _clang, _model):
        checkup.gaps += check(checkup)
    return checkup


def _leftovers(checkup: Checkup) -> Iterator[Gap]:
    for scope in SCOPES:
        if is_abandoned(checkup.machine.root, scope):
            yield Gap("restore", f"A killed run left the {scope} changed.", "Put them back:", "clmap restore")


def _drivers(checkup: Checkup) -> Iterator[Gap]:
    devices = checkup.machine.topology.devices
    install = "sudo apt install pocl-opencl-icd"
    if not devices:
        fix = "Install your GPU's OpenCL driver, and PoCL for the CPU:"
        if vendors := os.environ.get("OCL_ICD_VENDORS"):
            fix = f"OCL_ICD_VENDORS hides every driver that is not in {vendors}. {fix}"
        yield Gap("driver", "No OpenCL driver offers a real device.", fix, install)
    elif all(device.kind != "cpu" for device in devices):
        yield Gap(
            "driver", "There is no CPU driver, so kernels cannot run on the CPU.", "Install PoCL:", install
        )


def _clusters(checkup: Checkup) -> Iterator[Gap]:
    for found in checkup.machine.clusters:
        name, cpus = found.cluster.name, found.cluster.cpus
        if not found.online:
            command = f"sudo chcpu --enable {','.join(map(str, cpus))}"
            yield Gap("cluster", f"The {name} cluster is offline.", "Bring it online:", command)
        elif not found.online & checkup.machine.allowed:
            problem = f"This process may not run on the {name} cluster, so it is never chosen."
            yield Gap("cluster", problem, "Widen the cpuset of the container or service, or drop `taskset`.")


def _clocks(checkup: Checkup) -> Iterator[Gap]:
    policies = [policy for found in checkup.machine.clusters for policy in found.policies]
    if not policies:
        yield Gap(
            "clocks",
            "This machine has no cpufreq, so its clocks cannot be set.",
            "Affinity and device choice still work. Virtual machines have none; on a board, load its driver.",
        )
    elif barred := [policy for policy in policies if not cpufreq.method(policy)]:
        yield Gap(
            "permission",
            "No permission to set clocks. Affinity and device choice still work.",
            "Install this tmpfiles rule, then log in again (a container needs /sys mounted read-write):",
            clock_rule(checkup.machine.root, barred),
        )


def _energy(checkup: Checkup) -> Iterator[Gap]:
    root = checkup.machine.root
    sets = meters.find_meters(root)
    checkup.meters = next((found for found in sets if not meters.problems(found)), [])
    if rails := missing_rails(checkup.meters):
        problem = f"Measured energy leaves out the rails with no sensor: {', '.join(rails)}."
        yield Gap("sensor", problem, "Check that the device tree lists all four INA231 sensors.")
    for found in [] if checkup.meters else sets:
        problems = meters.problems(found)
        meter, why = next(iter(problems.items()))
        problem = f"The {meter.kind} sensor {meter.name} cannot be used: {why}."
        if barred := [meter for meter, why in problems.items() if meters.NO_PERMISSION in why]:
            fix = "Install this tmpfiles rule, then log in again:"
            yield Gap("permission", problem, fix, sensor_rule(root, barred))
        else:
            unplug = isinstance(meter, meters.PowerSupply)
            yield Gap(
                "sensor", problem, "Run on the battery." if unplug else "Look for its driver in `dmesg`."
            )
    yield from _power_model(checkup)


def _power_model(checkup: Checkup) -> Iterator[Gap]:
    if any(gap.topic == "platform" for gap in checkup.gaps):
        return
    description = find_description(checkup.machine.topology)
    if description and description.has_power:
        checkup.power_model = str(description.path)
    elif not checkup.meters:
        problem = (
            "There is no energy sensor to use and no power model, so the energy and edp goals are refused."
        )
        if description:
            yield Gap("sensor", problem, f"Fill in the watts in {installed_platform_path()}.")
        else:
            fix = "Write a starting platform file, and fill in its watts:"
            yield Gap("sensor", problem, fix, "clmap doctor --write-platform")


def _clang(checkup: Checkup) -> Iterator[Gap]:
    try:
        from clmap.analysis.program import analyse, frontend_name

        analyse(_PROBE)
        checkup.clang = frontend_name()
    except (ClmapError, ImportError, OSError) as error:
        yield Gap(
            "clang",
            f"Kernels cannot be analysed, so they stay on their home device: {error}",
            "Install llvmlite and a clang, or point CLMAP_CLANG at a clang no newer than llvmlite's LLVM:",
            # There are no 32-bit wheels of llvmlite.
            "pip install llvmlite ziglang==0.13.0"
            if sys.maxsize > 2**32
            else "sudo apt install python3-llvmlite clang-14",
        )


def _model(checkup: Checkup) -> Iterator[Gap]:
    from clmap.policy.models.model import find_model

    train = "clmap collect --quick --out table.csv && clmap train table.csv"
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = find_model(checkup.machine.topology, simulated=False, path=None)
    except ClmapError as error:
        yield Gap("model", str(error), "Train another:", train)
        return
    if model is None:
        yield Gap("model", "There is no model for this machine.", "Measure it and train one:", train)
        return
    checkup.model = {"path": str(model.path), "source": str(model.source), "goals": [*map(str, model.goals)]}
    for warning in caught:
        yield Gap("model", str(warning.message).removeprefix("clmap: "), "Train another:", train)
