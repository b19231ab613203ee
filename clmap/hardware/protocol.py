"""All that the rest of clmap asks of a platform, real or simulated."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.topology import Topology

if TYPE_CHECKING:
    # These load NumPy or OpenCL, which a run may never need.
    import pyopencl

    from clmap.analysis.work.totals import Work
    from clmap.hardware.description import Description
    from clmap.hardware.linux.devices import FoundDevice
    from clmap.hardware.simulator.board import SimulatedCost

Mask: TypeAlias = frozenset[int]
"""A set of CPUs."""


@dataclass(frozen=True, slots=True)
class HostState:
    """Where a thread runs, and at what clock.

    The clock is the one in force, which may be another program's request or a cap. None means that the
    thread is not pinned, or that a governor moves the clock.
    """

    cluster: str | None = None
    mhz: int | None = None


class Caps(NamedTuple):
    """The settings of those names: degrees Celsius, and watts as a mean over a second."""

    max_temp: float | None = None
    max_power: float | None = None

    def tightest(self, other: "Caps") -> "Caps":
        return Caps(
            *(min((x for x in pair if x is not None), default=None) for pair in zip(self, other, strict=True))
        )


NO_CAPS = Caps()


class Ceiling(NamedTuple):
    """The highest clock that can be had for now."""

    mhz: int
    by: str
    """`max_temp`, `max_power`, or `kernel` for the kernel's own thermal governor."""


class Platform(Protocol):
    """What a policy needs. `simulated` tells a `RealPlatform` from a `ModelledPlatform`."""

    @property
    def topology(self) -> Topology:
        """Only the clusters that the program may use."""

    @property
    def simulated(self) -> bool: ...

    @property
    def description(self) -> "Description | None":
        """The platform file, or the device tree, that gives the power model and the voltages."""

    def controls_clock(self, cluster: str) -> bool:
        """Whether clmap may set this cluster's clock. A higher request, or a cap, may still overrule it."""

    def controls_device_clock(self, device: str) -> bool:
        """The same for a device. False for one with no steps."""

    def in_force(self) -> HostState:
        """The launching thread's state. Makes no system call."""

    def device_mhz(self, device: str) -> int | None:
        """The clock in force, whoever has set it; None under a governor. Makes no system call."""

    def apply(
        self, cluster: str, mhz: int | None, device: str | None = None, device_mhz: int | None = None
    ) -> HostState:
        """Move the launching thread to `cluster` at `mhz`, set `device`'s clock, and return `in_force`.

        The caller has already waited for launches in flight. Writes only on a change of request, and never
        raises for lack of permission. A clock of None goes back to the machine's governor. Other devices'
        clocks stay as they are.
        """

    def switch_s(
        self, cluster: str, mhz: int | None, device: str | None = None, device_mhz: int | None = None
    ) -> float:
        """What `apply` would cost now. Exactly 0 where it would change nothing."""

    def check(self) -> HostState:
        """Read the clocks and masks again, since a thermal cap may have come or gone."""

    def release(self) -> None:
        """Undo pinning and all clocks. `apply` may follow."""

    def close(self) -> None:
        """`release`, and stop whatever runs in the background."""

    @property
    def can_price_energy(self) -> bool: ...

    @property
    def energy_gap(self) -> str:
        """Why energy cannot be priced; empty if it can."""

    def watts(self, config: Configuration) -> float | None:
        """The whole board's power while a kernel runs: the recent metered mean, else the power model's."""

    def idle_watts(self, config: Configuration) -> float | None:
        """The power model's figure for the board at these clocks with nothing running."""

    def modelled_watts(
        self, config: Configuration, span_s: tuple[float, float] | None = None
    ) -> tuple[float, float] | None:
        """The power model's figures for while a kernel runs, and for idle.

        A clock that is left to a governor counts as those that it used in the span, and else as the top one.
        """


