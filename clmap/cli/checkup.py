"""What `clmap doctor` finds: the machine's parts, and each gap with its fix."""

import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from clmap.cli.ways_in import Attempt, try_ways_in
from clmap.core.errors import ClmapError
from clmap.core.files import state_dir
from clmap.core.settings import Settings
from clmap.hardware.constants import Need
from clmap.hardware.description import Description
from clmap.hardware.linux import cpufreq, meters, missing_gpu, sysfs, thermal
from clmap.hardware.linux.device_tree import TYPICAL_GPU
from clmap.hardware.linux.machine import Inventory, find_machine
from clmap.hardware.linux.metering import missing_rails
from clmap.hardware.linux.meters.sensors import Counter, Meter, PowerSupply
from clmap.hardware.linux.permissions import LOAD_USERSPACE, clock_rule, sensor_rule
from clmap.hardware.linux.power_model import (
    find_description,
    installed_platform_path,
    undescribed_devices,
    users_description,
)
from clmap.hardware.linux.run_folders import has_service
from clmap.keeper.custody import is_abandoned
from clmap.keeper.restore_record import SCOPES

_METER_WAIT_S = 5.0
_PROBE = "kernel void probe(global float *a) { a[get_global_id(0)] = sqrt(a[0]); }"


@dataclass(frozen=True, slots=True)
class Gap:
    topic: str
    problem: str
    fix: str
    commands: str = ""


@dataclass(slots=True)
class Checkup:
    machine: Inventory
    settings: Settings
    users_file: Description | None = None
    meters: dict[Meter, float | None] = field(default_factory=dict)
    """The set that a run would use, and the watts that each reads now."""
    power_model: str | None = None
    base_w: float | None = None
    ways_in: list[Attempt] = field(default_factory=list)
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
                    "clock_control": self._control(cpufreq.common_method(found.policies))
                    if found.policies
                    else None,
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
                    "target": not found.emulated and not found.fault,
                    "fault": found.fault,
                    **self._device_clock(device_id),
                }
                for device_id, found in self.machine.devices.items()
            ],
            "devfreq": [
                {
                    "name": node.name,
                    "role": node.role,
                    "mhz": node.mhz,
                    "devices": [name for name, its in self.machine.device_nodes.items() if its == node],
                }
                for node in self.machine.nodes
            ],
            "meters": [
                {"kind": x.kind, "name": x.name, "path": str(x.path), "period_s": x.period_s, "watts": watts}
                for x, watts in self.meters.items()
            ],
            "temperature_c": thermal.temperature_c(self.machine.root),
            "power_model": self.power_model,
            "base_w": self.base_w,
            "ways_in": [asdict(attempt) for attempt in self.ways_in],
            "clang": self.clang,
            "model": self.model,
            "gaps": [asdict(gap) for gap in self.gaps],
        }

    def _control(self, own_method: str | None) -> str | None:
        return "service" if has_service(self.machine.root) else own_method

    def _device_clock(self, device_id: str) -> dict[str, Any]:
        if (node := self.machine.device_nodes.get(device_id)) is None:
            return {}
        control = self._control("limits" if node.limit_files.are_writable() else None)
        return {"mhz": self.machine.device(device_id).mhz, "devfreq": node.name, "clock_control": control}


def check_up(settings: Settings) -> Checkup:
    """Changes no setting. Whatever is wrong with the machine is a gap, not an error."""
    try:
        users = users_description(settings.platform[5:] if settings.platform.startswith("host:") else None)
        checkup = Checkup(find_machine(users), settings, users)
    except (ClmapError, OSError) as error:
        checkup = Checkup(find_machine(), settings)
        checkup.gaps.append(Gap("platform", str(error), "Correct the file, or delete it."))
    for check in (
        _leftovers,
        _drivers,
        _ways_in,
        _gpu,
        _clusters,
        _clocks,
        _caps,
        _meters,
        _power_model,
        _clang,
        _model,
    ):
        checkup.gaps += check(checkup)
    return checkup


