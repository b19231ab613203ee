"""A program on a board, with what its user wants and what clmap has to go by."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

from clmap.core.cost import Goal
from clmap.policy.machine import Machine
from clmap.testbed import charges
from clmap.testbed.meters import SENSORS, power_model
from clmap.testbed.process import Cost, ProgramOnBoard

LATE_SHARE = 0.02
"""A plan is on time if no more of its frames than this are late."""


def is_held_out(family: str) -> bool:
    """Whether the programs of this family are kept out of all tuning. A third are."""
    return zlib.crc32(family.encode()) % 3 == 0


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    setup: ProgramOnBoard
    goal: Goal
    max_slowdown: float | None = None
    has_deadline: bool = False
    """Which is the period of its frames."""
    model: str = "none"
    """Or `good`, or `wrong`."""
    meter: str = "fast"
    """Or `slow`, or `model` for a power model alone."""
    may_set_clocks: bool = True
    is_approximate: bool = False
    """Whether a kernel may move without a rehearsal."""

    @property
    def aim(self) -> str:
        return "deadline" if self.has_deadline else "max_slowdown" if self.max_slowdown else self.goal.value

    @cached_property
    def machine(self) -> Machine:
        board = self.setup.board
        topology = board.topology
        if not self.may_set_clocks:
            clusters = tuple(replace(cluster, mhz=()) for cluster in topology.clusters)
            devices = tuple(replace(device, mhz=()) for device in topology.devices)
            topology = replace(topology, clusters=clusters, devices=devices)
        switch_s = charges.SWITCH_S + max(part.raise_s for part in board.parts.values()) / 2
        machine = Machine(
            topology, switch_s, SENSORS[self.meter].shortest_s if self.meter in SENSORS else 0.0
        )
        # An RK3399's device tree gives a power model, with or without a meter.
        if self.meter == "model" or board.name == "rk3399":
            return replace(machine, modelled_watts=power_model(board, self.name))
        return machine

    def score(self, cost: Cost) -> float:
        """What is to be least. Of a paced loop's energy, only that above the board's rest counts."""
        if self.has_deadline:
            paced_s = len(cost.latencies_s) * self.setup.period_s
            return cost.energy_j - self.setup.board.resting_w * paced_s
        return float(self.goal.score(cost.time_s, cost.energy_j))

    def late_share(self, cost: Cost) -> float:
        late = sum(latency_s > self.setup.period_s for latency_s in cost.latencies_s)
        return late / len(cost.latencies_s) if late else 0.0
