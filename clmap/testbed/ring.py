"""The events that a policy has yet to hear. It hears them at a question, or at the mapper's tick."""

from collections import deque
from collections.abc import Callable

from clmap.core.config import Configuration
from clmap.policy.answers import BuildAhead, ReadMeter, Revoke
from clmap.policy.events import Event, Launched, Metered
from clmap.policy.questions import Route
from clmap.testbed.engine import Engine
from clmap.testbed.meters import BedMeter
from clmap.testbed.policies import BedPolicy


class BedRing:
    def __init__(
        self,
        policy: BedPolicy,
        engine: Engine,
        meter: BedMeter | None,
        obey: Callable[[Revoke | BuildAhead], None],
    ) -> None:
        self._policy, self._engine, self._meter, self._obey = policy, engine, meter, obey
        self._events: deque[tuple[float, Event]] = deque()
        self._plain: dict[Route, tuple[Configuration, int]] = {}
        """The untimed launches since the last other launch or event."""
        self._plain_s = 0.0
        self._spans: list[ReadMeter] = []

    def add(self, event: Event) -> None:
        self._gather()
        self._events.append((self._engine.now_s, event))

    def count(self, route: Route, config: Configuration, launches: int) -> None:
        known, before = self._plain.get(route, (config, 0))
        if known is not config:
            self._gather()
            before = 0
        self._plain[route], self._plain_s = (config, before + launches), self._engine.now_s

    def tell(self, until_s: float) -> None:
        self._gather()
        while self._events and self._events[0][0] <= until_s:
            self._observe(self._events.popleft()[1])
        spans, self._spans = self._spans, []
        for span in spans:
            if span.end_s > until_s:
                self._spans.append(span)
            elif self._meter and (watts := self._meter.watts(*span)):
                self._observe(Metered(*span, watts))

    def _gather(self) -> None:
        if self._plain:
            self._events.extend((self._plain_s, Launched(route, *x)) for route, x in self._plain.items())
            self._plain.clear()

    def _observe(self, event: Event) -> None:
        for reply in self._policy.observe(event):
            if isinstance(reply, ReadMeter):
                self._spans.append(reply)
            else:
                self._obey(reply)
