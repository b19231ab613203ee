"""Which real devices can take a launch, and the builds, slices and rehearsals that it takes to find out."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from clmap.core.config import HOME
from clmap.core.errors import warn_once
from clmap.core.settings import Settings
from clmap.layer.loading import TUNING
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.execution.informing import Informer
from clmap.mapper.program import guards
from clmap.mapper.program.guards import Obstacle
from clmap.mapper.program.launches import Launch
from clmap.mapper.program.program import Program
from clmap.mapper.program.targets import Target
from clmap.mapper.rehearsal.proofs import Proofs
from clmap.mapper.rehearsal.rehearsals import Rehearsals, can_slice
from clmap.mapper.rehearsal.verdicts import Verdicts
from clmap.policy.answers import Slice
from clmap.policy.events import Rehearsed, Sliced
from clmap.policy.questions import Readiness, Route, Standing

_FAR_SLOWER = 10.0
"""A held launch whose slice shows so many times its time at home is not compared."""


def place_of(site: int) -> str:
    return f"site {site}" if site else HOME


def differing(device: str, difference: str) -> Obstacle:
    return Obstacle(f"the results differ on {device}: {difference}", lasting=True)


class OtherDevices:
    def __init__(
        self, program: Program, settings: Settings, informer: Informer, device_ids: Sequence[str]
    ) -> None:
        is_asked_for = settings.verify or "_CLMAP_CHECK" in program.environment
        self._verdicts = Verdicts(
            Proofs(), program.chains, program.environment, settings.is_approximate, afresh=is_asked_for
        )
        self.rehearsals = Rehearsals(program.targets, self._verdicts)
        self._program, self._settings, self._informer, self._device_ids = (
            program,
            settings,
            informer,
            device_ids,
        )
        self._targets, self._devices = program.targets, program.devices.by_id
        self._compares = (settings.policy == "auto" or settings.verify) and not settings.dry_run
        """Only `auto`, `verify` and `clmap check` compare results, or heed an earlier comparison."""
        self._is_tuning = TUNING in program.environment
        """Then a launch may wait for a compiler or a worker, since the run may be over before they are."""
        self._barred: WeakKeyDictionary[Route, dict[str, str]] = WeakKeyDictionary()
        self._latest: WeakKeyDictionary[Route, Launch] = WeakKeyDictionary()

    def target(self, launch: Launch, device: str) -> Target:
        return self._targets.target(launch, self._devices[device])

    def bar(self, route: Route, device: str, obstacle: Obstacle) -> None:
        """If it is lasting."""
        if obstacle.lasting:
            self._barred.setdefault(route, {}).setdefault(device, obstacle.reason)

    def note_failure(self) -> None:
        """A moved launch has failed. Its queue's others fail with it, so all that were ready are blamed."""
        for route, launch in self._latest.items():
            for device in route.places.keys() - {route.home}:
                if self._targets.fit(launch, self.target(launch, device)):
                    self._verdicts.note_failure(launch, self._devices[device])
                    self.bar(route, device, Obstacle(f"a launch has failed on {device}", lasting=True))
        self._program.ring.revoke_grants()
        warn_once("a launch has failed on another device. From now on the kernels that ran there stay home.")

    def standings(self, launch: Launch, route: Route, *, repeats: bool) -> dict[str, Standing]:
        """`repeats` says whether the route is launched more than once in a run."""
        self._latest[route], everywhere = launch, self._program.obstacle(launch, exact=self._settings.exact)
        others = dict.fromkeys(
            device for device in (*route.places, *self._device_ids) if device != route.home
        )
        return {device: self._standing(launch, route, device, everywhere, repeats) for device in others}

    def obstacle(self, launch: Launch, device: str) -> Obstacle | None:
        return self._program.obstacle(launch, exact=self._settings.exact) or self._own_obstacle(
            launch, device
        )

    def needs_comparing(self, launch: Launch, device: str) -> bool:
        return self._compares and not self._verdicts.is_proven(launch, self._devices[device], repeats=False)

    def build_ahead(self, route: Route, device: str, *, warms: bool = True) -> None:
        """In the background. Unless it `warms` a worker too, that serves only later runs."""
        launch = self._latest.get(route)
        if (
            launch is None
            or launch.kernel.summary is None
            or guards.device_obstacle(launch, self._devices[device])
        ):
            return
        if warms:
            self.rehearsals.warm_up(launch, self._devices[device])
        else:
            self._targets.start_ahead(launch, Target(self._devices[device], self._devices[device].site))

    def prepare(self, talk: Talk, launch: Launch, device: str) -> Resumable[None]:
        target = self.target(launch, device)
        if self._targets.fit(launch, target) is None and not guards.device_obstacle(launch, target.device):
            yield from self._targets.make_ready(talk, launch, target)

    def slice(
        self, talk: Talk, launch: Launch, route: Route, asked: Slice, cpus: frozenset[int] | None
    ) -> Resumable[float | None]:
        device, limit_s = asked
        found = yield from self.rehearsals.slice(talk, launch, self._devices[device], limit_s, cpus)
        if isinstance(found, Obstacle):
            self.bar(route, device, found)
        self._informer.tell(Sliced(route, device, time_s := None if isinstance(found, Obstacle) else found))
        return time_s

    def prove(self, talk: Talk, launch: Launch, route: Route, device: str) -> Resumable[Obstacle | None]:
        """Where no comparison has run the kernel there, its first launch on a GPU runs on copies."""
        if self._compares or not self.target(launch, device).site:
            return None
        if obstacle := (yield from self.rehearsals.prove(talk, launch, self._devices[device])):
            self.bar(route, device, obstacle)
        return obstacle

    def survey(
        self, talk: Talk, launch: Launch, route: Route, untimed: set[str], home_s: float | None
    ) -> Resumable[set[str]]:
        """As `Executor.survey`."""
        able = {route.home}
        for device in route.places.keys() - {route.home}:
            if device in self._barred.get(route, ()) or self.obstacle(launch, device):
                continue
            yield from self.prepare(talk, launch, device)
            if self.obstacle(launch, device) or not self._targets.fit(launch, self.target(launch, device)):
                continue
            if device in untimed and can_slice(launch):
                time_s = yield from self.slice(talk, launch, route, Slice(device), None)
                if time_s and home_s and time_s > _FAR_SLOWER * home_s:
                    self.bar(route, device, Obstacle(f"it is far slower on {device}", lasting=True))
            if self.needs_comparing(launch, device) and device not in self._barred.get(route, ()):
                found = yield from self.rehearsals.compare(talk, launch, [self._devices[device]], None)
                for where, comparison in zip((device, route.home), found, strict=True):
                    self._informer.tell(Sliced(route, where, comparison.time_s))
                if found[0].obstacle:
                    self.bar(route, device, found[0].obstacle)
            is_open = device not in self._barred.get(route, ()) and not self.needs_comparing(launch, device)
            if is_open and not (yield from self.prove(talk, launch, route, device)):
                able.add(device)
        return able

    def poll(self) -> None:
        """Begins the builds that `auto` wants, and tells it of a rehearsal that has ended."""
        while self._informer.builds:
            self.build_ahead(*self._informer.builds.pop())
        if (replayed := self.rehearsals.poll()) is None:
            return
        for route, obstacle in replayed.obstacles.items():
            self.bar(route, replayed.device, obstacle)
        standings = {
            route: self.standings(self._latest[route], route, repeats=len(times_s) > 1)[replayed.device]
            for route, times_s in replayed.times_s.items()
            if route in self._latest
        }
        self._informer.tell(Rehearsed(replayed.device, replayed.times_s, replayed.is_disturbed, standings))

    def _standing(
        self, launch: Launch, route: Route, device: str, everywhere: Obstacle | None, repeats: bool
    ) -> Standing:
        if reason := self._barred.get(route, {}).get(device):
            return Standing(Readiness.BARRED, reason)
        target, wants_evidence = self.target(launch, device), False
        if obstacle := everywhere or self._own_obstacle(launch, device):
            # Only a rehearsal can show that its two builds give the same bits, and only `auto` waits for one.
            is_auto = self._settings.policy == "auto" and not self._settings.dry_run
            is_held = is_auto and not (everywhere or obstacle.lasting)
            wants_evidence = is_held and self._program.chains.wants_evidence(launch, target.device)
            if not wants_evidence or guards.device_obstacle(launch, target.device):
                self.bar(route, device, obstacle)
                return Standing(Readiness.BARRED if obstacle.lasting else Readiness.HINDERED, obstacle.reason)
        if self._settings.dry_run:
            return Standing(Readiness.READY)
        is_proven = not self._compares or self._verdicts.is_proven(launch, target.device, repeats=repeats)
        is_proven &= not wants_evidence
        if self._targets.fit(launch, target):
            stage = Readiness.READY
        elif self._is_tuning or self._targets.is_quick(launch, target):
            stage = Readiness.BUILT
        else:
            stage = Readiness.UNBUILT
        # A pair is tried only for a move that promises a gain, which copies could hide for good.
        lend_bytes = self._targets.lend_bytes(launch.home, target.device, if_untried=True)
        rehearsed = self._verdicts.stored_time(launch, target.device) if self._compares else None
        is_warm = self._is_tuning or self.rehearsals.is_warm(launch, target.device)
        return Standing(stage, obstacle.reason if obstacle else "", is_proven, lend_bytes, rehearsed, is_warm)

    def _own_obstacle(self, launch: Launch, device: str) -> Obstacle | None:
        target = self.target(launch, device)
        if obstacle := guards.device_obstacle(launch, target.device):
            return obstacle
        if self._compares and (objection := self._verdicts.objection(launch, target.device)):
            if self._settings.verify:
                warn_once(f"verify: {launch.name} stays home, because {objection}")
            return differing(device, objection)
        if (fit := self._targets.fit(launch, target)) and (
            obstacle := guards.fit_obstacle(launch, target.device, *fit)
        ):
            return obstacle
        return self._program.chains.obstacle(launch, target.device)
