"""A trained model's stand-in: the true prices, with errors that are the same in every run."""

from functools import cache

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.policy.prediction import Prediction
from clmap.policy.questions import Route
from clmap.testbed.noise import generator
from clmap.testbed.process import ProgramOnBoard
from clmap.testbed.traces import TraceKernel

_ERROR, _WRONG_ERROR = 0.3, 1.0
"""The deviation of the logarithm of the ratio of a kernel's times on two processors."""


class BedModel:
    def __init__(self, setup: ProgramOnBoard, max_slowdown: float | None, *, is_wrong: bool) -> None:
        """One that `is_wrong` claims to be good. For half of the kernels it has the devices reversed."""
        self._setup, self._max_slowdown, self._is_wrong = setup, max_slowdown, is_wrong
        self._kernels = {kernel.name: kernel for kernel in setup.program.kernels}
        self._predict = cache(self._work_out)

    def predict(self, route: Route, devices: frozenset[str]) -> Prediction | None:
        return self._predict(self._kernels[route.key], route.goal, devices)

    def _work_out(self, kernel: TraceKernel, goal: Goal, devices: frozenset[str]) -> Prediction | None:
        board = self._setup.board
        random = generator("model", board.name, self._setup.program.name, kernel.name)
        configs = board.topology.configurations()
        errors = {
            processor: random.lognormal(0, ((_WRONG_ERROR if self._is_wrong else _ERROR) / 2**0.5, 0.1))
            for processor in dict.fromkeys((config.device, board.part_of(config)[0]) for config in configs)
        }
        best_s = {
            x.id: min(kernel.prices[c].time_s for c in configs if c.device == x.id)
            for x in board.topology.devices
        }
        order = sorted(best_s, key=best_s.__getitem__)
        believed = dict(
            zip(order, order[:: -1 if self._is_wrong and random.random() < 0.5 else 1], strict=True)
        )
        times_s, energies_j = [], []
        for config, jitter in zip(configs, random.lognormal(0, 0.02, len(configs)), strict=True):
            slower, hotter = errors[config.device, board.part_of(config)[0]]
            time_s, watts = kernel.prices[config]
            times_s.append(
                float(time_s * slower * jitter * best_s[believed[config.device]] / best_s[config.device])
            )
            energies_j.append(float(times_s[-1] * (board.idle_w(config) + watts * hotter)))
        ranked = self._ranked(configs, times_s, energies_j, goal, devices)
        if not ranked:
            return None
        reason = f"the cost model's best for {goal}"
        return Prediction(
            ranked[0], "cost", reason, (), tuple(ranked[1:4]), configs, times_s, energies_j, _ERROR
        )

    def _ranked(
        self,
        configs: tuple[Configuration, ...],
        times_s: list[float],
        energies_j: list[float],
        goal: Goal,
        devices: frozenset[str],
    ) -> list[Configuration]:
        rows = [row for row, config in enumerate(configs) if config.device in devices]
        if rows and self._max_slowdown:
            limit_s = self._max_slowdown * min(times_s[row] for row in rows)
            rows = [row for row in rows if times_s[row] <= limit_s]
        return [
            configs[row] for row in sorted(rows, key=lambda row: goal.score(times_s[row], energies_j[row]))
        ]
