"""Settings checked against the platform and the model that they name. Nothing is changed or written."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.errors import InputError, warn_once
from clmap.core.files import state_dir
from clmap.core.settings import Settings
from clmap.core.topology import Topology
from clmap.hardware.linux.devices import FoundDevice
from clmap.hardware.linux.pinning import Pinner, Thread
from clmap.hardware.linux.sysfs import sysfs_root
from clmap.hardware.platforms import open_platform
from clmap.hardware.protocol import Mask, ModelledPlatform, RealPlatform
from clmap.layer.loading import HISTORY
from clmap.layer.start_record import Plans, needs_mapper
from clmap.mapper.execution.early_leases import EarlyLeases, caps_of
from clmap.policy.prediction import ANY

if TYPE_CHECKING:
    from clmap.mapper.execution.simulated_caps import SimulatedCaps
    from clmap.policy.models.model import Model


@dataclass(eq=False)
class SharedPlatform:
    """The processes of one program take turns with one real machine."""

    platform: RealPlatform | ModelledPlatform
    topology: Topology
    """Without the devices that are targets only when they are asked for."""
    pinner: Pinner | None
    users: dict[int, Callable[[], None]] = field(default_factory=dict)
    """By process: what revokes its grants."""
    busy_until_s: float = 0.0
    """Until when any of them may have a launch in flight, on the clock of `time.monotonic`."""

    def revoke_grants(self, *, but: int | None = None) -> None:
        for pid in self.users.keys() - {but}:
            self.users[pid]()

    def note_pinned(self, thread: Thread) -> None:
        if self.pinner is not None:
            self.pinner.adopt(thread)

    def leave(self, pid: int) -> None:
        self.users.pop(pid, None)
        if not self.users:
            self.platform.close()
        elif self.pinner is not None and not self.platform.simulated:
            self.pinner.release(pid)
            self.platform.serve(self.users)


class Platforms:
    def __init__(self) -> None:
        self.caller = Thread(0, 0)
        """The launching thread that a platform is now speaking of."""
        self.early_leases = EarlyLeases()
        self._real: dict[Any, SharedPlatform] = {}

    def forget(self) -> None:
        self._real.clear()

    def open(self, settings: Settings, devices: Mapping[str, FoundDevice], allowed: Mask) -> SharedPlatform:
        terms = settings.dry_run, settings.meter, settings.base_w, settings.hold, caps_of(settings)
        key = settings.platform, *terms, *devices.items(), allowed
        self.early_leases.make_way()
        if key in self._real and self._real[key].users:
            return self._real[key]
        pinners = []

        def make_pinner(cpus: Mapping[str, Mask]) -> Pinner:
            pinners.append(Pinner(cpus, lambda: self.caller))
            return pinners[0]

        platform = open_platform(
            settings.platform,
            dry_run=settings.dry_run,
            meter=settings.meter,
            base_w=settings.base_w,
            hold=settings.hold,
            caps=caps_of(settings),
            devices=devices,
            allowed=allowed,
            pinner=make_pinner,
        )
        shared = SharedPlatform(platform, platform.topology, next(iter(pinners), None))
        if not platform.simulated:
            self._real = {other: kept for other, kept in self._real.items() if kept.users} | {key: shared}
        return shared


def check_files(settings: Settings) -> None:
    """What can be checked before the program's code has had its say."""
    if settings.model is not None:
        from clmap.policy.models.model import load_model

        load_model(settings.model)
    if settings.platform != "host":
        from clmap.hardware.description import load_description

        load_description(settings.platform.removeprefix("host:"))


def needs_devices(settings: Settings) -> bool:
    """Whether they can be checked only once the drivers have been loaded."""
    # A device's id starts with its kind.
    of_devices = tuple(x for x in settings.hold if x[0].startswith(("cpu", "gpu", "accelerator")))
    rest = settings._replace(hold=of_devices, max_temp=None, max_power=None)
    if rest.goal.needs_energy and not rest._replace(goal=Goal.RUNTIME).depends_on_machine:
        from clmap.hardware.linux.leasing.lease import Lease
        from clmap.hardware.linux.metering import ActiveMeters

        # A power model is for certain devices, but a meter serves any.
        return not ActiveMeters(Lease(sysfs_root()), rest.meter, dry_run=rest.dry_run).meters
    return rest.depends_on_machine


