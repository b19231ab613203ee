"""A table as arrays, ready for fitting."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.errors import InputError, warn_once
from clmap.core.topology import Topology
from clmap.policy.models.inputs import INPUTS
from clmap.training.table import Row


@dataclass(frozen=True, slots=True)
class Dataset:
    """The matrices of costs are rows x configurations, with NaN where nothing was measured."""

    topology: Topology
    configs: tuple[Configuration, ...]
    names: tuple[str, ...]
    """The columns of `inputs`."""
    inputs: np.ndarray
    time_s: np.ndarray
    kernel_time_s: np.ndarray
    energy_j: np.ndarray | None
    launches: np.ndarray
    family: np.ndarray
    program: np.ndarray
    size: np.ndarray
    kernel: np.ndarray

    @classmethod
    def of(cls, topology: Topology, rows: Sequence[Row]) -> "Dataset":
        rows = [row for row in rows if row.samples]
        if not rows:
            raise InputError("the table holds no cost: every kernel failed or was skipped.")
        order = {config: position for position, config in enumerate(topology.configurations())}
        found = {config for row in rows for config in row.samples}
        configs = tuple(sorted(found, key=lambda config: (order.get(config, -1), str(config))))
        columns = Counter(name for row in rows for name in row.inputs)
        names = tuple(name for name, count in columns.items() if count == len(rows))
        if partial := [name for name in columns if name not in names]:
            warn_once(f"only some rows have the column {', '.join(partial)}, so it is left out.")

        def costs(figure: str) -> np.ndarray:
            cells = [[getattr(row.samples.get(config), figure, None) for config in configs] for row in rows]
            return np.array(cells, dtype=float)

        return cls(
            topology,
            configs,
            names,
            np.array([[row.inputs[name] for name in names] for row in rows], dtype=float),
            costs("time_s"),
            costs("kernel_time_s"),
            _usable_energy(costs("energy_j"), configs),
            np.array([row.launches for row in rows], dtype=float),
            np.array([row.family for row in rows]),
            np.array([row.program for row in rows]),
            np.array([row.size for row in rows]),
            np.array([row.kernel for row in rows]),
        )

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def goals(self) -> tuple[Goal, ...]:
        return (Goal.RUNTIME,) if self.energy_j is None else tuple(Goal)

    @property
    def own_names(self) -> tuple[str, ...]:
        """The columns that clmap does not compute, which no running program could supply."""
        return tuple(name for name in self.names if name not in INPUTS)

    @property
    def on_host(self) -> np.ndarray:
        """For each configuration, whether its kernel runs on the host's own cluster."""
        return np.array([self.topology.device(config.device).kind == "cpu" for config in self.configs])

    def take(self, rows: np.ndarray) -> "Dataset":
        per_row = ("inputs", "time_s", "kernel_time_s", "launches", "family", "program", "size", "kernel")
        energy_j = None if self.energy_j is None else self.energy_j[rows]
        return replace(self, energy_j=energy_j, **{name: getattr(self, name)[rows] for name in per_row})

    def without_own_columns(self) -> "Dataset":
        names = tuple(name for name in self.names if name in INPUTS)
        return replace(self, names=names, inputs=self.columns(names))

    def columns(self, names: Sequence[str]) -> np.ndarray:
        return self.inputs[:, [self.names.index(name) for name in names]]

    def launch_inputs(self) -> Iterator[dict[str, float]]:
        return (dict(zip(self.names, values, strict=True)) for values in self.inputs.tolist())

    def costs(self, goal: Goal) -> np.ndarray:
        return goal.score(self.time_s, self.energy_j)

    def comparable(self, goal: Goal) -> np.ndarray:
        """The rows with costs for at least two configurations."""
        return (~np.isnan(self.costs(goal))).sum(axis=1) > 1

    def regret(self, goal: Goal) -> np.ndarray:
        """The logarithm of each cost over its row's best. A missing cell counts as the row's worst."""
        logs = np.log(self.costs(goal))
        worst = np.nan_to_num(np.fmax.reduce(logs, axis=1, keepdims=True))
        # A little worse than the worst, so that a tie never goes to what was not measured.
        logs = np.where(np.isnan(logs), worst + 0.01, logs)
        return logs - logs.min(axis=1, keepdims=True)

    def folds(self, at_most: int | None = None) -> list[np.ndarray]:
        """Masks of the rows to leave out in turn: each family, or `at_most` even groups of whole families."""
        families, counts = np.unique(self.family, return_counts=True)
        masks = np.zeros((min(len(families), at_most or len(families)), len(self)), dtype=bool)
        for family in families[np.argsort(-counts, kind="stable")]:
            masks[masks.sum(axis=1).argmin()] |= self.family == family
        return list(masks)


def _usable_energy(energy_j: np.ndarray, configs: Sequence[Configuration]) -> np.ndarray | None:
    lacking = np.isnan(energy_j).all(axis=0)
    if lacking.any() and not lacking.all():
        warn_once(f"the table has no energy for {configs[lacking.argmax()]}, so only runtime is learned.")
    return None if lacking.any() else energy_j
