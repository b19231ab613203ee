"""Settings checked against the platform and the model that they name. Nothing is changed or written."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.core.files import state_dir
from clmap.core.settings import Settings
from clmap.core.topology import Topology
from clmap.hardware.platforms import open_platform

if TYPE_CHECKING:
    from clmap.policy.models.model import Model


class Setup:
    def __init__(self, settings: Settings, earlier: "Setup | None") -> None:
        self.settings = settings
        self.platform: Any
        self.topology: Topology
        """Without the devices that are targets only when asked for."""
        if earlier and (earlier.settings.platform, earlier.settings.dry_run) == (
            settings.platform,
            settings.dry_run,
        ):
            self.platform, self.topology = earlier.platform, earlier.topology
        else:
            self.platform = open_platform(settings.platform, dry_run=settings.dry_run)
            self.topology = self.platform.topology
        self.device_ids = [device.id for device in self.topology.devices]
        self.model = self._find_model()
        for config in filter(None, [settings.fixed, *(config for _, config in settings.pin)]):
            if not self.platform.simulated and config.device in self.platform.all_devices:
                self.platform.include(config.device)
            self.platform.topology.check(config)
        self.check_goal(settings.goal)

    @property
    def chooses(self) -> bool:
        return self.settings.policy in ("auto", "svm", "cost")

    def check_goal(self, goal: Goal) -> None:
        if goal.needs_energy and not self.platform.simulated and not self.platform.can_price_energy:
            raise InputError(
                f"the {goal} goal needs energy figures, but {self.platform.energy_gap}. See `clmap doctor`."
            )
        # Where the model lacks the goal, `auto` can still learn it from history.
        if self.model and self.chooses and (self.settings.policy != "auto" or self.settings.model):
            self.model.check_goal(goal)

    def history_path(self) -> Path:
        """One file for this machine with these drivers."""
        drivers = [self.platform.driver_version(device_id) for device_id in self.device_ids]
        digest = hashlib.sha256(repr((self.topology, drivers)).encode()).hexdigest()
        return state_dir() / "history" / f"{digest[:16]}.json"

    def _find_model(self) -> "Model | None":
        if self.settings.model is None and (self.settings.policy == "home" or self.settings.fixed):
            return None
        # Shipped models are all for boards with clock steps, and the import costs 20 ms.
        is_board = self.platform.simulated or any(cluster.mhz for cluster in self.topology.clusters)
        if self.settings.model is None and not is_board and not (state_dir() / "models").exists():
            return None
        from clmap.policy.models.model import find_model

        return find_model(self.topology, simulated=self.platform.simulated, path=self.settings.model)
