"""What may be spent on trying. It lasts across runs, so whatever is worth trying is tried in the end.

Its sums are prices, as `overheads.py` defines them.
"""

import math

from clmap.policy.aims import Aims
from clmap.policy.memory import ProgramRecord
from clmap.policy.overheads import ANALYSIS_S, MAPPER_S, Rates

SHARE = 0.01
"""Of all the time that the program runs. With the starting sum, ten runs then cost under 3% more."""
_STARTING_SHARE, _STARTING_RUNS, _MOST_AT_START_S = 0.09, 2, 5.0
"""The starting sum is a share of the first runs, since nothing else tells how much a second is to them."""
_CREDIT_S, _CREDIT_SHARE = 0.8, 0.1
"""The most debt for what is expected to repay itself soon: a wait, and a share of a run."""
_MOST_CREDIT_RUNS = 1.5
"""A very short program must not be in debt for many times its length."""
_SOON_RUNS = 8
"""Those that are left of ten, once the second has paid for a rehearsal."""
_REINVESTED = 0.5
"""Of a saving. The user keeps the rest, whatever is tried."""
_LEAST_HORIZON_RUNS, _TUNED_HORIZON = 16, 100
"""A program is assumed to be run so often, and so many times as often if its user has it tuned."""
_DISTRUST = 0.25
"""So each further fruitless run makes the wait for the next about four times as long."""


class Account:
    def __init__(self, program: ProgramRecord, slept_runs: int, aims: Aims) -> None:
        self._aims, self.is_tuning = aims, aims.is_tuning
        # Under a deadline it is late frames that are scarce, and the constraint keeps an account of those.
        self.is_open = aims.is_tuning or aims.deadline_s is not None
        self._runs, self._last_s = program.runs + slept_runs, program.run_s
        self.is_first = not program.runs
        self._is_new = program.runs < _STARTING_RUNS
        self._earned_s = SHARE * program.run_s + _REINVESTED * program.saving_s
        """By each run that has no learner."""
        self._at_s = self._start_s = 0.0
        self.trust = _DISTRUST ** max(program.fruitless_runs - 1, 0)
        """In promises of a gain, after runs in which they came to nothing."""
        self._moved_s = program.balance_s + slept_runs * self._earned_s
        self.rates = Rates.of(aims.goal)
        self._waited_s = 0.0
        self._beside_s = (MAPPER_S + ANALYSIS_S * (not program.runs)) * (not aims.has_mapper_anyway)
        """In this run. They are priced when they are looked at, since the rates are learned as it goes on."""

    def advance(self, at_s: float) -> None:
        self._at_s = max(self._at_s, at_s)

    @property
    def run_s(self) -> float:
        """How long this run is expected to take."""
        return max(self._at_s, self._last_s, 1e-3)

    @property
    def balance_s(self) -> float:
        """This run's share counts from its start, as far as the last run tells its length."""
        starting_s = self._is_new * min(_STARTING_SHARE * self.run_s, _MOST_AT_START_S)
        spent_s = self._waited_s * self.rates.waiting + self._beside_s * self.rates.beside
        return self._moved_s + SHARE * self.run_s + starting_s - spent_s * (not self.is_open)

    @property
    def horizon_s(self) -> float:
        """The time over which a saving would be had. A program is run about as often again as it has been."""
        return self.rest_s + self.run_s * max(self._runs, _LEAST_HORIZON_RUNS) * (
            _TUNED_HORIZON if self.is_tuning else 1
        )

    @property
    def rest_s(self) -> float:
        """Of this run. One that has outlasted the last may go on as long again."""
        return self.run_s - self._at_s if self._at_s < self._last_s else self._at_s

    def available_s(self, gain: float, price_s: float) -> float:
        """For something of that whole price, which is expected to save that share of each run's cost."""
        credit_s = (
            min(_CREDIT_S * self.rates.waiting, _MOST_CREDIT_RUNS * self.run_s) + _CREDIT_SHARE * self.run_s
        )
        return math.inf if self.is_open else self.balance_s + credit_s * self._repays_soon(gain, price_s)

    def is_due(self, gain: float, price_s: float) -> bool:
        """Whether to finish something that has been begun, whatever the account holds."""
        return self._repays_soon(gain * self.trust, price_s)

    def _repays_soon(self, gain: float, price_s: float) -> bool:
        return gain * _SOON_RUNS * self.run_s > price_s

    def charge(self, price_s: float) -> None:
        self._moved_s -= price_s * (not self.is_open)

    def charge_wait(self, time_s: float, *, is_start: bool = False) -> None:
        self._waited_s += time_s * (not (is_start and self._aims.has_mapper_anyway))
        self._start_s += time_s * is_start

    def charge_beside(self, time_s: float) -> None:
        self._beside_s += time_s

    def credit_saving(self, price_s: float) -> None:
        """A loss counts whole."""
        self.charge(-price_s * (_REINVESTED if price_s > 0 else 1))

    def close(self, program: ProgramRecord) -> "Account":
        """Gives the account as the next run will find it. This one can still be used."""
        program.runs, program.run_s, program.balance_s = self._runs + 1, self._at_s, self.balance_s
        # A run that began without waiting has not seen all of it.
        program.start_s = max(self._start_s, program.start_s * bool(self._runs))
        following = Account(program, 0, self._aims)
        following.rates = self.rates
        return following

    def runs_until(self, gain: float, price_s: float) -> int:
        """How many runs must go by without the learner before this can be afforded."""
        lack_s = price_s - self.available_s(gain, price_s)
        return math.ceil(max(lack_s, 0.0) / max(self._earned_s, 1e-5))
