"""Fits the simulator's thermal model to an Odroid-XU3's traces, and scores it on each load left out.

    python -m benchmarks.thermal_model DATA/xu3/thermal.csv

A forecast is for the hottest sensor, 10 s ahead. It knows the watts up to then, and the temperatures up to
now, which tell it the trace's own offset: the room's temperature and the fan's state were not recorded.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from clmap.hardware.simulator.thermal import Chip, ThermalLag, ThermalModel

AHEAD_S = 10.0
_OFFSET_MEMORY_S = 5.0


class Trace(NamedTuple):
    load: str
    step_s: float
    watts: np.ndarray
    temperatures_c: np.ndarray

    @property
    def ahead(self) -> int:
        return round(AHEAD_S / self.step_s)


def read_traces(path: Path) -> list[Trace]:
    runs = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            watts = sum(float(text) for name, text in row.items() if name.endswith("_w"))
            hottest_c = max(float(text) for name, text in row.items() if name.endswith("_c"))
            runs[row["load"], row["big_mhz"], row["run"]].append((float(row["t_s"]), watts, hottest_c))
    columns = {key: np.array(rows).T for key, rows in runs.items()}
    return [Trace(key[0], float(np.diff(t).mean()), w, c) for key, (t, w, c) in columns.items()]


def simulated_c(model: ThermalModel, trace: Trace) -> np.ndarray:
    chip = Chip(model, trace.watts[0])
    return np.array([chip.advance(watts, trace.step_s) for watts in trace.watts.tolist()])


def forecast_errors_c(model: ThermalModel, trace: Trace) -> np.ndarray:
    misses_c = trace.temperatures_c - simulated_c(model, trace)
    kept = np.exp(-trace.step_s / _OFFSET_MEMORY_S)
    offsets_c = misses_c[0] + lfilter([1 - kept], [1, -kept], misses_c - misses_c[0])
    return offsets_c[: -trace.ahead] - misses_c[trace.ahead :]


def fit(traces: list[Trace]) -> ThermalModel:
    """Each trace counts the same. The ambient is the median of the traces' offsets."""

    def model(logs: np.ndarray, ambient_c: float = 0.0) -> ThermalModel:
        values = np.exp(logs).tolist()
        return ThermalModel(tuple(map(ThermalLag, values[::2], values[1::2])), ambient_c)

    def residuals(logs: np.ndarray) -> np.ndarray:
        return np.concatenate([forecast_errors_c(model(logs), x) / len(x.watts) ** 0.5 for x in traces])

    logs = least_squares(residuals, np.log([4.0, 1.0, 4.0, 20.0]), ftol=1e-5).x
    offsets_c = [np.mean(x.temperatures_c - simulated_c(model(logs), x)) for x in traces]
    return model(logs, float(np.median(offsets_c)))


def left_out_errors_c(traces: list[Trace]) -> dict[str, tuple[float, float]]:
    """By load, the mean error of the model fitted without it, and that of predicting no change."""
    errors = {}
    for load in dict.fromkeys(trace.load for trace in traces):
        model = fit([trace for trace in traces if trace.load != load])
        own = [trace for trace in traces if trace.load == load]
        changes = [x.temperatures_c[x.ahead :] - x.temperatures_c[: -x.ahead] for x in own]
        errors[load] = (
            float(np.mean([np.abs(forecast_errors_c(model, trace)).mean() for trace in own])),
            float(np.mean([np.abs(change).mean() for change in changes])),
        )
    return errors


def main(path: Path) -> None:
    traces = read_traces(path)
    errors = left_out_errors_c(traces)
    print(f"{'left out':14} {'model':>8} {'no change':>10} {'ratio':>6}")
    for load, (model_c, plain_c) in [*errors.items(), ("mean", np.mean([*errors.values()], axis=0))]:
        print(f"{load:14} {model_c:6.2f} C {plain_c:8.2f} C {model_c / plain_c:6.2f}")
    print("fitted to all:", fit(traces))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
