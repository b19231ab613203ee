"""One launch's way through the mapper: what real and simulated runs have in common."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from clmap.core.config import Configuration
from clmap.core.log import Entry, Figures
from clmap.intercept import contexts, switch
from clmap.intercept.lanes import Lane
from clmap.intercept.launch import Launch
from clmap.intercept.move import Move
from clmap.intercept.run import Run
from clmap.policy.route import Choice, Obstacle, Touch

Enqueue = Callable[[Any], Any]
"""The program's own launch, given a wait list. Its errors are the program's."""


class Passage:
    """`begin` and `end` are clmap's work, and may fail. Between them, unless `begin` has taken care of the
    launch, its buffers are brought home and `at_home` runs it.
    """

    def __init__(self, run: Run, launch: Launch, lane: Lane) -> None:
        self.run = run
        self.launch = launch
        self.lane = lane
        self.route = lane.route
        self.started_s = time.perf_counter()
        self.choice: Choice
        self.move: Move | None = None
        """Set if the next launch may repeat this one's move."""

    def begin(self, enqueue: Enqueue) -> None:
        raise NotImplementedError

    def at_home(self, enqueue: Enqueue, wait_for: Any) -> Any:
        return enqueue(wait_for)

    def end(self) -> None:
        raise NotImplementedError

    def entry(self, config: Configuration, moved: bool, figures: Figures | None = None, **more: Any) -> Entry:
        fields = {
            "policy": self.run.settings.policy,
            "home_device": self.run.device_id(self.launch.queue.device),
            "moved": moved,
            **more,
        }
        return self.run.journal.entry(self.lane, self.choice, config, fields, figures)

    @property
    def touches(self) -> Sequence[Touch]:
        return [Touch(root, True, writes) for root, writes in self.launch.roots.items()]

    @property
    def watched(self) -> bool:
        return any(root.watched for root in self.launch.roots)

    def watch(self, wanted: bool) -> None:
        for root in self.launch.roots:
            if wanted and not root.watched:
                switch.unsettle()
            root.watched = wanted

    def may_wait(self) -> bool:
        return not switch.forked and contexts.may_wait()

    def await_sample(self) -> None:
        """A simulation times nothing."""

    def obstacle(self, device: str) -> Obstacle | None:
        raise NotImplementedError

    def prepare(self, device: str) -> bool:
        return True

    def can_probe(self, device: str) -> bool:
        return False

    def probe(self, device: str) -> float | None:
        return None
