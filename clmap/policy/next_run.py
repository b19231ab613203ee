"""Ends a run: stores its plan, and works out whether the next runs need a mapper, or a learner."""

import math
from typing import NamedTuple

import numpy as np

from clmap.policy.account import SHARE, Account
from clmap.policy.answers import BuildAhead
from clmap.policy.evidence import Evidence
from clmap.policy.explorer import MoveConditions
from clmap.policy.judge import OWN
from clmap.policy.memory import Plan, ProgramRecord
from clmap.policy.outcome import Outcome, Pending, Start
from clmap.policy.overheads import FOLLOWER_S, KEEPER_S, MAPPER_S
from clmap.policy.review import Review
from clmap.policy.scouting import Scout
from clmap.policy.trials import Trials

_WORTH_WAKING = 2.0
"""A run gets a learner for a trial only if that promises so many times its price."""
_MOST_ROUTES = 512
"""Of a stored plan. Each edit of a kernel makes new ones, so those that were launched longest ago go."""


class Stakes(NamedTuple):
    """The prices, in each run, that a mapper which follows the best plan saves and costs."""

    saving_s: float
    """That is fairly sure. A constraint that needs the plan is worth all of the run."""
    waiting_s: float
    """If the first launch waits for it."""
    background_s: float
    """If launches run unseen until it is up, and save nothing."""
    terms: MoveConditions

    @classmethod
    def of(cls, review: Review, account: Account, program: ProgramRecord) -> "Stakes":
        rates, run_s = account.rates, account.run_s
        saving = 1.0 if review.is_needed else math.expm1(min(review.sure_gain, 10.0))
        unseen_s = program.start_s + (
            run_s if _may_all_be_missed(review, program) else review.longest_launch_s
        )
        unseen_s = math.inf if review.is_needed else unseen_s
        has_room = account.is_tuning or review.has_room_for_helpers
        is_late = review.is_infeasible and review.is_paced
        core_s = FOLLOWER_S * rates.beside
        prices_s = core_s + program.start_s * (rates.waiting - rates.beside), core_s + unseen_s * saving
        return cls(
            saving * run_s,
            *prices_s,
            MoveConditions(max(min(prices_s) / run_s - saving, 0.0), review.stretch, has_room, is_late),
        )

    @property
    def net_s(self) -> float:
        return self.saving_s - min(self.waiting_s, self.background_s)


class NextRun:
    """`conclude` may be called again and again, as a long run goes on."""

    def __init__(self, evidence: Evidence, account: Account, scout: Scout, trials: Trials | None) -> None:
        """There are no `trials` where nothing can be measured."""
        self._program, self._space = evidence.program, evidence.estimates.space
        self._account, self._scout, self._trials = account, scout, trials
        self._last_plan, self._fruitless_runs = self._program.plan, self._program.fruitless_runs

    def conclude(self, review: Review, *, is_over: bool) -> Outcome:
        program, plan, kernels = self._program, review.plans[review.best], review.planner.kernels
        self._account.rates = review.rates
        stakes = Stakes.of(review, self._account, program)
        configs = [self._space.configs[config] for config in plan]
        by_key: Plan = {
            k.route.key: config for k, config in zip(kernels, configs, strict=True) if k.route.key
        }
        unseen = [entry for entry in self._last_plan.items() if entry[0] not in by_key]
        program.plan = dict([*unseen, *by_key.items()][-_MOST_ROUTES:])
        program.saving_s = max(stakes.net_s, 0.0)
        is_fruitful = self._scout.has_proven or (program.plan != self._last_plan and not review.is_own)
        program.fruitless_runs = 0 if is_fruitful else self._fruitless_runs + 1

        rehearsals, builds = self._rehearsals(review, stakes, is_over)
        account = self._account.close(program)
        wanted = [*rehearsals, *self._trial(review, stakes, account)]
        pending = min(wanted, key=lambda wish: (wish.runs, -wish.gain), default=None)
        program.is_settled = pending is None
        named = [(kernels[at].route.name, configs[at]) for at in np.argsort(-review.times_s)]
        saving = min(max(-math.expm1(-review.gain[0]), 0.0), 0.99) * (not review.is_own)
        # Only a run that is seen from its start shows what follows each kernel, or can try one that is rare.
        waits = any(not x.runs and (x.kernel or _may_all_be_missed(review, program)) for x in wanted)
        start = _advise_start(account, stakes, pending, waits=waits)
        return Outcome(program.plan, named, review.is_own, saving, review.verdict, pending, builds, *start)

    def _rehearsals(
        self, review: Review, stakes: Stakes, is_over: bool
    ) -> tuple[list[Pending], list[BuildAhead]]:
        """The one that promises most, with its builds if it is due, and any that has not ended."""
        program, scout, found, builds = self._program, self._scout, [], []
        scout.look(review.planner, review.plans[review.best], stakes.terms, for_next_run=True)
        program.reserved, program.awaited = {}, []
        for proposal in scout.proposals[:1]:
            if (runs := scout.runs_until(proposal, self._account.close(program))) is not None:
                found.append(Pending(proposal.lead.route.name, proposal.device, proposal.gain, runs))
            if runs == 0:
                price_s = scout.price_s(proposal, in_next_run=True)
                known = (k for k in proposal.kernels if k.route.key)
                program.reserved = {k.route.key: price_s * (k is proposal.lead) for k in known}
                program.reserved_device = proposal.device
                builds = scout.builds(for_next_run=proposal) if is_over else []
        if (going := scout.rehearsed_now) is not None:
            program.awaited = sorted(scout.rehearsed_keys)
            found.append(Pending(going.lead.route.name, going.device, 1.0, 0))
        return found, builds

    def _trial(self, review: Review, stakes: Stakes, account: Account) -> list[Pending]:
        """The best that the next run can afford, or else the best of all. `account` is that run's."""
        for is_free in (False, True):
            if trial := self._trials and self._trials.later(
                review, account, stakes.terms.unpaid, is_free=is_free
            ):
                waking_s = max(-stakes.net_s, 0.0) + KEEPER_S * account.rates.waiting * review.is_own
                price_s, tried = trial.price_s + waking_s, review.plans[trial.plan]
                is_check = trial.plan in (OWN, review.best) and trial.is_due
                if is_check or trial.gain * account.trust * account.horizon_s > _WORTH_WAKING * price_s:
                    is_changed = tried != review.plans[review.best]
                    changed = (review.times_s * (is_changed | (not is_changed.any()))).argmax()
                    where = str(self._space.configs[tried[changed]])
                    runs = 0 if trial.is_due else account.runs_until(trial.gain * account.trust, price_s)
                    return [Pending(None, where, trial.gain, runs)]
        return []


def _may_all_be_missed(review: Review, program: ProgramRecord) -> bool:
    """Whether the launches that matter may all be enqueued before a mapper in the background is up."""
    return program.runs_ahead or review.is_rare


def _advise_start(
    account: Account, stakes: Stakes, pending: Pending | None, *, waits: bool
) -> tuple[Start, int]:
    """How the next runs start, and how many of them need no learner."""
    how: Start = "wait" if waits or stakes.waiting_s <= stakes.background_s else "background"
    is_repaid = stakes.net_s > 0
    # A learner now and then notices a change, and is paid for by half of the account's share.
    price_s = (MAPPER_S - FOLLOWER_S * is_repaid) * account.rates.waiting
    runs = min(math.floor(price_s / (SHARE / 2 * account.run_s)), pending.runs if pending else math.inf)
    return how if is_repaid or not runs else "asleep", int(runs)
