"""A workload: one OpenCL program with a plan at each of several sizes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import resources

from clmap.core.errors import unknown
from clmap.workloads.host import HostWork, fit_host_work
from clmap.workloads.plan import WorkloadPlan

SIZES = ("tiny", "small", "medium", "large", "huge")
STUDY = "study"


@dataclass(frozen=True, slots=True)
class Study:
    """How the program was run on a real Odroid-XU3."""

    scale: int
    host_s: float
    """The process's CPU time, copies included, beside a GPU run on the A15 at 2 GHz."""


@dataclass(frozen=True)
class Workload:
    name: str
    family: str
    """Near-twins share one, so that cross-validation leaves them out together."""
    scales: Mapping[str, int]
    """What `make_plan` is given for each size, smallest first."""
    make_plan: Callable[[int], WorkloadPlan]
    host: HostWork | Study
    tolerance: float
    """The largest error allowed in a float output, as a share of that output's largest value."""
    code: str | None = None
    """Its OpenCL C, where that is not in a file of its name."""

    @property
    def sizes(self) -> tuple[str, ...]:
        return tuple(self.scales)

    @cached_property
    def source(self) -> str:
        return self.code or (resources.files("clmap.workloads") / "kernels" / f"{self.name}.cl").read_text(
            "utf-8"
        )

    @cached_property
    def host_work(self) -> HostWork:
        if isinstance(self.host, Study):
            return fit_host_work(self.plan(STUDY), self.host.host_s)
        return self.host

    def size_named(self, size: str) -> str:
        """The size as this workload spells it."""
        if (name := size.strip().lower()) not in self.scales:
            raise unknown(f"{self.name} size", size, self.sizes)
        return name

    def plan(self, size: str) -> WorkloadPlan:
        return self.make_plan(self.scales[self.size_named(size)])


def workload(
    name: str,
    scales: tuple[int, int, int, int, int],
    host: HostWork | Study,
    *,
    family: str | None = None,
    tolerance: float = 3e-5,
) -> Callable[[Callable[[int], WorkloadPlan]], Workload]:
    """Turns a function from a scale to a plan into a workload, with one of `scales` for each of `SIZES`."""
    by_size = dict(zip(SIZES, scales, strict=True))
    if isinstance(host, Study):
        by_size[STUDY] = host.scale
    ordered = dict(sorted(by_size.items(), key=lambda item: item[1]))
    return lambda make_plan: Workload(name, family or name, ordered, make_plan, host, tolerance)
