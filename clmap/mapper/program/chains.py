"""The rule that keeps integers and pixels the same: an inexact value must not reach a discontinuity.

The analysis says what each kernel does with its buffers. This follows the buffers from kernel to kernel, with
the layer's help (`messages.Chains`), and says which launches stay home.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from clmap.analysis.cache import digest
from clmap.analysis.inexact.launch import (
    UNSEEN,
    Inexactness,
    has_discontinuity,
    inexactness,
    reads_integers,
    told,
    unknown,
)
from clmap.analysis.summary import Freedom, Inexact
from clmap.core.errors import warn_once
from clmap.core.settings import Settings
from clmap.layer import messages
from clmap.layer.messages import ArgumentKind, Permit
from clmap.mapper.channel import wire
from clmap.mapper.channel.talk import Resumable, Until
from clmap.mapper.program.builds import UNFINISHED, Build, Builds, BuiltKernel
from clmap.mapper.program.chain_graph import ChainGraph
from clmap.mapper.program.chain_record import ChainRecord
from clmap.mapper.program.devices import Devices, VisibleDevice
from clmap.mapper.program.findings import Finding, differences
from clmap.mapper.program.guards import Obstacle
from clmap.mapper.program.launches import Launch
from clmap.mapper.program.processes import Process
from clmap.mapper.program.same_bits import Pair, pair_of
from clmap.mapper.program.workers import Worker

_ANALYSIS_PATIENCE_S = 10.0
_LAUNCHES_KEPT_APART = 16

NOT_SEEN_YET = "its floats may differ on another device, and what follows it has not been seen yet"


class InexactTie(NamedTuple):
    """Why a kernel needs `approximate`."""

    kernel: str
    cause: Inexact
    later_kernel: str | None
    """The one that has the discontinuity, if that lies beyond a buffer."""
    devices: frozenset[str] = frozenset()
    """The real ones that it is kept from."""

    @property
    def reason(self) -> str:
        return told(self.cause) + (f" in {self.later_kernel}" if self.later_kernel else "")


@dataclass(eq=False)
class _Member:
    """A kernel of a chain, with one set of pixel types and samplers."""

    name: str
    key: str
    """The same in every run; empty for a kernel that cannot be told from others."""
    inexactness: Inexactness
    chains: list[int]
    """For each argument; 0 for one that is not followed."""
    news_when_launched: int = -1
    has_repeated: bool = False
    is_understood: bool = False
    """Whether what follows it counts as known."""
    wanted_on: dict[int | None, tuple[Launch, VisibleDevice | None]] = field(default_factory=dict)
    """For each device that it was wanted on, the latest launch. None is a simulated device."""

    @property
    def outputs(self) -> list[int]:
        """The chains in which it leaves floats that it has computed."""
        return [
            chain for chain, flow in zip(self.chains, self.inexactness.flows, strict=True) if flow.inexact
        ]


class _HomeCode:
    """A driver's own macros can give a kernel a discontinuity that the analysed code lacks."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._worker = Worker(environment)
        self._findings: WeakKeyDictionary[Build, dict[int, Finding]] = WeakKeyDictionary()

    def other_kernels(self, build: Build, home: VisibleDevice) -> Collection[str] | None:
        """The names of those that home compiles to other code; None until a worker has found them."""
        summary, recipe = build.summary, build.recipe
        if summary is None or recipe is None or not summary.device_macros:
            return ()
        findings = self._findings.setdefault(build, {})
        if home.number not in findings:
            views = [(home.name, home.address_bits // 8, recipe.options)]
            findings[home.number] = differences(recipe, summary, views)
            findings[home.number].begin(self._worker)
        job = findings[home.number].job
        return None if not job.done else job.result if job.error is None else summary.kernels


class ChainGuard:
    """For one process, whatever its settings are, since its buffers keep their chains."""

    def __init__(
        self, process: Process, builds: Builds, environment: dict[str, str], revoke_grants: Callable[[], None]
    ) -> None:
        self.has_same_bits: Callable[[Launch, VisibleDevice], bool | None] = lambda launch, device: None
        """The rehearsals' evidence, as `Pair.has_same_bits`."""
        self._process, self._builds, self._environment = process, builds, environment
        self._revoke_grants = revoke_grants
        self._settings = Settings()
        self._is_following = self._is_forced = False
        self._graph = ChainGraph()
        self._home_code = _HomeCode(environment)
        self._latest_home: VisibleDevice | None = None
        self._chains: dict[tuple[str, str], list[int]] = {}
        self._members: dict[tuple[object, ...], _Member] = {}
        self._unanalysed: dict[tuple[object, ...], tuple[Launch, list[list[int]]]] = {}
        self._unseen: set[str] = set()
        self._noted_builds: WeakSet[Build] = WeakSet()
        self._discontinuous: dict[str, str] = {}
        """By identity, the name of each kernel that would make integers of floats if it were given them."""
        self._integer_readers: dict[str, str] = {}
        """The same for those that read integers, and have yet to show in a launch where they get them."""
        self._moved: set[tuple[_Member, Pair]] = set()
        self._news = self._reviewed = 0

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        # The variable is the tests' way to make every move that the rule allows, with a `fixed:` policy.
        self._is_forced = "_CLMAP_PROMISE" in self._environment
        is_default = settings.policy == "auto" and not settings.approximate and not settings.exact
        self._is_following |= is_default or self._is_forced or "_CLMAP_CHECK" in self._environment
        for member in self._members.values():
            member.wanted_on.clear()

    def meet(self, launch: Launch) -> list[messages.Chains]:
        """For each launch that is asked about. The orders must reach the layer before its grant."""
        if not self._is_following or not launch.memories:
            return []
        self._settle()
        self._latest_home = launch.home
        if launch.kernel.problem == UNFINISHED or self._misread(launch.build, launch.home) is None:
            chains = self._meet_unanalysed(launch)
        else:
            member = self._join(launch, launch.kernel, [binding.chain for binding in launch.bindings])
            member.has_repeated |= member.news_when_launched == self._news
            member.news_when_launched = self._news
            chains = member.chains
        self.note_builds()
        self._review()
        return [messages.Chains(launch.position, wire.packed(map(self._graph.find, chains)))]

    def note_builds(self) -> None:
        """A kernel that has been built may follow any other, if only at the program's end."""
        if (home := self._latest_home) is None:
            return
        for build in self._builds.all():
            if build in self._noted_builds or (misread := self._misread(build, home)) is None:
                continue
            self._noted_builds.add(build)
            if build.summary is None:
                self._suspect(self._discontinuous, build.digest, "a kernel that could not be analysed")
            for kernel in build.summary.kernels.values() if build.summary else ():
                # One with no floats, as a checksum or a sort, suits any buffer.
                takes_bits = reads_integers(kernel) and not kernel.uses_floats
                if has_discontinuity(kernel) or takes_bits or kernel.name in misread:
                    self._suspect(self._discontinuous, kernel.key, kernel.name)
                elif reads_integers(kernel) and (kernel.name, kernel.key) not in self._chains:
                    self._suspect(self._integer_readers, kernel.key, kernel.name)

    def note_joined(self, first: int, second: int) -> None:
        self._merge(first, second)
        self._review()

    def note_unseen(self, name: str) -> None:
        """The kernel has run on buffers that were not followed, so this run does not show what follows it."""
        self._unseen.add(name)

    def note_grants(self, launches: Sequence[Launch], orders: Iterable[object], devices: Devices) -> None:
        """Finds which launches are leaving home."""
        for order in orders:
            if type(order) is messages.Grant and order.flags & Permit.MOVE:
                launch, device = launches[order.launch], devices.by_number[order.device]
                if (
                    device is not launch.home
                    and self._is_promised(launch)
                    and (member := self._member(launch))
                ):
                    self._moved.add((member, self._pair(launch, device)))
        self._review()

    def note_simulated_move(self, launch: Launch) -> None:
        if self._is_promised(launch) and (member := self._member(launch)):
            member.wanted_on[None] = launch, None

    def obstacle(self, launch: Launch, device: VisibleDevice) -> Obstacle | None:
        """Why the promise keeps the launch from this device. It may still run there on copies."""
        member = self._member(launch)
        if device is launch.home or not self._is_watched(launch):
            return None
        if member is None:
            is_waiting = (launch.build, launch.name, _traits(launch)) in self._unanalysed
            return Obstacle(UNFINISHED, lasting=False) if is_waiting and self._is_promised(launch) else None
        arguments = launch.kernel.summary.arguments if launch.kernel.summary else ()
        zeros = [a.name for at, a in enumerate(arguments) if a.is_divisor and launch.scalar(at) == 0]
        if zeros and self._is_promised(launch):
            return Obstacle(
                f"it divides by {zeros[0]}, which is 0, and devices may differ on that", lasting=False
            )
        if not member.outputs and not member.inexactness.discontinuities:
            return None
        member.wanted_on[device.number] = launch, device
        if not self._is_promised(launch):
            return None
        if tie := self._tie(member, self._pair(launch, device)):
            is_final = not self.wants_evidence(launch, device)
            return Obstacle(f"{tie.reason}; approximate=True lets it move", lasting=is_final)
        if member.outputs and not member.is_understood and (doubt := self._doubt(member)):
            return Obstacle(doubt, lasting=False)
        member.is_understood = True
        return None

    def wants_evidence(self, launch: Launch, device: VisibleDevice) -> bool:
        """Whether the launch is held back only for want of equal bits from its two builds."""
        member, pair = self._member(launch), self._pair(launch, device)
        if member is None or not self._is_watched(launch) or pair.has_same_bits is not None:
            return False
        return bool(self._tie(member, pair)) and not self._tie(member, pair._replace(has_same_bits=True))

    def freedom(self, launch: Launch, device: VisibleDevice) -> Freedom | None:
        """The widest that the two devices still have with the kernel; None if it counts as exact."""
        facts, pair = _facts(launch, launch.kernel), self._pair(launch, device)
        found = [*facts.discontinuities, *(inexact for flow in facts.flows for inexact in flow.inexact)]
        causes = (pair.left_free(inexact) for inexact in found)
        return max((cause.freedom for cause in causes if cause), default=None)

    def inexact_ties(self) -> list[InexactTie]:
        """One for each kernel that was wanted on a device where it needs `approximate`."""
        self._settle()
        found: dict[str, InexactTie] = {}
        for member in self._members.values():
            for launch, device in member.wanted_on.values():
                if tie := self._tie(member, self._pair(launch, device)):
                    devices = found.get(member.name, tie).devices | ({device.id} if device else set())
                    found[member.name] = tie._replace(devices=devices)
        return list(found.values())

    def await_analyses(self) -> Resumable[None]:
        """At exit, so that the program is warned if it has to be, and only then."""
        if self._is_in_doubt():
            yield Until(lambda: not self._is_in_doubt(), _ANALYSIS_PATIENCE_S)

    def _is_in_doubt(self) -> bool:
        """Whether data from a moved launch has met a kernel whose analysis is still to come."""
        self._settle()
        self._review()
        met = self._graph.upstream(
            c for _, sets in self._unanalysed.values() for chains in sets for c in chains
        )
        return any(self._graph.find(chain) in met for member, _ in self._moved for chain in member.outputs)

    def save(self, bye: messages.Bye | None = None, *, is_last: bool = False) -> None:
        """Only a run that has exited shows what follows a kernel. A killed one may have had more to do."""
        if self._is_in_doubt() and is_last:
            self._settle(gives_up=True)
            self._review()
        members = [member for member in self._members.values() if member.key]
        if (
            not any(member.outputs for member in members)
            or not self._settings.is_real
            or self._settings.dry_run
        ):
            return
        ends = {
            (member.key, position): end
            for member in members
            for position, chain in enumerate(member.chains)
            if chain and member.inexactness.flows[position].floats and (end := self._graph.end_of(chain))
        }
        self.note_builds()
        suspect, shown, shown_in_full = min(self._discontinuous.values(), default=""), [], []
        if bye is not None and not self._unanalysed:
            shown = [member for member in members if member.name not in self._unseen]
        if shown and bye is not None and bye.status == 0:
            shown_in_full = [
                *self._discontinuous,
                *self._integer_readers,
                *self._used(shown, bye.read_chains),
            ]
        self._record.add(ends, [member.key for member in shown], shown_in_full, suspect)

    def _used(self, members: Iterable[_Member], read_chains: bytes) -> list[str]:
        """The keys of those whose last floats came to something. If not, the run may have stopped early."""
        graph = self._graph
        read = graph.upstream(c for c, is_read in enumerate(read_chains) if is_read and graph.find(c) == c)
        return [s.key for s in members if any(graph.find(c) in read or graph.end_of(c) for c in s.outputs)]

    @cached_property
    def _record(self) -> ChainRecord:
        return ChainRecord(self._process)

    def _is_promised(self, launch: Launch) -> bool:
        settings = self._settings
        return self._is_forced or (settings.policy == "auto" and not settings.is_approximate(launch.name))

    def _is_watched(self, launch: Launch) -> bool:
        """`clmap check` compares a kernel whatever the rule says, and then tells what it needs."""
        return self._is_promised(launch) or "_CLMAP_CHECK" in self._environment

    def _pair(self, launch: Launch, device: VisibleDevice | None) -> Pair:
        pair = pair_of(launch, device, self._environment)
        return pair._replace(has_same_bits=self.has_same_bits(launch, device)) if device else pair

    def _member(self, launch: Launch) -> _Member | None:
        return self._members.get((launch.name, launch.kernel.identity, _traits(launch)))

    def _misread(self, build: Build, home: VisibleDevice) -> Collection[str] | None:
        """The kernels whose analysis does not hold at home; None while either is being worked out."""
        if build.is_pending:
            return None
        # These two only tell of the rule, and should not lose a short run's launches by waiting.
        is_told = not self._settings.is_real or "_CLMAP_CHECK" in self._environment
        return () if is_told else self._home_code.other_kernels(build, home)

    def _meet_unanalysed(self, launch: Launch) -> list[int]:
        """Its arguments may turn out not to matter, as a fill's do. So its first launches merge no chains."""
        found = [binding.chain for binding in launch.bindings]
        _, sets = self._unanalysed.setdefault((launch.build, launch.name, _traits(launch)), (launch, []))
        if len(sets) < _LAUNCHES_KEPT_APART:
            sets.append([chain or self._graph.new() for chain in found])
        else:
            self._bind(launch, sets[-1], found)
        return sets[-1]

    def _settle(self, *, gives_up: bool = False) -> None:
        for key, (launch, sets) in list(self._unanalysed.items()):
            if gives_up or self._misread(launch.build, launch.home) is not None:
                del self._unanalysed[key]
                kernel = launch.build.kernel(launch.name, len(launch.bindings), launch.home.number)
                for chains in sets:
                    self._join(launch, kernel, chains)

    def _join(self, launch: Launch, kernel: BuiltKernel, found: Sequence[int]) -> _Member:
        key = kernel.name, kernel.identity, _traits(launch)
        if key not in self._members:
            self._members[key] = self._new_member(launch, kernel, found)
            self._news += 1
        self._bind(launch, self._members[key].chains, found)
        return self._members[key]

    def _bind(self, launch: Launch, chains: Sequence[int], found: Sequence[int]) -> None:
        """Merges the chains that a launch's buffers were found in with those of the kernel's arguments."""
        by_root: dict[int, int] = {}
        for position, chain in enumerate(chains):
            if chain and found[position]:
                self._merge(chain, found[position])
            if chain and position in launch.memories:
                self._merge(chain, by_root.setdefault(launch.memories[position].root, chain))

    def _new_member(self, launch: Launch, kernel: BuiltKernel, found: Sequence[int]) -> _Member:
        graph, misread = self._graph, self._misread(launch.build, launch.home)
        is_known = misread is not None and kernel.name not in misread
        facts = _facts(launch, kernel) if is_known else unknown(len(launch.bindings))
        chains = self._chains.setdefault((kernel.name, kernel.identity), [])
        chains += [0] * (len(found) - len(chains))
        for position, flow in enumerate(facts.flows):
            if flow.matters and not chains[position]:
                chains[position] = found[position] or graph.new()
        self._integer_readers.pop(kernel.identity, None)
        if any(flow.discontinuity == UNSEEN for flow in facts.flows):
            self._suspect(self._discontinuous, kernel.identity, kernel.name)
        key = kernel.identity and digest(kernel.identity, repr(_traits(launch)))[:20]
        graph.add_kernel(kernel.name, facts.flows, chains)
        for position, flow in enumerate(facts.flows if self._settings.is_real else ()):
            if flow.floats and chains[position] and (end := self._record.end_of(key, position)):
                graph.add_end(chains[position], end)
        return _Member(kernel.name, key, facts, chains)

    def _merge(self, first: int, second: int) -> None:
        if self._graph.merge(first, second):
            self._news += 1
            # Kernels that are not asked about would go on giving new buffers the number that has gone.
            self._revoke_grants()

    def _review(self) -> None:
        """Calls home the kernels whose chains have turned out to lead to a discontinuity."""
        if self._reviewed == self._graph.changes + len(self._moved):
            return
        caught = {moved: tie for moved in self._moved if (tie := self._tie(*moved))}
        self._moved -= caught.keys()
        self._reviewed = self._graph.changes + len(self._moved)
        if caught:
            self._revoke_grants()
            tie = min(caught.values(), key=lambda tie: tie.kernel)
            warn_once(
                f"{tie.kernel} has run on another device, and it now turns out that {tie.reason}. Integers "
                "or pixels of this run may differ. From now on it stays home, in later runs too."
            )

    def _tie(self, member: _Member, pair: Pair) -> InexactTie | None:
        """The one that no evidence could lift, if there is any."""
        found = self._graph.discontinuities(member.inexactness, member.chains)
        causes = ((pair.left_free(inexact), later) for inexact, later in found)
        ties = (InexactTie(member.name, cause, later) for cause, later in causes if cause)
        return max(ties, key=lambda tie: tie.cause.freedom, default=None)

    def _doubt(self, member: _Member) -> str | None:
        """Why what follows it does not count as known."""
        record, suspects = self._record, self._discontinuous | self._integer_readers
        if any(build not in self._noted_builds for build in self._builds.all()):
            return NOT_SEEN_YET
        if not suspects and not record.suspect:
            return None if member.has_repeated or record.has_shown(member.key) else NOT_SEEN_YET
        # However long a chain has repeated, the program may yet give its floats to one of these.
        if all(record.has_shown(kernel, in_full=True) for kernel in (member.key, *suspects)):
            return None
        name = record.suspect or min(suspects.values())
        return f"{NOT_SEEN_YET}: no whole run with these arguments has shown that {name} never gets them"

    def _suspect(self, suspects: dict[str, str], identity: str, name: str) -> None:
        if identity not in suspects:
            suspects[identity] = name
            for member in self._members.values():
                member.is_understood = False
            if any(member.outputs for member, _ in self._moved):
                self._revoke_grants()


def _facts(launch: Launch, kernel: BuiltKernel) -> Inexactness:
    traits = _traits(launch)
    if kernel.summary is None or traits is None:
        return unknown(len(launch.bindings))
    return inexactness(kernel.summary, dict(traits))


def _traits(launch: Launch) -> tuple[tuple[int, int], ...] | None:
    """Each image's channel type and each sampler's modes; None if it uses memory that cannot be followed."""
    if launch.head.has_exec_info or any(binding.kind == ArgumentKind.SVM for binding in launch.bindings):
        return None
    return tuple(
        (position, binding.format or binding.size)
        for position, binding in enumerate(launch.bindings)
        if binding.format or binding.kind == ArgumentKind.SAMPLER
    )
