"""A board as its platform file describes it: topology, power and timing constants."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from clmap.core.config import Configuration
from clmap.core.errors import InputError, unknown
from clmap.core.files import shipped
from clmap.core.topology import Topology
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
    """The origin and note of each cluster's `cpus`, `mhz` and `volts`."""
    title: str = ""
    sources: Mapping[str, str] = field(default_factory=dict)

    def sections(self) -> Iterator[tuple[str, Mapping[str, Spec]]]:
        yield "host", constants.HOST
        yield "memory", constants.MEMORY
        for cluster in self.topology.clusters:
            yield f"clusters.{cluster.name}", constants.CLUSTER
        for device in self.topology.devices:
            yield f"devices.{device.id}", constants.DEVICE_KINDS[device.kind]

    def stated(self, section: str) -> dict[str, Constant]:
        """A section's own constants, over those that it inherits."""
        return {**self.constants.get(self.like.get(section, ""), {}), **self.constants.get(section, {})}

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

    def rail(self, cluster: str, values: Mapping[str, Mapping[str, float]]) -> power.ClusterRail:
        steps = self.topology.cluster(cluster).mhz
        own = values[f"clusters.{cluster}"]
        return power.ClusterRail(steps or (own["nominal_mhz"],), self.volts.get(cluster), own)

    def watts(self, config: Configuration) -> float:
        """The whole board's power while an average kernel runs. No clock means the top one."""
        self.require("the power model", Need.POWER)
        values = self.values()
        clusters, device = self.topology.clusters, self.topology.device(config.device)
        host = clusters[-1] if config.cluster == "any" else self.topology.cluster(config.cluster)
        rail = self.rail(host.name, values)
        mhz = config.mhz or rail.top_mhz
        total = values["memory"]["idle_w"] + values["memory"]["host_w"] + rail.idle_w(mhz)
        total += sum(self.rail(other.name, values).resting_w() for other in clusters if other != host)
        total += sum(values[f"devices.{d.id}"]["idle_w"] for d in self.topology.devices if d.kind != "cpu")
        if device.kind == "cpu":
            return float(total + len(host.cpus) * rail.core_w(mhz, power.AVERAGE_ISSUE_SHARE))
        own = values[f"devices.{device.id}"]
        return float(total + own["cores"] * power.top_core_w(own, power.AVERAGE_ISSUE_SHARE))


def load_description(name_or_path: str | os.PathLike[str]) -> Description:
    """A shipped platform by name, in any letter case, or a platform file by path."""
    from clmap.hardware.description_reader import read_description

    text = os.fspath(name_or_path)
    files = _shipped_files()
    if path := files.get(text.strip().lower()):
        return read_description(path)
    if os.sep in text or text.lower().endswith(".toml") or os.path.isfile(text):
        return read_description(Path(os.path.expanduser(text)))
    raise unknown("platform", text, (*files, "a path to a .toml file"))


def shipped_descriptions() -> list[Description]:
    return [load_description(name) for name in _shipped_files()]


def starting_file(topology: Topology) -> str:
    """A platform file that holds this topology, and as comments the keys of a power model."""
    from clmap.hardware.description_writer import format_description

    return format_description(Description(Path(), topology, {}))


def _shipped_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("platforms").glob("*.toml"))}
