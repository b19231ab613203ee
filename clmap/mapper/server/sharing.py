"""Sends the keeper what a program would cost on each cluster and device, and tells `auto` of its share."""

import time

from clmap.core.offer import MAX_LOADS, MAX_OFFERS
from clmap.hardware.protocol import RealPlatform
from clmap.mapper.execution.informing import Informer
from clmap.policy.auto import Auto
from clmap.policy.events import Assigned
from clmap.policy.retreat import Retreat

_OFFER_EVERY_S = 2.0
_LEAST, _MOST = 1e-9, 1e6
"""Within what the keeper takes, in seconds or joules."""


class Sharer:
    def __init__(self, pid: int, platform: RealPlatform, auto: Auto, informer: Informer) -> None:
        self._pid, self._platform, self._auto, self._informer = pid, platform, auto, informer
        self._share: tuple[str, str] | None = None
        self._retreat = Retreat(platform.topology)
        self._offered_s, self._offered_launches = 0.0, 0

    def tick(self, launches: int) -> None:
        """A program that launches nothing sends nothing, and the keeper soon gives its place to others."""
        refuge = self._retreat.place(time.monotonic(), is_overrun=self._platform.is_overrun)
        if (share := refuge or self._platform.share(self._pid)) != self._share:
            self._share = share
            self._informer.tell(Assigned(share))
        is_due = launches > self._offered_launches and time.monotonic() > self._offered_s + _OFFER_EVERY_S
        # A program with several goals has no one cost.
        if is_due and self._platform.has_company and len(self._auto.learners) == 1:
            self._offered_s, self._offered_launches = time.monotonic(), launches
            self._offer()

    def _offer(self) -> None:
        ((goal, learner),) = self._auto.learners.items()
        options = [
            offer if _LEAST < (offer.energy_j or 0.0) < _MOST else offer._replace(energy_j=None)
            for offer in learner.offers()
            if _LEAST < offer.time_s < _MOST
            and len(offer.loads) <= MAX_LOADS
            and all(_LEAST < load.launch_s < _MOST for load in offer.loads)
        ]
        if options:
            costs = {"goal": str(goal), "deadline_s": self._auto.deadline_s, "options": options[:MAX_OFFERS]}
            self._platform.tell_keeper("costs", {"pid": self._pid, **costs})
