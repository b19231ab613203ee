"""One kernel's measured times, in the configurations that it has run in."""

import math
from dataclasses import dataclass, field

from clmap.core.config import Configuration
from clmap.policy.estimates.noise import ODD, Noise

NOISE = 0.15**2
"""The variance of the logarithm of one launch's time, until the kernel's own has been measured."""
ROUGH = 0.25**2
"""The same for a slice or a first launch."""
_REHEARSED = 0.35**2
"""And for a time in another process, with other clocks and caches than the program would give it."""
_DRIFT, _DRIFT_BETWEEN_RUNS = 0.02**2, 0.15**2
"""Of all of a kernel's times together, as its data and the machine's load change: by timing, and by run."""
_FADING = 0.02**2
"""Of each configuration's own, by run."""
_GUESSED = 0.5**2
"""The variance of a time that is worked out from one on a shared machine, or from one at another size."""


@dataclass(slots=True)
class Timing:
    log_s: float
    """For one work-item."""
    variance: float
    is_rough: bool = False
    """Whether it may include compiling. Any shorter time replaces it."""
    is_guess: bool = False
    """Whether it was worked out from another time. It is then rough too, and any time replaces it."""
    is_single: bool = False
    """Whether it rests on one launch."""


@dataclass(slots=True)
class Timings:
    """A Kalman filter that splits each surprise between one configuration and all of them."""

    by_config: dict[Configuration, Timing] = field(default_factory=dict)
    noise: Noise = field(default_factory=lambda: Noise(NOISE, least=0.04))
    _drift: float = _DRIFT_BETWEEN_RUNS
    _odd_miss: float = 0.0

    def on(self, device: str) -> list[Timing]:
        return [timing for config, timing in self.by_config.items() if config.device == device]

    def begin_run(self) -> None:
        self._drift = _DRIFT_BETWEEN_RUNS
        for timing in self.by_config.values():
            timing.variance += _FADING

    def scale(self, factor: float) -> None:
        for timing in self.by_config.values():
            timing.log_s += math.log(factor)

    def guessed(self, config: Configuration, per_item_s: float) -> None:
        if all(timing.is_guess for timing in self.on(config.device)):
            self.by_config = {c: t for c, t in self.by_config.items() if c.device != config.device}
            self.by_config[config] = Timing(math.log(per_item_s), _GUESSED, is_rough=True, is_guess=True)

    def rehearsed(self, config: Configuration, per_item_s: float) -> None:
        self.add(config, per_item_s)
        if (timing := self.by_config[config]).is_single:
            timing.variance = max(timing.variance, _REHEARSED)

    def add(self, config: Configuration, per_item_s: float, *, is_rough: bool = False) -> None:
        value, known, noise = math.log(per_item_s), self.by_config.get(config), self.noise.variance
        if known is None or known.is_guess or (known.is_rough and (not is_rough or value < known.log_s)):
            drift = self._drift if self.by_config.keys() - {config} else 0.0
            self.by_config[config] = Timing(
                value, max(ROUGH, noise) if is_rough else noise + drift, is_rough, is_single=True
            )
            self._drift = min(self._drift, noise / 4)
            return
        if is_rough:
            return
        miss, self._drift = value - known.log_s, self._drift + _DRIFT
        spread = known.variance + self._drift + noise
        is_odd, before = miss**2 > ODD**2 * spread, self._odd_miss
        self._odd_miss = miss * is_odd
        if not is_odd or (self.noise.samples < 12 and miss * before < 0):
            self.noise.add(miss / math.sqrt(spread))
        if not is_odd:
            for timing in self.by_config.values():
                timing.log_s += miss * self._drift / spread
            known.log_s += miss * known.variance / spread
            known.is_single = False
            known.variance *= 1 - known.variance / spread
            self._drift *= 1 - self._drift / spread
        elif miss * before > 0:
            # Two odd times in a row. Unless it was the first one that was odd, the work has changed.
            self._odd_miss = 0.0
            for timing in [known] if known.is_single else self.by_config.values():
                timing.log_s += min(miss, before, key=abs)
