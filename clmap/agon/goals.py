"""The four scheduling goals, each of which charges a scheduler for its own time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

CLOCK_HZ = 3e9


@dataclass(frozen=True, slots=True)
class SchedulingGoal:
    """Be first to `instructions`, over all cores together; or run the most within `cycles`."""

    instructions: float | None = None
    cycles: float | None = None

    def effective_ipc(self, ipc: Any, overhead_s: Any) -> Any:
        """A schedule's instructions per cycle, counting the cycles for which every core awaited it."""
        waited = overhead_s * CLOCK_HZ
        if self.instructions is not None:
            return ipc / (1 + waited * ipc / self.instructions)
        return ipc * np.maximum(1 - waited / self.cycles, 0)


GOALS = {
    "first100": SchedulingGoal(instructions=100e6),
    "first400": SchedulingGoal(instructions=400e6),
    "most50": SchedulingGoal(cycles=50e6),
    "most200": SchedulingGoal(cycles=200e6),
}
