"""What the user wants of a run under `auto`."""

from dataclasses import dataclass

from clmap.core.cost import Goal
from clmap.policy.machine import Machine


@dataclass(frozen=True, slots=True)
class Aims:
    goal: Goal = Goal.RUNTIME
    max_slowdown: float | None = None
    deadline_s: float | None = None
    is_tuning: bool = False
    """Whether trying may cost whatever it does."""
    is_dry: bool = False
    """Whether the choices are only logged, so that nothing can be learned from the run."""
    has_mapper_anyway: bool = False
    """Whether a log or another setting needs one, so that its start is no cost of trying."""

    def can_measure_on(self, machine: Machine) -> bool:
        return not (self.is_dry or machine.is_simulated)
