"""A program that runs for minutes under `max_temp` or `max_power`, kept by the keeper's own governor.

The chip's heat follows the engine's watts. The governor sees whole degrees, and a slow meter's readings.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.hardware.protocol import Caps, Ceiling
from clmap.hardware.simulator.thermal import ODROID_XU3, Chip, ThermalLag, ThermalModel
from clmap.keeper.caps import CapGovernor
from clmap.policy.answers import Reply
from clmap.policy.events import Assigned, Capped, Event
from clmap.policy.prediction import ANY
from clmap.policy.retreat import Retreat
from clmap.testbed import charges, loops
from clmap.testbed.boards import BedBoard
from clmap.testbed.meters import SENSORS
from clmap.testbed.noise import generator
from clmap.testbed.policies import BedPolicy, Brief, core
from clmap.testbed.process import BedProcess, Plan, ProgramOnBoard, Unaided
from clmap.testbed.runs import RunSeries
from clmap.testbed.scenario import Scenario

SETTLED_S = 60.0
COOLINGS = {
    "fan": ODROID_XU3,
    "closed case": replace(ODROID_XU3, stages=(*ODROID_XU3.stages, ThermalLag(5.0, 20.0))),
}
"""The first is fitted to an Odroid-XU3. The case is assumed, to try the governor on a slower plant."""

_LEVELS = (0.25, 0.5, 0.75)
"""Where the caps lie, between the watts of a program's most frugal configuration and of its fastest."""
_STEADY_S = 20.0
_TRIP_C = 90
_STEP_WISE_S = 0.1


class Limiter(Protocol):
    """As `CapGovernor`."""

    @property
    def period_s(self) -> float: ...

    @property
    def ceilings(self) -> Mapping[str, Ceiling]: ...

    def observe(self, time_s: float, temperature_c: float, watts: float, meter_s: float) -> None: ...


class StepWise:
    """As Linux 6.1's: a step down if over the trip and rising, and up if under it and falling."""

    period_s = _STEP_WISE_S

    def __init__(self, trip_c: float, steps: Mapping[str, Sequence[int]]) -> None:
        self._trip_c, self._steps, self._state, self._last_c = trip_c, steps, 0, 0.0

    @property
    def ceilings(self) -> Mapping[str, Ceiling]:
        return {
            x: Ceiling(mhz[max(len(mhz) - 1 - self._state, 0)], "kernel") for x, mhz in self._steps.items()
        }

    def observe(self, time_s: float, temperature_c: float, watts: float, meter_s: float) -> None:
        if temperature_c >= self._trip_c and temperature_c > self._last_c:
            self._state = min(self._state + 1, max(map(len, self._steps.values())) - 1)
        elif temperature_c < self._trip_c and temperature_c < self._last_c:
            self._state = max(self._state - 1, 0)
        self._last_c = temperature_c


class FixedCeilings(NamedTuple):
    """Ceilings that never move."""

    ceilings: Mapping[str, Ceiling] = {}
    period_s: float = math.inf

    def observe(self, time_s: float, temperature_c: float, watts: float, meter_s: float) -> None:
        pass


class Steady(NamedTuple):
    """A plan that is kept to. One on both clusters has ceilings in place of a clock."""

    plan: Plan
    limiter: FixedCeilings
    round_s: float
    watts: float


class CappedRun(NamedTuple):
    """The first three are once it has settled."""

    launches_per_s: float
    hottest_c: float
    changes_per_minute: float
    watts_by_second: Sequence[float]


class _TimeIsUp(Exception):
    pass


