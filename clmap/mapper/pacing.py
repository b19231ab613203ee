"""The policy under a deadline: all of a frame's launches run in the controller's configuration for it."""

import hashlib
from collections import Counter
from dataclasses import replace

from clmap.core.config import HOME, Configuration
from clmap.core.errors import warn_once
from clmap.mapper.executor import Books, Executor
from clmap.mapper.frames import Frame, Moment
from clmap.mapper.talk import Talk, Talking
from clmap.policy.actions import LONG, Action, Choice
from clmap.policy.frames import starting
from clmap.policy.frames.controller import Controller, FrameChoice
from clmap.policy.policies import Predict
from clmap.policy.route import Route, Situation

_STEADY_FRAMES = 8
"""Once a choice has stood for so many frames, they start without waiting for the mapper."""
_HOPELESS_FRAMES = 8
_HOPELESS = "no configuration meets the deadline of {:.4g} ms, so frames run at the fastest."
_LAPSED = "the machine's own settings, as no frame has begun for a long time"
_LAPSED_HOLDS = 64
_MOVED_DOUBT = 0.2
"""A frame just after a change of device also brings the buffers there."""
_KERNELS_SHARE = 0.1
"""Where the kernels are less of a frame, no other device is worth the late frame that its trial may cost."""
_MAX_ROUTES = 4096


