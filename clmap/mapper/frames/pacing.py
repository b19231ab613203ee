"""Carries out `auto`'s choice for each frame, so that no configuration changes while a frame runs.

`auto` is consulted after each frame, while the program goes on. A change of clocks alone is made as the
program rests. For any other change, or with no rest to make it in, the next frame waits for its *turn*.
"""

import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from clmap.core.config import Configuration
from clmap.core.errors import warn_once
from clmap.core.settings import Settings
from clmap.mapper.channel.ring import Ring
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.execution.executor import Executor
from clmap.mapper.frames.cutting import Frame
from clmap.mapper.frames.rests import Rests
from clmap.policy.answers import Choice
from clmap.policy.auto import Auto
from clmap.policy.events import FrameEnded, Launched
from clmap.policy.questions import Route

if TYPE_CHECKING:
    from clmap.policy.learner import Learner

_CHOICES = 3
"""A thermal cap shows only when a clock is read back, and the choice is then made again."""
_INFEASIBLE_FRAMES = 8
_INFEASIBLE = "no configuration meets the deadline of {:.4g} ms{}, so frames run at the fastest."
_LAPSED = "the machine's own settings, as no frame has begun for a long time"
_LAPSED_REPEATS = 64


class Pacer:
    def __init__(self, settings: Settings, auto: Auto, executor: Executor, ring: Ring) -> None:
        self.wants_turn = True
        """Whether the next frame must ask before it starts."""
        self.rests = Rests()
        self._settings, self._auto, self._executor, self._ring = settings, auto, executor, ring
        self._switcher, self._ticketing, self._informer = (
            executor.switcher,
            executor.ticketing,
            executor.informer,
        )
        self._deadline_s, self._is_simulated = settings.deadline or math.inf, not settings.is_real
        self._choice: Choice | None = None
        """The one in force."""
        self._planned: Choice | None = None
        """The next frame's, if it has been made and is waiting for the turn."""
        self._given: WeakKeyDictionary[Route, Choice] = WeakKeyDictionary()
        self._heard = (math.nan, math.nan)
        """When the last frame began, and how long it took."""
        self._infeasible_frames = 0
        self._has_lapsed = self._wants_plan = False
        self._switched_s = -math.inf
        """When the last switch in a rest was complete."""

    def steadied(self, choice: Choice, route: Route) -> Choice:
        """A launch's choice, without what must wait for the next frame."""
        if choice.chooser != "deadline":
            return choice
        if self._has_lapsed:
            return Choice(self._switcher.own(route.home), "deadline", _LAPSED, repeats=_LAPSED_REPEATS)
        before = self._given.get(route)
        if self._planned and before and before.config.device in (route.home, choice.config.device):
            config = self._switcher.kept(before.config.device)
            return replace(choice, config=config, reason=before.reason)
        self._given[route] = choice
        return choice

    def lapse(self) -> None:
        """The program goes on launching, but its frames have stopped or were never found."""
        if not self._has_lapsed:
            self._has_lapsed = self.wants_turn = True
            self._choice = self._planned = None
            self._ring.revoke_grants()

    def look(self, running: Frame | None, *, may_be_over: bool) -> float:
        """Does what can be done with no frame waiting. Returns when to look again, on `time.monotonic`."""
        learner, rests, now_s = self._learner, self.rests, time.monotonic()
        if learner is None or self._choice is None or self._is_simulated:
            return math.inf
        if self._wants_plan and running is None and now_s < rests.plan_at_s:
            return rests.plan_at_s
        if self._wants_plan:
            self._plan(learner, self._choice, is_resting=running is None and rests.is_resting(now_s))
            rests.note_planning(now_s, now_s := time.monotonic())
        usual_s, longest_s = learner.steering.frame_s
        busy_until_s = running.end.time_s if running and running.end and may_be_over else now_s
        if running and busy_until_s - running.start.time_s > max(longest_s, self._deadline_s):
            # This frame is late, so the next may follow it with no rest in which to choose a faster clock.
            self.wants_turn = True
        return rests.look_at_s(running.start.time_s if running else rests.next_start_s, usual_s, now_s)

    def take_turn(self, talk: Talk) -> Resumable[None]:
        """A frame is about to start."""
        if (learner := self._learner) is None:
            return
        is_fresh, before = not self._wants_plan, self._choice
        self._has_lapsed = self._wants_plan = False
        for _ in range(_CHOICES):
            chosen = self._planned
            if chosen is None or not is_fresh or learner.steering.is_stale:
                chosen = learner.pace(self._informer.now_s, is_resting=False)
            self._planned = None
            if chosen is None or (self._choice and chosen.config == self._choice.config):
                self._choice = chosen
                break
            if (
                (left := self._choice and self._choice.config)
                and left.device != chosen.config.device
                and left.device_mhz
            ):
                # The device that is left goes back to its governor, which lets it rest.
                yield from self._executor.switch(
                    talk, replace(chosen.config, device=left.device, device_mhz=None)
                )
            if not (yield from self._executor.switch(talk, chosen.config)):
                self._planned = chosen
                break
            self._choice = chosen
            if not learner.steering.is_stale:
                break
        has_switched = self._choice is not None and (before is None or before.config != self._choice.config)
        if self._choice != before:
            self._ring.revoke_grants()
        # With no rest to plan in, a configuration that is tried for one frame needs another turn to end it.
        must_end_trial = has_switched and not self.rests.has_room
        self.wants_turn = (
            self._is_simulated or self._choice is None or must_end_trial or self._planned is not None
        )

    def ended(self, frame: Frame) -> None:
        """The frame is over, or seems to be."""
        start, end = frame.start, frame.end
        assert end is not None
        latency_s = end.time_s - start.time_s
        if latency_s <= 0 or not frame.tickets:
            return
        (heard_start_s, heard_s), self._heard = self._heard, (start.real_s, latency_s)
        self.rests.note_frame(start.real_s, end.real_s)
        # It has been told of, when it seemed to be over. It may have gone on since, and been late.
        is_told = start.real_s == heard_start_s
        if is_told and not latency_s > self._deadline_s >= heard_s:
            return
        # A program's first frame also compiles.
        is_first = math.isnan(heard_s) and not self._is_simulated
        is_typical = not (is_told or is_first or self._has_lapsed) and start.real_s > self._switched_s
        origin_s = 0.0 if self._is_simulated else self._informer.origin_s
        waited_s = 0.0 if self._is_simulated else min(end.waited_s - start.waited_s, 0.8 * latency_s)
        launches = [Launched(ticket.route, ticket.config, count) for ticket, count in frame.tickets.items()]
        self._informer.tell(
            FrameEnded(start.time_s - origin_s, end.time_s - origin_s, waited_s, is_typical, launches)
        )
        self._wants_plan = True
        self._warn_if_infeasible()

    @property
    def _learner(self) -> "Learner | None":
        return next(iter(self._auto.learners.values()), None)

    def _plan(self, learner: "Learner", before: Choice, *, is_resting: bool) -> None:
        """Chooses for the next frame, and carries that out now if the frame is not needed for it."""
        self._wants_plan, current, settings = False, before, self._settings
        # A kernel that is pinned or excluded has clocks of its own, so it has to ask after any change.
        is_resting &= not (settings.pin or settings.exclude or settings.dry_run or self._ring.has_news)
        for _ in range(_CHOICES):
            chosen = self._planned = learner.pace(self._informer.now_s, is_resting) or current
            if chosen.config != current.config:
                fits = is_resting and _differ_in_clocks_alone(chosen.config, current.config)
                fits = fits and self.rests.is_resting(time.monotonic() + self._switcher.cost_s(chosen.config))
                if not (fits and not self._ring.has_news and self._executor.set_clocks(chosen.config)):
                    # The switch may have been priced as free, and the frame would now pay for it.
                    self.wants_turn, learner.steering.is_stale = True, is_resting
                    break
                self._switched_s = time.monotonic()
            current, self._choice, self._planned = chosen, chosen, None
            if not learner.steering.is_stale:
                break
        if current != before:
            self._ticketing.amend(before, current)

    def _warn_if_infeasible(self) -> None:
        steering = self._learner.steering if self._learner else None
        self._infeasible_frames = self._infeasible_frames + 1 if steering and steering.is_infeasible else 0
        if steering and self._infeasible_frames == _INFEASIBLE_FRAMES:
            has_cap = bool(self._settings.max_temp or self._settings.max_power)
            cause = " under the cap on the clocks" * (has_cap if self._is_simulated else steering.is_capped)
            warn_once(message := _INFEASIBLE.format(self._deadline_s * 1e3, cause))
            self._ticketing.tickets.log.note(message)


def _differ_in_clocks_alone(one: Configuration, other: Configuration) -> bool:
    return (one.cluster, one.device) == (other.cluster, other.device)