class Thermostat:
    """Heats a chip by one process's watts, and has a limiter cap its clocks. It ends the run at `until_s`."""

    def __init__(self, cooling: ThermalModel, limiter: Limiter, until_s: float, settled_s: float) -> None:
        self.limiter = limiter
        self._cooling, self._until_s, self._settled_s = cooling, until_s, settled_s
        self._hottest_c, self._changes, self._due_s = -math.inf, 0, 0.0
        self._heated = self._metered = 0.0, 0.0
        """Each a time, and the energy used by then."""
        self._settled: tuple[float, int] | None = None
        self._random = generator("capped meter")

    def attach(self, process: BedProcess, start_w: float | None = None) -> None:
        """The chip starts as after a long time at `start_w`, by default at rest."""
        board = process.setup.board
        self.process, self._shown_w = process, board.resting_w
        self._chip = Chip(self._cooling, (start_w or board.resting_w) - _cool_w(board))
        process.engine.on_sample = self._sample

    def result(self) -> CappedRun:
        assert self._settled
        engine, (since_s, launches) = self.process.engine, self._settled
        used_j = np.interp(np.arange(math.floor(engine.now_s) + 1), engine.times_s, engine.energies_j)
        rates = (x / (engine.now_s - since_s) for x in (self.process.launches - launches, 60 * self._changes))
        return CappedRun(next(rates), self._hottest_c, next(rates), np.diff(used_j).tolist())

    def _sample(self) -> None:
        engine, (period_s, error) = self.process.engine, SENSORS["slow"]
        now_s, used_j = engine.now_s, engine.energy_j
        (then_s, then_j), self._heated = self._heated, (now_s, used_j)
        self._chip.advance((used_j - then_j) / (now_s - then_s) - _cool_w(engine.board), now_s - then_s)
        if now_s >= self._metered[0] + period_s:
            (then_s, then_j), self._metered = self._metered, (now_s, used_j)
            self._shown_w = (used_j - then_j) / (now_s - then_s) * self._random.normal(1, error)
        if now_s >= self._settled_s:
            self._settled = self._settled or (now_s, self.process.launches)
            self._hottest_c = max(self._hottest_c, self._chip.temperature_c)
        before = self.limiter.ceilings
        if now_s >= self._due_s - 1e-6:
            self.limiter.observe(now_s, round(self._chip.temperature_c), self._shown_w, period_s)
            self._due_s = now_s + self.limiter.period_s
        ceilings = self.limiter.ceilings
        self._changes += bool(self._settled) and ceilings != before
        engine.caps = {part: ceiling.mhz for part, ceiling in ceilings.items()}
        if now_s >= self._until_s:
            raise _TimeIsUp


def _cool_w(board: BedBoard) -> float:
    """What does not heat the chip. The XU3's watts are those of its four rails, which all do."""
    return 0.0 if board.name == "xu3" else board.base_w


class _Told:
    """A policy that hears the keeper's news at each tick, as the mapper has it."""

    def __init__(
        self, policy: BedPolicy, brief: Brief, governor: CapGovernor, thermostat: Thermostat
    ) -> None:
        self._policy, self._governor, self._thermostat = policy, governor, thermostat
        self._retreat = Retreat(brief.machine.topology)
        self._capped: set[str] = set()
        self._due_s = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def observe(self, event: Event) -> Sequence[Reply]:
        events, now_s = [event], self._thermostat.process.engine.now_s
        if now_s >= self._due_s:
            mhz = {part: ceiling.mhz for part, ceiling in self._governor.ceilings.items()}
            events += [Capped(part, mhz.get(part)) for part in sorted(self._capped | mhz.keys())]
            events.append(Assigned(self._retreat.place(now_s, is_overrun=bool(self._governor.overrun))))
            self._capped, self._due_s = set(mhz), now_s + charges.TICK_S
        return [reply for told in events for reply in self._policy.observe(told)]


