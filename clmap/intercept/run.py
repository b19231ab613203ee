"""A run: one set of settings, with its mapper, its lanes and its share of the log."""

import math
import time
from collections import Counter, deque
from functools import cached_property
from typing import Any, NamedTuple

from clmap.core.config import HOME, Configuration
from clmap.core.cost import Goal
from clmap.core.errors import described, pass_on_interruption, warn_once
from clmap.intercept import journal, switch, tally, watching
from clmap.intercept.buffers import Root
from clmap.intercept.journal import Journal
from clmap.intercept.lanes import Lane, bucket, history_key
from clmap.intercept.launch import Launch
from clmap.intercept.setup import Setup
from clmap.intercept.targets import Targets, shadow_name
from clmap.intercept.timing import Sample
from clmap.policy.auto import Learner, Means
from clmap.policy.history import History
from clmap.policy.mapper import NO_MODEL, Mapper
from clmap.policy.prediction import Predictor
from clmap.policy.route import Route, Touch
from clmap.policy.switching import Switcher

_MAX_LANES = 2048
_EXACT_LANES = 32
"""A simulated kernel's first shapes are priced exactly. Later ones share the price of their bucket."""
_MAX_AWAITED = 64
_SAVE_EVERY_S = 60.0


class Awaited(NamedTuple):
    sample: Sample
    route: Route
    config: Configuration
    items: int
    cold: bool


