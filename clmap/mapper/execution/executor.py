"""What the real and the simulated executor must do."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from clmap.core.config import Configuration
from clmap.mapper.channel.ring import RingEntry, Stretch
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.log.tickets import Ticket
from clmap.mapper.program.launches import Launch, Range
from clmap.policy.answers import Await, BuildAhead, Choice, Prepare, Slice
from clmap.policy.questions import Route, Standing, Touch


class Placed(NamedTuple):
    """One launch of a batch, and where it goes."""

    launch: Launch
    route: Route
    choice: Choice
    scheduler: str
    round: int


class Executor(Protocol):
    """Carries out what the policies say, and turns the ring's entries into figures and events."""

    def open_route(self, launch: Launch) -> tuple[str, dict[str, str]]:
        """The launch's home device, and the place of each device."""

    def standings(self, launch: Launch, route: Route) -> dict[str, Standing]:
        """For each device but home."""

    def perform(
        self, talk: Talk, launch: Launch, route: Route, answer: Prepare | Slice | Await
    ) -> Resumable[bool]:
        """Returns False for a wait that ran out of patience."""

    def run(
        self, talk: Talk, launch: Launch, route: Route, choice: Choice, ranges: list[Range], *, may_wait: bool
    ) -> Resumable[Ticket | None]:
        """Gives the launch's ticket if the ring will not report it."""

    def run_unmapped(
        self, talk: Talk, launch: Launch, ticket: int, ranges: list[Range], flags: int = 0
    ) -> Resumable[None]:
        """At home, under the cluster and clocks in force, as will the kernel's launches from now on."""

    def switch(self, talk: Talk, config: Configuration) -> Resumable[bool]:
        """Between launches. Returns whether it could be done."""

    def set_clocks(self, config: Configuration) -> bool:
        """With no launch waiting, and on the cluster in force. Returns whether it could be done."""

    def survey(self, talk: Talk, launch: Launch, route: Route, untimed: set[str]) -> Resumable[set[str]]:
        """For a batch: the devices that can take the launch. It is first timed on the `untimed` ones."""

    def stale_bytes(self, launch: Launch, place: str) -> dict[int, int]:
        """By buffer: what would have to be brought to that place for the launch."""

    def run_together(self, talk: Talk, wave: Sequence[Placed], host: Configuration) -> Resumable[None]:
        """Launches that do not depend on each other, under one cluster and clock."""

    def absorb(self, entry: RingEntry | Stretch, touches: Sequence[Touch]) -> None:
        """`touches` are those of the entry's first launch, if they were reported."""

    def host_touched(self, touch: Touch) -> None: ...

    def build_for_later(self, builds: Sequence[BuildAhead]) -> None:
        """For the next run, which is to rehearse them."""

    def tick(self, *, is_last: bool = False) -> None: ...

    @property
    def is_timing(self) -> bool:
        """Whether a launch's time is still to come."""
