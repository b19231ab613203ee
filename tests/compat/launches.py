"""What a decision log says about where launches ran."""

import json
from collections import Counter
from dataclasses import dataclass

FAULT = "internal error"


@dataclass(frozen=True)
class Launches:
    moved: Counter
    """By kernel."""
    stayed: Counter
    """By reason."""
    sources: frozenset = frozenset()
    """Of their times."""

    @property
    def total(self):
        return self.moved.total() + self.stayed.total()

    @property
    def faults(self):
        """The engine survives its own errors by staying home, so right results alone would hide them."""
        return sorted(reason for reason in self.stayed if FAULT in reason)


def count_launches(log):
    moved, stayed, sources = Counter(), Counter(), set()
    with log.open() as lines:
        # A process that was killed may have left half a line.
        for record in (json.loads(line) for line in lines if line.endswith("\n")):
            if record["type"] != "launch":
                continue
            sources.add(record["source"])
            if record["moved"] and record["device"] != record["home_device"]:
                moved[record["kernel"]] += 1
            else:
                stayed[record["reason"]] += 1
    return Launches(moved, stayed, frozenset(sources))