class Run:
    def __init__(self, setup: Setup, earlier: "Run | None", write_through: bool) -> None:
        self.setup = setup
        self.settings = settings = setup.settings
        self.platform = setup.platform
        self.simulated: bool = self.platform.simulated
        self.awaited: deque[Awaited] = deque()
        self._lanes: dict[tuple[Any, ...], Lane] = {}
        self._exact: Counter[Any] = Counter()
        self._granted: set[Lane] = set()
        self._saved_at_s = time.perf_counter()
        self.journal = self._take_over(earlier, write_through)
        self.mapper = self._make_mapper()
        if not self.simulated and (settings.log is not None or settings.goal.needs_energy):
            self.platform.start_metering()
        if setup.model is None and settings.policy in ("svm", "cost"):
            warn_once(f"{NO_MODEL}. Launches stay home.")
        watching.listener, watching.simulated_bytes = self._host_touched, 0
        switch.unsettle()

    @cached_property
    def targets(self) -> Targets:
        devices = {device_id: found.handle for device_id, found in self.platform.all_devices.items()}
        return Targets(devices, isolate=self.settings.verify)

    def device_id(self, device: Any) -> str:
        """The id of a real device, also in a simulated run."""
        if not self.simulated:
            return str(self.platform.device_id(device))
        return self._real_ids.get(device.int_ptr) or str(device.name)

    @cached_property
    def _real_ids(self) -> dict[int, str]:
        from clmap.hardware.linux.devices import find_devices

        return {found.handle.int_ptr: device_id for device_id, found in find_devices().items()}

    def lane_for(self, launch: Launch, goal: Goal) -> Lane:
        """Also tells the kernel's binding the range of scalars over which the lane holds."""
        facts, queue = launch.facts, launch.queue
        scalars = launch.scalars(facts.summary.steering if facts.summary else ())
        where = facts.identity, goal, queue.device.int_ptr, queue.home.device_handles
        bounds = {index: None if value is None else (value, value) for index, value in scalars.items()}
        sizes: tuple[Any, ...] = (
            launch.global_size,
            launch.transfer_bytes,
            launch.local_size,
            *bounds.values(),
        )
        if self.simulated and self._exact[where] < _EXACT_LANES and (where, sizes) not in self._lanes:
            self._exact[where] += 1
        elif not self.simulated or (where, sizes) not in self._lanes:
            bounds = {index: bucket(value) for index, value in scalars.items()}
            coarse = [size.bit_length() for size in (*launch.global_size, launch.transfer_bytes)]
            sizes = *coarse, launch.local_size, *bounds.values()
        for index, found in bounds.items():
            # No number lies within these, so a scalar that is not one is looked at again when it changes.
            launch.binding.bounds[index] = found or (math.inf, -math.inf)
        return self._lanes.get((where, sizes)) or self._open_lane(launch, goal, where, sizes)

    def grant(self, lane: Lane, launches: int, away: bool, place: str) -> None:
        if place != lane.place:
            lane.place = place
            switch.unsettle()
        lane.granted, lane.thread = launches, switch.current_scope().thread
        lane.left, lane.left_away = (0, launches) if away else (launches, 0)
        if launches:
            self._granted.add(lane)

    def recall(self) -> None:
        """Make every lane ask the mapper again."""
        while self._granted:
            self._granted.pop().settle()

    def repeats(self) -> int:
        return tally.repeats + sum(lane.made for lane in self._granted)

    def observe(
        self, route: Route, config: Configuration, span_s: tuple[float, float], items: int, cold: bool
    ) -> None:
        if route.goal.needs_energy:
            # This is how the meters learn a configuration's watts.
            self.platform.energy(config, *span_s)
        self.mapper.observe(route, config, span_s[1] - span_s[0], items, cold)

    def has_room_for_sample(self) -> bool:
        return len(self.awaited) < _MAX_AWAITED

    def harvest(self) -> None:
        """Pass on the timings that have come in."""
        for _ in range(len(self.awaited)):
            sample, route, config, items, cold = awaited = self.awaited.popleft()
            if not sample.is_done():
                self.awaited.append(awaited)
                continue
            route.awaited -= 1
            if sample.span_s is not None:
                self.observe(route, config, sample.span_s, items, cold)
        if time.perf_counter() > self._saved_at_s + _SAVE_EVERY_S:
            self._save()

    def close(self) -> None:
        self._retire()
        if self.journal.writer is not None:
            self.journal.writer.close(
                tally.own_s - self.journal.began[0], copied_bytes=tally.copied_bytes - self.journal.began[1]
            )
        self._release()

    def abandon(self) -> None:
        self.recall()
        if self.journal.writer is not None:
            self.journal.writer.abandon()

    def _retire(self) -> None:
        try:
            self.harvest()
            self._save()
        except Exception as error:
            pass_on_interruption(error)
            warn_once(f"what this run learned is not kept ({described(error)}).")
        self.recall()
        watching.listener = None
        switch.unsettle()

    def _release(self) -> None:
        if self.simulated:
            self.platform.release()
        else:
            self.platform.close()

    def _save(self) -> None:
        self._saved_at_s = time.perf_counter()
        self.recall()
        if self.mapper.learner is not None:
            self.mapper.learner.save()

    def _take_over(self, earlier: "Run | None", write_through: bool) -> Journal:
        model = self.setup.model
        header = {
            "platform": self.setup.topology.to_json(),
            "simulated": self.simulated,
            "model": model and {"path": str(model.path), "source": model.source.value},
            "dry_run": self.settings.dry_run,
        }
        if earlier is not None:
            if earlier.platform is self.platform and earlier.settings.log == self.settings.log:
                earlier._retire()
                self.platform.release()
                earlier.journal.restate(header)
                return earlier.journal
            earlier.close()
        return Journal(self.settings.log, header, write_through)

    def _make_mapper(self) -> Mapper:
        settings, platform, model = self.settings, self.platform, self.setup.model
        switcher = Switcher(platform, (lambda cluster: True) if self.simulated else platform.controls_clock)
        chooser = settings.policy if self.setup.chooses else "auto"
        reachable = switcher.reachable if settings.policy == "auto" and not settings.dry_run else None
        predictor = (
            Predictor(model, chooser, settings.max_slowdown, self.simulated, reachable) if model else None
        )
        learner = None
        if settings.policy != "home" and not settings.fixed:
            real = not self.simulated
            means = Means(
                watts=platform.watts if real else lambda config: None,
                copy_s_per_byte=tally.copy_s_per_byte if real else lambda: platform.copy_s_per_byte,
                overhead_s=lambda: tally.own_s,
                recall=self.recall,
            )
            learns = real and not settings.dry_run
            history = History(self.setup.history_path()) if learns else None
            learner = Learner(platform, switcher, predictor, history, means, settings.max_slowdown, learns)
        return Mapper(settings, platform, switcher, predictor, learner)

    def _open_lane(self, launch: Launch, goal: Goal, where: Any, sizes: Any) -> Lane:
        if len(self._lanes) >= _MAX_LANES:
            self._lanes.pop(next(iter(self._lanes))).settle()
            if len(self._exact) > _MAX_LANES:
                self._exact.clear()
            self.recall()
        facts = launch.facts
        home = (
            self.platform.topology.default().device if self.simulated else self.device_id(launch.queue.device)
        )
        key = history_key(facts.summary, goal.value, home, sizes)
        places = self._places(launch, home)
        route = Route(facts.name, facts.summary, facts.problem, launch.shape(), goal, home, key, places)
        if self.simulated:
            # The program's own time here says nothing of the board, so only the driver's is counted.
            route.host_s = self.platform.launch_host_s
        elif goal.needs_energy:
            self.platform.start_metering()
        lane = self._lanes[where, sizes] = Lane(route, journal.recent.append, self.journal.append)
        lane.platform = self.platform
        return lane

    def _places(self, launch: Launch, home: str) -> dict[str, str]:
        if self.simulated:
            # Devices of one kind belong to one driver, and so share their buffers.
            topology = self.platform.topology
            home_kind = topology.device(home).kind
            return {d.id: HOME if d.kind == home_kind else f"simulated {d.kind}" for d in topology.devices}
        places = {}
        for device_id in self.setup.device_ids:
            device = self.targets.devices[device_id]
            places[device_id] = (
                HOME if self.targets.shares_home(launch.queue.home, device) else shadow_name(device)
            )
        return {**places, home: HOME}

    def _host_touched(self, root: Root, reads: bool, writes: bool) -> None:
        if self.mapper.learner is not None:
            self.mapper.learner.host_touched(Touch(root, reads, writes))