def _leftovers(checkup: Checkup) -> Iterator[Gap]:
    for scope in SCOPES:
        if is_abandoned(checkup.machine.root, scope, state_dir()):
            problem = f"A run that was killed, or refused, left the {scope.replace('-', ' ')} changed."
            yield Gap("restore", problem, "Put them back:", "clmap restore")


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
    for device_id, found in checkup.machine.devices.items():
        if found.fault:
            problem = f"No launch is moved to {device_id}: {found.fault}."
            yield Gap("driver", problem, "Install Mesa 25 or later, as Debian 13 has.")


def _ways_in(checkup: Checkup) -> Iterator[Gap]:
    try:
        checkup.ways_in = try_ways_in()
    except ClmapError as error:
        yield Gap("layer", "No launch can be mapped.", str(error))
    if failed := [attempt for attempt in checkup.ways_in if attempt.problem]:
        yield Gap(
            "layer",
            " ".join(f"No launch through the {x.library} library is mapped: {x.problem}." for x in failed),
            "Install a loader that takes layers, such as ocl-icd 2.3 or later:",
            "sudo apt install ocl-icd-libopencl1",
        )


def _gpu(checkup: Checkup) -> Iterator[Gap]:
    machine = checkup.machine
    gpus = [device.id for device in machine.topology.devices if device.kind == "gpu"]
    if not gpus and (gpu := missing_gpu.find_kernel_gpu(machine.root)):
        causes = missing_gpu.causes(gpu)
        driver = f", with the {gpu.driver} driver" if gpu.driver else ""
        yield Gap(
            "gpu",
            f"The kernel has a GPU ({gpu.name}{driver}), and OpenCL shows none.",
            " ".join(cause.problem for cause in causes),
            "\n".join(cause.command for cause in causes if cause.command),
        )
    spare = [
        x.name for x in machine.nodes if x.role in ("gpu", "other") and x not in machine.device_nodes.values()
    ]
    if spare and (unclocked := [name for name in gpus if name not in machine.device_nodes]):
        yield Gap(
            "gpu",
            f"No devfreq node is known to set the clock of {unclocked[0]}.",
            f'If one of {", ".join(spare)} does, write devfreq = "NODE" under [devices.{unclocked[0]}] in:',
            "clmap doctor --write-platform",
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
    nodes = list(checkup.machine.device_nodes.values())
    known_nodes = [node for node in checkup.machine.nodes if node.role != "other"]
    permitted = [*map(cpufreq.methods, policies), *(node.limit_files.are_writable() for node in nodes)]
    if not all(permitted) and not has_service(checkup.machine.root):
        yield Gap(
            "permission",
            "No permission to set clocks. Affinity and device choice still work.",
            "Run `clmap service` as root and join the clmap group. Or install this rule, then log in again "
            "(a container needs /sys mounted read-write):",
            # A GPU whose OpenCL driver is yet to be installed will need its node too, and `hold` the others.
            clock_rule(checkup.machine.root, policies, nodes + known_nodes),
        )


def _caps(checkup: Checkup) -> Iterator[Gap]:
    if not thermal.read_cooling(checkup.machine.root, thermal.CPU_COOLING).is_active:
        return
    for found in checkup.machine.clusters:
        for policy in found.policies:
            if (
                cpufreq.methods(policy) == ["limits"]
                and cpufreq.limit_files(policy).read()[1] < policy.khz[-1]
            ):
                loaded = cpufreq.offers_userspace(policy)
                yield Gap(
                    "cap",
                    f"A thermal cap hides the {found.cluster.name} cluster's limits. While it lasts, a run "
                    "that has not yet read them leaves that clock alone.",
                    "Cool the board; or run as root, or under a governor with no tunables (`performance`)."
                    if loaded
                    else "Cool the board, or load the userspace governor, which needs no limits:",
                    "" if loaded else LOAD_USERSPACE,
                )
                break


def _meters(checkup: Checkup) -> Iterator[Gap]:
    root, setting = checkup.machine.root, checkup.settings.meter
    sets = meters.candidates(root, setting)
    usable = next((found for found in sets if not meters.problems(found, is_named=bool(setting))), [])
    checkup.meters = {meter: _watts_now(meter) for meter in usable}
    for meter in usable:
        if meter.fault:
            problem = f"The meter {meter.name!r} failed: {meter.fault}."
            yield Gap("sensor", problem, "A command must print watts, a line at a time.")
            checkup.meters = {}
    if not setting and (rails := missing_rails(usable)):
        problem = f"Measured energy leaves out the rails with no sensor: {', '.join(rails)}."
        yield Gap("sensor", problem, "Check that the device tree lists all four INA231 sensors.")
    for found in [] if usable else sets:
        problems = meters.problems(found, is_named=bool(setting))
        meter, why = next(iter(problems.items()))
        problem = f"The {meter.kind} sensor {meter.name} cannot be used: {why}."
        if any(meters.NO_PERMISSION in why for why in problems.values()):
            yield Gap(
                "permission", problem, "Install this rule, then log in again:", sensor_rule(root, found)
            )
        elif meters.NOT_THE_BOARDS in why:
            yield Gap(
                "sensor", problem, "To use it all the same, name it:", f"export CLMAP_METER={meter.path}"
            )
        else:
            unplug = isinstance(meter, PowerSupply)
            yield Gap(
                "sensor", problem, "Run on the battery." if unplug else "Look for its driver in `dmesg`."
            )


def _watts_now(meter: Meter) -> float | None:
    def is_ready() -> bool:
        meter.read()
        return meter.knows_period or bool(meter.fault)

    meter.start()
    try:
        sysfs.wait_until(is_ready, _METER_WAIT_S)
        return None if isinstance(meter, Counter) else meter.read()
    finally:
        meter.stop()


def _power_model(checkup: Checkup) -> Iterator[Gap]:
    if any(gap.topic == "platform" for gap in checkup.gaps):
        return
    found = find_description(checkup.machine, checkup.users_file)
    description = found.with_base_w(checkup.settings.base_w) if found else None
    file = checkup.users_file.path if checkup.users_file else installed_platform_path()
    write = "" if checkup.users_file else "clmap doctor --write-platform"
    if description and description.has_power:
        checkup.power_model, checkup.base_w = str(description.path), description.values()["host"]["base_w"]
        for section, own in description.constants.items():
            if not checkup.meters and "core_w" in own and own["core_w"].note == TYPICAL_GPU:
                problem = (
                    f"The device tree has no power coefficient for the GPU, so one {TYPICAL_GPU} stands in."
                )
                yield Gap("sensor", problem, f"Give {section}.core_w in {file}.", write)
        for device in [] if checkup.meters else undescribed_devices(description, checkup.machine.topology):
            problem = f"The power model has no watts for {device.id}, so its launches get no energy."
            fix = (
                f'Add [devices.{device.id}] to {file}, with kind = "{device.kind}", cores, idle_w and core_w.'
            )
            yield Gap("sensor", problem, fix, write)
    elif not checkup.meters:
        problem = (
            "There is no energy sensor to use and no power model, so the energy and edp goals are refused."
        )
        needed = (description or Description(file, checkup.machine.topology, {})).missing(Need.POWER)
        fix = (
            f"Name a meter with CLMAP_METER, or give these figures in {file}: {', '.join(needed)}. "
            "At its top clock, idle_w is that part's watts when idle, and core_w what one busy core adds."
        )
        yield Gap("sensor", problem, fix, write)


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

    train = "clmap learn  # or: clmap collect --quick --out table.csv && clmap train table.csv"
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
