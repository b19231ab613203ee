"""What Linux does with the clocks and the threads that clmap leaves alone."""

from collections.abc import Mapping, Sequence

from clmap.testbed.boards import BedBoard

GOVERNORS = ("schedutil", "ondemand", "performance")
"""A GPU has `simple_ondemand` beside the first two."""

SAMPLE_S = 0.01
POLL_S = 0.05
"""How often devfreq looks at a GPU."""

_HALF_LIFE_S = 0.032
_HEADROOM = 1.25
_ESTIMATE_S = 0.1
"""How long a sleeping thread's last utilisation keeps its cluster's clock up."""


def at_least(steps: Sequence[int], mhz: float) -> int:
    for step in steps:
        if step >= mhz:
            return step
    return steps[-1]


def schedutil(steps: Sequence[int], utilisation: float) -> int:
    """`utilisation` is a share of what the cluster can do at its top clock."""
    return at_least(steps, _HEADROOM * utilisation * steps[-1])


def ondemand(steps: Sequence[int], load: float) -> int:
    """`load` is the busiest core's, since the last sample."""
    if load > 0.8:
        return steps[-1]
    wanted = steps[0] + load * (steps[-1] - steps[0])
    return min(steps, key=lambda step: abs(step - wanted)) if load else steps[0]


def simple_ondemand(steps: Sequence[int], mhz: int, load: float) -> int:
    """With Panfrost's thresholds, of 45% and 5 points below that."""
    if load > 0.45:
        return steps[-1]
    return mhz if load > 0.40 else at_least(steps, mhz * load / 0.425)


class Utilisation:
    """The scheduler's running mean of a thread's work, as a share of the fastest core's."""

    def __init__(self, mean: float) -> None:
        self.mean = self.estimate = mean
        self._asleep_s = 0.0

    def add(self, elapsed_s: float, work: float) -> None:
        self.mean = work + (self.mean - work) * 0.5 ** (elapsed_s / _HALF_LIFE_S)
        self._asleep_s = 0.0 if work else self._asleep_s + elapsed_s
        if work or self._asleep_s > _ESTIMATE_S:
            self.estimate = self.mean


class Governors:
    """`mhz` is what each part's governor asks for, and `cluster` is where the scheduler has the host."""

    def __init__(self, board: BedBoard, name: str) -> None:
        self._name = name
        self._clusters = [(x.name, x.mhz, board.cores[x.name].capacity) for x in board.topology.clusters]
        self._gpus = {device.id: device.mhz for device in board.topology.devices if device.mhz}
        steps = {name: steps for name, steps, _ in self._clusters} | self._gpus
        self.resting_mhz = {part: mhz[-1 if name == "performance" else 0] for part, mhz in steps.items()}
        self.cluster = self._clusters[-1][0]
        # The program has just been loaded, which has kept one core busy.
        self.mhz = self.resting_mhz | {self.cluster: steps[self.cluster][-1]}
        self._host = Utilisation(0.8)
        self._workers = {name: Utilisation(0.0) for name, _, _ in self._clusters}

    def sample(
        self, elapsed_s: float, host: float, workers: float, pinned: str | None, mhz: Mapping[str, int]
    ) -> None:
        """`host` and `workers` are the shares of that time for which they ran, at the clocks `mhz`."""
        if self._name == "performance":
            return
        hosting = pinned or self.cluster
        if self._name == "ondemand":
            for name, steps, _ in self._clusters:
                load = max(host * (name == hosting), workers * (pinned in (None, name)))
                self.mhz[name] = ondemand(steps, load)
            return
        for name, steps, capacity in self._clusters:
            speed = capacity * mhz[name] / steps[-1]
            self._workers[name].add(elapsed_s, workers * speed if pinned in (None, name) else 0.0)
            if name == hosting:
                self._host.add(elapsed_s, host * speed)
        # Energy-aware scheduling takes the smallest core on which the thread fits.
        smallest, _, capacity = self._clusters[0]
        self.cluster = smallest if _HEADROOM * self._host.estimate < capacity else self._clusters[-1][0]
        for name, steps, capacity in self._clusters:
            own = self._host.estimate if name == (pinned or self.cluster) else 0.0
            self.mhz[name] = schedutil(steps, max(own, self._workers[name].estimate) / capacity)

    def poll(self, loads: Mapping[str, float], mhz: Mapping[str, int]) -> None:
        """`loads` has the share of the time for which each device was busy."""
        if self._name != "performance":
            for gpu, steps in self._gpus.items():
                self.mhz[gpu] = simple_ondemand(steps, mhz[gpu], loads[gpu])
