"""Which devices each kernel may run on, and the builds, slices and rehearsals that open more of them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from clmap.core.cost import Goal
from clmap.policy import explorer
from clmap.policy.account import Account
from clmap.policy.answers import BuildAhead, Rehearsal, Slice
from clmap.policy.estimates.belief import Indices
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.evidence import Evidence
from clmap.policy.explorer import MoveConditions, Proposal
from clmap.policy.overheads import BUILD_S, REPLAY_S, WORKER_S
from clmap.policy.planner import Planner
from clmap.policy.questions import Readiness, Situation, Standing

_OVERRUN, _SET_UP_S = 3.0, 0.3
"""One that is cut short is wasted, so it may take this many times its price, and this long besides."""
_COLD_S = 1.5 * (WORKER_S + BUILD_S)
"""And this, if it waits for the worker and its build."""
_WHOLE_SHARE = 0.8
"""Of its time at home: what a launch is expected to take on an unknown device, if it is stopped there."""
_RISKED = 0.03
"""A rehearsal may also take this share of what it is sure to save."""
_LONE_S = 0.4
"""A launch that takes longer than a worker's start may wait for one."""
_WORTH_A_DEBT = 0.05
"""A lesser gain, as from a loop's last and smallest sizes, waits until the account has saved up for it."""
_MOST_HINDERED = 8
"""Questions in a row. A hindrance that outlasts them is not waited for, as it may last until the run ends."""
_CLOSED = Standing(Readiness.BARRED)
_BUILT = Readiness.BUILT, Readiness.READY


