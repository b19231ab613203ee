"""The `auto` policy: the model's choice, corrected by history and weighed against what a change costs."""

from collections.abc import Sequence
from dataclasses import replace

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.actions import LONG, Action, AwaitTiming, Choice
from clmap.policy.auto import estimates
from clmap.policy.auto.explore import Explorer, Findings
from clmap.policy.auto.knowledge import BestByDevice, Knowledge
from clmap.policy.auto.planning import ChainPlanner, Moves
from clmap.policy.auto.referee import Referee
from clmap.policy.route import Route, Situation, Touch
from clmap.policy.switching import Switcher

_UNSETTLED_S = 0.03
_UNSETTLED_SHARE = 1 / 8
"""While more is being found out, a choice holds for so much of the kernel's time, or of its time so far."""
_SETTLED_S = 1.0
_DRIFT_MATTERS_S = 1e-3
_RETRIAL_S = 100.0
"""A verdict against moving is forgotten once the route has run for so long since."""

_LOST = "the whole program was no faster with its launches moved"


class Learner:
    def __init__(self, knowledge: Knowledge, switcher: Switcher, *, is_real: bool) -> None:
        """A simulated or dry run is not `is_real`: it builds nothing, and has nothing to measure."""
        self.knowledge = knowledge
        self.launches = 0
        """Of all routes."""
        self._switcher = switcher
        self._is_real = is_real
        self._explorer = Explorer(knowledge.means)
        self._referee = Referee()
        self._planner = ChainPlanner(knowledge, switcher, self._explorer, is_real=is_real)
        self._revokes = False
        self._moved: set[Route] = set()
        self._spell_launches, self._spell_at_home_s = 0, 0.0

    @property
    def has_moved_routes(self) -> bool:
        return bool(self._moved)

    @property
    def wants_trace(self) -> bool:
        return self._planner.wants_trace

    def saw(self, route: Route | None, touches: Sequence[Touch]) -> None:
        """A launch, or with None a command of the host's, while `wants_trace` holds."""
        self._planner.saw(route, touches)

    def counted(self, route: Route, device: str, launches: int) -> None:
        route.launches += launches
        self.launches += launches
        home_s = self.knowledge.home_s(route) if self._is_real and self._moved else None
        self._spell_launches += launches
        self._spell_at_home_s += (home_s or 0.0) * launches
        if home_s and device != route.home and route.time_s:
            gain_s = (home_s - route.time_s) * launches
            self._explorer.saved_s += max(gain_s, 0.0)
            self._explorer.lost_s += max(-gain_s, 0.0)

    def timed(self, route: Route, config: Configuration, per_item_s: float, cold: bool) -> bool:
        """Returns whether all choices must be asked for again, since a route has slowed down.

        A cold launch was the first on its device, and may include compilation.
        """
        timings = self.knowledge.record(route).timings
        was_outdated = any(other.outdated for other in timings.values())
        self._planner.has_news |= self.knowledge.add(route, config, per_item_s, cold)
        is_long = per_item_s * route.items > _DRIFT_MATTERS_S
        return is_long and not was_outdated and any(other.outdated for other in timings.values())

    def completed(self, launch: int, at_s: float) -> bool:
        """The launch with this number has ended. Returns whether all choices must be asked for again."""
        if not self._referee.completed(launch, at_s):
            return False
        on_trial = [
            r for r in self._moved if r.goal is Goal.RUNTIME and self.knowledge.record(r).verdict is None
        ]
        if not on_trial:
            return False
        verdict = self._referee.verdict(self._spell_at_home_s / max(self._spell_launches, 1))
        was_home = self._referee.wants_home
        if verdict is None:
            slowest = max((self.knowledge.home_s(r) or 0.0) / (r.time_s or 1.0) for r in on_trial)
            price_s = self._referee.spell_at_home_s() * max(slowest - 1, 0.0) / 2
            if not was_home and not self._explorer.affords(self.knowledge.record(on_trial[0]), price_s):
                return False
        for route in on_trial if verdict is not None else ():
            record = self.knowledge.record(route)
            record.verdict = verdict
            if not verdict:
                record.credit_s = 0.0
                self._place(route, route.home)
        self._referee.wants_home = verdict is None and not was_home
        self._begin_spell()
        return was_home or not verdict

    def choose(self, route: Route, situation: Situation) -> Action:
        record = self.knowledge.record(route)
        if record.verdict is False and record.credit_s > _RETRIAL_S:
            record.verdict = None
        findings = Findings()
        action = self._explore(route, situation, findings) if self._is_real else None
        if self._is_real:
            findings.to_build += self._planner.scout(route, situation)
        if action is not None:
            self._begin_spell()
            # Record the use of buffers from now, so that a chain can be planned as soon as the trial wins.
            if not isinstance(action, AwaitTiming):
                self._planner.begin_trace()
            return action
        options = self._planner.options(route, hoping=True)
        favourite = min(options, key=lambda d: estimates.score(route.goal, options[d][1]), default=route.home)
        if route.device not in options:
            self._place(route, route.home)
        is_budgeted = self._planner.is_budgeted(route)
        is_contested = favourite != route.home or route.device != route.home or is_budgeted
        if is_contested and not self._referee.wants_home:
            self._follow(self._planner.review(route, situation.touches, self.launches))
        if is_budgeted:
            options, favourite = self._planner.options(route, hoping=False), route.device
        self._revokes |= self._planner.note_hope(route)
        is_on_trial = route.device != route.home and self._planner.hope(route, route.device) > 1
        if is_on_trial and route.awaited > 1 and situation.may_wait and not situation.has_waited:
            return AwaitTiming()
        choice = self._choice(route, situation, options, favourite, findings)
        if is_on_trial and choice.config.device != route.home and not choice.guard:
            choice = replace(choice, reason="timing its whole chain on another device", timed_first=4)
        is_settled = not (
            findings.is_open or findings.to_build or (is_contested and self._planner.is_tracing)
        )
        if self._is_real:
            span_s = max(_UNSETTLED_S, _UNSETTLED_SHARE * route.launches * (route.time_s or 0.0))
            span_s = _UNSETTLED_S if is_on_trial else _SETTLED_S if is_settled else min(span_s, _SETTLED_S)
            holds = route.launches_in(span_s) if route.time_s else 1 + route.launches
        else:
            holds = 0 if is_contested and self.wants_trace else LONG
        # What repays a move grows with the length of the run, so the question comes up again.
        holds = min(holds, max(16, route.launches // 8) if findings.to_build else LONG)
        holds = min(holds, choice.holds, max(2, route.launches) if is_contested else LONG)
        revokes, self._revokes = self._revokes, False
        return replace(choice, holds=holds, revokes=revokes, build_ahead=tuple(findings.to_build))

    def _explore(self, route: Route, situation: Situation, findings: Findings) -> Action | None:
        if not situation.may_wait or self._referee.wants_home:
            findings.is_open = True
            return None
        best = self.knowledge.best_timed(route)
        config = best[0] if best else self._switcher.baseline(route.home)
        candidates = list(self.knowledge.candidates(route, config))
        if self.knowledge.record(route).verdict is False:
            candidates = [other for other in candidates if other.device == route.home]
        # A program may enqueue all its work at once. While there is something to learn, it is kept from that.
        may_hold = route.awaited and not situation.has_waited
        if best is None:
            findings.is_open = bool(candidates)
            return AwaitTiming() if may_hold and candidates else None
        if (
            may_hold
            and route.trials
            and route.awaited > 1
            and self._explorer.is_open(route, best[1], candidates)
        ):
            return AwaitTiming()
        return self._explorer.trial(route, situation, best[1], candidates, findings)

    def _begin_spell(self) -> None:
        self._spell_launches, self._spell_at_home_s = 0, 0.0
        # The first launches after a change copy their buffers, once.
        is_moved = bool(self._moved) and not self._referee.wants_home
        self._referee.begin_spell(self.launches + 2 * max(len(self._moved), 1), is_moved)

    def _follow(self, moves: Moves) -> None:
        self._revokes |= moves.revokes
        for route, device in moves.devices.items():
            if moves.revokes and device != route.device:
                self.knowledge.record(route).verdict = None
            self._place(route, device)

    def _place(self, route: Route, device: str) -> None:
        if device != route.device:
            route.device = device
            (self._moved.discard if device == route.home else self._moved.add)(route)
            self._referee.begin_contest()
            self._begin_spell()

    def _choice(
        self, route: Route, situation: Situation, options: BestByDevice, favourite: str, findings: Findings
    ) -> Choice:
        device, record = route.device, self.knowledge.record(route)
        guard = "copies and the build would cost more than another device saves"
        if device != route.home and self._is_real:
            if self._referee.wants_home:
                device, guard = route.home, "timing the whole program without its moves"
            elif device not in situation.ready | situation.quick:
                findings.to_build.append(device)
                device, guard = route.home, "it is still being built elsewhere"
            elif device in situation.unverified and not self._explorer.affords(record, route.time_s or 0.0):
                findings.is_open = True
                device, guard = route.home, f"its results on {device} have yet to be verified"
            if not self._referee.wants_home and (device == route.home or device not in route.visited):
                self._begin_spell()
        choice = self._explained(route, options, device)
        if device != route.home and self._is_real and device in situation.unverified:
            return replace(choice, holds=0)
        if device != favourite or device != route.device:
            guard = guard if device == route.home else "it follows its buffers"
            wanted = options[favourite if device != favourite else route.device][0]
            return replace(choice, reason=guard, guard=guard, wanted=wanted)
        # With one device and nothing to predict from, the reason is still worth knowing.
        lasting = next(iter(route.barred.values()), route.problem) or (
            _LOST if record.verdict is False else None
        )
        return replace(choice, reason=lasting, guard=lasting) if lasting and device == route.home else choice

    def _explained(self, route: Route, options: BestByDevice, device: str) -> Choice:
        if device not in options:
            return Choice(self._switcher.kept(route.home), "home", "no model, and not yet timed")
        config, estimate = options[device]
        prediction = next(iter(self.knowledge.predictions(route)), None)
        if config == route.planned:
            reason = f"the best for {route.goal} that keeps the whole program within max_slowdown"
            return Choice(config, "history" if estimate.measured else "cost", reason, prediction)
        if prediction is not None and (config == prediction.config or not estimate.measured):
            return Choice(config, prediction.chooser, prediction.reason, prediction)
        if len(self.knowledge.options(route)) > 1:
            reason = f"the best for {route.goal}, by measured times"
        elif self.knowledge.is_tiny(route):
            reason = "too short to gain from another configuration"
        else:
            reason = "no other configuration has been timed yet"
        overrides = "measured times override the model" if prediction else None
        return Choice(config, "history", reason, prediction, overrides)