class CappedCase:
    """One program on one board, for `run_s` seconds."""

    def __init__(self, setup: ProgramOnBoard, cooling: ThermalModel, run_s: float) -> None:
        self._setup, self._cooling, self._run_s = setup, cooling, run_s
        self._topology = topology = setup.board.topology
        self._steps = {x.name: x.mhz for x in topology.clusters}
        self._steps |= {x.id: x.mhz for x in topology.devices if x.mhz}

    def caps(self, name: str) -> Iterator[Caps]:
        """`max_temp` or `max_power`, at each level."""
        least_w, fastest_w = min(x.watts for x in self._steady), self._steady[0].watts
        for level_w in (least_w + level * (fastest_w - least_w) for level in _LEVELS):
            if name == "max_power":
                yield Caps(max_power=round(level_w, 2))
            elif (cap_c := round(self._steady_c(level_w))) <= _TRIP_C:
                yield Caps(cap_c)

    def best_steady(self, caps: Caps) -> tuple[Plan, float] | None:
        """Of all steady plans, the fastest that keeps to the cap for good, and its launches a second."""
        max_c, max_w = (cap or math.inf for cap in caps)
        for plan, limiter, _, watts in self._steady:
            if watts <= max_w and self._steady_c(watts) <= max_c:
                run = self._planned(plan, Thermostat(self._cooling, limiter, 1 + _STEADY_S, 1.0), watts)
                if run.hottest_c <= max_c and max(run.watts_by_second[1:]) <= max_w:
                    return plan, run.launches_per_s
        return None

    def placed(self, plan: Plan, caps: Caps, *, by_kernel: bool = False) -> CappedRun:
        """On its clusters and devices, at the top clocks. `by_kernel` leaves the cap to `step_wise`."""
        top = {name: loops.at_top(self._setup.board, x.cluster, x.device) for name, x in plan.items()}
        limiter = StepWise(caps.max_temp or 0, self._steps) if by_kernel else CapGovernor(caps, self._steps)
        return self._planned(top, Thermostat(self._cooling, limiter, self._run_s, SETTLED_S))

    def mapped(self, caps: Caps) -> CappedRun:
        """A first run under `auto`, with no model, which has to find the place itself."""
        governor, start = CapGovernor(caps, self._steps), core()
        thermostat = Thermostat(self._cooling, governor, self._run_s, SETTLED_S)
        scenario = Scenario(self._setup.program.name, self._endless, Goal.RUNTIME, meter="slow")
        series = RunSeries(scenario, lambda: lambda brief: _Told(start(brief), brief, governor, thermostat))
        with suppress(_TimeIsUp):
            series.run(1, attach=thermostat.attach)
        return thermostat.result()

    @cached_property
    def _steady(self) -> list[Steady]:
        """Fastest first. The kernels all ask for one device, or each has the faster of it and the CPU."""
        setup, topology = self._setup, self._topology
        cpu = next(device.id for device in topology.devices if device.kind == "cpu")
        plans = [loops.everywhere(setup, config) for config in topology.configurations()]
        pairs = itertools.product(*([(x.name, Ceiling(mhz, "")) for mhz in x.mhz] for x in topology.clusters))
        spread = loops.everywhere(setup, Configuration(ANY, None, cpu))
        plans += [split for split in (loops.divided(setup, plan) for plan in plans) if split not in plans]
        found = [self._tried(plan, FixedCeilings()) for plan in plans]
        found += [self._tried(spread, FixedCeilings(dict(pair))) for pair in pairs]
        return sorted(found, key=lambda steady: steady.round_s)

    def _tried(self, plan: Plan, limiter: FixedCeilings) -> Steady:
        costs = []
        for rounds in (3, 5):
            process = BedProcess(loops.looped(self._setup, rounds))
            Thermostat(self._cooling, limiter, math.inf, 0.0).attach(process)
            costs.append(process.play(Unaided(process, plan)))
        time_s = costs[1].time_s - costs[0].time_s
        return Steady(plan, limiter, time_s / 2, (costs[1].energy_j - costs[0].energy_j) / time_s)

    def _steady_c(self, watts: float) -> float:
        return self._cooling.steady_c(watts - _cool_w(self._setup.board))

    @cached_property
    def _endless(self) -> ProgramOnBoard:
        return loops.looped(self._setup, math.ceil(5 * self._run_s / self._steady[0].round_s))

    def _planned(self, plan: Plan, thermostat: Thermostat, start_w: float | None = None) -> CappedRun:
        """On the noise of the mapped run."""
        process = BedProcess(self._endless, (self._setup.program.name, 1))
        thermostat.attach(process, start_w)
        with suppress(_TimeIsUp):
            process.play(Unaided(process, plan))
        return thermostat.result()
