"""What the real and the simulated executor share, and what each must do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.layer.messages import Grant
from clmap.mapper.channel.ring import RingEntry, Stretch
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.execution.activity import Activity
from clmap.mapper.execution.informing import Informer
from clmap.mapper.execution.setup import Setup
from clmap.mapper.execution.switching import Switcher
from clmap.mapper.execution.ticketing import Ticketing
from clmap.mapper.log.tickets import Ticket, Tickets
from clmap.mapper.program.launches import Launch, Range
from clmap.mapper.program.program import Program
from clmap.policy.answers import LONG, Await, BuildAhead, Choice, MakeReady, Slice
from clmap.policy.policies import Briefing
from clmap.policy.questions import Route, Standing, Touch


class Placed(NamedTuple):
    """One launch of a batch, and where it goes."""

    launch: Launch
    route: Route
    choice: Choice
    scheduler: str
    round: int


class Executor(ABC):
    """Carries out what the policies say, and turns the ring's entries into figures and events."""

    def __init__(
        self, program: Program, setup: Setup, briefing: Briefing, tickets: Tickets, informer: Informer
    ) -> None:
        self.informer, self.activity = informer, Activity()
        self.switcher = Switcher(setup.platform, briefing.machine)
        self.ticketing = Ticketing(tickets, self.switcher, program.ring, setup.settings.policy)
        self._program, self._setup, self._settings, self._log = program, setup, setup.settings, tickets.log
        self._memory = briefing.memory

    @abstractmethod
    def open_route(self, launch: Launch) -> tuple[str, dict[str, str]]:
        """The launch's home device, and the place of each device."""

    @abstractmethod
    def standings(self, launch: Launch, route: Route) -> dict[str, Standing]:
        """For each device but home."""

    @abstractmethod
    def run(
        self, talk: Talk, launch: Launch, route: Route, choice: Choice, ranges: list[Range], *, may_wait: bool
    ) -> Resumable[Ticket | None]:
        """Gives the launch's ticket if the ring will not report it."""

    @abstractmethod
    def switch(self, talk: Talk, config: Configuration) -> Resumable[bool]:
        """Between launches. Returns whether it could be done."""

    @abstractmethod
    def survey(self, talk: Talk, launch: Launch, route: Route, untimed: set[str]) -> Resumable[set[str]]:
        """For a batch: the devices that can take the launch. It is first timed on the `untimed` ones."""

    @abstractmethod
    def stale_bytes(self, launch: Launch, place: str) -> dict[int, int]:
        """By buffer: what would have to be brought to that place for the launch."""

    @abstractmethod
    def run_together(self, talk: Talk, wave: Sequence[Placed], host: Configuration) -> Resumable[None]:
        """Launches that do not depend on each other, under one cluster and clock."""

    @abstractmethod
    def absorb(self, entry: RingEntry | Stretch, touches: Sequence[Touch]) -> None:
        """`touches` are those of the entry's first launch, if they were reported."""

    def run_unmapped(
        self, talk: Talk, launch: Launch, ticket: int, ranges: list[Range], flags: int = 0
    ) -> Resumable[None]:
        """At home, under the cluster and clocks in force, as will the kernel's launches from now on."""
        return self._give(talk, launch, None, self._program.grant(launch, ticket, ranges, LONG, flags))

    def _give(self, talk: Talk, launch: Launch, route: Route | None, order: Grant) -> Resumable[None]:
        talk.orders.append(order)
        yield from ()

    # A simulation has no clock, no builds and no waits, so it needs none of the rest.

    def perform(
        self, talk: Talk, launch: Launch, route: Route, answer: MakeReady | Slice | Await
    ) -> Resumable[bool]:
        """Returns False for a wait that ran out of patience."""
        raise NotImplementedError(answer)

    def set_clocks(self, config: Configuration) -> bool:
        """With no launch waiting, and on the cluster in force. Returns whether it could be done."""
        return False

    def build_for_later(self, builds: Sequence[BuildAhead]) -> None:  # noqa: B027
        """For the next run, which is to rehearse them."""

    def tick(self, *, is_last: bool = False) -> None:  # noqa: B027
        """Looks at the machine and the workers."""

    def host_touched(self, touch: Touch) -> None:  # noqa: B027
        """Only a simulation must follow this. The layer knows where each real buffer is."""

    @property
    def is_timing(self) -> bool:
        """Whether a launch's time is still to come."""
        return False
