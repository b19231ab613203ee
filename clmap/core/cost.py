"""Where a cost comes from, and the goals that rank costs."""

from enum import StrEnum
from typing import Any

from clmap.core.errors import InputError, unknown


class Source(StrEnum):
    """Where a figure comes from. `ESTIMATED` is measured time with modelled power."""

    MEASURED = "measured"
    ESTIMATED = "estimated"
    SIMULATED = "simulated"


class Goal(StrEnum):
    RUNTIME = "runtime"
    ENERGY = "energy"
    EDP = "edp"

    @classmethod
    def parse(cls, text: str) -> "Goal":
        try:
            return cls(str(text).strip().lower())
        except ValueError:
            raise unknown("goal", str(text), (goal.value for goal in cls)) from None

    @property
    def needs_energy(self) -> bool:
        return self is not Goal.RUNTIME

    def score(self, time_s: Any, energy_j: Any) -> Any:
        """The figure to minimise, for numbers or NumPy arrays."""
        if self is Goal.RUNTIME:
            return time_s
        if energy_j is None:
            raise InputError(f"the {self} goal needs energy figures, and there are none.")
        return energy_j if self is Goal.ENERGY else energy_j * time_s
