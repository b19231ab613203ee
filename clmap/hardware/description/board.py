"""A board as its platform file describes it: topology, power and timing constants."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from clmap.core.config import Configuration
from clmap.core.errors import InputError
from clmap.core.topology import Cluster, Topology
from clmap.hardware import constants, power
from clmap.hardware.constants import Constant, Need, Spec

FORMAT = "clmap-platform"
VERSION = 1


@dataclass(frozen=True, slots=True)
class Description:
    path: Path
    topology: Topology
    constants: Mapping[str, Mapping[str, Constant]]
    """What the file states, by section: `host`, `memory`, `clusters.NAME` and `devices.ID`."""
    volts: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By cluster, at each of its clock steps."""
    like: Mapping[str, str] = field(default_factory=dict)
    """For a device's section, the section that supplies the constants that it leaves out."""
    step_notes: Mapping[str, Mapping[str, tuple[str, str]]] = field(default_factory=dict)
    """The origin and note of `cpus`, `mhz` and `volts`, by section."""
    title: str = ""
    sources: Mapping[str, str] = field(default_factory=dict)
    device_volts: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By device, at each of its clock steps."""
    devfreq: Mapping[str, str] = field(default_factory=dict)
    """By device, the node in `class/devfreq` that sets its clock."""

    def with_base_w(self, watts: float | None) -> "Description":
        """With the `base_w` setting, if it is given, in place of the file's own figure."""
        if watts is None:
            return self
        host = {**self.constants.get("host", {}), "base_w": Constant(watts, "source", "the base_w setting")}
        return replace(self, constants={**self.constants, "host": host})

    def sections(self) -> Iterator[tuple[str, Mapping[str, Spec]]]:
        yield "host", constants.HOST
        yield "memory", constants.MEMORY
        for cluster in self.topology.clusters:
            yield f"clusters.{cluster.name}", constants.CLUSTER
        for device in self.topology.devices:
            yield f"devices.{device.id}", constants.DEVICE_KINDS[device.kind]

    def stated(self, section: str) -> dict[str, Constant]:
        """A section's own constants, over those that it inherits. A device is rated at its top step."""
        kind, _, name = section.partition(".")
        steps = self.topology.device(name).mhz if kind == "devices" else ()
        return {
            **({"nominal_mhz": Constant(steps[-1])} if steps else {}),
            **self.constants.get(self.like.get(section, ""), {}),
            **self.constants.get(section, {}),
        }

    def values(self) -> dict[str, dict[str, float]]:
        """Every constant by section, with the typical value for one that the file leaves out."""
        return {
            section: {key: spec.typical for key, spec in specs.items()}
            | {key: constant.value for key, constant in self.stated(section).items()}
            for section, specs in self.sections()
        }

    def missing(self, *needs: Need) -> list[str]:
        return [
            f"{section}.{key}"
            for section, specs in self.sections()
            for key, spec in specs.items()
            if spec.need in needs and key not in self.stated(section)
        ]

    @property
    def has_power(self) -> bool:
        return not self.missing(Need.POWER)

    def require(self, purpose: str, *needs: Need) -> None:
        if keys := self.missing(*needs):
            more = f" and {len(keys) - 6} more" if len(keys) > 6 else ""
            raise InputError(
                f"{self.path}: {purpose} needs {', '.join(keys[:6])}{more}. "
                "Add them, or fit them to measurements with `clmap calibrate`."
            )

    def rail(self, cluster: str, values: Mapping[str, Mapping[str, float]]) -> power.Rail:
        own = values[f"clusters.{cluster}"]
        steps = self.topology.cluster(cluster).mhz or (own["nominal_mhz"],)
        return power.Rail(steps, self.volts.get(cluster), own, steps[-1])

    def device_rail(self, device: str, cluster: str, values: Mapping[str, Mapping[str, float]]) -> power.Rail:
        """What a kernel on `device` draws from. A `cpu` device uses the cores of the host's `cluster`."""
        own, found = values[f"devices.{device}"], self.topology.device(device)
        volts = self.device_volts.get(device)
        if found.kind != "cpu":
            return power.Rail(found.mhz or (own["nominal_mhz"],), volts, own, own["nominal_mhz"])
        host = self.rail(cluster, values)
        return power.Rail(found.mhz, volts, host.constants, found.mhz[-1]) if found.mhz else host

    def watts(self, config: Configuration) -> float:
        """The whole board's power while an average kernel runs. No clock means the top, or nominal, one."""
        values, device = self.values(), self.topology.device(config.device)
        idle_w, host = self.idle_watts(config), self._host(config)
        rail = self.device_rail(device.id, host.name, values)
        cores = len(host.cpus) if device.kind == "cpu" else values[f"devices.{device.id}"]["cores"]
        mhz = config.mhz if device.kind == "cpu" and not device.mhz else config.device_mhz
        core_w = rail.core_w(mhz or rail.rated_mhz, power.AVERAGE_ISSUE_SHARE)
        return float(idle_w + values["memory"]["host_w"] + cores * core_w)

    def idle_watts(self, config: Configuration) -> float:
        """The whole board's power at `config`'s clocks, with nothing running."""
        self.require("the power model", Need.POWER)
        values, host = self.values(), self._host(config)
        rail = self.rail(host.name, values)
        total = (
            values["host"]["base_w"] + values["memory"]["idle_w"] + rail.idle_w(config.mhz or rail.top_mhz)
        )
        total += sum(self.rail(x.name, values).resting_w() for x in self.topology.clusters if x != host)
        for device in (device for device in self.topology.devices if device.kind != "cpu"):
            rail = self.device_rail(device.id, host.name, values)
            total += rail.idle_w((device.id == config.device and config.device_mhz) or rail.rated_mhz)
        return float(total)

    def _host(self, config: Configuration) -> Cluster:
        return (
            self.topology.clusters[-1] if config.cluster == "any" else self.topology.cluster(config.cluster)
        )
