"""What a platform consists of. This is its identity, which tables and models are checked against."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from clmap.core.config import Configuration
from clmap.core.errors import InputError, unknown


@dataclass(frozen=True, slots=True)
class Cluster:
    name: str
    cpus: tuple[int, ...]
    mhz: tuple[int, ...]
    """Clock steps in rising order; empty without cpufreq."""


@dataclass(frozen=True, slots=True)
class Device:
    id: str
    kind: str
    """`cpu`, `gpu` or `accelerator`. A `cpu` device shares the host's cluster and clock."""
    name: str


@dataclass(frozen=True, slots=True)
class Topology:
    name: str
    clusters: tuple[Cluster, ...]
    """Slowest first."""
    devices: tuple[Device, ...]

    def cluster(self, name: str) -> Cluster:
        for cluster in self.clusters:
            if cluster.name == name:
                return cluster
        raise unknown("cluster", name, (cluster.name for cluster in self.clusters))

    def device(self, device_id: str) -> Device:
        for device in self.devices:
            if device.id == device_id:
                return device
        raise unknown("device", device_id, (device.id for device in self.devices))

    def configurations(self) -> tuple[Configuration, ...]:
        return tuple(
            Configuration(cluster.name, mhz, device.id)
            for cluster in self.clusters
            for mhz in cluster.mhz or (None,)
            for device in self.devices
        )

    def default(self) -> Configuration:
        """The paper's baseline: the fastest cluster at its top clock, with the first GPU if there is one."""
        cluster = self.clusters[-1]
        device = next((device for device in self.devices if device.kind == "gpu"), self.devices[0])
        return Configuration(cluster.name, max(cluster.mhz, default=None), device.id)

    def check(self, config: Configuration) -> None:
        """Raise `InputError` unless this platform has `config`."""
        try:
            steps = self.cluster(config.cluster).mhz
            self.device(config.device)
        except InputError as error:
            raise InputError(f"{config}: {error} See `clmap doctor`.") from None
        if config.mhz is not None and config.mhz not in steps:
            raise InputError(
                f"{config}: the {config.cluster} cluster has no {config.mhz} MHz step "
                f"({_describe_steps(steps)}). See `clmap doctor`."
            )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Topology":
        try:
            return cls(
                str(data["name"]),
                tuple(
                    Cluster(str(item["name"]), tuple(map(int, item["cpus"])), tuple(map(int, item["mhz"])))
                    for item in data["clusters"]
                ),
                tuple(
                    Device(str(item["id"]), str(item["kind"]), str(item["name"])) for item in data["devices"]
                ),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the platform's description is damaged ({error!r}).") from None


def _describe_steps(steps: tuple[int, ...]) -> str:
    if not steps:
        return "its clock cannot be set: leave out @MHZ"
    gaps = {high - low for low, high in pairwise(steps)}
    if len(steps) > 3 and len(gaps) == 1:
        return f"{steps[0]}-{steps[-1]}, every {gaps.pop()}"
    return ", ".join(map(str, steps))
