"""What a policy can know of the board's power: a meter's readings, or a power model's figures."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from clmap.core.config import Configuration
from clmap.policy.prediction import ANY
from clmap.testbed.boards import BedBoard
from clmap.testbed.engine import Engine
from clmap.testbed.noise import generator


class BedSensor(NamedTuple):
    period_s: float
    """Each reading is the mean of the period before it, and stands until the next."""
    error: float
    """The deviation of one reading, as a share."""

    @property
    def shortest_s(self) -> float:
        return 4 * self.period_s


SENSORS = {"slow": BedSensor(0.264, 0.02), "fast": BedSensor(0.01, 0.05)}
"""The slow one is an Odroid-XU3's."""


class BedMeter:
    def __init__(self, sensor: BedSensor, engine: Engine, seed: object) -> None:
        self._sensor, self._engine, self._random = sensor, engine, generator("meter", seed)
        self._phase_s = self._random.uniform(0, sensor.period_s)

    def watts(self, start_s: float, end_s: float) -> float | None:
        """The mean of what it showed in a span that is over. So it lags by a period."""
        period_s, error = self._sensor
        if end_s - start_s < self._sensor.shortest_s * (1 - 1e-9):
            return None
        watts = (self._shown_j(end_s) - self._shown_j(start_s)) / (end_s - start_s)
        return watts * (1 + self._random.normal(0, error * math.sqrt(period_s / (end_s - start_s))))

    def _shown_j(self, at_s: float) -> float:
        period_s = self._sensor.period_s
        since_s = (at_s - self._phase_s) % period_s
        before_j, read_j = self._used_j(at_s - since_s - period_s), self._used_j(at_s - since_s)
        return before_j + (read_j - before_j) * since_s / period_s

    def _used_j(self, at_s: float) -> float:
        times_s, energies_j = self._engine.times_s, self._engine.energies_j
        if at_s <= 0:
            return at_s * self._engine.board.resting_w
        after = bisect_left(times_s, at_s)
        share = (times_s[after] - at_s) / (times_s[after] - times_s[after - 1])
        return energies_j[after] - share * (energies_j[after] - energies_j[after - 1])


def power_model(board: BedBoard, seed: object) -> Callable[[Configuration], tuple[float, float]]:
    """Off by about 20% in its base and 15% in each part, as a device tree's is. It knows no kernel."""
    random, topology = generator("power model", seed), board.topology
    base_error_w = board.resting_w * (random.lognormal(0, 0.2) - 1)
    factors = {part: random.lognormal(0, 0.15) for part in board.parts}

    def watts(config: Configuration) -> tuple[float, float]:
        cluster = topology.clusters[-1] if config.cluster == ANY else topology.cluster(config.cluster)
        device_mhz = config.device_mhz or max(topology.device(config.device).mhz, default=None)
        config = Configuration(cluster.name, config.mhz or cluster.mhz[-1], config.device, device_mhz)
        part, mhz = board.part_of(config)
        idle_w = board.idle_w(config) + base_error_w
        return idle_w + factors[part] * board.parts[part].busy_w[mhz], idle_w

    return watts
