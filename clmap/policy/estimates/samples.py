"""What the whole program has been measured at, in this run and in earlier ones.

The measurements are kept as they were made, and the estimates are fitted to all of them again and again. So
nothing is lost when a kernel's time is corrected, and one odd measurement never wipes out the others.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clmap.policy.estimates.belief import Array
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.estimates.space import Space
from clmap.policy.memory import WHOLE_FRAME, StoredSample

_MOST, _MOST_STORED = 32, 24
_MOST_STORED_KERNELS = 6
"""Of each sample. The heaviest stand for the rest."""

Launches = Mapping[tuple[KernelEstimate, int], tuple[float, float]]
"""By kernel and configuration: the launches that the host worked before, and all launches' work-items."""


@dataclass(eq=False)
class SpanSample:
    """Some launches under one plan."""

    launches: Launches
    time_s: float
    weight: float = 1.0
    """How many independent measurements it is worth."""
    drift: float = 0.0
    """The variance of what may have changed, for all configurations alike, since the sample before it."""
    other_s: float = 0.0
    """What copies and switches were expected to take of its time."""
    period_s: float = 0.0
    """For a meter's reading: its whole length, of which the program was busy for `time_s`."""
    energy_j: float = 0.0
    jump: float = 0.0
    """More such variance, where the work has been seen to change."""
    device_jump: float = 0.0
    """The same, for each device apart."""

    @cached_property
    def configs(self) -> frozenset[int]:
        return frozenset(config for _, config in self.launches)

    @cached_property
    def columns(self) -> Array:
        """The kernels' numbers, their configurations, launches and work-items."""
        return np.array([(k.number, config, *counts) for (k, config), counts in self.launches.items()]).T

    def joined(self, later: "SpanSample") -> "SpanSample":
        launches = dict(self.launches)
        for key, (count, items) in later.launches.items():
            before = launches.get(key, (0.0, 0.0))
            launches[key] = before[0] + count, before[1] + items
        sums = ("time_s", "weight", "other_s", "period_s", "energy_j")
        return replace(self, launches=launches, **{x: getattr(self, x) + getattr(later, x) for x in sums})


class Samples:
    """In the order of time. When they grow too many, neighbours under one plan are joined."""

    def __init__(self, space: Space) -> None:
        self.recalled: list[SpanSample] = []
        self.new: list[SpanSample] = []
        self._space = space

    @property
    def all(self) -> list[SpanSample]:
        return self.recalled + self.new

    def add(self, sample: SpanSample) -> None:
        self.new.append(sample)
        _thin(self.new, _MOST)

    def recall(
        self, stored: Sequence[StoredSample], kernels: Mapping[str, KernelEstimate], frame: Launches
    ) -> None:
        """Those of them whose kernels this run has met. `frame` is empty, or a frame in any configuration."""
        self.recalled, drift = [], 0.0
        for one in stored:
            drift += one.drift
            if any(config.device not in self._space.devices for _, config, *_ in one.launches):
                continue
            rows = [(key, self._space.index(config), (n, items)) for key, config, n, items in one.launches]
            if rows[0][0] == WHOLE_FRAME:
                launches = {(kernel, rows[0][1]): counts for (kernel, _), counts in frame.items()}
            else:
                launches = {(kernels[key], at): counts for key, at, counts in rows if key in kernels}
            if len(launches) >= len(rows):
                self.recalled.append(SpanSample(launches, *one[1:3], drift, *one[4:]))
                drift = 0.0

    def stored(self, parts_s: Callable[[SpanSample], Array]) -> list[StoredSample]:
        """`parts_s` gives what each of a sample's launches is expected to have taken."""
        samples, found = [replace(sample) for sample in self.all], []
        _thin(samples, _MOST_STORED)
        drift = 0.0
        for sample in samples:
            drift += sample.drift + sample.jump
            rows = [(k.route.key, self._space.configs[c], *n) for (k, c), n in sample.launches.items()]
            times_s = parts_s(sample)
            kept = [at for at in np.argsort(-times_s)[:_MOST_STORED_KERNELS] if rows[at][0]]
            if (share := float(times_s[kept].sum() / times_s.sum())) > 0:
                time_s, *rest = (
                    share * x for x in (sample.time_s, sample.other_s, sample.period_s, sample.energy_j)
                )
                found.append(StoredSample([rows[at] for at in kept], time_s, sample.weight, drift, *rest))
                drift = 0.0
        return found


def _thin(samples: list[SpanSample], most: int) -> None:
    """Only those on either side of a change of plan tell how the plans differ, and the last few are news."""
    while len(samples) > most:
        pairs = [
            (samples[at].weight + later.weight + 1e3 * (later.drift + later.jump), at)
            for at, later in enumerate(samples[1:-3])
            if samples[at].configs == later.configs
        ]
        if pairs:
            at = min(pairs)[1]
            gone = samples.pop(at + 1)
            samples[at] = samples[at].joined(gone)
            samples[at].drift += gone.drift / 2
            samples[at + 1].drift += gone.drift / 2 + gone.jump
        else:
            # The oldest of the plan that has most. What is known of another may rest on a single one.
            counts = [sum(other.configs == sample.configs for other in samples) for sample in samples[:-3]]
            gone = samples.pop(at := counts.index(max(counts)))
            samples[at].drift += gone.drift + gone.jump
        samples[at].device_jump += gone.device_jump
