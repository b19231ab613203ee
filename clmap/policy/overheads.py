"""What clmap's own work costs a program, at its own goal.

A *price* is in seconds of the program's run: a price of a tenth of the run makes its cost a tenth higher.
The times here are measured on a PC.
"""

from typing import NamedTuple

from clmap.core.cost import Goal

MAPPER_S = 0.19
"""Of one core: the start and the end of a mapper that learns."""
FOLLOWER_S = 0.12
"""The same for one that only follows a plan."""
KEEPER_S = 0.065
"""What a run waits for the first clock that it holds."""
OPEN_S = 0.04
"""The same for the first kernel on another device, until that has been measured."""
ANALYSIS_S = 0.15
"""Of one core, in a program's first run."""
BUILD_S = 0.6
"""Of one core, for a program's kernels on another device."""
WORKER_S = 0.25
"""Of one core: the start of the process that rehearses."""
REPLAY_S = 0.5
"""Of one core, after a rehearsal, to see whether a difference grows."""
QUESTION_S = 2e-4
"""What a launch waits for an answer. After a switch, each kernel asks again."""


class Rates(NamedTuple):
    """The price of a second."""

    waiting: float
    """In which the program waits for clmap."""
    beside: float
    """In which clmap keeps a core busy beside it."""
    crowding: float
    """The time that the program loses for such a second, whatever its goal."""

    @classmethod
    def of(cls, goal: Goal, crowding: float = 0.5, core: float = 0.5, idle: float = 0.5) -> "Rates":
        """`core` and `idle` are the power of a fast core and of the idle board, over the program's mean."""
        of_time, of_energy = goal is not Goal.ENERGY, goal.needs_energy
        beside = of_time * crowding + of_energy * (core + crowding * idle)
        return cls(of_time + of_energy * (core + idle), beside, crowding)
