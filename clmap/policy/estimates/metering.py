"""Asks the meter about stretches in which the program ran under one plan, and tells `Power` the answers."""

from dataclasses import replace

from clmap.policy.answers import ReadMeter
from clmap.policy.estimates.power import Power
from clmap.policy.estimates.samples import SpanSample
from clmap.policy.events import Metered

_LAG = 0.25
"""A meter measures over four of its periods. For one of them after a change, it shows what came before."""
_MAX_ASKED = 8


class Metering:
    def __init__(self, power: Power, meter_s: float) -> None:
        self.is_awaited = bool(meter_s)
        """Whether the running plan has yet to be read."""
        self._power, self._meter_s = power, meter_s
        self._plan: object = None
        self._since_s = self._busy_s = 0.0
        self._spans: SpanSample | None = None
        self._asked: dict[ReadMeter, SpanSample] = {}

    def interrupt(self) -> None:
        """What the board has drawn since the last span is not known to be that plan's."""
        self._plan = None

    def add(self, span: SpanSample, start_s: float, end_s: float) -> list[ReadMeter]:
        """The program was busy then. With the same plan as before, it rested in between."""
        if not self._meter_s:
            return []
        if span.configs != self._plan:
            self._plan, self._spans, self._busy_s, self.is_awaited = span.configs, None, 0.0, True
            self._since_s = start_s + _LAG * self._meter_s
        self._spans = spans = self._spans.joined(span) if self._spans else span
        self._busy_s += max(end_s - max(start_s, self._since_s), 0.0)
        if (period_s := end_s - self._since_s) < self._meter_s:
            return []
        question = ReadMeter(self._since_s, end_s)
        reading = SpanSample(spans.launches, self._busy_s, period_s=period_s)
        self._asked = {**dict(list(self._asked.items())[-_MAX_ASKED:]), question: reading}
        self._since_s, self._spans, self._busy_s, self.is_awaited = end_s, None, 0.0, False
        return [question]

    def metered(self, answer: Metered) -> bool:
        """Returns whether it had asked. The learner of another goal may have."""
        reading = self._asked.pop(ReadMeter(answer.start_s, answer.end_s), None)
        if reading is not None and answer.watts > 0:
            self._power.add(replace(reading, energy_j=answer.watts * reading.period_s))
        return reading is not None