def allowed_cpus(pid: int) -> Mask:
    try:
        return Mask(os.sched_getaffinity(pid))
    except OSError:
        return Mask(os.sched_getaffinity(0))


class Setup:
    def __init__(self, settings: Settings, shared: SharedPlatform, plans: Plans) -> None:
        """`plans` are those of the start record."""
        self.settings = settings
        self.shared = shared
        self.platform = platform = shared.platform
        self.device_ids = [device.id for device in shared.topology.devices]
        self.plan = (
            self._read_plan(plans.get(self.plan_key, {})) if plans and not needs_mapper(settings) else {}
        )
        """By the key of each route. An earlier run has checked the goal and the model for it."""
        for config in filter(None, [settings.fixed, *(config for _, config in settings.pin)]):
            if not platform.simulated and config.device in platform.all_devices:
                platform.include(config.device)
            platform.topology.check(config)
        if not self.plan:
            self.check_goal(settings.goal)
        if settings.hold and platform.simulated:
            warn_once("`hold` is for a real machine, so this simulated run holds no clock.")
        self.simulated_caps: SimulatedCaps | None = None
        if platform.simulated and any(caps_of(settings)):
            from clmap.mapper.execution import simulated_caps

            self.simulated_caps = simulated_caps.SimulatedCaps(platform, settings)

    @property
    def chooses(self) -> bool:
        return self.settings.policy in ("auto", "svm", "cost")

    def check_goal(self, goal: Goal) -> None:
        if goal.needs_energy and not self.platform.simulated and not self.platform.can_price_energy:
            problem = f"the {goal} goal needs energy figures, but {self.platform.energy_gap}."
            if self.settings.deadline:
                problem += (
                    " A deadline implies that goal; with the goal `runtime`, late frames are only counted."
                )
            raise InputError(f"{problem} See `clmap doctor`.")
        # Where the model lacks the goal, `auto` can still learn it from history.
        if self.model and self.chooses and (self.settings.policy != "auto" or self.settings.model):
            self.model.check_goal(goal)

    def history_path(self) -> Path:
        """One file for this machine with these drivers."""
        assert not self.platform.simulated
        drivers = [self.platform.driver_version(device_id) for device_id in self.device_ids]
        digest = hashlib.sha256(repr((self.shared.topology, drivers)).encode()).hexdigest()
        return Path(os.environ.get(HISTORY) or state_dir() / "history") / f"{digest[:16]}.json"

    @cached_property
    def plan_key(self) -> str:
        """Under which its plan is left for runs with no log. Empty if its other settings need a learner."""
        if needs_mapper(settings := self.settings.unlogged):
            return ""
        return hashlib.sha256(repr((settings, self.history_path().name)).encode()).hexdigest()[:16]

    def header(self) -> dict[str, Any]:
        model = self.settings.log and self.model
        return {
            "platform": self.shared.topology.to_json(),
            "simulated": self.platform.simulated,
            "model": model and {"path": str(model.path), "source": model.source.value},
            "dry_run": self.settings.dry_run,
        }

    def _read_plan(self, texts: Mapping[str, str]) -> dict[str, Configuration]:
        """Empty if it is damaged."""
        try:
            plan = {key: Configuration.parse(text) for key, text in texts.items()}
            for config in set(plan.values()):
                if config.cluster != ANY:
                    self.shared.topology.check(config)
        except InputError:
            return {}
        return plan

    @cached_property
    def model(self) -> "Model | None":
        settings, topology = self.settings, self.shared.topology
        if settings.model is None and (settings.policy == "home" or settings.fixed):
            return None
        # Shipped models are all for boards with clock steps, and NumPy takes 0.1 s to load.
        is_board = self.platform.simulated or any(cluster.mhz for cluster in topology.clusters)
        if settings.model is None and not is_board and not (state_dir() / "models").exists():
            return None
        from clmap.policy.models.model import find_model

        return find_model(topology, simulated=self.platform.simulated, path=settings.model)
