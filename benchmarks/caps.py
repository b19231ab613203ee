"""Scores the keeper's caps on a virtual clock, beside Linux's `step_wise` governor. All is simulated.

    python -m benchmarks.caps

The boards are the simulator's, and a program's speed is that of the one clock that bounds it. The
sensor shows whole degrees, and the meter the mean of its last 0.264 s with 1% of noise, as an XU3's do.
"""

import functools
import random
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from statistics import fmean, geometric_mean
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.hardware.description import load_description
from clmap.hardware.protocol import Caps
from clmap.hardware.simulator.thermal import ODROID_XU3, Chip, ThermalLag, ThermalModel
from clmap.keeper.caps import PERIOD_S, CapGovernor

RUN_S, SETTLED_S = 600, 60
METER_S = 0.264
COOLING = {
    "fan": ODROID_XU3,
    # These two are assumed, not fitted: they try the governor on slower plants.
    "closed case": replace(ODROID_XU3, stages=(*ODROID_XU3.stages, ThermalLag(5.0, 60.0))),
    "heavy sink": ThermalModel((ThermalLag(1.0, 1.0), ThermalLag(9.0, 30.0)), 30.0),
}

Clocks = Mapping[str, int]
Govern = Callable[[float, float, float], Clocks]
"""From the time, the temperature and the watts, to the clocks."""


class Load:
    """A program that is bound by one clock. On the GPU, its host waits on the little cluster."""

    def __init__(
        self, board: str, clock: str, is_busy: Callable[[float], bool] = lambda time_s: True
    ) -> None:
        self.clock, self.is_busy = clock, is_busy
        self._board = load_description(board)
        topology = self._board.topology
        self.steps = {x.name: x.mhz for x in topology.clusters} | {
            x.id: x.mhz for x in topology.devices if x.mhz
        }
        self.top, self.lowest = ({name: steps[end] for name, steps in self.steps.items()} for end in (-1, 0))
        self.base_w = self._board.values()["host"]["base_w"]
        """This part does not heat the chip."""
        self._busy_w, self._idle_w = map(functools.cache, (self._board.watts, self._board.idle_watts))

    def watts(self, clocks: Clocks, *, is_busy: bool = True) -> float:
        config = Configuration(self.clock, clocks[self.clock], "cpu")
        if self.clock == "gpu":
            config = Configuration("little", clocks["little"], "gpu", clocks["gpu"])
        return (self._busy_w if is_busy else self._idle_w)(config)


LOADS = {
    "XU3 big": Load("odroid-xu3", "big"),
    "XU3 big in bursts": Load("odroid-xu3", "big", lambda time_s: time_s % 5 < 3),
    "RK3588 big": Load("rk3588", "big"),
    "RK3588 GPU": Load("rk3588", "gpu"),
}


class Score(NamedTuple):
    speed: float
    """The mean clock while busy, once settled."""
    hottest_c: float
    watts_by_second: list[float]
    switches_per_minute: float


def keeper(caps: Caps, load: Load) -> Govern:
    governor = CapGovernor(caps, load.steps)

    def govern(time_s: float, temperature_c: float, watts: float) -> Clocks:
        governor.observe(time_s, temperature_c, watts, METER_S)
        return load.top | {name: ceiling.mhz for name, ceiling in governor.ceilings.items()}

    return govern


def step_wise(trip_c: float, load: Load) -> Govern:
    """As Linux 6.1, every 0.1 s: a step down if over the trip and rising, and up if under it and falling."""
    state, last_c, due_s = 0, 0.0, 0.0

    def govern(time_s: float, temperature_c: float, watts: float) -> Clocks:
        nonlocal state, last_c, due_s
        if time_s >= due_s - 1e-6:
            if temperature_c >= trip_c and temperature_c > last_c:
                state = min(state + 1, max(map(len, load.steps.values())) - 1)
            elif temperature_c < trip_c and temperature_c < last_c:
                state = max(state - 1, 0)
            last_c, due_s = temperature_c, time_s + 0.1
        return {name: steps[max(len(steps) - 1 - state, 0)] for name, steps in load.steps.items()}

    return govern


