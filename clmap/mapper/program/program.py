"""All that the mapper knows of one process, whatever its settings are."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from clmap.analysis.summary import TieKind
from clmap.layer import messages
from clmap.layer.messages import Permit
from clmap.mapper.channel import wire
from clmap.mapper.channel.ring import Ring
from clmap.mapper.program import guards
from clmap.mapper.program.builds import Build, Builds
from clmap.mapper.program.chains import ChainGuard
from clmap.mapper.program.devices import Devices
from clmap.mapper.program.guards import Obstacle
from clmap.mapper.program.launches import Launch, Range
from clmap.mapper.program.next_start import NextStart
from clmap.mapper.program.processes import Process
from clmap.mapper.program.targets import Targets


@dataclass(eq=False)
class Program:
    process: Process
    ring: Ring
    devices: Devices
    builds: Builds
    targets: Targets
    environment: dict[str, str]
    next_start: NextStart
    chains: ChainGuard
    unanalysed: dict[Build, set[str]] = field(default_factory=dict)
    """Kernels that have been launched unseen or before their analysis, and so may have stored addresses."""
    has_stored_addresses: bool = False
    """Whether one of those turned out to."""

    def obstacle(self, launch: Launch, *, exact: bool) -> Obstacle | None:
        """Why no other device can take the launch."""
        obstacle = guards.kernel_obstacle(launch, exact=exact)
        if obstacle is None and self.has_stored_addresses:
            return guards.hindered(messages.Hindrance.TIED)._replace(lasting=True)
        if obstacle is None and self.unanalysed:
            return Obstacle("the analysis of a kernel that has already run is not finished", lasting=False)
        return obstacle

    def note_unanalysed(self, launch: Launch) -> None:
        """It is about to run, and its analysis has not ended."""
        if not self.unanalysed:
            self.ring.revoke_grants()
        self.unanalysed.setdefault(launch.build, set()).add(launch.name)

    def settle_unanalysed(self) -> None:
        self.chains.note_builds()
        for build in [build for build in self.unanalysed if not build.is_pending]:
            kernels = build.summary.kernels if build.summary else {}
            ties = (tie for name in self.unanalysed.pop(build) & kernels.keys() for tie in kernels[name].ties)
            self.has_stored_addresses |= any(tie.kind == TieKind.ADDRESS for tie in ties)
            self.ring.revoke_grants()

    def grant(
        self, launch: Launch, ticket: int, ranges: Sequence[Range] = (), launches: int = 0, flags: int = 0
    ) -> messages.Grant:
        """For running at home."""
        return messages.Grant(
            launch=launch.position,
            ticket=ticket,
            flags=guards.permits(launch) | Permit(flags),
            device=launch.home.number,
            site=0,
            read_only=launch.kernel.read_only_at_home,
            read_only_at_home=launch.kernel.read_only_at_home,
            overwritten=0,
            room_bytes=0,
            lend_bytes=0,
            launches=launches,
            epoch=self.ring["epoch"],
            timed_first=0,
            timed_every=0,
            ranges=wire.packed(value for span in ranges for value in span),
        )
