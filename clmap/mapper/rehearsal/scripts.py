"""What the mapper gives a worker to replay, and what it hears back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from clmap.mapper.program.devices import DeviceName
from clmap.mapper.rehearsal.proofs import Proof
from clmap.mapper.rehearsal.steps import RecordedLaunch


class Subject(NamedTuple):
    """What a step's findings are filed under, and what is to be found out."""

    key: str
    home: DeviceName
    size_class: str
    timed_as: str
    is_inexact: bool
    """Whether devices may differ on what it stores."""
    only_fuses: bool
    """Whether equal bits show that they do not."""
    wants_evidence: bool
    """Whether it is worth a build to know that equal bits are no accident of the inputs."""


class Script(NamedTuple):
    device: DeviceName
    device_id: str
    steps: Sequence[RecordedLaunch]
    subjects: Sequence[Subject | None]
    """None for a launch outside the chain, which only carries differences on."""
    proofs: Path
    cpus: frozenset[int] | None = None
    first: int = 0
    """The steps before this one have been compared already."""
    quiet_until_s: float = float("inf")
    """The program is held until then, on the clock of `time.monotonic`."""
    limit_s: float = float("inf")
    """Once the launches have taken this long, no kernel is run a second time."""
    follows: bool = False
    """Whether to run the chain on, to see if a difference grows."""
    may_repeat: bool = False
    """Whether to do so for a launch that was recorded once. That can show growth, but not its absence."""


@dataclass
class ReplayReport:
    in_hand: int | None = None
    """The step that is to blame if the worker dies."""
    times_s: dict[int, float] = field(default_factory=dict)
    timed_at_s: float = 0.0
    """0 until the times are final."""
    is_disturbed: bool = False
    """Whether the program may have run meanwhile, so that the times are upper bounds."""
    failures: dict[int, str] = field(default_factory=dict)
    proofs: dict[str, Proof] = field(default_factory=dict)
