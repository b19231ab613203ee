"""A ticket stands for a decision in the ring. With it, launches are counted and logged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from clmap.core.config import Configuration
from clmap.mapper.log.decision_log import DecisionLog, Line
from clmap.policy.answers import Choice
from clmap.policy.prediction import Estimate
from clmap.policy.questions import Route

_MAX_TICKETS = 8192
_MAX_KERNELS = 100_000


@dataclass(eq=False, slots=True)
class Ticket:
    number: int
    route: Route
    config: Configuration
    """The one really in force."""
    line: Line
    once: Any = None
    """What the executor has to add for its next launch alone."""


class Tickets:
    def __init__(self, log: DecisionLog, earlier: "Tickets | None") -> None:
        self.by_number: dict[int, Ticket] = {}
        self.lines: dict[int, Line] = {}
        self.log = log
        self._by_choice: dict[tuple[Any, ...], Ticket] = {}
        # A launch that another thread is enqueueing may still bring an earlier log's ticket.
        self._last: int = earlier._last if earlier else 0
        self._decisions = 0
        self._kernels: set[tuple[str, str | None]] = set()

    def trim(self) -> bool:
        """Forget the older ones if there are many. Returns whether the grants must then be revoked.

        The newer half stays, since launches that are being enqueued this moment may still bring one.
        """
        if len(self.by_number) < _MAX_TICKETS:
            return False
        for number in list(self.by_number)[: _MAX_TICKETS // 2]:
            del self.by_number[number], self.lines[number]
        self._by_choice.clear()
        return True

    def describe_afresh(self) -> None:
        """The log has gone on in a new file, which needs kernels and decisions of its own."""
        self._by_choice.clear()
        self._kernels.clear()

    def issue(self, route: Route, choice: Choice, config: Configuration, **fields: Any) -> Ticket:
        """Launches with the same choice share one. `fields` go into their record."""
        wanted = choice.wanted or choice.config
        key = route, config, wanted, choice.chooser, choice.reason, choice.prediction, *fields.values()
        if key not in self._by_choice:
            self._decisions += 1
            record = {
                "type": "launch",
                "kernel": route.name,
                "goal": route.goal.value,
                "config": str(config),
                "device": config.device,
                "moved": False,
                "reason": choice.reason,
                "bytes_moved": 0,
                **dict.fromkeys(["time_s", "energy_j", "source"]),
                **fields,
                "decision": self._decisions,
                **({"wanted": str(wanted)} if wanted != config else {}),
            }
            if self.log.is_written:
                self._describe(route, choice, record)
            self._by_choice[key] = self._new(route, config, Line(record))
        ticket = self._by_choice[key]
        self.redirect(ticket.number, ticket)
        return ticket

    def redirect(self, number: int, ticket: Ticket) -> None:
        """Launches that bring this number from now on count as that ticket's."""
        self.by_number[number], self.lines[number] = ticket, ticket.line

    def single(self, shared: Ticket, once: Any) -> Ticket:
        """For one launch that has something of its own."""
        ticket = self._new(shared.route, shared.config, shared.line)
        ticket.once = once
        return ticket

    def _new(self, route: Route, config: Configuration, line: Line) -> Ticket:
        self._last = self._last % (2**32 - 1) + 1
        self.redirect(self._last, Ticket(self._last, route, config, line))
        return self.by_number[self._last]

    def _describe(self, route: Route, choice: Choice, record: dict[str, Any]) -> None:
        from clmap.analysis.features.launch import launch_features

        summary, prediction = route.summary, choice.prediction
        key = summary.key if summary else None
        if (route.name, key) not in self._kernels and len(self._kernels) < _MAX_KERNELS:
            self._kernels.add((route.name, key))
            counts = dict(summary.counts) if summary else None
            self.log.add("kernel", kernel=route.name, key=key, features=counts, error=route.problem)
        self.log.add(
            "decision",
            **{name: record[name] for name in ("decision", "kernel", "goal", "policy", "config")},
            key=key,
            chooser=choice.chooser,
            features=launch_features(summary, route.shape) if summary else None,
            path=[{"svm": svm, "answer": answer} for svm, answer in prediction.path] if prediction else [],
            predicted=str(prediction.config) if prediction else None,
            runners_up=list(_runners_up(choice)),
            guard=choice.guard,
        )


def _runners_up(choice: Choice) -> Iterator[dict[str, Any]]:
    prediction, timed = choice.prediction, {c: Estimate(time_s, None) for c, time_s in choice.timed_s.items()}
    expected = {config: prediction.estimate(config) for config in prediction.runners_up} if prediction else {}
    for config, estimate in {**expected, **timed}.items():
        if config != choice.config:
            time_s, energy_j = estimate or (None, None)
            basis = "history" if config in timed else "model"
            yield {"config": str(config), "time_s": time_s, "energy_j": energy_j, "basis": basis}
