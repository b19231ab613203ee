"""What a platform consists of. This is its identity, which tables and models are checked against."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
    # Not in the repr, from which the names of history files are made.
    mhz: tuple[int, ...] = field(default=(), repr=False)
    """Steps of the device's own clock in rising order; empty where that is not known."""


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
        """Every one, with each clock that has steps at one of them. The device's clock varies fastest."""
        return tuple(
            Configuration(cluster.name, mhz, device.id, device_mhz)
            for cluster in self.clusters
            for mhz in cluster.mhz or (None,)
            for device in self.devices
            for device_mhz in device.mhz or (None,)
        )

    def default(self) -> Configuration:
        """The paper's baseline: the fastest cluster, and the first GPU if any, at their top clocks."""
        cluster = self.clusters[-1]
        device = next((device for device in self.devices if device.kind == "gpu"), self.devices[0])
        return Configuration(
            cluster.name, max(cluster.mhz, default=None), device.id, max(device.mhz, default=None)
        )

    def check(self, config: Configuration) -> None:
        """Raise `InputError` unless this platform has `config`."""
        try:
            cluster, device = self.cluster(config.cluster), self.device(config.device)
        except InputError as error:
            raise InputError(f"{config}: {error} See `clmap doctor`.") from None
        for part, mhz, steps in (
            (f"{cluster.name} cluster", config.mhz, cluster.mhz),
            (f"{device.id} device", config.device_mhz, device.mhz),
        ):
            if mhz is not None and mhz not in steps:
                raise InputError(
                    f"{config}: the {part} has no {mhz} MHz step ({_describe_steps(steps)}). "
                    "See `clmap doctor`."
                )

    def to_json(self) -> dict[str, Any]:
        """A device has `mhz` only where it has steps."""
        data = asdict(self)
        for device in data["devices"]:
            if not device["mhz"]:
                del device["mhz"]
        return data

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
                    Device(
                        str(item["id"]),
                        str(item["kind"]),
                        str(item["name"]),
                        tuple(map(int, item.get("mhz", ()))),
                    )
                    for item in data["devices"]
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