class RealPlatform(Platform, Protocol):
    """A machine whose launches are timed and metered. Times are on the `time.perf_counter` clock."""

    @property
    def simulated(self) -> Literal[False]: ...

    @property
    def all_devices(self) -> "Mapping[str, FoundDevice]":
        """By id, with those that `topology` leaves out."""

    def include(self, device_id: str) -> None:
        """Add one of those to `topology`."""

    def device(self, device_id: str) -> "pyopencl.Device":
        """Only where the platform found the devices itself."""

    def driver_version(self, device_id: str) -> str: ...

    @property
    def shortest_measurable_s(self) -> float:
        """A shorter span is only ever `estimated`. 0 with no meter."""

    def start_metering(self) -> None: ...

    def energy(self, config: Configuration, start_s: float, end_s: float) -> tuple[float, Source] | None:
        """The joules used in that span, during which a kernel ran in `config`."""

    def metered_watts(self, start_s: float, end_s: float, *, under_load: bool) -> float | None:
        """The meters' mean, if they cover the span.

        `under_load` says that kernels ran then, so a reading that stands still may mean a frozen meter.
        """

    def temperature_c(self) -> float | None: ...

    @property
    def caps(self) -> Caps:
        """Those in force: the tighter of the machine's and the program's own."""

    def is_held(self, part: str) -> bool:
        """Whether `hold` has this cluster's or device's clock, by any of its names."""

    @property
    def is_outbid(self) -> bool:
        """Whether a clock that was asked for is at another program's higher request."""

    def ceilings(self) -> Mapping[str, Ceiling]:
        """By cluster and device, where a cap now keeps the clock below its top. Makes no system call."""

    def serve(self, programs: Iterable[int]) -> None:
        """Start any hold and caps, for these processes. The lease lapses while none of them runs."""

    def follow(self) -> None:
        """Learn what other programs and the caps have changed. Cheap enough for every tick."""

    def tell_keeper(self, ask: str, fields: Mapping[str, Any]) -> None:
        """Where there is one. It is for the requests of `keeper/requests.py` that have no answer."""

    @property
    def is_overrun(self) -> bool:
        """Whether the board stays over a cap even at its lowest clocks."""

    @property
    def has_company(self) -> bool:
        """Whether the keeper serves more than one running process."""

    def share(self, pid: int) -> tuple[str, str] | None:
        """The cluster and device for a process whose `costs` the keeper has. None while it is alone."""

    def rest(self) -> None:
        """Give back the clocks that `apply` has asked for. Pinning, holds and caps stay."""


class ModelledPlatform(Platform, Protocol):
    """A board that exists only as a platform file. It runs nothing, and prices launches."""

    @property
    def simulated(self) -> Literal[True]: ...

    @property
    def launch_host_s(self) -> float:
        """The `host_s` of a launch whose program does nothing else."""

    @property
    def copy_s_per_byte(self) -> float:
        """Host time to copy to or from the default device."""

    def simulate(
        self,
        work: "Work",
        config: Configuration,
        *,
        host_s: float = 0.0,
        copy_bytes: float = 0,
        switch_s: float = 0.0,
    ) -> "SimulatedCost":
        """One launch. `host_s` is CPU seconds on the fastest cluster at its top clock."""

    def simulate_all(self, work: "Work", *, host_s: float = 0.0, copy_bytes: float = 0) -> "SimulatedCost":
        """The same in every configuration: arrays in the order of `topology.configurations()`."""


class Pinning(Protocol):
    """Keeps a program's launching threads, and its drivers' workers, on a cluster."""

    def cluster(self) -> str | None:
        """Where the launching thread is held, if anywhere. Makes no system call."""

    def is_set(self, cluster: str) -> bool:
        """Whether `pin` would change nothing."""

    def pin(self, cluster: str) -> None:
        """The program's own mask may forbid it, which `cluster` then shows."""

    def occupied(self) -> set[str]:
        """The clusters on which a live thread is held. The others go back to their own governors."""

    def check(self) -> None:
        """Catch up with new threads, and with masks that others have set."""

    def release(self) -> None:
        """Give every thread its own mask back."""

    def abandon(self) -> None:
        """Forget every thread, and change none: called in a forked child."""