class Pacer:
    def __init__(self, books: Books, executor: Executor, predict: Predict | None, deadline_s: float) -> None:
        self.wants_turn = True
        """Whether the next frame must ask before it starts."""
        self._books, self._executor, self._predict = books, executor, predict
        self._platform, self._switcher = books.setup.platform, books.switcher
        self._deadline_s = deadline_s
        self._controller: Controller | None = None
        self._has_lapsed = False
        self._key = ""
        self._turn: FrameChoice | None = None
        self._routes: Counter[Route] = Counter()
        """The launches of the last frame."""
        self._able: dict[Route, dict[str, bool]] = {}
        """By route, for each device that can take it: whether it has been built there."""
        self._clocks_seen: dict[str, set[int | None]] = {}
        self._same_frames = self._hopeless_frames = 0
        self._kernels_matter = False
        self._has_switched = self._has_moved = self._is_verifying = self._is_metered = False
        self._waits_s = {True: 0.0, False: 0.0}
        """What a frame has lately waited for the mapper, by whether it began with a switch."""
        self._span: tuple[Configuration, float, float] | None = None
        """What the meter is to be asked about next: a configuration, since when, and its frames' seconds."""

    def choose(self, route: Route, situation: Situation) -> Action:
        if self._has_lapsed:
            return Choice(self._switcher.baseline(route.home), "deadline", _LAPSED, holds=_LAPSED_HOLDS)
        others = route.places.keys() - {route.home, *route.barred, *situation.hindered}
        if len(self._able) >= _MAX_ROUTES:
            self._able.clear()
        able = self._able[route] = {device: device in situation.ready | situation.quick for device in others}
        to_build = tuple(device for device in sorted(able) if not able[device] and self._kernels_matter)
        config, reason = self._turn or (
            self._switcher.fastest(route.home),
            "the top clocks, until frames are found",
        )
        if self._turn and config.device != route.home and not able.get(config.device):
            why = route.barred.get(config.device) or situation.hindered.get(config.device)
            config, reason = (
                replace(config, device=route.home, device_mhz=None),
                why or "it is still being built elsewhere",
            )
            config = replace(config, device_mhz=self._switcher.kept(route.home).device_mhz)
        self._is_verifying |= config.device in situation.unverified
        holds = max(4, route.launches // 4) if to_build or situation.hindered or not self._turn else LONG
        return Choice(config, "deadline", reason, holds=holds, timed_first=1, build_ahead=to_build)

    def lapse(self) -> None:
        """The program goes on launching, but its frames have stopped or were never found."""
        if not self._has_lapsed:
            self._has_lapsed = self.wants_turn = True
            self._turn = self._span = None
            self._books.program.ring.revoke_grants()

    def take_turn(self, talk: Talk) -> Talking[None]:
        """A frame is about to start."""
        if (controller := self._controller) is None:
            return
        self._has_lapsed = False
        before = self._turn
        # A thermal cap shows only when a clock is read back, and the choice is then made again.
        for _ in range(3):
            turn = self._next_turn(controller)
            if self._turn and turn.config == self._turn.config:
                self._turn = turn
                break
            if self._turn and self._turn.config.device != turn.config.device and self._turn.config.device_mhz:
                # The device that is left goes back to its governor, which lets it rest.
                yield from self._executor.switch(
                    talk, replace(turn.config, device=self._turn.config.device, device_mhz=None)
                )
            if not (yield from self._executor.switch(talk, turn.config)):
                break
            self._turn = turn
            if self._reached(controller) == turn.config:
                break
        self._same_frames = self._same_frames if self._turn == before else 0
        self.wants_turn = self._same_frames < _STEADY_FRAMES or self._platform.simulated
        if self._turn != before and self._turn:
            self._books.program.ring.revoke_grants()
            self._has_switched = not before or before.config != self._turn.config
            self._has_moved = self._turn.config.device != (before.config.device if before else self._home)
            self._is_metered &= not self._has_switched

    def begun(self, now: Moment) -> None:
        """Asks the meter about whole periods, from the start of one frame to the start of a later one."""
        if self._platform.simulated or self._controller is None or self._span is None:
            return
        config, start_s, busy_s = self._span
        if now.time_s - start_s >= self._platform.shortest_measurable_s and busy_s:
            if watts := self._platform.metered_watts(start_s, now.time_s, under_load=True):
                self._controller.metered(config, min(busy_s / (now.time_s - start_s), 1.0), watts)
            self._span, self._is_metered = (config, now.time_s, 0.0), True

    def ended(self, frame: Frame) -> None:
        assert frame.end is not None
        latency_s = frame.end.time_s - frame.start.time_s
        if latency_s <= 0 or not frame.tickets:
            return
        self._routes = Counter()
        for ticket, launches in frame.tickets.items():
            self._routes[ticket.route] += launches
        is_first = self._controller is None
        kernels_s = sum(launches * (route.time_s or 0.0) for route, launches in self._routes.items())
        if not self._kernels_matter and (
            self._platform.simulated or (not is_first and kernels_s > _KERNELS_SHARE * latency_s)
        ):
            self._kernels_matter = True
            self._books.program.ring.revoke_grants()
        controller = self._controller = self._controller or self._new_controller()
        waited_s = (
            0.0
            if self._platform.simulated
            else min(frame.end.waited_s - frame.start.waited_s, 0.8 * latency_s)
        )
        if self._turn and not self._has_moved and not self._is_verifying:
            usual_s = self._waits_s[self._has_switched]
            # One long wait, as for a first write of the clocks, says little of the next.
            self._waits_s[self._has_switched] += (min(waited_s, 2 * usual_s + 2e-3) - usual_s) / 2
        config = self._reached(controller) if self._turn else controller.space.configs[0]
        # A launch that is verified runs at home as well, and a program's first frame also compiles.
        is_telling = not (self._is_verifying or self._has_lapsed) and (
            self._platform.simulated or not is_first
        )
        doubt = _MOVED_DOUBT if self._has_moved else 0.0
        is_late = latency_s > self._deadline_s and not is_first
        controller.timed(config if is_telling else None, latency_s - waited_s, is_late=is_late, doubt=doubt)
        self._meter(controller, config, frame, is_telling)
        self._has_switched = self._has_moved = self._is_verifying = False
        self._same_frames += 1
        self.wants_turn = self.wants_turn or self._next_turn(controller) != self._turn
        self._note_hope(controller)

    def save(self) -> None:
        history = self._books.learner.knowledge.history
        if history is not None and self._controller is not None and self._key:
            history.note_frames(self._key, starting.learned(self._controller))

    @property
    def _home(self) -> str:
        assert self._controller is not None
        return self._controller.space.configs[0].device

    def _new_controller(self) -> Controller:
        controller = starting.new_controller(
            self._deadline_s, self._routes, self._platform, self._switcher, self._predict
        )
        kernels = sorted({(route.name, route.shape.global_size) for route in self._routes})
        about = self._books.program.process.argv, kernels, next(iter(self._routes)).home
        self._key = hashlib.sha256(ascii(about).encode()).hexdigest()[:20]
        if history := self._books.learner.knowledge.history:
            starting.recall(controller, history.frames(self._key))
        return controller

    def _next_turn(self, controller: Controller) -> FrameChoice:
        """A device is on offer once all the frame's kernels that can run there have been built for it."""
        known = [self._able.get(route, {}) for route in self._routes]
        offered = {d for able in known for d in able if all(other.get(d, True) for other in known)}
        offered = offered if self._kernels_matter else set()
        is_metering = not self._platform.simulated and self._platform.shortest_measurable_s > 0
        # A device is first tried only if the frame has room to take its buffers there.
        largest = max(self._routes, key=lambda route: route.shape.transfer_bytes)
        copies_s = {
            device: self._executor.transfer_s(largest.shape.transfer_bytes, largest.places[device])
            for device in offered - controller.tried_devices
            if largest.places.get(device, HOME) != HOME
        }

        def switch_s(config: Configuration) -> float:
            if self._turn is not None and config == self._turn.config:
                return self._waits_s[False]
            return max(self._switcher.cost_s(config), *self._waits_s.values()) + copies_s.get(
                config.device, 0.0
            )

        return controller.choose(
            {self._home, *offered}, switch_s, may_change=self._is_metered or not is_metering
        )

    def _reached(self, controller: Controller) -> Configuration:
        """The turn's configuration, under any thermal cap. A reading that has never moved shows none."""
        assert self._turn is not None
        asked = self._turn.config
        found = self._switcher.in_force(asked.device)

        def lower(part: str, wanted: int | None, read: int | None) -> int | None:
            (seen := self._clocks_seen.setdefault(part, set())).add(read)
            return read if wanted and read and read < wanted and len(seen - {None}) > 1 else wanted

        mhz = lower(asked.cluster, asked.mhz, found.mhz if found.cluster == asked.cluster else None)
        reached = replace(
            asked, mhz=mhz, device_mhz=lower(f":{asked.device}", asked.device_mhz, found.device_mhz)
        )
        if reached != asked:
            controller.capped(asked, reached)
        return reached

    def _meter(self, controller: Controller, config: Configuration, frame: Frame, is_telling: bool) -> None:
        assert frame.end is not None
        latency_s = frame.end.time_s - frame.start.time_s
        if self._platform.simulated:
            period_s = max(latency_s, self._deadline_s)
            joules = (
                frame.end.joules
                - frame.start.joules
                + (self._platform.idle_watts(config) or 0.0) * (period_s - latency_s)
            )
            controller.metered(config, latency_s / period_s, joules / period_s)
        elif self._span is not None and self._span[0] == config and is_telling:
            # The span may have been put off to this frame's start.
            start_s = self._span[1] if self._span[2] else frame.start.time_s
            is_stale = frame.start.time_s < self._span[1]
            self._span = self._span if is_stale else (config, start_s, self._span[2] + latency_s)
        else:
            # For one of its periods after a switch, a meter still shows the configuration before.
            lag_s = self._platform.shortest_measurable_s / 4
            is_usable = is_telling and lag_s < self._deadline_s / 10
            self._span = (
                (config, frame.start.time_s, latency_s)
                if is_usable
                else (config, frame.start.time_s + lag_s, 0.0)
            )

    def _note_hope(self, controller: Controller) -> None:
        self._hopeless_frames = self._hopeless_frames + 1 if controller.is_hopeless else 0
        if self._hopeless_frames == _HOPELESS_FRAMES:
            message = _HOPELESS.format(self._deadline_s * 1e3)
            warn_once(message)
            self._books.log.note(message)