def run(govern: Govern, load: Load, cooling: ThermalModel, run_s: int = RUN_S) -> Score:
    noise, clocks = random.Random(1), load.top
    shown_w = load.watts(load.top, is_busy=False)
    chip = Chip(cooling, shown_w - load.base_w)
    speeds, temperatures_c, drawn_w, switches = [], [], [], 0
    per_second, per_reading = round(1 / PERIOD_S), round(METER_S / PERIOD_S)
    for tick in range(run_s * per_second):
        time_s = tick * PERIOD_S
        before, clocks = clocks, govern(time_s, round(chip.temperature_c), shown_w)
        drawn_w.append(load.watts(clocks, is_busy=load.is_busy(time_s)))
        chip.advance(drawn_w[-1] - load.base_w, PERIOD_S)
        if tick % per_reading == per_reading - 1:
            shown_w = fmean(drawn_w[-per_reading:]) * noise.gauss(1, 0.01)
        if time_s >= SETTLED_S:
            speeds += [clocks[load.clock]] * load.is_busy(time_s)
            temperatures_c.append(chip.temperature_c)
            switches += clocks[load.clock] != before[load.clock]
    seconds = [fmean(drawn_w[at : at + per_second]) for at in range(0, len(drawn_w), per_second)]
    return Score(fmean(speeds), max(temperatures_c), seconds, 60 * switches / (run_s - SETTLED_S))


def best_steady(load: Load, cooling: ThermalModel, fits: Callable[[Score], bool], run_s: int) -> int | None:
    """By search: the highest fixed step that keeps to the cap, with every other clock at its lowest."""
    steps = load.steps[load.clock]
    fitting = bisect_left(
        steps,
        True,
        key=lambda mhz: not fits(run(lambda *_: load.lowest | {load.clock: mhz}, load, cooling, run_s)),
    )
    return steps[fitting - 1] if fitting else None


def _levels(load: Load) -> list[float]:
    """Watts spread between those of the lowest clocks and of the top ones."""
    low_w, high_w = load.watts(load.lowest), load.watts(load.top)
    return [low_w + share * (high_w - low_w) for share in (0.2, 0.35, 0.5, 0.65, 0.8)]


def temperature_scores(load: Load, cooling: ThermalModel, run_s: int = RUN_S) -> Iterator[tuple[float, ...]]:
    """For each cap that binds: degrees over, share of the best speed and switches; ours, then Linux's."""
    for cap_c in sorted({min(round(cooling.steady_c(watts - load.base_w)), 85) for watts in _levels(load)}):
        best = best_steady(load, cooling, lambda score, cap_c=cap_c: score.hottest_c <= cap_c, run_s)
        scores = [
            run(govern, load, cooling, run_s)
            for govern in (keeper(Caps(cap_c), load), step_wise(cap_c, load))
        ]
        if best not in (None, load.top[load.clock]):
            yield tuple(
                x for s in scores for x in (s.hottest_c - cap_c, s.speed / best, s.switches_per_minute)
            )


def power_scores(load: Load, run_s: int = RUN_S) -> Iterator[tuple[float, float]]:
    """For each cap: the share of all seconds that are over by more than 5%, and of the best speed."""
    for cap_w in _levels(load):
        best = best_steady(load, ODROID_XU3, lambda x, cap_w=cap_w: max(x.watts_by_second) <= cap_w, 70)
        score = run(keeper(Caps(max_power=cap_w), load), load, ODROID_XU3, run_s)
        yield fmean(watts > 1.05 * cap_w for watts in score.watts_by_second), score.speed / (best or 1)


def main() -> None:
    heading = f"{'most over':>10} {'speed':>6} {'least':>6} {'switches/min':>13}"
    print(f"{'max_temp':32} {'clmap':38} step_wise\n{'':32}{heading}{heading}")
    for cooling_name, cooling in COOLING.items():
        for name, load in LOADS.items():
            columns = list(zip(*temperature_scores(load, cooling), strict=True))
            cells = [
                f"{max(over):8.1f} C {geometric_mean(speed):6.2f} {min(speed):6.2f} {fmean(switches):13.0f}"
                for over, speed, switches in (columns[:3], columns[3:])
            ]
            print(f"{cooling_name + ', ' + name:32}{''.join(cells)}")
    print(f"\n{'max_power':32}{'seconds over':>13} {'speed':>6} {'least':>6}")
    for name, load in LOADS.items():
        over, speed = zip(*power_scores(load), strict=True)
        print(f"{name:32}{max(over):13.1%} {geometric_mean(speed):6.2f} {min(speed):6.2f}")


if __name__ == "__main__":
    main()
