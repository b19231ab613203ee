"""What `auto` keeps from one run to the next. `history.py` stores it."""

import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.policy.estimates.timings import Timings

Plan = dict[str, Configuration]
"""By the key of each route."""
WHOLE_FRAME = "*"
"""In place of a route's key: all of a frame's launches."""


class StoredSample(NamedTuple):
    """A `SpanSample` of `estimates/samples.py`. One with a period is a meter's reading."""

    launches: list[tuple[str, Configuration, float, float]]
    """Each with its route's key."""
    time_s: float
    weight: float
    drift: float
    other_s: float = 0.0
    period_s: float = 0.0
    energy_j: float = 0.0


@dataclass(slots=True)
class KernelRecord:
    """Shared by all programs that launch the route."""

    timings: Timings = field(default_factory=Timings)
    launches: int = 0
    """In the last run."""
    prepare_s: float = 0.002
    """What getting it ready on an open device takes in each run. The default is typical of a cached build."""

    def forgone_s(self, closed: Collection[str], items: int) -> float | None:
        """What the `closed` devices would have saved the last run; None unless they and another are timed."""
        best_s: dict[bool, float] = {}
        for config, timing in self.timings.by_config.items():
            if not timing.is_rough:
                is_closed = config.device in closed
                best_s[is_closed] = min(best_s.get(is_closed, math.inf), math.exp(timing.log_s))
        return (best_s[False] - best_s[True]) * items * self.launches if len(best_s) == 2 else None


@dataclass(slots=True)
class ProgramRecord:
    """For one command line and what is wished of it."""

    runs: int = 0
    run_s: float = 0.0
    """How long the last one took."""
    balance_s: float = 0.0
    """The account's."""
    host_s: float = 0.0
    """The host's time for each launch, on the fastest cluster at its top clock."""
    tail_s: float = 0.0
    """The same, after the last launch."""
    start_s: float = 0.0
    """What a run waits for clmap until its first launch has ended."""
    is_settled: bool = False
    """Whether the last run left nothing that is worth trying."""
    runs_ahead: bool = False
    """Whether it enqueues much before the first has ended, which a mapper that starts late would miss."""
    jitter: float | None = None
    """The deviation of the logarithm of a span's time."""
    plan: Plan = field(default_factory=dict)
    reserved: dict[str, float] = field(default_factory=dict)
    """The routes of the rehearsal that promises most. Its lead has its price, which lesser ones leave."""
    reserved_device: str = ""
    """Where that is to be. Its builds have been begun."""
    awaited: list[str] = field(default_factory=list)
    """The routes of a rehearsal that outlasted the last run. The next run begins no other for them."""
    saving_s: float = 0.0
    """The price that its plan is fairly sure to save in a run, less that of the mapper."""
    fruitless_runs: int = 0
    """In a row, that had a learner and changed neither the plan nor what may move."""
    is_failing: bool = False
    """Whether many of its frames have been late for a while, in any run."""
    copy_s_per_byte: float = 3e-10
    """Between two places. The default is a PC's."""
    open_s: dict[str, float] = field(default_factory=dict)
    """By device: what opening it takes in each run."""


class Remembered:
    """This one forgets nothing, and ends with the process."""

    def __init__(self) -> None:
        self.kernels: dict[str, KernelRecord] = {}
        self.programs: dict[str, ProgramRecord] = {}
        self.measured: dict[str, list[StoredSample]] = {}

    def kernel(self, key: str) -> KernelRecord:
        return self.kernels.setdefault(key, KernelRecord())

    def has_kernel(self, key: str) -> bool:
        """Whether an earlier run has left a record."""
        return False

    def program(self, key: str) -> ProgramRecord:
        return self.programs.setdefault(key, ProgramRecord())

    def samples(self, key: str) -> list[StoredSample]:
        return self.measured.setdefault(key, [])


def digest(about: object) -> str:
    """A key."""
    return hashlib.sha256(ascii(about).encode()).hexdigest()[:20]
