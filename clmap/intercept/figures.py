"""The time and energy of launches, each with its source. They are worked out when a record is read."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.log import Figures
from clmap.intercept.timing import Sample
from clmap.policy.route import Route

if TYPE_CHECKING:
    from clmap.hardware.linux.host import HostPlatform
    from clmap.hardware.simulator.platform import SimulatedCost, SimulatedPlatform


def _measured(
    platform: "HostPlatform", config: Configuration, start_s: float, end_s: float, copied_bytes: int
) -> dict[str, Any]:
    energy_j, source = platform.energy(config, start_s, end_s) or (None, Source.MEASURED)
    return {
        "bytes_moved": copied_bytes,
        "time_s": end_s - start_s,
        "energy_j": energy_j,
        "source": source.value,
    }


def spanned(
    platform: "HostPlatform", config: Configuration, start_s: float, end_s: float, copied_bytes: int
) -> Figures:
    return lambda final: _measured(platform, config, start_s, end_s, copied_bytes)


def shared(
    platform: "HostPlatform",
    config: Configuration,
    span_s: tuple[float, float],
    copied_bytes: int,
    share: float,
) -> Figures:
    """A launch's share of a span. No meter can tell apart launches that overlap."""

    def figures(final: bool) -> dict[str, Any]:
        found = _measured(platform, config, *span_s, copied_bytes)
        found["time_s"] *= share
        if found["energy_j"] is not None and share < 1:
            found.update(energy_j=found["energy_j"] * share, source=Source.ESTIMATED.value)
        return found

    return figures


def sampled(
    platform: "HostPlatform", config: Configuration, sample: Sample | None, before_s: float, copied_bytes: int
) -> Figures:
    """`before_s` went on copies and on a switch."""

    def figures(final: bool) -> dict[str, Any] | None:
        if sample is not None and not sample.is_done(patient=final) and not final:
            return None
        if sample is None or sample.span_s is None:
            return {"bytes_moved": copied_bytes}
        return _measured(platform, config, sample.span_s[0] - before_s, sample.span_s[1], copied_bytes)

    return figures


@lru_cache(maxsize=1024)
def _cost(
    platform: "SimulatedPlatform", route: Route, config: Configuration, copy_bytes: int, switch_s: float
) -> "SimulatedCost":
    return platform.simulate(
        _work(route), config, host_s=route.host_s, copy_bytes=copy_bytes, switch_s=switch_s
    )


@lru_cache(maxsize=1024)
def _work(route: Route) -> Any:
    from clmap.analysis.work.estimate import estimate_work

    assert route.summary is not None
    return estimate_work(route.summary, route.shape)


def price(
    platform: "SimulatedPlatform", route: Route, config: Configuration, copy_bytes: int, switch_s: float
) -> dict[str, Any]:
    baseline = platform.topology.default()
    cost, plain = (
        _cost(platform, route, config, copy_bytes, switch_s),
        _cost(platform, route, baseline, 0, 0.0),
    )
    return {
        "time_s": cost.time_s,
        "kernel_time_s": cost.kernel_time_s,
        "energy_j": cost.energy_j,
        "source": Source.SIMULATED.value,
        "simulated_copy_bytes": copy_bytes,
        "baseline": str(baseline),
        "baseline_time_s": plain.time_s,
        "baseline_energy_j": plain.energy_j,
    }


def simulated(
    platform: "SimulatedPlatform",
    route: Route,
    config: Configuration,
    copy_bytes: int = 0,
    switch_s: float = 0.0,
) -> Figures | None:
    """None for a kernel that could not be analysed."""
    return (
        None if route.summary is None else lambda final: price(platform, route, config, copy_bytes, switch_s)
    )
