"""From choices to the records of the decision log, and the recent ones that `decisions()` returns."""

from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from clmap.core.config import Configuration
from clmap.core.log import Entry, Figures, LogWriter
from clmap.intercept import tally
from clmap.intercept.lanes import Lane
from clmap.policy.route import Choice, Route

RECENT = 1000
_MAX_ENTRIES = 32
_MAX_KERNELS = 100_000

BLANK = {
    "type": "launch",
    **dict.fromkeys(["kernel", "goal", "policy", "config", "device", "home_device"]),
    "moved": False,
    "reason": None,
    "bytes_moved": 0,
    **dict.fromkeys(["time_s", "energy_j", "source"]),
}

recent: deque[Entry] = deque(maxlen=RECENT)


class Decision(dict[str, Any]):
    """A launch record of the log. Its fields can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def decisions() -> list[Decision]:
    entries = list(recent)
    for entry in entries:
        entry.settle(final=False)
    return [Decision(entry.fields) for entry in entries]


class Journal:
    def __init__(self, path: Path | None, header: Mapping[str, Any], write_through: bool) -> None:
        """`write_through` is for worker processes, which are ended without notice."""
        self.header = header
        self.began = tally.own_s, tally.copied_bytes
        self.writer = None if path is None else LogWriter(path, header)
        self.append: Callable[[tuple[Entry, float]], None] | None = None
        if self.writer is not None:
            self.append = self._write if write_through else self.writer.pending.append
        self._decisions = 0
        self._kernels: set[tuple[str, str | None]] = set()

    def restate(self, header: Mapping[str, Any]) -> None:
        if self.writer is not None and header != self.header:
            self.writer.add_header(header)
        self.header = header

    def note(self, message: str) -> None:
        if self.writer is not None:
            self.writer.add("note", message=message[:2000])

    def entry(
        self,
        lane: Lane,
        choice: Choice,
        config: Configuration,
        fields: Mapping[str, Any],
        figures: Figures | None,
    ) -> Entry:
        """The record that launches with this choice share. `config` is the one really in force."""
        wanted = choice.wanted or choice.config
        key = config, wanted, choice.chooser, choice.reason, choice.prediction, *fields.values()
        if key not in lane.entries:
            if len(lane.entries) >= _MAX_ENTRIES:
                lane.entries.clear()
            self._decisions += 1
            record = {
                **BLANK,
                "kernel": lane.route.name,
                "goal": lane.route.goal.value,
                "config": str(config),
                "device": config.device,
                **fields,
                "reason": choice.reason,
                "decision": self._decisions,
            }
            if wanted != config:
                record["wanted"] = str(wanted)
            self._describe(lane.route, choice, record)
            lane.entries[key] = Entry(record, figures)
        return lane.entries[key]

    def record(self, entry: Entry, at_s: float) -> None:
        recent.append(entry)
        if self.writer is not None and self.append is not None:
            self.append((entry, at_s))
            self.writer.keep_up()

    def _write(self, item: tuple[Entry, float]) -> None:
        assert self.writer is not None
        self.writer.pending.append(item)
        self.writer.flush(final=True)

    def _describe(self, route: Route, choice: Choice, record: Mapping[str, Any]) -> None:
        if self.writer is None:
            return
        from clmap.analysis.features.launch import launch_features

        summary, prediction = route.summary, choice.prediction
        key = summary.key if summary else None
        if (route.name, key) not in self._kernels and len(self._kernels) < _MAX_KERNELS:
            self._kernels.add((route.name, key))
            counts = dict(summary.counts) if summary else None
            self.writer.add("kernel", kernel=route.name, key=key, features=counts, error=route.problem)
        self.writer.add(
            "decision",
            **{name: record[name] for name in ("decision", "kernel", "goal", "policy", "config")},
            key=key,
            chooser=choice.chooser,
            features=launch_features(summary, route.shape) if summary else None,
            path=[{"svm": svm, "answer": answer} for svm, answer in prediction.path] if prediction else [],
            predicted=str(prediction.config) if prediction else None,
            runners_up=list(_runners_up(route, choice)),
            guard=choice.guard,
        )


def _runners_up(route: Route, choice: Choice) -> Any:
    timed = {config: found for config, found in (route.options or {}).items() if found.measured}
    prediction = choice.prediction
    expected = {config: prediction.estimate(config) for config in prediction.runners_up} if prediction else {}
    for config, estimate in {**expected, **timed}.items():
        if config != choice.config:
            time_s, energy_j = estimate[:2] if estimate else (None, None)
            basis = "history" if config in timed else "model"
            yield {"config": str(config), "time_s": time_s, "energy_j": energy_j, "basis": basis}