class Scout:
    def __init__(self, evidence: Evidence, account: Account, goal: Goal, *, can_measure: bool) -> None:
        self.proposals: list[Proposal] = []
        """Those that are worth their price, the most promising first."""
        self.rehearsed_now: Proposal | None = None
        self._evidence, self._account, self._can_measure = evidence, account, can_measure
        program, self._goal = evidence.program, goal
        self._is_new, self._own = program.runs < 2, evidence.estimates.space.own
        self._reserved = dict(program.reserved)
        self._built_ahead = {(key, program.reserved_device) for key in program.reserved}
        self._awaited = set(program.awaited)
        self._standings: dict[KernelEstimate, Mapping[str, Standing]] = {}
        self._tried: set[tuple[KernelEstimate, str, type]] = set()
        self._hindered: Counter[tuple[KernelEstimate, str]] = Counter()
        self._lend_bytes: dict[str, int] = {}
        self._built_for: set[str] = set()
        self._unrecorded = 0
        self._unready: dict[KernelEstimate, int] = {}
        """Those that a rehearsal last waited for, each with its launches by then."""
        self.wants_standings = False
        """Whether it does wait, so that they must ask again."""
        self.rehearsed_keys: frozenset[str] = frozenset()
        """Of the last rehearsal's routes."""
        self.has_proven = False
        """Whether a rehearsal has ended in this run."""

    @property
    def has_tried(self) -> bool:
        return bool(self._tried)

    def note(self, kernel: KernelEstimate, standings: Mapping[str, Standing]) -> bool:
        """Returns whether a kernel that was known has gained or lost a device."""
        before = self._standings.get(kernel)
        self._standings[kernel] = {**(before or {}), **standings}
        self._reserved.pop(kernel.route.key, None)
        for device, standing in standings.items():
            is_hindered = standing.stage is Readiness.HINDERED
            self._hindered[kernel, device] = (self._hindered[kernel, device] + 1) * is_hindered
            if not standing.is_closed:
                self._lend_bytes[device] = standing.lend_bytes
                self._evidence.estimates.lend_bytes = max(self._lend_bytes.values())
        return before is not None and any(
            self._rank(kernel, device, standing) != self._rank(kernel, device, before.get(device, _CLOSED))
            for device, standing in standings.items()
        )

    def standing(self, kernel: KernelEstimate, device: str) -> Standing:
        return self._standings.get(kernel, {}).get(device, _CLOSED)

    def may_run(self, kernel: KernelEstimate, device: str) -> bool:
        return device == kernel.route.home or self._rank(kernel, device, self.standing(kernel, device)) == 2

    def look(
        self, planner: Planner, plan: Indices, terms: MoveConditions, *, for_next_run: bool = False
    ) -> None:
        evidence, found = self._evidence, []
        terms = terms if for_next_run else terms._replace(begun=self._built_ahead)
        for device in evidence.estimates.space.devices if self._can_measure and terms.has_room else ():
            ranks = {k: self._rank(k, device, self.standing(k, device)) for k in planner.kernels}
            if not for_next_run:
                ranks |= {k: 0 for k in ranks if self._is_out_of_reach(k, device)}
            unproven = {
                k for k, rank in ranks.items() if rank == 1 and (k, device, Rehearsal) not in self._tried
            }
            if unproven:
                able = {k for k, rank in ranks.items() if rank}
                found += explorer.propose(
                    planner,
                    evidence.estimates,
                    evidence.sequence,
                    plan,
                    Goal.RUNTIME if terms.is_late else self._goal,
                    device,
                    able,
                    unproven,
                    terms,
                )
        if evidence.frame is not None and not self._account.is_tuning:
            # Under a deadline no account limits the builds.
            found = [proposal for proposal in found if proposal.gain > _WORTH_A_DEBT]
        if evidence.frame is None and found:
            # The last run may have been far longer than those under this plan will be.
            shortening = min(float(planner.forecast(plan[None]).time_s[0]) / self._account.run_s, 1.0)
            found = [proposal._replace(gain=proposal.gain * shortening) for proposal in found]
        worth = (p for p in found if p.gain * self._account.horizon_s > self._whole_s(p))
        self.proposals = sorted(worth, key=lambda proposal: -proposal.gain)

    def _is_out_of_reach(self, kernel: KernelEstimate, device: str) -> bool:
        """For the rest of this run, or with no key, until it has been analysed."""
        is_left_behind = self._evidence.sequence.is_left_behind(kernel)
        return is_left_behind or not kernel.route.key or self._hindered[kernel, device] > _MOST_HINDERED

    def price_s(self, proposal: Proposal, *, in_next_run: bool = False) -> float:
        """Of its next step, with the builds and the worker that this needs."""
        rates = self._account.rates
        step_s = proposal.slice_s if self._wants_slice(proposal) and proposal.slice_s else proposal.time_s
        is_cold = in_next_run or (self._is_cold(proposal) and not self._built_for)
        # A lone launch has to wait for the worker.
        worker = rates.waiting if self._is_lone(proposal.lead) else rates.beside
        return step_s * rates.waiting + is_cold * WORKER_S * worker + self._build_s(proposal) * rates.beside

    def _whole_s(self, proposal: Proposal) -> float:
        """The price of all its steps. After a slice, the rehearsal is as likely as not to follow."""
        rates = self._account.rates
        rehearsal_s = proposal.hoped_s * rates.waiting * self._wants_slice(proposal)
        return self.price_s(proposal) + (rehearsal_s + REPLAY_S * rates.beside) / 2

    def affords(self, proposal: Proposal) -> bool:
        """A lesser chain leaves enough for the one that promised most in the last run, until that comes."""
        price_s = self.price_s(proposal)
        available_s = self._account.available_s(proposal.gain, self._whole_s(proposal)) - sum(
            self._reserved.values()
        )
        return self._is_due(proposal, price_s) or price_s <= available_s

    @property
    def is_about_to_try(self) -> bool:
        """Whether one of the next launches is likely to be sliced or rehearsed."""
        return any(self._is_ready(p.lead, p.device) and self.affords(p) for p in self.proposals)

    @property
    def has_put_all_off(self) -> bool:
        """Whether each proposal needs builds that are, for now, left until the run's end."""
        return not self.rehearsed_now and all(
            self._build_s(p) and self._is_too_late(p) for p in self.proposals
        )

    def _is_due(self, proposal: Proposal, price_s: float) -> bool:
        """Whatever the account holds: timings show that it pays, or its builds have been paid for."""
        is_backed = proposal.gain > _WORTH_A_DEBT and (proposal.is_sure or self._is_begun(proposal))
        return is_backed and self._account.is_due(
            proposal.gain, price_s + REPLAY_S * self._account.rates.beside / 2
        )

    def builds(self, *, for_next_run: Proposal | None = None) -> list[BuildAhead]:
        """For one device at a time, since they are made in turn."""
        proposals = [p for p in self.proposals if self.affords(p) and not self._is_too_late(p)]
        proposals = [for_next_run] if for_next_run else proposals
        wanted = [
            BuildAhead(kernel.route, proposal.device)
            for proposal in proposals
            if proposal.device == proposals[0].device
            for kernel in proposal.kernels
            if not self._is_ready(kernel, proposal.device)
            and (not for_next_run or self.standing(kernel, proposal.device).stage not in _BUILT)
        ]
        if wanted and proposals[0].device not in self._built_for:
            self._account.charge_beside(self._build_s(proposals[0]) + WORKER_S * (not self._built_for))
            self._built_for.add(proposals[0].device)
        return wanted

    def runs_until(self, proposal: Proposal, account: Account) -> int | None:
        """That must go by before its next step. None if it is not worth a new start. `account` is theirs."""
        price_s = self.price_s(proposal, in_next_run=True)
        if proposal.gain * account.horizon_s < price_s:
            return None
        if proposal.lead.route.key in self._awaited:
            # The helper is still at work on what the last run recorded, which has been paid for.
            return math.ceil(_COLD_S / account.run_s)
        # A first run that had time for its builds has put them off. Its debts must not delay them more.
        is_left = (
            self._account.is_first and account.run_s > _COLD_S and account.is_due(proposal.gain, price_s)
        )
        return 0 if is_left or self._is_due(proposal, price_s) else account.runs_until(proposal.gain, price_s)

    def _is_too_late(self, proposal: Proposal) -> bool:
        """Builds that this run could not use would only slow it, and are left until its end."""
        lead, account = proposal.lead, self._account
        is_short = account.rest_s < _COLD_S
        # A program may never be run again, so its first run is slowed only by what may repay that at once.
        is_short |= account.is_first and proposal.gain * account.rest_s < _COLD_S * account.rates.crowding
        is_short &= not account.is_open and self._build_s(proposal) > 0
        return is_short or self._evidence.sequence.launches[lead] == (lead.last_launches or 1)

    def _is_begun(self, proposal: Proposal) -> bool:
        return proposal.device in self._built_for or self._was_begun(proposal)

    def _was_begun(self, proposal: Proposal) -> bool:
        """By the last run."""
        return (proposal.lead.route.key, proposal.device) in self._built_ahead

    def _build_s(self, proposal: Proposal) -> float:
        is_built = self.standing(proposal.lead, proposal.device).stage in _BUILT
        return 0.0 if is_built or self._is_begun(proposal) else BUILD_S

    def step(self, kernel: KernelEstimate, situation: Situation) -> Slice | Rehearsal | None:
        """What this launch can be used for."""
        self.wants_standings = False
        for proposal in self.proposals if situation.may_wait and not self.rehearsed_now else ():
            if proposal.lead is not kernel or kernel.route.key in self._awaited:
                continue
            device, is_hurried = proposal.device, self._is_hurried(proposal)
            even_cold = self._waits_for_worker(proposal) or is_hurried or self._account.is_tuning
            if not self._is_ready(kernel, device, even_cold=even_cold):
                continue
            if self._wants_slice(proposal):
                if asked := self._slice(proposal, even_cold=even_cold, is_whole=not situation.can_slice):
                    return asked
                continue
            if not self.affords(proposal):
                continue
            # Its chain is known only once it has come round again.
            if self._evidence.sequence.traced[kernel] < min(2, kernel.last_launches - 1):
                continue
            built = {k for k in proposal.kernels if self.standing(k, device).stage is not Readiness.BARRED}
            if self._awaits_any(k for k in built if not self._is_ready(k, device, even_cold=even_cold)):
                continue
            self._tried |= {(other, device, Rehearsal) for other in built}
            self.proposals.remove(proposal)
            return self._begin(proposal, built, is_hurried=is_hurried)
        return None

    def _slice(self, proposal: Proposal, *, even_cold: bool, is_whole: bool) -> Slice | None:
        """A launch that has no small part is timed whole, and stopped soon after home would have ended."""
        lead, limit_s = proposal.lead, _OVERRUN * (proposal.slice_s or 0.0)
        if is_whole:
            limit_s = float(lead.time_s[self._own[lead.home]])
            proposal = proposal._replace(slice_s=_WHOLE_SHARE * limit_s)
        if not self.affords(proposal):
            return None
        self._tried.add((lead, proposal.device, Slice))
        if self._account.is_tuning and not is_whole:
            return Slice(proposal.device)
        return Slice(proposal.device, limit_s + _SET_UP_S + even_cold * _COLD_S)

    def _awaits_any(self, unready: Iterable[KernelEstimate]) -> bool:
        """Not one that is no longer launched, since it would never be heard of again."""
        launches = {kernel: self._evidence.sequence.launches[kernel] for kernel in unready}
        self.wants_standings, self._unready = not launches.items() <= self._unready.items(), launches
        return self.wants_standings

    def _begin(self, proposal: Proposal, kernels: set[KernelEstimate], *, is_hurried: bool) -> Rehearsal:
        """A chain that does not come round again is known only from the last run, and must be taken now."""
        is_once = proposal.lead.last_launches == 1 and self._was_begun(proposal)
        later = frozenset(self._reserved if is_once else ())
        self.rehearsed_now, self._unrecorded = proposal, proposal.launches + len(later)
        self.rehearsed_keys = later | {kernel.route.key for kernel in proposal.kernels}
        time_s = proposal.time_s * self._unrecorded / proposal.launches
        promised_s = proposal.gain * self._account.horizon_s * proposal.is_sure
        limit_s = _OVERRUN * time_s + _SET_UP_S + _RISKED * promised_s
        if is_hurried:
            limit_s = max(time_s, _SET_UP_S / 3)
        routes = frozenset(kernel.route for kernel in kernels)
        return Rehearsal(proposal.device, routes, self._unrecorded, limit_s, later)

    def records(self, kernel: KernelEstimate) -> bool:
        """Whether its next launch is to be recorded, for which it must run at home."""
        return self._unrecorded > 0 and bool(self.rehearsed_now) and kernel.route.key in self.rehearsed_keys

    def note_launches(self, kernel: KernelEstimate, launches: int) -> None:
        self._unrecorded -= launches * self.records(kernel)

    def end_rehearsal(self) -> None:
        self.rehearsed_now, self.has_proven = None, True

    def is_reserved(self, kernel: KernelEstimate) -> bool:
        """Whether the last run meant this one to try it on another device."""
        return any(key == kernel.route.key for key, _ in self._built_ahead)

    def give_up(self, kernel: KernelEstimate, device: str) -> None:
        """For this run, as its slice has failed or taken too long."""
        self._tried.add((kernel, device, Rehearsal))
        self.proposals = [p for p in self.proposals if (p.lead, p.device) != (kernel, device)]

    def _is_lone(self, kernel: KernelEstimate) -> bool:
        """Whether it is launched once, and takes long enough for a worker's start to be small beside it."""
        return kernel.last_launches == 1 and kernel.time_s[self._own[kernel.home]] > _LONE_S

    def _waits_for_worker(self, proposal: Proposal) -> bool:
        """A lone launch does, and for the rest of the build that the last run began."""
        return self._is_lone(proposal.lead) and self._was_begun(proposal)

    def _is_cold(self, proposal: Proposal) -> bool:
        return not self.standing(proposal.lead, proposal.device).is_warm

    def _is_hurried(self, proposal: Proposal) -> bool:
        """A run may end before the worker is up. The chain is then only recorded, and replayed later."""
        lead, launches = proposal.lead, self._evidence.sequence.launches[proposal.lead]
        is_late = 0 < lead.last_launches <= 2 * launches + proposal.launches / len(proposal.kernels)
        return is_late and self._is_cold(proposal) and not (self._account.is_tuning or self._is_lone(lead))

    def _is_ready(self, kernel: KernelEstimate, device: str, *, even_cold: bool = False) -> bool:
        standing = self.standing(kernel, device)
        is_open = not standing.is_closed
        return is_open and (even_cold or (standing.stage is not Readiness.UNBUILT and standing.is_warm))

    def _wants_slice(self, proposal: Proposal) -> bool:
        # Under a deadline a slice would make a frame late too.
        return (
            self._evidence.frame is None
            and proposal.slice_s is not None
            and not self._is_hurried(proposal)
            and (proposal.lead, proposal.device, Slice) not in self._tried
        )

    def _rank(self, kernel: KernelEstimate, device: str, standing: Standing) -> int:
        """0 if it cannot run there, 1 if it could once it has been built and rehearsed, and 2 if it may."""
        if standing.is_closed:
            # A new kernel is often hindered only until it has been analysed, or has come round again.
            return standing.stage is Readiness.HINDERED and self._is_new and self._can_measure
        if not self._can_measure:
            return 2 * (kernel.is_modelled or kernel.is_timed(device))
        return 1 + (
            standing.is_proven and standing.stage is not Readiness.UNBUILT and kernel.is_timed(device)
        )
